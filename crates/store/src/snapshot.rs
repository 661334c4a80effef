//! One instant of the whole store, handed over entry by entry while writes go on.
//!
//! Nothing is copied. A write first records the entries that it is about to disturb, and a walk records the
//! rest. A table that is flushed meanwhile is kept until the walk has been through it. A large value is recorded in
//! the same way, in [pieces](crate::pieces).

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::lock_rules;
use crate::pieces::PieceRecorder;
use crate::shard::Shard;
use crate::store::Store;
use crate::table::{Entry, Table};

/// The memory of the entries that are recorded under one hold of a lock.
const SLICE: usize = 32 << 10;
/// While another thread has a large value that is unfinished, as in moving it.
const PAUSE: Duration = Duration::from_millis(1);

/// Where an entry was at the snapshot's instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub db: usize,
    /// Whether the entry is a source's, which its origin can give again. It may then be a stale copy.
    pub is_loaded: bool,
}

/// It is called once for each entry, by any thread, under the lock of the entry's shard. It must not use the
/// store.
pub trait Recorder: Send + Sync {
    fn record(&self, placement: Placement, entry: Entry);

    /// Offers a large value, of which it may read only what takes little time. If this gives what takes the value's
    /// pieces, [`record`](Self::record) is not called for it.
    #[doc(hidden)]
    fn record_in_pieces(&self, _placement: Placement, _entry: Entry) -> Option<Weak<dyn PieceRecorder>> {
        None
    }

    /// Whether any of those still has pieces to come.
    #[doc(hidden)]
    fn awaits_pieces(&self) -> bool {
        false
    }

    /// The snapshot is given up. It must drop what takes pieces, and take no more values in that way.
    #[doc(hidden)]
    fn abandon(&self) {}
}

/// A snapshot under way. Dropping it gives it up, and its recorder is not called again.
pub struct Snapshot {
    store: Arc<Store>,
    recorder: Arc<dyn Recorder>,
    /// The shard that the walk comes to next.
    next: usize,
    is_whole: bool,
}

impl Store {
    /// Whether a snapshot is being loaded. Work that can wait should leave the memory to it.
    pub fn is_restoring(&self) -> bool {
        self.is_restoring.load(Acquire)
    }

    pub fn set_restoring(&self, is_restoring: bool) {
        self.is_restoring.store(is_restoring, Release);
    }

    /// Begins a snapshot of this instant, unless one is under way. It waits for a thread that owns the store.
    pub fn snapshot(self: &Arc<Self>, recorder: Arc<dyn Recorder>, now: u64) -> Option<Snapshot> {
        let mut locked = self.lock_all(now);
        if self.has_snapshot.swap(true, Acquire) {
            return None;
        }
        for (id, space) in locked.shards().flat_map(|shard| shard.spaces.iter_mut()) {
            if let Some(db) = self.database_in_snapshot(id) {
                let placement = Placement { db, is_loaded: space.is_loaded() };
                space.values.begin_capture(&recorder, placement, now, &self.budget);
            }
        }
        Some(Snapshot { store: Arc::clone(self), recorder, next: 0, is_whole: false })
    }
}

impl Snapshot {
    /// Records a slice of one shard, and says whether to go on. It changes no key, so it does not wait for a
    /// thread that owns the store.
    pub fn advance(&mut self) -> bool {
        lock_rules::assert_no_shard_held("Snapshot::advance");
        let shards = &self.store.shards;
        for _ in 0..shards.len() {
            self.next = (self.next + 1) % shards.len();
            let mut shard = shards[self.next].lock();
            let Some(table) = shard.captured_tables().next() else { continue };
            table.advance_capture(SLICE);
            let finished: Vec<_> = shard.flushed.extract_if(.., |table| !table.is_being_captured()).collect();
            // Freeing them takes a while, so the lock is released first.
            drop(shard);
            drop(finished);
            return true;
        }
        // A large value that has been removed gives the rest of its pieces when it is freed.
        self.is_whole = !self.recorder.awaits_pieces();
        if !self.is_whole && !self.store.budget.free_some_garbage() {
            std::thread::sleep(PAUSE);
        }
        !self.is_whole
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        lock_rules::assert_no_shard_held("Snapshot::drop");
        // First, so that no table takes note of a large value after its turn below.
        if !self.is_whole {
            self.recorder.abandon();
        }
        for shard in &self.store.shards {
            let mut shard = shard.lock();
            for table in shard.captured_tables() {
                table.end_capture();
            }
            let flushed = std::mem::take(&mut shard.flushed);
            drop(shard);
            drop(flushed);
        }
        self.store.has_snapshot.store(false, Release);
    }
}

impl Shard {
    /// Flushed ones come first, since their memory is waiting to be freed.
    fn captured_tables(&mut self) -> impl Iterator<Item = &mut Table> {
        let live = self.spaces.iter_mut().map(|(_, space)| &mut space.values);
        self.flushed.iter_mut().chain(live).filter(|table| table.is_being_captured())
    }
}
