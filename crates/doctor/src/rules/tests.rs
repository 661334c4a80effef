//! The rules, fed with histories that are made up.

mod errors;
mod sizing;

use std::ops::Range;
use std::sync::Arc;

use super::*;
use crate::expiries::Wave;
use crate::history::{
    GATED, HotKeyDetails, LOADED, MemoryUsage, OriginPoint, Queries, SourceState, Timeline,
};
use crate::prefixes::{Amount, Sample, Shares};
use crate::report::{FINDING_KINDS, HotKey};

const MB: f32 = 1_048_576.0;

/// For each finding that ten minutes give: its kind, its prefix if any, and the seconds in which it is seen.
fn seen(point_at: impl FnMut(u64) -> Point) -> Vec<(String, Range<u64>)> {
    seen_with(&current_of(item()), point_at)
}

fn seen_with(current: &Current, mut point_at: impl FnMut(u64) -> Point) -> Vec<(String, Range<u64>)> {
    let mut timeline = Timeline::default();
    let mut seen = Vec::<(String, Range<u64>)>::new();
    for second in 0..600 {
        timeline.push(Point { time: second * 1000, seconds: 1.0, ..point_at(second) });
        for symptom in apply(&timeline.recent, current) {
            assert!(FINDING_KINDS.contains(&symptom.kind));
            assert!(
                !symptom.message.is_empty() && !symptom.remedy.is_empty() && !symptom.evidence.is_empty()
            );
            let name =
                [symptom.kind.into()].into_iter().chain(symptom.subject.prefix).collect::<Vec<_>>().join(" ");
            match seen.iter_mut().find(|known| known.0 == name) {
                Some(known) => known.1.end = second + 1,
                None => seen.push((name, second..second + 1)),
            }
        }
    }
    seen
}

fn only(name: &str, seconds: Range<u64>) -> Vec<(String, Range<u64>)> {
    vec![(name.into(), seconds)]
}

/// A point whose memory is these keys, with their megabytes. Those under `row:` are a source's.
fn holding<K: AsRef<str>>(keys: impl IntoIterator<Item = (K, f32)>) -> Point {
    let mut memory = MemoryUsage::default();
    let sample = |(key, megabytes): (K, f32)| {
        let bytes = megabytes * MB;
        let is_loaded = key.as_ref().starts_with("row:");
        *(if is_loaded { &mut memory.loaded } else { &mut memory.with_ttl }) += bytes as u64;
        let amount =
            Amount { bytes, keys: 100.0, without_ttl: 0.0, loaded: if is_loaded { bytes } else { 0.0 } };
        Sample::new(key.as_ref().as_bytes(), amount)
    };
    let mut samples: Vec<_> = keys.into_iter().filter(|key| key.1 > 0.0).map(sample).collect();
    memory.used = memory.loaded + memory.with_ttl;
    Point { memory, shares: Shares::of(&mut samples, &Shares::default()), ..Point::default() }
}

fn from(start: u64, second: u64, amount: f32) -> f32 {
    if second >= start { amount } else { 0.0 }
}

#[test]
fn a_spike_is_seen_within_two_seconds_even_at_the_start_and_ends() {
    let spike_at =
        |start| seen(|second| holding([("cart:1", 3.0), ("export:1:csv", from(start, second, 100.0))]));
    assert_eq!(spike_at(1), only("memory-spike export:", 2..31));
    assert_eq!(spike_at(400), only("memory-spike export:", 401..430));
}

#[test]
fn a_spike_that_only_evicts_others_is_traced_below_their_common_prefix() {
    let found = seen(|second| {
        let export = from(100, second, 20.0);
        let point = holding([("app:cart:1", 64.0 - export), ("app:export:1", export)]);
        Point { evictions: 500.0, memory: MemoryUsage { limit: Some(64 << 20), ..point.memory }, ..point }
    });
    assert_eq!(found, only("memory-spike app:export:", 101..130));
}

#[test]
fn under_a_small_limit_a_few_megabytes_are_a_spike_only_once_a_quarter_is_in_use() {
    let beside = |held: f32| {
        seen(|second| {
            let point = holding([("cart:1", held), ("export:1", from(100, second, 5.0))]);
            Point { memory: MemoryUsage { limit: Some(32 << 20), ..point.memory }, ..point }
        })
    };
    assert_eq!(beside(1.0), []);
    assert_eq!(beside(10.0), only("memory-spike export:", 101..130));
}

