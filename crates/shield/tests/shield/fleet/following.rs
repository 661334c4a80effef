//! Nodes that each follow the origin's changes, as they come, go and lag.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tidewall_shield::{ChangeFeed, Changes, Continuity, Grouping, KeyState, LoadError};
use tokio::time::Instant;

use super::tier::State;
use super::{Fleet, Node, assert_all_read};
use crate::rig::{item, ms, pass, value};

/// When each row changed. `None` stands for the whole table.
pub type Log = Arc<Mutex<Vec<(Instant, Option<usize>)>>>;

#[derive(Default)]
pub struct Feed {
    log: Log,
    /// With one, a row is reported as a group.
    grouping: Option<Grouping>,
    pub lag: Mutex<Duration>,
    pub is_cut: Mutex<bool>,
    position: Mutex<Option<usize>>,
}

#[async_trait]
impl ChangeFeed for Feed {
    fn sources(&self) -> Vec<String> {
        vec!["item".into()]
    }

    async fn follow(&self, changes: &Changes) -> LoadError {
        let mut continuity =
            Some(if self.position.lock().is_some() { Continuity::Resumed } else { Continuity::Gap });
        while !*self.is_cut.lock() {
            self.catch_up(changes);
            if let Some(continuity) = continuity.take() {
                changes.declare_groupings(0, self.grouping.as_slice());
                changes.source_followed(0, continuity);
            }
            changes.heard(Some(*self.lag.lock()));
            pass(10).await;
        }
        LoadError::new("the stream was cut")
    }
}

impl Feed {
    pub fn new(log: &Log, grouping: Option<Grouping>) -> Self {
        Self { log: Arc::clone(log), grouping, ..Self::default() }
    }

    /// It cannot resume, as when its replication slot is gone.
    pub fn forget_position(&self) {
        *self.position.lock() = None;
    }

    fn catch_up(&self, changes: &Changes) {
        let log = self.log.lock();
        let mut position = self.position.lock();
        let position = position.get_or_insert(log.len());
        for (_, row) in
            log[*position..].iter().take_while(|(logged_at, _)| logged_at.elapsed() >= *self.lag.lock())
        {
            match (row, &self.grouping) {
                (Some(id), Some(grouping)) => {
                    changes.group_changed(0, grouping, &[id.to_string().as_bytes()])
                }
                (Some(id), None) => changes.key_changed(0, &item(id)),
                (None, _) => changes.source_changed(0),
            }
            *position += 1;
        }
    }
}

impl Fleet {
    pub(super) fn start_following(&self, log: &Log) -> (Node, Arc<Feed>) {
        let feed = Arc::new(Feed::new(log, None));
        (self.start(|plan| plan.feed = Some(feed.clone())), feed)
    }

    pub(super) async fn follower(&self, log: &Log) -> (Node, Arc<Feed>) {
        let (node, feed) = self.start_following(log);
        node.until_ready().await;
        (node, feed)
    }

    pub(super) fn commit(&self, log: &Log, id: usize, row: &'static str) {
        self.script().put(id, row);
        log.lock().push((Instant::now(), Some(id)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_removes_the_shared_entry_and_revokes_a_lagging_nodes_lock() {
    let fleet = Fleet::new().await;
    let log = Log::default();
    let (prompt, _) = fleet.follower(&log).await;
    let (lagging, feed) = fleet.follower(&log).await;
    *feed.lag.lock() = ms(2500);
    lagging.get(1).await;
    fleet.script().delay = ms(500);
    let early = lagging.ask(2);
    pass(10).await;
    fleet.commit(&log, 1, "new");
    fleet.commit(&log, 2, "new");
    assert_eq!(early.await.unwrap(), value("v"));
    assert_eq!(
        (prompt.get(1).await, prompt.get(2).await, lagging.get(2).await),
        (value("new"), value("new"), value("new"))
    );
    pass(5000).await;
    assert_eq!(lagging.get(1).await, value("new"));
}

#[tokio::test(start_paused = true)]
async fn a_change_to_the_whole_table_reaches_the_tier() {
    let fleet = Fleet::new().await;
    let log = Log::default();
    let nodes = [fleet.follower(&log).await.0, fleet.follower(&log).await.0];
    assert_all_read(&nodes, 1, value("v")).await;
    fleet.script().put(1, "new");
    log.lock().push((Instant::now(), None));
    pass(20).await;
    assert_all_read(&nodes, 1, value("new")).await;
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_joins_another_keeps_the_fleets_entries() {
    let fleet = Fleet::new().await;
    let log = Log::default();
    let (first, _) = fleet.follower(&log).await;
    first.get(1).await;
    let (second, _) = fleet.follower(&log).await;
    assert_eq!((second.get(1).await, first.state(1), fleet.queries()), (value("v"), KeyState::Fresh, 1));
}

#[tokio::test(start_paused = true)]
async fn followers_that_start_together_make_one_generation_between_them() {
    let fleet = Fleet::new().await;
    let log = Log::default();
    let mut nodes = Vec::new();
    for _ in 0..4 {
        nodes.push(fleet.start_following(&log).0);
        pass(30).await;
    }
    pass(600).await;
    assert!(nodes.iter().all(|node| node.shield.is_ready()));
    assert_eq!(nodes.iter().map(|node| node.shared().renewals).sum::<u64>(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_change_that_nobody_followed_is_never_served_from_the_tier() {
    for is_first_running in [false, true] {
        let fleet = Fleet::new().await;
        let log = Log::default();
        let (first, feed) = fleet.follower(&log).await;
        first.get_together([1, 2]).await;
        *feed.is_cut.lock() = true;
        let _first = is_first_running.then_some(first);
        pass(20).await;
        fleet.commit(&log, 1, "new");
        fleet.commit(&log, 2, "new");
        let (second, _) = fleet.start_following(&log);
        pass(50).await;
        assert_eq!(second.get(1).await, value("new"));
        second.until_ready().await;
        assert_eq!(second.get(2).await, value("new"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lagging_node_confirms_only_when_it_has_caught_up() {
    for (lag, dies, renewals) in [(1500, false, 0), (1500, true, 1), (60_000, false, 1)] {
        let fleet = Fleet::new().await;
        let log = Log::default();
        let (first, feed) = fleet.follower(&log).await;
        first.get(1).await;
        *feed.lag.lock() = ms(lag);
        fleet.commit(&log, 1, "new");
        let (second, _) = fleet.start_following(&log);
        pass(500).await;
        let _first = (!dies).then_some(first);
        second.until_ready().await;
        assert_eq!((second.get(1).await, second.shared().renewals), (value("new"), renewals));
    }
}

#[tokio::test(start_paused = true)]
async fn memory_is_trusted_only_while_both_the_feed_and_the_tier_are_up() {
    let fleet = Fleet::new().await;
    let log = Log::default();
    let (node, feed) = fleet.follower(&log).await;
    let is_trusted = async || {
        pass(3000).await;
        node.get(1).await;
        pass(1100).await;
        assert_eq!(node.shield.is_ready(), node.state(1) == KeyState::Fresh);
        node.shield.is_ready()
    };
    let up = State::Up;
    let cut = State::Cut;
    for (is_feed_cut, link) in
        [(true, up), (true, cut), (false, cut), (false, up), (true, cut), (true, up), (false, up)]
    {
        *feed.is_cut.lock() = is_feed_cut;
        node.faults().state = link;
        assert_eq!(is_trusted().await, !is_feed_cut && link == up);
        assert_eq!(node.source.status().stream.unwrap().down.is_some(), is_feed_cut);
    }
}
