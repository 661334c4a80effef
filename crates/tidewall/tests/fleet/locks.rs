//! One load for the whole fleet, whatever becomes of the node that makes it.

use std::thread;
use std::time::Duration;

use tidewall_testkit::{Node, Redis, Reply, eventually};

use crate::rig::*;

#[test]
fn a_crowd_across_nodes_makes_one_load_that_outlasts_the_lock() {
    let redis = Redis::start();
    let origin = Origin::start();
    let nodes: [Node; 3] = nodes(&with_lock_ttl(&origin.config(&redis.url()), "6s"));
    let mut crowd: Vec<_> = nodes.iter().cycle().take(90).map(Node::client).collect();
    origin.hold(|| crowd.iter_mut().for_each(|client| client.send(["GET", "item:1"])));
    thread::sleep(Duration::from_secs(7));
    origin.release();
    assert!(crowd.iter_mut().all(|client| client.read() == Reply::bulk("old")));
    assert_eq!(origin.loads(), 1);

    assert!(nodes.iter().all(|node| get(node, "item:missing") == Reply::Nil));
    assert_eq!(origin.loads(), 2, "absence is shared too");
    origin.assert_agreed(&nodes, &[&redis]);
    assert_eq!(origin.loads(), ROWS + 1);
    for key in redis.run("KEYS *").items() {
        let Reply::Bulk(key) = key else { panic!("{key:?}") };
        assert!(key.starts_with(b"tw:") && redis.client().call([b"PTTL", &key[..]]).int() != -1);
    }
}

#[test]
fn another_node_takes_over_from_a_killed_holder() {
    let redis = Redis::start();
    let origin = Origin::start();
    let [holder, other] = nodes(&origin.config(&redis.url()));
    let mut doomed = holder.client();
    let mut waiter = other.client();
    origin.hold(|| doomed.send(["GET", "item:1"]));
    waiter.send(["GET", "item:1"]);
    holder.kill();
    assert_eq!((waiter.read(), origin.loads()), (Reply::bulk("old"), 2));
    origin.release();
    holder.start_again();
    origin.assert_agreed(&[holder, other], &[&redis]);
}

#[test]
fn a_holder_that_was_paused_past_its_lock_keeps_nothing() {
    let redis = Redis::start();
    let origin = Origin::start();
    let [holder, other] = nodes(&origin.config(&redis.url()));
    let mut early = holder.client();
    origin.hold(|| early.send(["GET", "item:1"]));
    holder.pause();
    // With no DEL, only the lost lock tells the holder that its row may be out of date.
    origin.set(1, "new");
    origin.release();
    assert_eq!(get(&other, "item:1"), Reply::bulk("new"));
    holder.resume();
    early.read();
    assert_eq!([get(&holder, "item:1"), get(&other, "item:1")], [Reply::bulk("new"), Reply::bulk("new")]);
    origin.assert_agreed(&[holder, other], &[&redis]);
}

#[test]
fn a_del_on_one_node_revokes_the_lock_of_another() {
    let redis = Redis::start();
    let origin = Origin::start();
    let nodes: [Node; 3] = nodes(&origin.config(&redis.url()));
    let mut early = nodes[0].client();
    origin.hold(|| early.send(["GET", "item:1"]));
    origin.set(1, "new");
    nodes[1].client().call(["DEL", "item:1"]).int();
    assert_eq!(get(&nodes[1], "item:1"), Reply::bulk("new"));
    origin.release();
    early.read();
    assert!(nodes.iter().all(|node| get(node, "item:1") == Reply::bulk("new")));
    origin.assert_agreed(&nodes, &[&redis]);
}

#[test]
fn a_lease_holds_across_nodes() {
    let redis = Redis::start();
    let [a, b] = nodes(&(shared(&redis.url()) + "[sources.page]\nkey = 'page:{id}'\nlease = '20s'"));
    let mut holder = a.client();
    let mut waiter = b.client();
    assert_eq!(holder.call(["GET", "page:1"]), Reply::Nil);
    waiter.send(["GET", "page:1"]);
    // Long enough for a wrong nil to be on its way.
    thread::sleep(Duration::from_millis(200));
    assert_eq!(holder.call(["SET", "page:1", "rendered", "EX", "600"]), Reply::ok());
    assert_eq!(waiter.read(), Reply::bulk("rendered"));
    assert_no_lock(&[&redis]);

    assert_eq!(holder.call(["SET", "page:1", "again", "EX", "600"]), Reply::ok());
    eventually("the other node has it", || waiter.call(["GET", "page:1"]) == Reply::bulk("again"));
}