#[test]
fn a_spike_with_no_one_prefix_is_still_seen() {
    let name = |index: u8| format!("{}{}:1", char::from(b'g' + index / 10), char::from(b'g' + index % 10));
    let found = seen(|second| holding((0..50).map(|prefix| (name(prefix), from(9, second, 1.0)))));
    assert_eq!(found, only("memory-spike (many prefixes)", 10..39));
}

#[test]
fn a_snapshot_a_warm_up_slow_growth_a_refill_and_noise_are_no_spike() {
    assert_eq!(seen(|_| holding([("cart:1", 900.0)])), []);
    assert_eq!(
        seen(|second| Point {
            is_warming: second <= 50,
            ..holding([("row:1", second.min(50) as f32 * 30.0)])
        }),
        []
    );
    assert_eq!(seen(|second| holding([("cart:1", 1000.0 + second as f32 * 2.0)])), []);
    assert_eq!(
        seen(|second| holding([("cart:1", if (100..110).contains(&second) { 0.0 } else { 500.0 })])),
        []
    );
    assert_eq!(
        seen(|second| holding([("cart:1", 50.0), ("blip:1", if second % 7 == 3 { 99.0 } else { 0.0 })])),
        []
    );
    let mut rng = fastrand::Rng::with_seed(5);
    let found = seen(|second| {
        let samples = if second == 0 { 4096 } else { 1024 };
        let share = (0..samples).filter(|_| rng.f32() < 0.2).count() as f32 / samples as f32;
        Point {
            evictions: 500.0,
            ..holding([("cart:1", 8000.0 * share), ("page:1", 8000.0 * (1.0 - share))])
        }
    });
    assert_eq!(found, []);
}

#[test]
fn a_warm_up_does_not_hide_a_spike_in_other_keys() {
    let keys = |second: u64| [("row:1", second.min(50) as f32), ("export:1", from(20, second, 40.0))];
    assert_eq!(
        seen(|second| Point { is_warming: second <= 50, ..holding(keys(second)) }),
        only("memory-spike export:", 21..50)
    );
}

fn with_origin(origin: OriginPoint) -> Point {
    Point { origins: vec![OriginPoint { name: "shop".into(), ..origin }], ..Point::default() }
}

fn item() -> SourceInfo {
    SourceInfo { name: "item".into(), origin: Some("shop".into()), ..SourceInfo::default() }
}

fn current_of(info: SourceInfo) -> Current {
    Current {
        sources: vec![SourceState { info: Arc::new(info), ..SourceState::default() }],
        ..Current::default()
    }
}

fn with_source(source: SourcePoint) -> Point {
    let info = Arc::new(item());
    Point { sources: vec![SourcePoint { info, ..source }], ..with_origin(OriginPoint::default()) }
}

fn loading(count: f32, each_ms: f32) -> Point {
    with_source(SourcePoint { queries: Queries { count, millis: count * each_ms }, ..SourcePoint::default() })
}

#[test]
fn a_sources_open_breaker_is_a_finding_of_its_own_only_while_the_origins_is_closed() {
    let point = |second| {
        let breaker_open = (10..20).contains(&second);
        with_source(SourcePoint { breaker_open, failed_queries: 1.0, ..SourcePoint::default() })
    };
    assert_eq!(seen(point), only("breaker-open", 10..20));
    let mut both = point(10);
    both.origins[0].breaker_open = true;
    let sources: Vec<_> =
        apply(&[both], &current_of(item())).into_iter().map(|symptom| symptom.subject.source).collect();
    assert_eq!(sources, [None]);
}

#[test]
fn a_source_is_slow_by_its_own_baseline_until_that_catches_up() {
    let found = seen(|second| loading(10.0, 2.0 + from(300, second, 60.0)));
    assert_eq!(found, only("slow-source", 302..451));
    assert_eq!(seen(|_| loading(10.0, 800.0)), []);
    assert_eq!(seen(|second| loading(10.0, 0.2 + from(300, second, 5.0))), []);
    assert_eq!(seen(|second| loading(10.0, if second % 50 < 48 { 2.0 } else { 900.0 })), []);
    assert_eq!(seen(|second| loading(1.0, 2.0 + from(5, second, 60.0))), []);
}

