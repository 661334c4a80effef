//! Checking many sources keeps to the origin's limits.

use std::time::Instant;

use tidewall_connect::{Connector, Definition, FollowOptions, OriginOptions};
use tidewall_testkit::{MariaDb, Postgres, Proxy};

use crate::rig::*;

const MAX_RATE: f64 = 150.0;

/// Checks followed tables and joins of them. Gives the connections that it made, and its length in seconds.
fn check_all(url: &str, port: u16) -> (usize, f64) {
    let proxy = Proxy::start(port);
    let mut options = OriginOptions::new(url.replace(&port.to_string(), &proxy.port().to_string()));
    options.follow = Some(FollowOptions::default());
    options.timeout = PATIENCE;
    let connector = Connector::new(options).unwrap();
    let join = "SELECT b.name FROM a JOIN b ON b.id = a.other WHERE a.id = {id}";
    let sources: Vec<Definition> =
        (0..4).flat_map(|_| [table("a:{id}", "a"), query("b:{id}", join)]).collect();
    let started = Instant::now();
    RUNTIME.block_on(async {
        let mut checker = connector.checker(Some(MAX_RATE));
        for source in &sources {
            checker.inspect(source).await.unwrap();
        }
    });
    (proxy.connections(), started.elapsed().as_secs_f64())
}

const TABLES: &str = "CREATE TABLE a (id INT PRIMARY KEY, other INT); CREATE INDEX other ON a (other);
                      CREATE TABLE b (id INT PRIMARY KEY, name TEXT)";

/// The server is tried once, however many sources there are. Further connections ask where the URL leads.
#[track_caller]
fn assert_kept(connections: usize, statements: u64, seconds: f64) {
    assert!(connections as f64 <= 7.0 + seconds / 4.0, "{connections} connections");
    assert!(statements as f64 <= MAX_RATE * (seconds + 1.0), "{statements} statements in {seconds} s");
    assert!(statements > 60, "{statements} statements were counted");
}

#[test]
fn on_mysql() {
    let server = MariaDb::start_with(&["--log-bin=binlog", "--binlog-format=ROW", "--server-id=1"], None);
    server.sql(TABLES);
    let statements = || server.status("Questions") + server.status("Com_stmt_prepare");
    let before = statements();
    let (connections, seconds) = check_all(&server.url(), server.port());
    assert_kept(connections, statements() - before, seconds);
}

#[test]
fn on_postgres() {
    let server = Postgres::start_with(&["wal_level=logical"], None);
    server.sql(TABLES);
    let statements = || server.sql("SELECT sum(calls) FROM pg_stat_statements")[0][0].parse::<u64>().unwrap();
    let before = statements();
    let (connections, seconds) = check_all(&server.url(), server.port());
    assert_kept(connections, statements() - before, seconds);
}
