//! Commits that are in the log long before queries see them.

use std::thread;

use tidewall_testkit::{Database, Engine, MariaDb, Session, eventually};

use crate::rig::{Cache, followed, on_both, server};

on_both!(
    a_commit_that_waits_for_a_replica_leaves_no_old_row_null_or_gate_behind,
    a_source_is_not_followed_before_earlier_commits_are_visible,
    a_hot_key_costs_one_load_for_each_write,
);

/// Runs the statements, whose commit waits for a replica that never answers until `meanwhile` has returned.
fn with_stalled_commit(server: &Database, statements: &[&str], meanwhile: impl FnOnce()) {
    let role = if MariaDb::is_mysql() { "source" } else { "master" };
    let set = |setting: &str| drop(server.sql(&format!("SET GLOBAL rpl_semi_sync_{role}_{setting}")));
    let standbys = |names: &str| {
        server
            .sql(&format!("ALTER SYSTEM SET synchronous_standby_names = '{names}'; SELECT pg_reload_conf()"));
    };
    let count = |sql: &str| server.sql(sql)[0].last().unwrap() != "0";
    match server {
        Database::MariaDb(_) => {
            if MariaDb::is_mysql() {
                server.sql("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'");
            }
            ["wait_point = AFTER_SYNC", "timeout = 100000", "enabled = ON"].into_iter().for_each(set);
        }
        Database::Postgres(_) => {
            standbys("absent");
            // The checkpointer turns the setting on, and it reads the file before it does anything else.
            eventually("the setting is read", || {
                server.sql("SHOW synchronous_standby_names")[0][0] == "absent"
            });
            server.sql("CHECKPOINT");
        }
    }
    let is_stalled = || match server {
        Database::MariaDb(_) => count(&format!("SHOW STATUS LIKE 'Rpl_semi_sync_{role}_wait_sessions'")),
        Database::Postgres(_) => count("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"),
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut writer = Session::connect(&server.url()).unwrap();
            for statement in statements {
                writer.try_sql(statement).unwrap();
            }
        });
        eventually("the commit waits", is_stalled);
        meanwhile();
        match server {
            Database::MariaDb(_) => set("enabled = OFF"),
            Database::Postgres(_) => standbys(""),
        }
    });
}

const WRITE: &[&str] =
    &["BEGIN", "UPDATE items SET name = 'new' WHERE id = 1", "INSERT INTO items VALUES (9, 'in')", "COMMIT"];

fn a_commit_that_waits_for_a_replica_leaves_no_old_row_null_or_gate_behind(engine: Engine) {
    let server = server(engine);
    let cache = Cache::start(followed(&server.url()));
    with_stalled_commit(&server, WRITE, || cache.stays("1 9", "n1 -"));
    cache.sync().unwrap();
    assert_eq!(cache.read("1 9"), "new in");
    assert_eq!((cache.stream().keys_changed, cache.stream().flushes), (2, 0));
}

fn a_source_is_not_followed_before_earlier_commits_are_visible(engine: Engine) {
    let server = server(engine);
    // This publishes the table, which a stalled writer would hold up.
    drop(Cache::start(followed(&server.url())));
    let mut cache = None;
    with_stalled_commit(&server, WRITE, || {
        let cache = cache.insert(Cache::begin(followed(&server.url()), std::time::Duration::from_secs(3600)));
        cache.wait_until_lost("waits");
        cache.stays("1 9", "n1 -");
    });
    assert_eq!(cache.unwrap().ready().read("1 9"), "new in");
}

fn a_hot_key_costs_one_load_for_each_write(engine: Engine) {
    let server = server(engine);
    let cache = Cache::start(followed(&server.url()));
    let mut writer = Session::connect(&server.url()).unwrap();
    cache.read("1");
    let before = cache.loads();
    for round in 0..200 {
        writer.try_sql(&format!("UPDATE items SET name = 'v{round}' WHERE id = 1")).unwrap();
        cache.becomes("1", &format!("v{round}"));
    }
    cache.stays("1", "v199");
    assert_eq!(cache.loads() - before, 200);
}

#[test]
fn a_commit_that_rotates_the_binlog_counts_only_once_it_is_visible() {
    let server = server(Engine::MariaDb);
    server.sql("CREATE TABLE filler (text TEXT); SET GLOBAL max_binlog_size = 4096");
    let cache = Cache::start(followed(&server.url()));
    let fill = "INSERT INTO filler VALUES (repeat('x', 9000))";
    with_stalled_commit(&server, &[&WRITE[..3], &[fill, "COMMIT"]].concat(), || cache.stays("1 9", "n1 -"));
    cache.sync().unwrap();
    assert_eq!(cache.read("1 9"), "new in");
}

#[test]
fn an_xa_commit_counts_only_once_it_is_visible() {
    let server = server(Engine::MariaDb);
    let cache = Cache::start(followed(&server.url()));
    server.sql("XA START 'a'; UPDATE items SET name = 'new' WHERE id = 1; XA END 'a'; XA PREPARE 'a'");
    eventually("its session has gone", || server.sql("SHOW PROCESSLIST").iter().all(|row| row[4] != "Quit"));
    with_stalled_commit(&server, &["XA COMMIT 'a'"], || cache.stays("1", "n1"));
    cache.sync().unwrap();
    assert_eq!(cache.read("1"), "new");
}

#[test]
fn later_commits_and_barriers_overtake_one_that_waits_for_a_standby() {
    let server = server(Engine::Postgres);
    let cache = Cache::start(followed(&server.url()));
    with_stalled_commit(&server, WRITE, || {
        assert_eq!(cache.read("1 2"), "n1 n2");
        server.sql("SET synchronous_commit = local; UPDATE items SET name = 'past' WHERE id = 2");
        cache.sync().unwrap();
        assert_eq!(cache.read("1 2"), "n1 past");
    });
    cache.becomes("1", "new");
}
