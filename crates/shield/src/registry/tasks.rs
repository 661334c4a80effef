//! A shield's background work, which stops when the shield is dropped.

use std::sync::{Arc, Weak};

use tidewall_store::SpaceId;
use tokio::task::JoinSet;

use super::Route;
use crate::api::Limits;
use crate::intake::Intake;
use crate::origin::OriginHandle;
use crate::runtime::Health;

pub(super) struct Tasks {
    health: Health,
    /// Those that end by themselves, or never.
    lasting: JoinSet<()>,
    of_sources: Vec<SourceTasks>,
    /// Origins whose dispatchers may be running. One that is no longer declared runs until its last source is
    /// freed, and its queries still count if the name is declared again.
    origins: Vec<Weak<OriginHandle>>,
}

/// Tasks that run for as long as any of the sources with these spaces is declared.
struct SourceTasks {
    spaces: Vec<SpaceId>,
    _tasks: JoinSet<()>,
}

impl Tasks {
    pub(super) fn new(health: Health) -> Self {
        Self { health, lasting: JoinSet::new(), of_sources: Vec::new(), origins: Vec::new() }
    }

    /// `work` names the task if it panics.
    pub(super) fn spawn(&mut self, work: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        self.lasting.spawn(self.health.watch(work, task));
    }

    /// The task must hold those sources, so that the ids of their spaces are not given out again.
    pub(super) fn spawn_for(
        &mut self,
        spaces: Vec<SpaceId>,
        work: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let tasks = JoinSet::from_iter([self.health.watch(work, task)]);
        self.of_sources.push(SourceTasks { spaces, _tasks: tasks });
    }

    /// Starts a new source's own tasks.
    pub(super) fn start(&mut self, route: &Route) {
        let spaces = vec![route.space()];
        match route {
            Route::Origin(source) => {
                let mut tasks = JoinSet::new();
                source.start(&mut tasks);
                self.of_sources.push(SourceTasks { spaces, _tasks: tasks });
            }
            Route::Lease(source) => {
                self.spawn_for(spaces, "the task that ends leases", Arc::clone(source).lapse_leases());
            }
        }
    }

    /// The running origin of this name, or a new one with these limits.
    pub(super) fn origin(&mut self, name: &str, limits: &Limits, intake: &Arc<Intake>) -> Arc<OriginHandle> {
        let mut running = self.origins.iter().filter_map(Weak::upgrade);
        if let Some(known) = running.find(|handle| handle.origin.name() == name) {
            return known;
        }
        let (handle, dispatcher) = OriginHandle::new(name.into(), limits.clone(), intake);
        self.origins.push(Arc::downgrade(&handle));
        self.spawn("an origin's dispatcher", dispatcher);
        handle
    }

    /// Stops the tasks of sources that are no longer declared.
    pub(super) fn keep_only(&mut self, declared: &[SpaceId]) {
        self.of_sources.retain(|tasks| tasks.spaces.iter().any(|space| declared.contains(space)));
    }

    pub(super) fn forget_finished(&mut self) {
        self.origins.retain(|handle| handle.strong_count() > 0);
        while self.lasting.try_join_next().is_some() {}
    }
}
