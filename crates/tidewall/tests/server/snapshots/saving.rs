//! When a snapshot is taken, what it holds, and what a failure leaves.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tidewall_testkit::{Client, Node, Reply, eventually};

use super::{read_snapshot, snapshot_in, start_from};
use crate::oracle::Oracle;
use crate::rig::{Talk, builder, show, start, words};

fn wait_for_save(client: &mut Client) {
    eventually("the save ends", || client.figure("rdb_bgsave_in_progress") == 0);
}

fn partial_files(node: &Node) -> usize {
    let names = std::fs::read_dir(node.folder()).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().ends_with(".partial")).count()
}

/// Makes writes past `bytes` of a file fail, as they do on a full disk.
pub(super) fn limit_files(node: &Node, bytes: Option<u64>) {
    let limit = Rlimit { current: bytes, maximum: None };
    prlimit(Pid::from_raw(node.pid() as i32), Resource::Fsize, limit).unwrap();
}

#[test]
fn the_commands_get_the_replies_of_redis() {
    Oracle::start().agrees_on(
        "SAVE; SAVE x; BGSAVE what; BGSAVE SCHEDULE x; LASTSAVE x; MULTI; SAVE; EXEC; MULTI; SHUTDOWN; EXEC
        SHUTDOWN SAVE NOSAVE; SHUTDOWN ABORT; SHUTDOWN ABORT NOW",
    );
}

#[test]
fn bgsave_holds_the_instant_of_the_command() {
    let node = start("");
    let client = &mut node.client();
    client.fill("key", 5000, 100, "");
    let started = client.ask("LASTSAVE").int();
    client.check_pipelined(
        "SET key:0 before => +OK
        BGSAVE => +Background saving started
        SET key:0 after => +OK
        SWAPDB 0 1 => +OK
        FLUSHALL => +OK",
    );
    wait_for_save(client);
    assert_eq!(client.info("persistence", "rdb_last_bgsave_status").unwrap(), "ok");
    assert_eq!(client.figure("rdb_changes_since_last_save"), 3);
    assert!(client.ask("LASTSAVE").int() >= started);
    start_from(&read_snapshot(node.folder()), "").client().check("GET key:0 => 'before'\nDBSIZE => 5000");
}

#[test]
fn bgsave_in_a_transaction_comes_after_it() {
    let node = start("");
    let client = &mut node.client();
    client.check(
        "MULTI => +OK
        BGSAVE => +QUEUED
        SET later 1 => +QUEUED
        EXEC => [+Background saving scheduled, +OK]",
    );
    wait_for_save(client);
    start_from(&read_snapshot(node.folder()), "").client().check("GET later => '1'");
}

#[test]
fn saves_from_several_clients_take_turns() {
    let node = start("");
    node.client().fill("key", 5000, 100, "");
    let mut clients = [(); 4].map(|()| node.client());
    clients.iter_mut().for_each(|client| client.send(["SAVE"]));
    assert!(clients.iter_mut().all(|client| client.read() == Reply::ok()));
    assert_eq!(clients[0].figure("rdb_saves"), 4);
}

#[test]
fn a_rule_saves_after_enough_changes() {
    let node = builder().flags(["--save", "1 3"]).start();
    let client = &mut node.client();
    client.fill("key", 2, 1, "");
    std::thread::sleep(std::time::Duration::from_millis(1300));
    assert!(!snapshot_in(node.folder()).exists());
    client.fill("third", 1, 1, "");
    eventually("the rule saves", || client.figure("rdb_changes_since_last_save") == 0);
    node.kill();
    node.start_again();
    node.client().check("DBSIZE => 3");
}

