//! The rules about errors and flushes, and advice that depends on settings.

use tidewall_shield::{Flush, FlushCause, TracedTable, Tracing};
use tidewall_store::Policy;

use super::*;
use crate::history::{FAILED, HIT, SHED, STALE, SharedLink};

const FULL: &str = "OOM command not allowed when used memory > 'maxmemory'.";

fn reading(outcome: usize, count: f32) -> SourcePoint {
    let mut source = SourcePoint::default();
    source.reads[outcome] = count;
    source
}

#[track_caller]
fn the_symptom(point: Point, current: &Current) -> Symptom {
    let mut symptoms = apply(&[Point { seconds: 1.0, ..point }], current);
    assert_eq!(symptoms.len(), 1, "{symptoms:?}");
    symptoms.remove(0)
}

#[test]
fn reads_are_failing_exactly_while_one_gets_an_error() {
    let during = |outcome| {
        seen(|second| with_source(reading(if (50..60).contains(&second) { outcome } else { HIT }, 1.0)))
    };
    assert_eq!(during(FAILED), only("failing-reads", 50..60));
    assert_eq!(during(SHED), only("failing-reads", 50..60));
    assert_eq!(during(STALE), []);
    let leased = current_of(SourceInfo { origin: None, ..item() });
    assert_eq!(seen_with(&leased, |_| with_source(reading(SHED, 9.0))), []);
}

#[test]
fn failing_reads_give_the_clients_error_and_the_limit_that_holds_them_back() {
    let mut current = current_of(item());
    current.sources[0].failed_read = Some("ORIGINDOWN token".into());
    current.sources[0].shed_read = Some("ORIGINBUSY queue".into());
    let failed = the_symptom(with_source(reading(FAILED, 600.0)), &current);
    assert_eq!(failed.message, "Source `item` gave errors to 600 of 600 reads within 1 s.");
    assert_eq!(failed.cause.as_deref(), Some("ORIGINDOWN token"));

    for (limit, running, max_rate, words) in [
        (16, 16, None, "`max-concurrency` from 16"),
        (16, 1, Some(50.0), "`max-rate` from 50"),
        (4, 4, None, "its limit was lowered"),
    ] {
        let origin = OriginPoint { limit, running, max_rate, max_concurrency: 16, ..OriginPoint::default() };
        let point = Point { origins: with_origin(origin).origins, ..with_source(reading(SHED, 5.0)) };
        let shed = the_symptom(point, &current);
        assert!(shed.remedy.contains(words) && shed.cause.as_deref() == Some("ORIGINBUSY queue"), "{shed:?}");
    }
}

#[test]
fn no_remedy_advises_what_is_set() {
    let remedies = |info, max_rate| {
        let current = current_of(info);
        let mut timeline = Timeline::default();
        for second in 0..60 {
            let mut source = SourcePoint {
                queries: Queries { count: 10.0, millis: 10.0 + from(50, second, 900.0) },
                found_absent: 900.0,
                hidden_rows: 1.0,
                audit_stale: 1.0,
                ..reading(FAILED, 1.0)
            };
            source.reads[LOADED] = 900.0;
            let mut point = Point { seconds: 1.0, ..with_source(source) };
            point.origins[0].max_rate = max_rate;
            timeline.push(point);
        }
        let symptoms = apply(&timeline.recent, &current);
        assert_eq!(symptoms.len(), 5, "{symptoms:?}");
        String::from_iter(symptoms.into_iter().map(|symptom| symptom.remedy))
    };
    let bare = remedies(item(), None);
    let protected = SourceInfo {
        has_gate: true,
        is_followed: true,
        has_stale_if_error: true,
        has_stale_while_revalidate: true,
        ..item()
    };
    let protected = remedies(protected, Some(100.0));
    for setting in ["bloom", "follow-changes", "stale-if-error", "stale-while-revalidate", "max-rate"] {
        assert!(bare.contains(setting) && !protected.contains(setting), "{setting}: {protected}");
    }
}

#[test]
fn a_breaker_that_is_left_open_for_want_of_readers_is_no_longer_a_finding() {
    let found = seen(|second| {
        let mut point = with_source(reading(STALE, if second < 20 { 9.0 } else { 0.0 }));
        point.origins[0].breaker_open = second >= 10;
        point
    });
    assert_eq!(found, only("breaker-open", 10..24));
}

