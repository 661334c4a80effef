//! Links that are cut, go silent or drop messages, and a tier that loses writes.

use tidewall_shield::{GateOptions, KeyState};

use super::tier::State;
use super::{Fleet, assert_all_read};
use crate::rig::{Answer, ms, pass, timed, value};
use crate::script::Fault;

#[tokio::test(start_paused = true)]
async fn a_node_without_the_tier_loads_alone_and_keeps_values_for_a_second() {
    for state in [State::Cut, State::Silent, State::Paused] {
        let (fleet, [a, b]) = Fleet::of(|plan| plan.options.gate = Some(GateOptions::default())).await;
        b.get(1).await;
        b.faults().state = state;
        assert_eq!(b.get(2).await, value("v"), "before it has noticed");
        a.change(1, "new").await;
        a.change(500, "new").await;
        pass(2500).await;
        assert!(b.shared().down.is_some() && !b.shield.is_ready());
        assert_eq!(timed(b.get(1)).await, (value("new"), ms(0)));
        assert_eq!(b.get(500).await, value("new"));
        fleet.script().put(1, "newer");
        assert_eq!(b.get(1).await, value("new"));
        pass(1001).await;
        assert_eq!(b.get(1).await, value("newer"));

        b.faults().state = State::Up;
        b.until_ready().await;
        assert_eq!((b.shared().down, b.shared().gaps, a.shared().gaps), (None, 1, 0));
        assert_eq!((b.gate().builds, b.get(500).await), (2, value("new")));
    }
}

#[tokio::test(start_paused = true)]
async fn what_was_held_before_a_gap_serves_only_if_the_origin_fails() {
    let (fleet, [node]) = Fleet::of(|plan| plan.options.stale_if_error = ms(60_000)).await;
    node.get_together([1, 2]).await;
    node.faults().state = State::Cut;
    pass(600).await;
    fleet.script().fault = Some(Fault::Error);
    node.del(2);
    assert_eq!((node.get(1).await, node.get(2).await), (value("v"), Answer::Down));
}

#[tokio::test(start_paused = true)]
async fn a_del_that_cannot_be_sent_fails_quickly_and_is_replayed() {
    for state in [State::Cut, State::Silent] {
        let (fleet, nodes) = Fleet::of::<2>(|_| {}).await;
        assert_all_read(&nodes, 1, value("v")).await;
        nodes[0].faults().state = state;
        nodes[0].write(1, "new");
        let (sent, took) = timed(nodes[0].shield.published()).await;
        assert!(sent.is_err() && took <= ms(2000));
        nodes[0].set(2, "out of date by the time of its replay");
        let (sent, took) = timed(nodes[0].shield.published()).await;
        assert!(sent.is_err() && took.is_zero());
        assert_eq!((nodes[0].shared().pending, nodes[0].get(1).await), (2, value("new")));

        nodes[0].faults().state = State::Up;
        nodes[0].until_ready().await;
        assert_all_read(&nodes, 1, value("new")).await;
        assert_all_read(&nodes, 2, value("v")).await;
        assert_eq!(nodes[0].shield.published().await, Ok(()));
        fleet.assert_nothing_left(&nodes).await;
    }
}

#[tokio::test(start_paused = true)]
async fn one_dropped_message_is_noticed_at_the_senders_next_heartbeat() {
    let (_fleet, [a, b]) = Fleet::of(|_| {}).await;
    b.get(1).await;
    pass(700).await;
    b.faults().is_deaf = true;
    a.change(1, "new").await;
    b.faults().is_deaf = false;
    pass(500).await;
    assert_eq!((b.get(1).await, b.shared().gaps), (value("new"), 1));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_can_send_and_not_hear_stays_down() {
    let (_fleet, [a, b]) = Fleet::of(|_| {}).await;
    a.get(1).await;
    b.faults().is_deaf = true;
    pass(20_000).await;
    assert!(b.shared().down.unwrap().contains("heartbeat"));
    assert_eq!(a.state(1), KeyState::Fresh, "its tries cost the others nothing");
}

#[tokio::test(start_paused = true)]
async fn a_failover_that_loses_a_del_does_not_bring_the_value_back_and_causes_no_storm() {
    let (fleet, nodes) = Fleet::of::<10>(|_| {}).await;
    for (node, index) in nodes.iter().zip(0..) {
        node.faults().latency = ms(index * 7 % 20);
    }
    assert_all_read(&nodes, 1, value("v")).await;
    let replica = fleet.tier().kept.clone();
    nodes[0].change(1, "new").await;
    fleet.tier().fail_over_to(replica);
    for _ in 0..20 {
        pass(20).await;
        assert_all_read(&nodes, 1, value("new")).await;
    }
    pass(30_000).await;
    for node in &nodes {
        assert_eq!((node.shared().gaps, node.shared().renewals, node.shield.is_ready()), (1, 2, true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_generation_that_comes_back_unannounced_is_replaced() {
    let (fleet, nodes) = Fleet::of::<2>(|_| {}).await;
    assert_all_read(&nodes, 1, value("v")).await;
    let before = fleet.tier().kept.clone();
    fleet.script().put(1, "new");
    nodes[0].flush();
    pass(1).await;
    fleet.tier().kept = before;
    pass(1000).await;
    assert_all_read(&nodes, 1, value("new")).await;
}

#[tokio::test(start_paused = true)]
async fn a_missing_generation_is_a_new_one() {
    let (fleet, nodes) = Fleet::of::<3>(|_| {}).await;
    assert_all_read(&nodes, 1, value("v")).await;
    fleet.script().put(1, "new");
    fleet.tier().kept.remove(&b"g:item"[..]);
    pass(600).await;
    assert_all_read(&nodes, 1, value("new")).await;
    assert_eq!(fleet.queries(), 2);
}

#[tokio::test(start_paused = true)]
async fn entries_outlast_a_restart_of_the_fleet_but_not_a_long_absence() {
    let (fleet, [first]) = Fleet::of(|_| {}).await;
    first.get(1).await;
    fleet.script().put(1, "new");
    drop(first);
    pass(20_000).await;
    assert_all_read(&fleet.join::<1>(|_| {}).await, 1, value("v")).await;
    pass(61_000).await;
    assert_all_read(&fleet.join::<1>(|_| {}).await, 1, value("new")).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_starts_while_the_tier_is_down() {
    let fleet = Fleet::new().await;
    let node = fleet.start(|_| {});
    node.faults().state = State::Cut;
    assert_eq!(timed(node.get(1)).await, (value("v"), ms(0)));
    assert_eq!((node.shared().down.as_deref(), node.shield.is_ready()), (Some("connection refused"), false));
    node.faults().state = State::Up;
    node.until_ready().await;
}
