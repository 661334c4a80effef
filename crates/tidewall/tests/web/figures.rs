//! The dashboard's figures say what happened.

use std::fs;

use tidewall_testkit::{Reply, Response, eventually};

use crate::rig::{Site, node, origin, sources};

/// The figure beside a label, in the page as the server sends it.
#[track_caller]
fn figure(site: &Site, query: &str, label: &str) -> u64 {
    let page = site.get(&format!("/{query}")).body;
    let (_, rest) =
        page.split_once(&format!("{label}</dt><dd>")).unwrap_or_else(|| panic!("{label} in {page}"));
    rest.split_once('<').unwrap().0.replace(',', "").parse().unwrap()
}

fn has_saved(site: &Site, queries: u64) -> bool {
    site.get("/").body.contains(&format!(r#"id="saved">{queries}<"#))
}

#[test]
fn queries_saved_outlasts_an_outage_and_a_reload_and_counts_no_lease_miss() {
    let origin = origin();
    let config = sources(&origin);
    let site = Site::start(&config);
    let mut client = site.node.client();
    (0..50).for_each(|_| _ = client.call(["GET", "item:1"]));
    eventually("the hits are counted", || has_saved(&site, 49));

    for id in 2..22 {
        assert_eq!(client.call(["GET", &format!("page:{id}")]), Reply::Nil);
    }
    eventually("the lease lapses", || site.metric(r#"source_nulls{source="page"}"#) == Some(20.0));
    (0..10).for_each(|_| assert_eq!(client.call(["GET", "page:2"]), Reply::Nil));
    for id in 2..22 {
        origin.respond(move |_| Response::status(if id < 12 { 401 } else { 500 }));
        assert_eq!(client.call(["GET", &format!("item:{id}")]).error_code(), Some("ORIGINDOWN"));
    }
    eventually("the errors are counted", || site.get("/").body.contains("20 got an error"));
    assert!(has_saved(&site, 49));
    assert_eq!(figure(&site, "?source=page", "Queries saved"), 0);
    assert_eq!(figure(&site, "?source=page", "Queries answered"), 30);

    origin.respond(|_| Response::ok("value"));
    fs::write(site.node.folder().join("tidewall.toml"), config.replace("/items/", "/v2/")).unwrap();
    assert_eq!(client.call(["TW.RELOAD"]).error_code(), None);
    assert_eq!(client.call(["CONFIG", "RESETSTAT"]), Reply::ok());
    eventually("the origin is back", || client.call(["GET", "item:1"]).error_code().is_none());
    (0..10).for_each(|_| _ = client.call(["GET", "item:1"]));
    eventually("the new hits are added", || has_saved(&site, 59));
}

#[test]
fn a_remembered_failure_is_no_null() {
    let origin = origin();
    let site = Site::start(&sources(&origin));
    let mut client = site.node.client();
    assert_eq!(client.call(["GET", "item:2"]), Reply::Nil);
    origin.respond(|_| Response::status(401));
    eventually("a failure is seen while it is remembered", || {
        client.call(["GET", "item:3"]);
        assert_eq!(figure(&site, "?source=item", "Remembered nulls"), 1);
        figure(&site, "?source=item", "Remembered failures") == 1
    });
}

#[test]
fn each_flood_is_named_with_what_stopped_it() {
    let builder = node().config(
        "[origins.shop]\nurl = 'sqlite:shop.db'\ntimeout = '30s'
         [sources.item]\nkey = 'item:{id:int}'\norigin = 'shop'\ntable = 'items'\ncolumns = ['id']\nbloom = true",
    );
    let rows = "CREATE TABLE items (id INTEGER PRIMARY KEY);
                WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 100) INSERT INTO items SELECT i FROM n";
    rusqlite::Connection::open(builder.folder().join("shop.db")).unwrap().execute_batch(rows).unwrap();
    let site = Site::of(builder);
    let mut client = site.node.client();
    client.pipeline((1000..1200).map(|id| ["GET".into(), format!("item:{id}")]));
    client.pipeline((0..20).map(|_| ["GET", "item:0"]));
    client.call(["MGET".into()].into_iter().chain((1..=100).map(|id| format!("item:{id}"))));

    let reads =
        |outcome: &str| site.metric(&format!(r#"reads_total{{source="item",outcome="{outcome}"}}"#)).unwrap();
    assert!(reads("gated") > 150.0 && reads("joined") > 0.0);
    eventually("batching is shown", || figure(&site, "", "Batched into another's query") >= 90);
    assert_eq!(figure(&site, "", "Stopped by the Bloom gate") as f64, reads("gated"));
    assert_eq!(figure(&site, "", "Shared one load") as f64, reads("joined"));
    let page = site.get("/").body;
    assert!(["Penetration", "Breakdown", "Avalanche"].iter().all(|flood| page.contains(flood)));
}

#[test]
fn a_past_spike_keeps_its_legend() {
    let site = Site::start("");
    let mut client = site.node.client();
    client.call(["SET", "export:1", &"v".repeat(4 << 20)]);
    let legend = r#"<code title="export:">export:</code></td>"#;
    eventually("the prefix is listed", || site.get("/").body.contains(legend));
    client.call(["DEL", "export:1"]);
    let of_the_past = format!(r#"{legend}<td class="faint" colspan="3">earlier, up to 4"#);
    eventually("it is listed as past", || site.get("/").body.contains(&of_the_past));
}
