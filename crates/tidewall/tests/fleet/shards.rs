//! A cluster with one dead primary.

use tidewall_testkit::{Cluster, Node, Redis, Reply, eventually};

use crate::rig::*;

/// The ids of the rows whose shared entries a server holds.
fn rows_on(server: &Redis) -> Vec<usize> {
    let keys = server.run("KEYS tw:1:data:*item:*");
    keys.items().iter().map(|key| key.text().rsplit(':').next().unwrap().parse().unwrap()).collect()
}

fn shared_figure(node: &Node, name: &str) -> usize {
    node.client().info("shield", name).unwrap().parse().unwrap()
}

/// Changes every row, and asserts that only the DELs of `dead_rows` are refused, and that no node misses any.
fn change_every_row(origin: &Origin, nodes: &[Node], dead_rows: &[usize]) {
    (0..ROWS).for_each(|id| origin.set(id, "new"));
    let replies = nodes[0].client().pipeline((0..ROWS).map(|id| ["DEL".into(), item(id)]));
    for (id, reply) in replies.iter().enumerate() {
        assert_eq!(reply.error_code(), dead_rows.contains(&id).then_some("BACKENDDOWN"), "{id}: {reply:?}");
    }
    let has_new_rows = |node: &Node| (0..ROWS).all(|id| get(node, &item(id)) == Reply::bulk("new"));
    eventually("every node has the new rows", || nodes.iter().all(has_new_rows));
}

fn cluster_that_serves_without_a_shard() -> Cluster {
    let cluster = Cluster::start();
    for server in cluster.servers() {
        server.run("CONFIG SET cluster-require-full-coverage no");
    }
    cluster
}

#[test]
fn a_dead_shard_refuses_only_its_own_dels_and_its_snapshot_brings_nothing_back() {
    let cluster = cluster_that_serves_without_a_shard();
    let origin = Origin::start();
    let nodes: [Node; 2] = nodes(&origin.config(&cluster.url()));
    origin.assert_agreed(&nodes, &cluster.primaries());
    let doomed = cluster.servers().iter().max_by_key(|server| server.port()).unwrap();
    let dead_rows = rows_on(doomed);
    doomed.run("SAVE");
    doomed.kill();
    eventually("the nodes notice", || {
        nodes.iter().all(|node| node.stderr().contains("a shard of the shared"))
    });
    let loads = origin.loads();
    origin.assert_agreed(&nodes, &[]);
    assert_eq!(origin.loads(), loads);

    change_every_row(&origin, &nodes, &dead_rows);
    assert_eq!(origin.loads(), loads + ROWS + dead_rows.len(), "the other keys are still shared");
    assert_eq!(nodes.each_ref().map(|node| shared_figure(node, "shared_gaps")), [0, 0]);

    doomed.start_again();
    eventually("the nodes renew", || nodes.iter().all(|node| shared_figure(node, "shared_renewals") > 0));
    origin.assert_agreed(&nodes, &cluster.primaries());
}

#[test]
fn messages_move_off_a_dead_shard_and_back() {
    let cluster = cluster_that_serves_without_a_shard();
    let origin = Origin::start();
    let nodes: [Node; 2] = nodes(&origin.config(&cluster.url()));
    origin.assert_agreed(&nodes, &cluster.primaries());
    let home = cluster.servers().iter().min_by_key(|server| server.port()).unwrap();
    let dead_rows = rows_on(home);
    home.run("SAVE");
    home.kill();
    eventually("the nodes move", || {
        nodes.iter().all(|node| shared_figure(node, "shared_gaps") > 0 && is_ready(node))
    });
    origin.assert_agreed(&nodes, &[]);
    change_every_row(&origin, &nodes, &dead_rows);
    assert_eq!(nodes.each_ref().map(|node| shared_figure(node, "shared_renewals")), [0, 0]);

    home.start_again();
    eventually("they are back", || home.run("PUBSUB NUMSUB tw:1:messages").items()[1].int() == 2);
    origin.assert_agreed(&nodes, &cluster.primaries());
}
