//! Leases, as an unchanged GET, compute, SET application meets them.

use std::time::Duration;

use tidewall_shield::LeaseOptions;
use tidewall_testclient::{Reply, Talk};

use crate::rig::{HOUR, MILLISECOND, Node};

fn guarded(options: LeaseOptions) -> Node {
    Node::start("", |shield| shield.lease_source("pages", "page:{name}".parse().unwrap(), options))
}

/// A lease so long that a read would time out rather than see it lapse.
fn endless() -> LeaseOptions {
    let mut options = LeaseOptions::new(HOUR);
    options.jitter = 0.0;
    options
}

#[test]
fn any_write_from_any_connection_ends_the_wait() {
    let node = guarded(endless());
    let mut holder = node.client();
    let mut waiter = node.client();
    let writes =
        ["SETNX page:a 1", "MSET other 0 page:a 1", "INCR page:a", "RENAME one page:a", "COPY one page:a"];
    for write in writes {
        holder.check("FLUSHALL => +OK\n SET one 1 => +OK\n GET page:a => nil");
        waiter.send(["GET", "page:a"]);
        assert_eq!(node.client().figure("blocked_clients"), 1);
        assert_eq!(holder.ask(write).error_code(), None);
        assert_eq!(waiter.read(), Reply::bulk("1"), "{write}");
    }
}

#[test]
fn on_a_shared_connection_reads_queue_and_a_set_of_the_key_answers_them() {
    let node = guarded(endless());
    for set in ["SET page:a html NX", "SETEX page:a 60 html", "MSET b 2 page:a html"] {
        let mut client = node.client();
        client.check("FLUSHALL => +OK\n GET page:a => nil");
        for read in ["GET page:a", "EXISTS page:a", "GET page:a"] {
            client.send(read.split(' '));
        }
        assert_eq!(node.client().figure("blocked_clients"), 1);
        client.send(set.split(' '));
        let replies = [(); 4].map(|()| client.read());
        assert_eq!(replies, [Reply::bulk("html"), Reply::Int(0), Reply::bulk("html"), Reply::ok()], "{set}");
    }
}

#[test]
fn any_other_command_behind_a_wait_ends_it_with_nil() {
    guarded(endless()).client().check_pipelined(
        "GET page:a => nil
         GET page:b => nil
         GET page:a => nil
         GET page:b => 'b'
         SET page:b b => +OK
         GET page:a => nil
         SET page:a a XX => nil
         GET page:a => nil
         PING => +PONG
         GET page:a => nil
         NONSENSE => -ERR unknown...",
    );
}

#[test]
fn a_lapse_releases_waiters_and_repeats_a_del() {
    let node = guarded(LeaseOptions::new(1500 * MILLISECOND));
    let mut client = node.client();
    client.check_pipelined(
        "GET page:old => nil\n DEL page:old => 0\n SET page:old outdated => +OK\n GET page:a => nil",
    );
    client.check("GET page:a => nil\n EXISTS page:old => 0\n TW.EXPLAIN page:a => ['source', 'pages', 'state', 'null'...");
}

#[test]
fn only_get_sees_the_stale_copy() {
    let mut options = endless();
    options.stale_while_revalidate = HOUR;
    let node = guarded(options);
    let mut client = node.client();
    client.check("SET page:a old PX 1 => +OK");
    node.advance(2 * MILLISECOND);
    client.check("DBSIZE => 0");
    client.check(
        "GET page:a => nil
         GET page:a => 'old'
         MGET page:a => [nil]
         STRLEN page:a => 0
         KEYS * => []
         SET page:a new NX => +OK
         GET page:a => 'new'",
    );
}

#[test]
fn other_commands_behave_as_on_plain_keys() {
    guarded(endless()).client().check(
        "MGET page:a => [nil]
         TW.EXPLAIN page:a => ['source', 'pages', 'state', 'absent'...
         APPEND page:a ab => 2
         TTL page:a => -1
         BF.ADD page:f x => 1
         GET page:f => -WRONGTYPE...
         MOVE page:a 1 => 1
         SELECT 1 => +OK
         MOVE page:a 0 => 1
         SELECT 0 => +OK
         GET page:a => 'ab'
         DBSIZE => 2
         TW.SOURCES => [['name', 'pages', 'key', 'page:{name}', 'db', 0, 'lease_ms', 3600000...
         TW.WARM pages => -ERR source 'pages' cannot list...
         TW.INVALIDATE pages => +OK
         DBSIZE => 0",
    );
}

#[test]
fn the_applications_ttls_are_jittered_once() {
    let mut options = LeaseOptions::new(Duration::from_secs(1));
    options.jitter = 0.5;
    let node = guarded(options);
    let mut client = node.client();
    for lifetime in
        ["SET page:n 1 EX 1000", "SETEX page:n 1000 1", "EXPIRE page:n 1000", "GETEX page:n EX 1000"]
    {
        let mut ttl_after = |command| {
            client.ask(command);
            client.ask("PEXPIRETIME page:n").int()
        };
        let deadlines: Vec<_> = (0..200).map(|_| ttl_after(lifetime)).collect();
        let spread = deadlines.iter().max().unwrap() - deadlines.iter().min().unwrap();
        assert!((400_000..560_000).contains(&spread), "{lifetime}: {spread}");
        assert_eq!([ttl_after("INCR page:n"), ttl_after("SET page:n 1 KEEPTTL")], [deadlines[199]; 2]);
    }
}