#[test]
fn absent_keys_are_a_flood_when_they_are_most_reads_or_most_loads() {
    let reading = |hit, gated, loaded, found_absent| {
        seen(|second| {
            let mut source =
                SourcePoint { found_absent: from(595, second, found_absent), ..SourcePoint::default() };
            source.reads[0] = hit;
            source.reads[GATED] = from(595, second, gated);
            source.reads[LOADED] = loaded;
            with_source(source)
        })
        .len()
    };
    assert_eq!([reading(100.0, 900.0, 0.0, 0.0), reading(50_000.0, 0.0, 300.0, 250.0)], [1, 1]);
    assert_eq!(
        [reading(9000.0, 900.0, 0.0, 0.0), reading(0.0, 0.0, 3000.0, 250.0), reading(0.0, 50.0, 0.0, 0.0)],
        [0; 3]
    );
}

#[test]
fn misses_are_a_flood_only_while_they_are_new_and_nothing_is_stored() {
    let missing = |writes| {
        seen(|second| Point { hits: 500.0, misses: from(300, second, 8000.0), writes, ..Point::default() })
    };
    assert_eq!(missing(0.0), only("absent-flood", 300..378));
    assert_eq!(missing(7000.0), []);
}

#[test]
fn a_wave_is_reported_only_if_it_stands_still() {
    let ahead = |time| Point {
        wave: Some(Box::new(Wave { time, keys: 9e3, ..Wave::default() })),
        ..Point::default()
    };
    assert_eq!(
        seen(|second| if (9..60).contains(&second) { ahead(60_000) } else { Point::default() }),
        only("expiry-wave", 14..60)
    );
    assert_eq!(seen(|second| ahead(second * 1000 + 60_000)), []);
    assert_eq!(seen(|second| ahead(second * 500 + 60_000)), []);
}

#[test]
fn a_stream_may_stumble_but_not_stay_down_or_behind() {
    let down = |during: Range<u64>, stream_losses| {
        let stream_down = |second| during.contains(&second).then(|| "refused".into());
        seen(|second| {
            with_origin(OriginPoint {
                stream_down: stream_down(second),
                stream_losses,
                ..OriginPoint::default()
            })
        })
    };
    assert_eq!((down(0..8, 0), down(50..52, 1)), (vec![], vec![]));
    assert_eq!((down(0..20, 0), down(50..60, 1)), (only("stream-lost", 9..20), only("stream-lost", 52..60)));
    let behind = |during: Range<u64>| {
        let lag = |second| Some(if during.contains(&second) { 4000 } else { 300 });
        seen(|second| with_origin(OriginPoint { stream_lag_ms: lag(second), ..OriginPoint::default() }))
    };
    assert_eq!((behind(50..52), behind(50..60)), (vec![], only("stream-lag", 52..60)));
}

fn block_for(name: &[u8], change: fn(&mut HotKeyDetails)) -> Option<Option<String>> {
    let shown = HotKey { key: String::new(), db: 0, requests_a_second: 900.0, source: None };
    let mut hot = HotKeyDetails {
        shown,
        name: name.into(),
        is_whole: true,
        share: 0.5,
        is_cached_value: true,
        expires_in_ms: None,
    };
    change(&mut hot);
    let current = Current { hot_keys: vec![hot], ..Current::default() };
    apply(&[Point { seconds: 1.0, hits: 2000.0, ..Point::default() }], &current)
        .pop()
        .map(|symptom| symptom.config)
}

#[test]
fn a_hot_key_comes_with_a_source_unless_it_needs_none() {
    let block = block_for(b"shop:item:42", |hot| hot.shown.db = 3).flatten().unwrap();
    assert_eq!(block, "[sources.hot_shop_item]\nkey = \"shop:item:{id:int}\"\ndb = 3\nlease = \"1s\"\n");
    assert!(
        block_for(b"long", |hot| hot.is_whole = false).flatten().unwrap().contains("\"long{rest:rest}\"")
    );
    assert_eq!(block_for(b"\xff", |_| ()), Some(None));
    assert_eq!(block_for(b"k", |hot| hot.shown.source = Some("pages".into())), None);
    assert_eq!(block_for(b"k", |hot| hot.is_cached_value = false), None);
    assert_eq!(block_for(b"k", |hot| hot.share = 0.01), None);
    assert_eq!(block_for(b"k", |hot| hot.shown.requests_a_second = 50.0), None);
    assert_eq!(block_for(b"k", |hot| hot.shown.requests_a_second = 50_000.0), None);
}
