//! Seeded runs of reads, writes and faults.

use fastrand::Rng;
use tidewall_shield::{GateOptions, KeyState};
use tokio::time::Instant;

use super::following::Log;
use super::shards::{has_generations_too, has_odd_keys};
use super::tier::{Faults, State};
use super::{Fleet, Node, assert_all_read};
use crate::rig::{Answer, Plan, ms, pass};
use crate::script::Fault;

const KEYS: usize = 14;
const STEPS: usize = 500;

/// Each row holds the step that wrote it.
fn version(answer: &Answer) -> Option<usize> {
    match answer {
        Answer::Value(text) => Some(std::str::from_utf8(text).unwrap().parse().unwrap_or(0)),
        Answer::Absent => Some(0),
        Answer::Down | Answer::Busy => None,
    }
}

fn disturb(fleet: &Fleet, node: &Node, rng: &mut Rng) {
    match rng.usize(..15) {
        0 => node.faults().state = rng.choice([State::Cut, State::Silent, State::Paused]).unwrap(),
        1 => node.faults().is_deaf = true,
        2 => node.faults().message_delay = ms(rng.u64(..400)),
        3 => node.faults().invalidation_delay = ms(rng.u64(..400)),
        4 => fleet.script().fault = Some(Fault::Error),
        5 => fleet.script().delay = ms(rng.u64(..300)),
        6 => node.faults().dead_shard = Some(has_odd_keys),
        7 => node.faults().dead_shard = Some(has_generations_too),
        _ => {
            *node.faults() = Faults { latency: ms(rng.u64(..10)), ..Faults::default() };
            fleet.script().fault = None;
        }
    }
}