#[test]
fn a_scan_is_failing_while_its_source_waits_for_one() {
    let mut current = current_of(item());
    assert_eq!(seen_with(&current, |_| Point::default()), []);
    current.sources[0].failed_scan = Some("no such file".into());
    assert_eq!(seen_with(&current, |_| Point::default()), only("failing-scan", 0..600));
}

fn flushing(flushes: f32, flush: &Flush) -> Point {
    let last_flush = (flushes > 0.0).then(|| Arc::new(flush.clone()));
    with_source(SourcePoint { flushes, last_flush, ..SourcePoint::default() })
}

#[test]
fn flushes_are_frequent_at_six_a_minute_and_until_they_stop() {
    let current = current_of(SourceInfo { is_followed: true, ..item() });
    let flush = Flush::new(FlushCause::Truncate);
    let every = |period: u64| {
        seen_with(&current, |second| {
            flushing(f32::from(second <= 300 && second.is_multiple_of(period)), &flush)
        })
    };
    assert_eq!((every(5), every(12)), (only("frequent-flushes", 25..310), vec![]));
}

#[test]
fn frequent_flushes_give_the_commonest_table_its_cause_and_its_mend() {
    let mut current = current_of(SourceInfo { is_followed: true, ..item() });
    let mend = Some("ALTER TABLE `tags` ADD INDEX (`id`)".into());
    current.sources[0].tables =
        vec![TracedTable::new("tags", Tracing::WholeSource { reason: "no index".into(), mend })];
    let points = [
        flushing(200.0, &Flush::new(FlushCause::Untraced).of_table("tags")),
        flushing(1.0, &Flush::new(FlushCause::Schema).of_table("items")),
    ];
    let symptom = apply(&points.map(|point| Point { seconds: 1.0, ..point }), &current).remove(0);
    assert_eq!(symptom.message, "Source `item` was emptied 201 times within 2 s by changes to `tags`.");
    assert_eq!(symptom.cause.as_deref(), Some("untraced: no index"));
    assert_eq!(symptom.remedy, "Run `` ALTER TABLE `tags` ADD INDEX (`id`) ``");
}

fn refusing(code: &'static str, text: &str, mut current: Current) -> Symptom {
    current.last_errors.insert(code, text.into());
    let symptom = the_symptom(Point { errors: vec![(code, 3.0)], ..Point::default() }, &current);
    assert_eq!(symptom.cause.as_deref(), Some(text));
    symptom
}

#[test]
fn refusals_are_told_apart_and_the_remedy_fits_the_policy() {
    let kind = |code, text| refusing(code, text, Current::default()).kind;
    assert_eq!([kind("OOM", FULL), kind("MISCONF", "MISCONF disk")], ["refused-writes"; 2]);
    assert_eq!(
        [kind("OOM", "OOM a reply does not fit"), kind("BUSY", "BUSY script")],
        ["refused-requests"; 2]
    );
    let advises_eviction = |policy| {
        refusing("OOM", FULL, Current { policy, ..Current::default() }).remedy.contains("allkeys-lru")
    };
    assert_eq!([Policy::NoEviction, Policy::AllKeysLru].map(advises_eviction), [true, false]);
}

#[test]
fn refusals_last_as_long_as_their_errors() {
    let current = Current { last_errors: [("OOM", FULL.into())].into(), ..Current::default() };
    let errors = |second| if (5..9).contains(&second) { vec![("OOM", 1.0)] } else { vec![] };
    assert_eq!(
        seen_with(&current, |second| Point { errors: errors(second), ..Point::default() }),
        only("refused-writes", 5..9)
    );
    assert_eq!(
        seen(|second| Point { rejections: f32::from(second == 7), ..Point::default() }),
        only("refused-clients", 7..8)
    );
}

#[test]
fn the_shared_redis_may_stumble_unless_a_client_notices() {
    let down = |during: Range<u64>, was_lost| {
        let link = SharedLink { down: Some("refused".into()), was_lost, unsent_keys: 0 };
        let current = Current { shared: Some(link), ..Current::default() };
        seen_with(&current, |second| Point { is_shared_down: during.contains(&second), ..Point::default() })
    };
    assert_eq!((down(0..8, false), down(50..52, true)), (vec![], vec![]));
    assert_eq!(down(0..20, false), only("shared-down", 9..20));
    assert_eq!(down(50..60, true), only("shared-down", 52..60));
    let linked = Current { shared: Some(SharedLink::default()), ..Current::default() };
    assert_eq!(refusing("BACKENDDOWN", "BACKENDDOWN one shard", linked).kind, "shared-down");
}
