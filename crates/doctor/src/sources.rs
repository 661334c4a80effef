//! What sources and origins have done since the last point.

use std::collections::HashMap;
use std::iter::zip;
use std::sync::Arc;

use tidewall_shield::{Consistency, GateState, OriginStatus, Reads, SourceStatus};
use tidewall_store::Store;

use crate::format;
use crate::history::{
    Current, FAILED, LOADED, OriginPoint, Point, Queries, SHED, SourceInfo, SourcePoint, SourceState,
};
use crate::report::{LastError, Savings};
use crate::statistics::{OriginStatistics, SourceStatistics};

/// The last reading of each, by name, since a reload may replace them.
#[derive(Default)]
pub(crate) struct SourceCounters {
    sources: HashMap<String, (SourceState, SourceStatus)>,
    origins: HashMap<String, (OriginPoint, OriginStatus)>,
    savings: Savings,
}

/// CONFIG RESETSTAT sets counters back, and so does a reload that replaces a source.
pub(crate) fn increase(now: u64, before: u64) -> f32 {
    now.checked_sub(before).unwrap_or(now) as f32
}

fn outcomes(reads: &Reads) -> [u64; 8] {
    [reads.hit, reads.stale, reads.null, reads.gated, reads.joined, reads.loaded, reads.shed, reads.failed]
}

impl SourceCounters {
    /// Call it after [`add_origins`](Self::add_origins).
    pub fn add_sources(
        &mut self,
        mut sources: Vec<SourceStatistics>,
        store: &Store,
        point: &mut Point,
        current: &mut Current,
    ) {
        let mut earlier = std::mem::take(&mut self.sources);
        sources.sort_by(|a, b| a.name.cmp(&b.name));
        for statistics in sources {
            let info = info_of(&statistics);
            let SourceStatistics { name, options, status, .. } = statistics;
            let (state, before) = earlier.remove(&name).unzip();
            let mut state = state.unwrap_or_default();
            if *state.info != info {
                state.info = Arc::new(info);
            }
            let mut source = change(&state.info, &status, before.as_ref());
            if let Some(options) = options.filter(|options| !options.null_ttl.is_zero()) {
                let lives = point.seconds / options.null_ttl.as_secs_f32();
                let nulls = before.map_or(0, |before| before.nulls);
                let is_full = store.are_negative_entries_full() && status.failures == 0;
                source.found_absent =
                    new_nulls(nulls, status.nulls, lives, is_full).min(source.reads[LOADED]);
            }
            let origin =
                point.origins.iter_mut().find(|origin| Some(&*origin.name) == source.info.origin.as_deref());
            if let Some(origin) = origin {
                origin.ended.add(source.queries);
                self.add_stream(origin, &status);
            }
            update(&mut state, &source, &status, point.time);
            point.savings += source.savings();
            point.is_warming |= source.is_warming;
            if !is_idle(&source) {
                point.sources.push(source);
            }
            current.sources.push(state.clone());
            self.sources.insert(name, (state, status));
        }
        point.sources.shrink_to_fit();
        self.savings += point.savings;
        current.savings = self.savings;
    }

    pub fn add_origins(&mut self, origins: Vec<OriginStatistics>, point: &mut Point) {
        let mut earlier = std::mem::take(&mut self.origins);
        point.origins.reserve_exact(origins.len());
        for origin in origins {
            let status = origin.status;
            let (known, before) = earlier.remove(&origin.name).unzip();
            let (queries, failures) = before.map_or((0, 0), |before| (before.queries, before.failures));
            let (name, cause) = known
                .map_or_else(|| (origin.name.as_str().into(), None), |known| (known.name, known.stream_down));
            let reading = OriginPoint {
                name,
                begun: increase(status.queries, queries),
                failures: increase(status.failures, failures),
                running: status.running as u32,
                queued: status.queued as u32,
                limit: status.limit as u32,
                max_concurrency: origin.limits.max_concurrency as u32,
                max_rate: origin.limits.max_rate.map(|rate| rate as f32),
                breaker_open: status.breaker_open,
                ..OriginPoint::default()
            };
            let kept = OriginPoint { stream_down: cause, ..reading.clone() };
            self.origins.insert(origin.name, (kept, status));
            point.origins.push(reading);
        }
    }

    /// An origin's stream is as bad as the worst of its sources'.
    fn add_stream(&mut self, origin: &mut OriginPoint, status: &SourceStatus) {
        let Some(stream) = &status.stream else { return };
        origin.stream_lag_ms = origin.stream_lag_ms.max(stream.lag.map(|lag| lag.as_millis() as u32));
        origin.stream_losses = origin.stream_losses.max(stream.losses as u32);
        let cause = stream.down.as_ref().filter(|_| origin.stream_down.is_none());
        if let (Some(cause), Some((kept, _))) = (cause, self.origins.get_mut(&*origin.name)) {
            // The points of a long outage share one text.
            let cause = format::cause(cause);
            kept.stream_down.take_if(|known| **known != *cause);
            origin.stream_down = Some(Arc::clone(kept.stream_down.get_or_insert_with(|| cause.into())));
        }
    }
}

