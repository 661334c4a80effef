//! Queries that are tried again: after a refused connection, a timeout, a bad key, or a request to wait.

use tidewall_shield::{LoadError, ReadError};

use crate::rig::{Answer, Rig, count, item, ms, pass, timed, value};

#[tokio::test(start_paused = true)]
async fn refused_connections_lower_the_limit_and_fail_no_read() {
    let rig = Rig::start(|plan| {
        plan.has_other_source = false;
        plan.limits.max_concurrency = 12;
        plan.script.connections = Some(4);
        plan.script.delay = ms(20);
    });
    let (replies, took) = timed(rig.get_all(0..300)).await;
    assert_eq!(replies, vec![Answer::Absent; 300]);
    assert!(took <= ms(1540), "{took:?}");
    assert!(rig.script().refused_connections <= 12, "{}", rig.script().refused_connections);
    assert_eq!((rig.origin().limit, rig.origin().failures), (4, 0));

    rig.script().connections = None;
    rig.get_all(1000..1800).await;
    assert_eq!(rig.script().most_running, 12);
    rig.assert_nothing_left().await;
}

#[tokio::test(start_paused = true)]
async fn an_origin_with_no_connection_to_give_is_busy_and_is_asked_rarely() {
    let rig = Rig::start(|plan| plan.script.connections = Some(0));
    assert_eq!(rig.get_all(0..50).await, vec![Answer::Busy; 50]);
    let read = rig.shield.get(0, &item("one")).await;
    assert!(matches!(&read, Err(ReadError::Busy { cause, .. }) if cause.contains("too many")), "{read:?}");
    assert!(rig.script().refused_connections <= 40, "{}", rig.script().refused_connections);
    assert_eq!((rig.origin().failures, rig.origin().breaker_open), (0, false));
    rig.script().connections = None;
    assert_eq!(rig.get("two").await, Answer::Absent);
    pass(30_000).await;
    assert_eq!(rig.origin().limit, 16);
    rig.assert_nothing_left().await;
}

#[tokio::test(start_paused = true)]
async fn a_hanging_source_leaves_a_quarter_of_the_connections() {
    let rig = Rig::start(|plan| (plan.script.connections, plan.script.delay) = (Some(4), ms(20)));
    rig.get_all(0..20).await;
    pass(1).await;
    rig.script().hanging_prefix = Some("item");
    let _hanging: Vec<_> = (100..200).map(|id| rig.ask(id)).collect();
    pass(1500).await;
    let (answer, took) = timed(rig.ask_for("other:1")).await;
    assert_eq!((answer.unwrap(), took), (Answer::Absent, ms(20)));
}

#[tokio::test(start_paused = true)]
async fn a_warm_up_whose_batches_time_out_goes_on_in_smaller_ones() {
    let rig = Rig::start(|plan| {
        plan.options.warm = true;
        plan.script.batch = 500;
        plan.script.delay_for_each_key = ms(5);
        plan.script.fill(10_000);
    });
    rig.until_ready().await;
    assert_eq!((rig.source.status().keys, rig.origin().failures), (10_000, 0));
    let too_large = rig.script().queries.iter().filter(|query| query.keys.len() >= 400).count();
    assert!((1..=8).contains(&too_large), "only the first batches: {too_large}");
    assert!(rig.queries() < 200, "{}", rig.queries());
    rig.assert_nothing_left().await;
}

#[tokio::test(start_paused = true)]
async fn callers_batches_shrink_after_a_timeout_and_grow_when_rows_are_quick_again() {
    let rig = Rig::start(|plan| (plan.script.batch, plan.script.delay_for_each_key) = (500, ms(5)));
    assert_eq!(rig.get_together(0..500).await, vec![Answer::Down; 500]);
    pass(1001).await;
    assert_eq!(rig.get_together(0..500).await, vec![Answer::Absent; 500]);
    rig.script().delay_for_each_key = ms(0);
    rig.get_together(1000..2000).await;
    let before = rig.queries();
    rig.get_together(2000..3000).await;
    assert_eq!(rig.queries() - before, 2);
}

#[tokio::test(start_paused = true)]
async fn a_long_route_does_not_shrink_batches() {
    let rig = Rig::start(|plan| (plan.script.batch, plan.script.delay) = (100, ms(1500)));
    for round in 0..5 {
        rig.get_together(round * 100..(round + 1) * 100).await;
    }
    assert_eq!(rig.queries(), 5);
}

