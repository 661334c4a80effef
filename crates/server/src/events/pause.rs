//! CLIENT PAUSE: holding back all commands, or those that may write.

use std::time::Duration;

use tidewall_resp::parse_integer;
use tidewall_spec::WRITE;
use tokio::sync::watch;

use super::PAUSED;
use crate::exec::call::{Call, word};
use crate::exec::connection::Resume;
use crate::exec::fail::{Done, Fail};

/// Times are the store's.
#[derive(Clone, Copy, Default)]
struct Terms {
    all_until: u64,
    /// Never before `all_until`.
    writes_until: u64,
    /// Tells one pause from the next.
    number: u64,
}

#[derive(Default)]
pub(super) struct Pause(watch::Sender<Terms>);

pub(crate) fn pause(call: &mut Call) -> Done {
    let holds_all = match &call.args[3..] {
        [] => true,
        [mode] => match word(mode).as_slice() {
            b"all" => true,
            b"write" => false,
            _ => return Err(Fail::fixed("ERR CLIENT PAUSE mode must be WRITE or ALL")),
        },
        _ => {
            return Err(Fail::fixed(
                "ERR unknown subcommand or wrong number of arguments for 'pause'. Try CLIENT HELP.",
            ));
        }
    };
    let until = match parse_integer(call.args[2]) {
        None => return Err(Fail::fixed("ERR timeout is not an integer or out of range")),
        Some(..0) => return Err(Fail::fixed("ERR timeout is negative")),
        Some(millis) => {
            millis.checked_add(call.now as i64).ok_or(Fail::fixed("ERR timeout is out of range"))? as u64
        }
    };
    let events = &call.server.observed.events;
    events.pause.0.send_modify(|terms| {
        terms.number += u64::from(terms.writes_until <= call.now);
        terms.writes_until = terms.writes_until.max(until);
        terms.all_until = terms.all_until.max(if holds_all { until } else { 0 });
        events.set_concern(PAUSED, true);
    });
    call.out.ok();
    Ok(())
}

pub(crate) fn unpause(call: &mut Call) -> Done {
    call.server.observed.events.pause.0.send_modify(|terms| (terms.all_until, terms.writes_until) = (0, 0));
    call.out.ok();
    Ok(())
}

/// Suspends the command if a pause covers it.
pub(super) fn hold(call: &mut Call) -> Done {
    let events = &call.server.observed.events;
    let now = call.server.shield.now();
    let mut changes = events.pause.0.subscribe();
    let terms = {
        let terms = changes.borrow_and_update();
        // Under the lock, so that it cannot undo a new pause.
        if terms.writes_until <= now {
            events.set_concern(PAUSED, false);
        }
        *terms
    };
    let may_write = match call.command.name {
        "client|unpause" => return Ok(()),
        "multi" if !call.connection.transaction.is_open() => {
            call.connection.events.multi_in_pause = terms.number;
            false
        }
        // Writes are held before they are queued, so a transaction that began in this pause has none.
        "exec" => call.connection.events.multi_in_pause != terms.number,
        "eval" | "evalsha" | "publish" | "spublish" | "pfcount" => true,
        _ => call.command.has(WRITE),
    };
    let until = if may_write { terms.writes_until } else { terms.all_until };
    if until <= now {
        return Ok(());
    }
    // What was loaded for it would be out of date by the end.
    call.connection.preloaded = None;
    Err(call.connection.suspend(async move {
        let _ = tokio::time::timeout(Duration::from_millis(until - now), changes.changed()).await;
        Resume::Again
    }))
}
