//! SORT.

use crate::oracle::{Choices, Oracle};

#[rustfmt::skip]
const TEMPLATES: &[&str] = &[
    "RPUSH list number number", "RPUSH words word number", "SADD set number", "ZADD zset number word", "SET w_1 number", "SET w_2 word",
    "SET w_10 number", "HSET h_1 f number", "HSET h_2 f number", "DEL any", "SORT any option? option?", "SORT any option option option",
    "SORT_RO any option? option?", "SORT ordered BY nosort option? option?", "SORT any ALPHA option? STORE out; LRANGE out 0 -1",
    "SORT set BY nosort STORE out; LRANGE out 0 -1", "SORT any BY pattern plain?",
];

#[rustfmt::skip]
const CHOICES: Choices = &[
    ("any", &["ordered", "ordered", "set", "none", "w_1"]),
    ("ordered", &["list", "words", "zset"]),
    ("number", &["1", "2", "10", "-3", "2.5", "1e1"]),
    ("word", &["a", "b", "ab", "1", "2"]),
    ("plain", &["ASC", "DESC", "LIMIT bound bound", "GET pattern", "GET #"]),
    ("option", &["plain", "plain", "plain", "ALPHA", "LIMIT 1", "WHAT"]),
    ("bound", &["0", "1", "3", "-1", "1000", "x"]),
    ("pattern", &["w_*", "h_*->f", "h_*->", "h_*->none", "*"]),
];

#[test]
fn random_commands_get_the_replies_of_redis() {
    Oracle::start().agrees_at_random(TEMPLATES, CHOICES, 10);
}
