//! Turning the history's points into the picture's columns.

use std::collections::HashMap;

use super::history::{Held, MOST_SOURCES, OUTCOMES, OriginPoint, Past, Point, Present, SourceFacts};
use super::picture::{Finding, History, Memory, OriginHistory, Picture, Prefix, Series, SourceHistory};
use super::prefixes::{MOST_SHARES, Share, Shares};

const MOST_PREFIXES_DRAWN: usize = 7;

type Part = fn(&Held) -> u64;
const PURPOSES: [(&str, Part); 7] = [
    ("keys without a TTL", |held| held.lasting),
    ("keys with a TTL", |held| held.expiring),
    ("index", |held| held.index),
    ("sources", |held| held.loaded),
    ("remembered nulls", |held| held.notes),
    ("gates", |held| held.gates),
    ("clients", |held| held.clients),
];

pub(super) fn picture(past: &Past, present: &Present, findings: Vec<Finding>) -> Picture {
    let Some(latest) = past.recent.last() else { return Picture::default() };
    let prefix = |share: &Share| Prefix {
        prefix: share.name.to_string(),
        bytes: share.amount.bytes as u64,
        keys: share.amount.keys.round() as u64,
        bytes_without_ttl: share.amount.lasting as u64,
    };
    Picture {
        now: latest.at,
        findings,
        recent: history(&past.recent, latest, present),
        hour: history(&past.hour, latest, present),
        prefixes: latest.shares.partition().into_iter().map(prefix).collect(),
        hot_keys: present.hot_keys.iter().map(|hot| hot.shown.clone()).collect(),
        big_keys: present.big_keys.clone(),
        expiries: present.expiries.clone(),
    }
}

fn column<T>(points: &[Point], of: impl Fn(&Point) -> T) -> Vec<T> {
    points.iter().map(of).collect()
}

fn history(points: &[Point], latest: &Point, present: &Present) -> History {
    let mut sources = present.sources.clone();
    if sources.len() > MOST_SOURCES {
        sources
            .sort_by_cached_key(|facts| points.iter().filter(|at| at.source(&facts.name).is_none()).count());
        sources.truncate(MOST_SOURCES);
        sources.sort_by(|a, b| a.name.cmp(&b.name));
    }
    History {
        times: column(points, |point| point.at),
        commands_a_second: column(points, |point| point.commands / point.seconds),
        memory: memory(points),
        sources: sources.iter().map(|facts| source(points, facts)).collect(),
        origins: latest.origins.iter().map(|latest| origin(points, latest)).collect(),
    }
}

fn memory(points: &[Point]) -> Memory {
    let used = column(points, |point| point.held.used);
    let purpose = |(name, part): (&str, Part)| Series {
        name: name.into(),
        values: column(points, |at| part(&at.held)),
    };
    let prefix = |share: &&Share| Series {
        name: share.name.to_string(),
        values: column(points, |point| point.shares.get(&share.name).map_or(0, |at| at.amount.bytes as u64)),
    };
    let by_prefix = peaks(points).partition().iter().take(MOST_PREFIXES_DRAWN).map(prefix).collect();
    Memory {
        limit: column(points, |point| point.held.limit),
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
    list.truncate(2 * MOST_SHARES);
    Shares { list, cutoff: 0.0 }
}

/// Adds the series that brings the sum to `total`. Parts that come to more are scaled down.
fn with_rest(mut parts: Vec<Series<u64>>, name: &str, total: &[u64]) -> Vec<Series<u64>> {
    let rest = |(at, &total): (usize, &u64)| {
        let sum = |parts: &[Series<u64>]| parts.iter().map(|part| part.values[at]).sum::<u64>();
        let scale = (total as f64 / sum(&parts) as f64).min(1.0);
        parts.iter_mut().for_each(|part| part.values[at] = (part.values[at] as f64 * scale) as u64);
        total.saturating_sub(sum(&parts))
    };
    let values = total.iter().enumerate().map(rest).collect();
    parts.push(Series { name: name.into(), values });
    parts
}

fn source(points: &[Point], facts: &SourceFacts) -> SourceHistory {
    let found: Vec<_> = points.iter().map(|point| (point.source(&facts.name), point.seconds)).collect();
    let reads = |(outcome, name): (usize, &&str)| Series {
        name: name.to_string(),
        values: found.iter().map(|(at, seconds)| at.map_or(0.0, |at| at.reads[outcome] / seconds)).collect(),
    };
    SourceHistory {
        name: facts.name.clone(),
        origin: facts.origin.clone(),
        reads: OUTCOMES.iter().enumerate().map(reads).collect(),
        load_ms: found.iter().map(|&(at, _)| at?.queries.mean_millis()).collect(),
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

    use super::super::history::SourcePoint;
    use super::super::prefixes::{Amount, Sample};
    use super::*;

    #[test]
    fn columns_cover_what_came_and_went_and_add_up() {
        let facts = Arc::new(SourceFacts { name: "item".into(), ..SourceFacts::default() });
        let mut past = Past::default();
        for (key, bytes, used) in [("export:1", 900.0, 800), ("cart:1", 50.0, 60)] {
            let mut samples = [Sample::new(key.as_bytes(), Amount { bytes, ..Amount::default() })];
            let held = Held { used, ..Held::default() };
            let shares = Shares::of(&mut samples, &Shares::default());
            let source = SourcePoint { facts: Arc::clone(&facts), reads: [6.0; 8], ..SourcePoint::default() };
            let sources = if used == 60 { vec![source] } else { vec![] };
            past.push(Point { seconds: 2.0, held, shares, sources, ..Point::default() });
        }
        let picture = picture(&past, &Present { sources: vec![facts], ..Present::default() }, vec![]);
        let drawn = picture.recent.memory.by_prefix.iter().map(|series| (&*series.name, &series.values[..]));
        let expected: [(_, &[u64]); 3] =
            [("export:", &[800, 0]), ("cart:", &[0, 50]), ("(everything else)", &[0, 10])];
        assert_eq!(Vec::from_iter(drawn), expected);
        assert_eq!(picture.recent.sources[0].reads[0].values, [0.0, 3.0]);
        assert_eq!(picture.hour.sources[0].reads[0].values, [1.5]);
        assert_eq!((&picture.hour.memory.used[..], &*picture.prefixes[0].prefix), (&[800][..], "cart:"));
    }
}
