//! What other clients get while one has had the store for long: they wait without blocking their threads, and get
//! BUSY once a script that cannot be stopped has run past `script-timeout`, or any past `busy-reply-threshold`.

use tidewall_spec::{RUNS_TRANSACTION, WHILE_BUSY};

use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};
use crate::exec::wait::{Resume, Wait};

pub(super) fn check(call: &mut Call) -> Done {
    // A transaction that holds its shards runs to its end. Whoever is taking the store is waiting for just that.
    if call.connection.is_atomic() || call.command.has(WHILE_BUSY) || is_forwarded(call) {
        return Ok(());
    }
    Err(hold_back(call))
}

/// Whether it names keys, and all of them live in the shared Redis.
fn is_forwarded(call: &Call) -> bool {
    !call.keys.is_empty() && (0..call.keys.len()).all(|key| !call.is_local(key))
}

/// Refuses the command, or makes it wait until the store is free or a script is found busy.
#[cold]
pub(crate) fn hold_back(call: &Call) -> Fail {
    // The shared half of a transaction may have run already, so its local half must not be dropped.
    let must_wait = call.connection.relay.is_some() && call.command.has(RUNS_TRANSACTION);
    if call.server.scripts.running.is_busy() && !must_wait {
        return Fail::fixed(call.server.scripts.running.kind().busy_error());
    }
    let wait = Wait::until(move |server, _| {
        Box::pin(async move {
            tokio::select! {
                () = server.shield.store().released() => {}
                () = server.scripts.running.until_busy(), if !must_wait => {}
            }
            Resume::Again
        })
    });
    wait.into()
}
