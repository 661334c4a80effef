//! The keys that connections WATCH.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;
use tidewall_shield::Source;
use tidewall_store::{Change, Key, Locked, SpaceId, Store};

use crate::state::observed::Observed;

#[derive(Default)]
pub(crate) struct Watches {
    by_name: Mutex<HashMap<Vec<u8>, Vec<Arc<Watch>>>>,
    count: AtomicUsize,
}

struct Watch {
    space: SpaceId,
    /// Whether the key had a value when the watch began.
    existed: bool,
    has_origin: bool,
    has_changed: AtomicBool,
}

/// One key that one connection watches, until this is dropped.
pub(crate) struct Watched {
    observed: Arc<Observed>,
    name: Vec<u8>,
    watch: Arc<Watch>,
}

impl Watches {
    pub(crate) fn key_changed(&self, space: SpaceId, key: &[u8], change: Change) {
        if self.count.load(Relaxed) == 0 {
            return;
        }
        // Reclaiming a key that had already expired changes nothing.
        let counts =
            |watch: &&Arc<Watch>| watch.space == space && (watch.existed || change != Change::Expired);
        for watch in self.by_name.lock().get(key).into_iter().flatten().filter(counts) {
            watch.has_changed.store(true, Relaxed);
        }
    }

    /// How many names are watched.
    pub(crate) fn keys(&self) -> usize {
        self.by_name.lock().len()
    }

    pub(crate) fn is_watched(&self, space: SpaceId, key: &[u8]) -> bool {
        self.count.load(Relaxed) > 0
            && self.by_name.lock().get(key).into_iter().flatten().any(|watch| watch.space == space)
    }

    /// A client's key that the change brought is found out when the transaction runs. A row that it brought is not.
    pub(crate) fn space_changed(&self, space: SpaceId) {
        let counts = |watch: &&Arc<Watch>| watch.space == space && (watch.existed || watch.has_origin);
        for watch in self.by_name.lock().values().flatten().filter(counts) {
            watch.has_changed.store(true, Relaxed);
        }
    }
}

impl Watched {
    /// The store's observer must be hearing of changes already.
    pub(crate) fn new(
        observed: &Arc<Observed>,
        locked: &mut Locked,
        key: &Key,
        source: Option<&Source>,
    ) -> Self {
        let existed = locked.peek(key).is_some();
        if let Some(source) = source {
            source.watch(locked, key);
        }
        let has_origin = source.is_some();
        let watch =
            Arc::new(Watch { space: key.space(), existed, has_origin, has_changed: AtomicBool::new(false) });
        observed.watches.by_name.lock().entry(key.bytes().to_vec()).or_default().push(Arc::clone(&watch));
        observed.watches.count.fetch_add(1, Relaxed);
        Self { observed: Arc::clone(observed), name: key.bytes().to_vec(), watch }
    }

    pub(crate) fn key(&self, store: &Store) -> Key<'_> {
        store.key(self.watch.space, &self.name)
    }

    /// A source's key that was merely loaded has not changed.
    pub(crate) fn has_changed(&self, locked: &mut Locked, key: &Key) -> bool {
        let exists = locked.peek(key).is_some();
        self.watch.has_changed.load(Relaxed)
            || exists != self.watch.existed && !(exists && self.watch.has_origin)
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let mut by_name = self.observed.watches.by_name.lock();
        let watches = by_name.get_mut(&self.name).expect("the watch was entered");
        watches.retain(|watch| !Arc::ptr_eq(watch, &self.watch));
        if watches.is_empty() {
            by_name.remove(&self.name);
        }
        self.observed.watches.count.fetch_sub(1, Relaxed);
    }
}