#[tokio::test(start_paused = true)]
async fn callers_are_answered_after_the_servers_own_time_limit_ends_their_batch() {
    let rig = Rig::start(|plan| (plan.script.batch, plan.script.delay) = (500, ms(300)));
    rig.script().refuse(|keys| (keys.len() > 100).then(|| LoadError::timed_out("statement timeout")));
    assert_eq!(rig.get_together(0..500).await, vec![Answer::Absent; 500]);
    assert_eq!(rig.origin().failures, 0);
}

#[tokio::test(start_paused = true)]
async fn regrouped_keys_end_in_queries_that_take_them_and_nothing_counts_as_failed() {
    let rig = Rig::start(|plan| plan.script.batch = 500);
    // The second request is for no fewer keys than there were.
    rig.script().refuse(|keys| (keys.len() > 9).then(|| LoadError::regroup("too many", 10)));
    assert_eq!(rig.get_together(0..500).await, vec![Answer::Absent; 500]);
    assert_eq!((rig.origin().failures, rig.source.status().failed_queries), (0, 0));
    rig.script().refuse(|_| Some(LoadError::regroup("never", 1)));
    assert_eq!(rig.get_together(500..520).await, vec![Answer::Down; 20]);
    assert_eq!(rig.source.status().failed_queries, 20);
    rig.assert_nothing_left().await;
}

fn break_batches_with(rig: &Rig, is_bad: fn(&str) -> bool) {
    rig.script()
        .refuse(move |keys| keys.iter().any(|key| is_bad(key)).then(|| LoadError::bad_key("overflow")));
}

#[tokio::test(start_paused = true)]
async fn the_queries_that_single_out_a_bad_key_keep_to_the_limits() {
    let rig = Rig::start(|plan| {
        plan.limits.max_rate = Some(4.0);
        plan.limits.timeout = ms(10_000);
        plan.script.batch = 500;
        plan.script.fill(500);
    });
    break_batches_with(&rig, |key| key == "item:77");
    let mut expected = vec![value("v"); 500];
    expected[77] = Answer::Down;
    assert_eq!(rig.get_together(0..500).await, expected);
    assert!(rig.queries() <= 19 && rig.script().most_starts_within(ms(1000)) <= 8, "{}", rig.queries());
    assert_eq!((rig.origin().queries, rig.origin().failures), (rig.queries() as u64, 0));
    assert_eq!(rig.source.status().failed_queries, 1);
    rig.assert_nothing_left().await;
}

#[tokio::test(start_paused = true)]
async fn a_batch_of_bad_keys_costs_a_bounded_number_of_queries_and_spares_those_in_ascii() {
    let rig = Rig::start(|plan| plan.script.batch = 500);
    break_batches_with(&rig, |key| !key.is_ascii());
    let replies = rig.get_all((0..400).map(|id| format!("{}{id}", ["e", "é"][id % 2]))).await;
    assert_eq!((count(&replies, &Answer::Absent), count(&replies, &Answer::Down)), (200, 200));
    let first_tries =
        rig.script().queries.iter().filter(|query| query.keys.iter().any(|key| key.is_ascii())).count();
    assert!(rig.queries() <= 65 * first_tries, "{}", rig.queries());
    assert_eq!(rig.origin().failures, 0);
    rig.assert_nothing_left().await;
}

#[tokio::test(start_paused = true)]
async fn an_origin_that_asks_for_a_pause_gets_it_for_up_to_a_minute() {
    for (asked, kept) in [(5000, 5000), (3_600_000, 60_000)] {
        let rig = Rig::start(|_| ());
        rig.script().refuse(move |_| Some(LoadError::retry_after("HTTP 429", ms(asked))));
        assert_eq!(rig.get(0).await, Answer::Down);
        rig.script().refuse(|_| None);
        let (read, took) = timed(rig.shield.get(0, b"other:1")).await;
        assert!(read.unwrap_err().to_string().contains("HTTP 429") && took.is_zero());
        pass(kept - 500).await;
        assert_eq!((timed(rig.get(1)).await, rig.queries()), ((Answer::Absent, ms(500)), 2));
    }
}
