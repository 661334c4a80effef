//! `/metrics` and the probes.

use std::fs;

use tidewall_testkit::{Redis, Response, eventually};

use crate::rig::{ORIGIN_PASSWORD, Site, VALUE, node, origin, sources};

#[test]
fn metrics_agree_with_the_origin_and_the_clients() {
    let origin = origin();
    let site = Site::start(&format!("[server]\nmaxmemory = '64mb'\n{}", sources(&origin)));
    let mut client = site.node.client();
    for key in ["item:1", "item:1", "item:1", "item:2", "item:2", "page:1"] {
        client.call(["GET", key]);
    }
    origin.respond(|_| Response::status(500));
    assert_eq!(client.call(["GET", "item:3"]).error_code(), Some("ORIGINDOWN"));
    client.call(["SET", "private-key", VALUE]);
    client.call(["SAVE"]);

    assert_eq!(origin.request_count(), 3);
    for (sample, expected) in [
        (r#"origin_queries_total{origin="main"}"#, 3),
        (r#"origin_concurrency_limit{origin="main"}"#, 16),
        (r#"origin_max_concurrency{origin="main"}"#, 16),
        (r#"reads_total{source="item",outcome="hit"}"#, 2),
        (r#"reads_total{source="item",outcome="null"}"#, 1),
        (r#"reads_total{source="item",outcome="loaded"}"#, 2),
        (r#"reads_total{source="item",outcome="failed"}"#, 1),
        (r#"reads_total{source="item",outcome="shed"}"#, 0),
        (r#"reads_total{source="page",outcome="loaded"}"#, 1),
        (r#"load_duration_seconds_bucket{le="+Inf",source="item"}"#, 3),
        (r#"source_keys{source="item"}"#, 1),
        (r#"commands_total{command="set"}"#, 1),
        (r#"errors_total{code="ORIGINDOWN"}"#, 1),
        (r#"findings{kind="memory-spike"}"#, 0),
        ("keys", 1),
        ("snapshots_total", 1),
        ("snapshot_failing", 0),
        ("memory_limit_bytes", 64 << 20),
    ] {
        assert_eq!(site.metric(sample), Some(expected.into()), "{sample} in {}", site.get("/metrics").body);
    }
    eventually("the failure is counted", || {
        site.metric(r#"origin_failures_total{origin="main"}"#) == Some(1.0)
    });
    let page = site.get("/metrics").body;
    assert!(page.ends_with("# EOF\n"));
    assert!([ORIGIN_PASSWORD, VALUE, "private-key"].iter().all(|secret| !page.contains(secret)), "{page}");
}

#[test]
fn the_loss_of_the_shared_tier_is_shown_and_leaves_the_node_ready() {
    let origin = origin();
    let redis = Redis::start();
    let site = Site::start(&format!("[shared]\nurl = '{}'\n{}", redis.url(), sources(&origin)));
    site.node.client().call(["GET", "item:1"]);
    assert_eq!(["shared_up", "shared_locks_taken_total"].map(|name| site.metric(name)), [Some(1.0); 2]);
    assert!(site.get("/").body.contains(">Connected<") && site.get("/ready").status == 200);

    redis.kill();
    eventually("the loss is seen", || site.metric("shared_up") == Some(0.0));
    assert!(site.get("/").body.contains(">Down<") && site.get("/ready").status == 200);
}

#[test]
fn the_manual_lists_every_metric() {
    let manual = include_str!("../../../../docs/operating.md");
    for line in Site::start("").get("/metrics").body.lines() {
        let Some(described) = line.strip_prefix("# TYPE tidewall_") else { continue };
        let (name, _) = described.split_once(' ').unwrap();
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
fn a_node_is_ready_once_its_gate_is_built_and_then_stays_so() {
    let config = r#"
        [origins.shop]
        url = "sqlite:shop.db"
        timeout = "25s"

        [sources.item]
        key = "item:{id}"
        origin = "shop"
        table = "items"
        columns = ["id"]
        bloom = true
    "#;
    let site = Site::of(node().config(config).without_waiting_until_ready());
    assert_eq!([site.get("/health").status, site.get("/ready").status], [200, 503]);
    assert_eq!(site.metric(r#"gate_built{source="item"}"#), Some(0.0));
    eventually("the wait is logged", || site.node.stderr().contains("the gate is open until it is built"));

    let [draft, file] = ["draft.db", "shop.db"].map(|name| site.node.folder().join(name));
    let rows = "CREATE TABLE items (id INTEGER PRIMARY KEY); INSERT INTO items VALUES (1), (2)";
    rusqlite::Connection::open(&draft).unwrap().execute_batch(rows).unwrap();
    fs::rename(&draft, &file).unwrap();
    eventually("it is ready", || site.get("/ready").status == 200);
    assert_eq!(site.metric(r#"gate_keys{source="item"}"#), Some(2.0));

    rusqlite::Connection::open(&file).unwrap().execute_batch("DROP TABLE items").unwrap();
    site.node.client().call(["TW.INVALIDATE", "item"]);
    assert_eq!((site.metric("ready"), site.get("/ready").status), (Some(0.0), 200));
}
