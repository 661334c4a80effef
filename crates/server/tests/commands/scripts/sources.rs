//! Source keys in scripts: declared ones are loaded first, and nothing waits once a script runs.

use tidewall_shield::LeaseOptions;
use tidewall_testclient::scripts::{check, eval};
use tidewall_testclient::{Reply, Talk};

use crate::rig::{HOUR, Node, Site};

#[test]
fn declared_keys_are_loaded_and_others_are_read_only_from_memory() {
    let site = Site::start();
    let client = &mut site.node.client();
    check(
        client,
        "3 page:1 page:none plain",
        "redis.call('incr', KEYS[3]) return redis.call('mget', unpack(KEYS)) => ['/1', nil, '1']
        return redis.call('get', 'page:2') => -ERR the key is not in memory...
        return redis.call('append', KEYS[1], 'x') => -ERR APPEND cannot be used on a key of source ...",
    );
    client.check("GET page:2 => '/2'");
    check(client, "0", "return redis.call('get', 'page:2') => '/2'");
}

#[test]
fn a_failed_load_is_the_error_of_its_read_alone() {
    let site = Site::start();
    check(
        &mut site.node.client(),
        "2 page:bad page:1",
        "return {redis.call('get', KEYS[2]), redis.pcall('get', KEYS[1])} => ['/1', -ORIGINDOWN ...
        redis.call('set', KEYS[1], 'mine') return redis.call('get', KEYS[1]) => 'mine'
        redis.call('del', KEYS[2]) return redis.call('get', KEYS[2]) => -ERR the key is not in memory...",
    );
}

#[test]
fn other_scripts_run_while_one_waits_for_its_keys() {
    let site = Site::start();
    let mut waiting = site.node.client();
    let mut other = site.node.client();
    let held = site.hold();
    waiting.send([
        "EVAL",
        "return {redis.call('incr', 'runs'), redis.call('get', KEYS[1])}",
        "1",
        "page:held",
    ]);
    assert_eq!(eval(&mut other, "return redis.call('incr', 'runs')", "0"), Reply::Int(1));
    drop(held);
    assert_eq!(waiting.read().items(), [Reply::Int(2), Reply::bulk("/held")]);
}

#[test]
fn a_script_does_not_wait_for_a_lease() {
    let node = Node::start("", |shield| {
        shield.lease_source("reports", "report:{id}".parse().unwrap(), LeaseOptions::new(HOUR))
    });
    let mut holder = node.client();
    let mut client = node.client();
    holder.check("GET report:1 => nil");
    check(&mut client, "1 report:1", "return {redis.call('get', KEYS[1])} => [nil]");
    holder.check("SET report:1 done => +OK");
    check(&mut client, "1 report:1", "return redis.call('get', KEYS[1]) => 'done'");
}
