//! Which keys and groups were invalidated so lately that a replica may still have their old rows.
//!
//! Each key marks two of a fixed number of slots with the time at which it will have settled. A collision
//! only makes a value be loaded once more, and no flood of invalidations can make the record grow.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidewall_store::{Budget, Charge, Purpose};

use crate::runtime::millis;

/// Enough that collisions are rare at some thousands of invalidations a second.
const SLOTS_PER_MS: u64 = 32;

pub(super) struct Settling {
    /// In milliseconds.
    pub period: u64,
    slots: Box<[AtomicU64]>,
    everything: AtomicU64,
    _charge: Charge,
}

impl Settling {
    pub(super) fn new(period: Duration, budget: &Arc<Budget>) -> Option<Self> {
        let period = Some(millis(period)).filter(|&period| period > 0)?;
        let slots: Box<[_]> =
            (0..(period * SLOTS_PER_MS).clamp(4096, 65_536)).map(|_| AtomicU64::new(0)).collect();
        let charge = budget.charge(Purpose::Pending, size_of_val(&*slots));
        Some(Self { period, slots, everything: AtomicU64::new(0), _charge: charge })
    }

    pub(super) fn mark(&self, hash: u64, now: u64) {
        for slot in self.slots_of(hash) {
            slot.fetch_max(now + self.period, Relaxed);
        }
    }

    pub(super) fn mark_all(&self, now: u64) {
        self.everything.fetch_max(now + self.period, Relaxed);
    }

    /// When the key will have settled, or a time in the past.
    pub(super) fn until(&self, hash: u64) -> u64 {
        let [first, second] = self.slots_of(hash).map(|slot| slot.load(Relaxed));
        first.min(second).max(self.everything.load(Relaxed))
    }

    fn slots_of(&self, hash: u64) -> [&AtomicU64; 2] {
        [hash as u32, (hash >> 32) as u32].map(|half| &self.slots[half as usize % self.slots.len()])
    }
}
