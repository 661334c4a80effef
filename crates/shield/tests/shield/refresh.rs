//! Reloading keys before they expire, and on a schedule.

use crate::rig::{Answer, Rig, ms, pass, timed, value};
use crate::script::Fault;

async fn with_key_of_one_second(refresh_ahead: bool) -> Rig {
    let rig = Rig::start(|plan| {
        plan.options.ttl = Some(ms(1000));
        plan.options.refresh_ahead = refresh_ahead;
        plan.script.delay = ms(100);
        plan.script.fill(2);
    });
    rig.get_together(0..2).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn only_a_read_in_the_last_quarter_refreshes_ahead() {
    for (refresh_ahead, age, loads) in [(true, 740, 1), (true, 760, 2), (false, 760, 1)] {
        let rig = with_key_of_one_second(refresh_ahead).await;
        pass(age).await;
        for _ in 0..5 {
            assert_eq!(timed(rig.get(0)).await, (value("v"), ms(0)));
        }
        pass(5000).await;
        assert_eq!(rig.script().loads_of("item:0"), loads);
        assert_eq!(rig.script().loads_of("item:1"), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_never_makes_its_readers_wait() {
    let rig = with_key_of_one_second(true).await;
    for _ in 0..500 {
        assert_eq!(timed(rig.get(0)).await, (value("v"), ms(0)));
        pass(10).await;
    }
    assert_eq!(rig.script().loads_of("item:0"), 6);
}

#[tokio::test(start_paused = true)]
async fn a_failed_refresh_keeps_the_value_to_its_ttl() {
    let rig = with_key_of_one_second(true).await;
    rig.script().fault = Some(Fault::Error);
    pass(760).await;
    for _ in 0..24 {
        assert_eq!(rig.get(0).await, value("v"));
        pass(10).await;
    }
    assert_eq!(rig.script().loads_of("item:0"), 2);
}

/// Returns just before the first pass, with no query on record.
async fn scheduled(keys: usize, batch: usize, period: u64) -> Rig {
    let rig = Rig::start(|plan| {
        plan.options.ttl = None;
        plan.options.refresh_every = Some(ms(period));
        plan.script.batch = batch;
        plan.script.fill(keys);
    });
    pass(1).await;
    rig.get_together(0..keys).await;
    rig.script().queries.clear();
    rig.script().starts.clear();
    pass(period - 2).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_pass_is_spread_and_batched() {
    let rig = scheduled(2000, 200, 10_000).await;
    pass(10_000).await;
    let script = rig.script();
    let mut keys: Vec<_> = script.queries.iter().flat_map(|query| &query.keys).collect();
    assert_eq!(keys.len(), 2000);
    keys.sort();
    keys.dedup();
    assert_eq!(keys.len(), 2000);
    assert!(script.queries.len() <= 21, "{}", script.queries.len());
    assert!(script.most_starts_within(ms(1000)) <= 3);
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_pass_keeps_its_period_though_queries_are_slow() {
    let rig = scheduled(400, 1, 20_000).await;
    rig.script().delay = ms(300);
    pass(20_000 + 600).await;
    assert!((0..400).all(|id| rig.script().loads_of(&format!("item:{id}")) > 0), "{}", rig.queries());
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_pass_follows_changes_and_outlasts_failures() {
    let rig = scheduled(2, 1, 2000).await;
    rig.script().fault = Some(Fault::Error);
    pass(2000).await;
    assert_eq!((rig.get(0).await, rig.get(1).await, rig.queries()), (value("v"), value("v"), 2));
    rig.script().fault = None;
    rig.script().rows = [("0".into(), "new".into())].into();
    pass(2000).await;
    assert_eq!((rig.get(0).await, rig.get(1).await, rig.queries()), (value("new"), Answer::Absent, 4));
}
