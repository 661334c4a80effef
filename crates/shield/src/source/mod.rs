//! A family of keys that load from one origin.
//!
//! A source joins its parts: a lane to the origin, a stream of changes, a gate, and its membership of a fleet. They
//! own their state, and know the source only through a trait. [`read`] answers from memory, [`load`] begins loads
//! and stores their outcomes, and [`change`] is the one path by which anything is invalidated.

mod audit;
mod background;
mod change;
#[cfg(all(test, feature = "shuttle"))]
mod interleavings;
mod load;
mod read;
mod refresh;
mod retune;
mod settle;
mod status;
mod wait;
mod warm;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use async_trait::async_trait;
use parking_lot::RwLock;
use tidewall_store::{Key, SpaceId};
use tokio::task::JoinSet;

use self::audit::Audit;
pub use self::read::{Miss, ValueRef};
pub(crate) use self::retune::grace_of;
use self::retune::{Restarts, restartable};
use self::settle::Settling;
pub(crate) use self::wait::PendingRead;
pub use self::wait::{Loads, Waiter};
use self::warm::{WarmState, Warmer};
use crate::api::{
    Consistency, Listing, LoadError, Loaded, Loader, Pattern, ReadCounters, SourceKey, SourceOptions,
};
use crate::barrier::Barrier;
use crate::fleet::{Fleet, LocalCache, Member};
use crate::gate::{Gate, GateBuilder};
use crate::origin::{Lane, LoadSink, Origin, OriginHandle};
use crate::runtime::{Health, Space};
use crate::stream::{ChangeSink, FleetLink, Stream};

/// A read of a longer key fails without a query.
const LONGEST_KEY: usize = 16 << 20;

/// What a user declares of a source.
pub(crate) struct Declaration {
    pub name: String,
    pub pattern: Pattern,
    /// The name of its origin.
    pub origin: String,
    pub options: SourceOptions,
    pub loader: Arc<dyn Loader>,
    /// The patterns of its database that have more literal text, and so take keys from it.
    pub outranked_by: Vec<Pattern>,
}

/// What the shield gives a new source.
pub(crate) struct Resources {
    pub origin: Arc<OriginHandle>,
    pub space: Space,
    pub stream: Stream,
    /// That of its feed.
    pub barrier: Option<Arc<Barrier>>,
    pub fleet: Option<Arc<Fleet>>,
    pub health: Health,
}

/// A family of keys that load from one origin.
pub struct Source {
    pattern: Pattern,
    options: ArcSwap<SourceOptions>,
    first_options: SourceOptions,
    /// That of `options`, where a hit can read it at no cost.
    refreshes_ahead: AtomicBool,
    gives_hashes: bool,
    outranked_by: RwLock<Vec<Pattern>>,
    space: Space,
    pub(crate) lane: Arc<Lane>,
    pub(crate) stream: Arc<Stream>,
    pub(crate) member: Option<Arc<Member>>,
    pub(crate) barrier: Option<Arc<Barrier>>,
    pub(crate) audit: Audit,
    gate: ArcSwapOption<Gate>,
    settling: ArcSwapOption<Settling>,
    restarts: Restarts,
    warm: WarmState,
    pub(crate) counters: ReadCounters,
    health: Health,
}

