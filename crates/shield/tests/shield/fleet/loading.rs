//! One load for the fleet: the tier, the lock and its watchdog.

use tidewall_shield::KeyState;

use super::tier::State;
use super::{Fleet, assert_all_read};
use crate::rig::{Answer, answers, count, ms, pass, timed, value};
use crate::script::Fault;

#[tokio::test(start_paused = true)]
async fn a_crowd_on_all_nodes_costs_one_query_that_outlasts_the_lock_ttl() {
    let (fleet, nodes) = Fleet::of::<4>(|plan| plan.limits.timeout = ms(20_000)).await;
    fleet.script().delay = ms(10_100);
    let (all, took) = timed(answers((0..200).map(|index| nodes[index % 4].ask(1)))).await;
    assert_eq!((count(&all, &value("v")), fleet.queries()), (200, 1));
    assert!(took <= ms(10_101), "waiters are woken, yet it took {took:?}");
    assert_eq!(nodes.iter().map(|node| node.origin().queries).sum::<u64>(), 1);
    assert_eq!(nodes.iter().map(|node| node.shared().lock_waits).sum::<u64>(), 3);
    assert_eq!(nodes[0].shared().nodes, 4);
    fleet.assert_nothing_left(&nodes).await;
}

#[tokio::test(start_paused = true)]
async fn a_local_hit_does_not_touch_the_tier() {
    let (fleet, [node]) = Fleet::of(|_| {}).await;
    node.get(1).await;
    fleet.tier().calls.clear();
    assert_eq!(node.get(1).await, value("v"));
    pass(1000).await;
    assert_eq!(fleet.tier().calls, []);
}

#[tokio::test(start_paused = true)]
async fn a_batch_stays_one_call_at_each_step() {
    let (fleet, [a, b]) = Fleet::of(|_| {}).await;
    fleet.script().batch = 1000;
    a.get_together(0..500).await;
    let all = b.get_together(0..600).await;
    assert_eq!((count(&all, &value("v")), count(&all, &Answer::Absent)), (10, 590));
    let calls =
        [("fetch", 500), ("lock", 500), ("release", 500), ("fetch", 600), ("lock", 100), ("release", 100)];
    assert_eq!(fleet.tier().calls, calls);
    assert_eq!((fleet.queries(), b.shared().hits), (2, 500));
}

