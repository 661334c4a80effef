//! Bit commands on strings.

use crate::oracle::{Choices, Oracle};

#[rustfmt::skip]
const TEMPLATES: &[&str] = &[
    "SETBIT key offset bit", "SETBIT key offset bit", "GETBIT key offset", "GET key", "SET key text", "DEL key", "RPUSH list x",
    "BITCOUNT key", "BITCOUNT key index index unit?", "BITCOUNT key index", "BITPOS key bit index?", "BITPOS key bit index index unit?",
    "BITOP logic key key key?", "BITFIELD key step step? step?", "BITFIELD key step step", "BITFIELD_RO key step?",
];

#[rustfmt::skip]
const CHOICES: Choices = &[
    ("key", &["a", "a", "b", "b", "c", "list"]),
    ("text", &["''", "foobar", "ÿÿ", "a-text-that-is-longer-than-one-word"]),
    ("offset", &["0", "1", "7", "8", "13", "100", "700", "-1", "4294967296", "x"]),
    ("bit", &["0", "1", "1", "0", "2", "x"]),
    ("index", &["0", "1", "2", "5", "30", "-1", "-2", "-9", "-1000", "1000"]),
    ("unit", &["BIT", "BIT", "Byte", "WHAT"]),
    ("logic", &["AND", "OR", "Xor", "NOT", "WHAT"]),
    ("step", &["GET kind place", "SET kind place number", "INCRBY kind place number", "OVERFLOW how INCRBY kind place number",
        "OVERFLOW how SET kind place number", "GET kind"]),
    ("kind", &["u1", "i1", "u8", "i8", "i13", "u63", "i64", "u5", "u64", "x8"]),
    ("place", &["0", "3", "#0", "#2", "61", "200", "-1"]),
    ("number", &["0", "1", "-1", "100", "-200", "255", "4611686018427387904", "-4611686018427387904", "x"]),
    ("how", &["WRAP", "SAT", "FAIL", "Sat", "WHAT"]),
];

#[test]
fn random_commands_get_the_replies_of_redis() {
    Oracle::start().agrees_at_random(TEMPLATES, CHOICES, 30);
}
