//! The lock around a shard. Every use of it is checked against the [rules](crate::lock_rules).

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use crate::lock_rules;
use crate::shard::Shard;
use crate::sync::{Mutex, MutexGuard};

/// A wait that lasts longer than this is worth the cost of moving the thread's other work.
const SHORT_WAIT: Duration = Duration::from_millis(5);

/// Aligned so that no two locks share a cache line, with the mutex first so that a prefetch of this loads it.
#[repr(C, align(128))]
pub(crate) struct ShardLock {
    mutex: Mutex<Shard>,
    index: usize,
}

pub(crate) struct ShardGuard<'a> {
    guard: MutexGuard<'a, Shard>,
    #[cfg(debug_assertions)]
    _held: lock_rules::HeldShard,
}

impl ShardLock {
    pub(crate) fn new(index: usize, shard: Shard) -> Self {
        Self { mutex: Mutex::new(shard), index }
    }

    pub(crate) fn lock(&self) -> ShardGuard<'_> {
        self.lock_with(|| ())
    }

    /// Calls `on_long_wait` if the lock is not had soon, and then waits on.
    #[inline]
    pub(crate) fn lock_with(&self, on_long_wait: impl FnOnce()) -> ShardGuard<'_> {
        lock_rules::assert_may_wait_for(self.index);
        self.wrap(lock_with(&self.mutex, on_long_wait))
    }

    #[inline(always)]
    pub(crate) fn try_lock(&self) -> Option<ShardGuard<'_>> {
        lock_rules::assert_not_in_callback();
        Some(self.wrap(self.mutex.try_lock()?))
    }

    pub(crate) fn try_lock_for(&self, timeout: Duration) -> Option<ShardGuard<'_>> {
        Some(self.wrap(self.mutex.try_lock_for(timeout)?))
    }

    pub(crate) fn is_locked(&self) -> bool {
        self.mutex.is_locked()
    }

    #[inline(always)]
    fn wrap<'a>(&self, guard: MutexGuard<'a, Shard>) -> ShardGuard<'a> {
        ShardGuard {
            guard,
            #[cfg(debug_assertions)]
            _held: lock_rules::HeldShard::new(self.index),
        }
    }
}

/// Locks `mutex`. If that takes long, it calls `on_long_wait` and then waits on.
#[inline]
pub(crate) fn lock_with<T>(mutex: &Mutex<T>, on_long_wait: impl FnOnce()) -> MutexGuard<'_, T> {
    if let Some(guard) = mutex.try_lock_for(SHORT_WAIT) {
        return guard;
    }
    on_long_wait();
    mutex.lock()
}

impl Deref for ShardGuard<'_> {
    type Target = Shard;

    #[inline(always)]
    fn deref(&self) -> &Shard {
        &self.guard
    }
}

impl DerefMut for ShardGuard<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Shard {
        &mut self.guard
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use crate::{Store, StoreOptions};

    #[test]
    #[should_panic = "shard 3 was waited for out of order"]
    fn a_lower_shard_may_be_tried_but_not_waited_for() {
        let store = Store::new(&StoreOptions { threads: 2, ..StoreOptions::default() });
        let _held = store.shards[5].lock();
        drop(store.shards[6].lock());
        assert!(store.shards[4].try_lock().is_some());
        drop(store.shards[3].lock());
    }
}
