use std::time::Duration;

use tidewall_testkit::{Database, Engine, HttpOrigin, Node, Reply, Response, eventually};

use crate::rig::{assert_healthy, findings, get_each, server, until_found};

fn site(origin: &HttpOrigin) -> Node {
    let config = format!(
        "[origins.site]\nurl = '{}'\ntimeout = '20s'\n[sources.page]\nkey = 'page:{{id}}'\norigin = 'site'\npath = '/{{id}}'",
        origin.url()
    );
    server().config(config).start()
}

/// Each call reads `count` pages that were never read before.
fn new_pages(node: &Node, count: usize) -> impl FnMut() + use<> {
    let mut client = node.client();
    let mut ids = 0_u64..;
    move || get_each(&mut client, ids.by_ref().take(count).map(|id| format!("page:{id}")))
}

fn answering_after(millis: u64) -> Response {
    Response::ok("page").after(Duration::from_millis(millis))
}

#[test]
fn a_source_that_becomes_slow_is_reported() {
    let origin = HttpOrigin::start(|_| answering_after(0));
    let node = site(&origin);
    let mut traffic = new_pages(&node, 4);
    (0..100).for_each(|_| traffic());
    origin.respond(|_| answering_after(700));
    let finding = until_found(&node, "slow-source", &["where it usually takes"], traffic);
    assert_eq!([&finding["source"], &finding["origin"]], ["page", "site"]);
}

#[test]
fn a_source_that_is_always_slow_and_sometimes_finds_nothing_is_healthy_but_for_its_errors() {
    let origin = HttpOrigin::start(|request| match request.path.as_str() {
        path if path.ends_with("broken") => Response::status(500),
        path if path.ends_with('7') => Response::status(404),
        _ => answering_after(150),
    });
    let node = site(&origin);
    let mut traffic = new_pages(&node, 10);
    assert_healthy(&node, 6, &mut traffic);
    node.client().call(["GET", "page:broken"]);
    until_found(&node, "failing-reads", &["500"], traffic);
    assert_eq!(findings(&node).len(), 1);
}

#[test]
fn absent_keys_that_reach_the_origin_call_for_a_gate() {
    let origin = HttpOrigin::start(|_| Response::status(404));
    let node = site(&origin);
    let finding = until_found(&node, "absent-flood", &["bloom = true"], new_pages(&node, 500));
    assert_eq!(finding["source"], "page");
}

#[test]
fn an_open_breaker_is_a_finding_that_ends_and_stays_listed() {
    let origin = HttpOrigin::start(|_| Response::status(500));
    let node = site(&origin);
    let mut traffic = new_pages(&node, 4);
    let finding = until_found(&node, "breaker-open", &[], &mut traffic);
    assert!(finding["origin"] == "site" && finding["cause"].to_string().contains("500"), "{finding}");
    origin.respond(|_| answering_after(0));
    until_found(&node, "breaker-open", &["\"active\":false"], traffic);
    eventually("the end is logged", || node.stderr().contains("ended: The breaker"));
}

/// Its rows are too long to be stored compactly.
fn shop(rows: usize, settings: &str) -> (Database, Node) {
    let database = Engine::MariaDb.start_with_change_log();
    database.sql(&format!(
        "CREATE TABLE items (id INT PRIMARY KEY, name TEXT);
         INSERT INTO items SELECT seq, REPEAT('n', 20000) FROM seq_1_to_{rows}"
    ));
    let config = format!(
        "[origins.shop]\nurl = '{}'\ntimeout = '20s'\n[sources.item]\nkey = 'item:{{id}}'\norigin = 'shop'
         table = 'items'\ncolumns = ['name']\nttl = '1h'\nbloom = true\n{settings}",
        database.url()
    );
    let node = server().config(config).start();
    (database, node)
}

#[test]
fn a_gate_reports_the_flood_that_it_stops_and_the_row_that_it_hid() {
    let (database, node) = shop(10, "");
    let mut client = node.client();
    let flood = || get_each(&mut client, (1000..3000).map(|id| format!("item:{id}")));
    until_found(&node, "absent-flood", &["Few of them reach the origin"], flood);
    assert!(findings(&node).iter().all(|finding| finding["kind"] != "hidden-row"));

    database.sql("INSERT INTO items VALUES (77, 'unannounced')");
    let finding =
        until_found(&node, "hidden-row", &["TW.INVALIDATE item"], || _ = client.call(["GET", "item:77"]));
    assert_eq!(finding["source"], "item");
}

#[test]
fn the_audit_reports_a_value_whose_row_changed_with_no_del() {
    let (database, node) = shop(10, "audit = 100");
    let mut client = node.client();
    get_each(&mut client, (1..=10).map(|id| format!("item:{id}")));
    database.sql("UPDATE items SET name = 'unannounced' WHERE id = 7");
    let finding = until_found(&node, "stale-value", &["TW.INVALIDATE item"], || _ = client.call(["PING"]));
    assert_eq!(finding["source"], "item");
    assert!(client.call(["GET", "item:7"]).text().contains("unannounced"));
}

#[test]
fn a_warm_up_and_an_announced_row_are_healthy() {
    let (database, node) = shop(1200, "warm = true");
    let mut client = node.client();
    assert!(client.source_field("item", "memory").int() > 20 << 20);
    database.sql("INSERT INTO items VALUES (7777, 'announced')");
    client.call(["DEL", "item:7777"]);
    assert_healthy(&node, 4, || {
        assert_ne!(client.call(["GET", "item:7777"]), Reply::Nil);
        assert_eq!(client.call(["GET", "item:8888"]), Reply::Nil);
    });
}
