//! Client tracking: telling clients when what they have cached may have changed.

mod keys;
mod registry;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_settings::Settings;
use tidewall_store::{Change, ExpireMode, Store};
use tokio::task;
use tokio::time::Instant;

use self::registry::Registry;
pub(crate) use self::registry::{Mode, Redirect, Tracker};
use super::channels::Name;
use crate::state::observed::Observed;

/// A command's changes are broadcast together, up to this many bytes of keys.
const LARGEST_BATCH: usize = 64 << 10;
const LAPSE_PERIOD: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Tracking {
    pub registry: Mutex<Registry>,
    /// Whether any client tracks keys. It is written under the registry's lock.
    is_on: AtomicBool,
    /// The store reports no expiry until the key is next used.
    expires_lazily: AtomicBool,
}

/// What CLIENT LIST shows of a client that tracks.
pub(crate) struct Status {
    /// 0 for none.
    pub redirect: u64,
    pub is_broken: bool,
    pub is_broadcast: bool,
}

/// The changes that the running command has made.
struct Batch {
    /// A command that stops to wait leaves its batch behind, and other tasks must not add to it.
    task: Option<task::Id>,
    client: u64,
    keys: BTreeSet<Name>,
    bytes: usize,
    has_flushed: bool,
}

thread_local! {
    static BATCH: RefCell<Option<Batch>> = const { RefCell::new(None) };
}

fn with_batch<T>(act: impl FnOnce(Option<&mut Batch>) -> T) -> T {
    BATCH.with_borrow_mut(|batch| act(batch.as_mut().filter(|batch| batch.task == task::try_id())))
}

/// Collects the changes that this thread makes from now on, until [`Tracking::finish_batch`].
pub(crate) fn begin_batch(client: u64) {
    BATCH.set(Some(Batch {
        task: task::try_id(),
        client,
        keys: BTreeSet::new(),
        bytes: 0,
        has_flushed: false,
    }));
}

impl Tracking {
    #[inline(always)]
    pub(crate) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub(crate) fn expires_lazily(&self) -> bool {
        self.expires_lazily.load(Relaxed)
    }

    pub(crate) fn insert(&self, tracker: Tracker) {
        let mut registry = self.registry.lock();
        registry.insert(tracker);
        self.is_on.store(true, Relaxed);
    }

    pub(crate) fn remove(&self, client: u64) {
        let mut registry = self.registry.lock();
        registry.remove(client);
        self.is_on.store(!registry.is_empty(), Relaxed);
    }

    pub(crate) fn finish_batch(&self) {
        match BATCH.take() {
            Some(batch) if batch.has_flushed => self.registry.lock().invalidate_all(),
            Some(batch) if !batch.keys.is_empty() => {
                self.registry.lock().broadcast(&batch.keys, Some(batch.client))
            }
            _ => {}
        }
    }

    pub(crate) fn configure(&self, settings: &Settings, store: &Store) {
        self.expires_lazily.store(settings.expire_mode == ExpireMode::Lazy, Relaxed);
        self.registry.lock().set_bounds(settings.tracking_table_max_keys, store.budget());
    }

    pub(crate) fn key_changed(&self, key: &[u8], change: Change) {
        with_batch(|batch| {
            let mut registry = self.registry.lock();
            // Expiry and eviction are nobody's own change, and may come from a command that goes on to wait.
            let is_nobodys =
                matches!(change, Change::Expired | Change::PartsExpired | Change::Lapsed | Change::Evicted);
            let batch = batch.filter(|_| !is_nobodys);
            registry.invalidate(key, batch.as_ref().map(|batch| batch.client));
            match batch {
                _ if !registry.has_prefixes() => {}
                None => registry.broadcast(&BTreeSet::from([key.into()]), None),
                Some(batch) => {
                    batch.keys.insert(key.into());
                    batch.bytes += key.len() + size_of::<Name>();
                    if batch.bytes > LARGEST_BATCH {
                        registry.broadcast(&std::mem::take(&mut batch.keys), Some(batch.client));
                        batch.bytes = 0;
                    }
                }
            }
        });
    }

    pub(crate) fn all_changed(&self) {
        // FLUSHALL changes every database, and is told once.
        if with_batch(|batch| batch.map(|batch| batch.has_flushed = true)).is_none() {
            self.registry.lock().invalidate_all();
        }
    }

    /// Tells a client what the shared Redis has invalidated for it: some keys, or all.
    pub(crate) fn pass_on(&self, client: u64, keys: Option<&[&[u8]]>) {
        if keys.is_none_or(|keys| !keys.is_empty()) {
            self.registry.lock().pass_on(client, keys);
        }
    }

    pub(crate) fn status(&self, client: u64) -> Option<Status> {
        self.registry.lock().tracker(client).map(|tracker| Status {
            redirect: tracker.redirect.as_ref().map_or(0, |redirect| redirect.id),
            is_broken: tracker.is_broken.get(),
            is_broadcast: tracker.mode == Mode::Broadcast,
        })
    }

    /// Clients, keys, pairs of a key and a client, and prefixes.
    pub(crate) fn counts(&self) -> [usize; 4] {
        self.registry.lock().counts()
    }
}

/// Invalidates the key for the client after `life`, if nothing has by then.
pub(crate) fn invalidate_after(observed: &Arc<Observed>, client: u64, key: &[u8], life: Duration) {
    let mut registry = observed.events.tracking.registry.lock();
    registry.lapse_at(client, key, Instant::now() + life);
    if !std::mem::replace(&mut registry.has_timer, true) {
        tokio::spawn(invalidate_lapsed(Arc::downgrade(observed)));
    }
}

/// Runs while some answer is waiting to lapse.
async fn invalidate_lapsed(observed: Weak<Observed>) {
    loop {
        tokio::time::sleep(LAPSE_PERIOD).await;
        let Some(observed) = observed.upgrade() else { return };
        let mut registry = observed.events.tracking.registry.lock();
        registry.has_timer = registry.invalidate_lapsed(Instant::now());
        if !registry.has_timer {
            return;
        }
    }
}
