//! Watching a server for trouble, and saying what to do about it.
//!
//! Once a second the server hands over its [`Statistics`], and a [`Collector`] adds samples of the store to make
//! a point of the history. The rules are pure functions of that history. They give symptoms, which become
//! findings that begin, last and end.

#![forbid(unsafe_code)]
#![doc(hidden)]

mod collector;
mod columns;
mod expiries;
mod findings;
mod format;
mod history;
mod hot_keys;
mod memory;
mod prefixes;
mod refusals;
pub mod report;
mod rules;
mod sizing;
mod sources;
mod statistics;

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_shield::internal::Route;
use tidewall_store::{Charge, Key, Purpose, Store};

pub use self::collector::Collector;
use self::findings::Findings;
use self::history::{Current, Timeline};
use self::hot_keys::RequestSampler;
use self::report::{Curve, Finding, Report};
pub use self::statistics::{
    ClientStatistics, ErrorStatistics, OriginStatistics, SourceStatistics, Statistics, WATCHED_CODES,
};

/// The time between two calls of [`Doctor::examine`] that the rules assume.
pub const PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Doctor {
    sampler: RequestSampler,
    /// Never held while waiting for a shard, since a transaction that owns the store may ask for it.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    timeline: Timeline,
    current: Current,
    findings: Findings,
    outages: Vec<Weak<Outage>>,
    /// For the sources' part of the timeline. The rest is of a fixed size.
    charge: Option<Charge>,
}

/// An origin that could not be connected to, before any query.
pub struct Outage {
    origin: String,
    cause: String,
}

impl Doctor {
    /// The finding goes on while the result is held.
    #[must_use]
    pub fn report_unreachable(&self, origin: &str, cause: &str) -> Arc<Outage> {
        let outage = Arc::new(Outage { origin: origin.into(), cause: format::cause(cause) });
        self.state.lock().outages.push(Arc::downgrade(&outage));
        outage
    }

    /// Of the sources' histories it has only that of `source`, since there may be hundreds.
    pub fn report(&self, source: Option<&str>) -> Report {
        let state = self.state.lock();
        columns::report(&state.timeline, &state.current, state.findings.list(), source)
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.state.lock().findings.list()
    }

    /// `None` while the server has nothing that it could evict.
    pub fn sizing(&self) -> Option<Curve> {
        sizing::curve(&self.state.lock().timeline.recent)
    }

    /// Call it with the keys of each batch of requests.
    #[inline(always)]
    pub fn sample(&self, keys: &[Key], routes: &[Option<&Route>]) {
        self.sampler.observe(keys, routes);
    }

    /// Adds a point to the history, applies the rules, and logs the findings that began or ended. No shard may
    /// be locked.
    pub fn examine(&self, collector: &mut Collector, store: &Store, statistics: Statistics) {
        let now = statistics.now;
        let (point, mut current) = collector.collect(&self.sampler, store, statistics);
        let mut state = self.state.lock();
        state.outages.retain(|outage| outage.strong_count() > 0);
        let outages = state.outages.iter().filter_map(Weak::upgrade);
        current.unreachable = outages.map(|outage| (outage.origin.clone(), outage.cause.clone())).collect();
        state.timeline.push(point);
        let budget = store.budget();
        let held = state.timeline.keep_sources_within(budget.limit());
        state.charge.get_or_insert_with(|| budget.charge(Purpose::Doctor, 0)).set(held);
        let symptoms = rules::apply(&state.timeline.recent, &current);
        state.current = current;
        let changed = state.findings.update(now, symptoms);
        drop(state);
        for finding in &changed {
            log(finding);
        }
    }
}

fn log(finding: &Finding) {
    let Finding { kind, message, remedy, .. } = finding;
    if finding.active {
        let evidence = finding.evidence.join(" ");
        let config = finding.config.as_deref();
        let cause = finding.cause.as_deref();
        tracing::warn!(kind, cause, evidence, remedy, config, "{message}");
    } else {
        tracing::info!(kind, "ended: {message}");
    }
}
