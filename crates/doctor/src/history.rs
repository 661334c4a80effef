//! What the doctor has seen: plain data of bounded size, which the rules and the dashboard read.

use std::sync::Arc;

use tidewall_store::Purpose;

use crate::expiries::Wave;
use crate::prefixes::Shares;
use crate::report::{BigKey, Expiries, HotKey};

const RECENT_POINTS: usize = 300;
const POINTS_MERGED: usize = 30;
const HOUR_POINTS: usize = 120;
/// A point keeps this many sources: those in trouble, and then the busiest.
pub(crate) const MAX_SOURCES: usize = 32;

/// Memory by purpose, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MemoryUsage {
    pub used: u64,
    pub limit: Option<u64>,
    pub without_ttl: u64,
    pub with_ttl: u64,
    pub index: u64,
    pub loaded: u64,
    pub nulls: u64,
    pub gates: u64,
    pub clients: u64,
}

impl MemoryUsage {
    pub fn of(budget: &tidewall_store::Budget) -> Self {
        let held = |purpose| budget.held(purpose) as u64;
        Self {
            used: budget.used() as u64,
            limit: budget.limit().map(|limit| limit as u64),
            without_ttl: held(Purpose::Lasting),
            with_ttl: held(Purpose::Expiring),
            index: held(Purpose::Index),
            loaded: held(Purpose::Loaded),
            nulls: held(Purpose::NegativeEntries),
            gates: held(Purpose::Gates),
            clients: held(Purpose::Clients),
        }
    }
}

/// One interval: counts of what happened in it, and the state at its end.
#[derive(Clone, Debug, Default)]
pub(crate) struct Point {
    pub time: u64,
    pub seconds: f32,
    pub commands: f32,
    pub writes: f32,
    pub hits: f32,
    /// Of keys that have no origin.
    pub misses: f32,
    pub evictions: f32,
    pub memory: MemoryUsage,
    pub shares: Shares,
    /// Whether any source was being warmed.
    pub is_warming: bool,
    pub wave: Option<Box<Wave>>,
    /// Without those that were idle.
    pub sources: Vec<SourcePoint>,
    pub origins: Vec<OriginPoint>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct SourceInfo {
    pub name: String,
    pub origin: Option<String>,
    pub has_gate: bool,
}

pub(crate) const OUTCOMES: [&str; 8] =
    ["hit", "stale", "null", "gated", "joined", "loaded", "shed", "failed"];
pub(crate) const NULL: usize = 2;
pub(crate) const GATED: usize = 3;
pub(crate) const LOADED: usize = 5;
pub(crate) const SHED: usize = 6;
pub(crate) const FAILED: usize = 7;

#[derive(Clone, Debug, Default)]
pub(crate) struct SourcePoint {
    pub info: Arc<SourceInfo>,
    /// In the order of [`OUTCOMES`].
    pub reads: [f32; 8],
    /// An estimate of the loads that found no row.
    pub found_absent: f32,
    pub queries: Queries,
    pub hidden_rows: f32,
    pub audited: f32,
    pub audit_stale: f32,
    pub breaker_open: bool,
    pub is_warming: bool,
}

/// Queries that have ended, and the time that they took together.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Queries {
    pub count: f32,
    pub millis: f32,
}

impl Queries {
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.millis += other.millis;
    }

    pub fn mean_millis(self) -> Option<f32> {
        (self.count > 0.0).then(|| self.millis / self.count)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct OriginPoint {
    pub name: Arc<str>,
    pub begun: f32,
    pub failures: f32,
    pub ended: Queries,
    pub running: u32,
    pub queued: u32,
    pub limit: u32,
    pub max_concurrency: u32,
    pub breaker_open: bool,
    pub stream_lag_ms: Option<u32>,
    /// Why the stream is down.
    pub stream_down: Option<Arc<str>>,
    pub stream_losses: u32,
}

impl Point {
    pub fn source(&self, name: &str) -> Option<&SourcePoint> {
        self.sources.iter().find(|source| source.info.name == name)
    }

    pub fn origin(&self, name: &str) -> Option<&OriginPoint> {
        self.origins.iter().find(|origin| *origin.name == *name)
    }

    /// Adds the counts of the point that follows. Of states it keeps the worst, so that a spike still shows.
    fn merge(&mut self, next: &Self) {
        self.time = next.time;
        self.seconds += next.seconds;
        self.commands += next.commands;
        self.evictions += next.evictions;
        if next.memory.used >= self.memory.used {
            self.memory = next.memory;
            self.shares = next.shares.clone();
        }
        for source in &next.sources {
            if let Some(sum) = self.sources.iter_mut().find(|sum| sum.info.name == source.info.name) {
                for (total, reads) in sum.reads.iter_mut().zip(source.reads) {
                    *total += reads;
                }
                sum.queries.add(source.queries);
            } else if self.sources.len() < MAX_SOURCES {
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
            sum.limit = sum.limit.min(origin.limit);
            sum.breaker_open |= origin.breaker_open;
            sum.stream_lag_ms = sum.stream_lag_ms.max(origin.stream_lag_ms);
            sum.stream_down = sum.stream_down.take().or_else(|| origin.stream_down.clone());
        }
    }
}

/// Oldest first.
#[derive(Default)]
pub(crate) struct Timeline {
    pub recent: Vec<Point>,
    pub hour: Vec<Point>,
    pushed: usize,
}

impl Timeline {
    pub fn push(&mut self, point: Point) {
        match self.hour.last_mut().filter(|_| !self.pushed.is_multiple_of(POINTS_MERGED)) {
            Some(open) => open.merge(&point),
            None => push_within(&mut self.hour, point.clone(), HOUR_POINTS),
        }
        push_within(&mut self.recent, point, RECENT_POINTS);
        self.pushed += 1;
    }
}

fn push_within(points: &mut Vec<Point>, point: Point, max: usize) {
    if points.len() == max {
        points.remove(0);
    }
    points.push(point);
}

/// What is known of the latest point alone.
#[derive(Default)]
pub(crate) struct Current {
    pub sources: Vec<Arc<SourceInfo>>,
    pub hot_keys: Vec<HotKeyDetails>,
    pub big_keys: Vec<BigKey>,
    pub expiries: Expiries,
    /// The client with the largest buffers, and their bytes.
    pub largest_client: Option<(String, u64)>,
}

pub(crate) struct HotKeyDetails {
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
    fn the_timeline_is_bounded_and_its_coarse_points_keep_counts_and_peaks() {
        let mut timeline = Timeline::default();
        for second in 0..2 * 3600 {
            let memory = MemoryUsage { used: if second == 7000 { 900 } else { 5 }, ..MemoryUsage::default() };
            timeline.push(Point {
                time: second * 1000,
                seconds: 1.0,
                commands: 2.0,
                memory,
                ..Point::default()
            });
        }
        assert_eq!((timeline.recent.len(), timeline.hour.len()), (RECENT_POINTS, HOUR_POINTS));
        assert_eq!(timeline.recent.last().unwrap().time, timeline.hour.last().unwrap().time);
        assert!(timeline.hour.iter().all(|point| (point.seconds, point.commands) == (30.0, 60.0)));
        assert_eq!(timeline.hour.iter().filter(|point| point.memory.used == 900).count(), 1);
    }
}
