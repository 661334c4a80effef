//! Leases over three nodes.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use tidewall_testkit::{Cluster, Redis, Reply, eventually};

use crate::fleet::{Fleet, next, standalone};
use crate::rig::Talk;

fn check_one_computation(fleet: &Fleet, key: &str) {
    let computed = AtomicUsize::new(0);
    thread::scope(|scope| {
        for mut client in fleet.clients::<30>() {
            let computed = &computed;
            scope.spawn(move || match client.call(["GET", key]) {
                Reply::Nil => {
                    computed.fetch_add(1, Relaxed);
                    thread::sleep(Duration::from_millis(100));
                    assert_eq!(client.call(["SET", key, "html", "EX", "60"]), Reply::ok());
                }
                value => assert_eq!(value, Reply::bulk("html")),
            });
        }
    });
    assert_eq!(computed.into_inner(), 1);
}

#[test]
fn a_crowd_computes_once_and_its_waiters_are_told() {
    let (redis, fleet) = standalone(3);
    let mut spy = redis.client();
    spy.ask("SUBSCRIBE tw:forward:1");
    check_one_computation(&fleet, "view:home");
    assert_eq!(spy.read().items()[2].text(), "Eview:home");
    redis.client().check("GET view:home => 'html'\nKEYS tw:*view:home => []");
}

#[test]
fn a_crowd_computes_once_over_a_cluster() {
    let cluster = Cluster::start();
    let fleet = Fleet::over(&cluster.url(), 3);
    ["view:home", "view:{tag}x", "view:a}b{}"].into_iter().for_each(|key| check_one_computation(&fleet, key));
    let migration = cluster.begin_migration(cluster.slot_of("view:home"));
    fleet.nodes[0]
        .client()
        .check("GET view:home => 'html'\nSET view:home new => +OK\nGET view:home => 'new'");
    migration.finish();
}

#[test]
fn a_shared_connection_does_not_wait_for_itself() {
    let (_redis, fleet) = standalone(1);
    let [mut client] = fleet.clients();
    client.check("GET view:a => nil\nGET view:b => nil");
    client.send_raw("GET view:a\r\n".repeat(2000) + "GET page:1\r\n");
    thread::sleep(Duration::from_millis(50));
    client.send(["SET", "view:a", "html"]);
    (0..2000).for_each(|_| assert_eq!(next(&mut client), "'html'"));
    assert_eq!([next(&mut client), next(&mut client)], ["'/1'", "+OK"]);
    client.check_pipelined(
        "GET view:b => nil\nINCR n => 1\nMULTI => +OK\nGET view:b => +QUEUED\nEXEC => [nil]",
    );
    client.check("LPUSH view:list 1 => 1\nGET view:list => -WRONGTYPE...");
}

#[test]
fn the_stale_copy_is_served_during_a_lease_until_the_key_is_deleted() {
    let redis = Redis::start();
    let fleet = Fleet::with(&redis.url(), 3, "lease = '25s'\nstale-while-revalidate = '1m'");
    let [mut a, mut b, mut c] = fleet.clients();
    a.check("SET view:a ol EX 60 => +OK\nAPPEND view:a d => 3\nPEXPIRE view:a 300 => 1");
    eventually("it expires", || a.ask("EXISTS view:a").int() == 0);
    a.check("GET view:a => nil");
    b.check("GET view:a => 'old'\nMGET view:a => [nil]\nDEL view:a => 0");
    c.check_pipelined("GET view:a => nil\nPING => +PONG");
    a.check("SET view:a new => +OK");
    c.check("GET view:a => 'new'");
}

#[test]
fn a_lapsed_lease_releases_its_waiters_and_then_readers_pass() {
    let redis = Redis::start();
    let fleet = Fleet::with(&redis.url(), 3, "lease = '5s'");
    let [mut a, mut b, mut c] = fleet.clients();
    a.check("GET view:a => nil");
    b.check("GET view:a => nil");
    let lease = redis.run("KEYS tw:lease:*").items()[0].text().to_owned();
    c.check("GET view:a => nil");
    assert!((1..=30_000).contains(&redis.run(&format!("PTTL {lease}")).int()));
    c.check("SET view:a 1 => +OK");
    assert_eq!(redis.run(&format!("EXISTS {lease}")).int(), 0);
}

#[test]
fn a_value_computed_before_a_del_goes_when_its_lease_would_have_lapsed() {
    let (_redis, fleet) = standalone(3);
    let [mut reader, mut writer, mut other] = fleet.clients();
    reader.check("GET view:a => nil\nGET view:b => nil");
    writer.check("MULTI => +OK\nDEL view:a => +QUEUED\nEXEC => [0]");
    reader.check("MSET view:a old view:b kept => +OK");
    assert!((1..=25).contains(&other.ask("TTL view:a").int()));
    other.check("TTL view:b => -1\nTW.INVALIDATE view => -ERR the values of a source with a lease...");
}

#[test]
fn the_application_s_ttls_are_jittered() {
    let redis = Redis::start();
    let fleet = Fleet::with(&redis.url(), 1, "lease = '1s'\njitter = 0.5");
    let [mut client] = fleet.clients();
    for setting in [
        "SETEX view:a 10000 v",
        "SET view:a v GET EX 10000",
        "EXPIRE view:a 10000",
        "GETEX view:a PX 10000000",
    ] {
        let mut ttls: Vec<_> =
            (0..60).map(|_| (client.ask(setting), client.ask("TTL view:a").int()).1).collect();
        ttls.sort_unstable();
        assert!((4900..6500).contains(&ttls[0]) && (8500..=10000).contains(&ttls[59]), "{setting}: {ttls:?}");
    }
    client.check("SETEX view:a 0 v => -ERR invalid expire time in 'setex' command");
}
