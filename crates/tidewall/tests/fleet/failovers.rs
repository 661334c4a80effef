//! Primaries that change and slots that move, under load.

use std::collections::BTreeSet;

use tidewall_testkit::{Cluster, Node, Redis, Reply, Sentinel, eventually};

use crate::rig::*;
use crate::traffic;

/// Changes rows that traffic leaves alone, with DELs that the primary acknowledges and its replica never sees.
fn invalidate_on_primary_only(origin: &Origin, nodes: &[Node], primary: &Redis) -> Vec<String> {
    let ids = ROWS..ROWS + 12;
    for id in ids.clone() {
        origin.set(id, "old");
        assert_eq!(get(&nodes[0], &item(id)), Reply::bulk("old"));
    }
    primary.abandon_replica();
    for id in ids.clone() {
        origin.set(id, "new");
        nodes[0].client().call(["DEL", &item(id)]).int();
    }
    ids.map(item).collect()
}

fn assert_none_came_back(nodes: &[Node], keys: &[String]) {
    for (node, key) in nodes.iter().flat_map(|node| keys.iter().map(move |key| (node, key))) {
        assert_eq!(get(node, key), Reply::bulk("new"), "{key}");
    }
}

fn sentinel_failover(kills_primary: bool) {
    let group = Sentinel::start();
    let origin = Origin::start();
    let nodes: [Node; 3] = nodes(&origin.config(&group.url()));
    let old = group.primary();
    let new = group.replica();
    let lost = invalidate_on_primary_only(&origin, &nodes, old);
    traffic::during(&origin, &nodes, || {
        if kills_primary {
            old.kill();
        }
        group.fail_over();
        eventually("every node has moved", || {
            new.run("PUBSUB NUMSUB tw:1:messages").items()[1].int() == nodes.len() as i64
        });
    });
    origin.assert_agreed(&nodes, &[new]);
    assert_none_came_back(&nodes, &lost);
}

#[test]
fn sentinels_replace_a_dead_primary() {
    sentinel_failover(true);
}

#[test]
fn sentinels_replace_a_primary_that_stays_up() {
    sentinel_failover(false);
}

#[test]
fn a_cluster_replaces_a_dead_primary() {
    let cluster = Cluster::start_with_replicas();
    let origin = Origin::start();
    let nodes: [Node; 3] = nodes(&origin.config(&cluster.url()));
    // The one that the URL names.
    let doomed = &cluster.servers()[0];
    let lost = invalidate_on_primary_only(&origin, &nodes, doomed);
    traffic::during(&origin, &nodes, || {
        doomed.kill();
        cluster.fail_over(doomed);
        nodes.iter().for_each(Node::wait_until_ready);
    });
    origin.assert_agreed(&nodes, &cluster.primaries());
    assert_none_came_back(&nodes, &lost);
}

#[test]
fn slots_migrate_with_no_refusal_and_no_loss_of_memory() {
    let cluster = Cluster::start();
    let origin = Origin::start();
    let nodes: [Node; 2] = nodes(&origin.config(&cluster.url()));
    origin.assert_agreed(&nodes, &cluster.primaries());
    origin.set(ROWS, "kept");
    assert!(nodes.iter().all(|node| get(node, &item(ROWS)) == Reply::bulk("kept")));
    origin.set(ROWS, "reloaded");

    let keys = cluster.primaries().into_iter().flat_map(|primary| primary.run("KEYS *").items().to_vec());
    let slot_of = |key| if let Reply::Bulk(key) = key { cluster.slot_of(key) } else { panic!("{key:?}") };
    let slots: BTreeSet<_> = keys.map(slot_of).collect();
    let refusals = traffic::during(&origin, &nodes, || {
        let migrations: Vec<_> = slots.iter().map(|&slot| cluster.begin_migration(slot)).collect();
        for migration in migrations {
            migration.finish();
        }
    });
    assert_eq!(refusals, 0);
    origin.assert_agreed(&nodes, &cluster.primaries());
    assert!(nodes.iter().all(|node| get(node, &item(ROWS)) == Reply::bulk("kept")));
}
