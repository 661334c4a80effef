//! A failure is never a missing row.

use crate::rig::{Answer, Rig, answers, item, ms, pass, value};
use crate::script::Fault;

#[tokio::test(start_paused = true)]
async fn waiters_share_a_failure_and_it_is_remembered_for_a_second() {
    let rig = Rig::start(|plan| (plan.script.fault, plan.script.delay) = (Some(Fault::Error), ms(10)));
    rig.script().fill(1);
    assert_eq!(answers((0..20).map(|_| rig.ask(0))).await, vec![Answer::Down; 20]);
    rig.script().fault = None;
    pass(999).await;
    let error = rig.shield.get(0, &item(0)).await.unwrap_err();
    assert_eq!((error.to_string().as_str(), rig.queries()), ("origin 'shop': connection refused", 1));
    pass(2).await;
    assert_eq!(rig.get(0).await, value("v"));
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_forgets_a_failure() {
    let rig = Rig::start(|plan| plan.script.fault = Some(Fault::Error));
    assert_eq!(rig.get(0).await, Answer::Down);
    rig.script().fault = None;
    rig.write(0, "v");
    assert_eq!(rig.get(0).await, value("v"));
}

#[tokio::test(start_paused = true)]
async fn a_key_can_fail_alone_in_its_batch() {
    let rig = Rig::start(|plan| (plan.script.batch, plan.script.unreadable) = (10, ["1".into()].into()));
    rig.script().fill(2);
    assert_eq!(rig.get_together(0..3).await, [value("v"), Answer::Down, Answer::Absent]);
    assert_eq!((rig.get(1).await, rig.queries()), (Answer::Down, 1));
}

#[tokio::test(start_paused = true)]
async fn a_loader_that_panics_fails_its_batch_and_nothing_else() {
    let rig = Rig::start(|plan| {
        plan.limits.max_concurrency = 1;
        plan.script.batch = 10;
        plan.script.fault = Some(Fault::Panic);
    });
    assert_eq!(rig.get_together(0..3).await, vec![Answer::Down; 3]);
    rig.script().fault = None;
    pass(1001).await;
    assert_eq!((rig.get(0).await, rig.origin().failures), (Answer::Absent, 1));
    rig.assert_nothing_left().await;
}

#[tokio::test(start_paused = true)]
async fn a_wrong_count_of_answers_fails_the_whole_batch() {
    let rig = Rig::start(|plan| (plan.script.batch, plan.script.omits_an_answer) = (10, true));
    rig.script().fill(3);
    assert_eq!(rig.get_together(0..3).await, vec![Answer::Down; 3]);
    assert_eq!(rig.source.status().keys, 0);
    rig.assert_nothing_left().await;
}

#[tokio::test(start_paused = true)]
async fn a_value_too_large_to_keep_is_still_served() {
    let rig = Rig::start(|plan| plan.memory = Some(1 << 20));
    rig.script().put(0, vec![7; 2 << 20]);
    assert!(rig.get(0).await == Answer::Value(vec![7; 2 << 20].into()));
    assert_eq!(rig.source.status().keys, 0);
    rig.assert_nothing_left().await;
}

#[tokio::test(start_paused = true)]
async fn a_long_key_is_not_a_missing_row() {
    let long = "9".repeat(100_000);
    let rig = Rig::start(|plan| plan.script.put(&long, "v"));
    assert_eq!(rig.get(&long).await, value("v"));
    let error = rig.shield.get(0, &item("9".repeat(17 << 20))).await.unwrap_err();
    assert!(error.to_string().contains("longer than 16 MiB"));
    assert_eq!(rig.queries(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_status_tells_failures_from_nulls_and_keeps_the_last_error() {
    let rig = Rig::start(|_| ());
    assert_eq!(rig.get(0).await, Answer::Absent);
    rig.script().fault = Some(Fault::Error);
    let error = rig.shield.get(0, &item(1)).await.unwrap_err();
    let status = rig.source.status();
    assert_eq!((status.nulls, status.failures), (1, 1));
    assert_eq!((status.load_times.count(), status.failed_queries), (2, 1));
    pass(1001).await;
    let status = rig.source.status();
    assert_eq!((status.nulls, status.failures), (1, 0));
    assert_eq!(status.last_errors.failed_read, Some(error));
    assert_eq!(status.last_errors.query.as_deref(), Some("connection refused"));
}
