//! Conditional writes, compared with Redis.

use crate::oracle::{Choices, Oracle};

#[rustfmt::skip]
const TEMPLATES: &[&str] = &[
    "SET key value", "SET key value comparison setting?", "SET key value setting? comparison comparison?",
    "SET key value GET IFNE value", "DELEX key", "DELEX key comparison", "DELEX key digested", "SET key value digested",
    "DELEX key value value?", "DIGEST key", "MSETEX 1 key value setting? setting?", "MSETEX 2 key value key value setting?",
    "MSETEX count key value value?", "INCREX key", "INCREX key step? bound? bound? counting? counting?",
    "INCREX key step bound SATURATE", "DEL f; SET f float; INCREX f BYFLOAT float range? range? SATURATE; GET f",
    "INCREX g BYFLOAT float range?", "GET key", "PEXPIRETIME key", "DEL key; HSET c f 1",
];

#[rustfmt::skip]
const CHOICES: Choices = &[
    ("key", &["a", "a", "b", "c"]),
    ("value", &["1", "1", "-7", "''", "nx", "9223372036854775807"]),
    ("comparison", &["IFEQ value", "IfNe value"]),
    ("digested", &["IFDEQ 65cd25028f98f158", "IFDNE 65CD25028F98F158", "IFDEQ short"]),
    ("setting", &["NX", "XX", "GET", "KEEPTTL", "PERSIST", "EXAT 9000000000", "PXAT 9000000000001", "PXAT 1", "EX 0", "EX"]),
    ("count", &["0", "-1", "2", "x", "3000000000"]),
    ("step", &["BYINT number"]),
    ("bound", &["LBOUND number", "UBOUND number"]),
    ("number", &["0", "3", "-5", "10", "9223372036854775807", "-9223372036854775808", "1.5"]),
    ("counting", &["SATURATE", "ENX", "PERSIST", "EXAT 9000000000", "PXAT 9000000000001", "PXAT 1", "EX 0", "KEEPTTL"]),
    ("range", &["LBOUND float", "UBOUND float"]),
    ("float", &["0.5", "-0.25", "2", "1.50", "1e2", "-3", "inf", "x"]),
];

#[test]
fn commands_get_the_replies_of_redis() {
    Oracle::start_recent().agrees_at_random(TEMPLATES, CHOICES, 40);
}
