//! The rules of leases, as an unchanged GET, compute, SET application meets them. Each case runs on a lone node, on a
//! fleet over one Redis, and on a fleet over a cluster.

#[allow(dead_code, unused_imports)]
#[path = "server/rig.rs"]
mod rig;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use tidewall_testkit::{Client, Cluster, Node, Redis, Reply, eventually};

use crate::rig::{Talk, builder};

/// So long that a test would time out rather than see a lapse.
const ENDLESS: &str = "lease = '1h'\njitter = 0";

/// Nodes on which `page:{name}` is leased.
struct Nodes(Vec<Node>);

impl Nodes {
    fn start(count: usize, shared: &str, settings: &str) -> Self {
        let config = format!("{shared}\n[sources.pages]\nkey = 'page:{{name}}'\n{settings}");
        Self((0..count).map(|_| builder().config(&config).start()).collect())
    }

    /// Of each node in turn.
    fn clients<const N: usize>(&self) -> [Client; N] {
        std::array::from_fn(|index| self.0[index % self.0.len()].client())
    }

    fn until_counted(&self, outcome: &str, reads: i64) {
        let count = |node: &Node| node.client().source_field("pages", outcome).int();
        eventually("the reads are counted", || self.0.iter().map(count).sum::<i64>() >= reads);
    }
}

fn everywhere(settings: &str, case: impl Fn(&Nodes)) {
    eprintln!("on a lone node");
    case(&Nodes::start(1, "", settings));

    eprintln!("over one Redis");
    let redis = Redis::start();
    case(&Nodes::start(3, &format!("[shared]\nurl = '{}'", redis.url()), settings));

    eprintln!("over a cluster");
    let cluster = Cluster::start();
    case(&Nodes::start(2, &format!("[shared]\nurl = '{}'", cluster.url()), settings));
}

#[test]
fn a_crowd_computes_once() {
    everywhere(ENDLESS, |nodes| {
        let computed = AtomicUsize::new(0);
        let view = |mut client: Client| match client.ask("GET page:home") {
            Reply::Nil => {
                computed.fetch_add(1, Relaxed);
                nodes.until_counted("joined", 29);
                client.check("SET page:home html EX 60 => +OK");
            }
            page => assert_eq!(page, Reply::bulk("html")),
        };
        thread::scope(|scope| {
            for client in nodes.clients::<30>() {
                scope.spawn(move || view(client));
            }
        });
        assert_eq!(computed.into_inner(), 1);
    });
}

#[test]
fn any_write_from_any_connection_ends_the_wait() {
    everywhere(ENDLESS, |nodes| {
        let [mut holder, mut waiter, mut writer] = nodes.clients();
        for (round, write) in ["SETNX", "MSET", "INCRBY", "APPEND", "GETSET"].into_iter().enumerate() {
            let key = format!("page:{round}");
            assert_eq!(holder.call(["GET", &key]), Reply::Nil);
            waiter.send(["GET", &key]);
            nodes.until_counted("joined", round as i64 + 1);
            assert_eq!(writer.call([write, &key, "1"]).error_code(), None);
            assert_eq!(waiter.read(), Reply::bulk("1"), "{write}");
        }
    });
}

fn check_queue_of_reads(nodes: &Nodes, reads: usize) {
    let [mut client] = nodes.clients();
    let mut commands = vec![vec!["GET", "page:a"]; reads];
    commands.push(vec!["SET", "page:a", "html"]);
    let replies = client.pipeline(commands);
    assert_eq!(replies[0], Reply::Nil);
    assert!(replies[1..reads].iter().all(|reply| *reply == Reply::bulk("html")));
    assert_eq!(replies[reads], Reply::ok());
}

#[test]
fn on_a_shared_connection_reads_queue_and_a_set_of_the_key_answers_them() {
    everywhere(ENDLESS, |nodes| check_queue_of_reads(nodes, 2000));
    // Only a fleet's node bounds the replies that are pending.
    check_queue_of_reads(&Nodes::start(1, "", ENDLESS), 20_000);
}

#[test]
fn any_other_command_ends_a_wait_with_nil_and_a_transaction_never_waits() {
    everywhere(ENDLESS, |nodes| {
        let [mut client] = nodes.clients();
        client.check("GET page:a => nil");
        client.check_pipelined(
            "GET page:a => nil
             INCR n => 1
             MULTI => +OK
             GET page:a => +QUEUED
             EXEC => [nil]",
        );
        client.check("LPUSH page:list 1 => 1\n GET page:list => -WRONGTYPE...");
    });
}

