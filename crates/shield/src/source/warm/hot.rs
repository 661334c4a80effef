//! The keys that were in use when their source was flushed, to be loaded again before their readers miss.
//!
//! They are read from the flushed entries just before those are freed, so a flush still takes constant time.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_store::{Budget, Entry, Flushed};
use tokio::sync::Notify;

use super::backlog::Backlog;
use crate::runtime::millis;

/// The bytes of keys that are kept: a 64th of the memory limit, within these bounds.
const KEY_BYTES: RangeInclusive<usize> = 64 << 10..=8 << 20;
const LONGEST_IDLE_MS: u64 = 300_000;
/// Keys are ranked by the logarithm of their idle time in seconds.
const RANKS: usize = 10;
/// An entry's time of last use can be this much too early.
const IDLE_PRECISION_MS: u64 = 1024;
/// A key that was warmed and then not read for this long is hot no longer.
const UNREAD_MS: u64 = 10_000;
/// In a fleet, another node's feed may empty this node so much sooner or later than its own feed does.
pub(super) const FEEDS_APART: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(in crate::source) struct HotKeys {
    state: Mutex<State>,
    /// Counts the times that clients emptied the source.
    clears: AtomicU64,
    pub(super) collected: Notify,
}

#[derive(Default)]
struct State {
    /// The most recently used first, with the time of the latest flush.
    waiting: Option<(Backlog, u64)>,
    /// When a flush last came that nobody wanted for its own sake.
    needed_at: Option<u64>,
    /// When hot keys were last being warmed.
    last_warm_up: Range<u64>,
}

impl HotKeys {
    /// A flush has come because rows changed. Keys that were collected around now are worth warming.
    pub(in crate::source) fn mark_needed(&self, now: u64) {
        self.state.lock().needed_at = Some(now);
    }

    /// A client wants the source empty. It must be called under the lock that empties it.
    pub(in crate::source) fn clear(&self) {
        let mut state = self.state.lock();
        self.clears.fetch_add(1, Relaxed);
        state.waiting = None;
    }

    pub(in crate::source) fn clears(&self) -> u64 {
        self.clears.load(Relaxed)
    }

    /// `now` and `clears` are as they were at the flush.
    pub(in crate::source) fn collect(&self, flushed: &Flushed, budget: &Arc<Budget>, now: u64, clears: u64) {
        let last_warm_up = self.state.lock().last_warm_up.clone();
        let ranked =
            || flushed.values().filter_map(|entry| Some((rank(entry, now, &last_warm_up)?, entry.key())));
        let most = budget.source_limit().map_or(usize::MAX, |limit| limit / 64);
        let most = most.clamp(*KEY_BYTES.start(), *KEY_BYTES.end());

        let mut shares = [0; RANKS];
        for (rank, key) in ranked() {
            shares[rank] += Backlog::weight(key);
        }
        let mut left = most;
        for share in &mut shares {
            *share = left.min(*share);
            left -= *share;
        }
        if left == most {
            // Keys that wait must hear that flushes go on.
            if self.state.lock().waiting.is_some() {
                self.collected.notify_one();
            }
            return;
        }
        let mut by_rank: [_; RANKS] = std::array::from_fn(|_| Backlog::new(budget));
        for (rank, key) in ranked() {
            if let Some(rest) = shares[rank].checked_sub(Backlog::weight(key)) {
                shares[rank] = rest;
                by_rank[rank].push(key);
            }
        }

        let mut state = self.state.lock();
        if self.clears() != clears {
            return;
        }
        let mut keys = Backlog::new(budget);
        for backlog in by_rank {
            keys.append(backlog, usize::MAX);
        }
        if let Some((earlier, _)) = state.waiting.take() {
            keys.append(earlier, left);
        }
        state.waiting = Some((keys, now));
        self.collected.notify_one();
    }

    /// Whether keys wait whose flush is not known to have been needed. It may have been a FLUSHALL on another node.
    pub(super) fn is_in_doubt(&self) -> bool {
        let state = self.state.lock();
        state.waiting.as_ref().is_some_and(|&(_, flushed_at)| !state.is_needed(flushed_at))
    }

    /// The waiting keys, and the number of clears before them. Keys that are in doubt are dropped.
    pub(super) fn take(&self) -> Option<(Backlog, u64)> {
        let mut state = self.state.lock();
        let (keys, flushed_at) = state.waiting.take()?;
        state.is_needed(flushed_at).then(|| (keys, self.clears()))
    }

    pub(super) fn note_warm_up(&self, times: Range<u64>) {
        self.state.lock().last_warm_up = times;
    }

    pub(super) fn visit(&self, visit: impl FnMut(&[u8])) {
        if let Some((keys, _)) = &self.state.lock().waiting {
            keys.keys().for_each(visit);
        }
    }
}

impl State {
    fn is_needed(&self, flushed_at: u64) -> bool {
        self.needed_at.is_some_and(|needed_at| flushed_at <= needed_at + millis(FEEDS_APART))
    }
}

/// `None` for a key that is not hot. Storing counts as a use, so without the second test a key would be warmed after
/// every flush for ever.
fn rank(entry: Entry, now: u64, last_warm_up: &Range<u64>) -> Option<usize> {
    let idle = entry.usage().idle(now);
    let is_unread = entry.stored_at().is_some_and(|stored_at| {
        last_warm_up.contains(&stored_at) && idle > UNREAD_MS && stored_at + idle + IDLE_PRECISION_MS >= now
    });
    (idle <= LONGEST_IDLE_MS && !is_unread).then(|| (idle / 1000 + 1).ilog2() as usize)
}
