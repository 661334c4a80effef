//! The rules that keep threads from deadlocking. Debug builds check them, and release builds have no code for them.
//!
//! - A thread waits for a shard only if all that it holds have lower indexes. It may try any other.
//! - A thread holds no shard when it calls a method of the store that locks. So it has one `Locked` at a time.
//! - The observer and a snapshot's recorder lock nothing in the store.
//!
//! A thread that breaks one panics at once, whether or not it would have deadlocked this time.

use std::cell::Cell;

use crate::sync::thread_local;

thread_local! {
    /// A bit for each shard that this thread holds.
    static HELD_SHARDS: Cell<u64> = const { Cell::new(0) };
    static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Counts a shard as held by this thread while it lives.
#[cfg(debug_assertions)]
pub(crate) struct HeldShard(usize);

#[cfg(debug_assertions)]
impl HeldShard {
    pub(crate) fn new(index: usize) -> Self {
        HELD_SHARDS.with(|held| held.set(held.get() | 1 << index));
        Self(index)
    }
}

#[cfg(debug_assertions)]
impl Drop for HeldShard {
    fn drop(&mut self) {
        HELD_SHARDS.with(|held| held.set(held.get() & !(1 << self.0)));
    }
}

/// Marks this thread as running the observer or the recorder while it lives.
pub(crate) struct InCallback(());

impl InCallback {
    #[inline(always)]
    pub(crate) fn enter() -> Self {
        if cfg!(debug_assertions) {
            IS_IN_CALLBACK.with(|flag| flag.set(true));
        }
        Self(())
    }
}

#[cfg(debug_assertions)]
impl Drop for InCallback {
    fn drop(&mut self) {
        IS_IN_CALLBACK.with(|flag| flag.set(false));
    }
}

#[inline(always)]
pub(crate) fn assert_not_in_callback() {
    debug_assert!(!IS_IN_CALLBACK.with(Cell::get), "the observer or the recorder used the store");
}

#[inline(always)]
#[cfg_attr(debug_assertions, track_caller)]
pub(crate) fn assert_no_shard_held(method: &str) {
    assert_not_in_callback();
    debug_assert!(HELD_SHARDS.with(Cell::get) == 0, "`{method}` was called with a shard held");
}

#[inline(always)]
pub(crate) fn assert_may_wait_for(index: usize) {
    debug_assert!(HELD_SHARDS.with(Cell::get) >> index == 0, "shard {index} was waited for out of order");
}
