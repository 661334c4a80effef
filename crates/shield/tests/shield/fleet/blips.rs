//! One node's trouble stays its own, unless the tier may have lost a write.

use tidewall_shield::{GateOptions, KeyState};

use super::following::{Feed, Log};
use super::tier::State;
use super::{Fleet, assert_all_read};
use crate::rig::{ms, pass, value};
use crate::script::Fault;

#[tokio::test(start_paused = true)]
async fn a_blip_leaves_the_others_their_values_stale_copies_and_gates() {
    for state in [State::Cut, State::Silent, State::Paused] {
        let (fleet, [steady, shaky]) = Fleet::of(|plan| {
            plan.options.gate = Some(GateOptions::default());
            plan.options.ttl = Some(ms(60_000));
            plan.options.stale_if_error = ms(3_600_000);
        })
        .await;
        steady.get(1).await;
        pass(61_000).await;
        steady.get(2).await;
        fleet.script().fault = Some(Fault::Error);
        shaky.faults().state = state;
        pass(5000).await;
        shaky.heal().await;
        pass(1000).await;
        assert_eq!((shaky.shared().gaps, shaky.shared().renewals), (1, 0));
        assert_eq!(
            (steady.get(1).await, steady.state(2), steady.gate().builds),
            (value("v"), KeyState::Fresh, 1)
        );
        assert_eq!(shaky.get(2).await, value("v"), "it fills again from the tier");
    }
}

#[tokio::test(start_paused = true)]
async fn what_was_deleted_on_either_side_of_a_gap_goes_and_nothing_else() {
    let (fleet, nodes) = Fleet::of::<2>(|_| {}).await;
    for id in 1..=3 {
        assert_all_read(&nodes, id, value("v")).await;
    }
    nodes[0].cut().await;
    assert!(!nodes[0].shield.owes_changes());
    nodes[0].write(1, "new");
    nodes[1].change(2, "new").await;
    assert!(nodes[0].shield.owes_changes());
    nodes[0].heal().await;
    for (id, row) in [(1, "new"), (2, "new"), (3, "v")] {
        assert_all_read(&nodes, id, value(row)).await;
    }
    assert_eq!((fleet.queries(), nodes[0].shield.owes_changes()), (5, false));
}

#[tokio::test(start_paused = true)]
async fn a_flush_that_was_cut_off_is_made_again_also_if_a_reload_has_replaced_its_source() {
    for reloads in [false, true] {
        let (fleet, nodes) = Fleet::of::<2>(|_| {}).await;
        assert_all_read(&nodes, 1, value("v")).await;
        fleet.script().put(1, "new");
        nodes[0].faults().state = State::Silent;
        nodes[0].flush();
        assert!(nodes[0].shield.published().await.is_err());
        if reloads {
            super::invalidation::reload(&fleet, &nodes[0], &["other"]);
        }
        nodes[0].heal().await;
        assert_eq!(nodes[1].get(1).await, value("new"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_set_that_arrives_after_its_replay_is_never_read() {
    let (fleet, nodes) = Fleet::of::<2>(|_| {}).await;
    nodes[0].set(1, "late");
    nodes[0].shield.published().await.unwrap();
    let on_its_way = fleet.tier().at("v0:item:1").clone();
    nodes[0].faults().state = State::Silent;
    nodes[0].set(1, "late");
    assert!(nodes[0].shield.published().await.is_err());
    nodes[0].heal().await;
    nodes[1].change(1, "new").await;
    *fleet.tier().at("v0:item:1") = on_its_way;
    assert_all_read(&nodes, 1, value("new")).await;
}

#[tokio::test(start_paused = true)]
async fn a_senders_last_message_that_was_dropped_is_noticed_when_it_is_back() {
    let (_fleet, [a, b]) = Fleet::of(|_| {}).await;
    b.get(1).await;
    pass(700).await;
    b.faults().is_deaf = true;
    a.change(1, "new").await;
    b.faults().is_deaf = false;
    a.cut().await;
    a.heal().await;
    pass(10).await;
    assert_eq!((b.get(1).await, b.shared().gaps), (value("new"), 1));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_starts_cut_off_empties_nobody() {
    let (fleet, [steady]) = Fleet::of(|_| {}).await;
    steady.get(1).await;
    let late = fleet.start(|_| {});
    late.cut().await;
    late.heal().await;
    assert_eq!((late.get(1).await, steady.state(1), fleet.queries()), (value("v"), KeyState::Fresh, 1));
}

#[tokio::test(start_paused = true)]
async fn a_failover_that_no_node_saw_brings_nothing_back() {
    let (fleet, [first]) = Fleet::of(|_| {}).await;
    first.get(1).await;
    let replica = fleet.tier().kept.clone();
    first.change(1, "new").await;
    drop(first);
    fleet.tier().fail_over_to(replica);
    assert_all_read(&fleet.join::<2>(|_| {}).await, 1, value("new")).await;
}

#[tokio::test(start_paused = true)]
async fn over_a_tier_with_no_epoch_any_gap_empties_the_fleet() {
    let fleet = Fleet::new().await;
    fleet.tier().hides_epoch = true;
    let [steady, shaky] = fleet.join(|_| {}).await;
    steady.get(1).await;
    shaky.cut().await;
    shaky.heal().await;
    assert_eq!(steady.state(1), KeyState::Absent);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_one_node_loses_costs_the_others_nothing() {
    for loses_link in [false, true] {
        let fleet = Fleet::new().await;
        let log = Log::default();
        let (steady, _) = fleet.follower(&log).await;
        let (shaky, feed) = fleet.follower(&log).await;
        steady.get_together([1, 2]).await;
        *feed.is_cut.lock() = true;
        if loses_link {
            shaky.cut().await;
        }
        pass(100).await;
        feed.forget_position();
        fleet.commit(&log, 1, "new");
        *feed.is_cut.lock() = false;
        pass(3000).await;
        shaky.heal().await;
        assert_eq!((shaky.get(1).await, shaky.get(2).await), (value("new"), value("v")));
        assert_eq!((steady.state(2), fleet.queries()), (KeyState::Fresh, 3));
    }
}

#[tokio::test(start_paused = true)]
async fn more_changes_than_a_cut_off_follower_can_hold_are_left_to_one_that_followed() {
    for has_witness in [true, false] {
        let fleet = Fleet::new().await;
        let log = Log::default();
        let (steady, _) = fleet.follower(&log).await;
        let shaky = fleet.start(|plan| {
            plan.feed = Some(std::sync::Arc::new(Feed::new(&log, None)));
            plan.memory = Some(8 << 20);
        });
        shaky.until_ready().await;
        steady.get_together([1, 2]).await;
        let _steady = has_witness.then_some(steady);
        shaky.cut().await;
        for id in (1000..4000).chain([1]) {
            fleet.commit(&log, id, "new");
        }
        pass(100).await;
        shaky.heal().await;
        assert_eq!((shaky.get(1).await, shaky.shared().renewals), (value("new"), u64::from(!has_witness)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_fetch_that_is_on_its_way_at_a_failover_brings_back_no_removed_value() {
    let (fleet, [node]) = Fleet::of(|_| {}).await;
    node.get(1).await;
    pass(100).await;
    let replica = fleet.tier().kept.clone();
    node.write(1, "new");
    pass(100).await;
    node.faults().latency = ms(5);
    let fail_over = async {
        pass(1).await;
        fleet.tier().fail_over_to(replica);
    };
    assert_eq!(tokio::join!(node.get(1), fail_over).0, value("new"));
}
