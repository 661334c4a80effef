//! Holding a command back during CLIENT PAUSE.

use std::time::Duration;

use tidewall_spec::{BEGINS_TRANSACTION, MAY_WRITE, RUNS_TRANSACTION, WHILE_PAUSED, WRITE};

use crate::exec::call::Call;
use crate::exec::fail::Done;
use crate::exec::wait::{Resume, Wait};

pub(super) fn check(call: &mut Call) -> Done {
    let now = call.server.shield.now();
    let (period, mut changes) = call.server.observed.events.pause.look(now);
    let command = call.command;
    if command.has(WHILE_PAUSED) {
        return Ok(());
    }
    if command.has(BEGINS_TRANSACTION) && !call.connection.transaction.is_open() {
        call.connection.multi_in_pause = period.number;
    }
    // Writes are held before they are queued, so a transaction that began in this pause has none.
    let is_older_transaction =
        command.has(RUNS_TRANSACTION) && call.connection.multi_in_pause != period.number;
    let may_write = command.has(WRITE | MAY_WRITE) || is_older_transaction;
    let until = if may_write { period.writes_until } else { period.all_until };
    if until <= now {
        return Ok(());
    }
    // What was loaded for it would be out of date by the end.
    call.connection.preloaded = None;
    let end = async move {
        let _ = tokio::time::timeout(Duration::from_millis(until - now), changes.changed()).await;
        Resume::Again
    };
    Err(Wait::on(end).into())
}
