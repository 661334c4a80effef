//! Waiting for a lock without holding up the thread's other work.

use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use crate::store::Store;

/// A wait that lasts longer than this is worth the cost of moving the thread's other work.
const SHORT_WAIT: Duration = Duration::from_millis(5);

impl Store {
    #[inline]
    pub(crate) fn wait_for<'a, T>(&self, lock: &'a Mutex<T>) -> MutexGuard<'a, T> {
        self.wait_or(lock, || ())
    }

    /// Calls `on_long_wait` if the lock is not had soon, and then waits on.
    #[inline]
    pub(crate) fn wait_or<'a, T>(
        &self,
        lock: &'a Mutex<T>,
        on_long_wait: impl FnOnce(),
    ) -> MutexGuard<'a, T> {
        lock.try_lock_for(SHORT_WAIT).unwrap_or_else(|| {
            on_long_wait();
            (self.before_blocking)();
            lock.lock()
        })
    }
}
