//! Making a shield's origins and sources what a builder declares: at the start, and again while it runs.
//!
//! A source that is removed is emptied at once. It is freed when its last holder has gone: a route table that is
//! still in use, a caller who waits for a load, or a query. Its lane and its spaces go with it.

use std::collections::HashMap;
use std::sync::Arc;

use tidewall_store::SpaceId;

use super::migrate::RouteChange;
use super::tasks::Tasks;
use super::{Builder, Route, Shield};
use crate::api::{BuildError, Consistency, Pattern};
use crate::barrier::Barrier;
use crate::feed::{Barriers, ChangeFeed, Changes};
use crate::fleet::LOOKUP;
use crate::lease::{LeaseDeclaration, LeaseSource};
use crate::origin::OriginHandle;
use crate::runtime::CENTURY;
use crate::source::{Declaration, Resources, Source, grace_of};
use crate::stream::{Cause, Change, ChangeSink, Channel, Rows, Stream};

/// What is declared at present, in the order of its declaration.
#[derive(Clone, Default)]
pub(super) struct Declared {
    pub origins: Vec<Arc<OriginHandle>>,
    pub sources: Vec<Arc<Source>>,
    pub lease_sources: Vec<Arc<LeaseSource>>,
}

/// A source that goes on, with its new declaration.
type Update = (Arc<Source>, Declaration);

/// A feed that is about to start.
struct NewFeed {
    feed: Arc<dyn ChangeFeed>,
    barrier: Arc<Barrier>,
}

impl Shield {
    /// Replaces all origins and sources with the builder's. On an error nothing changes.
    ///
    /// A source goes on, with its entries and its feed, if `is_same` accepts its name, and its pattern, origin,
    /// database, consistency and fingerprint are as they were. It takes the new loader and the other options. The builder's feeds are for the other sources.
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
        let mut tasks = self.tasks.lock();
        tasks.forget_finished();
        let mut origins = Vec::new();
        let mut old_limits = Vec::new();
        for (name, limits) in &plan.origins {
            let handle = tasks.origin(name, limits, &self.intake);
            old_limits.push(handle.origin.limits());
            // Now, since new sources are made for the new limits.
            handle.origin.set_limits(limits.clone());
            origins.push(handle);
        }
        let outcome = self.replace_sources(plan, origins.clone(), &mut tasks, is_same, before_take_over);
        if outcome.is_err() {
            for (handle, limits) in origins.iter().zip(old_limits) {
                handle.origin.set_limits(limits);
            }
        }
        outcome
    }

    fn replace_sources(
        &self,
        plan: Builder,
        origins: Vec<Arc<OriginHandle>>,
        tasks: &mut Tasks,
        is_same: impl Fn(&str) -> bool,
        before_take_over: impl FnOnce(),
    ) -> Result<(), BuildError> {
        let old = self.declared.lock().clone();
        let mut new = Declared { origins, ..Declared::default() };
        let new_feed =
            |feed: Arc<dyn ChangeFeed>| NewFeed { barrier: Arc::new(Barrier::new(feed.has_barrier())), feed };
        let feeds: Vec<_> = plan.feeds.iter().cloned().map(new_feed).collect();
        let made = self.make_sources(plan, &feeds, &old, &mut new, is_same);
        let added = new.routes_not_in(&old);
        let removed = old.routes_not_in(&new);
        let switched = made.and_then(|updates| {
            let change = RouteChange { routes: new.routes().collect(), added: &added, removed: &removed };
            self.switch_routes(change, |overlaps| {
                if !overlaps.is_empty() {
                    before_take_over();
                }
                for (source, declared) in updates {
                    source.update(declared);
                }
                for source in added.iter().filter_map(Route::source) {
                    join_fleet(source, tasks);
                }
            })
        });
        if let Err(error) = switched {
            for route in &added {
                self.store.unlist(route.space());
            }
            return Err(error);
        }

        for route in &added {
            tasks.start(route);
        }
        for feed in feeds {
            self.follow(feed, &new.sources, tasks);
        }
        tasks.keep_only(&new.spaces());
        for route in removed {
            self.retire(route, tasks);
        }
        *self.declared.lock() = new;
        Ok(())
    }

    /// Fills `new` with the sources of `old` that go on, and with new ones.
    fn make_sources(
        &self,
        plan: Builder,
        feeds: &[NewFeed],
        old: &Declared,
        new: &mut Declared,
        is_same: impl Fn(&str) -> bool,
    ) -> Result<Vec<Update>, BuildError> {
        let patterns: Vec<_> = plan.patterns().map(|(_, db, pattern)| (db, pattern.clone())).collect();
        let mut barriers = HashMap::new();
        for NewFeed { feed, barrier } in feeds {
            barriers.extend(feed.sources().into_iter().map(|name| (name, Arc::clone(barrier))));
        }
        let mut updates = Vec::new();
        for mut declared in plan.sources {
            declared.outranked_by = rivals_of(&declared, &patterns);
            if let Some(source) = old.same_source(&declared).filter(|source| is_same(source.name())) {
                new.sources.push(Arc::clone(source));
                updates.push((Arc::clone(source), declared));
            } else {
                let barrier = barriers.remove(&declared.name);
                new.sources.push(self.new_source(declared, &new.origins, barrier)?);
            }
        }
        for declared in plan.lease_sources {
            new.lease_sources.push(match old.same_lease_source(&declared) {
                Some(source) => Arc::clone(source),
                None => self.new_lease_source(declared)?,
            });
        }
        Ok(updates)
    }

    fn new_source(
        &self,
        declared: Declaration,
        origins: &[Arc<OriginHandle>],
        barrier: Option<Arc<Barrier>>,
    ) -> Result<Arc<Source>, BuildError> {
        if declared.options.consistency == Consistency::Strict && barrier.is_none() {
            return Err(BuildError::StrictUnfollowed(declared.name));
        }
        let feed = barrier.as_ref().map(|_| Channel::Feed);
        let fleet = self.fleet.as_ref().map(|_| Channel::Fleet);
        let channels: Vec<_> = feed.into_iter().chain(fleet).collect();
        let origin = origins.iter().find(|handle| handle.origin.name() == declared.origin).cloned();
        let origin = origin.ok_or_else(|| BuildError::UnknownOrigin(declared.origin.clone()))?;
        let db = declared.options.db;
        let grace = grace_of(&declared.options);
        let adopt = |id: Option<SpaceId>| {
            id.map(|id| self.spaces.adopt(id))
                .ok_or_else(|| BuildError::UnknownDatabase(declared.name.clone()))
        };
        let space = adopt(self.store.add_source(db, grace))?;
        let aside = if channels.is_empty() { None } else { Some(adopt(self.store.add_aside(db, grace))?) };
        let stream = Stream::new(space.clone(), aside, &channels, self.upkeep.clone());
        let resources = Resources {
            origin,
            space,
            stream,
            barrier,
            fleet: self.fleet.clone(),
            health: self.health.clone(),
        };
        Ok(Source::new(declared, resources))
    }

    fn new_lease_source(&self, declared: LeaseDeclaration) -> Result<Arc<LeaseSource>, BuildError> {
        let id =
            self.store.add_leased(declared.options.db, declared.options.stale_while_revalidate.min(CENTURY));
        let id = id.ok_or_else(|| BuildError::UnknownDatabase(declared.name.clone()))?;
        Ok(Arc::new(LeaseSource::new(declared, self.spaces.adopt(id))))
    }

    fn follow(&self, new: NewFeed, sources: &[Arc<Source>], tasks: &mut Tasks) {
        let NewFeed { feed, barrier } = new;
        let named = |name: &String| sources.iter().find(|source| source.name() == name).cloned();
        let its_sources: Vec<_> = feed.sources().iter().filter_map(named).collect();
        let spaces: Vec<_> = its_sources.iter().map(|source| source.space()).collect();
        let barriers = Barriers::new(Arc::clone(&feed), barrier, its_sources.clone(), self.fleet.clone());
        tasks.spawn_for(spaces.clone(), "a change feed's barrier", barriers.run());
        tasks.spawn_for(spaces, "a change feed", Changes::new(its_sources, self.clock).keep_following(feed));
    }

    fn retire(&self, route: Route, tasks: &mut Tasks) {
        let source = match route {
            Route::Origin(source) => source,
            Route::Lease(source) => return self.upkeep.free(source.retire()),
        };
        let store = Arc::clone(&self.store);
        let clock = self.clock;
        let upkeep = self.upkeep.clone();
        let empty = move |source: &Source| {
            let mut locked = store.lock_all(clock.now());
            let removed = source.apply(&mut locked, Change::Flush(Rows::MayBeNew), Cause::Reload);
            drop(locked);
            upkeep.free(removed.flushed);
        };
        source.close();
        empty(&source);

        // An idle client or a feed may hold the source for long. So once no caller can be waiting, it gives up its
        // connections and whatever was loaded meanwhile.
        let store = Arc::clone(&self.store);
        tasks.spawn("the removal of a source", async move {
            tokio::time::sleep(2 * source.origin().limits().timeout).await;
            source.drop_loader();
            store.released().await;
            empty(&source);
        });
    }
}

