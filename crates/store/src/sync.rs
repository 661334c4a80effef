//! The locks, atomics and thread-locals whose order of use matters for correctness.
//!
//! They are parking_lot's and the standard library's. With the `shuttle` feature they are shuttle's, which lets a
//! test choose the thread that runs at each step. Shuttle treats every atomic as sequentially consistent, so it
//! finds wrong orders of steps, but not a memory ordering that is too weak.

#[cfg(not(feature = "shuttle"))]
pub use {
    parking_lot::{Mutex, MutexGuard, RwLock},
    std::{sync::atomic, thread_local},
};

#[cfg(feature = "shuttle")]
pub use self::simulated::*;

#[cfg(feature = "shuttle")]
mod simulated {
    use std::sync::Arc;
    use std::time::Duration;

    use shuttle::scheduler::{PctScheduler, RandomScheduler};
    pub use shuttle::sync::{MutexGuard, atomic};
    use shuttle::sync::{RwLockReadGuard, RwLockWriteGuard};
    use shuttle::{Config, Runner};
    pub use shuttle::{thread, thread_local};

    const SEED: u64 = 1;
    const SCHEDULES: usize = 500;
    /// One more than the number of forced switches of thread in a PCT schedule.
    const PCT_DEPTH: usize = 3;

    /// Runs `test` under seeded schedules of its threads: uniformly random ones, and PCT's, in which a thread runs
    /// for long and is stopped at a few random steps. It panics if any schedule panics or deadlocks.
    pub fn explore(test: impl Fn() + Send + Sync + 'static) {
        let test = Arc::new(move || {
            // Eviction draws on this generator, and a schedule must repeat exactly.
            fastrand::seed(SEED);
            test();
        });
        let mut config = Config::new();
        config.stack_size = 1 << 20;
        config.silence_warnings = true;
        let same_test = Arc::clone(&test);
        Runner::new(RandomScheduler::new_from_seed(SEED, SCHEDULES), config.clone()).run(move || same_test());
        Runner::new(PctScheduler::new_from_seed(SEED, PCT_DEPTH, SCHEDULES), config).run(move || test());
    }

    /// Shuttle's mutex, with parking_lot's methods.
    #[derive(Debug, Default)]
    pub struct Mutex<T>(shuttle::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(shuttle::sync::Mutex::new(value))
        }

        pub fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().expect("no thread has panicked")
        }

        pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
            self.0.try_lock().ok()
        }

        /// There is no clock, so the time runs out after two tries. Other threads may run between them.
        pub fn try_lock_for(&self, _timeout: Duration) -> Option<MutexGuard<'_, T>> {
            self.try_lock().or_else(|| self.try_lock())
        }

        pub fn is_locked(&self) -> bool {
            self.try_lock().is_none()
        }
    }

    /// Shuttle's read-write lock, with parking_lot's methods.
    #[derive(Debug, Default)]
    pub struct RwLock<T>(shuttle::sync::RwLock<T>);

    impl<T> RwLock<T> {
        pub fn new(value: T) -> Self {
            Self(shuttle::sync::RwLock::new(value))
        }

        pub fn read(&self) -> RwLockReadGuard<'_, T> {
            self.0.read().expect("no thread has panicked")
        }

        pub fn try_read(&self) -> Option<RwLockReadGuard<'_, T>> {
            self.0.try_read().ok()
        }

        pub fn write(&self) -> RwLockWriteGuard<'_, T> {
            self.0.write().expect("no thread has panicked")
        }
    }
}
