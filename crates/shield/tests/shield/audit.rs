//! Comparing resident values with the origin.

use tidewall_shield::KeyState;

use crate::logged::following;
use crate::rig::{Answer, Rig, ms, pass, value};
use crate::script::Fault;

/// How many were audited, and how many of those were stale.
pub fn audits(rig: &Rig) -> (u64, u64) {
    let status = rig.source.status();
    (status.audited, status.audit_stale)
}

#[tokio::test(start_paused = true)]
async fn by_default_one_batch_a_minute_finds_and_repairs_what_the_log_never_had() {
    let (rig, _, _) = following(|plan| plan.script.batch = 100).await;
    rig.script().put(1, "hidden");
    rig.script().rows.remove("2");
    pass(59_000).await;
    assert_eq!((audits(&rig), rig.get(1).await), ((0, 0), value("v")));
    pass(2000).await;
    assert_eq!((audits(&rig), rig.queries()), ((5, 2), 6));
    assert_eq!((rig.get(1).await, rig.get(2).await), (value("hidden"), Answer::Absent));
    assert_eq!(rig.state(3), KeyState::Fresh);
}

#[tokio::test(start_paused = true)]
async fn changes_on_their_way_and_clients_values_raise_no_alarm() {
    let (rig, log, feed) = following(|plan| plan.options.audit = Some(50.0)).await;
    feed.state().delay = ms(30);
    rig.script().delay = ms(20);
    rig.set(4, "mine");
    for round in 0..500 {
        log.commit(&rig, round % 3, format!("v{}", round % 2));
        rig.get(round % 3).await;
        pass(17).await;
    }
    assert!(matches!(audits(&rig), (20.., 0)), "{:?}", audits(&rig));
    assert_eq!(rig.get(4).await, value("mine"));
}

#[tokio::test(start_paused = true)]
async fn half_of_a_sample_is_of_keys_that_changed_lately() {
    let (rig, log, _) = following(|plan| {
        plan.script.fill(5000);
        plan.script.batch = 10;
        plan.options.audit = Some(10.0);
    })
    .await;
    rig.get_together(5..5000).await;
    for id in 0..5 {
        log.commit(&rig, id, "new");
    }
    pass(10).await;
    rig.get_together(0..5).await;
    rig.script().queries.clear();
    pass(1000).await;
    let keys = rig.script().queries[0].keys.clone();
    assert_eq!(keys.len(), 10);
    assert!((0..5).all(|id| keys.contains(&format!("item:{id}"))), "{keys:?}");
}

#[tokio::test(start_paused = true)]
async fn nothing_is_judged_while_the_origin_fails_or_the_stream_is_down_or_if_exempt() {
    let (rig, _, feed) = following(|plan| plan.options.audit = Some(10.0)).await;
    rig.script().put(1, "hidden");
    rig.script().fault = Some(Fault::Error);
    pass(500).await;
    rig.script().fault = None;
    feed.state().is_cut = true;
    pass(5000).await;
    feed.state().is_exempt_from_audit = true;
    feed.state().is_cut = false;
    pass(10_000).await;
    assert_eq!((audits(&rig), rig.get(1).await), ((0, 0), value("v")));
}

#[tokio::test(start_paused = true)]
async fn a_source_with_no_feed_is_audited_only_if_asked_and_a_del_has_time_to_come() {
    let unaudited = Rig::ready(|plan| plan.script.fill(1)).await;
    let rig = Rig::ready(|plan| {
        plan.script.fill(2);
        plan.script.batch = 10;
        plan.options.audit = Some(20.0);
    })
    .await;
    unaudited.get(0).await;
    rig.get_together([0, 1]).await;
    rig.script().put(0, "announced");
    rig.script().put(1, "forgotten");
    pass(900).await;
    rig.del(0);
    pass(70_000).await;
    assert_eq!((audits(&rig), rig.get(1).await), ((1, 1), value("forgotten")));
    assert_eq!(unaudited.queries(), 1);
}

#[tokio::test(start_paused = true)]
async fn rows_that_only_changed_places_are_dropped_but_not_counted() {
    let (rig, log, _) = following(|plan| plan.script.batch = 100).await;
    for id in 0..4 {
        log.commit(&rig, id, r#"[{"n":12,"in":[{"a":1},{"a":2}]},{"n":3},{}]"#);
    }
    pass(10).await;
    rig.get_together(0..4).await;
    let reordered = r#"[{},{"n":3},{"n":12,"in":[{"a":1},{"a":2}]}]"#;
    rig.script().put(1, reordered);
    rig.script().put(2, r#"[{"n":21,"in":[{"a":1},{"a":2}]},{"n":3},{}]"#);
    rig.script().put(3, r#"[{"n":12,"in":[{"a":1},{"a":2}]},{"n":3},{"n":3},{"n":3},{}]"#);
    pass(61_000).await;
    assert_eq!(audits(&rig), (4, 2));
    assert_eq!(rig.get(1).await, value(reordered));
}
