//! What a Redis with no replicas, cluster or append-only file still answers, and what is not offered.

use tidewall_testclient::{Talk, show};

use crate::rig::{HOUR, MILLISECOND, start};

#[test]
fn a_wait_for_replicas_lasts_until_its_timeout_or_an_unblock() {
    let node = start("");
    let mut waiter = node.client();
    let mut other = node.client();
    let id = waiter.ask("CLIENT ID").int();
    waiter.send(["WAIT", "1", "100"]);
    node.advance(99 * MILLISECOND);
    assert_eq!(other.figure("blocked_clients"), 1);
    node.advance(2 * MILLISECOND);
    assert_eq!((other.figure("blocked_clients"), waiter.read().int()), (0, 0));

    waiter.send(["WAITAOF", "0", "1", "0"]);
    node.advance(HOUR / 60);
    other.check(&format!("CLIENT UNBLOCK {id} => 1"));
    assert_eq!(show(&waiter.read()), "[0, 0]");
    waiter.check_pipelined(
        "MULTI => +OK
        WAIT 1 0 => +QUEUED
        EVAL return(redis.call('wait',1,0)) 0 => +QUEUED
        EXEC => [0, 0]",
    );
}

#[test]
fn what_is_not_offered_says_so_and_can_be_named_in_rules() {
    start("").client().check(
        "SET k v => +OK
        MIGRATE 127.0.0.1 1 k 0 1 => -ERR MIGRATE is not offered: use DUMP and RESTORE
        BGREWRITEAOF => -ERR BGREWRITEAOF is not offered...
        PSYNC ? -1 => -ERR PSYNC is not offered...
        SLAVEOF 127.0.0.1 1 => -ERR replication is not offered...
        MODULE LOAD x.so => -ERR MODULE LOAD is not offered...
        DEBUG sleep 1 => -ERR DEBUG sleep is not offered...
        SCRIPT DEBUG YES => -ERR the Lua debugger is not offered...
        SCRIPT DEBUG NO => +OK
        CONFIG REWRITE => -ERR The server is running without a config file
        GET k => 'v'
        ACL SETUSER app on nopass +@all -migrate -cluster +cluster|slots -debug +debug|sleep -client|help => +OK
        AUTH app any => +OK
        CLUSTER SLOTS => -ERR This instance has cluster support disabled
        CLUSTER NODES => -NOPERM ...
        CLIENT HELP => -NOPERM ...
        DEBUG RELOAD => -NOPERM ...",
    );
}

#[test]
fn a_replicas_acknowledgement_gets_no_reply() {
    let node = start("");
    let mut client = node.client();
    client.send(["REPLCONF", "ACK", "1"]);
    client.check("PING => +PONG\n MULTI => +OK\n REPLCONF ACK 1 => +QUEUED\n EXEC => [+OK]");
}

#[test]
fn histograms_count_calls_until_they_are_reset_or_turned_off() {
    let node = start("");
    let mut client = node.client();
    client.check("HELLO 3 => {...}\n LATENCY HISTOGRAM set nosuch => {}");
    client.pipeline([["SET", "k", "v"]; 10]);
    client.check(
        "CLIENT ID => ...
        LATENCY HISTOGRAM set SET => {'set': {'calls': 10, 'histogram_usec': {...: 10}}}
        LATENCY HISTOGRAM client => {'client|id': {'calls': 1, ...
        CONFIG SET latency-tracking-info-percentiles 101 => -ERR ...between [0.0,100.0]",
    );
    client.call(["CONFIG", "SET", "latency-tracking-info-percentiles", "0.0 99.50"]);
    let line = client.info("latencystats", "latency_percentiles_usec_set").unwrap();
    let (least, most) = line.strip_prefix("p0=").unwrap().split_once(",p99.5=").unwrap();
    assert!((0.1..=most.parse::<f64>().unwrap()).contains(&least.parse().unwrap()), "{line}");
    assert_eq!(client.info("default", "latency_percentiles_usec_set"), None);
    client.check(
        "CONFIG SET latency-tracking no => +OK
        CONFIG RESETSTAT => +OK
        SET k v => +OK
        LATENCY HISTOGRAM => {}",
    );
}

#[test]
fn commands_that_take_turns_are_both_sampled() {
    let node = start("");
    let mut client = node.client();
    fastrand::seed(1);
    client.pipeline([vec!["SET", "k", "v"], vec!["GET", "k"]].iter().cycle().take(40_000));
    for name in ["get", "set"] {
        let histograms = client.call(["LATENCY", "HISTOGRAM", name]);
        let calls = histograms.field(name).unwrap().field("calls").unwrap().int();
        assert!((15_000..25_000).contains(&calls), "{calls} of {name}");
    }
}

#[test]
fn reports_in_words_give_the_figures() {
    let node = start("--latency-monitor-threshold 1 --maxmemory 1gb");
    let mut client = node.client();
    client.check(
        "LATENCY GRAPH command => -ERR No samples available for event 'command'
        SETRANGE a 11000 x => 11001
        LCS a a LEN => 11001
        LATENCY GRAPH command => 'command - high ...
        PFSELFTEST => +OK",
    );
    assert!(client.ask("MEMORY DOCTOR").text().contains("maxmemory is 1.00G"));
    assert!(client.ask("MEMORY MALLOC-STATS").text().contains("keys.count: 1\n"));
    assert!(client.ask("LOLWUT").text().contains("Redis ver. 7.4.0"));
}
