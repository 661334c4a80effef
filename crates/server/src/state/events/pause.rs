//! CLIENT PAUSE: until when all commands, or those that may write, are held back.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::watch;

/// Times are the store's.
#[derive(Clone, Copy, Default)]
pub(crate) struct Period {
    pub all_until: u64,
    /// Never before `all_until`.
    pub writes_until: u64,
    /// Tells one pause from the next.
    pub number: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PauseMode {
    All,
    Writes,
}

#[derive(Default)]
pub(crate) struct Pause {
    period: watch::Sender<Period>,
    /// Cleared by the first command that finds the pause over.
    may_be_on: AtomicBool,
}

impl Pause {
    #[inline(always)]
    pub(crate) fn may_be_on(&self) -> bool {
        self.may_be_on.load(Relaxed)
    }

    pub(crate) fn begin(&self, mode: PauseMode, now: u64, until: u64) {
        self.period.send_modify(|period| {
            period.number += u64::from(period.writes_until <= now);
            period.writes_until = period.writes_until.max(until);
            if mode == PauseMode::All {
                period.all_until = period.all_until.max(until);
            }
            self.may_be_on.store(true, Relaxed);
        });
    }

    pub(crate) fn end(&self) {
        self.period.send_modify(|period| *period = Period { number: period.number, ..Period::default() });
    }

    /// Gives the present period, and a way to hear of the next change.
    pub(crate) fn look(&self, now: u64) -> (Period, watch::Receiver<Period>) {
        let mut changes = self.period.subscribe();
        let guard = changes.borrow_and_update();
        // Under the lock, so that it cannot undo a new pause.
        if guard.writes_until <= now {
            self.may_be_on.store(false, Relaxed);
        }
        let period = *guard;
        drop(guard);
        (period, changes)
    }
}
