//! Sets.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use tidewall_testclient::{Reply, Talk};

use crate::rig::{Client, start};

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
fn a_set_has_the_forms_and_order_of_redis_7_2() {
    start("").client().check(&format!(
        "SADD a 10 -2 3 -100 => 4
        SADD b 5 -3 => 2
        SMEMBERS a => ['-100', '-2', '3', '10']
        SUNION a b => ['-100', '-3', '-2', '3', '5', '10']
        SADD b y x => 2
        SMEMBERS b => ['-3', '5', 'y', 'x']
        OBJECT ENCODING b => 'listpack'
        SADD integers{} => 512
        OBJECT ENCODING integers => 'intset'
        SADD integers 512 => 1
        OBJECT ENCODING integers => 'hashtable'
        SADD texts{} => 128
        OBJECT ENCODING texts => 'listpack'
        SADD texts more => 1
        OBJECT ENCODING texts => 'hashtable'
        SINTERSTORE few integers a => 2
        OBJECT ENCODING few => 'intset'
        SRANDMEMBER a -9223372036854775808 => -ERR value is out of range...
        SRANDMEMBER a -1048577 => -ERR value is out of range...",
        members("", 0..512),
        members("m", 0..128),
    ));
}

#[test]
fn a_scan_finds_every_member_that_stays_while_others_come_and_go() {
    let node = start("");
    let mut client = node.client();
    add(&mut client, "s", "early", 0..3000);
    add(&mut client, "s", "stays", 0..1000);
    let mut cursor = "0".to_owned();
    let mut found = HashSet::new();
    for round in 0.. {
        let reply = client.ask(&format!("SSCAN s {cursor} MATCH stays* COUNT 100"));
        found.extend(texts(&reply.items()[1]));
        cursor = reply.items()[0].text().into();
        match round {
            _ if cursor == "0" => break,
            0 => add(&mut client, "s", "late", 0..5000),
            1 => _ = client.ask(&format!("SREM s{}", members("late", 0..5000))),
            _ => _ = client.ask(&format!("SREM s{}", members("early", 500 * (round - 2)..500 * (round - 1)))),
        }
    }
    assert_eq!(found.len(), 1000);
}

#[test]
fn random_choices_are_fair_in_every_form() {
    let node = start("");
    let mut client = node.client();
    for (prefix, len) in [("", 20), ("m", 20), ("m", 200)] {
        add(&mut client, "s", prefix, 0..len);
        for count in [-50_isize, 5, len as isize / 2] {
            let rounds = 200 * len / count.unsigned_abs();
            let mut tally = HashMap::<_, usize>::new();
            for reply in client.pipeline(vec![["SRANDMEMBER", "s", &count.to_string()]; rounds]) {
                let drawn = texts(&reply);
                assert_eq!(drawn.len(), count.unsigned_abs());
                assert!(count < 0 || HashSet::<_>::from_iter(&drawn).len() == drawn.len());
                drawn.into_iter().for_each(|member| *tally.entry(member).or_default() += 1);
            }
            // These bounds are seven standard deviations from the mean.
            assert!(
                tally.len() == len && tally.values().all(|times| (100..310).contains(times)),
                "{tally:?}"
            );
        }
        let mut popped = HashSet::from([client.ask("SPOP s").text().to_owned()]);
        popped.extend(texts(&client.ask("SPOP s 9")));
        client.check(&format!("SCARD s => {}", len - 10));
        popped.extend(texts(&client.ask("SPOP s 1000")));
        assert_eq!((popped.len(), client.ask("EXISTS s")), (len, Reply::Int(0)));
    }
}

#[test]
fn a_result_that_does_not_fit_changes_nothing() {
    let node = start("--maxmemory 8mb");
    let mut client = node.client();
    let prefix = "m".repeat(1000);
    (0..50).for_each(|round| add(&mut client, "big", &prefix, 100 * round..100 * (round + 1)));
    client.check(
        "SADD out kept => 1
        SUNIONSTORE out big => -OOM...
        SMEMBERS out => ['kept']
        SINTERSTORE out big out => 0
        SCARD big => 5000",
    );
}
