//! One source's loads that are to look in the shared tier, or that wait there for another node's lock.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::origin::Flight;

/// Waiters whose locks would lapse within this of each other try again together.
const RETRY_GRAIN: Duration = Duration::from_millis(10);
const WAKE_SLOTS: usize = 256;
const IDLE_CAPACITY: usize = 256;

#[derive(Default)]
pub(super) struct LookupQueue {
    state: Mutex<State>,
    pub changed: Notify,
}

#[derive(Default)]
struct State {
    ready: VecDeque<Arc<Flight>>,
    /// By the digest of the key's name.
    waiting: HashMap<u64, LockWaiters>,
    next_retry: Option<Instant>,
    wakes: WakeCounts,
    is_closed: bool,
}

struct LockWaiters {
    /// When the lock would lapse.
    retry_at: Instant,
    flights: Vec<Arc<Flight>>,
}

/// Wake-ups by digest, so that one which overtakes the reply "it is locked" is not missed.
#[derive(Clone)]
pub(super) struct WakeCounts([u32; WAKE_SLOTS]);

/// The work that is ready.
pub(super) struct Ready {
    pub batches: Vec<Vec<Arc<Flight>>>,
    pub next_retry: Option<Instant>,
    pub is_closed: bool,
}

impl Default for WakeCounts {
    fn default() -> Self {
        Self([0; WAKE_SLOTS])
    }
}

fn wake_slot(digest: u64) -> usize {
    digest as usize % WAKE_SLOTS
}

impl State {
    fn retry(&mut self, is_due: impl Fn(Instant) -> bool) {
        let due = self.waiting.extract_if(|_, waiters| is_due(waiters.retry_at));
        self.ready.extend(due.flat_map(|(_, waiters)| waiters.flights));
        self.waiting.shrink_to(2 * self.waiting.len());
        let next = self.waiting.values().map(|waiters| waiters.retry_at).min();
        self.next_retry = next.map(|next| next.max(Instant::now() + RETRY_GRAIN));
    }
}

impl LookupQueue {
    /// Gives the flights back if it is closed.
    pub(super) fn push(&self, flights: Vec<Arc<Flight>>) -> Result<(), Vec<Arc<Flight>>> {
        let mut state = self.state.lock();
        if state.is_closed {
            return Err(flights);
        }
        state.ready.extend(flights);
        drop(state);
        self.changed.notify_one();
        Ok(())
    }

    /// Keeps the flight until it is woken, or until `retry_at`. Gives it back if the queue is closed, or if its
    /// digest may have been woken since `wakes_before` was taken.
    pub(super) fn park(
        &self,
        flight: Arc<Flight>,
        digest: u64,
        retry_at: Instant,
        wakes_before: &WakeCounts,
    ) -> Result<(), Arc<Flight>> {
        let mut state = self.state.lock();
        let slot = wake_slot(digest);
        if state.is_closed || state.wakes.0[slot] != wakes_before.0[slot] {
            return Err(flight);
        }
        let waiters = state.waiting.entry(digest).or_insert(LockWaiters { retry_at, flights: Vec::new() });
        waiters.flights.push(flight);
        if state.next_retry.is_none_or(|next| retry_at < next) {
            state.next_retry = Some(retry_at);
            self.changed.notify_one();
        }
        Ok(())
    }

    pub(super) fn take_ready(&self, most_batches: usize, batch_size: usize) -> Ready {
        let now = Instant::now();
        let mut state = self.state.lock();
        if state.next_retry.is_some_and(|next| next <= now) {
            state.retry(|retry_at| retry_at <= now);
        }
        let mut batches = Vec::new();
        while batches.len() < most_batches && !state.ready.is_empty() {
            let len = state.ready.len().min(batch_size);
            batches.push(state.ready.drain(..len).collect());
        }
        if state.ready.is_empty() {
            state.ready.shrink_to(IDLE_CAPACITY);
        }
        Ready { batches, next_retry: state.next_retry, is_closed: state.is_closed }
    }

    pub(super) fn wake_counts(&self) -> WakeCounts {
        self.state.lock().wakes.clone()
    }

    /// The locks of the keys with these digests may be free.
    pub(super) fn wake(&self, digests: &[u64]) {
        let mut state = self.state.lock();
        for &digest in digests {
            let count = &mut state.wakes.0[wake_slot(digest)];
            *count = count.wrapping_add(1);
            if let Some(waiters) = state.waiting.remove(&digest) {
                state.ready.extend(waiters.flights);
                self.changed.notify_one();
            }
        }
    }

    pub(super) fn wake_all(&self) {
        self.state.lock().retry(|_| true);
        self.changed.notify_one();
    }

    /// Nothing waits from now on. One lock covers both steps, or the task could end with waiters left.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.retry(|_| true);
        drop(state);
        self.changed.notify_one();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }
}
