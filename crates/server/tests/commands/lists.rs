//! Lists, and commands that block on them.

use tidewall_testclient::{Talk, show};

use crate::rig::start;

#[test]
fn waiters_are_served_oldest_first_before_the_pushers_next_command() {
    let node = start("");
    let waiters =
        ["BLPOP other jobs 0", "BLMOVE jobs next RIGHT LEFT 0", "BLMPOP 0 1 next LEFT", "BRPOP jobs 0"];
    let mut waiters = waiters.map(|command| node.blocked(command));
    node.client().check_pipelined("RPUSH jobs a b c d => 4\n LRANGE jobs 0 -1 => ['b']\n EXISTS next => 0");
    let replies = waiters.each_mut().map(|waiter| show(&waiter.read()));
    assert_eq!(replies, ["['jobs', 'a']", "'d'", "['next', ['d']]", "['jobs', 'c']"]);
}

#[test]
fn only_a_list_that_outlasts_its_transaction_wakes_a_waiter() {
    let node = start("");
    let mut waiter = node.blocked("BLPOP jobs 0");
    node.client().check(
        "MULTI => +OK
         RPUSH jobs gone => +QUEUED
         DEL jobs => +QUEUED
         EXEC => [1, 1]
         SET jobs text => +OK
         SELECT 1 => +OK
         RPUSH jobs swapped => 1
         SWAPDB 0 1 => +OK",
    );
    assert_eq!(show(&waiter.read()), "['jobs', 'swapped']");
}

#[test]
fn a_list_that_fills_memory_is_refused_more_and_can_be_emptied() {
    let node = start("--maxmemory 8mb");
    let mut client = node.client();
    let item = "v".repeat(1000);
    let replies = client.pipeline((0..12_000).map(|_| ["RPUSH", "log", &item]));
    let stored = replies.iter().filter(|reply| reply.error_code().is_none()).count();
    assert!(
        (5000..8400).contains(&stored) && replies.iter().any(|reply| reply.error_code() == Some("OOM")),
        "{stored}"
    );
    client.check("LTRIM log 0 1 => +OK\n RPUSH log x => 3");
    assert!(client.figure("used_memory_dataset") < 20_000);
}
