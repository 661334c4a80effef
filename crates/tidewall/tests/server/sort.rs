//! SORT.

use tidewall_testkit::eventually;

use crate::oracle::{Choices, Oracle};
use crate::rig::{Site, Talk};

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

#[test]
fn by_and_get_read_a_source_through() {
    let site = Site::start("", "");
    site.node.client().check(
        "RPUSH ids b none a => 3
        SORT ids BY page:* ALPHA GET # GET page:*x LIMIT 1 2 => ['a', '/ax', 'b', '/bx']
        SORT ids BY nosort GET page:* => ['/b', nil, '/a']
        SORT ids BY nosort GET page:*y STORE out => 3
        LRANGE out 0 -1 => ['/by', '/noney', '/ay']
        EVAL return(redis.call('sort','ids','by','nosort','get','page:*z')) 0 => -ERR the key is not in memory...
        RPUSH ids bad => 4
        SORT ids BY nosort GET page:* STORE out => -ORIGINDOWN ...
        LLEN out => 3",
    );
    assert_eq!(site.origin.request_count(), 9);
}

#[test]
fn get_takes_a_stale_copy_and_gives_up_on_answers_that_are_not_kept() {
    let site = Site::start("", "null-ttl = '0s'\nstale-while-revalidate = '1h'");
    let mut client = site.node.client();
    let _held = site.hold.write();
    client.check("RPUSH ids held => 1\nSET page:held old PX 1 => +OK");
    eventually("the value is stale", || client.ask("EXISTS page:held").int() == 0);
    client.check(
        "SORT ids BY nosort GET page:* => ['old']
        RPUSH ids none => 2
        SORT ids BY nosort GET page:* => -ERR the source's keys that BY and GET name did not stay in memory together",
    );
}