fn info_of(source: &SourceStatistics) -> SourceInfo {
    let options = source.options.as_deref();
    SourceInfo {
        name: source.name.clone(),
        origin: source.origin.clone(),
        pattern: source.pattern.clone(),
        has_gate: source.status.gate.is_some(),
        is_followed: source.status.stream.is_some(),
        is_strict: options.is_some_and(|options| options.consistency == Consistency::Strict),
        has_stale_while_revalidate: options.is_some_and(|options| !options.stale_while_revalidate.is_zero()),
        has_stale_if_error: options.is_some_and(|options| !options.stale_if_error.is_zero()),
        has_refresh_every: options.is_some_and(|options| options.refresh_every.is_some()),
    }
}

fn update(state: &mut SourceState, source: &SourcePoint, status: &SourceStatus, now: u64) {
    let errors = &status.last_errors;
    let is_building = status.gate.as_ref().is_some_and(|gate| gate.state == GateState::Building);
    state.savings += source.savings();
    state.failed_read =
        errors.failed_read.as_ref().map(|error| format::cause(&format!("ORIGINDOWN {error}")));
    state.shed_read = errors.shed_read.as_ref().map(|error| format::cause(&format!("ORIGINBUSY {error}")));
    state.failed_query = errors.query.as_deref().map(format::cause);
    state.failed_scan =
        errors.scan.as_deref().filter(|_| is_building || status.warm.running).map(format::cause);
    state.tables = status.stream.as_ref().map(|stream| stream.tables.clone()).unwrap_or_default();
    let latest = if source.reads[FAILED] > 0.0 {
        &state.failed_read
    } else if source.reads[SHED] > 0.0 {
        &state.shed_read
    } else if source.failed_queries > 0.0 {
        &state.failed_query
    } else {
        &state.failed_scan
    };
    if let Some(text) = latest.clone() {
        state.last_error = Some(LastError { time: now, text });
    }
}

fn change(info: &Arc<SourceInfo>, status: &SourceStatus, before: Option<&SourceStatus>) -> SourcePoint {
    let increase_of = |of: &dyn Fn(&SourceStatus) -> u64| increase(of(status), before.map_or(0, of));
    // Counts that are set back together are judged together, since one alone may be where it was.
    let reads = outcomes(&status.reads);
    let earlier_reads = before.map(|before| outcomes(&before.reads));
    let earlier_reads = earlier_reads.filter(|earlier| zip(earlier, &reads).all(|(then, now)| then <= now));
    let earlier_misses =
        before.filter(|_| earlier_reads.is_some()).map(|before| before.reads.misses.by_cause);
    let queried = before.filter(|before| before.load_times.count() <= status.load_times.count());
    let times = queried
        .map_or_else(|| status.load_times.clone(), |before| status.load_times.since(&before.load_times));
    let was_warming = before.map_or(status.warm.loaded > 0, |before| before.warm != status.warm);
    let flushes = increase_of(&|status| status.stream.as_ref().map_or(0, |stream| stream.flushes));
    let flushed = status.stream.as_ref().filter(|_| flushes > 0.0);
    SourcePoint {
        info: Arc::clone(info),
        reads: std::array::from_fn(|outcome| {
            increase(reads[outcome], earlier_reads.unwrap_or_default()[outcome])
        }),
        misses: std::array::from_fn(|cause| {
            increase(status.reads.misses.by_cause[cause], earlier_misses.unwrap_or_default()[cause])
        }),
        found_absent: 0.0,
        queries: Queries { count: times.count() as f32, millis: times.total().as_secs_f32() * 1000.0 },
        failed_queries: increase(status.failed_queries, queried.map_or(0, |before| before.failed_queries)),
        flushes,
        last_flush: flushed.and_then(|stream| stream.last_flush.clone()).map(Arc::new),
        hidden_rows: increase_of(&|status| status.gate.as_ref().map_or(0, |gate| gate.hidden_rows)),
        audited: increase_of(&|status| status.audited),
        audit_stale: increase_of(&|status| status.audit_stale),
        breaker_open: status.breaker_open,
        is_warming: status.warm.running || was_warming,
    }
}

/// Estimates how many nulls were remembered, in a time that is `lives` times `null-ttl`. Where they have
/// filled their allowance, it is not known how many were displaced.
fn new_nulls(before: usize, now: usize, lives: f32, is_full: bool) -> f32 {
    let growth = now as f32 - before as f32;
    if is_full && now >= 1000 {
        f32::INFINITY
    } else {
        growth.max(now as f32 * lives + growth.min(0.0)).max(0.0)
    }
}

fn is_idle(source: &SourcePoint) -> bool {
    let reads: f32 = source.reads.iter().sum();
    let events = source.queries.count + source.flushes + source.hidden_rows + source.audited;
    reads + events == 0.0 && !source.breaker_open
}
