//! What an origin may be asked: concurrency, rate and timeout.

use crate::rig::{Answer, Rig, answers, ms, pass, timed, value};
use crate::script::Fault;

#[tokio::test(start_paused = true)]
async fn max_concurrency_is_reached_and_never_passed() {
    let rig = Rig::start(|plan| (plan.limits.max_concurrency, plan.script.delay) = (4, ms(30)));
    rig.script().fill(60);
    let keys = (0..60).flat_map(|id| [format!("item:{id}"), format!("other:{id}")]);
    let served = timed(answers(keys.map(|key| rig.ask_for(key)))).await;
    // The last permit waits for a first answer.
    assert_eq!(served, (vec![value("v"); 120], ms(930)));
    assert_eq!(rig.script().most_running, 4);
}

#[tokio::test(start_paused = true)]
async fn a_permit_is_held_until_the_loader_returns() {
    let rig = Rig::start(|plan| (plan.limits.max_concurrency, plan.script.delay) = (1, ms(5000)));
    assert_eq!(timed(rig.get(1)).await, (Answer::Down, ms(2000)));
    rig.script().delay = ms(0);
    assert_eq!(timed(rig.get(2)).await, (Answer::Busy, ms(2000)));
    assert_eq!(timed(rig.get(3)).await, (Answer::Absent, ms(1000)));
    assert_eq!(rig.script().most_running, 1);
}

#[tokio::test(start_paused = true)]
async fn a_hung_query_is_dropped_after_five_timeouts() {
    let rig = Rig::start(|plan| (plan.limits.max_concurrency, plan.script.fault) = (1, Some(Fault::Hang)));
    assert_eq!(rig.get(1).await, Answer::Down);
    rig.script().fault = None;
    pass(7999).await;
    assert_eq!(rig.script().running, 1);
    assert_eq!(timed(rig.get(1)).await, (Answer::Absent, ms(1)));
    assert_eq!(rig.script().most_running, 1);
    rig.assert_nothing_left().await;
}

#[tokio::test(start_paused = true)]
async fn an_answer_after_the_timeout_is_not_stored() {
    let rig = Rig::start(|plan| plan.script.delay = ms(2500));
    rig.script().put(1, "late");
    assert_eq!(rig.get(1).await, Answer::Down);
    rig.assert_nothing_left().await;
    assert_eq!(rig.source.status().keys, 0);
}

#[tokio::test(start_paused = true)]
async fn max_rate_allows_a_burst_of_one_second_however_long_the_rest() {
    let rig = Rig::start(|plan| (plan.limits.max_rate, plan.limits.timeout) = (Some(50.0), ms(10_000)));
    pass(60_000).await;
    let served = timed(answers((0..150).map(|id| rig.ask(id)))).await;
    assert_eq!(served, (vec![Answer::Absent; 150], ms(2000)));
    assert_eq!(rig.script().most_starts_within(ms(0)), 50);
    assert_eq!(rig.script().most_starts_within(ms(1000)), 100);
}

#[tokio::test(start_paused = true)]
async fn max_rate_may_be_below_one() {
    let rig = Rig::start(|plan| (plan.limits.max_rate, plan.limits.timeout) = (Some(0.25), ms(60_000)));
    assert_eq!(timed(answers((0..3).map(|id| rig.ask(id)))).await, (vec![Answer::Absent; 3], ms(8000)));
}

#[tokio::test(start_paused = true)]
async fn max_rate_counts_queries_and_not_keys() {
    let rig = Rig::start(|plan| (plan.limits.max_rate, plan.script.batch) = (Some(1.0), 100));
    assert_eq!(timed(rig.get_together(0..200)).await, (vec![Answer::Absent; 200], ms(1000)));
}

#[tokio::test(start_paused = true)]
async fn scans_count_against_both_limits() {
    let rig = Rig::start(|plan| {
        plan.limits.max_concurrency = 1;
        plan.limits.max_rate = Some(1.0);
        plan.options.gate = Some(Default::default());
        plan.options.warm = true;
        plan.script.scan_delay = ms(1500);
        plan.script.delay = ms(100);
        plan.script.fill(3);
    });
    rig.until_ready().await;
    let script = rig.script();
    assert_eq!((script.starts.len(), script.most_running, script.most_starts_within(ms(999))), (6, 1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_callers_timeout_includes_the_queue_but_a_query_gets_its_own() {
    let rig = Rig::start(|plan| (plan.limits.max_concurrency, plan.script.delay) = (1, ms(1500)));
    rig.script().fill(2);
    assert_eq!(timed(rig.get_together(0..2)).await, (vec![value("v"), Answer::Down], ms(2000)));
    pass(1001).await;
    assert_eq!(timed(rig.get(1)).await, (value("v"), ms(0)));
    assert_eq!((rig.queries(), rig.origin().failures), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_queued_load_is_dropped_once_all_of_its_callers_have_left() {
    let rig = Rig::start(|plan| (plan.limits.max_concurrency, plan.script.delay) = (1, ms(500)));
    let [running, abandoned, leaving, staying] = [0, 1, 2, 2].map(|id| rig.ask(id));
    pass(50).await;
    abandoned.abort();
    leaving.abort();
    pass(200).await;
    assert_eq!(rig.origin().queued, 1);
    assert_eq!(answers([running, staying]).await, [Answer::Absent, Answer::Absent]);
    rig.assert_nothing_left().await;
    assert_eq!(rig.script().loads_of("item:1"), 0);
    assert_eq!(rig.get(1).await, Answer::Absent);
}

#[tokio::test(start_paused = true)]
async fn a_load_outlives_the_caller_that_began_it() {
    let rig = Rig::start(|plan| plan.script.delay = ms(400));
    rig.script().fill(2);
    let [first, only] = [0, 1].map(|id| rig.ask(id));
    pass(100).await;
    let second = rig.ask(0);
    first.abort();
    only.abort();
    assert_eq!(second.await.unwrap(), value("v"));
    pass(1).await;
    assert_eq!(timed(rig.get(1)).await, (value("v"), ms(0)));
    assert_eq!(rig.queries(), 2);
}
