//! Finding memory for a result while it is made, and storing it.

use tidewall_store::{Charge, Collection, Key, Locked};
use tidewall_types::sorted_set::{Scored, SortedSet};

use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};
use crate::state::events::Class;

/// A command may work in this much without room being found for it, so a full server still answers.
pub(crate) const FREE_BYTES: usize = 1 << 20;

/// About the bytes that a set of these members takes.
pub(crate) fn size_of_set<'a>(members: impl Iterator<Item = Scored<'a>>) -> usize {
    members.map(|(member, _)| SortedSet::growth(member)).sum()
}

/// Holds `bytes` until the charge is dropped. It may evict any key but `kept`.
pub(crate) fn room_for(locked: &mut Locked, kept: &Key, bytes: usize) -> Result<Option<Charge>, Fail> {
    Ok((bytes > FREE_BYTES).then(|| locked.reserve(kept, bytes)).transpose()?)
}

/// Puts a result in place of whatever the first key holds, and replies with its size.
pub(super) fn store(call: &mut Call, locked: &mut Locked, result: SortedSet) -> Done {
    store_at(call, locked, 0, call.command.name, result)
}

/// As [`store`], for any of the command's keys and any event.
pub(crate) fn store_at(
    call: &mut Call,
    locked: &mut Locked,
    key_index: usize,
    event: &str,
    result: SortedSet,
) -> Done {
    let key = &call.keys[key_index];
    call.out.integer(result.view().len());
    if !result.is_empty() {
        locked.put_collection(key, result, None)?;
        call.notify(Class::SortedSet, event, key);
    } else if call.remove(locked, key_index) {
        call.notify(Class::Generic, "del", key);
    }
    Ok(())
}
