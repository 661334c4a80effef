//! SYNC, as backup tools and replicas send it.

use std::process::Command;

use tempfile::TempDir;
use tidewall_testkit::{Client, Node, Redis, Reply, eventually};

use super::{assert_same_contents, fill_with_every_type, snapshot_in, start_from, start_redis_from};
use crate::rig::{MB, Talk, resident, start};

fn backup(node: &Node, flag: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    let mut cli = Command::new("redis-cli");
    cli.args(["-h", "127.0.0.1", "-p", &node.port().to_string(), flag]).arg(snapshot_in(folder.path()));
    let output = cli.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    folder
}

fn read_file(client: &mut Client) -> Vec<u8> {
    match client.read() {
        Reply::Bulk(file) => file,
        other => panic!("{other:?}"),
    }
}

#[test]
fn redis_cli_takes_a_backup_that_redis_loads_and_that_is_no_save() {
    let node = start("");
    let mut client = node.client();
    fill_with_every_type(&mut client);
    let folder = backup(&node, "--rdb");
    assert_same_contents(&mut client, &mut start_redis_from(folder.path()).client());
    assert_eq!((client.figure("sync_full"), client.figure("rdb_saves")), (1, 0));
    assert!(client.figure("rdb_changes_since_last_save") > 0);
    let is_snapshot = |name: String| name.starts_with("dump.rdb");
    let mut files = std::fs::read_dir(node.folder()).unwrap();
    assert!(!files.any(|file| is_snapshot(file.unwrap().file_name().to_string_lossy().into())));
}

#[test]
fn a_backup_of_functions_has_no_keys() {
    let node = start("");
    let mut client = node.client();
    client.call([
        "FUNCTION",
        "LOAD",
        "#!lua name=lib\nredis.register_function('one', function() return 1 end)",
    ]);
    client.check("SET k v => +OK");
    let folder = backup(&node, "--functions-rdb");
    start_redis_from(folder.path()).client().check("FCALL one 0 => 1\n DBSIZE => 0");
    client.check("REPLCONF rdb-filter-only '' => +OK");
    client.send(["SYNC"]);
    start_from(&read_file(&mut client), "").client().check("FUNCTION LIST => []\n DBSIZE => 0");
}

#[test]
fn a_client_that_does_not_read_holds_little_memory_and_nobody_up() {
    let node = start("--maxmemory 64mb");
    let mut client = node.client();
    assert_eq!(client.fill("k", 5000, 10_000, ""), 5000);
    let before = resident(&node, "VmHWM");
    let mut slow = node.client();
    slow.send(["SYNC"]);
    eventually("its snapshot has begun", || client.figure("sync_full") == 1);
    let mut next = node.client();
    next.send(["SYNC"]);
    client.check("DEL k:0 => 1\n SAVE => +OK");
    assert!(client.figure("mem_clients_normal") < MB);

    start_from(&read_file(&mut slow), "").client().check("DBSIZE => 5000");
    assert!(slow.is_closed());
    start_from(&read_file(&mut next), "").client().check("DBSIZE => 4999");
    assert!(resident(&node, "VmHWM") < before + 8 * MB);
}

#[test]
fn clients_that_ask_at_once_are_all_served() {
    let node = start("--threads 1");
    node.client().fill("k", 100, 10_000, "");
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| {
                let mut client = node.client();
                client.send(["SYNC"]);
                assert!(read_file(&mut client).len() > 1_000_000);
            });
        }
    });
}

#[test]
fn a_client_that_leaves_gives_up_its_turn() {
    let node = start("");
    let mut client = node.client();
    client.fill("k", 2000, 10_000, "");
    let mut leaving = node.client();
    leaving.send(["SYNC"]);
    assert_eq!(leaving.read_raw(1), b"$");
    drop(leaving);
    client.send(["SYNC"]);
    assert!(read_file(&mut client).starts_with(b"REDIS"));
}

#[test]
fn a_replica_is_refused_and_keeps_its_data() {
    let node = start("");
    let replica = Redis::start_with(&["--logfile", "replica.log"]);
    replica.run("SET own 1");
    replica.run(&format!("REPLICAOF 127.0.0.1 {}", node.port()));
    let log = || std::fs::read_to_string(replica.folder().join("replica.log")).unwrap();
    eventually("it is told why", || log().contains("replication is not offered"));
    replica.client().check("GET own => '1'");
    assert_eq!(node.client().figure("sync_full"), 0);
}

#[test]
fn a_sync_that_cannot_be_served_gets_an_error_and_the_connection_goes_on() {
    let folder = TempDir::new().unwrap();
    let node = start(&format!("--dir {}", folder.path().display()));
    drop(folder);
    node.client().check(
        "SYNC => -ERR cannot write a snapshot in 'dir'...
        MULTI => +OK
        SYNC => -ERR ...
        DISCARD => +OK
        HELLO 3 => {...}
        CLIENT TRACKING ON => +OK
        SYNC => -ERR SYNC needs a connection that has not...
        ACL SETUSER default -@dangerous => +OK
        SYNC => -NOPERM ...",
    );
}
