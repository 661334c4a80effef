//! How long values, nulls and stale copies are served.

use std::time::Duration;

use tidewall_shield::KeyState;

use crate::rig::{Answer, Rig, answers, item, ms, pass, timed, value};
use crate::script::Fault;

#[tokio::test(start_paused = true)]
async fn a_value_is_served_for_its_ttl() {
    let rig = Rig::start(|plan| plan.options.ttl = Some(ms(1000)));
    rig.script().put(1, "old");
    rig.get(1).await;
    rig.script().put(1, "new");
    pass(999).await;
    assert_eq!(rig.get(1).await, value("old"));
    pass(2).await;
    assert_eq!(rig.get(1).await, value("new"));
}

#[tokio::test(start_paused = true)]
async fn a_value_may_never_expire() {
    for ttl in [None, Some(Duration::MAX)] {
        let rig = Rig::start(|plan| (plan.options.ttl, plan.options.refresh_ahead) = (ttl, true));
        rig.script().fill(1);
        rig.get(0).await;
        pass(365 * 24 * 3_600_000).await;
        assert_eq!((rig.get(0).await, rig.queries()), (value("v"), 1));
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_value_is_not_a_missing_row() {
    let rig = Rig::start(|plan| plan.script.put(1, ""));
    assert_eq!((rig.get(1).await, rig.get(1).await, rig.queries()), (value(""), value(""), 1));
}

#[tokio::test(start_paused = true)]
async fn jitter_shortens_ttls_evenly() {
    fastrand::seed(1);
    let rig = Rig::start(|plan| (plan.options.ttl, plan.options.jitter) = (Some(ms(100_000)), 0.4));
    rig.script().fill(1000);
    rig.get_together(0..1000).await;
    let mut quarters = [0; 4];
    for id in 0..1000 {
        let left = rig.source.explain(&item(id)).expires_in.unwrap();
        assert!((ms(60_000)..=ms(100_000)).contains(&left), "{left:?}");
        quarters[(left.as_secs() as usize / 10 - 6).min(3)] += 1;
    }
    assert!(quarters.iter().all(|keys| (190..310).contains(keys)), "{quarters:?}");
}

#[tokio::test(start_paused = true)]
async fn absence_is_remembered_for_null_ttl() {
    let rig = Rig::start(|plan| plan.options.null_ttl = ms(1000));
    assert_eq!(rig.get(0).await, Answer::Absent);
    rig.script().fill(1);
    pass(999).await;
    assert_eq!((rig.get(0).await, rig.queries(), rig.source.status().keys), (Answer::Absent, 1, 0));
    pass(2).await;
    assert_eq!(rig.get(0).await, value("v"));
}

#[tokio::test(start_paused = true)]
async fn a_null_ttl_of_zero_remembers_nothing() {
    let rig = Rig::start(|plan| plan.options.null_ttl = ms(0));
    assert_eq!((rig.get(0).await, rig.get(0).await, rig.queries()), (Answer::Absent, Answer::Absent, 2));
}

#[tokio::test(start_paused = true)]
async fn nulls_never_displace_values() {
    let rig = Rig::start(|plan| (plan.memory, plan.script.batch) = (Some(4 << 20), 500));
    for id in 0..2000 {
        rig.script().put(id, vec![0; 1000]);
    }
    for first in (0..30_000).step_by(500) {
        rig.get_together(first..first + 500).await;
    }
    let status = rig.source.status();
    assert_eq!((status.keys, rig.evicted()), (2000, 0));
    assert!((1..10_000).contains(&status.nulls), "{status:?}");
}

/// Key 1 has just expired as `old`, and its row now says `new`.
async fn expired(while_revalidating: u64, if_error: u64) -> Rig {
    let rig = Rig::start(|plan| {
        plan.options.ttl = Some(ms(1000));
        plan.limits.max_concurrency = 1;
        plan.options.stale_while_revalidate = ms(while_revalidating);
        plan.options.stale_if_error = ms(if_error);
        plan.script.put(1, "old");
    });
    rig.get(1).await;
    rig.script().put(1, "new");
    pass(1001).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn a_stale_copy_is_served_at_once_while_one_refresh_runs() {
    let rig = expired(5000, 0).await;
    rig.script().delay = ms(300);
    assert_eq!(timed(answers((0..100).map(|_| rig.ask(1)))).await, (vec![value("old"); 100], ms(0)));
    pass(301).await;
    assert_eq!((rig.get(1).await, rig.queries()), (value("new"), 2));
}

#[tokio::test(start_paused = true)]
async fn past_stale_while_revalidate_the_caller_waits() {
    let rig = expired(500, 60_000).await;
    pass(500).await;
    assert_eq!(rig.get(1).await, value("new"));
}

#[tokio::test(start_paused = true)]
async fn a_failing_refresh_is_tried_once_a_second() {
    let rig = expired(5000, 0).await;
    rig.script().fault = Some(Fault::Error);
    for _ in 0..250 {
        assert_eq!(rig.get(1).await, value("old"));
        pass(10).await;
    }
    assert_eq!(rig.queries(), 1 + 3);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_finds_no_row_removes_the_stale_copy() {
    let rig = expired(5000, 5000).await;
    rig.script().rows.clear();
    assert_eq!(rig.get(1).await, value("old"));
    pass(1).await;
    assert_eq!((rig.get(1).await, rig.source.status().stale_copies), (Answer::Absent, 0));
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_covers_failures_within_its_window_only() {
    let rig = expired(0, 3000).await;
    rig.script().fault = Some(Fault::Error);
    assert_eq!((rig.get(1).await, rig.get(1).await, rig.queries()), (value("old"), value("old"), 2));
    pass(2990).await;
    assert_eq!(rig.get(1).await, value("old"));
    pass(20).await;
    assert_eq!(rig.get(1).await, Answer::Down);
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_covers_a_timeout_and_a_shed_read() {
    let rig = expired(0, 60_000).await;
    rig.script().fault = Some(Fault::Hang);
    assert_eq!(timed(rig.get(1)).await, (value("old"), ms(2000)));
    pass(1500).await;
    assert_eq!(answers([rig.ask(1), rig.ask(2)]).await, [value("old"), Answer::Busy]);
    assert_eq!(rig.queries(), 2);
}

#[tokio::test(start_paused = true)]
async fn upkeep_reclaims_a_stale_copy_after_its_longer_window() {
    let rig = expired(1000, 3000).await;
    for (wait, copies, state) in [(2990, 1, KeyState::Stale), (1000, 0, KeyState::Absent)] {
        pass(wait).await;
        rig.shield.store().maintain(|| rig.shield.now());
        assert_eq!((rig.source.status().stale_copies, rig.state(1)), (copies, state));
    }
}
