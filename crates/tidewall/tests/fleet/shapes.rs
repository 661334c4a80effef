//! A rolling deploy, in which nodes disagree on a source's definition.

use std::time::Duration;

use tidewall_testkit::{HttpOrigin, Node, Redis, Reply, Response, eventually};

use crate::rig::*;

#[test]
fn a_deploy_changes_how_a_source_is_fetched() {
    each_shape_has_its_own_entry_and_one_del_covers_both("1h");
}

#[test]
fn a_deploy_changes_its_ttl_too() {
    each_shape_has_its_own_entry_and_one_del_covers_both("2h");
}

fn each_shape_has_its_own_entry_and_one_del_covers_both(new_ttl: &str) {
    let redis = Redis::start();
    let origin = Origin::start();
    let before = with_lock_ttl(&origin.config(&redis.url()), "20s");
    // The same key now reads row 11 where it read row 1.
    let after = before.replace("/{id}", "/1{id}").replace("1h", new_ttl);
    let retimed = after.replace("25s", "24s");
    origin.set(11, "other shape");
    let nodes = [&before, &after, &retimed].map(|config| node(config).start());
    let answers = || nodes.each_ref().map(|node| get(node, "item:1"));
    assert_eq!(answers(), ["old", "other shape", "other shape"].map(Reply::bulk));
    assert_eq!(origin.loads(), 2);

    for (round, node) in nodes.iter().enumerate() {
        origin.set(1, format!("first {round}"));
        origin.set(11, format!("second {round}"));
        node.client().call(["DEL", "item:1"]).int();
        eventually("every shape is new", || answers() == [1, 11, 11].map(|id| origin.row(id)));
    }
    assert_eq!(origin.loads(), 2 + 2 * nodes.len());

    origin.set(1, "flushed");
    origin.set(11, "flushed too");
    assert_eq!(nodes[2].client().call(["TW.INVALIDATE", "item"]).error_code(), None);
    eventually("every shape is new", || answers() == [1, 11, 11].map(|id| origin.row(id)));
    assert_no_lock(&[&redis]);
}

#[test]
fn tenants_keep_their_own_rows_and_do_not_wait_for_each_other() {
    let redis = Redis::start();
    let web = HttpOrigin::start(|request| {
        let tenant = request.header("x-tenant").unwrap();
        let is_stuck = (tenant, &*request.path) == ("acme", "/2");
        Response::ok(tenant).after(Duration::from_secs(if is_stuck { 600 } else { 0 }))
    });
    let [acme, globex] = [("acme", "60s"), ("globex", "25s")].map(|(tenant, timeout)| {
        let origin =
            format!("url = '{}'\ntimeout = '{timeout}'\nheaders = {{ X-Tenant = '{tenant}' }}", web.url());
        let source = "key = 'item:{id}'\norigin = 'web'\npath = '/{id}'";
        node(&format!("{}[origins.web]\n{origin}\n[sources.item]\n{source}", shared(&redis.url()))).start()
    });
    assert_eq!([get(&acme, "item:1"), get(&globex, "item:1")], ["acme", "globex"].map(Reply::bulk));

    let mut stuck = acme.client();
    stuck.send(["GET", "item:2"]);
    eventually("the first tenant has the lock", || web.request_count() == 3);
    assert_eq!(get(&globex, "item:2"), Reply::bulk("globex"));
}

#[test]
fn large_shared_values_come_whole_to_a_node_with_little_memory() {
    let redis = Redis::start();
    let origin = Origin::start();
    let config = origin.config(&redis.url());
    (0..ROWS).for_each(|id| origin.set(id, "x".repeat(1_500_000 + id)));
    let lengths = |node: &Node| node.client().pipeline((0..ROWS).map(|id| ["STRLEN".into(), item(id)]));
    let loaded = lengths(&node(&config).start());
    // A call to the tier that a busy machine holds up for a second goes to the origin, so one clean pass is enough.
    eventually("a new node reads every value from the tier", || {
        let loads = origin.loads();
        let small = node(&config).flags(["--maxmemory", "16mb"]).start();
        assert_eq!(lengths(&small), loaded);
        let peak: usize = small.client().info("memory", "used_memory_peak").unwrap().parse().unwrap();
        assert!(peak < 32 << 20, "{peak}");
        origin.loads() == loads
    });
}
