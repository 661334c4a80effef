//! Refusing writes while scheduled snapshots fail, so that the failure is noticed.

use tidewall_spec::WRITE;

use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};

pub(super) fn check(call: &Call) -> Done {
    // A source's keys are not saved, and refusing their DEL would leave stale values.
    let is_saved = call.routes.is_empty()
        || call.routes.iter().any(|route| route.and_then(|route| route.source()).is_none());
    let is_refused = call.command.has(WRITE) && is_saved && call.connection.relay.is_none();
    if is_refused && call.server.has_save_rules() && call.server.settings().stop_writes_on_bgsave_error {
        return Err(Fail::fixed(
            "MISCONF snapshots are scheduled and the last one failed, so writes are refused; \
             see the log for the cause, or set 'stop-writes-on-bgsave-error' to no",
        ));
    }
    Ok(())
}
