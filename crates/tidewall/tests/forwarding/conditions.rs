//! Conditional writes and field TTLs in a fleet, over a Redis that has them.

use tidewall_testkit::{Cluster, Redis, eventually};

use crate::fleet::Fleet;
use crate::rig::Talk;

#[test]
fn they_mean_the_same_on_every_node() {
    let redis = Redis::start_recent(&[]);
    let fleet = Fleet::over(&redis.url(), 2);
    let [mut first, mut second] = fleet.clients();
    first.check("MSETEX 2 lock me count 1 NX EX 100 => 1\n HSETEX h PXAT 9000000000001 FIELDS 1 f 1 => 1");
    second.check(
        "SET lock you IFEQ other => nil
        INCREX count UBOUND 1 => [1, 0]
        DELEX lock IFEQ me => 1
        HPEXPIRETIME h FIELDS 1 f => [9000000000001]
        MSETEX 2 page:1 a other b => -ERR MSETEX cannot take both...
        MSETEX 2 a 1 tw:b 2 => -ERR 'tw:b' is reserved...",
    );
    assert!(second.info("keyspace", "db0").unwrap().ends_with("subexpiry=1"));

    // The node that is asked lacks the value, and the other has it.
    first.check("GET page:1 => '/1'");
    second.check("DELEX page:1 IFEQ /1 => 0");
    eventually("the other node drops the value", || first.ask("EXISTS page:1").int() == 0);
}

#[test]
fn a_ttl_is_jittered_only_if_all_of_its_keys_are_leased() {
    let redis = Redis::start_recent(&[]);
    let fleet = Fleet::with(&redis.url(), 1, "lease = '25s'\njitter = 0.5");
    let [mut client] = fleet.clients();
    let mut is_shortened = |write: &str| {
        (0..20).any(|_| {
            assert_eq!(client.ask(&format!("{write} EX 100000")).error_code(), None);
            client.ask("TTL view:a").int() < 95_000
        })
    };
    assert!(is_shortened("MSETEX 2 view:a 1 view:b ex"));
    assert!(is_shortened("SET view:a 1 IFNE px"));
    assert!(is_shortened("INCREX view:a"));
    assert!(!is_shortened("MSETEX 2 view:a 1 lock 1"));
}

#[test]
fn msetex_is_never_split_by_slot() {
    let cluster = Cluster::start();
    let fleet = Fleet::over(&cluster.url(), 1);
    let [mut client] = fleet.clients();
    client.check("MSETEX 2 a 1 b 2 NX => -CROSSSLOT...\n EXISTS a b => 0");
}
