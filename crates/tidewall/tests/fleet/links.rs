//! A shared tier that is down, cut off, silent, emptied or full.

use tidewall_testkit::{Node, Proxy, Redis, Reply, eventually};

use crate::rig::*;
use crate::traffic;

/// The first node reaches Redis through the proxy.
fn with_one_behind_a_proxy(origin: &Origin, redis: &Redis) -> (Proxy, [Node; 2]) {
    let proxy = Proxy::start(redis.port());
    let urls = [format!("redis://127.0.0.1:{}", proxy.port()), redis.url()];
    let nodes = urls.map(|url| node(&origin.config(&url)).start());
    origin.assert_agreed(&nodes, &[redis]);
    (proxy, nodes)
}

#[test]
fn a_link_is_cut_under_load() {
    let redis = Redis::start();
    let origin = Origin::start();
    let (proxy, nodes) = with_one_behind_a_proxy(&origin, &redis);
    traffic::during(&origin, &nodes, || {
        for _ in 0..3 {
            let before = proxy.connections();
            proxy.cut();
            eventually("it reconnects", || proxy.connections() > before && is_ready(&nodes[0]));
        }
    });
    origin.assert_agreed(&nodes, &[&redis]);
}

#[test]
fn a_silent_link_is_noticed_and_invalidations_cross_it_later_both_ways() {
    let redis = Redis::start();
    let origin = Origin::start();
    let (proxy, nodes) = with_one_behind_a_proxy(&origin, &redis);
    let [cut_off, other] = &nodes;
    proxy.hang();
    origin.set(1, "missed");
    other.client().call(["DEL", "item:1"]).int();
    eventually("it goes on from the origin", || get(cut_off, "item:1") == Reply::bulk("missed"));
    assert!(!is_ready(cut_off));

    origin.set(2, "replayed");
    assert_eq!(cut_off.client().call(["DEL", "item:2"]).error_code(), Some("BACKENDDOWN"));
    assert_eq!(get(cut_off, "item:2"), Reply::bulk("replayed"));
    // What the proxy held back is lost, as it would be on a network.
    proxy.cut();
    proxy.resume();
    origin.assert_agreed(&nodes, &[&redis]);
}

#[test]
fn a_node_starts_and_serves_without_the_tier_and_joins_later() {
    let redis = Redis::start_with(&["--requirepass", "hunter2"]);
    let origin = Origin::start();
    redis.kill();
    let config = origin.config(&redis.url().replace("//", "//:hunter2@"));
    let nodes =
        [(); 2].map(|()| node(&config).flags(["--loglevel", "debug"]).without_waiting_until_ready().start());
    assert_eq!((get(&nodes[0], "item:1"), is_ready(&nodes[0])), (Reply::bulk("old"), false));
    let refusal = nodes[0].client().call(["DEL", "item:1"]);
    assert_eq!(refusal.error_code(), Some("BACKENDDOWN"));

    redis.start_again();
    origin.assert_agreed(&nodes, &[&redis]);
    let said = format!("{refusal:?}{}{}", nodes[0].stdout(), nodes[0].stderr());
    assert!(said.contains(&redis.port().to_string()) && !said.contains("hunter2"), "{said}");
}

#[test]
fn a_restart_from_an_old_snapshot_brings_nothing_back() {
    let redis = Redis::start();
    let origin = Origin::start();
    let nodes: [Node; 2] = nodes(&origin.config(&redis.url()));
    origin.assert_agreed(&nodes, &[&redis]);
    redis.run("SAVE");
    origin.set(1, "new");
    nodes[0].client().call(["DEL", "item:1"]).int();
    redis.kill();
    redis.start_again();
    assert!(nodes.iter().all(|node| get(node, "item:1") == Reply::bulk("new")));
    origin.assert_agreed(&nodes, &[&redis]);
}

#[test]
fn a_tier_that_is_emptied_and_then_full_still_carries_invalidations() {
    let redis = Redis::start();
    let origin = Origin::start();
    let nodes: [Node; 2] = nodes(&origin.config(&redis.url()));
    traffic::during(&origin, &nodes, || {
        redis.run("CONFIG SET maxmemory 1");
        redis.run("FLUSHALL");
        redis.run("SCRIPT FLUSH");
    });
    origin.assert_agreed(&nodes, &[&redis]);
}

#[test]
fn a_node_that_dies_while_cut_off_makes_up_for_its_invalidations_when_it_starts() {
    let redis = Redis::start();
    let origin = Origin::start();
    let (proxy, nodes) = with_one_behind_a_proxy(&origin, &redis);
    let is_marked = || nodes[0].folder().join(format!("tidewall-{}.unsent", nodes[0].port())).exists();
    proxy.hang();
    origin.set(1, "new");
    assert_eq!(nodes[0].client().call(["DEL", "item:1"]).error_code(), Some("BACKENDDOWN"));
    assert!(is_marked());
    nodes[0].kill();
    proxy.cut();
    proxy.resume();
    nodes[0].start_again();
    origin.assert_agreed(&nodes, &[&redis]);
    eventually("it owes nothing", || !is_marked());
}

#[test]
fn a_cut_a_freeze_and_a_restart_of_one_node_empty_no_other_and_not_the_tier() {
    let redis = Redis::start();
    let origin = Origin::start();
    let (proxy, nodes) = with_one_behind_a_proxy(&origin, &redis);
    let [shaky, steady] = &nodes;
    let figure = |node: &Node, name| node.client().info("shield", name).unwrap();
    let loads = origin.loads();
    let misses = steady.client().source_field("item", "loaded").int();

    proxy.cut();
    eventually("it is back", || figure(shaky, "shared_gaps") == "1" && is_ready(shaky));
    shaky.pause();
    eventually("it is missed", || figure(steady, "shared_nodes") == "1");
    shaky.resume();
    eventually("it is back", || figure(shaky, "shared_gaps") == "2" && is_ready(shaky));
    // With its memory full again, it has no key left to warm when it is cut off.
    origin.assert_agreed(&nodes, &[&redis]);
    proxy.hang();
    eventually("it is cut off", || !is_ready(shaky));
    shaky.kill();
    proxy.cut();
    proxy.resume();
    shaky.start_again();

    origin.assert_agreed(&nodes, &[&redis]);
    assert_eq!([figure(shaky, "shared_renewals"), figure(steady, "shared_gaps")], ["0", "0"]);
    assert_eq!(steady.client().source_field("item", "loaded").int(), misses);
    // A node that has not yet noticed its gap may warm a few hot keys from the origin. An empty tier would cost all.
    assert!(origin.loads() - loads < ROWS / 2, "{} loads", origin.loads() - loads);
}
