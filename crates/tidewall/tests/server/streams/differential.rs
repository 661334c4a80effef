//! The same commands to Tidewall and to Redis.

use crate::oracle::{Choices, Oracle};
use crate::rig::Talk;

#[rustfmt::skip]
const ENTRIES: &[&str] = &[
    "XADD key new fields", "XADD key new fields", "XADD key new fields", "XADD key new fields", "XADD key new fields",
    "XADD key new fields; XADD key new fields; XADD key new fields; XADD key new fields",
    "XADD key making? trimming new fields", "XDEL key id id?", "XTRIM key trimming", "XLEN key",
    "XRANGE key bound bound counting?", "XREVRANGE key bound bound counting?", "XRANGE key - +", "XREVRANGE key + - counting?",
    "XREAD counting? STREAMS key after", "XREAD counting? STREAMS key key after after", "XINFO STREAM key full?",
    "MULTI; XREAD BLOCK 0 STREAMS key after; EXEC", "rarely",
];

#[rustfmt::skip]
const GROUPS: &[&str] = &[
    "XGROUP CREATE key group from creating?", "XGROUP CREATE key group 0", "XGROUP CREATECONSUMER key group consumer",
    "XREADGROUP GROUP group consumer counting? acking? STREAMS key wanted", "XREADGROUP GROUP group consumer COUNT 2 STREAMS key >",
    "XREADGROUP GROUP group consumer counting? STREAMS key key wanted wanted", "XACK key group id id?",
    "MULTI; XREADGROUP GROUP group consumer BLOCK 0 COUNT 1 STREAMS key >; EXEC",
    "XPENDING key group", "XPENDING key group idling? bound bound count consumer?", "XPENDING key group - + 100",
    "XCLAIM key group consumer idle id id? id? claiming? claiming?", "XAUTOCLAIM key group consumer idle bound counting? showing?",
    "XINFO GROUPS key", "XINFO GROUPS key", "XINFO CONSUMERS key group", "managing",
];

#[rustfmt::skip]
const CHOICES: Choices = &[
    ("key", &["a", "a", "a", "a", "a", "a", "b", "b", "text"]),
    ("new", &["1-*", "1-*", "1-*", "1-*", "1-*", "1-*", "1-*", "1-*", "1-*", "1-*", "1-*", "1-*", "0-*", "id"]),
    ("id", &["1-0", "1", "1-1", "1-2", "1-3", "1-4", "1-5", "1-6", "1-7", "1-8", "1-9", "1-12", "1-15", "1-20", "1-30", "0", "x"]),
    ("bound", &["id", "id", "-", "-", "+", "+", "2", "(1-2", "(1-9", "(1", "(0-0", "(-"]),
    ("after", &["id", "id", "0", "$", "+", ">"]),
    ("from", &["id", "0", "0", "$"]),
    ("wanted", &[">", ">", ">", "0", "id", "$"]),
    ("fields", &["f value", "f value", "f value", "f value g value", "7 value", "f"]),
    ("value", &["v", "''", "12", "-7", "007", "9223372036854775807", "-9223372036854775808", "9223372036854775808"]),
    ("count", &["1", "2", "3", "10", "0", "-1", "x"]),
    ("counting", &["COUNT count"]),
    ("making", &["NOMKSTREAM"]),
    ("trimming", &["MAXLEN length", "MAXLEN = length", "MAXLEN ~ length limiting?", "MINID id", "MINID ~ id limiting?", "MAXLEN 9 limiting"]),
    ("length", &["20", "20", "20", "12", "7", "0", "-1"]),
    ("limiting", &["LIMIT count"]),
    ("full", &["FULL", "FULL counting"]),
    ("rarely", &["XSETID key id setting? setting?", "SET text x", "SET text x", "DEL key", "COPY key key REPLACE", "TYPE key", "OBJECT ENCODING a"]),
    ("setting", &["ENTRIESADDED 40", "MAXDELETEDID id"]),
    ("group", &["g", "g", "g", "h"]),
    ("consumer", &["ada", "ada", "bo", "''"]),
    ("creating", &["MKSTREAM", "ENTRIESREAD 0", "ENTRIESREAD -1 MKSTREAM", "ENTRIESREAD -2"]),
    ("acking", &["", "", "NOACK"]),
    ("idle", &["0", "0", "0", "-1", "9000000", "x"]),
    ("idling", &["IDLE idle"]),
    ("claiming", &["FORCE", "JUSTID", "IDLE 10000000", "IDLE -5", "TIME 99999999999999", "RETRYCOUNT count", "LASTID id", "WHAT"]),
    ("showing", &["JUSTID", "JUSTID", "WHAT"]),
    ("managing", &["XGROUP SETID key group from", "XGROUP SETID key group + ENTRIESREAD 0", "XGROUP DESTROY key group", "XGROUP DELCONSUMER key group consumer"]),
];

