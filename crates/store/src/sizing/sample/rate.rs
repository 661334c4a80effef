//! The sampling rate, which keeps the sample within its memory and its share of the processor.
//!
//! It starts with every key, and falls by lowering the threshold, which drops whole keys with all of their history
//! (Waldspurger et al., "Efficient MRC Construction with SHARDS", FAST 2015). It rises again only when too few keys
//! are left, because those that come in then have no history.

use hashbrown::HashTable;

use super::Sample;
use crate::sizing::causes::MissCause;
use crate::sizing::curve::PRESENT;
use crate::sizing::record::Record;
use crate::sizing::simulation::Simulation;
use crate::sizing::{EVERY_KEY, position};

/// The sample takes a 32nd of the limit, up to this.
const MOST_BYTES: usize = 1 << 20;
/// About what a key takes, with its places in the simulations.
const BYTES_PER_KEY: usize = 128;
const EVENTS_PER_CHECK: u32 = 64;
/// Work is counted in events. An eviction from one simulation takes as long as this many.
const WORK_PER_EVICTION: u32 = 2;
/// The work that may be done in the long run. An event takes up to about a microsecond, when it finds nothing in the
/// processor's caches, so this is at most a 200th of one core.
const WORK_PER_MS: u64 = 5;
/// Work beyond that is a debt, and the rate is halved when it stands for this many requests. So a burst of traffic is
/// sampled well, and a longer one ever more thinly.
const REQUESTS_PER_HALVING: f32 = 2e6;
const MOST_DEBT: u64 = 150_000;
/// No more is worth spending where there is no limit to choose.
const LEAST_DEBT: u64 = 5000;
const MS_BETWEEN_RISES: u64 = 30_000;

/// An account of the sample's work.
pub(super) struct Work {
    debt: u64,
    repaid_at: u64,
    /// Since a rise was last considered.
    lately: u64,
    considered_at: u64,
    events_until_check: u32,
}

impl Work {
    pub(super) fn new(now: u64) -> Self {
        Self { debt: 0, repaid_at: now, lately: 0, considered_at: now, events_until_check: EVENTS_PER_CHECK }
    }

    /// Whether a rise is due to be considered, and twice the latest work would have run up no debt.
    fn allows_rise(&mut self, now: u64) -> bool {
        let elapsed = now.abs_diff(self.considered_at);
        if elapsed < MS_BETWEEN_RISES {
            return false;
        }
        self.considered_at = now;
        2 * std::mem::take(&mut self.lately) + self.debt <= WORK_PER_MS * elapsed
    }
}

impl Sample {
    /// Accounts for an event. Says whether the threshold has changed.
    pub(super) fn keep_within_means(&mut self, evictions: u32, now: u64) -> bool {
        let work = u64::from(1 + WORK_PER_EVICTION * evictions);
        self.work.debt += work;
        self.work.lately += work;
        self.work.events_until_check -= 1;
        if self.work.events_until_check > 0 {
            return false;
        }
        self.work.events_until_check = EVENTS_PER_CHECK;
        let before = self.threshold;
        // Each thread has read the clock for itself, so time may seem to go back a little.
        self.adapt(now.max(self.work.repaid_at));
        self.threshold != before
    }

    pub(super) fn adapt(&mut self, now: u64) {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.work.repaid_at, now));
        self.work.debt = self.work.debt.saturating_sub(WORK_PER_MS * elapsed);
        let (allowance, most_debt) = match self.budget.limit() {
            Some(limit) => (MOST_BYTES.min(limit / 32), MOST_DEBT),
            None => (MOST_BYTES, LEAST_DEBT),
        };
        if self.work.debt > ((REQUESTS_PER_HALVING / self.weight()) as u64).clamp(LEAST_DEBT, most_debt) {
            self.work.debt = 0;
            self.lower_threshold(self.threshold / 2);
        } else if self.work.allows_rise(now) && self.is_too_thin(allowance / BYTES_PER_KEY, now) {
            self.threshold = EVERY_KEY.min(2 * self.threshold);
        }
        while self.memory() + self.history_memory() > allowance && self.records.len() > 64 {
            self.make_room(now);
        }
        self.charge.set(self.memory());
        self.fit_rooms(now);
    }

    /// Whether twice the keys would fit, and would be worth their lack of history.
    fn is_too_thin(&self, capacity: usize, now: u64) -> bool {
        self.live_keys(now) < capacity / 4 && self.simulations[PRESENT].len() < capacity / 48
    }

    /// The records of keys that are gone tell a first read from other misses. So they are kept, and the rate is
    /// lowered, as long as that leaves enough keys to simulate.
    fn make_room(&mut self, now: u64) {
        let len = self.records.len();
        let live = self.live_keys(now);
        let present = &self.simulations[PRESENT];
        let has_plenty = if present.is_nearly_full() { present.len() > len / 12 } else { live > len / 16 };
        if has_plenty || live > len - len / 8 {
            return self.lower_threshold(self.threshold - self.threshold.div_ceil(6));
        }
        let scope = self.scope;
        let mut to_forget = len / 6;
        self.retain(|record| {
            let is_forgotten = to_forget > 0 && !is_live(scope, record, now);
            to_forget -= usize::from(is_forgotten);
            !is_forgotten
        });
    }

    fn live_keys(&self, now: u64) -> usize {
        self.records.iter().filter(|record| is_live(self.scope, record, now)).count()
    }

    fn lower_threshold(&mut self, threshold: u64) {
        self.threshold = threshold.max(1);
        self.retain(|record| position(record.hash) < threshold);
    }

    fn retain(&mut self, mut is_kept: impl FnMut(&Record) -> bool) {
        let kept: Vec<bool> = self.records.iter().map(&mut is_kept).collect();
        for number in (0..kept.len()).filter(|&number| !kept[number]) {
            self.remove_from_simulations(number);
        }
        let mut kept = kept.into_iter();
        self.records.retain(|_| kept.next() == Some(true));
        self.records.shrink_to_fit();
        self.index = HashTable::with_capacity(self.records.len());
        (0..self.records.len()).for_each(|number| self.enter_in_index(number));
        self.simulations.iter_mut().for_each(|simulation| simulation.renumber(&self.records));
    }

    fn memory(&self) -> usize {
        self.records.capacity() * size_of::<Record>()
            + self.index.allocation_size()
            + self.simulations.iter().map(Simulation::memory).sum::<usize>()
    }

    fn history_memory(&self) -> usize {
        self.simulations.iter().map(Simulation::history_memory).sum()
    }
}

/// Whether the key is in a simulation or, if it cannot be evicted, in memory.
fn is_live(scope: super::Scope, record: &Record, now: u64) -> bool {
    record.is_simulated() || !scope.covers(record.facts) && record.cause(now) == MissCause::Evicted
}
