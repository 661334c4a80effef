//! Conditional writes on the keys of sources and leases.

use tidewall_shield::LeaseOptions;
use tidewall_testclient::{Reply, Talk};

use crate::rig::{HOUR, MILLISECOND, Node, Site};

fn leased(jitter: f64) -> Node {
    let mut options = LeaseOptions::new(HOUR);
    options.jitter = jitter;
    options.stale_while_revalidate = HOUR;
    Node::start("", |shield| shield.lease_source("pages", "page:{name}".parse().unwrap(), options))
}

#[test]
fn on_a_sources_key_they_compare_with_the_cached_value_and_load_nothing() {
    let site = Site::start();
    site.node.client().check(
        "GET page:1 => '/1'
        SET page:1 new IFEQ other => nil
        DELEX page:1 IFEQ other => 0
        DELIFEQ page:1 other => 0
        SET page:1 new IFEQ /1 => +OK
        GET page:1 => 'new'
        DELIFEQ page:1 new => 1
        SET page:1 new IFEQ /1 => nil
        SET page:2 new IFNE /2 => +OK
        MSETEX 2 page:3 a plain b => 1
        TTL plain => -1
        INCREX page:3 => -ERR INCREX cannot be used...",
    );
    assert_eq!(site.origin.requests(), ["1"]);
    assert!(site.node.client().ask("TTL page:3").int() > 0, "the source's TTL applies");
}

#[test]
fn one_that_finds_no_value_voids_the_load_under_way() {
    let site = Site::start();
    let mut reader = site.node.client();
    let mut writer = site.node.client();
    for write in [
        "SET page:held new IFEQ old => nil",
        "DELEX page:held IFNE new => 0",
        "DELIFEQ page:held old => 0",
        "MSETEX 1 page:held new XX => 0",
    ] {
        let hold = site.hold();
        reader.send(["GET", "page:held"]);
        writer.check(write);
        drop(hold);
        assert_eq!(reader.read(), Reply::bulk("/held"));
        writer.check("EXISTS page:held => 0");
    }
}

#[test]
fn only_a_write_that_stores_answers_the_reads_that_wait_before_it() {
    leased(0.0).client().check_pipelined(
        "GET page:a => nil
        GET page:a => nil
        SET page:a a IFEQ old => nil
        GET page:c => nil
        GET page:c => 'c'
        SET page:c c IFNE xx => +OK
        GET page:b => nil
        GET page:b => 'b'
        MSETEX 2 other 1 page:b b EX 100 => 1",
    );
}

#[test]
fn a_leased_key_that_is_deleted_leaves_no_stale_copy() {
    let node = leased(0.0);
    let mut client = node.client();
    client.check("SET page:a old PX 5 => +OK\n DELEX page:a IFEQ old => 1\n SET page:b old PX 5 => +OK");
    node.advance(10 * MILLISECOND);
    client.check("DELEX page:b => 0");
    for key in ["page:a", "page:b"] {
        client.check(&format!("TW.EXPLAIN {key} => ['source', 'pages', 'state', 'absent'..."));
    }
}

#[test]
fn only_the_ttls_of_leased_keys_are_jittered() {
    let node = leased(0.5);
    let mut client = node.client();
    for write in
        ["MSETEX 2 plain 1 page:n 1 EX 1000", "MSETEX 2 page:n 1 plain 1 EX 1000", "INCREX page:n EX 1000"]
    {
        let mut ttl = |_| {
            client.ask(write);
            client.check("TTL plain => 1000");
            client.ask("TTL page:n").int()
        };
        let ttls: Vec<_> = (0..20).map(&mut ttl).collect();
        assert!(
            ttls.iter().all(|ttl| (500..=1000).contains(ttl)) && ttls.iter().any(|&ttl| ttl < 950),
            "{ttls:?}"
        );
    }
    client.check("HSETEX page:h EX 1000 FIELDS 1 f 1 => 1\n HTTL page:h FIELDS 1 f => [1000]");
}

#[test]
fn delifeq_answers_as_in_valkey() {
    leased(0.0).client().check(
        "SET lock me => +OK
        DELIFEQ lock you => 0
        DELIFEQ lock me => 1
        DELIFEQ lock me => 0
        SADD set me => 1
        DELIFEQ set me => -WRONGTYPE...",
    );
}

#[test]
fn msetex_needs_a_right_to_each_key_and_to_no_value() {
    leased(0.0).client().check(
        "ACL SETUSER app on nopass ~a* +@string => +OK
        AUTH app x => +OK
        MSETEX 2 a1 b a2 b EX 5 => 1
        MSETEX 2 a1 a b a => -NOPERM...",
    );
}