#[test]
fn transfers_keep_their_sum_in_snapshots_taken_meanwhile() {
    const ACCOUNTS: usize = 2000;
    let node = start("");
    let is_over = AtomicBool::new(false);
    let client = &mut node.client();
    client.fill("ballast", 5000, 200, "");
    let transfer = |seed| {
        let mut client = node.client();
        let mut rng = Rng::with_seed(seed);
        while !is_over.load(Relaxed) {
            let [from, to] = [(); 2].map(|()| format!("account:{}", rng.usize(..ACCOUNTS)));
            let lines = ["MULTI".into(), format!("DECRBY {from} 7"), format!("INCRBY {to} 7"), "EXEC".into()];
            client.pipeline(lines.iter().cycle().take(40).map(|line| words(line)));
            let script = "redis.call('DECRBY', KEYS[1], 3) return redis.call('INCRBY', KEYS[2], 3)";
            client.pipeline([["EVAL", script, "2", &from, &to]; 10]).iter().for_each(|reply| _ = reply.int());
        }
    };
    let files = std::thread::scope(|scope| {
        (0..2).for_each(|seed| _ = scope.spawn(move || transfer(seed)));
        eventually("money is moving", || client.ask("DBSIZE").int() > 5100);
        let files = [(); 4].map(|()| (client.ask("SAVE"), std::fs::read(snapshot_in(node.folder()))));
        is_over.store(true, Relaxed);
        files
    });
    for (reply, file) in files {
        assert_eq!(reply, Reply::ok());
        let accounts = (0..ACCOUNTS).map(|at| format!("account:{at}"));
        let balances =
            start_from(&file.unwrap(), "").client().call(["MGET".to_owned()].into_iter().chain(accounts));
        let balances = balances.items().iter().filter(|balance| **balance != Reply::Nil);
        let balances: Vec<i64> = balances.map(|balance| balance.text().parse().unwrap()).collect();
        assert!(balances.len() > 100 && balances.iter().sum::<i64>() == 0);
    }
}

#[test]
fn a_kill_during_a_save_leaves_the_previous_file_and_the_next_start_tidies_up() {
    let node = start("");
    // A save may finish before the kill lands, which shows nothing, so it is tried again.
    let was_caught = (0..10).any(|_| {
        let client = &mut node.client();
        client.check("FLUSHALL => +OK\nSET old 1 => +OK\nSAVE => +OK");
        let previous = read_snapshot(node.folder());
        client.check("SETRANGE large 50000000 x => 50000001\nBGSAVE => +Background saving started");
        node.kill();
        let was_caught = partial_files(&node) == 1;
        assert!(!was_caught || read_snapshot(node.folder()) == previous);
        node.start_again();
        was_caught
    });
    assert!(was_caught);
    node.client().check("KEYS * => ['old']");
    assert_eq!(partial_files(&node), 0);
}

#[test]
fn a_full_disk_leaves_the_previous_file_and_the_server_running() {
    let node = start("");
    let client = &mut node.client();
    client.check("SET old 1 => +OK\nSAVE => +OK");
    let previous = read_snapshot(node.folder());
    client.fill("key", 300, 10_000, "");
    limit_files(&node, Some(100_000));
    let complaint = show(&client.ask("SAVE"));
    assert!(complaint.starts_with("-ERR cannot save") && complaint.contains("too large"), "{complaint}");
    client.check("BGSAVE => +Background saving started");
    wait_for_save(client);
    assert_eq!(client.info("persistence", "rdb_last_bgsave_status").unwrap(), "err");
    assert!(read_snapshot(node.folder()) == previous && partial_files(&node) == 0);

    limit_files(&node, None);
    client.check("SAVE => +OK");
    assert_eq!(client.info("persistence", "rdb_last_bgsave_status").unwrap(), "ok");
}

#[test]
fn writes_are_refused_while_scheduled_saves_fail() {
    let node = start("");
    let client = &mut node.client();
    client.fill("key", 300, 10_000, "");
    limit_files(&node, Some(100_000));
    client.check("BGSAVE => +Background saving started");
    wait_for_save(client);
    client.check("SET a 1 => +OK");
    assert_eq!(client.call(["CONFIG", "SET", "save", "3600 1"]), Reply::ok());
    client.check(
        "SET a 2 => -MISCONF ...
        GET a => '1'
        CONFIG SET stop-writes-on-bgsave-error no => +OK
        SET a 3 => +OK
        CONFIG SET stop-writes-on-bgsave-error yes => +OK
        DEL a => -MISCONF ...",
    );
    limit_files(&node, None);
    client.check("SAVE => +OK\nDEL a => 1");
}
