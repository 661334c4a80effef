//! Making a shield's origins and sources what a builder declares: at the start, and again while it runs.

use std::sync::Arc;

use tidewall_store::SpaceId;
use tokio::task::JoinSet;

use crate::builder::CENTURY;
use crate::health::Health;
use crate::rehome::RouteChange;
use crate::route::MOST_CHANGES;
use crate::source::{Declaration, Link, Stream};
use crate::{
    BuildError, Builder, ChangeFeed, Changes, LeaseOptions, LeaseSource, Limits, Origin, Pattern, Route,
    Shield, Source, SourceOptions,
};

/// What is declared at present, in the order of its declaration.
#[derive(Clone, Default)]
pub(crate) struct Parts {
    pub origins: Vec<Arc<Origin>>,
    pub sources: Vec<Arc<Source>>,
    pub lease_sources: Vec<Arc<LeaseSource>>,
}

/// Background work, which stops when it is dropped.
#[derive(Default)]
pub(crate) struct Tasks {
    /// An origin that is no longer declared keeps its dispatcher, for the loads that are still queued.
    origins: Vec<Arc<Origin>>,
    lasting: JoinSet<()>,
    /// Each set runs for as long as any of the sources with those spaces is declared.
    of_sources: Vec<(Vec<SpaceId>, JoinSet<()>)>,
}

impl Shield {
    /// Replaces all origins and sources with the builder's. On an error nothing changes.
    ///
    /// A source goes on, with its entries and its feed, if `is_same` accepts its name and its pattern, options
    /// and origin are as they were; it takes the new loader. The builder's feeds are for the other sources.
    /// The shared tier stays the one that the shield was started with.
    ///
    /// `before_take_over` runs if clients' keys are about to be dropped. The call waits for the store.
    #[doc(hidden)]
    pub fn reconfigure(
        &self,
        plan: Builder,
        is_same: impl Fn(&str) -> bool,
        before_take_over: impl FnOnce(),
    ) -> Result<(), BuildError> {
        plan.check()?;
        let tasks = &mut *self.tasks.lock();
        if self.routes.is_full() {
            return Err(BuildError::TooManyChanges(MOST_CHANGES));
        }
        let rivals: Vec<_> = plan.patterns().map(|(_, db, pattern)| (db, pattern.clone())).collect();
        let followed: Vec<String> = plan.feeds.iter().flat_map(|feed| feed.sources()).collect();
        let (old, mut new, mut renewals) = (self.parts.lock().clone(), Parts::default(), Vec::new());
        new.origins = plan.origins.iter().map(|(name, limits)| self.origin(name, limits, tasks)).collect();
        let old_limits: Vec<_> = new.origins.iter().map(|origin| origin.limits()).collect();
        let set_limits = |all: &mut dyn Iterator<Item = Limits>| {
            new.origins.iter().zip(all).for_each(|(origin, limits)| origin.set_limits(limits));
        };
        // New sources are made for the new limits.
        set_limits(&mut plan.origins.into_iter().map(|(_, limits)| limits));

        let source = |(origin, mut declared): (String, Declaration)| {
            let outranks = |(db, rival): &&(usize, Pattern)| {
                *db == declared.options.db && rival.literal_len() > declared.pattern.literal_len()
            };
            declared.outranked_by = rivals.iter().filter(outranks).map(|(_, rival)| rival.clone()).collect();
            let goes_on = |source: &&Arc<Source>| {
                (source.name(), source.origin().name()) == (&declared.name, &origin)
                    && (source.pattern(), source.options()) == (&declared.pattern, &declared.options)
                    && is_same(source.name())
            };
            if let Some(source) = old.sources.iter().find(goes_on) {
                renewals.push((source, declared));
                return Ok(Arc::clone(source));
            }
            let found = new.origins.iter().find(|known| known.name() == origin);
            let is_followed = followed.contains(&declared.name);
            self.new_source(declared, found.ok_or(BuildError::UnknownOrigin(origin))?, is_followed)
        };
        let lease_source = |declared: (String, Pattern, LeaseOptions)| {
            let goes_on = |source: &&Arc<LeaseSource>| {
                (source.name(), source.pattern(), source.options()) == (&declared.0, &declared.1, &declared.2)
            };
            old.lease_sources
                .iter()
                .find(goes_on)
                .cloned()
                .map_or_else(|| self.new_lease_source(declared), Ok)
        };
        let sources = plan.sources.into_iter().map(source).collect::<Result<_, _>>();
        let both = sources.and_then(|sources| {
            Ok((sources, plan.lease_sources.into_iter().map(lease_source).collect::<Result<_, _>>()?))
        });
        (new.sources, new.lease_sources) =
            both.inspect_err(|_| set_limits(&mut old_limits.iter().cloned()))?;

        let (added, removed) = (new.routes_not_in(&old), old.routes_not_in(&new));
        let change = RouteChange { routes: new.routes().collect(), added: &added, removed: &removed };
        let switched = self.switch_routes(change, |overlaps| {
            if !overlaps.is_empty() {
                before_take_over();
            }
            renewals.into_iter().for_each(|(source, declared)| source.renew(declared));
            added.iter().for_each(|route| self.enrol(route, tasks));
        });
        if let Err(error) = switched {
            set_limits(&mut old_limits.into_iter());
            added.iter().for_each(|route| self.store.unlist(route.space()));
            return Err(error);
        }
        added.into_iter().for_each(|route| tasks.start(route, &self.health));
        plan.feeds.into_iter().for_each(|feed| self.follow(feed, &new.sources, tasks));
        tasks.of_sources.retain(|(spaces, _)| new.routes().any(|route| spaces.contains(&route.space())));
        removed.into_iter().for_each(|route| self.retire(route, tasks));
        *self.parts.lock() = new;
        Ok(())
    }

