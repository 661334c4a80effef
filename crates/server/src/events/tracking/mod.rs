//! Client tracking: telling clients when what they have cached may have changed.
//!
//! A key is entered before it is read, so every change that the read did not see is reported. What is pushed
//! to a client while its command runs follows the reply.

pub(crate) mod commands;
mod keys;
mod registry;
mod trust;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidewall_settings::Settings;
use tidewall_store::{Change, ExpireMode, Store};
use tokio::task;

use self::registry::{Mode, Registry};
use self::trust::Trust;
use super::channels::Name;
use super::{Events, TRACKED, reads_keys};
use crate::exec::call::Call;
use crate::state::observed::Observed;

/// A command's changes are broadcast together, up to this many bytes of keys.
const LARGEST_BATCH: usize = 64 << 10;
const LAPSE_PERIOD: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Tracking {
    registry: Mutex<Registry>,
    /// The store reports no expiry until the key is next used.
    expires_lazily: AtomicBool,
}

#[derive(Default)]
pub(super) struct ClientTracking {
    /// Present while tracking is on.
    mode: Option<Mode>,
    /// CLIENT CACHING has made an exception of the next command.
    is_excepted: bool,
    /// Keys whose answers must not be kept, to invalidate after the reply.
    doubted: BTreeSet<Name>,
    has_batch: bool,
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

impl ClientTracking {
    pub(super) fn is_on(&self) -> bool {
        self.mode.is_some()
    }

    pub(super) fn caching(&self) -> Option<bool> {
        self.is_excepted.then_some(self.mode == Some(Mode::OptIn))
    }
}

impl Tracking {
    pub(super) fn configure(&self, settings: &Settings, store: &Store) {
        self.expires_lazily.store(settings.expire_mode == ExpireMode::Lazy, Relaxed);
        self.registry.lock().set_bounds(settings.tracking_table_max_keys, store.budget());
    }

    pub(super) fn key_changed(&self, key: &[u8], change: Change) {
        with_batch(|batch| {
            let mut registry = self.registry.lock();
            // Expiry and eviction are nobody's own change, and may come from a command that goes on to wait.
            let batch = batch.filter(|_| !matches!(change, Change::Expired | Change::Evicted));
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

    pub(super) fn all_changed(&self) {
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
    pub(super) fn counts(&self) -> [usize; 4] {
        self.registry.lock().counts()
    }
}

impl Events {
    pub(super) fn stop_tracking(&self, client: u64) {
        let mut registry = self.tracking.registry.lock();
        registry.remove(client);
        self.set_concern(TRACKED, !registry.is_empty());
    }
}

pub(super) fn stop(call: &mut Call) {
    let tracking = &mut call.connection.events.tracking;
    tracking.is_excepted = false;
    if tracking.mode.take().is_some() {
        call.server.observed.events.stop_tracking(call.connection.client.id);
        call.connection.relay.iter_mut().for_each(|relay| relay.track(None));
    }
}

/// Before a command runs.
pub(super) fn begin(call: &mut Call) {
    let is_nested = call.connection.is_atomic();
    let client = call.connection.client.id;
    let tracking = &mut call.connection.events.tracking;
    if !is_nested {
        tracking.doubted.clear();
        tracking.has_batch = true;
        BATCH.set(Some(Batch {
            task: task::try_id(),
            client,
            keys: BTreeSet::new(),
            bytes: 0,
            has_flushed: false,
        }));
    }
    let is_cached = match tracking.mode {
        None => false,
        Some(Mode::OptIn) => tracking.is_excepted,
        Some(Mode::OptOut) => !tracking.is_excepted,
        Some(Mode::Reads | Mode::Broadcast) => true,
    };
    if is_cached && reads_keys(call) {
        (0..call.keys.len()).for_each(|at| track(call, at));
    }
}

fn track(call: &mut Call, at: usize) {
    let tracking = &call.server.observed.events.tracking;
    let client = call.connection.client.id;
    let key = call.keys[at].bytes();
    if !call.is_local(at) || !tracking.registry.lock().note_read(client, key) {
        return;
    }
    if call.routes[at].is_none() && !tracking.expires_lazily.load(Relaxed) {
        return;
    }
    match trust::of_answer(call, at, tracking.expires_lazily.load(Relaxed)) {
        Trust::Full => {}
        Trust::For(life) => {
            let mut registry = tracking.registry.lock();
            registry.lapse_at(client, key, Instant::now() + life);
            if !std::mem::replace(&mut registry.has_timer, true) {
                tokio::spawn(invalidate_lapsed(Arc::downgrade(&call.server.observed)));
            }
        }
        Trust::None => {
            let doubted = &mut call.connection.events.tracking.doubted;
            doubted.insert(key.into());
            // A script may read any number of keys. What is pushed waits for its reply all the same.
            if call.connection.pinned.is_some() {
                tracking.registry.lock().tell(client, &std::mem::take(doubted));
            }
        }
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

/// After the reply of a command that the client sent itself.
pub(super) fn finish(call: &mut Call) {
    let registry = &call.server.observed.events.tracking.registry;
    let tracking = &mut call.connection.events.tracking;
    if std::mem::take(&mut tracking.has_batch)
        && let Some(batch) = BATCH.take()
    {
        if batch.has_flushed {
            registry.lock().invalidate_all();
        } else if !batch.keys.is_empty() {
            registry.lock().broadcast(&batch.keys, Some(batch.client));
        }
    }
    if !tracking.doubted.is_empty() {
        registry.lock().tell(call.connection.client.id, &std::mem::take(&mut tracking.doubted));
    }
    tracking.is_excepted &= call.connection.transaction.is_open() || call.command.name.starts_with("client|");
}