/// Lookups outlast their source's other tasks, so that no load is left holding a place in the origin's queue.
fn join_fleet(source: &Source, tasks: &mut Tasks) {
    if let Some(member) = &source.member
        && let Some(loader) = member.loader()
    {
        member.register();
        tasks.spawn(LOOKUP, loader.run());
    }
}

/// Those of the patterns, each with its database, that take keys from the source.
fn rivals_of(declared: &Declaration, patterns: &[(usize, Pattern)]) -> Vec<Pattern> {
    let in_database =
        patterns.iter().filter(|(db, _)| *db == declared.options.db).map(|(_, pattern)| pattern);
    in_database.filter(|rival| rival.literal_len() > declared.pattern.literal_len()).cloned().collect()
}

impl Declared {
    fn same_source(&self, declared: &Declaration) -> Option<&Arc<Source>> {
        self.sources.iter().find(|source| {
            source.name() == declared.name
                && source.origin().name() == declared.origin
                && *source.pattern() == declared.pattern
                && source.options().db == declared.options.db
                && source.options().consistency == declared.options.consistency
                && source.options().fingerprint == declared.options.fingerprint
        })
    }

    fn same_lease_source(&self, declared: &LeaseDeclaration) -> Option<&Arc<LeaseSource>> {
        self.lease_sources.iter().find(|source| {
            source.name() == declared.name
                && *source.pattern() == declared.pattern
                && *source.options() == declared.options
        })
    }

    fn routes(&self) -> impl Iterator<Item = Route> {
        let leased = self.lease_sources.iter().cloned().map(Route::Lease);
        self.sources.iter().cloned().map(Route::Origin).chain(leased)
    }

    fn spaces(&self) -> Vec<SpaceId> {
        self.routes().map(|route| route.space()).collect()
    }

    fn routes_not_in(&self, other: &Self) -> Vec<Route> {
        let spaces = other.spaces();
        self.routes().filter(|route| !spaces.contains(&route.space())).collect()
    }
}
