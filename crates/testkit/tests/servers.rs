//! The kit's own promises.

use std::io::{BufRead, BufReader, ErrorKind};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, io};

use tidewall_testkit::{Client, Engine, MariaDb, PgBouncer, Postgres, Proxy, Redis, Reply, eventually};

#[test]
fn the_client_reads_both_protocols() {
    let redis = Redis::start();
    let mut client = redis.client();
    let replies = client.pipeline([vec!["HSET", "h", "a", "1"], vec!["GET", "none"], vec!["GET", "h"]]);
    assert_eq!(replies[..2], [Reply::Int(1), Reply::Nil]);
    assert_eq!(replies[2].error_code(), Some("WRONGTYPE"));
    assert_eq!(client.call(["HGETALL", "h"]).field("a"), Some(&Reply::bulk("1")));

    assert_eq!(client.call(["HELLO", "3"]).field("proto"), Some(&Reply::Int(3)));
    assert_eq!(client.call(["HGETALL", "h"]), Reply::Map(vec![(Reply::bulk("a"), Reply::bulk("1"))]));
    assert_eq!(client.call(["ZINCRBY", "z", "1.5", "m"]), Reply::Double(1.5));
    assert_eq!(client.info("server", "tcp_port"), Some(redis.port().to_string()));
    client.send_raw("QUIT\r\n");
    assert_eq!(client.read_raw(5), b"+OK\r\n");
    assert!(client.is_closed());
}

#[test]
fn the_proxy_hangs_resumes_and_cuts() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let mut client = Client::connect(proxy.port());
    proxy.hang();
    client.stream().set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    assert_eq!(client.try_call(["PING"]).unwrap_err().kind(), ErrorKind::WouldBlock);
    client.stream().set_read_timeout(None).unwrap();
    proxy.resume();
    assert_eq!(client.read(), Reply::simple("PONG"));
    proxy.cut();
    assert!(client.is_closed());
}

#[test]
fn mariadb_counts_selects_and_keeps_its_data_over_a_restart() {
    let server = MariaDb::start();
    server.sql("CREATE TABLE t (a INT, b TEXT); INSERT INTO t VALUES (1, NULL)");
    server.stop();
    server.start_again();
    let before = server.selects();
    assert_eq!(server.sql("SELECT * FROM t"), [["1", "NULL"]]);
    assert_eq!(server.selects(), before + 1);
}

#[test]
fn postgres_counts_selects_and_keeps_its_data_over_a_restart() {
    let server = Postgres::start();
    server.sql("CREATE TABLE things (a INT, b TEXT); INSERT INTO things VALUES (1, NULL)");
    server.stop();
    server.start_again();
    assert_eq!(PgBouncer::start(&server, 1).sql("SELECT * FROM things"), [["1", "NULL"]]);
    assert_eq!(server.selects("things"), 1);
}

/// Runs itself again as the victim, which starts a server and waits to be killed.
#[test]
fn a_server_ends_with_a_killed_test() {
    if env::var_os("VICTIM").is_some() {
        let redis = Redis::start();
        eprintln!("{} {}", redis.port(), redis.folder().display());
        io::stdin().lines().next();
        return;
    }
    let mut victim = Command::new(env::current_exe().unwrap())
        .args(["--exact", "a_server_ends_with_a_killed_test", "--nocapture"])
        .env("VICTIM", "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let line = BufReader::new(victim.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let (port, folder) = line.split_once(' ').unwrap();
    let is_up = || Client::try_connect(port.parse().unwrap()).is_ok();
    assert!(is_up());
    victim.kill().unwrap();
    victim.wait().unwrap();
    eventually("the server and its folder are gone", || !is_up() && !Path::new(folder).exists());
}

#[test]
fn a_replica_pauses_catches_up_and_is_promoted() {
    for engine in Engine::ALL {
        let primary = engine.start_with_change_log();
        let replica = primary.start_replica();
        let rows = || replica.sql("SELECT count(*) FROM t")[0][0].clone();
        primary.sql("CREATE TABLE t (id INT PRIMARY KEY)");
        replica.catch_up_with(&primary);
        replica.pause_replay();
        primary.sql("INSERT INTO t VALUES (1)");
        assert_eq!(rows(), "0", "{engine}");
        replica.resume_replay();
        replica.catch_up_with(&primary);
        replica.promote();
        replica.sql("INSERT INTO t VALUES (2)");
        assert_eq!(rows(), "2", "{engine}");
    }
}