    pub(crate) fn start_lasting_tasks(&self) {
        let lasting = &mut self.tasks.lock().lasting;
        lasting.spawn(self.health.watch_runtime());
        if let Some(fleet) = &self.fleet {
            lasting.spawn(self.health.watch("the link to the shared tier", Arc::clone(fleet).keep_linked()));
        }
    }

    /// Lookups outlast their source's other tasks, so that no load is left holding a place in the origin's queue.
    fn enrol(&self, route: &Route, tasks: &mut Tasks) {
        if let (Some(fleet), Route::Origin(source)) = (&self.fleet, route) {
            fleet.enrol(source);
            let lookups = Arc::clone(source).keep_looking_up();
            tasks.lasting.spawn(self.health.watch("a lookup in the shared tier", lookups));
        }
    }

    fn origin(&self, name: &str, limits: &Limits, tasks: &mut Tasks) -> Arc<Origin> {
        if let Some(known) = tasks.origins.iter().find(|origin| origin.name() == name) {
            return Arc::clone(known);
        }
        let dispatcher = Origin::with_dispatcher(name.into(), limits.clone(), &self.intake);
        let origin = Arc::clone(&dispatcher.origin);
        tasks.origins.push(Arc::clone(&origin));
        tasks.lasting.spawn(self.health.watch("an origin's dispatcher", dispatcher.run()));
        origin
    }

    fn new_source(
        &self,
        mut declared: Declaration,
        origin: &Arc<Origin>,
        is_followed: bool,
    ) -> Result<Arc<Source>, BuildError> {
        let no_space = || BuildError::UnknownDatabase(declared.name.clone());
        let SourceOptions { db, stale_while_revalidate, stale_if_error, .. } = declared.options;
        let grace = stale_while_revalidate.max(stale_if_error).min(CENTURY);
        let space = self.store.add_source(db, grace).ok_or_else(no_space)?;
        if is_followed || self.fleet.is_some() {
            let aside = self.store.add_unlisted_source(grace).ok_or_else(no_space)?;
            let feed = is_followed.then_some(Link::Feed);
            let tier = self.fleet.as_ref().map(|_| Link::Tier);
            let links: Vec<_> = feed.into_iter().chain(tier).collect();
            let budget = self.store.budget();
            declared.stream = Some(Stream::new(aside, self.clock.now(), &links, budget, self.upkeep.clone()));
        }
        let place = (Arc::clone(&self.store), space);
        Ok(origin.add_lane(|origin, lane| {
            Source::new(declared, (origin, lane), place, self.clock, self.fleet.clone(), self.health.clone())
        }))
    }

    fn new_lease_source(
        &self,
        declared: (String, Pattern, LeaseOptions),
    ) -> Result<Arc<LeaseSource>, BuildError> {
        let space = self.store.add_leased(declared.2.db, declared.2.stale_while_revalidate.min(CENTURY));
        let space = space.ok_or_else(|| BuildError::UnknownDatabase(declared.0.clone()))?;
        Ok(Arc::new(LeaseSource::new(declared, (Arc::clone(&self.store), space), self.clock)))
    }

    fn follow(&self, feed: Arc<dyn ChangeFeed>, sources: &[Arc<Source>], tasks: &mut Tasks) {
        let named = |name: &String| sources.iter().find(|source| source.name() == name).cloned();
        let its_sources: Vec<_> = feed.sources().iter().filter_map(named).collect();
        let spaces = its_sources.iter().map(|source| source.space()).collect();
        let following = Changes::new(its_sources, self.clock).keep_following(feed);
        tasks.of_sources.push((spaces, JoinSet::from_iter([self.health.watch("a change feed", following)])));
    }

    fn retire(&self, route: Route, tasks: &mut Tasks) {
        let upkeep = self.upkeep.clone();
        match route {
            Route::Origin(source) => {
                upkeep.free(source.empty());
                tasks.lasting.spawn(async move { upkeep.free(source.retire().await) });
            }
            Route::Lease(source) => upkeep.free(source.retire()),
        }
        while tasks.lasting.try_join_next().is_some() {}
    }
}

impl Parts {
    fn routes(&self) -> impl Iterator<Item = Route> {
        let leased = self.lease_sources.iter().cloned().map(Route::Lease);
        self.sources.iter().cloned().map(Route::Origin).chain(leased)
    }

    fn routes_not_in(&self, other: &Self) -> Vec<Route> {
        let spaces: Vec<_> = other.routes().map(|route| route.space()).collect();
        self.routes().filter(|route| !spaces.contains(&route.space())).collect()
    }
}

impl Tasks {
    fn start(&mut self, route: Route, health: &Health) {
        let (space, mut its_tasks) = (route.space(), JoinSet::new());
        match route {
            Route::Origin(source) => source.start(&mut its_tasks),
            Route::Lease(source) => {
                _ = its_tasks.spawn(health.watch("the task that ends leases", source.lapse_leases()))
            }
        }
        self.of_sources.push((vec![space], its_tasks));
    }
}
