//! The script that is running, as other clients see it, and the decision to stop it.
//!
//! A script that has not written can be stopped at any step. One that has must run to its end, or its work would
//! be left half done. Only one runs at a time, since it owns the store.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tidewall_lua::Watchdog;
use tidewall_store::Store;
use tokio::sync::Notify;

pub(crate) const KILLED: &str = "ERR Script killed by user with SCRIPT KILL...";

/// After this long, the other clients of the script's thread move to another.
const SLOW: Duration = Duration::from_millis(10);

/// The states of [`Running`].
const IDLE: u8 = 0;
const READING: u8 = 1;
const WRITTEN: u8 = 2;
const TOLD_TO_STOP: u8 = 3;

#[derive(Default)]
pub(crate) struct Running {
    state: AtomicU8,
    /// It is past `script-timeout`, and runs on.
    is_busy: AtomicBool,
    became_busy: Notify,
}

/// Marks the script as running for as long as this lives.
pub(crate) struct Run<'a>(&'a Running);

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.0.state.store(IDLE, Relaxed);
        if self.0.is_busy() {
            self.0.is_busy.store(false, SeqCst);
            tracing::warn!("the slow script has ended");
        }
    }
}

impl Running {
    pub(crate) fn begin(&self) -> Run<'_> {
        self.state.store(READING, Relaxed);
        Run(self)
    }

    pub(crate) fn is_running(&self) -> bool {
        self.state.load(Relaxed) != IDLE
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.is_busy.load(SeqCst)
    }

    pub(crate) async fn until_busy(&self) {
        // Made first, so that a change after the check is not missed.
        let became_busy = self.became_busy.notified();
        if !self.is_busy() {
            became_busy.await;
        }
    }

    pub(crate) fn has_written(&self) -> bool {
        self.state.load(Relaxed) == WRITTEN
    }

    pub(crate) fn was_killed(&self) -> bool {
        self.state.load(Relaxed) == TOLD_TO_STOP
    }

    /// Says whether the script may write. It may not if SCRIPT KILL came first.
    pub(crate) fn begin_writing(&self) -> bool {
        self.has_written() || self.state.compare_exchange(READING, WRITTEN, Relaxed, Relaxed).is_ok()
    }

    /// An error is a reply.
    pub(crate) fn kill(&self) -> Result<(), &'static str> {
        match self.state.compare_exchange(READING, TOLD_TO_STOP, Relaxed, Relaxed) {
            Err(IDLE) => Err("NOTBUSY No scripts in execution right now."),
            Err(WRITTEN) => Err(
                "UNKILLABLE Sorry the script already executed write commands against the dataset. You can either \
                 wait the script termination or kill the server in a hard way using the SHUTDOWN NOSAVE command.",
            ),
            _ => Ok(()),
        }
    }
}

/// Watches the time of one run.
pub(crate) struct Timer {
    pub running: Arc<Running>,
    pub store: Weak<Store>,
    pub timeout: Duration,
    /// The transaction around the script has other writes, which stopping it would leave half done.
    pub is_among_writes: bool,
    pub is_slow: bool,
}

impl Watchdog for Timer {
    fn should_stop(&mut self, elapsed: Duration) -> bool {
        if elapsed < SLOW.min(self.timeout) {
            return false;
        }
        if !self.is_slow
            && let Some(store) = self.store.upgrade()
        {
            self.is_slow = true;
            store.announce_long_hold();
        }
        let state = self.running.state.load(Relaxed);
        if state == TOLD_TO_STOP || elapsed < self.timeout {
            return state == TOLD_TO_STOP;
        }
        if state == READING && !self.is_among_writes {
            return true;
        }
        if !self.running.is_busy() {
            tracing::warn!(
                "a script has run past 'script-timeout', and stopping it would leave writes half done; other \
                 clients get BUSY until it ends"
            );
            self.running.is_busy.store(true, SeqCst);
            self.running.became_busy.notify_waiters();
        }
        false
    }
}
