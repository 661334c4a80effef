//! Hashes, and sources that give them.

use rusqlite::Connection;
use tidewall_testkit::{Node, Reply};

use crate::oracle::{Choices, Oracle};
use crate::rig::{MB, Talk, builder, resident, start};

#[rustfmt::skip]
const TEMPLATES: &[&str] = &[
    "HSET key field value", "HSET key field value field value", "HSET key field? value?", "HMSET key field value field?",
    "HSETNX key field value", "HGET key field", "HMGET key field field?", "HDEL key field field? field?", "HLEN key",
    "HEXISTS key field", "HSTRLEN key field", "HGETALL key", "HKEYS key", "HVALS key", "HINCRBY key field number",
    "HSET other only value; HRANDFIELD other count? values?; HSCAN other cursor option? option?; DEL other",
    "HRANDFIELD none count? values?", "HSCAN none cursor option?", "SET key value; HRANDFIELD text count? values?",
    "SET text value; HSCAN text cursor option?", "DEL key key", "TYPE key", "GET key", "COPY key key REPLACE",
    "RENAME key key", "EXPIRE key 100000", "TTL key",
];

#[rustfmt::skip]
const CHOICES: Choices = &[
    ("key", &["a", "b", "c"]),
    ("field", &["f", "g", "h", "''", "1", "é"]),
    ("value", &["''", "x", "12", "-3", "007", "9223372036854775807", "a-value-that-is-too-long-to-lie-inline",
        "a-value-that-is-too-long-to-be-packed-because-it-has-more-than-sixty-four-bytes"]),
    ("number", &["0", "1", "-41", "9223372036854775807", "-9223372036854775808", "+1", "1.0", "x"]),
    ("count", &["0", "1", "3", "-1", "-3", "9223372036854775807", "4611686018427387903", "x"]),
    ("values", &["WITHVALUES", "WithValues", "WITHVALUES WHAT", "WHAT"]),
    ("cursor", &["0", "0", "x", "18446744073709551616"]),
    ("option", &["MATCH *", "MATCH o*", "MATCH x", "COUNT 100", "COUNT 0", "COUNT x", "TYPE hash", "WHAT"]),
];

#[test]
fn commands_get_the_replies_of_redis() {
    let mut oracle = Oracle::start();
    oracle.agrees_at_random(TEMPLATES, CHOICES, 30);
    oracle.agrees_on(
        "HINCRBYFLOAT h f 0.1; HINCRBYFLOAT h f 0.2; HINCRBYFLOAT h f -0.3; HINCRBYFLOAT h f 5.0e3; HINCRBY h f 1
        HINCRBYFLOAT h f x; HINCRBYFLOAT h f nan; HINCRBYFLOAT new f inf; HINCRBYFLOAT new f ''; EXISTS new
        HSET h t text i inf; HINCRBYFLOAT h t 1; HINCRBYFLOAT h i 1; SET s 1; HINCRBYFLOAT s f 1; HINCRBYFLOAT s f x
        HSET o z 1 a 2 m 3; HSET o a longer; HDEL o z; HSET o z 4; HSCAN o 7 COUNT 1; HSCAN o 0 MATCH; HSCAN o 0 COUNT
        HRANDFIELD o 9 WITHVALUES; HRANDFIELD o -9223372036854775807 WITHVALUES
        HSET a f 1; HSET b f 1; HSET c f 1; PEXPIRE a 1; PEXPIRE b 1; PEXPIRE c 1; PEXPIRE s 1; SLEEP
        HGETALL a; HINCRBY b f 5; TTL b; HDEL c f; HSETNX s f 1; TTL s",
    );
}

#[test]
fn a_hash_changes_form_where_redis_does() {
    let fields: String = (0..512).map(|field| format!(" {field} v")).collect();
    let fits = "v".repeat(64);
    let long = "v".repeat(65);
    Oracle::start().agrees_on(&format!(
        "HSET h{fields}; HSET h 0 w; OBJECT ENCODING h; HSET h more v; OBJECT ENCODING h; HGETALL h
        HSET v {fits} {fits}; OBJECT ENCODING v; HSET v {fits} {long}; OBJECT ENCODING v
        HSET f {long} v; OBJECT ENCODING f; HGETALL f; HDEL f {long}; EXISTS f"
    ));
}

#[test]
fn one_hash_cannot_outgrow_maxmemory_and_can_be_emptied_when_full() {
    let node = start("--maxmemory 8mb");
    let mut client = node.client();
    let value = "v".repeat(1000);
    let idle = resident(&node, "VmRSS");
    let mut stored = 0;
    for round in 0..100 {
        let fields = Vec::from_iter((0..100).map(|at| (100 * round + at).to_string()));
        for reply in client.pipeline(fields.iter().map(|field| ["HSET", "h", field, &value])) {
            assert!(reply == Reply::Int(1) || reply.error_code() == Some("OOM"), "{reply:?}");
            stored += usize::from(reply == Reply::Int(1));
        }
    }
    assert!((4000..8 * MB / 1000).contains(&stored), "{stored}");
    assert!(resident(&node, "VmHWM") < idle + 24 * MB);
    let fields: String = (0..1000).map(|field| format!(" {field}")).collect();
    client.check(&format!("HLEN h => {stored}\n HDEL h{fields} => 1000\n HSET h again {value} => 1"));
}

/// Users 1 to 3 are hashes at `user:{id}`, and JSON at `json:{id}`.
fn shop() -> (Node, Connection) {
    let source =
        "origin = 'shop'\ntable = 'users'\ncolumns = ['name', 'score', 'bio']\nstale-if-error = '1h'";
    let builder = builder().config(format!(
        "[origins.shop]\nurl = 'sqlite:shop.db'\ntimeout = '25s'\n\
         [sources.user]\nkey = 'user:{{id}}'\nformat = 'hash'\n{source}\n\
         [sources.json]\nkey = 'json:{{id}}'\n{source}"
    ));
    let database = Connection::open(builder.folder().join("shop.db")).unwrap();
    let rows = "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;
        CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT, score REAL, bio TEXT);
        INSERT INTO users VALUES (1, 'ann', 1.5, NULL), (2, 'bob', NULL, NULL), (3, 'cy', 0, hex(zeroblob(50000)))";
    database.execute_batch(rows).unwrap();
    (builder.start(), database)
}

#[test]
fn every_read_loads_a_sources_hash() {
    let (node, _database) = shop();
    let mut client = node.client();
    let reads = "HGET user:1 name => 'ann'
        HMGET user:1 score bio => ['1.5', nil]
        HGETALL user:1 => ['name', 'ann', 'score', '1.5']
        HKEYS user:1 => ['name', 'score']
        HVALS user:1 => ['ann', '1.5']
        HLEN user:1 => 2
        HEXISTS user:1 score => 1
        HSCAN user:1 0 MATCH n* => ['0', ['name', 'ann']]
        HRANDFIELD user:2 => 'name'
        HSTRLEN user:3 bio => 100000
        HGETALL user:4 => []
        HGET user:x name => nil";
    for read in reads.lines() {
        client.check(&format!("FLUSHALL => +OK\n{read}\n{read}"));
    }
    client.check("FLUSHALL => +OK");
    client.check_pipelined(&format!(
        "{reads}\n TYPE user:1 => +hash\n TYPE user:3 => +hash\n EXISTS user:4 => 0"
    ));
}
