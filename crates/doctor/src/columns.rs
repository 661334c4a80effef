//! Turning the history's points into the report's columns.

use std::collections::HashMap;

use tidewall_store::sizing::MissCause;

use crate::history::{
    Current, GATED, HIT, MemoryUsage, NULL, OUTCOMES, OriginPoint, Point, STALE, SourcePoint, SourceState,
    Timeline,
};
use crate::prefixes::{MAX_SHARES, Share, Shares};
use crate::report::{
    Finding, History, Memory, OriginHistory, Prefix, Report, Series, SourceHistory, SourceSummary,
};
use crate::sizing;

const MAX_PREFIX_SERIES: usize = 7;
const SUMMARY_POINTS: usize = 10;

type Part = fn(&MemoryUsage) -> u64;
const PURPOSES: [(&str, Part); 8] = [
    ("keys without a TTL", |memory| memory.without_ttl),
    ("keys with a TTL", |memory| memory.with_ttl),
    ("index", |memory| memory.index),
    ("sources", |memory| memory.loaded),
    ("nulls and failures", |memory| memory.nulls),
    ("gates", |memory| memory.gates),
    ("clients", |memory| memory.clients),
    ("the doctor", |memory| memory.doctor),
];

pub(crate) fn report(
    timeline: &Timeline,
    current: &Current,
    findings: Vec<Finding>,
    source: Option<&str>,
) -> Report {
    let Some(latest) = timeline.recent.last() else { return Report::default() };
    let prefix = |share: &Share| Prefix {
        prefix: share.name.to_string(),
        bytes: share.amount.bytes as u64,
        keys: share.amount.keys.round() as u64,
        bytes_without_ttl: share.amount.without_ttl as u64,
    };
    let last = &timeline.recent[timeline.recent.len().saturating_sub(SUMMARY_POINTS)..];
    Report {
        now: latest.time,
        findings,
        savings: current.savings,
        sources: current.sources.iter().map(|state| summary(last, state)).collect(),
        recent: history(&timeline.recent, latest, source),
        hour: history(&timeline.hour, latest, source),
        prefixes: latest.shares.partition().into_iter().map(prefix).collect(),
        hot_keys: current.hot_keys.iter().map(|hot| hot.shown.clone()).collect(),
        big_keys: current.big_keys.clone(),
        expiries: current.expiries.clone(),
        sizing: sizing::curve(&timeline.recent),
    }
}

fn column<T>(points: &[Point], of: impl Fn(&Point) -> T) -> Vec<T> {
    points.iter().map(of).collect()
}

fn history(points: &[Point], latest: &Point, source_name: Option<&str>) -> History {
    History {
        times: column(points, |point| point.time),
        seconds: column(points, |point| point.seconds),
        commands_a_second: column(points, |point| point.commands / point.seconds),
        savings: column(points, |point| point.savings),
        memory: memory(points),
        source: source_name.map(|name| source(points, name)),
        origins: latest.origins.iter().map(|latest| origin(points, latest)).collect(),
    }
}

fn memory(points: &[Point]) -> Memory {
    let used = column(points, |point| point.memory.used);
    let purpose = |(name, part): (&str, Part)| Series {
        name: name.into(),
        values: column(points, |point| part(&point.memory)),
    };
    let prefix = |share: &&Share| Series {
        name: share.name.to_string(),
        values: column(points, |point| {
            point.shares.get(&share.name).map_or(0, |share| share.amount.bytes as u64)
        }),
    };
    let by_prefix = peaks(points).partition().iter().take(MAX_PREFIX_SERIES).map(prefix).collect();
    Memory {
        limit: column(points, |point| point.memory.limit),
        by_purpose: with_rest(PURPOSES.map(purpose).into(), "other", &used),
        by_prefix: with_rest(by_prefix, "(everything else)", &used),
        evictions_a_second: column(points, |point| point.evictions / point.seconds),
        used,
    }
}

/// Each prefix at its largest, so that one which came and went is still drawn.
fn peaks(points: &[Point]) -> Shares {
    let mut peaks = HashMap::<&str, &Share>::new();
    for share in points.iter().flat_map(|point| &point.shares.list) {
        let peak = peaks.entry(&share.name).or_insert(share);
        if share.amount.bytes > peak.amount.bytes {
            *peak = share;
        }
    }
    let mut list: Vec<_> = peaks.into_values().cloned().collect();
    list.sort_by(|a, b| b.amount.bytes.total_cmp(&a.amount.bytes).then(a.name.cmp(&b.name)));
    list.truncate(2 * MAX_SHARES);
    Shares { list, cutoff: 0.0 }
}

