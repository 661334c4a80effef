//! A store with its origins and sources, which a reload may replace.

mod builder;
mod migrate;
mod overlap;
mod pattern_tree;
mod reconfigure;
mod route;
mod sync;
mod tasks;

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tidewall_store::{Entry, Flushed, Key, Locked, Store};

pub use self::builder::Builder;
pub use self::overlap::Overlaps;
use self::reconfigure::Declared;
use self::route::CurrentRoutes;
pub use self::route::{Route, RouteTable, Routes};
use self::tasks::Tasks;
use crate::api::{ReadError, SharedOptions, SharedStatus, SharedTier, TierError};
use crate::fleet::Fleet;
use crate::intake::Intake;
use crate::lease::LeaseSource;
use crate::origin::Origin;
use crate::runtime::{Clock, Health, Spaces, Upkeep, bytes_of};
use crate::source::{Loads, PendingRead, Source, ValueRef};
use crate::stream::Rows;

/// A cache whose misses load through protected origins. Dropping it stops its background work.
pub struct Shield {
    store: Arc<Store>,
    clock: Clock,
    routes: CurrentRoutes,
    /// Never held while waiting for a shard, so that it can be read under a shard's lock.
    declared: Mutex<Declared>,
    /// Held throughout a reconfiguration.
    tasks: Mutex<Tasks>,
    spaces: Spaces,
    upkeep: Upkeep,
    health: Health,
    intake: Arc<Intake>,
    fleet: Option<Arc<Fleet>>,
}

impl Shield {
    pub fn builder(store: Arc<Store>) -> Builder {
        Builder::new(store)
    }

    /// A shield with no sources.
    fn new(store: Arc<Store>, clock: Clock, shared: Option<(Arc<dyn SharedTier>, SharedOptions)>) -> Self {
        let health = Health::default();
        let upkeep = Upkeep::start(Arc::clone(&store), clock, &health);
        let (spaces, remove_unused) = Spaces::new(&store, clock, upkeep.clone());
        let mut tasks = Tasks::new(health.clone());
        tasks.spawn("the task that removes spaces", remove_unused);
        Self {
            fleet: shared.map(|(tier, options)| Fleet::new(tier, options, &store, clock, health.clone())),
            intake: Intake::new(store.budget()),
            routes: CurrentRoutes::default(),
            declared: Mutex::default(),
            tasks: Mutex::new(tasks),
            store,
            clock,
            spaces,
            upkeep,
            health,
        }
    }

    fn start_lasting_tasks(&self) {
        let mut tasks = self.tasks.lock();
        tasks.spawn("the runtime", self.health.watch_runtime());
        if let Some(fleet) = &self.fleet {
            tasks.spawn("the link to the shared tier", Arc::clone(fleet).keep_linked());
        }
    }

    /// The key's text, loading it if it is a source's and memory has no answer.
    pub async fn get(&self, db: usize, key: &[u8]) -> Result<Option<Bytes>, ReadError> {
        let text = |entry: Entry| if entry.kind().is_none() { bytes_of(entry) } else { None };
        let check_health =
            |source: &Source| self.fault().map_or(Ok(()), |fault| Err(source.origin().down(fault)));
        let mut routes = self.routes();
        let mut passed = None;
        // A reload during the wait may give the key to a source with another barrier.
        while let Some(barrier) =
            routes.source_of(db, key).and_then(|source| source.strict_barrier()).cloned()
            && !passed.as_ref().is_some_and(|passed| Arc::ptr_eq(passed, &barrier))
        {
            drop(routes);
            barrier.pass().await;
            passed = Some(barrier);
            routes = self.routes();
        }
        let Some((key, route)) = self.locate(&routes, db, key) else { return Ok(None) };
        let Some(source) = route.and_then(Route::source) else {
            return Ok(self.lock(&key).read(&key).and_then(text));
        };
        check_health(source)?;
        let pending = Loads::default().read(source, &key, |value| match value {
            ValueRef::Stored(entry) => text(entry),
            ValueRef::Empty(empty) => Some(empty.clone()),
        });
        if let PendingRead::Answered(answer) = pending {
            return answer.map(|(value, _)| value.flatten());
        }
        let source = Arc::clone(source);
        drop(routes);
        let (value, _) = pending.finish(|| check_health(&source)).await?;
        Ok(value.flatten().filter(|_| !source.gives_hashes()))
    }

    /// Call it after writing or inserting the key's row. Says whether the key had a fresh value.
    pub fn invalidate(&self, db: usize, key: &[u8]) -> bool {
        let routes = self.routes();
        match self.locate(&routes, db, key) {
            Some((key, Some(route))) => route.invalidate(&mut self.lock(&key), &key),
            Some((key, None)) => self.lock(&key).remove(&key),
            None => false,
        }
    }

