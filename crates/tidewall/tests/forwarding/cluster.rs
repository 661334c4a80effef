//! Forwarding to Redis Cluster.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use tidewall_testkit::{Cluster, Redis, Reply, eventually};

use crate::fleet::{Fleet, scan_all, sorted};
use crate::rig::{Talk, words};

/// Repeats `round` beside `disturb`, which is given a way to wait for a few more rounds.
fn under_load(mut round: impl FnMut(usize) + Send, disturb: impl FnOnce(&dyn Fn())) {
    let rounds = AtomicUsize::new(0);
    let is_over = AtomicBool::new(false);
    let began = Instant::now();
    thread::scope(|scope| {
        let load = scope.spawn(|| {
            while !is_over.load(Relaxed) && began.elapsed() < Duration::from_secs(120) {
                round(rounds.fetch_add(1, Relaxed));
            }
        });
        let pause = || {
            let before = rounds.load(Relaxed);
            eventually("the load goes on", || rounds.load(Relaxed) > before + 2 || load.is_finished());
        };
        pause();
        disturb(&pause);
        pause();
        is_over.store(true, Relaxed);
    });
}

#[test]
fn lists_of_keys_are_split_and_whole_databases_covered() {
    let cluster = Cluster::start();
    let fleet = Fleet::over(&cluster.url(), 1);
    let [mut client] = fleet.clients();
    client.check_pipelined(
        "MSET a 1 b 2 c 3 page:1 mine => +OK
        MGET c none page:1 a b => ['3', nil, 'mine', '1', '2']
        EXISTS a b c none => 3
        DBSIZE => 4
        RENAME a b => -CROSSSLOT...
        MSETNX a 1 b 2 => -CROSSSLOT...
        WATCH a b => -CROSSSLOT...
        SELECT 1 => -ERR SELECT is not allowed in cluster mode
        SELECT 0 => +OK
        MULTI => +OK
        INCR a => +QUEUED
        INCR b => +QUEUED
        EXEC => -CROSSSLOT...
        MULTI => +OK
        FLUSHALL => -ERR FLUSHALL covers the whole cluster...
        DISCARD => +OK
        WATCH {a}w => +OK
        MULTI => +OK
        INCR a => +QUEUED
        DEL page:2 => +QUEUED
        EXEC => [2, 0]",
    );
    assert_eq!(sorted(&client.ask("KEYS *")), ["a", "b", "c", "page:1"]);
    client.fill("k", 100, 1, "");
    assert_eq!(scan_all(&mut client).len(), 104);
    let sha = client.ask("SCRIPT LOAD return(redis.call('del',KEYS[1]))").text().to_owned();
    for key in ["a", "b", "c"] {
        client.check(&format!("EVALSHA {sha} 1 {key} => 1"));
    }
    client.check("UNLINK k:1 k:2 k:3 a => 3\nFLUSHALL => +OK\nDBSIZE => 0\nRANDOMKEY => nil");
}

#[test]
fn a_redirection_that_a_script_made_up_is_not_followed() {
    let cluster = Cluster::start();
    let outsider = Redis::start();
    let fleet = Fleet::over(&cluster.url(), 1);
    let mut outside = outsider.client();
    let before = outside.figure("total_connections_received");
    let script =
        format!("return redis.error_reply('MOVED {} 127.0.0.1:{}')", cluster.slot_of("k"), outsider.port());
    let reply = fleet.nodes[0].client().call(["EVAL", &script, "1", "k"]);
    assert_eq!(reply.error_code(), Some("BACKENDDOWN"), "{reply:?}");
    assert_eq!(outside.figure("total_connections_received"), before);
}

#[test]
fn commands_keep_their_order_while_their_slot_moves() {
    let cluster = Cluster::start();
    let fleet = Fleet::over(&cluster.url(), 1);
    let [mut client, mut other] = fleet.clients();
    client.fill("{t}", 8, 1, "");
    let round = |round: usize| {
        let counts = (0..60).map(|at| format!("INCR {{t}}n{}", at % 6));
        let rest =
            ["MULTI", "INCR {t}m", "EXEC", "INCR {t}m", "SET {t}new 1", "DEL {t}new"].map(String::from);
        let lines: Vec<_> = counts.chain(rest).collect();
        let replies = client.pipeline(lines.iter().map(|line| words(line)));
        let round = round as i64;
        let counts = replies[..60].iter().map(Reply::int);
        assert!(counts.eq((0..60).map(|at| 10 * round + at / 6 + 1)), "{replies:?}");
        let wanted = [
            Reply::Array(vec![Reply::Int(2 * round + 1)]),
            Reply::Int(2 * round + 2),
            Reply::ok(),
            Reply::Int(1),
        ];
        assert_eq!(replies[62..], wanted);
    };
    under_load(round, |pause| {
        let migration = cluster.begin_migration(cluster.slot_of("t"));
        while migration.move_keys(3) > 0 {
            pause();
        }
        migration.finish();
    });

    // With one of two keys moved, Redis can only say to try again.
    other.check("MSET {u}a 0 {u}b 0 => +OK");
    let migration = cluster.begin_migration(cluster.slot_of("u"));
    migration.move_keys(1);
    other.send_raw("MSET {u}a 1 {u}b 1\r\nSET {u}a 2\r\nSET {u}b 2\r\nMGET {u}a {u}b\r\n");
    thread::sleep(Duration::from_millis(50));
    migration.finish();
    let replies = [(); 4].map(|()| other.read());
    assert_eq!(replies[3], Reply::Array(vec![Reply::bulk("2"); 2]), "{replies:?}");
}

#[test]
fn a_failover_under_load_is_followed_and_repeats_no_write() {
    let cluster = Cluster::start_with_replicas();
    let fleet = Fleet::over(&cluster.url(), 1);
    let [mut client, mut other] = fleet.clients();
    let mut sent = 0;
    let round = |_| {
        sent += 1;
        let reply = client.call(["RPUSH", "log", &sent.to_string()]);
        assert!(matches!(reply.error_code(), None | Some("BACKENDDOWN")), "{reply:?}");
        thread::sleep(Duration::from_millis(1));
    };
    under_load(round, |pause| {
        let primary = cluster.owner_of(cluster.slot_of("log"));
        primary.kill();
        pause();
        cluster.fail_over(primary);
        eventually("the new primary is found", || other.ask("LLEN log").error_code().is_none());
    });
    let log: Vec<usize> =
        other.ask("LRANGE log 0 -1").items().iter().map(|at| at.text().parse().unwrap()).collect();
    assert!(log.is_sorted_by(|earlier, later| earlier < later));
    assert_eq!(log.last(), Some(&sent));
}

#[test]
fn a_scan_does_not_go_on_over_other_primaries() {
    let cluster = Cluster::start_with_replicas();
    let fleet = Fleet::over(&cluster.url(), 2);
    let [mut first, mut second] = fleet.clients();
    first.pipeline((0..300).map(|id| ["SET".to_owned(), format!("key:{id}"), "v".into()]));
    let next = format!("SCAN {}", first.ask("SCAN 0").items()[0].text());
    assert_eq!(second.ask(&next).error_code(), None);

    let primary = cluster.primaries()[0];
    primary.kill();
    cluster.fail_over(primary);
    eventually("the cursor is refused", || format!("{:?}", first.ask(&next)).contains("begin again"));
    eventually("a new scan begins", || first.ask("SCAN 0").error_code().is_none());
}