/// Adds the series that brings the sum to `total`. Parts that come to more are scaled down.
fn with_rest(mut parts: Vec<Series<u64>>, name: &str, total: &[u64]) -> Vec<Series<u64>> {
    let rest = |(index, &total): (usize, &u64)| {
        let sum = |parts: &[Series<u64>]| parts.iter().map(|part| part.values[index]).sum::<u64>();
        let scale = (total as f64 / sum(&parts) as f64).min(1.0);
        for part in &mut parts {
            part.values[index] = (part.values[index] as f64 * scale) as u64;
        }
        total.saturating_sub(sum(&parts))
    };
    let values = total.iter().enumerate().map(rest).collect();
    parts.push(Series { name: name.into(), values });
    parts
}

fn summary(points: &[Point], state: &SourceState) -> SourceSummary {
    let info = &state.info;
    let seconds: f32 = points.iter().map(|point| point.seconds).sum();
    let found: Vec<_> = points.iter().filter_map(|point| point.source(&info.name)).collect();
    let total = |of: &dyn Fn(&SourcePoint) -> f32| found.iter().fold(0.0, |sum, source| sum + of(source));
    let reads: [f32; 8] = std::array::from_fn(|outcome| total(&|source| source.reads[outcome]));
    let all_reads: f32 = reads.iter().sum();
    // Under a lease, a null sends its reader to the database.
    let absences = if info.origin.is_some() { reads[NULL] + reads[GATED] } else { 0.0 };
    SourceSummary {
        name: info.name.clone(),
        reads_a_second: reads.map(|count| count / seconds),
        misses_a_second: std::array::from_fn(|cause| total(&|source| source.misses[cause]) / seconds),
        errors_a_second: total(&SourcePoint::errors) / seconds,
        failed_queries_a_second: total(&|source| source.failed_queries) / seconds,
        hit_ratio: (all_reads > 0.0).then(|| (reads[HIT] + reads[STALE] + absences) / all_reads),
        query_ms_a_second: total(&|source| source.queries.millis) / seconds,
        savings: state.savings,
        last_error: state.last_error.clone(),
    }
}

fn source(points: &[Point], name: &str) -> SourceHistory {
    let found: Vec<_> = points.iter().map(|point| (point.source(name), point.seconds)).collect();
    let rates = |name: &str, of: &dyn Fn(&SourcePoint) -> f32| Series {
        name: name.into(),
        values: found.iter().map(|(source, seconds)| source.map_or(0.0, of) / seconds).collect(),
    };
    let reads = |(outcome, name): (usize, &str)| rates(name, &|source| source.reads[outcome]);
    let misses = |cause: MissCause| rates(cause.name(), &|source| source.misses[cause as usize]);
    SourceHistory {
        reads: OUTCOMES.into_iter().enumerate().map(reads).collect(),
        misses: MissCause::ALL.map(misses).into(),
        dropped_until: points.iter().rfind(|point| point.has_dropped_sources).map(|point| point.time),
        load_ms: found.iter().map(|&(source, _)| source?.queries.mean_millis()).collect(),
    }
}

