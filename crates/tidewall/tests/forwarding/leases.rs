//! What leases keep in the shared Redis. Their rules are in the `leases` suite.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use tidewall_testkit::{Cluster, Redis, Reply};

use crate::fleet::{Fleet, standalone};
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
