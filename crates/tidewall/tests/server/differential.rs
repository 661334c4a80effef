//! The same commands go to Tidewall and to a real Redis, and must get the same replies.
//!
//! That Redis may be 7.0 or later, so whatever changed between 7.0 and 7.4 is checked by transcript.

use crate::oracle::{Choices, Oracle};
use crate::rig::{Talk, start};

#[rustfmt::skip]
const TEMPLATES: &[&str] = &[
    "SET key value", "SET key value", "SET key number", "SET key value setting setting? setting?",
    "SETNX key value", "SETEX key seconds value", "PSETEX key millis value", "GETSET key value",
    "MSET key value key? value?", "MSETNX key value key? value?", "GET key", "GET key", "MGET key key key?",
    "GETDEL key", "GETEX key setting? setting?", "GETRANGE key index index", "SUBSTR key index index",
    "STRLEN key", "APPEND key value", "SETRANGE key offset value", "INCR key", "DECR key", "INCRBY key number",
    "DECRBY key number", "LCS key key comparing? comparing? comparing?", "DEL key key?", "UNLINK key key?",
    "EXISTS key key?", "TOUCH key key?", "TYPE key", "RENAME key key", "RENAMENX key key",
    "COPY key key copying? copying?", "MOVE key db", "SELECT db", "SWAPDB db db", "DBSIZE", "KEYS pattern",
    "EXPIRE key seconds", "PEXPIRE key millis", "EXPIRE key seconds presence", "PEXPIRE key millis presence",
    "EXPIREAT key second condition? condition?", "PEXPIREAT key milli condition? condition?", "PERSIST key",
    "TTL key", "PTTL key", "EXPIRETIME key", "PEXPIRETIME key", "PING value?", "ECHO value",
];

/// No time is near, so that no key expires during a run.
#[rustfmt::skip]
const CHOICES: Choices = &[
    ("key", &["a", "b", "c", "ab", "b[", "é"]),
    ("value", &["''", "x", "12", "-3", "ohmytext", "mynewtext", "1.5", "007", "9223372036854775807"]),
    ("number", &["0", "1", "-1", "41", "9223372036854775807", "-9223372036854775808", "9223372036854775808",
        "+1", "-0", "1.0", "''", "x"]),
    ("index", &["0", "1", "3", "-1", "-2", "-100", "100", "9223372036854775807", "-9223372036854775808", "x"]),
    ("offset", &["0", "1", "5", "70", "-1", "536870912", "x"]),
    ("seconds", &["100000", "900000", "0", "-1", "9223372036854775807", "9223372036854775", "x"]),
    ("millis", &["100000000", "900000000", "0", "-1", "9223372036854775807", "1.5"]),
    ("second", &["9000000000", "9000000001", "1", "0", "-1", "9223372036854775807", "-9223372036854775807"]),
    ("milli", &["9000000000000", "9000000000499", "9000000000500", "1", "0", "-5", "x"]),
    ("setting", &["NX", "XX", "Get", "KEEPTTL", "PERSIST", "EX seconds", "PX millis", "EXAT 9000000000",
        "PXAT 9000000000500", "EXAT 0", "PXAT -1", "EXAT 9223372036854775807", "EX", "WHAT"]),
    ("presence", &["NX", "XX"]),
    ("condition", &["NX", "XX", "GT", "Lt", "WHAT"]),
    ("comparing", &["LEN", "IDX", "IDX", "WITHMATCHLEN", "MINMATCHLEN index", "WHAT"]),
    ("copying", &["REPLACE", "DB db", "WHAT"]),
    ("db", &["0", "0", "1", "16", "-1", "x"]),
    ("pattern", &["*", "a*", "?", "*b", "[a-b]*", "[^a]", "b\\[", "b[", "??", "''"]),
];