#[test]
fn a_holder_that_takes_a_lock_and_reads_again_does_not_wait_for_itself() {
    everywhere("lease = '1h'\nstale-while-revalidate = '1h'", |nodes| {
        let [mut holder, mut pooled, mut other] = nodes.clients();
        let locks = ["SET a me NX PX 9000", "SETNX b me", "EVAL return(redis.call('hset',KEYS[1],1,1)) 1 c"];
        for (round, lock) in locks.into_iter().enumerate() {
            for attempt in ["PING", lock, lock] {
                holder.ask(attempt);
                holder.check(&format!("GET page:{round} => nil"));
            }
        }

        // A pool gives the holder another connection. Nobody else passes for having taken a lock.
        holder.check("GET page:pooled => nil");
        pooled.check("SET d me NX => +OK\n GET page:pooled => nil");
        other.check("SET e me NX => +OK");
        other.send(["GET", "page:pooled"]);
        // Nor does another caller on the holder's connection.
        holder.send(["GET", "page:pooled"]);
        nodes.until_counted("joined", 2);
        pooled.check("SET page:pooled html PX 2000 => +OK");
        assert_eq!([other.read(), holder.read()], ["html", "html"].map(Reply::bulk));

        // With the stale copy, the holder would think that its work was done.
        eventually("it expires", || holder.ask("EXISTS page:pooled").int() == 0);
        holder.check("GET page:pooled => nil\n SET f me NX => +OK\n GET page:pooled => nil");
        other.check("GET page:pooled => 'html'");
    });
}

#[test]
fn a_stop_releases_the_waiters() {
    everywhere(ENDLESS, |nodes| {
        let [mut waiter, mut holder] = nodes.clients();
        holder.check("GET page:a => nil");
        waiter.send(["GET", "page:a"]);
        nodes.until_counted("joined", 1);
        assert_eq!(nodes.0[0].stop().code(), Some(0));
        assert_eq!((waiter.read(), waiter.is_closed()), (Reply::Nil, true));
    });
}

#[test]
fn only_get_sees_the_stale_copy_and_only_until_the_key_is_deleted() {
    everywhere("lease = '1h'\nstale-while-revalidate = '1h'", |nodes| {
        let [mut holder, mut reader, mut other] = nodes.clients();
        holder.check("SET page:a ol EX 600 => +OK\n APPEND page:a d => 3\n PEXPIRE page:a 1000 => 1");
        eventually("it expires", || holder.ask("EXISTS page:a").int() == 0);
        holder.check("GET page:a => nil");
        reader.check("GET page:a => 'old'\n MGET page:a => [nil]\n STRLEN page:a => 0\n DEL page:a => 0");
        assert_eq!(reader.source_field("pages", "stale").int(), 1);
        other.check_pipelined("GET page:a => nil\n PING => +PONG");
        holder.check("SET page:a new => +OK");
        other.check("GET page:a => 'new'");
    });
}

#[test]
fn a_lapse_releases_the_waiters_and_repeats_a_del() {
    everywhere("lease = '3s'", |nodes| {
        let [mut holder, mut waiter] = nodes.clients();
        holder.check_pipelined(
            "GET page:old => nil
             GET page:kept => nil
             DEL page:old => 0
             SET page:old outdated => +OK
             SET page:kept new => +OK
             GET page:unfilled => nil",
        );
        waiter.check("GET page:unfilled => nil");
        eventually("the DEL is repeated", || waiter.ask("EXISTS page:old").int() == 0);
        waiter.check("GET page:kept => 'new'\n GET page:unfilled => nil");
        nodes.until_counted("null", 1);
    });
}

#[test]
fn the_applications_ttls_are_jittered() {
    everywhere("lease = '1s'\njitter = 0.5", |nodes| {
        let [mut client] = nodes.clients();
        let settings = [
            "SETEX page:a 10000 v",
            "SET page:a v GET EX 10000",
            "EXPIRE page:a 10000",
            "GETEX page:a PX 10000000",
        ];
        for setting in settings {
            let ttl_after = |_| {
                client.ask(setting);
                client.ask("TTL page:a").int()
            };
            let mut ttls: Vec<_> = (0..60).map(ttl_after).collect();
            ttls.sort_unstable();
            assert!((4900..6500).contains(&ttls[0]), "{setting}: {ttls:?}");
            assert!((8500..=10000).contains(&ttls[59]), "{setting}: {ttls:?}");
        }
        client.check("SETEX page:a 0 v => -ERR invalid expire time in 'setex' command");
    });
}
