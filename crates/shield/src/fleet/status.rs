//! What a node can say about its place in the fleet.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;

use super::{Fleet, LinkState};
use crate::api::{SharedStatus, TierError};

#[derive(Clone, Copy)]
pub(super) enum Counter {
    Hits,
    LocksTaken,
    LockWaits,
    LocksLost,
    Gaps,
    Renewals,
    Errors,
}

#[derive(Default)]
pub(super) struct Counters {
    counts: [AtomicU64; Counter::Errors as usize + 1],
    pub(super) nodes: AtomicUsize,
    last_error: Mutex<Option<String>>,
}

impl Counters {
    pub(super) fn add(&self, counter: Counter, count: usize) {
        self.counts[counter as usize].fetch_add(count as u64, Relaxed);
    }

    pub(super) fn get(&self, counter: Counter) -> u64 {
        self.counts[counter as usize].load(Relaxed)
    }

    pub(super) fn note_error(&self, cause: &TierError) {
        tracing::debug!("a call to the shared tier failed: {cause}");
        self.add(Counter::Errors, 1);
        *self.last_error.lock() = Some(cause.to_string());
    }
}

impl Fleet {
    pub(crate) fn status(&self) -> SharedStatus {
        let [hits, locks_taken, lock_waits, locks_lost, gaps, renewals, errors] =
            self.counters.counts.each_ref().map(|counter| counter.load(Relaxed));
        let down = match &self.progress.borrow().link {
            LinkState::Connecting => Some("it has not connected yet".into()),
            LinkState::Up => None,
            LinkState::Down(cause) => Some(cause.to_string()),
        };
        let outage = self.tier.outage().map(|cause| cause.to_string());
        SharedStatus {
            down,
            nodes: self.counters.nodes.load(Relaxed),
            hits,
            locks_taken,
            lock_waits,
            locks_lost,
            gaps,
            renewals,
            pending: self.outbox.keys() + self.deferred.keys(),
            errors,
            last_error: outage.or_else(|| self.counters.last_error.lock().clone()),
        }
    }
}
