//! Turning the history's points into the report's columns.

use std::collections::HashMap;

use crate::history::{Current, MAX_SOURCES, MemoryUsage, OUTCOMES, OriginPoint, Point, SourceInfo, Timeline};
use crate::prefixes::{MAX_SHARES, Share, Shares};
use crate::report::{Finding, History, Memory, OriginHistory, Prefix, Report, Series, SourceHistory};

const MAX_PREFIX_SERIES: usize = 7;

type Part = fn(&MemoryUsage) -> u64;
const PURPOSES: [(&str, Part); 7] = [
    ("keys without a TTL", |memory| memory.without_ttl),
    ("keys with a TTL", |memory| memory.with_ttl),
    ("index", |memory| memory.index),
    ("sources", |memory| memory.loaded),
    ("remembered nulls", |memory| memory.nulls),
    ("gates", |memory| memory.gates),
    ("clients", |memory| memory.clients),
];

pub(crate) fn report(timeline: &Timeline, current: &Current, findings: Vec<Finding>) -> Report {
    let Some(latest) = timeline.recent.last() else { return Report::default() };
    let prefix = |share: &Share| Prefix {
        prefix: share.name.to_string(),
        bytes: share.amount.bytes as u64,
        keys: share.amount.keys.round() as u64,
        bytes_without_ttl: share.amount.without_ttl as u64,
    };
    Report {
        now: latest.time,
        findings,
        recent: history(&timeline.recent, latest, current),
        hour: history(&timeline.hour, latest, current),
        prefixes: latest.shares.partition().into_iter().map(prefix).collect(),
        hot_keys: current.hot_keys.iter().map(|hot| hot.shown.clone()).collect(),
        big_keys: current.big_keys.clone(),
        expiries: current.expiries.clone(),
    }
}

fn column<T>(points: &[Point], of: impl Fn(&Point) -> T) -> Vec<T> {
    points.iter().map(of).collect()
}

fn history(points: &[Point], latest: &Point, current: &Current) -> History {
    let mut sources = current.sources.clone();
    if sources.len() > MAX_SOURCES {
        sources.sort_by_cached_key(|info| {
            points.iter().filter(|point| point.source(&info.name).is_none()).count()
        });
        sources.truncate(MAX_SOURCES);
        sources.sort_by(|a, b| a.name.cmp(&b.name));
    }
    History {
        times: column(points, |point| point.time),
        commands_a_second: column(points, |point| point.commands / point.seconds),
        memory: memory(points),
        sources: sources.iter().map(|info| source(points, info)).collect(),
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

fn source(points: &[Point], info: &SourceInfo) -> SourceHistory {
    let found: Vec<_> = points.iter().map(|point| (point.source(&info.name), point.seconds)).collect();
    let reads = |(outcome, name): (usize, &&str)| Series {
        name: name.to_string(),
        values: found
            .iter()
            .map(|(source, seconds)| source.map_or(0.0, |source| source.reads[outcome] / seconds))
            .collect(),
    };
    SourceHistory {
        name: info.name.clone(),
        origin: info.origin.clone(),
        reads: OUTCOMES.iter().enumerate().map(reads).collect(),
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
    use crate::history::SourcePoint;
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
        let report = report(&timeline, &Current { sources: vec![info], ..Current::default() }, vec![]);
        let drawn = report.recent.memory.by_prefix.iter().map(|series| (&*series.name, &series.values[..]));
        let expected: [(_, &[u64]); 3] =
            [("export:", &[800, 0]), ("cart:", &[0, 50]), ("(everything else)", &[0, 10])];
        assert_eq!(Vec::from_iter(drawn), expected);
        assert_eq!(report.recent.sources[0].reads[0].values, [0.0, 3.0]);
        assert_eq!(report.hour.sources[0].reads[0].values, [1.5]);
        assert_eq!((&report.hour.memory.used[..], &*report.prefixes[0].prefix), (&[800][..], "cart:"));
    }
}