impl Source {
    pub(crate) fn new(declared: Declaration, resources: Resources) -> Arc<Self> {
        let Declaration { name, pattern, options, loader, outranked_by, .. } = declared;
        let Resources { origin, space, stream, barrier, fleet, health } = resources;
        let audit = Audit::new(options.audit, barrier.is_some(), space.budget());
        let gate = options.gate.clone().map(|options| Gate::new(options, space.budget()));
        let gives_hashes = loader.gives_hashes();
        let lane = Lane::new(name, origin, loader, space.clone());
        let stream = Arc::new(stream);
        let source = Arc::new_cyclic(|this: &Weak<Self>| {
            let cache: Weak<dyn LocalCache> = this.clone();
            let join =
                |fleet| Member::new(fleet, &pattern, &options, Arc::clone(&lane), Arc::clone(&stream), cache);
            Self {
                member: fleet.map(join),
                barrier,
                audit,
                gate: ArcSwapOption::from_pointee(gate),
                settling: ArcSwapOption::from_pointee(Settling::new(lane.limits().settle, space.budget())),
                restarts: Restarts::default(),
                warm: WarmState::new(&options),
                counters: ReadCounters::default(),
                outranked_by: RwLock::new(outranked_by),
                pattern,
                refreshes_ahead: AtomicBool::new(options.refresh_ahead),
                options: ArcSwap::from_pointee(options.clone()),
                first_options: options,
                gives_hashes,
                space,
                lane,
                stream,
                health,
            }
        });
        let sink: Weak<dyn LoadSink> = Arc::<Self>::downgrade(&source);
        source.lane.open(sink);
        source
    }

    /// Starts the background work that runs for as long as the source is declared.
    pub(crate) fn start(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        let health = &self.health;
        if self.stream.has_channels() {
            let source = Arc::clone(self);
            let catching_up = async move { source.stream.keep_caught_up(&*source).await };
            tasks.spawn(health.watch("the task that applies changes", catching_up));
        }
        if self.stream.has_feed() {
            let stream = Arc::clone(&self.stream);
            tasks.spawn(health.watch("the sweep of groups", async move { stream.keep_swept().await }));
        }
        tasks.spawn(health.watch("a warm-up", Warmer::new(self).warm_on_request()));
        tasks.spawn(health.watch("a warm-up", Warmer::new(self).warm_restored_keys()));
        tasks.spawn(health.watch("a warm-up", Warmer::new(self).warm_hot_keys()));
        let source = Arc::clone(self);
        let building = async move { restartable(&source.restarts.gate, || source.keep_gate_built()).await };
        tasks.spawn(health.watch("a gate's build", building));
        let source = Arc::clone(self);
        let auditing =
            async move { restartable(&source.restarts.audit, || audit::run(Arc::clone(&source))).await };
        tasks.spawn(health.watch("an audit", auditing));
        let source = Arc::clone(self);
        let refreshing = async move { restartable(&source.restarts.refresh, || refresh::run(&source)).await };
        tasks.spawn(health.watch("a scheduled refresh", refreshing));
    }

    async fn keep_gate_built(&self) {
        if let Some(gate) = self.gate.load_full() {
            GateBuilder::new(gate, self.pattern.clone(), Arc::clone(&self.lane), Arc::clone(&self.stream))
                .run()
                .await;
        }
    }

    /// Takes from a reload the new loader, which may have other connections, the new options and the new rivals.
    pub(crate) fn update(&self, declared: Declaration) {
        let Declaration { loader, options, outranked_by, .. } = declared;
        self.lane.set_loader(loader);
        retune::apply(self, options);
        let before = std::mem::replace(&mut *self.outranked_by.write(), outranked_by.clone());
        // The gate was never told of the keys that a removed rival had.
        if let Some(gate) = &*self.gate.load()
            && before.iter().any(|rival| !outranked_by.contains(rival))
        {
            gate.open();
        }
    }

    /// A reload removed the source. No new read comes to it, but those under way may finish.
    pub(crate) fn close(&self) {
        if let Some(member) = &self.member {
            member.deregister();
        }
        self.stream.close();
    }

    /// Drops the loader and its connections, even if somebody still holds the source.
    pub(crate) fn drop_loader(&self) {
        self.lane.set_loader(Arc::new(RemovedLoader));
    }

    pub fn name(&self) -> &str {
        &self.lane.name
    }

    #[inline]
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    #[inline]
    pub fn options(&self) -> &SourceOptions {
        &self.first_options
    }

    pub fn origin(&self) -> &Origin {
        self.lane.origin()
    }

    /// Begins a warm-up, or queues one behind that under way. Says whether the source can list keys for it.
    pub fn warm(&self) -> bool {
        let can_list = self.lane.loader().lists(Listing::Warm);
        if can_list {
            self.warm.request();
        }
        can_list
    }