#[tokio::test(start_paused = true)]
async fn waiters_share_an_absence_that_is_not_remembered() {
    let (fleet, nodes) = Fleet::of::<3>(|plan| plan.options.null_ttl = ms(0)).await;
    fleet.script().delay = ms(50);
    assert_eq!(count(&answers(nodes.iter().map(|node| node.ask(99))).await, &Answer::Absent), 3);
    assert_eq!(fleet.queries(), 1);
    fleet.script().put(99, "late");
    assert_all_read(&nodes, 99, value("late")).await;
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_shared_for_a_second() {
    let (fleet, nodes) = Fleet::of::<4>(|_| {}).await;
    fleet.script().delay = ms(50);
    fleet.script().fault = Some(Fault::Error);
    assert_eq!(count(&answers(nodes[..3].iter().map(|node| node.ask(1))).await, &Answer::Down), 3);
    pass(900).await;
    assert_eq!((nodes[3].get(1).await, fleet.queries()), (Answer::Down, 1));
    fleet.script().fault = None;
    pass(110).await;
    assert_all_read(&nodes, 1, value("v")).await;
    assert_eq!(fleet.queries(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_takes_over_when_a_dead_holders_lock_lapses() {
    let (fleet, [a, b]) = Fleet::of(|plan| plan.limits.timeout = ms(10_000)).await;
    fleet.script().delay = ms(9000);
    let _dead = a.ask(1);
    pass(500).await;
    a.faults().state = State::Silent;
    fleet.script().delay = ms(0);
    let (answer, took) = timed(b.get(1)).await;
    assert_eq!((answer, fleet.queries()), (value("v"), 2));
    assert!((ms(830)..ms(860)).contains(&took), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn by_default_a_dead_holders_waiters_are_answered_within_their_timeout() {
    let (fleet, [a, b]) = Fleet::of(|_| {}).await;
    fleet.script().delay = ms(900);
    let _dead = a.ask(1);
    pass(1).await;
    a.faults().state = State::Silent;
    assert_eq!((b.get(1).await, fleet.queries()), (value("v"), 2));
}

#[tokio::test(start_paused = true)]
async fn a_holder_whose_lock_lapsed_keeps_and_stores_nothing() {
    let (fleet, [a, b]) = Fleet::of(|plan| plan.limits.timeout = ms(10_000)).await;
    a.faults().fails_to_extend = true;
    fleet.script().delay = ms(5000);
    let early = a.ask(1);
    pass(3100).await;
    fleet.script().delay = ms(0);
    fleet.script().put(1, "new");
    assert_eq!((b.get(1).await, early.await.unwrap()), (value("new"), value("v")));
    assert_eq!((a.state(1), a.shared().locks_lost), (KeyState::Absent, 1));
    assert_eq!((a.get(1).await, fleet.queries()), (value("new"), 2));
}

#[tokio::test(start_paused = true)]
async fn the_watchdog_stops_with_a_load_that_hangs_or_panics() {
    for fault in [Fault::Hang, Fault::Panic] {
        let (fleet, [node]) = Fleet::of(|_| {}).await;
        fleet.script().fault = Some(fault);
        assert_eq!(node.get(1).await, Answer::Down);
        pass(1).await;
        assert_eq!(fleet.tier().locks(), 0);
        fleet.tier().calls.clear();
        pass(20_000).await;
        assert_eq!(fleet.tier().calls, []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_stops_releases_its_locks() {
    let (fleet, [node]) = Fleet::of(|_| {}).await;
    fleet.script().delay = ms(1500);
    let caller = node.ask(1);
    pass(10).await;
    assert_eq!(fleet.tier().locks(), 1);
    caller.abort();
    drop(node);
    pass(10).await;
    assert_eq!(fleet.tier().locks(), 0);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_another_node_spends_no_permit_and_no_rate() {
    let (fleet, [a]) = Fleet::of(|_| {}).await;
    let [b] = fleet.join(|plan| (plan.limits.max_concurrency, plan.limits.max_rate) = (1, Some(1.0))).await;
    a.faults().latency = ms(2);
    b.faults().latency = ms(3);
    fleet.script().delay = ms(1000);
    // Both find the key unlocked, so the slower one finds the lock only once it has a permit.
    let callers = [a.ask(1), b.ask(1)];
    pass(50).await;
    fleet.script().delay = ms(0);
    let (answer, took) = timed(b.get(2)).await;
    assert!(answer == value("v") && took < ms(30), "{took:?}");
    assert_eq!(count(&answers(callers).await, &value("v")), 2);
    assert_eq!((b.origin().queries, b.shared().lock_waits), (1, 1));
    fleet.assert_nothing_left(&[a, b]).await;
}

#[tokio::test(start_paused = true)]
async fn a_load_that_is_queued_holds_no_lock() {
    let (fleet, [a, b]) = Fleet::of(|plan| plan.limits.max_concurrency = 1).await;
    fleet.script().delay = ms(1000);
    let callers = [a.ask(1), a.ask(2)];
    pass(10).await;
    fleet.script().delay = ms(0);
    assert_eq!(timed(b.get(2)).await, (value("v"), ms(0)));
    assert_eq!((count(&answers(callers).await, &value("v")), fleet.queries()), (2, 2));
    fleet.assert_nothing_left(&[a, b]).await;
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_does_not_refuse_what_the_tier_has() {
    let (fleet, [a, b]) = Fleet::of(|_| {}).await;
    a.get(1).await;
    fleet.script().fault = Some(Fault::Error);
    answers((100..120).map(|id| b.ask(id))).await;
    assert!(b.origin().breaker_open);
    assert_eq!((b.get(1).await, b.get(2).await), (value("v"), Answer::Down));
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_loses_its_lock_leaves_room_for_the_next() {
    let (fleet, [a, b]) = Fleet::of(|_| {}).await;
    fleet.script().fault = Some(Fault::Error);
    answers((100..120).map(|id| b.ask(id))).await;
    fleet.script().fault = None;
    fleet.script().delay = ms(100);
    pass(1100).await;
    a.faults().latency = ms(2);
    b.faults().latency = ms(3);
    assert_eq!(count(&answers([a.ask(1), b.ask(1)]).await, &value("v")), 2);
    for id in 2..5 {
        assert_eq!(b.get(id).await, value("v"));
    }
    assert!(!b.origin().breaker_open);
}

#[tokio::test(start_paused = true)]
async fn a_full_tier_leaves_each_node_caching_on_its_own() {
    let (fleet, nodes) = Fleet::of::<2>(|_| {}).await;
    fleet.tier().is_full = true;
    assert_all_read(&nodes, 1, value("v")).await;
    pass(5000).await;
    assert_all_read(&nodes, 1, value("v")).await;
    assert_eq!((fleet.queries(), nodes[0].shared().last_error.as_deref()), (2, Some("out of memory")));
    nodes[0].change(1, "new").await;
    pass(1).await;
    assert_all_read(&nodes, 1, value("new")).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_that_joins_finds_the_fleets_entries() {
    let (fleet, [a]) = Fleet::of(|_| {}).await;
    a.get(1).await;
    pass(200_000).await;
    // It is asked before it has connected.
    let b = fleet.start(|_| {});
    assert_eq!(b.get(1).await, value("v"));
    pass(2000).await;
    assert_eq!((a.state(1), fleet.queries()), (KeyState::Fresh, 1));
}
