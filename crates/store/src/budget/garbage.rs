//! Values that would take long to free, and so wait for upkeep to do it.
//!
//! They count as used until they are gone. Writes may pass the limit by a small share of it meanwhile, or else no
//! eviction could be left to the background. Garbage beyond that share is *in the way*: whoever needs room frees it,
//! or waits for it, before anything is evicted or refused.

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, MutexGuard};

use super::{Budget, Purpose};
use crate::locked::Flushed;
use crate::object::Object;
use crate::space::Space;

/// The limit is this many times the garbage that writes need not wait for.
const LIMIT_PER_EXCUSED: usize = 32;

#[derive(Default)]
pub(super) struct Garbage {
    /// The figures below change only under this lock.
    queue: Mutex<Queue>,
    /// The bytes that are used, and not measured against the limit.
    excused: AtomicUsize,
    /// Flushed tables keep their own charges, so all of them are in the way.
    flushes: AtomicUsize,
    /// Held while an item is being freed.
    freeing: Mutex<()>,
}

#[derive(Default)]
struct Queue {
    items: VecDeque<Item>,
    counts: GarbageCounts,
}

enum Item {
    Value(Object),
    /// One shard's part, so that a write need not wait for all of a flush.
    Flushed(Box<Space>),
}

/// Values and flushed tables that were left to the background.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GarbageCounts {
    pub pending: usize,
    pub freed: u64,
}

impl Garbage {
    #[inline]
    pub(super) fn excused(&self) -> usize {
        self.excused.load(Relaxed)
    }
}

impl fmt::Debug for Garbage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.queue.lock().counts.fmt(out)
    }
}

impl Budget {
    pub fn garbage_counts(&self) -> GarbageCounts {
        self.garbage.queue.lock().counts
    }

    /// Frees a value that no table counts any more: now if that is quick, and otherwise in the background.
    #[inline]
    pub(crate) fn discard(&self, object: Option<Object>) {
        if let Some(object) = object.filter(Object::is_slow_to_free) {
            self.add_garbage(Item::Value(object));
        }
    }

    pub(crate) fn discard_flushed(&self, flushed: Flushed) {
        for space in flushed.0.into_iter().filter(|space| space.tables().any(|table| table.len() > 0)) {
            self.add_garbage(Item::Flushed(Box::new(space)));
        }
    }

    #[cold]
    fn add_garbage(&self, item: Item) {
        let mut queue = self.garbage.queue.lock();
        match &item {
            Item::Value(object) => self.count_garbage(self.held(Purpose::Garbage) + object.memory()),
            Item::Flushed(_) => _ = self.garbage.flushes.fetch_add(1, Relaxed),
        }
        queue.counts.pending += 1;
        queue.items.push_back(item);
    }

    /// Frees the oldest item, and says whether there was one.
    pub(crate) fn free_some_garbage(&self) -> bool {
        self.free_oldest(self.garbage.freeing.lock())
    }

    /// If garbage is in the way, frees some or waits for the thread that is at it. Says whether it was.
    #[inline]
    pub(crate) fn clear_garbage_from_way(&self, before_blocking: fn()) -> bool {
        let garbage = &self.garbage;
        let is_in_way = self.held(Purpose::Garbage) > garbage.excused() || garbage.flushes.load(Relaxed) > 0;
        if is_in_way {
            before_blocking();
            match garbage.freeing.try_lock() {
                Some(freeing) => _ = self.free_oldest(freeing),
                None => drop(garbage.freeing.lock()),
            }
        }
        is_in_way
    }

    fn free_oldest(&self, freeing: MutexGuard<()>) -> bool {
        let Some(item) = self.garbage.queue.lock().items.pop_front() else { return false };
        let (bytes, flushes) = match item {
            Item::Value(object) => (object.memory(), 0),
            Item::Flushed(space) => {
                drop(space);
                (0, 1)
            }
        };
        let mut queue = self.garbage.queue.lock();
        self.count_garbage(self.held(Purpose::Garbage) - bytes);
        self.garbage.flushes.fetch_sub(flushes, Relaxed);
        queue.counts.pending -= 1;
        queue.counts.freed += 1;
        // A waiter goes next, so that it does not sit out the whole queue.
        MutexGuard::unlock_fair(freeing);
        true
    }

    /// The caller holds the queue's lock.
    fn count_garbage(&self, bytes: usize) {
        let excused = self.limit().map_or(bytes, |limit| bytes.min(limit / LIMIT_PER_EXCUSED));
        let old_bytes = self.held[Purpose::Garbage as usize].swap(bytes, Relaxed);
        let old_excused = self.garbage.excused.swap(excused, Relaxed);
        // Adding the wrapped difference subtracts when less is committed.
        self.committed.fetch_add((bytes - excused).wrapping_sub(old_bytes - old_excused), Relaxed);
    }
}
