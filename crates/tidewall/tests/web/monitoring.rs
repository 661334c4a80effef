//! The alert rules and the Grafana dashboard under packaging/, and what `promtool` makes of them and of `/metrics`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tidewall_testkit::{Engine, Redis, eventually};

use crate::rig::Site;

const ALERTS: &str = "prometheus/alerts.yml";
const DASHBOARD: &str = "grafana/tidewall.json";

fn packaged(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../packaging").join(path)
}

fn promtool(arguments: &[&str]) -> Command {
    let mut command = Command::new("promtool");
    command.args(arguments);
    command
}

#[track_caller]
fn assert_accepts(promtool: &mut Command) {
    let output = promtool.output().expect("promtool runs; scripts/install-packages installs it");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

fn metrics_named_in(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("tidewall_"))
        .collect()
}

#[test]
fn the_rules_are_valid_and_fire_when_they_should() {
    assert_accepts(promtool(&["check", "rules", "--lint-fatal"]).arg(packaged(ALERTS)));
    assert_accepts(promtool(&["test", "rules"]).arg(packaged("prometheus/alerts.test.yml")));
}

#[test]
fn each_query_of_the_dashboard_is_valid() {
    let dashboard: Value = serde_json::from_slice(&fs::read(packaged(DASHBOARD)).unwrap()).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row");
    let rules: Vec<_> = panels
        .flat_map(|panel| panel["targets"].as_array().unwrap())
        .map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "1m"))
        .enumerate()
        .map(|(number, query)| json!({ "record": format!("query{number}"), "expr": query }))
        .collect();
    assert!(rules.len() > 20);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({ "groups": [{ "name": "dashboard", "rules": rules }] }).to_string()).unwrap();
    assert_accepts(promtool(&["check", "rules"]).arg(file.path()));
}

#[test]
fn a_scrape_passes_promtool_and_has_every_metric_that_they_name() {
    let db = Engine::MariaDb.start_with_change_log();
    db.sql("CREATE TABLE `it\\\"ems` (id INT PRIMARY KEY); INSERT INTO `it\\\"ems` VALUES (1)");
    let redis = Redis::start();
    let site = Site::start(&format!(
        "[shared]\nurl = '{}'\n[origins.shop]\nurl = '{}'\nfollow-changes = true\n\
         [sources.item]\nkey = 'item:{{id}}'\norigin = 'shop'\ntable = 'it\\\"ems'\ncolumns = '*'\nbloom = true",
        redis.url(),
        db.url()
    ));
    site.node.client().pipeline([["GET", "item:1"], ["INCR", "item:1"]]);
    eventually("the lag is known", || site.metric(r#"stream_lag_seconds{source="item"}"#).is_some());

    let page = site.get("/metrics");
    assert!(page.head.contains("text/plain; version=0.0.4"), "{}", page.head);
    let scrape = site.node.folder().join("scrape");
    fs::write(&scrape, &page.body).unwrap();
    assert_accepts(promtool(&["check", "metrics"]).stdin(File::open(scrape).unwrap()));

    let samples: BTreeSet<_> = page.body.lines().filter_map(|line| line.split(['{', ' ']).next()).collect();
    for path in [ALERTS, DASHBOARD] {
        let text = fs::read_to_string(packaged(path)).unwrap();
        let named = metrics_named_in(&text);
        let unknown: Vec<_> = named.difference(&samples).collect();
        assert!(named.len() > 10 && unknown.is_empty(), "{path}: {unknown:?}");
    }
}

#[test]
fn a_scraper_that_asks_for_openmetrics_gets_it() {
    let accept = "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5";
    let page = Site::start("").ask(&format!("GET /metrics HTTP/1.1\r\nHost: 127.0.0.1\r\nAccept: {accept}"));
    assert!(page.head.contains("application/openmetrics-text"), "{}", page.head);
    assert!(page.body.contains("# TYPE tidewall_connections counter\ntidewall_connections_total "));
    assert!(page.body.ends_with("# EOF\n"));
}
