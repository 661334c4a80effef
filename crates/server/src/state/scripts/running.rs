//! The script or function that is running, as other clients see it, and the decision to stop it.
//!
//! A script that has not written can be stopped at any step. One that has must run to its end, or its work would
//! be left half done. Only one runs at a time, since it owns the store.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidewall_lua::Watchdog;
use tidewall_store::{Store, packed};
use tokio::sync::Notify;

pub(crate) const KILLED: &str = "ERR Script killed by user with SCRIPT KILL...";

/// After this long, the other clients of the script's thread move to another.
pub(crate) const SLOW: Duration = Duration::from_millis(10);
/// FUNCTION STATS shows this many of a call's arguments, and this much of each.
const MOST_SHOWN: usize = 128;
const LONGEST_SHOWN: usize = 256;

/// The states of [`Running`].
const IDLE: u8 = 0;
const READING: u8 = 1;
const WRITTEN: u8 = 2;
const TOLD_TO_STOP: u8 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Script,
    Function,
}

impl Kind {
    pub(crate) fn busy_error(self) -> &'static str {
        match self {
            Self::Script => {
                "BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE."
            }
            Self::Function => {
                "BUSY Redis is busy running a script. You can only call FUNCTION KILL or SHUTDOWN NOSAVE."
            }
        }
    }

    fn of(function: &Option<FunctionCall>) -> Self {
        if function.is_some() { Self::Function } else { Self::Script }
    }
}

#[derive(Clone)]
pub(crate) struct FunctionCall {
    /// A [packed] run of its name and then the command.
    words: Vec<u8>,
    pub started: Instant,
}

impl FunctionCall {
    pub(crate) fn name(&self) -> &[u8] {
        packed::Items::new(&self.words).next().unwrap_or_default()
    }

    pub(crate) fn command(&self) -> impl Iterator<Item = &[u8]> {
        packed::Items::new(&self.words).skip(1)
    }
}

#[derive(Default)]
pub(crate) struct Running {
    state: AtomicU8,
    /// Present throughout the run of a function.
    function: Mutex<Option<FunctionCall>>,
    /// It has run for so long that other clients no longer wait for it.
    is_busy: AtomicBool,
    became_busy: Notify,
}

/// Marks the script as running for as long as this lives.
pub(crate) struct Run<'a>(&'a Running, Kind);

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.0.state.store(IDLE, Relaxed);
        if self.0.is_busy() {
            self.0.is_busy.store(false, SeqCst);
            tracing::warn!("the slow script has ended");
        }
        if self.1 == Kind::Function {
            *self.0.function.lock() = None;
        }
    }
}

impl Running {
    pub(crate) fn begin_script(&self) -> Run<'_> {
        self.state.store(READING, Relaxed);
        Run(self, Kind::Script)
    }

    pub(crate) fn begin_function(&self, name: &str, command: &[&[u8]]) -> Run<'_> {
        let mut words = Vec::with_capacity(LONGEST_SHOWN);
        for word in [name.as_bytes()].iter().chain(command.iter().take(MOST_SHOWN)) {
            packed::push(&mut words, &word[..word.len().min(LONGEST_SHOWN)]);
        }
        *self.function.lock() = Some(FunctionCall { words, started: Instant::now() });
        self.state.store(READING, Relaxed);
        Run(self, Kind::Function)
    }

    pub(crate) fn function(&self) -> Option<FunctionCall> {
        self.function.lock().clone()
    }

    pub(crate) fn kind(&self) -> Kind {
        Kind::of(&self.function.lock())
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

    /// Says whether the script may write. It may not if it was killed first.
    pub(crate) fn begin_writing(&self) -> bool {
        self.has_written() || self.state.compare_exchange(READING, WRITTEN, Relaxed, Relaxed).is_ok()
    }

    /// An error is a reply.
    pub(crate) fn kill(&self, wanted: Kind) -> Result<(), &'static str> {
        // While this is held, no run of the other kind begins.
        let function = self.function.lock();
        let kind = Kind::of(&function);
        let stop = |state| (state == READING && kind == wanted).then_some(TOLD_TO_STOP);
        match self.state.fetch_update(Relaxed, Relaxed, stop) {
            Err(IDLE) => Err("NOTBUSY No scripts in execution right now."),
            Err(WRITTEN) => Err(
                "UNKILLABLE Sorry the script already executed write commands against the dataset. You can either \
                 wait the script termination or kill the server in a hard way using the SHUTDOWN NOSAVE command.",
            ),
            _ if kind != wanted => Err(kind.busy_error()),
            _ => Ok(()),
        }
    }
}

/// Watches the time of one run.
pub(crate) struct Timer {
    pub running: Arc<Running>,
    pub store: Weak<Store>,
    pub timeout: Duration,
    /// From then on other clients get BUSY. It is at most the timeout.
    pub busy_after: Duration,
    /// The transaction around the script has other writes, which stopping it would leave half done.
    pub is_among_writes: bool,
    pub is_slow: bool,
}

impl Watchdog for Timer {
    fn should_stop(&mut self, elapsed: Duration) -> bool {
        if elapsed < SLOW.min(self.busy_after) {
            return false;
        }
        if !self.is_slow
            && let Some(store) = self.store.upgrade()
        {
            self.is_slow = true;
            store.announce_long_hold();
        }
        let state = self.running.state.load(Relaxed);
        if state == TOLD_TO_STOP || elapsed < self.busy_after {
            return state == TOLD_TO_STOP;
        }
        if elapsed >= self.timeout && state == READING && !self.is_among_writes {
            return true;
        }
        if !self.running.is_busy() {
            tracing::warn!("a script has run for {elapsed:.1?}; other clients get BUSY until it ends");
            self.running.is_busy.store(true, SeqCst);
            self.running.became_busy.notify_waiters();
        }
        false
    }
}
