//! `keymiss` notifications.

use crate::exec::call::Call;
use crate::exec::lock::Shards;

/// For a read that has just run. After a reload that came in between, nothing is sent.
pub(super) fn notify(call: &mut Call) {
    let _ = call.with_lock(Shards::OfKeys, |call, locked| {
        for (index, key) in call.keys.iter().enumerate() {
            if call.is_local(index) && locked.peek(key).is_none() {
                call.notify_of_miss(key);
            }
        }
        Ok(())
    });
}
