//! Hashes, and sources that give them.

use std::collections::HashSet;
use std::sync::Arc;

use tidewall_shield::SourceOptions;
use tidewall_testclient::{Reply, Talk, show};

use crate::rig::{HOUR, MILLISECOND, Node, Table, start};

#[test]
fn where_releases_differ_it_follows_the_later() {
    start("").client().check(
        "HSET h f 1 g 2 => 2
        HSCAN h 0 NOVALUES MATCH g => ['0', ['g']]
        HRANDFIELD h -9223372036854775808 => -ERR value is out of range...
        HRANDFIELD h -9223372036854775807 => -ERR value is out of range...
        HRANDFIELD none -9223372036854775807 => []",
    );
}

#[test]
fn a_large_hash_is_scanned_and_sampled_with_its_values() {
    let node = start("");
    let mut client = node.client();
    client.pipeline((0..1000).map(|at| ["HSET".into(), "h".into(), format!("f{at}"), format!("vf{at}")]));
    let fields = |pairs: &Reply| -> Vec<String> {
        assert!(pairs.items().chunks(2).all(|pair| pair[1].text() == format!("v{}", pair[0].text())));
        pairs.items().iter().step_by(2).map(|field| field.text().into()).collect()
    };
    let mut cursor = "0".to_owned();
    let mut found = Vec::new();
    while found.is_empty() || cursor != "0" {
        let reply = client.ask(&format!("HSCAN h {cursor} COUNT 70"));
        assert!(reply.items()[1].items().len() <= 140);
        found.extend(fields(&reply.items()[1]));
        cursor = reply.items()[0].text().into();
    }
    assert_eq!((found.len(), HashSet::<_>::from_iter(&found).len()), (1000, 1000));
    for (count, expected) in [(20, 20), (600, 600), (5000, 1000)] {
        let drawn = fields(&client.ask(&format!("HRANDFIELD h {count} WITHVALUES")));
        assert_eq!((drawn.len(), HashSet::<_>::from_iter(&drawn).len()), (expected, expected));
    }
    assert_eq!(fields(&client.ask("HRANDFIELD h -100000 WITHVALUES")).len(), 100_000);
}

/// Users 1 to 3 are hashes at `user:{id}`, and user 1 is also JSON at `json:1`.
fn shop() -> (Node, Arc<Table>) {
    let users = Table::of_hashes();
    users.set_hash(1, &[("name", "ann"), ("score", "1.5")]);
    users.set_hash(2, &[("name", "bob")]);
    users.set_hash(3, &[("name", "cy"), ("score", "0"), ("bio", &"0".repeat(100_000))]);
    let json = Table::of_strings();
    json.set(1, r#"{"name":"ann","score":1.5,"bio":null}"#);
    let mut options = SourceOptions::default();
    options.stale_if_error = HOUR;
    let node = Node::start("", |shield| {
        let shield = users.declare(shield, "user", options.clone());
        json.declare(shield, "json", options)
    });
    (node, users)
}

#[test]
fn a_sources_hash_stays_until_invalidated_and_its_stale_copy_outlives_the_origin() {
    let (node, users) = shop();
    let mut client = node.client();
    client.check("HGET user:1 name => 'ann'\n HGET user:2 name => 'bob'");
    users.set_hash(1, &[("name", "anna"), ("score", "1.5")]);
    client.check("HGET user:1 name => 'ann'\n DEL user:1 => 1\n HGET user:1 name => 'anna'");
    users.drop_table();
    client.check("PEXPIRE user:2 1 => 1");
    node.advance(2 * MILLISECOND);
    client.check("EXISTS user:2 => 0");
    client.check(
        "HGETALL user:2 => ['name', 'bob']
        HLEN user:2 => 1
        GET user:2 => -WRONGTYPE...
        HGET user:3 name => -ORIGINDOWN...",
    );
}

#[test]
fn a_transaction_loads_the_hashes_that_it_reads() {
    let (node, _users) = shop();
    let mut client = node.client();
    let commands = ["HGET user:1 name", "HLEN user:3", "HGETALL user:4", "GET user:2", "HGET json:1 name"];
    for _ in ["cold", "resident"] {
        client.check("MULTI => +OK");
        commands.iter().for_each(|command| client.check(&format!("{command} => +QUEUED")));
        let replies = client.ask("EXEC");
        let (values, refusals) = replies.items().split_at(3);
        assert_eq!(Vec::from_iter(values.iter().map(show)), ["'ann'", "3", "[]"]);
        assert_eq!(Vec::from_iter(refusals.iter().map(Reply::error_code)), [Some("WRONGTYPE"); 2]);
    }
}

#[test]
fn a_source_keeps_its_type_and_refuses_partial_writes() {
    let (node, _users) = shop();
    let mut client = node.client();
    for _ in ["cold", "resident"] {
        for write in ["HSET", "HMSET", "HSETNX", "HINCRBY", "HINCRBYFLOAT", "HDEL", "SADD"] {
            client
                .check(&format!("{write} user:1 score 1 => -ERR {write} cannot be used...then DEL the key"));
        }
        client.check(
            "GET user:1 => -WRONGTYPE...
            HGET json:1 name => -WRONGTYPE...
            HGET user:1 score => '1.5'
            GET json:1 => '{\"name\":\"ann\"...",
        );
    }
}
