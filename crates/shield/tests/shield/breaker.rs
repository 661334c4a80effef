//! The breaker: when it opens, how it probes, and what never opens it.

use std::time::Duration;

use crate::rig::{Answer, Rig, answers, count, ms, pass, timed};
use crate::script::Fault;

async fn opened() -> Rig {
    let rig = Rig::start(|plan| plan.script.fault = Some(Fault::Error));
    for id in 0..10 {
        assert_eq!(rig.get(format!("opening{id}")).await, Answer::Down);
    }
    pass(1).await;
    assert!(rig.origin().breaker_open);
    rig
}

/// Runs a query for each letter, failing at `F`, and says whether the breaker is then open.
async fn is_open_after(history: &str) -> bool {
    let rig = Rig::start(|_| ());
    for (id, letter) in history.chars().enumerate() {
        rig.script().fault = (letter == 'F').then_some(Fault::Error);
        rig.get(id).await;
    }
    pass(1).await;
    assert_eq!(rig.queries(), history.len());
    rig.origin().breaker_open
}

#[tokio::test(start_paused = true)]
async fn it_opens_when_ten_of_the_last_twenty_queries_failed() {
    assert!(!is_open_after("FFFFFFFFF").await);
    assert!(is_open_after("FFFFFFFFF..........F").await);
    assert!(!is_open_after("FFFFFFFFF...........F").await);
}

#[tokio::test(start_paused = true)]
async fn while_open_reads_fail_at_once_and_name_the_cause() {
    let rig = opened().await;
    let (read, took) = timed(rig.shield.get(0, b"other:1")).await;
    let error = read.unwrap_err().to_string();
    assert!(["'shop'", "breaker", "connection refused"].iter().all(|part| error.contains(part)), "{error}");
    assert_eq!((took, rig.queries()), (Duration::ZERO, 10));
}

#[tokio::test(start_paused = true)]
async fn probes_back_off_from_one_second_to_five() {
    let rig = opened().await;
    for id in 0..175 {
        assert_eq!(rig.get(id).await, Answer::Down);
        pass(100).await;
    }
    let script = rig.script();
    let pauses: Vec<_> =
        script.queries[9..].windows(2).map(|two| (two[1].at - two[0].at).as_secs()).collect();
    assert_eq!(pauses, [1, 2, 4, 5, 5]);
}

#[tokio::test(start_paused = true)]
async fn one_probe_goes_at_a_time_and_three_successes_close_it() {
    let rig = opened().await;
    rig.script().fault = None;
    rig.script().delay = ms(100);
    pass(1000).await;
    assert_eq!(count(&answers((0..50).map(|id| rig.ask(id))).await, &Answer::Absent), 1);
    let callers: Vec<_> = (50..70).map(|id| rig.ask(id)).collect();
    pass(199).await;
    assert!(rig.origin().breaker_open);
    assert_eq!(rig.script().most_running, 1);
    assert_eq!(answers(callers).await, vec![Answer::Absent; 20]);
    assert!(!rig.origin().breaker_open);
    assert_eq!(rig.script().most_running, 12, "all that one source of two may hold");
}

#[tokio::test(start_paused = true)]
async fn a_failed_probe_undoes_the_successes_before_it() {
    let rig = opened().await;
    pass(1000).await;
    for (id, fault) in [None, None, Some(Fault::Error), None].into_iter().enumerate() {
        rig.script().fault = fault;
        assert_eq!(rig.get(id).await, if id < 2 { Answer::Absent } else { Answer::Down });
    }
    assert_eq!(rig.queries(), 13);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_hangs_or_panics_does_not_keep_it_open() {
    for fault in [Fault::Hang, Fault::Panic] {
        let rig = opened().await;
        rig.script().fault = Some(fault);
        pass(1000).await;
        assert_eq!(rig.get("probe").await, Answer::Down);
        rig.script().fault = None;
        pass(2001).await;
        for id in 0..3 {
            assert_eq!(rig.get(id).await, Answer::Absent);
        }
        pass(1).await;
        assert!(!rig.origin().breaker_open);
        rig.assert_nothing_left().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_hung_origin_opens_it_and_is_used_again_once_it_answers() {
    let rig = Rig::start(|plan| plan.script.fault = Some(Fault::Hang));
    let (replies, took) = timed(answers((0..100).map(|id| rig.ask(id)))).await;
    assert_eq!((count(&replies, &Answer::Absent), took), (0, ms(2000)));
    pass(1).await;
    assert!(rig.source.status().breaker_open);
    rig.script().fault = None;
    pass(8000).await;
    assert_eq!(rig.get(0).await, Answer::Absent);
    assert_eq!(
        (rig.queries(), rig.script().most_running),
        (13, 12),
        "a quarter is kept for the other source"
    );
    rig.assert_nothing_left().await;
}

#[tokio::test(start_paused = true)]
async fn failures_of_single_keys_never_open_it() {
    let rig = Rig::start(|plan| plan.script.unreadable = (0..50).map(|id| id.to_string()).collect());
    for id in 0..50 {
        assert_eq!(rig.get(id).await, Answer::Down);
    }
    assert_eq!((rig.queries(), rig.origin().failures, rig.origin().breaker_open), (50, 0, false));
}

#[tokio::test(start_paused = true)]
async fn callers_that_left_never_open_it() {
    let rig = Rig::start(|plan| plan.script.delay = ms(200));
    for id in 0..50 {
        let caller = rig.ask(id);
        pass(50).await;
        caller.abort();
    }
    rig.assert_nothing_left().await;
    assert_eq!((rig.queries(), rig.origin().failures, rig.origin().breaker_open), (50, 0, false));
}
