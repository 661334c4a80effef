//! An invalidation on one node holds on all of them.

use std::sync::Arc;

use tidewall_shield::{GateOptions, GateState, KeyState, Limits, Shield, SourceOptions};

use super::{Fleet, Node, assert_all_read};
use crate::rig::{Answer, ms, pass, value};

#[tokio::test(start_paused = true)]
async fn a_del_reaches_every_copy_null_and_gate() {
    let (fleet, nodes) = Fleet::of::<3>(|plan| plan.options.gate = Some(GateOptions::default())).await;
    assert_all_read(&nodes, 1, value("v")).await;
    assert_all_read(&nodes, 500, Answer::Absent).await;
    nodes[0].del(600);
    pass(1).await;
    assert_all_read(&nodes, 600, Answer::Absent).await;
    assert_eq!((nodes[2].state(500), nodes[2].state(600)), (KeyState::Gated, KeyState::Null));
    for id in [1, 500, 600] {
        nodes[1].change(id, "new").await;
        pass(1).await;
        assert_all_read(&nodes, id, value("new")).await;
    }
    assert_eq!(fleet.script().loads_of("item:1"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_del_revokes_the_lock_of_a_node_that_has_not_heard_of_it() {
    let (fleet, nodes) = Fleet::of::<3>(|_| {}).await;
    fleet.script().delay = ms(500);
    nodes[0].faults().message_delay = ms(1500);
    let early = nodes[0].ask(1);
    pass(10).await;
    let waiter = nodes[2].ask(1);
    pass(10).await;
    fleet.script().delay = ms(0);
    nodes[1].change(1, "new").await;
    pass(1).await;
    assert!(waiter.is_finished());
    assert_eq!((waiter.await.unwrap(), early.await.unwrap()), (value("new"), value("v")));
    assert_all_read(&nodes, 1, value("new")).await;
}

#[tokio::test(start_paused = true)]
async fn a_read_after_a_del_never_fetches_what_the_tier_has_yet_to_remove() {
    for (delay, is_whole_source) in [(300, false), (1500, false), (300, true), (1500, true)] {
        let (_fleet, [node]) = Fleet::of(|_| {}).await;
        node.get(1).await;
        node.faults().invalidation_delay = ms(delay);
        node.script().put(1, "new");
        assert!(if is_whole_source { node.shield.invalidate_source("item") } else { node.del(1) });
        assert_eq!(node.get(1).await, value("new"));
        node.shield.published().await.unwrap();
        assert_eq!(node.get(1).await, value("new"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_was_on_its_way_during_a_del_is_not_kept() {
    let (_fleet, [a, b]) = Fleet::of(|_| {}).await;
    a.get(1).await;
    b.faults().latency = ms(50);
    let early = b.ask(1);
    pass(70).await;
    b.change(1, "new").await;
    assert_eq!((early.await.unwrap(), b.get(1).await), (value("v"), value("new")));
}

#[tokio::test(start_paused = true)]
async fn a_set_is_what_every_node_reads() {
    let (fleet, nodes) = Fleet::of::<3>(|_| {}).await;
    assert_all_read(&nodes, 1, value("v")).await;
    nodes[1].set(1, "written");
    pass(1).await;
    assert_all_read(&nodes, 1, value("written")).await;
    nodes[2].flush();
    nodes[2].set(1, "after the flush");
    pass(1).await;
    assert_all_read(&nodes, 1, value("after the flush")).await;
    assert_eq!(fleet.queries(), 1);
}

#[tokio::test(start_paused = true)]
async fn of_two_sets_at_once_every_node_reads_the_same() {
    for (first, second) in [(0, 0), (1, 5), (5, 1), (3, 3), (0, 40)] {
        let (_fleet, nodes) = Fleet::of::<3>(|_| {}).await;
        nodes[0].faults().latency = ms(first);
        nodes[1].faults().latency = ms(second);
        nodes[1].del(2);
        pass(1).await;
        nodes[0].set(1, "a");
        nodes[1].set(1, "b");
        pass(1000).await;
        let winner = nodes[2].get(1).await;
        assert!([value("a"), value("b")].contains(&winner));
        assert_all_read(&nodes, 1, winner).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_was_queued_does_not_load_over_a_set() {
    let (_fleet, nodes) =
        Fleet::of::<2>(|plan| (plan.options.ttl, plan.options.refresh_ahead) = (Some(ms(10_000)), true))
            .await;
    nodes[0].get(1).await;
    pass(8000).await;
    nodes[0].get(1).await;
    nodes[0].set(1, "written");
    pass(100).await;
    assert_all_read(&nodes, 1, value("written")).await;
}

#[tokio::test(start_paused = true)]
async fn a_flush_leaves_gates_and_invalidating_the_source_rebuilds_them() {
    let (fleet, nodes) = Fleet::of::<3>(|plan| plan.options.gate = Some(GateOptions::default())).await;
    assert_all_read(&nodes, 1, value("v")).await;
    fleet.script().put(1, "flushed");
    nodes[0].flush();
    pass(1).await;
    assert_all_read(&nodes, 1, value("flushed")).await;
    assert!(nodes.iter().all(|node| (node.gate().state, node.gate().builds) == (GateState::Built, 1)));

    fleet.script().put(500, "new");
    nodes[0].shield.invalidate_source("item");
    pass(1).await;
    assert_all_read(&nodes, 500, value("new")).await;
    assert!(nodes.iter().all(|node| node.state(1) == KeyState::Absent));
    pass(2000).await;
    assert!(nodes.iter().all(|node| node.gate().builds == 2 && node.state(1) == KeyState::Fresh));
}

#[tokio::test(start_paused = true)]
async fn settling_holds_for_a_node_that_has_not_heard_of_the_del() {
    let (fleet, nodes) = Fleet::of::<3>(|plan| plan.limits.settle = ms(500)).await;
    nodes[1].faults().message_delay = ms(2000);
    nodes[0].del(1);
    pass(100).await;
    assert_all_read(&nodes[1..], 1, value("v")).await;
    assert_eq!(fleet.queries(), 1);
    // The replica catches up.
    fleet.script().put(1, "new");
    pass(410).await;
    assert_all_read(&nodes, 1, value("new")).await;
}

#[tokio::test(start_paused = true)]
async fn two_definitions_share_invalidations_and_nothing_else() {
    let (fleet, old) = Fleet::of::<2>(|plan| plan.options.fingerprint = 1).await;
    let new = fleet.join::<2>(|plan| plan.options.fingerprint = 2).await;
    assert_eq!(old[0].get(1).await, value("v"));
    fleet.script().put(1, "new shape");
    assert_eq!(new[0].get(1).await, value("new shape"));
    assert_eq!(
        (old[1].get(1).await, new[1].get(1).await, fleet.queries()),
        (value("v"), value("new shape"), 2)
    );
    old[0].change(1, "changed").await;
    pass(1).await;
    assert_all_read(&[new, old].concat(), 1, value("changed")).await;
}

#[tokio::test(start_paused = true)]
async fn more_dels_than_the_outbox_holds_become_a_new_generation() {
    let (fleet, nodes) = Fleet::of::<2>(|plan| plan.memory = Some(8 << 20)).await;
    assert_all_read(&nodes, 1, value("v")).await;
    for id in 1000..21_000 {
        nodes[0].del(id);
    }
    assert!(nodes[0].shared().pending < 2000);
    nodes[0].change(1, "new").await;
    pass(1).await;
    assert_all_read(&nodes, 1, value("new")).await;
    assert_eq!(nodes[0].shared().renewals, 1);
    fleet.assert_nothing_left(&nodes).await;
}

pub(super) fn reload(fleet: &Fleet, node: &Node, names: &[&str]) {
    let plan = Shield::builder(Arc::clone(node.shield.store())).origin("shop", Limits::default());
    let plan = names.iter().fold(plan, |plan, name| {
        let pattern = format!("{name}:{{id}}").parse().unwrap();
        plan.source(*name, pattern, "shop", Arc::new(fleet.origin.clone()), SourceOptions::default())
    });
    node.shield.reconfigure(plan, |_| true, || ()).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_source_that_is_added_later_joins_the_fleet() {
    let (fleet, nodes) = Fleet::of::<2>(|_| {}).await;
    for node in &nodes {
        reload(&fleet, node, &["late"]);
    }
    for node in &nodes {
        assert_eq!(node.ask_for("late:1").await.unwrap(), value("v"));
    }
    assert_eq!(fleet.queries(), 1);
    fleet.script().put(1, "new");
    nodes[0].shield.invalidate(0, b"late:1");
    pass(1).await;
    assert_eq!(nodes[1].ask_for("late:1").await.unwrap(), value("new"));
}

#[tokio::test(start_paused = true)]
async fn a_source_that_is_removed_lets_go_of_its_waiters_and_its_generation() {
    let (fleet, nodes) = Fleet::of::<2>(|_| {}).await;
    fleet.script().delay = ms(500);
    let callers = [nodes[0].ask(1), nodes[1].ask(1)];
    pass(10).await;
    for node in &nodes {
        reload(&fleet, node, &["other"]);
    }
    assert_eq!(crate::rig::answers(callers).await, [value("v"), value("v")]);
    pass(61_000).await;
    assert!(nodes.iter().all(|node| node.origin().queued == 0));
    assert_eq!(fleet.tier().records("g:item"), []);
    assert_eq!(fleet.tier().records("g:other").len(), 1);
}
