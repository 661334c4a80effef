//! Groups in the shared tier.

use std::sync::Arc;

use tidewall_shield::{Fold, KeyState, Record};

use super::following::{Feed, Log};
use super::{Fleet, Node, assert_all_read};
use crate::groups::{PAGES, by_id};
use crate::rig::{Plan, answers, ms, pass, value};

const GENERATION: &[u8] = include_bytes!("../../golden/generation-v1.bin");
/// The token of the group of `item:1:*`.
const TOKEN: &[u8] = include_bytes!("../../golden/group-token-v1.bin");
/// A page of that group is `golden`.
const ENTRY: &[u8] = include_bytes!("../../golden/grouped-entry-v1.bin");

impl Fleet {
    pub(super) fn start_grouped(&self, log: &Log, configure: impl FnOnce(&mut Plan)) -> (Node, Arc<Feed>) {
        let feed = Arc::new(Feed::new(log, Some(by_id(Fold::Exact))));
        let node = self.start(|plan| {
            plan.pattern = PAGES;
            plan.feed = Some(feed.clone());
            configure(plan);
        });
        (node, feed)
    }

    async fn grouped(&self, log: &Log) -> (Node, Arc<Feed>) {
        let (node, feed) = self.start_grouped(log, |_| {});
        node.until_ready().await;
        (node, feed)
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_reaches_shared_pages_that_the_node_never_held_and_no_other_group() {
    let fleet = Fleet::new().await;
    let log = Log::default();
    let (prompt, _) = fleet.grouped(&log).await;
    let (lagging, feed) = fleet.grouped(&log).await;
    *feed.lag.lock() = ms(2000);
    lagging.get_all(["1:1", "1:2", "2:1"]).await;
    assert_eq!([prompt.get("1:2").await], [value("v")]);
    let messages = fleet.tier().messages.len();
    fleet.commit(&log, 1, "new");
    pass(20).await;
    assert!(fleet.tier().messages[messages..].iter().all(|message| message.len() < 64), "no key is named");
    assert_eq!(prompt.get_all(["1:1", "1:2", "2:1"]).await, [value("new"), value("new"), value("v")]);
    assert_eq!(fleet.queries(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_lagging_nodes_load_that_was_under_way_answers_no_other_node() {
    let fleet = Fleet::new().await;
    let log = Log::default();
    let (prompt, _) = fleet.grouped(&log).await;
    let (lagging, feed) = fleet.grouped(&log).await;
    *feed.lag.lock() = ms(2000);
    fleet.script().delay = ms(500);
    let early = lagging.ask("1:1");
    pass(10).await;
    fleet.commit(&log, 1, "new");
    pass(20).await;
    assert_eq!(prompt.get("1:1").await, value("new"));
    assert_eq!(early.await.unwrap(), value("v"));
    pass(2000).await;
    assert_eq!(lagging.get("1:1").await, value("new"));
}

#[tokio::test(start_paused = true)]
async fn nodes_that_miss_a_groups_pages_at_once_load_each_once() {
    let fleet = Fleet::new().await;
    let log = Log::default();
    let mut nodes = Vec::new();
    for _ in 0..4 {
        nodes.push(fleet.grouped(&log).await.0);
        nodes.last().unwrap().faults().latency = ms(1);
    }
    fleet.script().delay = ms(50);
    let pages = |node: &Node| Vec::from_iter((0..8).map(|page| node.ask(format!("1:{page}"))));
    answers(nodes.iter().flat_map(pages)).await;
    assert_eq!(fleet.queries(), 8);
    fleet.assert_nothing_left(&nodes).await;
}

#[tokio::test(start_paused = true)]
async fn a_token_outlasts_the_entries_that_need_it_and_one_that_is_evicted_only_costs_loads() {
    let fleet = Fleet::new().await;
    let log = Log::default();
    let (first, _) = fleet.grouped(&log).await;
    let (second, _) = fleet.grouped(&log).await;
    for page in 0..5 {
        first.get(format!("1:{page}")).await;
        pass(290_000).await;
        second.get(format!("1:{page}")).await;
        assert_eq!(fleet.queries(), page + 1);
    }
    first.get("1:9").await;
    fleet.tier().kept.retain(|name, _| !name.starts_with(b"t:"));
    assert_eq!(second.get("1:9").await, value("v"));
    assert_eq!(fleet.queries(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_written_page_and_its_deadline_are_shared_and_go_with_their_group() {
    let fleet = Fleet::new().await;
    let log = Log::default();
    let nodes = [fleet.grouped(&log).await.0, fleet.grouped(&log).await.0, fleet.grouped(&log).await.0];
    nodes[0].set("1:1", "written");
    nodes[0].shield.published().await.unwrap();
    nodes[0].expire("1:1", 9000);
    nodes[0].shield.published().await.unwrap();
    assert_eq!(nodes[1].get("1:1").await, value("written"));
    assert!(nodes[1].source.explain(b"item:1:1").expires_in <= Some(ms(9000)));
    fleet.commit(&log, 1, "new");
    pass(20).await;
    assert_eq!(nodes[2].get("1:1").await, value("new"));
    assert_all_read(&nodes, "1:1", value("new")).await;
}

#[tokio::test(start_paused = true)]
async fn a_group_settles_for_a_node_that_has_not_heard_of_its_change() {
    let fleet = Fleet::new().await;
    let log = Log::default();
    let (prompt, _) = fleet.start_grouped(&log, |plan| plan.limits.settle = ms(200));
    let (lagging, feed) = fleet.start_grouped(&log, |plan| plan.limits.settle = ms(200));
    prompt.until_ready().await;
    lagging.until_ready().await;
    pass(500).await;
    *feed.lag.lock() = ms(2000);
    fleet.commit(&log, 1, "v");
    pass(20).await;
    lagging.get_all(["1:1", "2:1"]).await;
    pass(250).await;
    assert_eq!([lagging.state("1:1"), lagging.state("2:1")], [KeyState::Absent, KeyState::Fresh]);
}

#[tokio::test(start_paused = true)]
async fn a_node_without_these_groupings_cannot_vouch_for_their_entries() {
    let fleet = Fleet::new().await;
    let log = Log::default();
    let (first, _) = fleet.grouped(&log).await;
    let plain = fleet.start(|plan| {
        plan.pattern = PAGES;
        plan.feed = Some(Arc::new(Feed::new(&log, None)));
    });
    plain.until_ready().await;
    first.get("1:1").await;
    drop(first);
    pass(20).await;
    fleet.commit(&log, 1, "new");
    pass(20).await;
    assert_eq!(fleet.grouped(&log).await.0.get("1:1").await, value("new"));
}

#[tokio::test(start_paused = true)]
async fn a_token_and_an_entry_of_version_1_are_read() {
    let fleet = Fleet::new().await;
    let (node, _) = fleet.grouped(&Log::default()).await;
    fleet.tier().at("g:item").put(0, &Record { bytes: GENERATION.into(), ttl: ms(60_000) });
    pass(1000).await;
    let variant = u64::from_le_bytes(ENTRY[2..10].try_into().unwrap());
    fleet
        .tier()
        .at("t:item:f8373ac20c9b3e9d")
        .put(variant, &Record { bytes: TOKEN.into(), ttl: ms(600_000) });
    fleet.tier().at("v0:item:1:1").put(variant, &Record { bytes: ENTRY.into(), ttl: ms(300_000) });
    assert_eq!(node.get("1:1").await, value("golden"));
    fleet.script().put(1, "golden");
    node.get("1:2").await;
    assert_eq!(fleet.tier().records("v0:item:1:2")[0].1.bytes, ENTRY);
}
