//! Everything that can be done to keys, under the locks of their shards.

mod collections;
mod keyspace;
mod lifetimes;
mod loads;
mod room;
mod write;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use smallvec::SmallVec;

pub use self::keyspace::{Census, Flushed, Stats};
pub use self::loads::{Fill, NegativeEntry};
use crate::changes::{Cause, Change};
use crate::key::Key;
use crate::lock_rules;
use crate::object::Object;
use crate::policy::Tuning;
use crate::shard::Shard;
use crate::shard_lock::ShardGuard;
use crate::store::Store;
use crate::table::{Entry, Table};

type Guards<'a> = SmallVec<[ShardGuard<'a>; 2]>;

/// Some of a store's shards, held at one instant. What is done through it is atomic.
///
/// # Panics
/// Its methods panic on a key that it was not made for.
pub struct Locked<'a> {
    store: &'a Store,
    /// A bit for each shard that is held. Taking them in order rules out deadlock.
    held: u64,
    guards: Guards<'a>,
    now: u64,
    /// Room was made for a group of writes, which must now all succeed.
    admitted: bool,
    was_panicking: bool,
    /// After `guards`, so that deleted values are freed once the locks are released.
    deleted: Vec<Object>,
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.store.poison_if_panic_began(self.was_panicking);
    }
}

impl<'a> Locked<'a> {
    #[inline(always)]
    pub(crate) fn new(store: &'a Store, held: u64, mut now: u64) -> Self {
        lock_rules::assert_no_shard_held("lock");
        let mut guards = Guards::new();
        let mut rest = held;
        while rest != 0
            && let Some(guard) = store.shards[rest.trailing_zeros() as usize].try_lock()
        {
            guards.push(guard);
            rest &= rest - 1;
        }
        if rest != 0 || !store.ownership.admits() {
            drop(guards);
            guards = Self::wait_for_shards(store, held, &mut now);
        }
        let was_panicking = std::thread::panicking();
        Self { store, held, guards, now, admitted: false, was_panicking, deleted: Vec::new() }
    }

    /// Adds the wait to `now`: with the time from before it, a key could be given a deadline that has passed.
    #[cold]
    fn wait_for_shards(store: &'a Store, held: u64, now: &mut u64) -> Guards<'a> {
        let started = Instant::now();
        let lock_shards = || {
            let wanted = store.shards.iter().enumerate().filter(|(index, _)| held >> index & 1 == 1);
            wanted.map(|(_, shard)| shard.lock_with(store.before_blocking)).collect()
        };
        let mut guards = lock_shards();
        if !store.ownership.admits() {
            drop(guards);
            let _no_owner = store.keep_owners_out();
            guards = lock_shards();
        }
        // Time stands still in a transaction.
        if !store.ownership.is_mine() {
            *now += started.elapsed().as_millis() as u64;
        }
        guards
    }

    /// The time at which the locks were had.
    #[inline]
    pub fn now(&self) -> u64 {
        self.now
    }

    /// Ends one command and says whether the next, on `key`, can run under the same locks.
    #[inline(always)]
    pub fn next_command(&mut self, key: &Key) -> bool {
        self.admitted = false;
        self.holds(key) && self.deleted.is_empty()
    }

    /// Ends one command of several that must run under the same locks. Values that it deleted are freed now,
    /// because the budget no longer counts them.
    pub fn end_command(&mut self) {
        self.admitted = false;
        self.deleted.clear();
    }

    /// Whether the key's shard is one of those held.
    #[inline(always)]
    pub fn holds(&self, key: &Key) -> bool {
        self.held >> self.store.shard_of(key) & 1 == 1
    }

    /// The tuning that `key` is kept under.
    pub fn tuning(&mut self, key: &Key) -> Tuning {
        self.shard(key).evictor.tuning
    }

    /// The key's fresh entry. Counts as a use, and as a hit or a miss.
    #[inline(always)]
    pub fn read(&mut self, key: &Key) -> Option<Entry<'_>> {
        let now = self.now;
        self.shard(key).read(key, now)
    }

    /// The key's fresh entry, leaving no trace.
    #[inline]
    pub fn peek(&mut self, key: &Key) -> Option<Entry<'_>> {
        let now = self.now;
        let shard = self.shard(key);
        let handle = shard.find_fresh(key, now)?;
        Some(shard.spaces[key.space].values.get(handle))
    }

    /// As [`peek`](Self::peek), for looking at several entries at once. Its collection may still have expired parts.
    pub fn entry(&self, key: &Key) -> Option<Entry<'_>> {
        let below = self.held & ((1 << self.store.shard_of(key)) - 1);
        assert!(self.holds(key), "the key was locked");
        let (_, entry) = self.guards[below.count_ones() as usize].spaces.get(key.space)?.values.find(key)?;
        entry.is_visible(self.now).then_some(entry)
    }

    /// Removes the key's value, stale copy, negative entry and ticket, and says whether it had a fresh value.
    pub fn remove(&mut self, key: &Key) -> bool {
        self.remove_for(key, Cause::Invalidation)
    }

    /// Leaves the large values that the command has removed to be freed in the background.
    pub fn free_removed_in_background(&mut self) {
        for object in self.deleted.extract_if(.., |object| object.is_slow_to_free()) {
            self.store.budget.discard(Some(object));
        }
    }

    fn remove_for(&mut self, key: &Key, cause: Cause) -> bool {
        let now = self.now;
        let shard = self.shard(key);
        let found = shard.find(key, now);
        let was_fresh = found.is_some_and(|(_, is_fresh)| is_fresh);
        let space = &mut shard.spaces[key.space];
        let object = found.and_then(|(handle, _)| space.values.remove(key.hash, handle));
        // A client may have cached a source's nil, so an invalidation is reported even if there was no value.
        let is_visible = was_fresh || cause == Cause::Invalidation && space.is_loaded();
        shard.changes.key_changed(space.source.as_mut(), key, cause, is_visible.then_some(Change::Removed));
        shard.sample_removal(key, found.is_some(), now);
        shard.forget_history_if_empty();
        self.deleted.extend(object);
        was_fresh
    }

    pub(crate) fn shards(&mut self) -> impl Iterator<Item = &mut Shard> {
        self.guards.iter_mut().map(|shard| &mut **shard)
    }

    pub(crate) fn sample_again(&mut self, key: &Key) {
        let now = self.now;
        self.shard(key).sample_again(key, now);
    }

    pub(crate) fn loaded_values(&mut self, key: &Key) -> Option<&mut Table> {
        self.shard(key).loaded_values(key.space)
    }

    #[inline(always)]
    fn shard(&mut self, key: &Key) -> &mut Shard {
        self.held_shard(self.store.shard_of(key)).expect("the key was locked")
    }

    #[inline(always)]
    fn held_shard(&mut self, index: usize) -> Option<&mut Shard> {
        if self.held == 1 << index {
            self.guards.first_mut().map(|only| &mut **only)
        } else {
            self.among_held(index)
        }
    }

    #[inline(never)]
    fn among_held(&mut self, index: usize) -> Option<&mut Shard> {
        let position = (self.held & ((1 << index) - 1)).count_ones() as usize;
        (self.held >> index & 1 == 1).then(|| &mut *self.guards[position])
    }

    /// Tells the sweeper of a deadline in the key's shard.
    #[inline(always)]
    pub(crate) fn schedule_sweep(&self, key: &Key, deadline: Option<u64>) {
        let Some(deadline) = deadline else { return };
        let due = &self.store.next_sweeps[self.store.shard_of(key)];
        if deadline < due.load(Relaxed) {
            due.store(deadline, Relaxed);
        }
    }
}
