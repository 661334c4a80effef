//! What each command does on a key that has an origin.

use std::sync::Arc;
use std::time::Duration;

use tidewall_shield::{GateOptions, LoadError, Loaded, SourceOptions};
use tidewall_testclient::{Reply, Talk};

use crate::rig::{Client, HOUR, MILLISECOND, Node, Site, Table};

/// A server whose `user:{id}` keys are names, behind a gate. Users 1 to 100 exist.
fn shop(configure: impl FnOnce(&mut SourceOptions)) -> (Node, Arc<Table>) {
    let users = Table::of_strings();
    for id in 1..=100 {
        users.set(id, &format!("name{id}"));
    }
    let mut gate = GateOptions::default();
    gate.error_rate = 1e-9;
    let mut options = SourceOptions::default();
    options.gate = Some(gate);
    configure(&mut options);
    (Node::start("", |shield| users.declare(shield, "user", options)), users)
}

fn state(client: &mut Client, key: &str) -> String {
    client.call(["TW.EXPLAIN", key]).field("state").unwrap().text().into()
}

#[test]
fn reads_load_once() {
    let site = Site::start();
    for _ in 0..2 {
        site.node.client().check(
            "GET page:1 => '/1'
            MGET page:2 plain page:none page:1 page:2 => ['/2', nil, nil, '/1', '/2']
            GETEX page:3 EXAT 9000000000 => '/3'
            EXPIRETIME page:3 => 9000000000
            GETRANGE page:456 1 2 => '45'
            STRLEN page:789 => 4
            STRLEN page:none => 0",
        );
        assert_eq!(site.origin.request_count(), 6);
    }
}

#[test]
fn other_commands_see_fresh_values_only_and_never_load() {
    let site = Site::with(|options| options.stale_if_error = HOUR);
    let mut client = site.node.client();
    client.check(
        "MGET page:fresh page:stale page:none => ['/fresh', '/stale', nil]\n PEXPIRE page:stale 1 => 1",
    );
    site.node.advance(2 * MILLISECOND);
    assert_eq!(state(&mut client, "page:stale"), "stale");
    for key in ["page:stale", "page:none", "page:cold"] {
        client.check(&format!("EXISTS {key} => 0\n TTL {key} => -2\n TYPE {key} => +none"));
    }
    client.check(
        "TYPE page:fresh => +string
        KEYS * => ['page:fresh']
        SCAN 0 COUNT 100 => ['0', ['page:fresh']]
        RANDOMKEY => 'page:fresh'
        DBSIZE => 1",
    );
    assert_eq!(site.origin.request_count(), 3);
}

#[test]
fn set_replaces_the_cached_value_and_tells_the_gate() {
    let (node, users) = shop(|options| options.ttl = Some(Duration::from_secs(1000)));
    let mut client = node.client();
    let writes =
        ["SET _ mine", "SET _ mine KEEPTTL", "SETNX _ mine", "GETSET _ mine", "MSET _ mine", "MSETNX _ mine"];
    for (id, write) in (200..).zip(writes) {
        let key = format!("user:{id}");
        users.set(id, "theirs");
        client.ask(&write.replace('_', &key));
        assert!((800..=1000).contains(&client.call(["TTL", &key]).int()), "{write}");
        client.check(&format!("GET {key} => 'mine'\n FLUSHALL => +OK\n GET {key} => 'theirs'"));
    }
    client.check("SET user:1 mine EXAT 9000000000 => +OK\n EXPIRETIME user:1 => 9000000000");
}

#[test]
fn each_way_of_deleting_shows_updates_and_inserts() {
    let (node, users) = shop(|_| {});
    let mut client = node.client();
    for (id, delete) in (1..).zip(["DEL _", "UNLINK _", "GETDEL _", "EXPIRE _ -1", "PEXPIREAT _ 1"]) {
        let keys = [id, id + 200].map(|id| format!("user:{id}"));
        client.check(&format!("GET {} => 'name{id}'", keys[0]));
        users.set(id, "new");
        users.set(id + 200, "new");
        assert_eq!(state(&mut client, &keys[1]), "gated");
        for key in keys {
            client.ask(&delete.replace('_', &key));
            client.check(&format!("GET {key} => 'new'"));
        }
    }
}

