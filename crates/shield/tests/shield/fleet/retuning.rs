//! A reload that changes the TTLs, one node at a time.

use tidewall_shield::KeyState;

use super::following::Log;
use super::{Fleet, assert_all_read};
use crate::rig::{item, ms, pass, value};

#[tokio::test(start_paused = true)]
async fn shared_entries_stay_in_use_and_end_by_the_new_ttl() {
    let (fleet, nodes) = Fleet::of::<3>(|_| {}).await;
    nodes[0].get(0).await;
    pass(50_000).await;
    nodes[0].get_together([1, 2, 3]).await;
    pass(20_000).await;
    nodes[1].get(1).await;
    for node in &nodes[..2] {
        node.retune(|options| options.ttl = Some(ms(60_000)));
    }
    nodes[1].get(2).await;
    let left = |node: usize, id| nodes[node].source.explain(&item(id)).expires_in;
    assert_eq!([left(0, 1), left(1, 1), left(1, 2)], [Some(ms(40_000)); 3]);
    assert_eq!((left(0, 0), fleet.queries()), (None, 4));

    fleet.script().put(0, "new");
    assert_all_read(&nodes[..2], 0, value("new")).await;
    nodes[2].change(3, "new").await;
    pass(1).await;
    assert_all_read(&nodes, 3, value("new")).await;

    let [restarted] = fleet.join(|plan| plan.options.ttl = Some(ms(60_000))).await;
    let queries = fleet.queries();
    assert_eq!((restarted.get(0).await, fleet.queries()), (value("new"), queries));
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_has_reloaded_confirms_for_one_that_has_not() {
    let fleet = Fleet::new().await;
    let log = Log::default();
    let (first, _) = fleet.follower(&log).await;
    first.get(1).await;
    first.retune(|options| options.ttl = Some(ms(600_000)));
    let (second, _) = fleet.follower(&log).await;
    assert_eq!((first.state(1), second.shared().renewals), (KeyState::Fresh, 0));
}