/// `pages` are what follows a row's id in its keys.
async fn assert_all_agree_once_healed(fleet: &Fleet, nodes: &[Node], pages: &[&str]) {
    fleet.script().fault = None;
    for node in nodes {
        *node.faults() = Faults::default();
    }
    pass(12_000).await;
    let healed_at = Instant::now();
    while !nodes.iter().all(|node| node.shield.is_ready()) {
        assert!(
            healed_at.elapsed() < ms(600_000),
            "after many flushes, a gate's build backs off for this long at most"
        );
        pass(2000).await;
    }
    for id in 0..KEYS {
        let row = fleet.script().rows.get(&id.to_string()).cloned();
        for page in pages {
            assert_all_read(nodes, format!("{id}{page}"), row.clone().map_or(Answer::Absent, Answer::Value))
                .await;
        }
    }
    fleet.assert_nothing_left(nodes).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_reads_its_own_writes_and_in_the_end_everybodys() {
    for seed in 0..30 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let configure = |plan: &mut Plan| {
            plan.options.gate = (seed % 2 == 0).then(GateOptions::default);
            plan.options.ttl = (seed % 3 == 0).then_some(ms(3000));
            plan.options.refresh_ahead = true;
            plan.limits.max_concurrency = 2;
            plan.limits.settle = ms(seed % 5 / 4 * 50);
        };
        let (fleet, nodes) = Fleet::of::<4>(configure).await;
        fleet.script().batch = 1 + seed as usize % 4;
        let mut written = [[0; KEYS]; 4];
        let mut readers = Vec::new();
        let mut replica = fleet.tier().kept.clone();
        for step in 1..=STEPS {
            let index = rng.usize(..4);
            let id = rng.usize(..KEYS);
            match rng.usize(..100) {
                0..55 => {
                    let node = nodes[index].clone();
                    let least = written[index][id];
                    readers.push(tokio::spawn(async move {
                        let read = version(&node.get(id).await);
                        assert!(
                            read.is_none_or(|read| read >= least),
                            "{read:?} after {least}, at step {step}"
                        );
                    }));
                }
                55..82 => {
                    nodes[index].write(id, step.to_string());
                    written[index][id] = step;
                }
                82..84 => {
                    fleet.script().put(id, step.to_string());
                    nodes[index].shield.invalidate_source("item");
                    written[index][id] = step;
                }
                84 => replica = fleet.tier().kept.clone(),
                85 => {
                    // A node cannot know of a failover until its subscription has told it, so no read is near one.
                    pass(25).await;
                    fleet.tier().fail_over_to(replica.clone());
                    pass(420).await;
                }
                _ => disturb(&fleet, &nodes[index], &mut rng),
            }
            pass(rng.choice([0, 0, 1, 5, 30, 200]).unwrap()).await;
        }
        for reader in readers {
            reader.await.unwrap();
        }
        assert_all_agree_once_healed(&fleet, &nodes, &[""]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn followers_that_come_go_and_lag_end_up_agreeing_with_the_origin() {
    for seed in 0..30 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let fleet = Fleet::new().await;
        let log = Log::default();
        let has_groups = seed >= 20;
        let pages: &[&str] = if has_groups { &[":1", ":2", ":3"] } else { &[""] };
        let start =
            || if has_groups { fleet.start_grouped(&log, |_| {}) } else { fleet.start_following(&log) };
        let mut members: Vec<_> = (0..1 + seed % 3).map(|_| start()).collect();
        for step in 1..=STEPS {
            let index = rng.usize(..members.len());
            let id = rng.usize(..KEYS);
            let (node, feed) = &members[index];
            match rng.usize(..108) {
                100..103 => node.faults().state = rng.choice([State::Cut, State::Silent]).unwrap(),
                103 => node.faults().dead_shard = Some(has_odd_keys),
                104.. => *node.faults() = Faults::default(),
                0..60 => {
                    _ = tokio::time::timeout(ms(5), node.get(format!("{id}{}", pages[step % pages.len()])))
                        .await
                }
                60..90 => {
                    // Late changes would hide an entry that was left stale early on.
                    let id = id.max(step * KEYS / (STEPS + 1));
                    fleet.script().put(id, step.to_string());
                    log.lock().push((Instant::now(), Some(id)));
                }
                90..94 => *feed.lag.lock() = ms(rng.choice([0, 100, 2000]).unwrap()),
                94..97 => *feed.is_cut.lock() = rng.usize(..3) == 0,
                _ => members[index] = start(),
            }
            pass(rng.choice([0, 1, 30, 200]).unwrap()).await;
        }
        for (_, feed) in &members {
            *feed.is_cut.lock() = false;
        }
        let nodes: Vec<_> = members.into_iter().map(|(node, _)| node).collect();
        assert_all_agree_once_healed(&fleet, &nodes, pages).await;
    }
}

/// With no failover and no flush, nothing may empty a node whose own link is sound.
#[tokio::test(start_paused = true)]
async fn whatever_befalls_the_others_links_a_steady_node_loses_only_what_is_deleted() {
    const UNTOUCHED: usize = KEYS;
    for seed in 0..20 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let (fleet, nodes) = Fleet::of::<4>(|plan| plan.options.ttl = None).await;
        fleet.script().put(UNTOUCHED, "v");
        nodes[0].get(UNTOUCHED).await;
        let mut acknowledged = [0; KEYS];
        for step in 1..=STEPS / 2 {
            let node = &nodes[rng.usize(1..4)];
            let id = rng.usize(..KEYS);
            match rng.usize(..10) {
                0..4 => _ = node.ask(id),
                4..7 => {
                    node.write(id, step.to_string());
                    if node.shield.published().await.is_ok() {
                        acknowledged[id] = step;
                    }
                }
                _ => disturb(&fleet, node, &mut rng),
            }
            pass(rng.choice([1, 5, 30, 700]).unwrap()).await;
            let read = version(&nodes[0].get(id).await);
            assert!(read.is_none_or(|read| read >= acknowledged[id]), "{read:?} at step {step}");
        }
        assert_all_agree_once_healed(&fleet, &nodes, &[""]).await;
        assert_eq!(nodes[0].state(UNTOUCHED), KeyState::Fresh);
    }
}
