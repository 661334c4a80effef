//! The TTLs of hashes' fields, compared with Redis.

use crate::oracle::{Choices, Oracle};
use crate::rig::{Talk, start};

#[rustfmt::skip]
const TEMPLATES: &[&str] = &[
    "HSET key field value field value", "HSETEX key presence? setting? pairs", "HSETEX key setting pairs presence?",
    "HSETEX key setting? presence? setting? pairs", "HGETEX key setting? fields setting?", "HGETEX key setting fields",
    "HEXPIREAT key second condition? fields", "HPEXPIREAT key milli condition? fields condition?",
    "HEXPIRE key past condition? fields", "HPEXPIRE key past fields", "HPERSIST key fields", "HGETDEL key fields",
    "HPEXPIRETIME key FIELDS 3 f g h", "HPEXPIRETIME key FIELDS 3 f g h", "HEXPIRETIME key fields",
    "HSETEX other EX 9000 FIELDS 1 f 1; HTTL other FIELDS 1 g; HPTTL other FIELDS 1 g; OBJECT ENCODING other; DEL other",
    "HGETALL key", "HLEN key", "HDEL key field", "HINCRBY key field 1", "HSETNX key field value", "EXISTS key",
    "COPY key key REPLACE", "RENAME key key", "SET c text", "DEL key",
];

/// No deadline is near, so that no field expires during a run.
#[rustfmt::skip]
const CHOICES: Choices = &[
    ("key", &["a", "a", "b", "c"]),
    ("field", &["f", "g", "h"]),
    ("value", &["''", "12", "x", "a-value-that-is-too-long-to-be-packed-because-it-has-more-than-sixty-four-bytes"]),
    ("fields", &["FIELDS 1 field", "FIELDS 1 field", "Fields 2 field field", "FIELDS 3 f g h", "FIELDS count field?", "WHAT 1 f"]),
    ("pairs", &["FIELDS 1 field value", "FIELDS 1 field value", "FIELDS 2 field value field value", "FIELDS count f value?"]),
    ("count", &["0", "-1", "2", "x", "3000000000", "9223372036854775807"]),
    ("second", &["9000000000", "9000000001", "9000000002", "70368744177", "70368744178", "past"]),
    ("milli", &["9000000000000", "9000000000001", "9000000000999", "70368744177663", "70368744177664", "past"]),
    ("past", &["0", "0", "-1", "x", "9223372036854775807"]),
    ("condition", &["NX", "XX", "GT", "Lt"]),
    ("presence", &["FNX", "Fxx"]),
    ("setting", &["EXAT second", "PXAT milli", "PXAT milli", "EX past", "KEEPTTL", "PERSIST", "WHAT"]),
];

#[test]
fn commands_get_the_replies_of_redis() {
    let mut oracle = Oracle::start_recent();
    oracle.agrees_at_random(TEMPLATES, CHOICES, 40);
    oracle.agrees_on(
        "HSET h a 1 b 2 c 3; HEXPIRE h 9 NX XX GT; HEXPIRE h 9 NX NX NX; HEXPIRE h 9 NX NX FIELDS; HGETEX h EX 9 FIELDS
        HEXPIRE h 9 FIELDS 1 a FIELDS 1 b; HGETEX h FIELDS 1 a EX; HSETEX h FNX FNX FIELDS 1 a 1
        HPEXPIREAT h 9000000000000 FIELDS 1 a; HINCRBYFLOAT h a 0.5; HEXPIRETIME h FIELDS 1 a
        HPEXPIRE h 1 FIELDS 1 b; SLEEP; HGET h b; HGETALL h; HINCRBY h b 5; HTTL h FIELDS 1 b",
    );
}

#[test]
fn no_field_expires_while_a_script_runs() {
    let script = "redis.call('hsetex', KEYS[1], 'px', 1, 'fields', 1, 'f', 'v')
        for i = 1, 3000000 do end
        return {redis.call('hget', KEYS[1], 'f'), redis.call('hpttl', KEYS[1], 'fields', 1, 'f')[1]}";
    let node = start("");
    let mut client = node.client();
    let reply = client.call(["EVAL", script, "1", "h"]);
    assert_eq!((reply.items()[0].text(), reply.items()[1].int()), ("v", 1));
    client.check("EXISTS h => 0");
}
