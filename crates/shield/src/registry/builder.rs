//! Declaring origins and sources, and checking that they make sense together.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use tidewall_store::Store;
use tidewall_store::bloom::Shape;

use super::Shield;
use crate::api::{
    BuildError, Consistency, LeaseOptions, Limits, Listing, Loader, Pattern, SharedOptions, SharedTier,
    SourceOptions,
};
use crate::feed::ChangeFeed;
use crate::lease::LeaseDeclaration;
use crate::runtime::{CENTURY, Clock};
use crate::source::Declaration;

const PERIOD: &str = "from a millisecond to a century";
const AUDIT: RangeInclusive<f64> = 0.0..=1e6;

#[must_use]
pub struct Builder {
    store: Arc<Store>,
    clock: Clock,
    shared: Option<(Arc<dyn SharedTier>, SharedOptions)>,
    pub(super) origins: Vec<(String, Limits)>,
    pub(super) sources: Vec<Declaration>,
    pub(super) lease_sources: Vec<LeaseDeclaration>,
    pub(super) feeds: Vec<Arc<dyn ChangeFeed>>,
}

impl Builder {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            clock: Clock::default(),
            shared: None,
            origins: Vec::new(),
            sources: Vec::new(),
            lease_sources: Vec::new(),
            feeds: Vec::new(),
        }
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
        mut options: SourceOptions,
    ) -> Self {
        if options.consistency == Consistency::Strict {
            options.stale_while_revalidate = Duration::ZERO;
            options.stale_if_error = Duration::ZERO;
        }
        let name = name.into();
        let origin = origin.into();
        self.sources.push(Declaration { name, pattern, origin, options, loader, outranked_by: Vec::new() });
        self
    }

    /// Adds a source whose values the application computes and stores itself.
    pub fn lease_source(mut self, name: impl Into<String>, pattern: Pattern, options: LeaseOptions) -> Self {
        self.lease_sources.push(LeaseDeclaration { name: name.into(), pattern, options });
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
        let shield = Shield::new(Arc::clone(&self.store), self.clock, self.shared.clone());
        shield.reconfigure(self, |_| false, || ())?;
        shield.start_lasting_tasks();
        Ok(shield)
    }

    pub(super) fn check(&self) -> Result<(), BuildError> {
        self.check_settings()?;
        self.check_names_and_patterns()
    }

    /// The name, database and pattern of every source.
    pub(super) fn patterns(&self) -> impl Iterator<Item = (&String, usize, &Pattern)> {
        let loaded = self.sources.iter().map(|source| (&source.name, source.options.db, &source.pattern));
        loaded
            .chain(self.lease_sources.iter().map(|source| (&source.name, source.options.db, &source.pattern)))
    }

    fn check_names_and_patterns(&self) -> Result<(), BuildError> {
        for (index, (name, _)) in self.origins.iter().enumerate() {
            if self.origins[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(BuildError::RepeatedName(name.clone()));
            }
        }
        for source in &self.sources {
            if self.origins.iter().all(|(name, _)| *name != source.origin) {
                return Err(BuildError::UnknownOrigin(source.origin.clone()));
            }
        }
        for (index, (name, db, pattern)) in self.patterns().enumerate() {
            self.store.database(db).ok_or_else(|| BuildError::UnknownDatabase(name.clone()))?;
            for (earlier, its_db, its_pattern) in self.patterns().take(index) {
                if earlier == name {
                    return Err(BuildError::RepeatedName(name.clone()));
                }
                if its_db == db && its_pattern.could_tie_with(pattern) {
                    return Err(BuildError::Tie(earlier.clone(), name.clone()));
                }
            }
        }
        let mut unfollowed: Vec<_> = self.sources.iter().map(|source| &source.name).collect();
        for name in self.feeds.iter().flat_map(|feed| feed.sources()) {
            let index = unfollowed.iter().position(|known| **known == name);
            unfollowed.swap_remove(index.ok_or(BuildError::CannotFollow(name))?);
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
            require(name, "max_lag", PERIOD, is_period(limits.max_lag))?;
        }
        for Declaration { name, options, loader, .. } in &self.sources {
            if options.gate.is_some() && !loader.lists(Listing::All)
                || options.warm && !loader.lists(Listing::Warm)
            {
                return Err(BuildError::CannotList(name.clone()));
            }
            let gate = options.gate.clone().unwrap_or_default();
            let shape = Shape { error_rate: gate.error_rate, capacity: 1, expansion: None };
            require_jitter(name, options.jitter)?;
            require(
                name,
                "audit",
                "from 0 to a million",
                options.audit.is_none_or(|rate| AUDIT.contains(&rate)),
            )?;
            require(name, "refresh_every", PERIOD, options.refresh_every.is_none_or(is_period))?;
            require(name, "rebuild_every", PERIOD, is_period(gate.rebuild_every))?;
            require(name, "error_rate", "above 0 and below 1", shape.memory().is_ok())?;
        }
        for LeaseDeclaration { name, options, .. } in &self.lease_sources {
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