const HAND_PICKED: &str = "
    GET; GET a b; SET a; MSET a; MSETNX a 1 b; DEL; EXPIRE a; TTL; RENAME a; COPY a; LCS a; DBSIZE x; KEYS; PING a b
    NOSUCH; NOSUCH a b; OBJECT; OBJECT NOSUCH; OBJECT ENCODING; MEMORY; MEMORY USAGE; CONFIG GET; CLIENT NOSUCH
    RANDOMKEY; SET a 1; RANDOMKEY; SCAN 0; SCAN 0 MATCH b*; SCAN 0 TYPE string COUNT 100; SCAN 0 TYPE list
    SCAN x; SCAN 0 COUNT 0; SCAN 0 COUNT x; SCAN 0 MATCH; SCAN 0 WHAT 1; SCAN 18446744073709551616
    OBJECT ENCODING a; OBJECT ENCODING none; OBJECT FREQ a; OBJECT FREQ none; OBJECT IDLETIME none
    SET a text; OBJECT ENCODING a; OBJECT REFCOUNT a; SETRANGE a 100 x; OBJECT ENCODING a
    MEMORY USAGE none; MEMORY USAGE a SAMPLES; MEMORY USAGE a SAMPLES -1; MEMORY USAGE a SAMPLES x
    SETRANGE long 20000 x; APPEND long y; GETRANGE long 9000 -1; COPY long twin; SETRANGE long 0 z; MGET long twin
    SET a 1 PXAT 1; GET a; SET a 1; SET a 2 EXAT 1 GET; EXISTS a; SET a 1; GETEX a PXAT 1; EXISTS a
    SET '' empty; GET ''; RENAME '' ''; DEL ''; SETRANGE none 5 ''; EXISTS none; APPEND none ''; EXISTS none
    INCRBYFLOAT f 0.1; INCRBYFLOAT f 0.2; INCRBYFLOAT f -0.3; INCRBYFLOAT f 5.0e3; INCRBYFLOAT f .5; INCRBYFLOAT f +1.
    INCRBYFLOAT f x; INCRBYFLOAT f ''; INCRBYFLOAT f nan; INCRBYFLOAT f inf; INCRBYFLOAT f 1_0; INCRBYFLOAT long 1
    SET f 10.50 EXAT 9000000000; INCRBYFLOAT f 0.1; EXPIRETIME f; INCR f; DEL f; INCRBYFLOAT f 1e-30; INCRBYFLOAT f 1e18
    SELECT 2147483648; MOVE a 2147483648; COPY a b DB 2147483648; SWAPDB 2147483648 0; SWAPDB 0 x
    AUTH x; AUTH default x; AUTH other x; AUTH a b c; HELLO 4; HELLO x; HELLO 2 WHAT; HELLO 2 AUTH x
    CLIENT GETNAME; CLIENT SETNAME é; CLIENT SETNAME me; CLIENT GETNAME; CLIENT KILL 127.0.0.1:1; CLIENT KILL ID 0
    CLIENT LIST TYPE what; CLIENT LIST TYPE pubsub; CLIENT LIST ID x; CLIENT KILL USER nobody; CLIENT KILL ID 9 WHAT
    CONFIG GET nosuch; CONFIG GET maxmemory; CONFIG SET nosuch 1; CONFIG SET databases 1; CONFIG SET timeout 0 port
    COMMAND GETKEYS MSET a 1 b 2; COMMAND GETKEYS PING a; COMMAND GETKEYS GET a b; COMMAND GETKEYS NOSUCH a
    COMMAND INFO nosuch; COMMAND DOCS nosuch; COMMAND LIST FILTERBY PATTERN getr*; INFO nosuch; SHUTDOWN WHAT
    FLUSHDB WHAT; FLUSHALL SYNC ASYNC; FLUSHDB ASYNC; DBSIZE; FLUSHALL SYNC; RESET";

#[test]
fn random_commands_get_the_replies_of_redis() {
    Oracle::start().agrees_at_random(TEMPLATES, CHOICES, 100);
}

#[test]
fn later_options_get_the_replies_of_a_recent_redis() {
    Oracle::start_recent()
        .agrees_on("SET a 1; CLIENT SETINFO LIB-NAME mine; CLIENT KILL MAXAGE 100000; GET a");
}

#[test]
fn hand_picked_commands_get_the_replies_of_redis() {
    Oracle::start().agrees_on(HAND_PICKED);
}

#[test]
fn where_releases_differ_it_follows_the_later() {
    start("").client().check(
        "CLIENT SETINFO LIB-NAME mine => +OK
        CLIENT SETINFO WHAT mine => -ERR Unrecognized option 'WHAT'
        CLIENT KILL MAXAGE 100000 => 0
        COMMAND GETKEYS PING => -ERR The command has no key arguments
        SCAN '' => -ERR invalid cursor",
    );
}

#[test]
fn a_scan_finds_every_key_that_stays_while_others_come() {
    let node = start("");
    let mut client = node.client();
    client.fill("old", 2000, 1, "");
    let mut cursor = "0".to_owned();
    let mut found = std::collections::HashSet::new();
    for round in 0.. {
        let reply = client.ask(&format!("SCAN {cursor} MATCH old:* COUNT 200"));
        found.extend(reply.items()[1].items().iter().map(|key| key.text().to_owned()));
        cursor = reply.items()[0].text().into();
        if cursor == "0" {
            break;
        }
        client.fill(&format!("new{round}"), if round < 5 { 2000 } else { 0 }, 1, "");
    }
    assert_eq!(found.len(), 2000);
}

#[test]
fn floats_may_be_hexadecimal() {
    Oracle::start().agrees_on("SET a 0x10; INCRBYFLOAT a -0x1.8p1; INCRBYFLOAT a 0x; HINCRBYFLOAT h f 0XfF");
}
