//! A source's space in the store, which is removed when its last handle is dropped.
//!
//! The store gives the id of a removed space out again. So whoever uses an id must hold its [`Space`], or a source.

use std::sync::Arc;

use tidewall_store::{Budget, Key, Locked, SpaceId, Store};
use tokio::sync::mpsc;

use super::{Clock, Upkeep};

/// Gives out the handles of spaces.
pub(crate) struct Spaces {
    store: Arc<Store>,
    clock: Clock,
    unused: mpsc::UnboundedSender<SpaceId>,
}

/// Only the removal is behind a shared pointer, so that a read finds the id and the store directly.
#[derive(Clone)]
pub(crate) struct Space {
    id: SpaceId,
    store: Arc<Store>,
    clock: Clock,
    _removal: Arc<RemoveOnDrop>,
}

struct RemoveOnDrop {
    id: SpaceId,
    unused: mpsc::UnboundedSender<SpaceId>,
}

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        // This thread may hold a shard, so a task does the removal. That task is gone only when the shield is.
        let _ = self.unused.send(self.id);
    }
}

impl Spaces {
    /// Also gives the task that removes unused spaces.
    pub(crate) fn new(
        store: &Arc<Store>,
        clock: Clock,
        upkeep: Upkeep,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let (unused, mut to_remove) = mpsc::unbounded_channel();
        let spaces = Self { store: Arc::clone(store), clock, unused };
        let store = Arc::clone(store);
        let remove_unused = async move {
            while let Some(id) = to_remove.recv().await {
                store.released().await;
                upkeep.free(store.remove_space(id));
            }
        };
        (spaces, remove_unused)
    }

    /// Takes over a space that was just added to the store.
    pub(crate) fn adopt(&self, id: SpaceId) -> Space {
        let removal = Arc::new(RemoveOnDrop { id, unused: self.unused.clone() });
        Space { id, store: Arc::clone(&self.store), clock: self.clock, _removal: removal }
    }
}

impl Space {
    #[inline(always)]
    pub(crate) fn id(&self) -> SpaceId {
        self.id
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn budget(&self) -> &Arc<Budget> {
        self.store.budget()
    }

    #[inline]
    pub(crate) fn now(&self) -> u64 {
        self.clock.now()
    }

    #[inline]
    pub(crate) fn key<'k>(&self, bytes: &'k [u8]) -> Key<'k> {
        self.store.key(self.id, bytes)
    }

    #[inline]
    pub(crate) fn lock(&self, key: &Key) -> Locked<'_> {
        self.store.lock(&[*key], self.now())
    }

    pub(crate) fn lock_all(&self) -> Locked<'_> {
        self.store.lock_all(self.now())
    }

    /// Returns when no script or transaction owns the store, so that a lock on it will not block the thread.
    pub(crate) async fn until_store_is_free(&self) {
        self.store.released().await;
    }
}