    /// Drops all that is known of a source, in constant time. Its gate stands open until it is rebuilt.
    /// Says whether there is such a source.
    pub fn invalidate_source(&self, name: &str) -> bool {
        let routes = self.routes();
        let Some(route) = routes.iter().find(|route| route.name() == name) else { return false };
        let flushed = route.flush(&mut self.store.lock_all(self.clock.now()), Rows::MayBeNew);
        self.free_in_background(flushed);
        true
    }

    /// Whether every gate is built, no warm-up is under way, and every change stream and the shared tier are up
    /// and have settled.
    pub fn is_ready(&self) -> bool {
        self.fault().is_none()
            && self.fleet.as_ref().is_none_or(|fleet| fleet.is_up())
            && self.routes().sources().all(|source| source.is_ready())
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

    /// Returns when the shared tier has every invalidation and write that this node has made so far, and has sent
    /// them on to the other nodes. On a lone node that is at once.
    ///
    /// # Errors
    /// If the tier, or the part of it that has a changed key, is down or stops answering. The changes hold on this node, and are replayed as invalidations
    /// when the tier is back.
    pub async fn published(&self) -> Result<(), TierError> {
        self.changes_sent().await?;
        self.fleet.as_ref().map_or(Ok(()), |fleet| fleet.check_all_delivered())
    }

    /// `None` on a lone node.
    pub fn shared_status(&self) -> Option<SharedStatus> {
        self.fleet.as_ref().map(|fleet| fleet.status())
    }

    pub fn source(&self, name: &str) -> Option<Arc<Source>> {
        self.sources().into_iter().find(|source| source.name() == name)
    }

    pub fn sources(&self) -> Vec<Arc<Source>> {
        self.declared.lock().sources.clone()
    }

    pub fn lease_sources(&self) -> Vec<Arc<LeaseSource>> {
        self.declared.lock().lease_sources.clone()
    }

    pub fn origins(&self) -> Vec<Arc<Origin>> {
        self.declared.lock().origins.iter().map(|handle| Arc::clone(&handle.origin)).collect()
    }

    #[inline]
    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    fn locate<'r, 'k>(
        &self,
        routes: &'r RouteTable,
        db: usize,
        key: &'k [u8],
    ) -> Option<(Key<'k>, Option<&'r Route>)> {
        let route = routes.route(db, key);
        let space = route.map(Route::space).or(self.store.database(db))?;
        Some((self.store.key(space, key), route))
    }

    fn lock(&self, key: &Key) -> Locked<'_> {
        self.store.lock(&[*key], self.clock.now())
    }
}

/// For the server: see [`internal`](crate::internal).
#[doc(hidden)]
impl Shield {
    #[inline]
    pub fn now(&self) -> u64 {
        self.clock.now()
    }

    #[inline]
    pub fn routes(&self) -> Routes {
        self.routes.load()
    }

    /// It changes with the routes, and only while a thread owns the store. So a key that was routed after reading
    /// it is in the right space if it is the same once the key is locked.
    #[inline(always)]
    pub fn routes_version(&self) -> usize {
        self.routes.version()
    }

    /// As [`published`](Self::published), but a change that is out of the tier's reach does not fail it. Follow it
    /// with [`check_delivered`](Self::check_delivered), so that a dead shard fails only its own keys.
    pub async fn changes_sent(&self) -> Result<(), TierError> {
        let Some(fleet) = &self.fleet else { return Ok(()) };
        tokio::select! {
            biased;
            outcome = fleet.outbox_sent() => outcome,
            fault = self.health.until_fault() => Err(TierError::new(fault)),
        }
    }

    /// Stands for a changed key in [`check_delivered`](Self::check_delivered). A lone node needs none.
    #[inline]
    pub fn digest_of(&self, db: usize, key: &[u8]) -> Option<u64> {
        self.fleet.is_some().then(|| Fleet::digest_of(db, key))
    }

    pub fn check_delivered(&self, digests: &[u64]) -> Result<(), TierError> {
        self.fleet.as_ref().map_or(Ok(()), |fleet| fleet.check_delivered(digests))
    }

    /// Whether a change would be lost to the fleet if this node stopped now.
    pub fn owes_changes(&self) -> bool {
        self.fleet.as_ref().is_some_and(|fleet| fleet.owes_changes())
    }

    /// The bytes of loaded values that await the store or their callers.
    pub fn arrived_bytes(&self) -> usize {
        self.intake.arrived_bytes()
    }

    /// Empties a database and invalidates its sources, whose gates stay. `locked` must hold every shard.
    pub fn flush(&self, locked: &mut Locked, db: usize) -> Flushed {
        let mut flushed = locked.flush(self.store.database(db).as_slice());
        for route in self.routes().iter().filter(|route| route.db() == db) {
            flushed += route.flush(locked, Rows::Known);
        }
        flushed
    }

    pub fn free_in_background(&self, flushed: Flushed) {
        self.upkeep.free(flushed);
    }

    pub fn reset_stats(&self) {
        self.store.lock_all(self.clock.now()).reset_stats();
        for route in self.routes().iter() {
            match route {
                Route::Origin(source) => source.counters.reset(),
                Route::Lease(source) => source.counters.reset(),
            }
        }
    }
}
