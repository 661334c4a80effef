//! Sets.

use std::collections::HashSet;
use std::ops::Range;

use tidewall_testkit::{Client, Redis, Reply};

use crate::oracle::{Choices, Oracle};
use crate::rig::{Talk, show, start, words};

#[rustfmt::skip]
const TEMPLATES: &[&str] = &[
    "SADD key member member? member?", "SADD key member member member", "SADD key integer integer integer",
    "SREM key member member? member?", "SMOVE key key member", "SCARD key", "SISMEMBER key member",
    "SMISMEMBER key member? member?", "SMEMBERS key", "SINTER key key? key?", "SUNION key key? key?",
    "SDIFF key key? key?", "SINTERSTORE key key key?", "SUNIONSTORE key key key? key?", "SDIFFSTORE key key key?",
    "SINTERCARD 2 key key limit? limit?", "SINTERCARD count key key? limit?",
    "SADD one member; SRANDMEMBER one count? count?; SSCAN one cursor option? option?; SPOP one count? count?; DEL one",
    "SRANDMEMBER none count?", "SPOP none count?", "SSCAN none cursor option?", "SET key 1", "DEL key key", "TYPE key",
    "SET text 1; SPOP text count?; SRANDMEMBER text count?; SSCAN text cursor", "EXPIRE key 100000", "TTL key",
    "COPY key key REPLACE",
];

#[rustfmt::skip]
const CHOICES: Choices = &[
    ("key", &["a", "b", "c", "d"]),
    ("member", &["integer", "integer", "integer", "x", "y", "''", "07", "-0", "9223372036854775808",
        "a-member-that-is-too-long-to-be-packed-because-it-has-more-than-sixty-four-bytes"]),
    ("integer", &["0", "7", "-7", "100", "-9223372036854775808"]),
    ("count", &["0", "1", "2", "-1", "-3", "9223372036854775807", "x"]),
    ("limit", &["LIMIT count", "Limit 1", "LIMIT", "WHAT 1"]),
    ("cursor", &["0", "0", "x"]),
    ("option", &["MATCH *", "MATCH x", "COUNT 100", "COUNT -1", "NOVALUES", "WHAT"]),
];

fn members(prefix: &str, numbers: Range<usize>) -> String {
    numbers.map(|number| format!(" {prefix}{number}")).collect()
}

fn texts(reply: &Reply) -> Vec<String> {
    reply.items().iter().map(|member| member.text().into()).collect()
}

fn add(client: &mut Client, key: &str, prefix: &str, numbers: Range<usize>) {
    client.check(&format!("SADD {key}{} => {}", members(prefix, numbers.clone()), numbers.len()));
}

#[test]
fn commands_get_the_replies_of_redis() {
    let mut oracle = Oracle::start();
    oracle.agrees_at_random(TEMPLATES, CHOICES, 30);
    oracle.agrees_on(
        "SADD a 1 2; SADD b 1; SADD c 1; SADD d 1; SET s 1; PEXPIRE b 1; PEXPIRE c 1; PEXPIRE d 1; PEXPIRE s 1; SLEEP
        SDIFF a b; SINTERCARD 2 a b; SUNIONSTORE u b s; SMOVE b a 1; SMOVE a c 1; TTL c; SPOP d; SADD s 1; TTL s",
    );
}

#[test]
fn many_sets_and_large_ones_combine_as_in_redis() {
    let overlapping = (0..12).map(|at| format!("SADD s{at}{} all;", members("m", 40 * at..60 * at + 50)));
    let sets = overlapping.collect::<String>();
    let keys = members("s", 0..12);
    let commands = ["SINTER", "SUNION", "SDIFF"]
        .map(|name| format!("{name} wide{keys}; {name}{keys}; {name}STORE out wide{keys}; SMEMBERS out;"));
    Oracle::start().agrees_on(&format!(
        "{sets} SADD wide all{}; {}",
        members("m", 0..1500),
        commands.concat()
    ));

    let node = start("");
    let mut client = node.client();
    add(&mut client, "a", "", 0..40_000);
    add(&mut client, "b", "", 30_000..70_000);
    let union = texts(&client.ask("SUNION a b"));
    assert_eq!((union.len(), HashSet::<_>::from_iter(&union).len()), (70_000, 70_000));
}

#[test]
fn writes_to_sets_and_hashes_raise_the_events_of_redis() {
    let node = start("");
    let redis = Redis::start();
    let script = "SADD a 1 2; SADD a 1; SREM a 9; SUNIONSTORE b a; SINTERSTORE c a b; SREM a 1; SMOVE a b 2
        SMOVE b a 1; SMOVE a a 1; SDIFFSTORE d c a; SDIFFSTORE d a a; SDIFFSTORE d a a; SPOP c 0; SPOP c; SPOP c 5
        HSET h f 1; HMSET h f 1; HSETNX h f 2; HSETNX h g x; HINCRBY h f 1; HINCRBY h g 1; HINCRBYFLOAT h f 1
        HDEL h none; HDEL h f; HDEL h g; PUBLISH __end end";
    let servers = [[node.client(), node.client()], [redis.client(), redis.client()]];
    let [ours, theirs] = servers.map(|[mut writer, mut listener]| {
        writer.check("CONFIG SET notify-keyspace-events EA => +OK");
        listener.ask("PSUBSCRIBE __*");
        writer.pipeline(script.split([';', '\n']).map(words));
        let messages = std::iter::repeat_with(|| show(&listener.read()));
        messages.take_while(|message| !message.contains("__end")).collect::<Vec<_>>()
    });
    assert_eq!(ours, theirs);
}
