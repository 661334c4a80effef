//! Declaring origins and sources, and checking that they make sense together.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_store::Store;
use tidewall_store::bloom::Shape;

use crate::fleet::Fleet;
use crate::health::Health;
use crate::intake::Intake;
use crate::route::Routes;
use crate::source::Declaration;
use crate::upkeep::Upkeep;
use crate::{
    BuildError, ChangeFeed, Clock, LeaseOptions, Limits, Listing, Loader, Pattern, SharedOptions, SharedTier,
    Shield, SourceOptions,
};

/// Beyond this a period is as good as endless, and adding it to an instant could overflow.
pub(crate) const CENTURY: Duration = Duration::from_secs(100 * 366 * 24 * 3600);
const PERIOD: &str = "from a millisecond to a century";

#[must_use]
pub struct Builder {
    store: Arc<Store>,
    clock: Clock,
    shared: Option<(Arc<dyn SharedTier>, SharedOptions)>,
    pub(crate) origins: Vec<(String, Limits)>,
    /// Each with the name of its origin.
    pub(crate) sources: Vec<(String, Declaration)>,
    pub(crate) lease_sources: Vec<(String, Pattern, LeaseOptions)>,
    pub(crate) feeds: Vec<Arc<dyn ChangeFeed>>,
}

impl Builder {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        let (clock, origins, sources, lease_sources, feeds) = Default::default();
        Self { store, clock, shared: None, origins, sources, lease_sources, feeds }
    }

    #[doc(hidden)]
    pub fn clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    pub fn origin(mut self, name: impl Into<String>, limits: Limits) -> Self {
        self.origins.push((name.into(), limits));
        self
    }

    pub fn source(
        mut self,
        name: impl Into<String>,
        pattern: Pattern,
        origin: impl Into<String>,
        loader: Arc<dyn Loader>,
        options: SourceOptions,
    ) -> Self {
        let (name, outranked_by) = (name.into(), Vec::new());
        self.sources.push((
            origin.into(),
            Declaration { name, pattern, options, loader, outranked_by, stream: None },
        ));
        self
    }

    /// Adds a source whose values the application computes and stores itself.
    pub fn lease_source(mut self, name: impl Into<String>, pattern: Pattern, options: LeaseOptions) -> Self {
        self.lease_sources.push((name.into(), pattern, options));
        self
    }

    /// Keeps the sources that `feed` names fresh. Their origin's [`Limits::settle`] should cover the time
    /// between a change being reported and queries seeing it.
    pub fn follow(mut self, feed: Arc<dyn ChangeFeed>) -> Self {
        self.feeds.push(feed);
        self
    }

    /// Makes the shield one node of a fleet. A miss looks in `tier` before it goes to the origin, one node at a
    /// time loads a key, and invalidations reach every node.
    ///
    /// While the tier cannot be reached, sources load on their own and keep what they load for a second.
    pub fn shared(self, tier: Arc<dyn SharedTier>, options: SharedOptions) -> Self {
        Self { shared: Some((tier, options)), ..self }
    }

    /// Begins building gates and warming up. Queries run on the current runtime until the shield is dropped.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn start(self) -> Result<Shield, BuildError> {
        let (store, clock) = (Arc::clone(&self.store), self.clock);
        let health = Health::default();
        let upkeep = Upkeep::start(Arc::clone(&store), clock, &health);
        let routes = Routes::new();
        let fleet = self.shared.clone().map(|(tier, options)| Fleet::new(tier, options, &store, clock));
        let shield = Shield {
            intake: Intake::new(store.budget()),
            store,
            clock,
            routes,
            parts: Mutex::default(),
            tasks: Mutex::default(),
            upkeep,
            health,
            fleet,
        };
        shield.reconfigure(self, |_| false, || ())?;
        shield.start_lasting_tasks();
        Ok(shield)
    }

    pub(crate) fn check(&self) -> Result<(), BuildError> {
        self.check_settings()?;
        self.check_names_and_patterns()
    }

    /// The name, database and pattern of every source.
    pub(crate) fn patterns(&self) -> impl Iterator<Item = (&String, usize, &Pattern)> {
        let loaded =
            self.sources.iter().map(|(_, source)| (&source.name, source.options.db, &source.pattern));
        loaded.chain(self.lease_sources.iter().map(|(name, pattern, options)| (name, options.db, pattern)))
    }

    fn check_names_and_patterns(&self) -> Result<(), BuildError> {
        for (at, (name, _)) in self.origins.iter().enumerate() {
            if self.origins[..at].iter().any(|(earlier, _)| earlier == name) {
                return Err(BuildError::RepeatedName(name.clone()));
            }
        }
        if let Some((origin, _)) =
            self.sources.iter().find(|(of, _)| self.origins.iter().all(|(name, _)| name != of))
        {
            return Err(BuildError::UnknownOrigin(origin.clone()));
        }
        for (at, (name, db, pattern)) in self.patterns().enumerate() {
            self.store.database(db).ok_or_else(|| BuildError::UnknownDatabase(name.clone()))?;
            for (earlier, its_db, its_pattern) in self.patterns().take(at) {
                if earlier == name {
                    return Err(BuildError::RepeatedName(name.clone()));
                }
                if its_db == db && its_pattern.could_tie_with(pattern) {
                    return Err(BuildError::Tie(earlier.clone(), name.clone()));
                }
            }
        }
        let mut unfollowed: Vec<_> = self.sources.iter().map(|(_, source)| &source.name).collect();
        for name in self.feeds.iter().flat_map(|feed| feed.sources()) {
            let at = unfollowed.iter().position(|known| **known == name);
            unfollowed.swap_remove(at.ok_or(BuildError::CannotFollow(name))?);
        }
        Ok(())
    }

    fn check_settings(&self) -> Result<(), BuildError> {
        if let Some((_, options)) = &self.shared {
            require("shared", "lock_ttl", PERIOD, is_period(options.lock_ttl))?;
        }
        for (name, limits) in &self.origins {
            let is_rate = |rate: f64| rate > 0.0 && rate.is_finite();
            require(name, "max_concurrency", "at least 1", limits.max_concurrency > 0)?;
            require(name, "max_rate", "above 0", limits.max_rate.is_none_or(is_rate))?;
            require(name, "timeout", PERIOD, is_period(limits.timeout))?;
            require(name, "settle", "under a century", limits.settle < CENTURY)?;
        }
        for (_, Declaration { name, options, loader, .. }) in &self.sources {
            if options.gate.is_some() && !loader.lists(Listing::All)
                || options.warm && !loader.lists(Listing::Warm)
            {
                return Err(BuildError::CannotList(name.clone()));
            }
            let gate = options.gate.clone().unwrap_or_default();
            let shape = Shape { error_rate: gate.error_rate, capacity: 1, expansion: None };
            require_jitter(name, options.jitter)?;
            require(name, "refresh_every", PERIOD, options.refresh_every.is_none_or(is_period))?;
            require(name, "rebuild_every", PERIOD, is_period(gate.rebuild_every))?;
            require(name, "error_rate", "above 0 and below 1", shape.memory().is_ok())?;
        }
        for (name, _, options) in &self.lease_sources {
            require_jitter(name, options.jitter)?;
            require(name, "lease", PERIOD, is_period(options.lease))?;
        }
        Ok(())
    }
}

fn is_period(period: Duration) -> bool {
    (Duration::from_millis(1)..=CENTURY).contains(&period)
}

fn require_jitter(name: &str, jitter: f64) -> Result<(), BuildError> {
    require(name, "jitter", "from 0 to 1", (0.0..=1.0).contains(&jitter))
}

fn require(name: &str, setting: &'static str, range: &'static str, is_met: bool) -> Result<(), BuildError> {
    is_met.then_some(()).ok_or_else(|| BuildError::OutOfRange { name: name.into(), setting, range })
}
