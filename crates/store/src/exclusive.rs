//! Giving one thread the whole store, for a transaction or a script whose keys are not known beforehand.
//!
//! The owner holds no shard. It goes on locking key by key as any caller does, while every other thread
//! that gets a lock gives it back and waits. So the same code runs inside a transaction and outside one.

use tokio::sync::Notify;

use crate::cpu::Line;
use crate::lock_rules;
use crate::shard_lock::{ShardGuard, lock_with};
use crate::store::Store;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use crate::sync::atomic::{AtomicBool, AtomicUsize, fence};
use crate::sync::{Mutex, MutexGuard, thread_local};

#[derive(Default)]
pub(crate) struct Ownership {
    /// The owning thread, or 0. A reader that holds a shard's lock needs no other ordering.
    owner: AtomicUsize,
    /// Held by the owner, and briefly by a thread that must lock shards before the next owner comes.
    owner_lock: Mutex<()>,
    /// The present owner has kept others waiting for more than a moment.
    is_slow: AtomicBool,
    released: Notify,
}

/// While this lives, no other thread reads, writes, expires or evicts a key.
pub struct Exclusive<'a> {
    store: &'a Store,
    /// Absent if the thread owned the store already.
    owner_lock: Option<MutexGuard<'a, ()>>,
    was_panicking: bool,
}

#[inline]
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

impl Ownership {
    #[inline(always)]
    pub(crate) fn admits(&self) -> bool {
        let owner = self.owner.load(Relaxed);
        owner == 0 || owner == this_thread()
    }

    pub(crate) fn is_mine(&self) -> bool {
        self.owner.load(Relaxed) == this_thread()
    }

    fn is_owned_by_another(&self) -> bool {
        let owner = self.owner.load(SeqCst);
        owner != 0 && owner != this_thread()
    }
}

impl Drop for Exclusive<'_> {
    fn drop(&mut self) {
        self.store.poison_if_panic_began(self.was_panicking);
        if let Some(owner_lock) = self.owner_lock.take() {
            let ownership = &self.store.ownership;
            ownership.owner.store(0, SeqCst);
            ownership.is_slow.store(false, Relaxed);
            drop(owner_lock);
            ownership.released.notify_waiters();
        }
    }
}

impl Store {
    /// Takes the store for this thread, which must hold no lock. A thread that has it may ask again.
    pub fn exclusively(&self) -> Exclusive<'_> {
        lock_rules::assert_no_shard_held("exclusively");
        let ownership = &self.ownership;
        let was_panicking = std::thread::panicking();
        if ownership.is_mine() {
            return Exclusive { store: self, owner_lock: None, was_panicking };
        }
        let owner_lock = self.keep_owners_out();
        ownership.is_slow.store(false, Relaxed);
        ownership.owner.store(this_thread(), Relaxed);
        self.wait_for_earlier_holders();
        Exclusive { store: self, owner_lock: Some(owner_lock), was_panicking }
    }

    /// Waits for each thread that locked a shard too early to see the new owner.
    ///
    /// The race: this thread writes `owner` and then reads each lock, while another writes a lock and then reads
    /// `owner`. At least one must see the other's write, so each needs a full barrier between its two steps.
    ///
    /// - On x86-64 the instruction that takes a lock is such a barrier, and the first fence here is the other. A
    ///   shard that is seen unlocked can then be skipped, since whoever locks it next sees the owner.
    /// - Elsewhere taking a lock only acquires, and a fence there would slow every command. So each lock is taken
    ///   and released here, and that release publishes `owner` to the next holder.
    fn wait_for_earlier_holders(&self) {
        const LOCKING_IS_A_FULL_BARRIER: bool = cfg!(target_arch = "x86_64");
        if LOCKING_IS_A_FULL_BARRIER {
            fence(SeqCst);
        } else {
            for shard in &self.shards {
                Line::of(shard).claim();
            }
        }
        for shard in &self.shards {
            if !LOCKING_IS_A_FULL_BARRIER || shard.is_locked() {
                drop(shard.lock_with(self.before_blocking));
            }
        }
        // Pairs with the last release of each skipped shard, so that what its holder did is visible here.
        fence(Acquire);
    }

    /// In debug builds, checks that this thread has the store [exclusively](Self::exclusively).
    #[track_caller]
    pub fn debug_assert_owned(&self) {
        debug_assert!(self.ownership.is_mine(), "this thread does not own the store");
    }

    /// Returns when the thread that has the store exclusively lets go, or at once if none does. Another may
    /// have taken it again by the time that the caller runs.
    pub async fn released(&self) {
        // Made first, so that a release after the check is not missed.
        let released = self.ownership.released.notified();
        if self.ownership.is_owned_by_another() {
            released.await;
        }
    }

    /// Whether another thread has had the store for a while, so that locking would block.
    #[inline(always)]
    pub fn is_held_long(&self) -> bool {
        self.ownership.is_slow.load(Relaxed) && self.ownership.is_owned_by_another()
    }

    /// Says that the owner's work is slow. Others then wait without blocking their threads.
    pub fn announce_long_hold(&self) {
        self.ownership.is_slow.store(true, Relaxed);
        (self.before_blocking)();
    }

    /// Waits for the owner, if there is one. No thread becomes the owner while the result lives.
    pub(crate) fn keep_owners_out(&self) -> MutexGuard<'_, ()> {
        // The owner may be waiting for any shard.
        lock_rules::assert_no_shard_held("keep_owners_out");
        lock_with(&self.ownership.owner_lock, || self.announce_long_hold())
    }

    /// Locks one shard, for a caller that holds none.
    pub(crate) fn lock_shard(&self, index: usize) -> ShardGuard<'_> {
        lock_rules::assert_no_shard_held("lock_shard");
        let lock = &self.shards[index];
        let shard = lock.lock_with(self.before_blocking);
        if self.ownership.admits() {
            return shard;
        }
        drop(shard);
        let _no_owner = self.keep_owners_out();
        lock.lock_with(self.before_blocking)
    }
}
