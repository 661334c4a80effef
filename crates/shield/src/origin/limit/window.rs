//! The latencies of a stretch of time, and how they differ from another's.
//!
//! Sums are of logarithms, so a difference is a ratio, and one very slow query weighs little.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::origin::LaneId;

/// A load that is quicker than this may have sent nothing, as for a key that no row can have.
const SHORTEST_COMPARED: Duration = Duration::from_micros(200);
/// An origin that answers this fast is not congested, and its latency is mostly this machine's scheduling.
const FAST: Duration = Duration::from_millis(2);
const SLOW: Duration = Duration::from_millis(300);
/// Stands in for the variance while there are too few samples to show it.
const ASSUMED_VARIANCE: f64 = 0.25;

/// Queries that should take about as long as each other. Only those are ever compared.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::origin) struct Class {
    lane: LaneId,
    size: u32,
}

impl Class {
    pub fn new(lane: LaneId, keys: usize) -> Self {
        Self { lane, size: keys.max(1).ilog2() }
    }
}

/// One query that was answered or timed out.
#[derive(Clone, Copy)]
pub(in crate::origin) struct Sample {
    pub class: Class,
    pub began: Instant,
    pub latency: Duration,
    /// The mean number of queries that were running while it ran, itself included.
    pub concurrency: f64,
    pub has_timed_out: bool,
}

#[derive(Clone, Default)]
struct Sums {
    count: f64,
    latency: f64,
    latency_squared: f64,
    concurrency: f64,
}

#[derive(Clone, Default)]
pub(super) struct Window {
    classes: HashMap<Class, Sums>,
    count: u32,
    total_latency: Duration,
    total_concurrency: f64,
    /// Whether the limit kept any load waiting.
    pub loads_waited: bool,
    timeouts: usize,
}

/// From one window to another, as logarithms of ratios.
#[derive(Clone, Copy)]
pub(super) struct Change {
    pub latency: f64,
    pub concurrency: f64,
    /// The standard error of `latency`.
    pub error: f64,
}

impl Change {
    /// 0 if more queries at once take no longer, 1 if they only wait for each other, and more if the origin thrashes.
    pub fn elasticity(self) -> f64 {
        self.latency / self.concurrency
    }
}

impl Window {
    pub fn add(&mut self, sample: &Sample) {
        self.count += 1;
        self.timeouts += usize::from(sample.has_timed_out);
        self.total_latency += sample.latency;
        self.total_concurrency += sample.concurrency;
        if sample.latency >= SHORTEST_COMPARED {
            let latency = sample.latency.as_secs_f64().ln();
            let sums = self.classes.entry(sample.class).or_default();
            sums.count += 1.0;
            sums.latency += latency;
            sums.latency_squared += latency * latency;
            sums.concurrency += sample.concurrency.ln();
        }
    }

    pub fn len(&self) -> usize {
        self.count as usize
    }

    pub fn has_timeouts(&self) -> bool {
        self.timeouts > 0
    }

    pub fn has_many_timeouts(&self) -> bool {
        self.timeouts > 1 && 4 * self.timeouts > self.len()
    }

    pub fn is_slow(&self) -> bool {
        self.mean_latency().is_some_and(|latency| latency > SLOW)
    }

    pub fn is_fast(&self) -> bool {
        self.mean_latency().is_some_and(|latency| latency < FAST)
    }

    pub fn mean_latency(&self) -> Option<Duration> {
        self.total_latency.checked_div(self.count)
    }

    pub fn mean_concurrency(&self) -> f64 {
        self.total_concurrency / f64::from(self.count.max(1))
    }

    /// `None` if the two have no class in common. A class weighs by the time for which it holds permits.
    pub fn change_from(&self, before: &Self) -> Option<Change> {
        let mut weights = 0.0;
        let mut latency = 0.0;
        let mut concurrency = 0.0;
        let mut spread = 0.0;
        for (class, new) in &self.classes {
            let Some(old) = before.classes.get(class) else { continue };
            let pairs = new.count * old.count / (new.count + old.count);
            let weight = pairs * ((new.latency + old.latency) / (new.count + old.count)).exp();
            weights += weight;
            latency += weight * (new.latency / new.count - old.latency / old.count);
            concurrency += weight * (new.concurrency / new.count - old.concurrency / old.count);
            spread += weight * weight / pairs;
        }
        let variance = variance(self.classes.values().chain(before.classes.values()));
        (weights > 0.0).then(|| Change {
            latency: latency / weights,
            concurrency: concurrency / weights,
            error: (variance * spread).sqrt() / weights,
        })
    }

    /// The standard error of a comparison with another window like this one.
    pub fn expected_error(&self) -> f64 {
        self.change_from(self).map_or(0.0, |change| change.error)
    }
}

/// Within classes, pooled over them.
fn variance<'a>(classes: impl Iterator<Item = &'a Sums>) -> f64 {
    let mut squares = 0.0;
    let mut freedom = 0.0;
    for sums in classes {
        squares += sums.latency_squared - sums.latency * sums.latency / sums.count;
        freedom += sums.count - 1.0;
    }
    if freedom < 2.0 { ASSUMED_VARIANCE } else { (squares / freedom).max(0.0) }
}
