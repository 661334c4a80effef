//! Barriers and the audit across nodes.

use std::sync::Arc;

use bytes::Bytes;
use tidewall_shield::{Consistency, KeyState};
use tokio::time::Instant;

use super::shards::has_odd_keys;
use super::tier::State;
use super::{Fleet, Node};
use crate::audit::audits;
use crate::logged::{Feed, Log};
use crate::rig::{Answer, Plan, ms, pass, timed, value};

/// Question 9 about `item` of `shop`, its answer, a roster, and that node 7 has left.
const NOTICES: &[u8] = include_bytes!("../../golden/barrier-notices-v1.bin");

impl Fleet {
    async fn add(&self, log: &Log, configure: impl FnOnce(&mut Plan)) -> (Node, Arc<Feed>) {
        let feed = log.feed();
        let node = self.start(|plan| {
            plan.feed = Some(feed.clone());
            configure(plan);
        });
        node.until_ready().await;
        (node, feed)
    }
}

/// Two nodes that know each other, and hold rows 1 and 2. The feed is the second's.
async fn pair() -> (Fleet, Log, [Node; 2], Arc<Feed>) {
    let fleet = Fleet::new().await;
    let log = Log::default();
    let (writer, _) = fleet.add(&log, |_| ()).await;
    let (reader, feed) = fleet.add(&log, |plan| plan.options.stale_if_error = ms(3_600_000)).await;
    pass(3000).await;
    writer.get_together([1, 2]).await;
    reader.get_together([1, 2]).await;
    (fleet, log, [writer, reader], feed)
}

#[tokio::test(start_paused = true)]
async fn it_waits_for_the_other_nodes_stream_and_empties_nothing() {
    let (_fleet, log, [writer, reader], feed) = pair().await;
    feed.state().delay = ms(300);
    log.commit(&writer, 1, "new");
    let (outcome, took) = timed(writer.shield.sync(None)).await;
    assert!(outcome.is_ok() && took < ms(320), "{outcome:?} {took:?}");
    assert_eq!((reader.get(1).await, reader.state(2)), (value("new"), KeyState::Fresh));
}

