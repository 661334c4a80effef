//! Findings about the errors that clients get. The browser's tests provoke more of them.

use tidewall_testkit::{Engine, HttpOrigin, Reply, Response, eventually};

use crate::rig::{assert_healthy, doctor_at, fill, findings, get_each, printed, server, until_found};

#[test]
fn an_outage_keeps_its_worst_moment_and_ends_when_the_readers_have_gone() {
    let origin = HttpOrigin::start(|_| Response::status(503));
    let config = format!(
        "[origins.site]\nurl = '{}'\ntimeout = '20s'
         [sources.page]\nkey = 'page:{{id}}'\norigin = 'site'\npath = '/{{id}}'\nstale-if-error = '1h'",
        origin.url()
    );
    let node = server().config(config).start();
    let mut client = node.client();
    get_each(&mut client, (0..600).map(|id| format!("page:{id}")));
    let finding = until_found(&node, "failing-reads", &["600 of 600 reads"], || ());
    let cause = finding["cause"].as_str().unwrap();
    assert!(cause.starts_with("ORIGINDOWN origin 'site': ") && cause.contains("503"), "{finding}");
    assert!(printed(&mut doctor_at(node.port())).contains(&format!("  Cause: {cause}\n")));

    eventually("all findings end", || findings(&node).iter().all(|finding| finding["active"] == false));
    let ended = serde_json::Value::from(findings(&node)).to_string();
    assert!(ended.contains("600 of 600 reads") && ended.contains("breaker-open"), "{ended}");
    assert!(!ended.contains("\"0 ") && !ended.contains("stale-if-error"), "{ended}");
}

#[test]
fn a_clients_own_mistakes_and_evictions_are_healthy() {
    let node = server().flags(["--maxmemory", "8mb", "--maxmemory-policy", "allkeys-lru"]).start();
    let mut client = node.client();
    fill(&mut client, "cart:#", 1000, 10_000, &[]);
    assert_eq!(client.call(["SAVE"]), Reply::ok());
    node.kill();
    node.start_again();
    let mut client = node.client();
    assert_healthy(&node, 3, || {
        fill(&mut client, "cart:new#", 50, 10_000, &[]);
        assert_eq!(client.call(["LPUSH", "cart:new49", "x"]).error_code(), Some("WRONGTYPE"));
        assert_eq!(client.call(["NO-SUCH-COMMAND"]).error_code(), Some("ERR"));
    });
}

#[test]
fn connections_past_maxclients_are_reported() {
    let node = server().start();
    let mut client = node.client();
    assert_eq!(client.call(["CONFIG", "SET", "maxclients", "1"]), Reply::ok());
    eventually("a connection is turned away", || {
        drop(node.client());
        client.info("stats", "rejected_connections").as_deref() != Some("0")
    });
    assert_eq!(client.call(["CONFIG", "SET", "maxclients", "100"]), Reply::ok());
    until_found(&node, "refused-clients", &["max number of clients reached"], || ());
}

#[test]
fn an_origin_that_is_down_from_the_start_is_reported_until_it_is_up_and_one_that_is_up_gets_no_request() {
    let site = HttpOrigin::start(|_| Response::ok("page"));
    let database = Engine::Postgres.start_with_change_log();
    database.kill();
    let config = format!(
        "[origins.site]\nurl = '{}'\n[sources.page]\nkey = 'page:{{id}}'\norigin = 'site'\npath = '/{{id}}'
         [origins.shop]\nurl = '{}'\n[sources.item]\nkey = 'item:{{id}}'\norigin = 'shop'\ntable = 'items'\ncolumns = '*'",
        site.url(),
        database.url()
    );
    let node = server().config(config).start();
    let finding = until_found(&node, "unreachable-origin", &["refused"], || ());
    assert_eq!(finding["origin"], "shop");
    database.start_again();
    until_found(&node, "unreachable-origin", &["\"active\":false"], || ());
    assert_eq!((findings(&node).len(), site.request_count()), (1, 0));
}