#[test]
fn del_drops_a_stale_copy_a_null_and_a_failure() {
    let site = Site::with(|options| options.stale_if_error = HOUR);
    let mut client = site.node.client();
    client.check("GET page:none => nil\n GET page:1 => '/1'\n PEXPIRE page:1 1 => 1");
    site.node.advance(2 * MILLISECOND);
    assert_eq!(state(&mut client, "page:1"), "stale");
    site.origin.respond(|_| Err(LoadError::new("unavailable")));
    client.check("GET page:1 => '/1'\n DEL page:1 => 0\n GET page:1 => -ORIGINDOWN origin 'site': ...");
    site.origin.respond(|_| Ok(Loaded::Found("back".into())));
    client.check(
        "GET page:none => nil\n DEL page:1 page:none => 0\n MGET page:1 page:none => ['back', 'back']",
    );
}

#[test]
fn a_write_voids_the_load_under_way() {
    for (write, left) in [
        ("DEL page:held", "absent"),
        ("FLUSHDB", "absent"),
        ("TW.INVALIDATE page", "absent"),
        ("SET page:held mine", "fresh"),
    ] {
        let site = Site::start();
        let held = site.hold();
        let mut reader = site.node.client();
        let mut writer = site.node.client();
        reader.send(["GET", "page:held"]);
        assert_eq!(site.origin.running(), 1, "the load begins");
        assert_eq!(state(&mut writer, "page:held"), "loading");
        writer.ask(write);
        drop(held);
        assert_eq!(reader.read(), Reply::bulk("/held"));
        assert_eq!(state(&mut writer, "page:held"), left, "{write}");
        writer.check(if left == "fresh" { "GETDEL page:held => 'mine'" } else { "GETDEL page:held => nil" });
    }
}

#[test]
fn partial_writes_are_refused_with_the_remedy() {
    let site = Site::start();
    let mut client = site.node.client();
    client.check("SET plain 1 => +OK\n GET page:1 => '/1'");
    let writes = "INCR _; DECRBY _ 1; INCRBYFLOAT _ 1; APPEND _ x; SETRANGE _ 0 x; BF.ADD _ x; RENAME _ other; \
        RENAME plain _; COPY plain _ REPLACE; MOVE _ 1";
    for write in writes.replace('_', "page:1").split(';') {
        client.check(&format!("{write} => -ERR ... write to the database, then DEL the key"));
    }
    client.check("SWAPDB 0 1 => -ERR ...\n MGET plain page:1 => ['1', '/1']");
}

#[test]
fn a_flush_invalidates_its_own_database_and_keeps_the_gate() {
    let (node, users) = shop(|_| {});
    let mut client = node.client();
    client.check("GET user:1 => 'name1'");
    users.set(1, "new");
    client.check(
        "SELECT 1 => +OK
        FLUSHDB => +OK
        SELECT 0 => +OK
        GET user:1 => 'name1'
        FLUSHDB => +OK
        GET user:1 => 'new'",
    );
    assert_eq!(state(&mut client, "user:999"), "gated");
}

#[test]
fn a_source_is_invalidated_and_warmed_by_name() {
    let (node, users) = shop(|options| options.warm = true);
    let mut client = node.client();
    users.set(500, "imported");
    client.check(
        "DBSIZE => 100
        TW.INVALIDATE user => +OK
        DBSIZE => 0
        GET user:500 => 'imported'
        TW.WARM user => +OK
        TW.WARM what => -ERR no source is named 'what'...
        TW.INVALIDATE what => -ERR no source is named 'what'...",
    );
    node.advance(Duration::from_secs(2));
    assert_eq!(client.ask("DBSIZE").int(), 101, "it is warm again");
}

#[test]
fn sources_and_keys_are_explained() {
    let site = Site::with(|options| options.null_ttl = HOUR);
    let mut client = site.node.client();
    for key in ["page:1", "page:1", "page:none", "page:none", "page:bad"] {
        client.call(["GET", key]);
    }
    for protocol in ["2", "3"] {
        client.call(["HELLO", protocol]);
        let states = ["page:1", "page:none", "page:cold", "plain"].map(|key| state(&mut client, key));
        assert_eq!(states, ["fresh", "null", "absent", "absent"]);
        assert_eq!(client.ask("TW.EXPLAIN page:1").field("source"), Some(&Reply::bulk("page")));
        let sources = client.ask("TW.SOURCES");
        let field = |name| sources.items()[0].field(name).unwrap();
        assert_eq!(["name", "key", "state"].map(|name| field(name).text()), ["page", "page:{id}", "ready"]);
        assert_eq!(["hit", "null", "loaded", "failed"].map(|name| field(name).int()), [1, 1, 2, 1]);
    }
    client.check("TW.WARM page => -ERR source 'page' cannot list its keys...");
    assert_eq!(site.origin.request_count(), 3);
}
