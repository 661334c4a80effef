//! What the doctor has seen: plain data of bounded size, which the rules and the dashboard read.

use std::sync::Arc;

use tidewall_store::Purpose;

use super::expiries::Wave;
use super::picture::{BigKey, Expiries, HotKey};
use super::prefixes::Shares;

const RECENT_POINTS: usize = 300;
const POINTS_MERGED: usize = 30;
const HOUR_POINTS: usize = 120;
/// A point keeps this many sources: those in trouble, and then the busiest.
pub(super) const MOST_SOURCES: usize = 32;

/// Memory by purpose, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Held {
    pub used: u64,
    pub limit: Option<u64>,
    pub lasting: u64,
    pub expiring: u64,
    pub index: u64,
    pub loaded: u64,
    pub notes: u64,
    pub gates: u64,
    pub clients: u64,
}

impl Held {
    pub fn of(budget: &tidewall_store::Budget) -> Self {
        let held = |purpose| budget.held(purpose) as u64;
        Self {
            used: budget.used() as u64,
            limit: budget.limit().map(|limit| limit as u64),
            lasting: held(Purpose::Lasting),
            expiring: held(Purpose::Expiring),
            index: held(Purpose::Index),
            loaded: held(Purpose::Loaded),
            notes: held(Purpose::Notes),
            gates: held(Purpose::Gates),
            clients: held(Purpose::Clients),
        }
    }
}

/// One stretch of time: counts of what happened in it, and the state at its end.
#[derive(Clone, Debug, Default)]
pub(super) struct Point {
    pub at: u64,
    pub seconds: f32,
    pub commands: f32,
    pub writes: f32,
    pub hits: f32,
    /// Of keys that have no origin.
    pub misses: f32,
    pub evictions: f32,
    pub held: Held,
    pub shares: Shares,
    /// Whether any source was being warmed.
    pub is_warming: bool,
    pub wave: Option<Box<Wave>>,
    /// Without those that were idle.
    pub sources: Vec<SourcePoint>,
    pub origins: Vec<OriginPoint>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct SourceFacts {
    pub name: String,
    pub origin: Option<String>,
    pub has_gate: bool,
}

pub(super) const OUTCOMES: [&str; 8] =
    ["hit", "stale", "null", "gated", "joined", "loaded", "shed", "failed"];
pub(super) const NULL: usize = 2;
pub(super) const GATED: usize = 3;
pub(super) const LOADED: usize = 5;
pub(super) const SHED: usize = 6;
pub(super) const FAILED: usize = 7;

#[derive(Clone, Debug, Default)]
pub(super) struct SourcePoint {
    pub facts: Arc<SourceFacts>,
    /// In the order of [`OUTCOMES`].
    pub reads: [f32; 8],
    /// An estimate of the loads that found no row.
    pub found_absent: f32,
    pub queries: Queries,
    pub hidden_rows: f32,
    pub is_warming: bool,
}

/// Queries that have ended, and the time that they took together.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Queries {
    pub count: f32,
    pub millis: f32,
}

impl Queries {
    pub fn add(&mut self, other: Self) {
        self.count = self.count + other.count;
        self.millis = self.millis + other.millis;
    }

    pub fn mean_millis(self) -> Option<f32> {
        (self.count > 0.0).then(|| self.millis / self.count)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct OriginPoint {
    pub name: Arc<str>,
    pub begun: f32,
    pub failures: f32,
    pub ended: Queries,
    pub running: u32,
    pub queued: u32,
    pub max_concurrency: u32,
    pub breaker_open: bool,
    pub stream_lag_ms: Option<u32>,
    /// Why the stream is down.
    pub stream_down: Option<Arc<str>>,
    pub stream_losses: u32,
}

impl Point {
    pub fn source(&self, name: &str) -> Option<&SourcePoint> {
        self.sources.iter().find(|source| source.facts.name == name)
    }

    pub fn origin(&self, name: &str) -> Option<&OriginPoint> {
        self.origins.iter().find(|origin| *origin.name == *name)
    }

    /// Adds the counts of the point that follows. Of states it keeps the worst, so that a spike still shows.
    fn absorb(&mut self, next: &Self) {
        self.at = next.at;
        self.seconds += next.seconds;
        self.commands += next.commands;
        self.evictions += next.evictions;
        if next.held.used >= self.held.used {
            self.held = next.held;
            self.shares = next.shares.clone();
        }
        for source in &next.sources {
            if let Some(sum) = self.sources.iter_mut().find(|sum| sum.facts.name == source.facts.name) {
                sum.reads.iter_mut().zip(source.reads).for_each(|(sum, reads)| *sum += reads);
                sum.queries.add(source.queries);
            } else if self.sources.len() < MOST_SOURCES {
                self.sources.push(source.clone());
            }
        }
        for origin in &next.origins {
            let Some(sum) = self.origins.iter_mut().find(|sum| sum.name == origin.name) else {
                self.origins.push(origin.clone());
                continue;
            };
            sum.begun += origin.begun;
            sum.failures += origin.failures;
            sum.ended.add(origin.ended);
            sum.queued = sum.queued.max(origin.queued);
            sum.breaker_open |= origin.breaker_open;
            sum.stream_lag_ms = sum.stream_lag_ms.max(origin.stream_lag_ms);
            sum.stream_down = sum.stream_down.take().or_else(|| origin.stream_down.clone());
        }
    }
}

/// Oldest first.
#[derive(Default)]
pub(super) struct Past {
    pub recent: Vec<Point>,
    pub hour: Vec<Point>,
    pushed: usize,
}

impl Past {
    pub fn push(&mut self, point: Point) {
        match self.hour.last_mut().filter(|_| !self.pushed.is_multiple_of(POINTS_MERGED)) {
            Some(open) => open.absorb(&point),
            None => push_within(&mut self.hour, point.clone(), HOUR_POINTS),
        }
        push_within(&mut self.recent, point, RECENT_POINTS);
        self.pushed += 1;
    }
}

fn push_within(points: &mut Vec<Point>, point: Point, most: usize) {
    if points.len() == most {
        points.remove(0);
    }
    points.push(point);
}

/// What is known of the latest point alone.
#[derive(Default)]
pub(super) struct Present {
    pub sources: Vec<Arc<SourceFacts>>,
    pub hot_keys: Vec<Hot>,
    pub big_keys: Vec<BigKey>,
    pub expiries: Expiries,
    /// The client with the largest buffers, and their bytes.
    pub greediest: Option<(String, u64)>,
}

pub(super) struct Hot {
    pub shown: HotKey,
    /// The key, or its start.
    pub name: Vec<u8>,
    pub is_whole: bool,
    /// Of all requests for keys.
    pub share: f32,
    /// Whether it looks like a value that is read with GET and computed on a miss.
    pub is_cached_value: bool,
    pub expires_in_ms: Option<u64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_past_is_bounded_and_its_coarse_points_keep_counts_and_peaks() {
        let mut past = Past::default();
        for second in 0..2 * 3600 {
            let held = Held { used: if second == 7000 { 900 } else { 5 }, ..Held::default() };
            past.push(Point { at: second * 1000, seconds: 1.0, commands: 2.0, held, ..Point::default() });
        }
        assert_eq!((past.recent.len(), past.hour.len()), (RECENT_POINTS, HOUR_POINTS));
        assert_eq!(past.recent.last().unwrap().at, past.hour.last().unwrap().at);
        assert!(past.hour.iter().all(|point| (point.seconds, point.commands) == (30.0, 60.0)));
        assert_eq!(past.hour.iter().filter(|point| point.held.used == 900).count(), 1);
    }
}
