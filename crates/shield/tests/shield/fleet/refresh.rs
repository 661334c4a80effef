//! Expiry, refreshes and warm-up cost the origin what they do on a lone node.

use tidewall_shield::KeyState;

use super::{Fleet, Node, assert_all_read};
use crate::rig::{Plan, answers, count, item, ms, pass, value};
use crate::script::Fault;

/// The queries that a key costs when every node reads it all the time for ten of its lives.
async fn cost_of_a_hot_key<const N: usize>(configure: impl Fn(&mut Plan)) -> usize {
    let (fleet, nodes) = Fleet::of::<N>(|plan| {
        plan.options.ttl = Some(ms(2000));
        configure(plan);
    })
    .await;
    fleet.script().delay = ms(20);
    for (node, index) in nodes.iter().zip(1..) {
        node.faults().latency = ms(index % 3);
    }
    let read = |node: Node| async move {
        let until = tokio::time::Instant::now() + ms(19_900);
        while tokio::time::Instant::now() < until {
            assert_eq!(node.get(1).await, value("v"));
            pass(10).await;
        }
    };
    nodes.into_iter().map(read).collect::<tokio::task::JoinSet<_>>().join_all().await;
    fleet.queries()
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_costs_the_same_however_many_nodes_read_it() {
    let ways: [fn(&mut Plan); 4] = [
        |_| {},
        |plan| plan.options.refresh_ahead = true,
        |plan| plan.options.stale_while_revalidate = ms(1000),
        |plan| (plan.options.ttl, plan.options.refresh_every) = (None, Some(ms(2000))),
    ];
    for (index, way) in ways.into_iter().enumerate() {
        let alone = cost_of_a_hot_key::<1>(way).await;
        let together = cost_of_a_hot_key::<6>(way).await;
        assert!(
            alone >= 10 && alone.abs_diff(together) <= 1,
            "way {index}: {alone} alone and {together} together"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_has_what_is_left_of_the_entrys_life() {
    let (_fleet, [a, b]) = Fleet::of(|plan| plan.options.ttl = Some(ms(10_000))).await;
    answers([a.ask(1), a.ask(99)]).await;
    pass(7000).await;
    answers([b.ask(1), b.ask(99)]).await;
    let left = |id| b.source.explain(&item(id)).expires_in;
    assert_eq!((left(1), left(99)), (Some(ms(3000)), Some(ms(23_000))));
}

#[tokio::test(start_paused = true)]
async fn schedules_that_are_out_of_step_reload_each_key_once_a_period() {
    let fleet = Fleet::new().await;
    let mut nodes = Vec::new();
    fleet.script().batch = 100;
    for _ in 0..3 {
        nodes.extend(fleet.join::<1>(|plan| plan.options.refresh_every = Some(ms(3000))).await);
        pass(700).await;
    }
    assert_all_read(&nodes, 1, value("v")).await;
    fleet.script().put(1, "new");
    pass(30_000).await;
    assert_all_read(&nodes, 1, value("new")).await;
    assert!((10..=12).contains(&fleet.queries()), "{}", fleet.queries());
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_fails_leaves_the_shared_value_and_is_not_repeated_by_each_node() {
    let (fleet, nodes) =
        Fleet::of::<4>(|plan| (plan.options.ttl, plan.options.refresh_ahead) = (Some(ms(10_000)), true))
            .await;
    assert_all_read(&nodes[..3], 1, value("v")).await;
    pass(8000).await;
    fleet.script().fault = Some(Fault::Error);
    for node in &nodes {
        assert_eq!(node.get(1).await, value("v"));
        pass(100).await;
    }
    assert_eq!(fleet.queries(), 2);
    assert_eq!(nodes[3].source.explain(&item(1)).expires_in, Some(ms(1600)));
}

#[tokio::test(start_paused = true)]
async fn warm_up_lists_and_loads_once_for_nodes_that_start_together_or_later() {
    let fleet = Fleet::new().await;
    fleet.script().fill(5000);
    fleet.script().batch = 200;
    fleet.script().delay = ms(5);
    fleet.script().scan_delay = ms(8000);
    let mut nodes = fleet.join::<3>(|plan| plan.options.warm = true).await.to_vec();
    nodes.extend(fleet.join::<1>(|plan| plan.options.warm = true).await);
    assert!(nodes.iter().all(|node| node.source.status().keys == 5000));
    let loaded: usize = fleet.script().queries.iter().map(|query| query.keys.len()).sum();
    assert_eq!((fleet.script().scans, loaded), (1, 5000));
    fleet.assert_nothing_left(&nodes).await;
}

#[tokio::test(start_paused = true)]
async fn asking_for_another_warm_up_lists_afresh() {
    let (fleet, [node]) = Fleet::of(|plan| plan.options.warm = true).await;
    fleet.script().put(77, "late");
    node.source.warm();
    node.until_ready().await;
    assert_eq!((node.state(77), fleet.script().scans), (KeyState::Fresh, 2));
}

#[tokio::test(start_paused = true)]
async fn a_listing_that_has_lost_a_page_is_made_again() {
    let (fleet, [_first]) = Fleet::of(|plan| plan.options.warm = true).await;
    fleet.tier().kept.retain(|key, _| !key.starts_with(b"p:"));
    let [second] = fleet.join(|plan| plan.options.warm = true).await;
    assert_eq!((second.source.status().keys, fleet.script().scans), (10, 2));
    assert_eq!(count(&answers((0..10).map(|id| second.ask(id))).await, &value("v")), 10);
    assert_eq!(fleet.queries(), 10);
}
