//! A part of the tier that is down while messages flow.

use tidewall_shield::{KeyState, TierError};

use super::following::Log;
use super::{Fleet, Node, assert_all_read};
use crate::rig::{item, pass, value};

pub(super) fn has_odd_keys(name: &[u8]) -> bool {
    name.starts_with(b"v") && name.last().is_some_and(|digit| digit % 2 == 1)
}

pub(super) fn has_generations_too(name: &[u8]) -> bool {
    has_odd_keys(name) || name.starts_with(b"g:")
}

impl Node {
    /// Writes the row, deletes the key, and gives what DEL would answer.
    async fn try_change(&self, id: usize, row: &'static str) -> Result<(), TierError> {
        self.write(id, row);
        self.shield.changes_sent().await?;
        self.shield.check_delivered(self.shield.digest_of(0, &item(id)).as_slice())
    }
}

#[tokio::test(start_paused = true)]
async fn only_its_own_keys_are_not_shared_and_have_their_dels_refused() {
    for shard in [has_odd_keys, has_generations_too] {
        let (fleet, nodes) = Fleet::of::<2>(|_| {}).await;
        for id in 1..=4 {
            assert_all_read(&nodes, id, value("v")).await;
        }
        for node in &nodes {
            node.faults().dead_shard = Some(shard);
        }
        pass(5000).await;
        assert!(nodes.iter().all(|node| (1..=4).all(|id| node.state(id) == KeyState::Fresh)));
        for node in &nodes {
            node.get_together([5, 6]).await;
        }
        assert_eq!([5, 6].map(|id| fleet.script().loads_of(&format!("item:{id}"))), [2, 1]);

        assert_eq!(nodes[0].try_change(1, "new").await, Err(TierError::new("a shard is down")));
        assert_eq!(nodes[0].try_change(2, "new").await, Ok(()));
        assert!(nodes[0].shield.published().await.is_err() && nodes[0].shield.owes_changes());
        for id in [1, 2] {
            assert_all_read(&nodes, id, value("new")).await;
        }

        nodes[0].faults().dead_shard = None;
        let store = nodes[0].shield.store();
        let key = store.key(nodes[0].source.space(), b"item:1");
        store.lock(&[key], nodes[0].shield.now()).remove(&key);
        assert_eq!(nodes[0].get(1).await, value("new"), "before the replay");
        nodes[1].faults().dead_shard = None;
        pass(1000).await;
        assert_all_read(&nodes, 1, value("new")).await;
        for node in &nodes {
            let shared = node.shared();
            assert_eq!(
                (node.state(3), shared.gaps, shared.renewals, shared.pending),
                (KeyState::Fresh, 0, 0, 0)
            );
        }
        fleet.assert_nothing_left(&nodes).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_reaches_the_shard_meanwhile_is_told_again_at_the_replay() {
    let (_fleet, nodes) = Fleet::of::<2>(|_| {}).await;
    assert_all_read(&nodes, 1, value("v")).await;
    nodes[0].faults().dead_shard = Some(has_odd_keys);
    assert!(nodes[0].try_change(1, "new").await.is_err());
    nodes[1].get(1).await;
    nodes[0].faults().dead_shard = None;
    pass(600).await;
    assert_all_read(&nodes, 1, value("new")).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_that_cannot_read_the_generation_still_keeps_what_it_loads() {
    let (fleet, [other]) = Fleet::of(|_| {}).await;
    let late = fleet.start(|_| {});
    late.faults().dead_shard = Some(has_generations_too);
    late.until_ready().await;
    late.get(2).await;
    pass(5000).await;
    assert_eq!(late.state(2), KeyState::Fresh);
    other.change(2, "new").await;
    pass(1).await;
    assert_eq!(late.get(2).await, value("new"));
}

#[tokio::test(start_paused = true)]
async fn a_follower_whose_removals_wait_confirms_nothing() {
    let fleet = Fleet::new().await;
    let log = Log::default();
    let (first, _) = fleet.follower(&log).await;
    first.get(1).await;
    first.faults().dead_shard = Some(has_odd_keys);
    fleet.commit(&log, 1, "new");
    pass(100).await;
    assert_eq!(fleet.follower(&log).await.0.get(1).await, value("new"));
}

#[tokio::test(start_paused = true)]
async fn more_removals_than_can_wait_become_a_new_generation() {
    let (_fleet, nodes) = Fleet::of::<2>(|plan| plan.memory = Some(8 << 20)).await;
    assert_all_read(&nodes, 1, value("v")).await;
    nodes[0].faults().dead_shard = Some(has_odd_keys);
    for id in (1..6000).step_by(2) {
        let _ = nodes[0].try_change(id, "new").await;
        assert!(nodes[0].shared().pending < 1500);
    }
    assert_all_read(&nodes, 1, value("new")).await;
}
