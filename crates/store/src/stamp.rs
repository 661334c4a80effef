//! Telling whether a source's key was invalidated while its answer was kept outside the store.
//!
//! Keys share counters, so a stamp may seem out of date when it is not. It never seems current when it is not.

use crate::key::{Key, SpaceId};
use crate::store::Store;
use crate::sync::atomic::AtomicU32;
use crate::sync::atomic::Ordering::Relaxed;

/// Shuttle makes a store for each schedule, and its atomics are slow to make.
const KEY_COUNTERS: usize = if cfg!(feature = "shuttle") { 16 } else { 4096 };
const SPACE_COUNTERS: usize = 64;

/// It changes whenever a source's key is deleted, written by a client or flushed. Loads, expiry and eviction leave
/// it alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp(u32);

/// Counted under the lock of the key's shard, which orders them for a reader that holds it.
pub(crate) struct Invalidations {
    of_keys: Box<[AtomicU32]>,
    of_spaces: Box<[AtomicU32]>,
}

impl Default for Invalidations {
    fn default() -> Self {
        let counters = |len| std::iter::repeat_with(AtomicU32::default).take(len).collect();
        Self { of_keys: counters(KEY_COUNTERS), of_spaces: counters(SPACE_COUNTERS) }
    }
}

impl Invalidations {
    pub(crate) fn count_key(&self, key: &Key) {
        self.of_key(key).fetch_add(1, Relaxed);
    }

    pub(crate) fn count_space(&self, space: SpaceId) {
        self.of_space(space).fetch_add(1, Relaxed);
    }

    fn of_key(&self, key: &Key) -> &AtomicU32 {
        &self.of_keys[key.hash as usize % KEY_COUNTERS]
    }

    fn of_space(&self, space: SpaceId) -> &AtomicU32 {
        &self.of_spaces[usize::from(space.0) % SPACE_COUNTERS]
    }
}

impl Store {
    /// Take it before the answer is read or its load begins, and compare it under the key's lock.
    pub fn stamp(&self, key: &Key) -> Stamp {
        let of_key = self.changes.invalidations.of_key(key).load(Relaxed);
        let of_space = self.changes.invalidations.of_space(key.space).load(Relaxed);
        Stamp(of_key.wrapping_add(of_space))
    }
}
