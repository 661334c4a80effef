//! Work that no request asks for: reclaiming expired keys, freeing garbage, and getting back under the limit.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::budget::{Charge, OutOfMemory, Purpose};
use crate::lock_rules;
use crate::locked::{Flushed, Locked};
use crate::overdraft;
use crate::pages;
use crate::policy::ExpireMode;
use crate::store::Store;

/// Groups of 32 entries that are swept under one hold of a lock.
const SLICE: usize = 16;
const TIMER_PERIOD: Duration = Duration::from_millis(10);
const PASS_PERIOD: Duration = Duration::from_millis(100);
/// The milliseconds that a periodic pass may take, and that any one call of `maintain` does.
const PASS_LENGTH: u64 = 25;

impl Store {
    /// Does a bounded amount of upkeep, and says how long to wait before the next call. It holds each
    /// lock only briefly, so it belongs on a thread of its own.
    pub fn maintain(&self, clock: impl Fn() -> u64) -> Duration {
        lock_rules::assert_no_shard_held("maintain");
        let mode = self.tuning().expire_mode;
        let start = clock();
        // A clock that is set back must not lengthen the pass.
        let time_left = || Some(clock()).filter(|now| now.abs_diff(start) < PASS_LENGTH);
        let mut unfinished = true;
        while unfinished && let Some(now) = time_left() {
            unfinished = (mode != ExpireMode::Lazy && self.sweep_each_shard(now))
                | self.trim(now)
                | self.free_garbage(time_left);
        }
        if !unfinished {
            pages::merge_a_region(start);
        }
        match mode {
            _ if self.budget.garbage_counts().pending > 0 => Duration::ZERO,
            ExpireMode::Periodic if !unfinished || self.budget.has_room_for(0) => PASS_PERIOD,
            _ if unfinished => Duration::ZERO,
            _ => TIMER_PERIOD,
        }
    }

    /// Leaves flushed entries to [`maintain`](Self::maintain), or to a write that needs their room sooner.
    pub fn free_in_background(&self, flushed: Flushed) {
        self.budget.discard_flushed(flushed);
    }

    /// Says whether it ran out of time.
    fn free_garbage(&self, time_left: impl Fn() -> Option<u64>) -> bool {
        while self.budget.free_some_garbage() {
            if time_left().is_none() {
                return true;
            }
        }
        false
    }

    #[inline]
    pub(crate) fn clear_garbage_from_way(&self) -> bool {
        self.budget.clear_garbage_from_way(self.before_blocking)
    }

    /// For a write that was given room on the promise of freeing the value that it replaces.
    #[inline]
    pub(crate) fn free_garbage_over_limit(&self) {
        while !self.budget.has_room_for(0) && self.clear_garbage_from_way() {}
    }

    /// Frees a little if more is held than the limit allows, and says whether to go on.
    pub fn trim(&self, now: u64) -> bool {
        lock_rules::assert_no_shard_held("trim");
        let mut negatives_remain = false;
        if self.budget.held(Purpose::NegativeEntries) > self.budget.negative_allowance() {
            for index in 0..self.shards.len() {
                let mut shard = self.lock_shard(index);
                negatives_remain |= (0..256)
                    .all(|_| shard.negative_memory() > self.negative_share() && shard.evict_negative_entry());
            }
        }
        if self.budget.has_room_for_sources(0) {
            return negatives_remain;
        }
        let mut locked = Locked::new(self, 0, now);
        let ceiling = self.budget.ceiling().unwrap_or(usize::MAX);
        negatives_remain | locked.shed_excess(ceiling) | locked.keep_sources_within_machine(None)
    }

    /// Makes room for `bytes` outside the store, evicting as the policy allows, and charges them.
    /// What could never fit is refused before anything is evicted.
    ///
    /// The caller must hold no shard, unless it has an overdraft open. Then this takes no lock and evicts nothing,
    /// and refuses what is past the overdraft.
    pub fn reserve(&self, purpose: Purpose, bytes: usize, now: u64) -> Result<Charge, OutOfMemory> {
        let has_overdraft = overdraft::ceiling(&self.budget).is_some();
        if !has_overdraft {
            lock_rules::assert_no_shard_held("reserve");
        }
        while !self.budget.has_room_for(bytes) && self.clear_garbage_from_way() {}
        // What fits needs no lock, and so does not wait for a thread that owns the store.
        if !self.budget.has_room_for(bytes) {
            if has_overdraft {
                return Err(OutOfMemory);
            }
            Locked::new(self, 0, now).make_room(None, 0, |_| Some(bytes))?;
        }
        Ok(self.budget.charge(purpose, bytes))
    }

    pub(crate) fn negative_share(&self) -> usize {
        self.budget.negative_allowance() / self.shards.len()
    }

    fn sweep_each_shard(&self, now: u64) -> bool {
        let mut unfinished = false;
        for (index, due) in self.next_sweeps.iter().enumerate().filter(|(_, due)| due.load(Relaxed) < now) {
            let mut shard = self.lock_shard(index);
            shard.sweep(now, SLICE);
            due.store(shard.next_due(), Relaxed);
            unfinished |= shard.next_due() < now;
            drop(shard);
            // On a shared core, requests go first.
            std::thread::yield_now();
        }
        unfinished
    }
}
