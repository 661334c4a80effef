//! What sources and origins have done since the last look.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tidewall_shield::{OriginStatus, Reads, Shield, SourceStatus};

use super::history::{FAILED, LOADED, MOST_SOURCES, OriginPoint, Point, Queries, SourceFacts, SourcePoint};
use super::words;

/// The last reading of each, by name, since a reload may replace them.
#[derive(Default)]
pub(super) struct Meters {
    sources: HashMap<String, (Arc<SourceFacts>, SourceStatus)>,
    origins: HashMap<String, (OriginPoint, OriginStatus)>,
}

/// CONFIG RESETSTAT sets counters back.
pub(super) fn rise(now: u64, before: u64) -> f32 {
    now.checked_sub(before).unwrap_or(now) as f32
}

fn outcomes(reads: &Reads) -> [u64; 8] {
    [reads.hit, reads.stale, reads.null, reads.gated, reads.joined, reads.loaded, reads.shed, reads.failed]
}

impl Meters {
    /// Fills in the point's sources and origins, and lists every source.
    pub fn read(&mut self, shield: &Shield, point: &mut Point) -> Vec<Arc<SourceFacts>> {
        self.read_origins(shield, point);
        let loaded = shield.sources().into_iter().map(|source| {
            let origin = source.origin().name().to_owned();
            let options = source.options();
            (source.name().to_owned(), Some(origin), source.status(), options.null_ttl)
        });
        let leased = shield.lease_sources().into_iter();
        let leased = leased.map(|source| (source.name().to_owned(), None, source.status(), Duration::ZERO));
        let mut earlier = std::mem::take(&mut self.sources);
        let mut listed = Vec::new();
        for (name, origin, status, null_ttl) in loaded.chain(leased) {
            let facts = SourceFacts { name, origin, has_gate: status.gate.is_some() };
            let (known, before) = earlier.remove(&facts.name).unzip();
            let facts = known.filter(|known| **known == facts).unwrap_or_else(|| Arc::new(facts));
            let mut source = change(&facts, &status, before.as_ref());
            if source.reads[FAILED] == 0.0 && !null_ttl.is_zero() {
                let lives = point.seconds / null_ttl.as_secs_f32();
                let nulls = before.map_or(0, |before| before.nulls);
                let is_full = shield.store().are_notes_full();
                source.found_absent =
                    new_nulls(nulls, status.nulls, lives, is_full).min(source.reads[LOADED]);
            }
            let origin =
                point.origins.iter_mut().find(|origin| Some(&*origin.name) == facts.origin.as_deref());
            if let Some(origin) = origin {
                origin.ended.add(source.queries);
                self.note_stream(origin, &status);
            }
            point.is_warming |= source.is_warming;
            if activity(&source) > 0.0 {
                point.sources.push(source);
            }
            listed.push(Arc::clone(&facts));
            self.sources.insert(facts.name.clone(), (facts, status));
        }
        point.sources.sort_by(|a, b| activity(b).total_cmp(&activity(a)));
        point.sources.truncate(MOST_SOURCES);
        point.sources.shrink_to_fit();
        listed
    }

    fn read_origins(&mut self, shield: &Shield, point: &mut Point) {
        let mut earlier = std::mem::take(&mut self.origins);
        let origins = shield.origins();
        point.origins.reserve_exact(origins.len());
        for origin in origins {
            let status = origin.status();
            let (known, before) = earlier.remove(origin.name()).unzip();
            let (queries, failures) = before.map_or((0, 0), |before| (before.queries, before.failures));
            let (name, cause) =
                known.map_or_else(|| (origin.name().into(), None), |at| (at.name, at.stream_down));
            let reading = OriginPoint {
                name,
                begun: rise(status.queries, queries),
                failures: rise(status.failures, failures),
                running: status.running as u32,
                queued: status.queued as u32,
                max_concurrency: origin.limits().max_concurrency as u32,
                breaker_open: status.breaker_open,
                ..OriginPoint::default()
            };
            let kept = OriginPoint { stream_down: cause, ..reading.clone() };
            self.origins.insert(origin.name().into(), (kept, status));
            point.origins.push(reading);
        }
    }

    /// An origin's stream is as bad as the worst of its sources'.
    fn note_stream(&mut self, origin: &mut OriginPoint, status: &SourceStatus) {
        let Some(stream) = &status.stream else { return };
        origin.stream_lag_ms = origin.stream_lag_ms.max(stream.lag.map(|lag| lag.as_millis() as u32));
        origin.stream_losses = origin.stream_losses.max(stream.losses as u32);
        let cause = stream.down.as_ref().filter(|_| origin.stream_down.is_none());
        if let (Some(cause), Some((kept, _))) = (cause, self.origins.get_mut(&*origin.name)) {
            // The points of a long outage share one text.
            let cause = words::legible(cause.as_bytes());
            kept.stream_down.take_if(|known| **known != *cause);
            origin.stream_down = Some(Arc::clone(kept.stream_down.get_or_insert_with(|| cause.into())));
        }
    }
}

fn change(facts: &Arc<SourceFacts>, status: &SourceStatus, before: Option<&SourceStatus>) -> SourcePoint {
    let rise_of = |of: &dyn Fn(&SourceStatus) -> u64| rise(of(status), before.map_or(0, of));
    let times =
        before.map_or_else(|| status.load_times.clone(), |at| status.load_times.since(&at.load_times));
    let was_warming = before.map_or(status.warm.loaded > 0, |before| before.warm != status.warm);
    SourcePoint {
        facts: Arc::clone(facts),
        reads: std::array::from_fn(|at| rise_of(&|status| outcomes(&status.reads)[at])),
        found_absent: 0.0,
        queries: Queries { count: times.count() as f32, millis: times.total().as_secs_f32() * 1000.0 },
        hidden_rows: rise_of(&|status| status.gate.as_ref().map_or(0, |gate| gate.hidden_rows)),
        is_warming: status.warm.running || was_warming,
    }
}

/// Estimates how many nulls were remembered, in a time that is `lives` times `null-ttl`. Where they have
/// filled their allowance, there is no telling how many were displaced.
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
    if source.hidden_rows > 0.0 { f32::INFINITY } else { reads + source.queries.count }
}