fn origin(points: &[Point], latest: &OriginPoint) -> OriginHistory {
    let name = latest.name.to_string();
    let max_concurrency = latest.max_concurrency as usize;
    let mut history = OriginHistory { name, max_concurrency, ..Default::default() };
    let absent = OriginPoint::default();
    for point in points {
        let origin = point.origin(&latest.name).unwrap_or(&absent);
        history.queries_a_second.push(origin.begun / point.seconds);
        history.failures_a_second.push(origin.failures / point.seconds);
        history.latency_ms.push(origin.ended.mean_millis());
        // A query's time is known only when it ends.
        let mean = origin.ended.millis / 1000.0 / point.seconds;
        let running = if origin.ended.count > 0.0 { mean } else { origin.running as f32 };
        history.running.push(running.min(origin.max_concurrency as f32));
        history.limit.push(origin.limit as usize);
        history.queued.push(origin.queued.into());
        history.breaker_open.push(origin.breaker_open);
        history.stream_lag_ms.push(origin.stream_lag_ms.map(u64::from));
        history.stream_down.push(origin.stream_down.is_some());
    }
    history
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::history::{FAILED, LOADED, Queries, SHED, SourceInfo};
    use crate::prefixes::{Amount, Sample};

    #[test]
    fn columns_cover_what_came_and_went_and_add_up() {
        let info = Arc::new(SourceInfo { name: "item".into(), ..SourceInfo::default() });
        let mut timeline = Timeline::default();
        for (key, bytes, used) in [("export:1", 900.0, 800), ("cart:1", 50.0, 60)] {
            let mut samples = [Sample::new(key.as_bytes(), Amount { bytes, ..Amount::default() })];
            let memory = MemoryUsage { used, ..MemoryUsage::default() };
            let shares = Shares::of(&mut samples, &Shares::default());
            let source = SourcePoint { info: Arc::clone(&info), reads: [6.0; 8], ..SourcePoint::default() };
            let sources = if used == 60 { vec![source] } else { vec![] };
            timeline.push(Point { seconds: 2.0, memory, shares, sources, ..Point::default() });
        }
        let report = report(&timeline, &Current::default(), vec![], Some("item"));
        let drawn = report.recent.memory.by_prefix.iter().map(|series| (&*series.name, &series.values[..]));
        let expected: [(_, &[u64]); 3] =
            [("export:", &[800, 0]), ("cart:", &[0, 50]), ("(everything else)", &[0, 10])];
        assert_eq!(Vec::from_iter(drawn), expected);
        assert_eq!(report.recent.source.as_ref().unwrap().reads[0].values, [0.0, 3.0]);
        assert_eq!(report.hour.source.as_ref().unwrap().reads[0].values, [1.5]);
        assert_eq!((&report.hour.memory.used[..], &*report.prefixes[0].prefix), (&[800][..], "cart:"));
    }

    fn info(name: String, origin: Option<&str>) -> Arc<SourceInfo> {
        Arc::new(SourceInfo { name, origin: origin.map(Into::into), ..SourceInfo::default() })
    }

    #[test]
    fn each_of_hundreds_of_sources_has_its_own_rates_and_history() {
        let infos: Vec<_> = (0..500).map(|number| info(format!("s{number:03}"), Some("shop"))).collect();
        let mut timeline = Timeline::default();
        for second in 0..30_usize {
            let reading = |(number, info): (usize, &Arc<SourceInfo>)| {
                let mut source = SourcePoint { info: Arc::clone(info), ..SourcePoint::default() };
                source.reads[HIT] = 6.0 * number as f32;
                source.reads[FAILED] = 2.0 * number as f32;
                source
            };
            // Each is idle in every other second.
            let sources = infos.iter().enumerate().filter(|(number, _)| (number + second).is_multiple_of(2));
            timeline.push(Point {
                seconds: 1.0,
                sources: sources.map(reading).collect(),
                ..Point::default()
            });
        }
        let sources = infos.into_iter().map(|info| SourceState { info, ..SourceState::default() }).collect();
        let report = report(&timeline, &Current { sources, ..Current::default() }, vec![], Some("s001"));
        assert_eq!(report.sources.len(), 500);
        for (number, source) in report.sources.iter().enumerate().skip(1) {
            assert_eq!((source.errors_a_second, source.hit_ratio), (number as f32, Some(0.75)));
        }
        assert_eq!(report.hour.source.unwrap().reads[HIT].values, [3.0]);
    }

    #[test]
    fn failed_queries_cost_no_savings_and_a_leases_misses_earn_none() {
        let mut outage = SourcePoint {
            info: info("item".into(), Some("shop")),
            queries: Queries { count: 52.0, millis: 0.0 },
            failed_queries: 50.0,
            ..SourcePoint::default()
        };
        outage.reads[LOADED] = 10.0;
        outage.reads[FAILED] = 50.0;
        outage.reads[SHED] = 5.0;
        let savings = outage.savings();
        assert_eq!((savings.saved(), savings.batched, savings.errors), (8, 8, 55));

        let mut leased = SourcePoint { info: info("page".into(), None), ..SourcePoint::default() };
        for outcome in [HIT, NULL, LOADED, SHED] {
            leased.reads[outcome] = 7.0;
        }
        let savings = leased.savings();
        assert_eq!((savings.saved(), savings.queries, savings.errors), (7, 21, 0));
    }
}
