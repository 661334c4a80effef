//! A store with its sources, and the way from a key to its source.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tidewall_store::{Entry, Flushed, Key, Locked, Store};

use crate::arrange::{Parts, Tasks};
use crate::fleet::Fleet;
use crate::health::Health;
use crate::intake::Intake;
use crate::route::{Router, Routes};
use crate::source::{Loads, Miss, Source};
use crate::upkeep::Upkeep;
use crate::{Builder, Clock, LeaseSource, Origin, ReadError, Route, SharedStatus, TierError};

/// A cache whose misses load through protected origins. Dropping it stops its background work.
pub struct Shield {
    pub(crate) store: Arc<Store>,
    pub(crate) clock: Clock,
    pub(crate) routes: Routes,
    /// Never held while waiting for a shard, so that it can be read under a shard's lock.
    pub(crate) parts: Mutex<Parts>,
    /// Held throughout a reconfiguration.
    pub(crate) tasks: Mutex<Tasks>,
    pub(crate) upkeep: Upkeep,
    pub(crate) health: Health,
    pub(crate) intake: Arc<Intake>,
    pub(crate) fleet: Option<Arc<Fleet>>,
}

impl Shield {
    pub fn builder(store: Arc<Store>) -> Builder {
        Builder::new(store)
    }

    /// The bytes of loaded values that await the store or their callers.
    #[doc(hidden)]
    pub fn arrived_bytes(&self) -> usize {
        self.intake.arrived_bytes()
    }

    /// The key's text, loading it if it is a source's and memory has no answer.
    pub async fn get(&self, db: usize, key: &[u8]) -> Result<Option<Bytes>, ReadError> {
        let text = |entry: Entry| {
            entry.text().map(|text| entry.shared_text().unwrap_or_else(|| Bytes::copy_from_slice(text)))
        };
        let Some((key, route)) = self.locate(db, key) else { return Ok(None) };
        let Some(Route::Origin(source)) = route else { return Ok(self.lock(&key).read(&key).and_then(text)) };
        let check_health = || self.fault().map_or(Ok(()), |fault| Err(source.origin.down(fault)));
        loop {
            check_health()?;
            let read = source.read(&mut source.lock(&key), &key, text);
            match read {
                Ok(value) => return Ok(value.flatten()),
                Err(Miss::Failed(error)) => return Err(error),
                Err(Miss::NeedsLoad) => {}
            }
            let waiter = Loads::default().begin(source, &key);
            if let Some(waiter) = waiter {
                waiter.wait().await;
                check_health()?;
                return Ok(waiter.answer()?.filter(|_| !source.gives_hashes()));
            }
        }
    }

    /// Call it after writing or inserting the key's row. Says whether the key had a fresh value.
    pub fn invalidate(&self, db: usize, key: &[u8]) -> bool {
        match self.locate(db, key) {
            Some((key, Some(route))) => route.invalidate(&mut self.lock(&key), &key),
            Some((key, None)) => self.lock(&key).remove(&key),
            None => false,
        }
    }

    /// Drops all that is known of a source, in constant time. Its gate stands open until it is rebuilt.
    /// Says whether there is such a source.
    pub fn invalidate_source(&self, name: &str) -> bool {
        let Some(route) = self.routes.get().iter().find(|route| route.name() == name) else { return false };
        let flushed = route.flush(&mut self.store.lock_all(self.clock.now()), true);
        self.free_in_background(flushed);
        true
    }

    /// Whether every gate is built, no warm-up is under way, and every change stream and the shared tier are up
    /// and have settled.
    pub fn is_ready(&self) -> bool {
        self.fault().is_none()
            && self.fleet.as_ref().is_none_or(|fleet| fleet.is_up())
            && self.routes.get().iter().filter_map(Route::source).all(Source::is_ready)
    }

    /// Why it has stopped serving for good: its background work has died, or a panic left the store half changed.
    #[inline(always)]
    pub fn fault(&self) -> Option<&str> {
        if self.store.is_poisoned() {
            Some("a thread panicked while it was changing the store")
        } else {
            self.health.fault()
        }
    }

    /// Applies to every source the changes that it has heard by `now`, and any silence of its links. The caller
    /// must hold no shard, but may own the store.
    #[doc(hidden)]
    #[inline]
    pub fn catch_up(&self, now: u64) {
        self.routes.get().iter().filter_map(Route::source).for_each(|source| source.catch_up(now));
    }

    /// Returns when the shared tier has every invalidation and write that this node has made so far, and has sent
    /// them on to the other nodes. On a lone node that is at once.
    ///
    /// # Errors
    /// If the tier is down or stops answering. The changes hold on this node, and are replayed as invalidations
    /// when the tier is back.
    pub async fn published(&self) -> Result<(), TierError> {
        match &self.fleet {
            Some(fleet) => tokio::select! {
                biased;
                outcome = fleet.published() => outcome,
                fault = self.health.until_fault() => Err(TierError::new(fault)),
            },
            None => Ok(()),
        }
    }

    /// `None` on a lone node.
    pub fn shared_status(&self) -> Option<SharedStatus> {
        self.fleet.as_ref().map(|fleet| fleet.status())
    }

    pub fn source(&self, name: &str) -> Option<Arc<Source>> {
        self.sources().into_iter().find(|source| source.name() == name)
    }

    pub fn sources(&self) -> Vec<Arc<Source>> {
        self.parts.lock().sources.clone()
    }

    #[doc(hidden)]
    pub fn has_sources(&self) -> bool {
        self.routes.get().iter().any(|route| route.source().is_some())
    }

    pub fn lease_sources(&self) -> Vec<Arc<LeaseSource>> {
        self.parts.lock().lease_sources.clone()
    }

    pub fn origins(&self) -> Vec<Arc<Origin>> {
        self.parts.lock().origins.clone()
    }

    #[inline]
    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    #[doc(hidden)]
    #[inline]
    pub fn now(&self) -> u64 {
        self.clock.now()
    }

    /// The source that `key` belongs to.
    #[doc(hidden)]
    #[inline(always)]
    pub fn route(&self, db: usize, key: &[u8]) -> Option<&Route> {
        self.router(db).route(key)
    }

    /// For routing many keys of one database.
    #[doc(hidden)]
    #[inline(always)]
    pub fn router(&self, db: usize) -> Router<'_> {
        Router { routes: self.routes.get(), db }
    }

    /// Empties a database and invalidates its sources, whose gates stay. `locked` must hold every shard.
    #[doc(hidden)]
    pub fn flush(&self, locked: &mut Locked, db: usize) -> Flushed {
        let mut flushed = locked.flush(self.store.database(db).as_slice());
        for route in self.routes.get().iter().filter(|route| route.db() == db) {
            flushed += route.flush(locked, false);
        }
        flushed
    }

    #[doc(hidden)]
    pub fn free_in_background(&self, flushed: Flushed) {
        self.upkeep.free(flushed);
    }

    #[doc(hidden)]
    pub fn reset_stats(&self) {
        self.store.lock_all(self.clock.now()).reset_stats();
        self.sources().iter().for_each(|source| source.reset_counters());
        self.lease_sources().iter().for_each(|source| source.counters.reset());
    }

    pub(crate) fn locate<'k>(&self, db: usize, key: &'k [u8]) -> Option<(Key<'k>, Option<&Route>)> {
        let route = self.route(db, key);
        Some((self.store.key(route.map(Route::space).or(self.store.database(db))?, key), route))
    }

    fn lock(&self, key: &Key) -> Locked<'_> {
        self.store.lock(&[*key], self.clock.now())
    }
}