    #[inline(always)]
    pub(crate) fn is_strict(&self) -> bool {
        self.first_options.consistency == Consistency::Strict
    }

    /// Whether its reads may have to pass a barrier, now or later.
    pub(crate) fn may_need_barriers(&self) -> bool {
        self.is_strict() || self.member.is_some() && self.has_barrier()
    }

    /// Whether another node's `sync` may pass without this one, whose reads must then do as strict ones do.
    pub(crate) fn is_out_of_reach(&self) -> bool {
        self.has_barrier() && self.stream.fleet_link() != FleetLink::Up
    }

    /// While nothing vouches for memory, each answer must come from a query that began after its read arrived.
    fn keeps_nothing(&self) -> bool {
        if self.is_strict() {
            return !self.stream.is_trusted();
        }
        self.has_barrier() && self.stream.fleet_link() == FleetLink::LostWithFeed
    }

    /// Its feed has emptied it, and may have missed new keys.
    pub(crate) fn warm_again(&self) {
        if self.options.load().warm {
            self.warm.mark_outdated();
        }
    }

    /// Its feed is emptying it. That flush may be merged with one from the fleet, which alone says too little.
    pub(crate) fn want_hot_keys(&self) {
        self.warm.hot.mark_needed(self.space.now());
    }

    /// Whether a read of `key` would come to this source and could load.
    pub(crate) fn owns(&self, key: &[u8]) -> bool {
        key.len() <= LONGEST_KEY
            && self.pattern.matches(key)
            && !self.outranked_by.read().iter().any(|rival| rival.matches(key))
    }

    #[inline]
    pub(crate) fn key<'a>(&self, bytes: &'a [u8]) -> Key<'a> {
        self.space.key(bytes)
    }
}

/// For the server: see [`internal`](crate::internal).
#[doc(hidden)]
impl Source {
    /// The id is this source's for as long as the source is held.
    #[inline]
    pub fn space(&self) -> SpaceId {
        self.space.id()
    }

    /// As [`options`](Self::options), but with what reloads have changed since.
    pub fn present_options(&self) -> Arc<SourceOptions> {
        self.options.load_full()
    }

    /// For a reload that has changed how the gate's keys are listed.
    pub fn rebuild_gate(&self) {
        retune::replace_gate(self, self.options.load().gate.clone());
    }

    /// What each read must pass first, if the source is strict or its node has lost the shared tier.
    #[inline]
    pub fn strict_barrier(&self) -> Option<&Arc<Barrier>> {
        let is_needed = self.is_strict() || self.stream.fleet_link() == FleetLink::Lost && self.has_barrier();
        self.barrier.as_ref().filter(|_| is_needed)
    }

    /// Whether what it loads is a packed hash, and not text.
    pub fn gives_hashes(&self) -> bool {
        self.gives_hashes
    }

    /// How many values make a reasonable amount to hold at once.
    pub fn values_at_once(&self) -> usize {
        self.lane.values_at_once()
    }

    /// Notes a key for [`warm_remembered`](Self::warm_remembered), unless memory is nearly full.
    pub fn remember(&self, key: &[u8]) {
        if self.owns(key) {
            self.warm.remember(key, self.space.budget());
        }
    }

    /// Begins loading the remembered keys. The source is not ready until that is done. It does not queue behind
    /// a full warm-up, which might leave no room for the keys that were in use.
    pub fn warm_remembered(&self) {
        self.warm.request_restored(self.space.budget());
    }

    /// Visits the keys that were in use before a restart or a flush, and are not loaded again yet. Some may come
    /// twice. It does not lock the store.
    pub fn unwarmed_keys(&self, visit: impl FnMut(&[u8])) {
        self.warm.visit_unwarmed(visit);
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.lane.close();
    }
}

struct RemovedLoader;

#[async_trait]
impl Loader for RemovedLoader {
    async fn load(&self, keys: &[SourceKey], _timeout: Duration) -> Result<Vec<Loaded>, LoadError> {
        Ok(vec![Loaded::Failed("the source was removed by a reload".into()); keys.len()])
    }
}