fn with_small_nodes() -> Oracle {
    let mut oracle = Oracle::start_recent();
    for client in &mut oracle.clients {
        client.check("CONFIG SET stream-node-max-entries 3 => +OK");
    }
    oracle
}

#[test]
fn random_commands_on_entries_get_the_replies_of_redis() {
    with_small_nodes().agrees_at_random(ENTRIES, CHOICES, 30);
}

#[test]
fn random_commands_on_groups_get_the_replies_of_redis() {
    with_small_nodes().agrees_at_random(&[ENTRIES, GROUPS, GROUPS].concat(), CHOICES, 60);
}

#[test]
fn absurd_and_malformed_arguments_get_the_replies_of_redis() {
    let script = "XADD s 1-1 f v; XGROUP CREATE s g 0; XADD s 0-0 f v; XADD s - f v; XADD s 1-* f; XADD s MAXLEN ~ 1; XADD s *-1 f v
        XADD s MAXLEN 1 MINID 1 * f v; XADD s LIMIT 1 * f v; XADD s LIMIT 0 * f v; XADD s MAXLEN OVER * f v; XADD s OVER f v
        XADD s MAXLEN MOST 2-TOP f v; XADD s 2-* f v; XADD s 02-0TOP f v; XADD s +3-+1 f v; XADD s 3- f v; XADD s 4-1-1 f v
        XADD none NOMKSTREAM * f v; XADD none 0-0 f v; EXISTS none; XADD empty MAXLEN 0 5-5 f v; XINFO STREAM empty; TYPE empty
        XADD far 99999999999999-TOP f v; XADD far * f v; XADD far TOP-TOP f v; XADD far * f v; XREVRANGE far + -
        XREAD STREAMS far TOP-TOP; XREAD STREAMS far +; XRANGE far (TOP-TOP +; XRANGE s - + COUNT MOST; XRANGE s - + COUNT OVER
        XRANGE s - + COUNT; XRANGE s 1-* +; XTRIM s LIMIT 1; XTRIM s LIMIT 0; XTRIM s MAXLEN ~; XTRIM s NOMKSTREAM 1; XTRIM s MINID +
        XTRIM s MAXLEN ~ MOST LIMIT MOST; XSETID none 1; XSETID s 9 ENTRIESADDED -1; XSETID s 9 ENTRIESADDED; XSETID s 9 ENTRIESADDED 1
        XREAD COUNT MOST STREAMS s 0; XREAD BLOCK MOST STREAMS s 0; XREAD BLOCK -1 STREAMS s 0; XREAD BLOCK 0.5 STREAMS s 0
        XREAD COUNT 1 STREAMS; XREAD NOACK STREAMS s 0; XREAD GROUP g c STREAMS s 0; XREAD WHAT STREAMS s 0; XREAD COUNT 1 COUNT 1
        XREADGROUP COUNT 1 NOACK NOACK STREAMS s 0; XREADGROUP GROUP g c COUNT 1 STREAMS s; XREADGROUP GROUP g c STREAMS s +
        XREADGROUP GROUP g c COUNT MOST STREAMS s >; XPENDING s g - + MOST; XPENDING s g -; XPENDING s g IDLE 1 -; XPENDING s g + - 5
        XAUTOCLAIM s g d 0 0 COUNT MOST; XAUTOCLAIM s g d 0 0 COUNT 576460752303423487; XAUTOCLAIM s g d 0 0 COUNT
        XCLAIM s g c MOST 1-1; XCLAIM s g c 0 1-1 IDLE x; XCLAIM s g c 0 1-1 TIME x; XCLAIM s g c 0 1-1 IDLE; XCLAIM s g c 0 JUSTID
        XCLAIM s g c 0 1-1 1-1 TIME -MOST; XGROUP CREATE s h 0 WHAT; XGROUP CREATE s h 0 MKSTREAM MKSTREAM MKSTREAM MKSTREAM
        XGROUP CREATE s h +; XGROUP SETID s g 0 MKSTREAM; XGROUP SETID s g 0 ENTRIESREAD; XGROUP WHAT; XGROUP HELP x; XGROUP CREATE s
        XINFO STREAM s x; XINFO STREAM s FULL COUNT; XINFO STREAM s FULL COUNT MOST; XINFO WHAT s; XINFO HELP x; XINFO GROUPS
        SCAN 0 TYPE stream MATCH far; GET s; SORT s; PEXPIRE s 1; SLEEP; XLEN s; XPENDING s g";
    let script = script.replace("TOP", &u64::MAX.to_string()).replace("MOST", &i64::MAX.to_string());
    Oracle::start_recent().agrees_on(&script.replace("OVER", "18446744073709551616"));
}
