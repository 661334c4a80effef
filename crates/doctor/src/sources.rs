//! What sources and origins have done since the last point.

use std::collections::HashMap;
use std::sync::Arc;

use tidewall_shield::{OriginStatus, Reads, SourceStatus};
use tidewall_store::Store;

use crate::format;
use crate::history::{FAILED, LOADED, MAX_SOURCES, OriginPoint, Point, Queries, SourceInfo, SourcePoint};
use crate::statistics::{OriginStatistics, SourceStatistics};

/// The last reading of each, by name, since a reload may replace them.
#[derive(Default)]
pub(crate) struct SourceCounters {
    sources: HashMap<String, (Arc<SourceInfo>, SourceStatus)>,
    origins: HashMap<String, (OriginPoint, OriginStatus)>,
}

/// CONFIG RESETSTAT sets counters back.
pub(crate) fn increase(now: u64, before: u64) -> f32 {
    now.checked_sub(before).unwrap_or(now) as f32
}

fn outcomes(reads: &Reads) -> [u64; 8] {
    [reads.hit, reads.stale, reads.null, reads.gated, reads.joined, reads.loaded, reads.shed, reads.failed]
}

impl SourceCounters {
    /// Fills in the point's sources, after its origins, and lists every source.
    pub fn add_sources(
        &mut self,
        sources: Vec<SourceStatistics>,
        store: &Store,
        point: &mut Point,
    ) -> Vec<Arc<SourceInfo>> {
        let mut earlier = std::mem::take(&mut self.sources);
        let mut listed = Vec::new();
        for SourceStatistics { name, origin, null_ttl, status } in sources {
            let info = SourceInfo { name, origin, has_gate: status.gate.is_some() };
            let (known, before) = earlier.remove(&info.name).unzip();
            let info = known.filter(|known| **known == info).unwrap_or_else(|| Arc::new(info));
            let mut source = change(&info, &status, before.as_ref());
            if source.reads[FAILED] == 0.0 && !null_ttl.is_zero() {
                let lives = point.seconds / null_ttl.as_secs_f32();
                let nulls = before.map_or(0, |before| before.nulls);
                let is_full = store.are_negative_entries_full();
                source.found_absent =
                    new_nulls(nulls, status.nulls, lives, is_full).min(source.reads[LOADED]);
            }
            let origin =
                point.origins.iter_mut().find(|origin| Some(&*origin.name) == info.origin.as_deref());
            if let Some(origin) = origin {
                origin.ended.add(source.queries);
                self.add_stream(origin, &status);
            }
            point.is_warming |= source.is_warming;
            if activity(&source) > 0.0 {
                point.sources.push(source);
            }
            listed.push(Arc::clone(&info));
            self.sources.insert(info.name.clone(), (info, status));
        }
        point.sources.sort_by(|a, b| activity(b).total_cmp(&activity(a)));
        point.sources.truncate(MAX_SOURCES);
        point.sources.shrink_to_fit();
        listed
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
                max_concurrency: origin.max_concurrency as u32,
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
            let cause = format::printable(cause.as_bytes());
            kept.stream_down.take_if(|known| **known != *cause);
            origin.stream_down = Some(Arc::clone(kept.stream_down.get_or_insert_with(|| cause.into())));
        }
    }
}

fn change(info: &Arc<SourceInfo>, status: &SourceStatus, before: Option<&SourceStatus>) -> SourcePoint {
    let increase_of = |of: &dyn Fn(&SourceStatus) -> u64| increase(of(status), before.map_or(0, of));
    let times = before
        .map_or_else(|| status.load_times.clone(), |before| status.load_times.since(&before.load_times));
    let was_warming = before.map_or(status.warm.loaded > 0, |before| before.warm != status.warm);
    SourcePoint {
        info: Arc::clone(info),
        reads: std::array::from_fn(|outcome| increase_of(&|status| outcomes(&status.reads)[outcome])),
        found_absent: 0.0,
        queries: Queries { count: times.count() as f32, millis: times.total().as_secs_f32() * 1000.0 },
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

fn activity(source: &SourcePoint) -> f32 {
    let reads: f32 = source.reads.iter().sum();
    let is_in_trouble = source.breaker_open || source.hidden_rows + source.audit_stale > 0.0;
    if is_in_trouble { f32::INFINITY } else { reads + source.queries.count }
}
