//! Clients that wait for members.

use tidewall_testclient::{Talk, show, words};

use crate::rig::{Client, MILLISECOND, Node, start};

/// A client for each command, blocked in this order.
fn blocked<const N: usize>(node: &Node, commands: [&str; N]) -> [Client; N] {
    let mut observer = node.client();
    let mut count = 0;
    commands.map(|command| {
        let mut client = node.client();
        client.send(words(command));
        count += 1;
        assert_eq!(observer.figure("blocked_clients"), count);
        client
    })
}

#[test]
fn the_longest_wait_is_served_first() {
    let node = start("");
    let mut waiters =
        blocked(&node, ["BZPOPMAX y z z 0", "BZMPOP 0 1 z MIN COUNT 2", "BZPOPMIN z 0", "BZPOPMIN z 0"]);
    node.client().check_pipelined(
        "ZADD z 1 a 2 b 3 c 4 d => 4
        EXISTS z => 0
        ZADD y 1 a => 1
        ZINCRBY z 5 e => '5'
        EXISTS y z => 1",
    );
    assert_eq!(
        waiters.each_mut().map(|waiter| show(&waiter.read())),
        ["['z', 'd', '4']", "['z', [['a', '1'], ['b', '2']]]", "['z', 'c', '3']", "['z', 'e', '5']"]
    );
}

#[test]
fn whatever_makes_the_key_a_sorted_set_ends_the_wait() {
    let node = start("");
    let mut writer = node.client();
    for (db, command) in [
        (0, "ZUNIONSTORE z 1 from"),
        (0, "ZRANGESTORE z from 0 -1"),
        (0, "RENAME from z"),
        (0, "COPY from z REPLACE"),
        (1, "COPY from z DB 0 REPLACE"),
    ] {
        let [mut waiter] = blocked(&node, ["BZPOPMIN z 0"]);
        writer.check(&format!("SET z text => +OK\nSELECT {db} => +OK\nZADD from 1 a => ..."));
        writer.ask(command);
        assert_eq!(show(&waiter.read()), "['z', 'a', '1']", "{command}");
    }
    let [mut waiter] = blocked(&node, ["BZPOPMIN swapped 0"]);
    writer.check("ZADD swapped 2 b => 1\nSWAPDB 0 1 => +OK");
    assert_eq!(show(&waiter.read()), "['swapped', 'b', '2']");
}

#[test]
fn a_timeout_gives_nil_and_the_pipeline_goes_on() {
    let node = start("");
    let mut client = node.client();
    client.send_raw("BZPOPMIN z 0.05\r\nBZMPOP 0.05 1 z MAX\r\nZADD z 1 a\r\nZCARD z\r\n");
    node.advance(99 * MILLISECOND);
    node.client().check("EXISTS z => 0");
    assert_eq!(client.read_raw(18), b"*-1\r\n*-1\r\n:1\r\n:1\r\n");
}

#[test]
fn a_client_that_leaves_takes_nothing() {
    let node = start("");
    let [leaver, mut stayer] = blocked(&node, ["BZPOPMIN z 0", "BZPOPMIN z 0"]);
    let mut writer = node.client();
    drop(leaver);
    assert_eq!(writer.figure("blocked_clients"), 1);
    writer.check("ZADD z 1 a 2 b => 2\nZRANGE z 0 -1 => ['b']");
    assert_eq!(show(&stayer.read()), "['z', 'a', '1']");
}

#[test]
fn a_transaction_neither_waits_nor_is_seen_half_done() {
    let node = start("");
    let [mut waiter] = blocked(&node, ["BZPOPMIN z 0"]);
    node.client().check(
        "MULTI => +OK
        BZPOPMIN z 0 => +QUEUED
        BZMPOP 0 1 z MIN => +QUEUED
        ZADD z 1 a => +QUEUED
        BZPOPMAX z 0 => +QUEUED
        EXEC => [nil, nil, 1, ['z', 'a', '1']]
        MULTI => +OK
        ZADD z 2 b => +QUEUED
        ZADD z 1 c => +QUEUED
        EXEC => [1, 1]
        ZRANGE z 0 -1 => ['b']",
    );
    assert_eq!(show(&waiter.read()), "['z', 'c', '1']");
}
