//! What the doctor has seen: plain data of bounded size, which the rules and the dashboard read.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidewall_shield::{Flush, TracedTable};
use tidewall_store::sizing::Simulated;
use tidewall_store::{Policy, Purpose};

use crate::expiries::Wave;
use crate::prefixes::Shares;
use crate::report::{BigKey, Expiries, HotKey, LastError, Savings};
use crate::sizing::Demand;

const RECENT_POINTS: usize = 300;
const POINTS_MERGED: usize = 30;
const HOUR_POINTS: usize = 120;
/// The sources' points take a 32nd of the memory limit, up to this.
const MOST_SOURCE_BYTES: usize = 32 << 20;
/// Rates and errors are counted over this many points, so they keep their sources whatever that takes.
const POINTS_ALWAYS_WHOLE: usize = 10;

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
    pub doctor: u64,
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
            loaded: held(Purpose::Loaded) + held(Purpose::Dictionaries),
            nulls: held(Purpose::NegativeEntries),
            gates: held(Purpose::Gates),
            clients: held(Purpose::Clients),
            doctor: held(Purpose::Doctor),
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
    /// Error replies by their code, for the watched codes that were given.
    pub errors: Vec<(&'static str, f32)>,
    /// Connections that were turned away.
    pub rejections: f32,
    pub is_shared_down: bool,
    pub simulated: Option<Simulated>,
    pub demand: Demand,
    /// Of all sources.
    pub savings: Savings,
    /// In the order of their names, and without those that were idle.
    pub sources: Vec<SourcePoint>,
    pub has_dropped_sources: bool,
    pub origins: Vec<OriginPoint>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct SourceInfo {
    pub name: String,
    pub origin: Option<String>,
    pub pattern: String,
    pub has_gate: bool,
    pub is_followed: bool,
    pub is_strict: bool,
    pub has_stale_while_revalidate: bool,
    pub has_stale_if_error: bool,
    pub has_refresh_every: bool,
}

pub(crate) const OUTCOMES: [&str; 8] =
    ["hit", "stale", "null", "gated", "joined", "loaded", "shed", "failed"];
pub(crate) const HIT: usize = 0;
pub(crate) const STALE: usize = 1;
pub(crate) const NULL: usize = 2;
pub(crate) const GATED: usize = 3;
pub(crate) const JOINED: usize = 4;
pub(crate) const LOADED: usize = 5;
pub(crate) const SHED: usize = 6;
pub(crate) const FAILED: usize = 7;

#[derive(Clone, Debug, Default)]
pub(crate) struct SourcePoint {
    pub info: Arc<SourceInfo>,
    /// In the order of [`OUTCOMES`].
    pub reads: [f32; 8],
    /// The reads that began a load, in the order of [`MissCause::ALL`](tidewall_store::sizing::MissCause::ALL).
    pub misses: [f32; 4],
    /// An estimate of the loads that found no row.
    pub found_absent: f32,
    pub queries: Queries,
    pub failed_queries: f32,
    /// Times that its stream emptied it.
    pub flushes: f32,
    pub last_flush: Option<Arc<Flush>>,
    pub hidden_rows: f32,
    pub audited: f32,
    pub audit_stale: f32,
    pub breaker_open: bool,
    pub is_warming: bool,
}

impl SourcePoint {
    /// Reads that got an error. One that finds no room for a lease gets nil.
    pub fn errors(&self) -> f32 {
        self.reads[FAILED] + if self.info.origin.is_some() { self.reads[SHED] } else { 0.0 }
    }

    pub fn savings(&self) -> Savings {
        let reads = self.reads.map(|count| count as u64);
        let errors = self.errors() as u64;
        let answered = reads.iter().sum::<u64>() - errors.min(reads[SHED] + reads[FAILED]);
        let shared =
            Savings { answered, errors, joined: reads[JOINED], stale: reads[STALE], ..Savings::default() };
        if self.info.origin.is_none() {
            // The application makes a query for each nil that it gets.
            return Savings { queries: reads[LOADED] + reads[NULL] + reads[SHED], ..shared };
        }
        let queries = (self.queries.count - self.failed_queries) as u64;
        let batched = reads[LOADED].saturating_sub(queries);
        Savings { queries, gated: reads[GATED], nulls: reads[NULL], batched, ..shared }
    }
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
    pub max_rate: Option<f32>,
    pub breaker_open: bool,
    pub stream_lag_ms: Option<u32>,
    /// Why the stream is down.
    pub stream_down: Option<Arc<str>>,
    pub stream_losses: u32,
}

impl Point {
    pub fn source(&self, name: &str) -> Option<&SourcePoint> {
        self.place_of(name).ok().map(|index| &self.sources[index])
    }

    fn place_of(&self, source: &str) -> Result<usize, usize> {
        self.sources.binary_search_by(|known| known.info.name.as_str().cmp(source))
    }

    pub fn errors_of(&self, code: &str) -> f32 {
        self.errors.iter().find(|errors| errors.0 == code).map_or(0.0, |errors| errors.1)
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
        self.savings += next.savings;
        if next.memory.used >= self.memory.used {
            self.memory = next.memory;
            self.shares = next.shares.clone();
        }
        for source in &next.sources {
            match self.place_of(&source.info.name) {
                Ok(index) => {
                    let sum = &mut self.sources[index];
                    for (total, reads) in sum.reads.iter_mut().zip(source.reads) {
                        *total += reads;
                    }
                    for (total, misses) in sum.misses.iter_mut().zip(source.misses) {
                        *total += misses;
                    }
                    sum.queries.add(source.queries);
                }
                Err(index) => self.sources.insert(index, source.clone()),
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

    /// Drops the sources of the oldest points, the hour's first, until the rest fit. Gives the bytes that those take.
    pub fn keep_sources_within(&mut self, limit: Option<usize>) -> usize {
        let allowance = limit.map_or(MOST_SOURCE_BYTES, |limit| MOST_SOURCE_BYTES.min(limit / 32));
        let bytes = |point: &Point| point.sources.capacity() * size_of::<SourcePoint>();
        let mut held: usize = self.hour.iter().chain(&self.recent).map(bytes).sum();
        // The hour's last point is still being added to.
        let of_hour = self.hour.len().saturating_sub(1);
        let of_recent = self.recent.len().saturating_sub(POINTS_ALWAYS_WHOLE);
        for point in self.hour[..of_hour].iter_mut().chain(&mut self.recent[..of_recent]) {
            if held > allowance && !point.sources.is_empty() {
                held -= bytes(point);
                point.sources = Vec::new();
                point.has_dropped_sources = true;
            }
        }
        held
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
    /// In the order of their names.
    pub sources: Vec<SourceState>,
    /// Since the start, of removed sources too.
    pub savings: Savings,
    /// The latest text of each of the point's errors.
    pub last_errors: BTreeMap<&'static str, String>,
    pub last_rejection: String,
    /// By origin, why it could not be connected to.
    pub unreachable: BTreeMap<String, String>,
    pub policy: Policy,
    pub shared: Option<SharedLink>,
    pub hot_keys: Vec<HotKeyDetails>,
    pub big_keys: Vec<BigKey>,
    pub expiries: Expiries,
    /// The client with the largest buffers, and their bytes.
    pub largest_client: Option<(String, u64)>,
}

#[derive(Clone, Default)]
pub(crate) struct SourceState {
    pub info: Arc<SourceInfo>,
    /// Since a source of its name was first declared.
    pub savings: Savings,
    /// The latest errors of a failed and of a shed read, as clients got them.
    pub failed_read: Option<String>,
    pub shed_read: Option<String>,
    pub failed_query: Option<String>,
    /// Why its gate or its warm-up is still waiting for a key scan.
    pub failed_scan: Option<String>,
    /// The latest of all of those.
    pub last_error: Option<LastError>,
    pub tables: Vec<TracedTable>,
}

#[derive(Default)]
pub(crate) struct SharedLink {
    /// Why it is down.
    pub down: Option<String>,
    pub was_lost: bool,
    pub unsent_keys: usize,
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

    #[test]
    fn many_busy_sources_keep_their_latest_points_within_a_share_of_the_limit() {
        let info = |number| Arc::new(SourceInfo { name: format!("{number:03}"), ..SourceInfo::default() });
        let sources: Vec<_> =
            (0..100).map(|number| SourcePoint { info: info(number), ..SourcePoint::default() }).collect();
        let whole_points = |limit: usize| {
            let mut timeline = Timeline::default();
            for _ in 0..400 {
                timeline.push(Point { sources: sources.clone(), ..Point::default() });
                assert!(timeline.keep_sources_within(Some(limit)) <= limit / 32);
            }
            assert!(timeline.recent.is_sorted_by_key(|point| !point.has_dropped_sources));
            timeline.recent.iter().filter(|point| point.sources.len() == 100).count()
        };
        assert_eq!(whole_points(1 << 30), RECENT_POINTS);
        assert!((30..60).contains(&whole_points(16 << 20)));
    }
}