#[tokio::test(start_paused = true)]
async fn a_silent_node_is_waited_for_until_it_distrusts_its_memory_also_by_one_that_never_heard_it() {
    for has_witness in [true, false] {
        let (fleet, log, [writer, reader], feed) = pair().await;
        feed.state().delay = ms(2990);
        reader.faults().state = State::Silent;
        if !has_witness {
            writer.faults().state = State::Silent;
        }
        let (newcomer, _) = fleet.add(&log, |_| ()).await;
        log.commit(&writer, 1, "new");
        let began = Instant::now();
        while newcomer.shield.sync(None).await.is_err() {}
        assert!(began.elapsed() < ms(2800), "{:?} {has_witness}", began.elapsed());
        assert_eq!(reader.get(1).await, value("new"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_without_the_tier_passes_its_own_barriers_and_still_has_hits() {
    let (fleet, log, [writer, reader], feed) = pair().await;
    reader.faults().state = State::Cut;
    pass(3000).await;
    reader.get(1).await;
    let queries = fleet.queries();
    reader.get(1).await;
    assert_eq!(fleet.queries(), queries);

    feed.state().delay = ms(300);
    log.commit(&writer, 1, "new");
    writer.shield.sync(None).await.unwrap();
    assert_eq!(reader.get(1).await, value("new"));

    feed.state().is_cut = true;
    for row in ["newer", "newest"] {
        log.commit(&writer, 1, row);
        writer.shield.sync(None).await.unwrap();
        assert_eq!(reader.get(1).await, value(row));
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_joins_leaves_or_reconnects_holds_nobody_up() {
    let (fleet, log, [writer, reader], _) = pair().await;
    let assert_quick = async |node: &Node| {
        let (outcome, took) = timed(node.shield.sync(None)).await;
        assert!(outcome.is_ok() && took < ms(20), "{outcome:?} {took:?}");
    };
    let (newcomer, _) = fleet.add(&log, |_| ()).await;
    assert_quick(&newcomer).await;
    reader.faults().state = State::Cut;
    while reader.shared().down.is_none() {
        pass(1).await;
    }
    reader.faults().state = State::Up;
    reader.until_ready().await;
    assert_quick(&writer).await;
    reader.shield.leave_fleet();
    reader.shield.published().await.unwrap();
    reader.faults().state = State::Silent;
    assert_quick(&writer).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_stream_stays_down_gives_up_its_values_or_fails_the_barrier() {
    let (_fleet, log, [writer, reader], feed) = pair().await;
    feed.state().is_cut = true;
    pass(10).await;
    reader.get(1).await;
    log.commit(&writer, 1, "new");
    writer.shield.sync(None).await.unwrap();
    assert_eq!((reader.state(1), reader.get(1).await), (KeyState::Absent, value("new")));
    feed.state().is_blind = true;
    let error = writer.shield.sync(None).await.unwrap_err().to_string();
    assert!(error.contains("on another node: the replica's position"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn it_fails_without_the_tier_and_beside_a_node_that_follows_nothing_or_does_not_answer() {
    let (fleet, _, [writer, _reader], _) = pair().await;
    let error = async || writer.shield.sync(None).await.unwrap_err().to_string();
    // A node of the first release sends heartbeats, and skips the question.
    let heartbeat = [&[1][..], &7_u128.to_le_bytes(), &1_u64.to_le_bytes(), &[0; 8]].concat();
    fleet.tier().publish(heartbeat.into());
    assert!(error().await.contains("within 2s"));
    let [_unfollowed] = fleet.join(|_| ()).await;
    pass(3000).await;
    assert!(error().await.contains("source 'item' is not followed"));
    writer.faults().state = State::Cut;
    assert!(error().await.contains("the shared tier"));
}

#[tokio::test(start_paused = true)]
async fn nodes_share_entries_only_if_they_load_from_one_server() {
    let (fleet, log, _nodes, _) = pair().await;
    let mut others = Vec::new();
    for _ in 0..2 {
        let feed = log.feed();
        feed.state().server = 7;
        others.extend(fleet.join::<1>(|plan| plan.feed = Some(feed.clone())).await);
    }
    let queries = fleet.queries();
    for other in &others {
        other.get(1).await;
        pass(100).await;
        assert_eq!(fleet.queries(), queries + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn no_read_is_older_than_its_barrier_whatever_happens_to_streams_and_links() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let fleet = Fleet::new().await;
        let log = Log::default();
        let strict = |plan: &mut Plan| plan.options.consistency = Consistency::Strict;
        let nodes =
            [fleet.add(&log, |_| ()).await, fleet.add(&log, |_| ()).await, fleet.add(&log, strict).await];
        let mut checked = 0;
        for round in 0..100 {
            let (node, feed) = &nodes[random.usize(..3)];
            match random.usize(..30) {
                0 => feed.state().is_cut = true,
                1 => node.faults().state = State::Cut,
                2..6 => feed.state().delay = ms(random.u64(..800)),
                6..9 => node.faults().invalidation_delay = ms(random.u64(..50)),
                9..12 => fleet.script().delay = ms(random.u64(..50)),
                12 => node.faults().dead_shard = Some(has_odd_keys),
                13 => node.faults().state = State::Silent,
                _ => {
                    node.faults().dead_shard = None;
                    feed.state().is_cut = false;
                    feed.state().resumes_early = random.bool();
                    node.faults().state = State::Up;
                }
            }
            let id = random.usize(..3);
            for (node, _) in &nodes {
                node.ask(id);
            }
            pass(random.u64(..30)).await;
            let row = Bytes::from(round.to_string());
            log.commit(node, id, row.clone());
            let wanted = Answer::Value(row);
            assert_eq!(nodes[2].0.get(id).await, wanted, "strict, seed {seed}, round {round}");
            if node.shield.sync(None).await.is_ok() {
                for (node, _) in &nodes {
                    assert_eq!(node.get(id).await, wanted, "seed {seed}, round {round}");
                    checked += 1;
                }
            }
        }
        assert!(checked > 100, "seed {seed} checked {checked}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_audit_repairs_every_node_and_leaves_another_nodes_set_alone() {
    let (fleet, log, [writer, reader], _) = pair().await;
    let (auditor, _) = fleet.add(&log, |plan| plan.options.audit = Some(10.0)).await;
    writer.set(2, "mine");
    writer.shield.published().await.unwrap();
    fleet.script().put(1, "hidden");
    assert_eq!(auditor.get_together([1, 2]).await, [value("v"), value("mine")]);
    pass(2000).await;
    assert_eq!(audits(&auditor).1, 1);
    for node in [&writer, &reader, &auditor] {
        assert_eq!((node.get(1).await, node.get(2).await), (value("hidden"), value("mine")));
    }
}

#[tokio::test(start_paused = true)]
async fn the_notices_of_version_1_are_read_and_written() {
    let (fleet, _, nodes, _) = pair().await;
    let header = [&[1][..], &7_u128.to_le_bytes(), &1_u64.to_le_bytes(), &[0; 8]].concat();
    fleet.tier().messages.clear();
    fleet.tier().publish([&header, NOTICES].concat().into());
    pass(20).await;
    let answer = &NOTICES[37..59];
    let answers = fleet.tier().messages.iter().filter(|message| message[33..] == *answer).count();
    assert_eq!(answers, 2);
    let (outcome, took) = timed(nodes[0].shield.sync(None)).await;
    assert!(outcome.is_ok() && took < ms(20), "{outcome:?} {took:?}");
}
