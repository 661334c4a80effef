//! Commits that are in the log long before queries see them.

use std::thread;

use tidewall_testkit::{Database, Engine, MariaDb, Proxy, Session, eventually};

use crate::rig::{Cache, Pair, followed, on_both, server, split};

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
fn a_commit_counts_only_once_it_is_visible_also_with_a_tag_where_the_server_has_tags() {
    let server = server(Engine::MariaDb);
    let cache = Cache::start(followed(&server.url()));
    let tag =
        "SET @unused = 0 /*!80300 , gtid_next = IF(@@gtid_mode = 'ON', 'AUTOMATIC:tag', 'AUTOMATIC') */";
    with_stalled_commit(&server, &[&[tag], WRITE].concat(), || cache.stays("1 9", "n1 -"));
    cache.sync().unwrap();
    assert_eq!((cache.read("1 9"), cache.stream().keys_changed), ("new in".into(), 2));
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

/// Nothing can hold an engine up between its log and its commit, so a second transaction takes the id.
#[test]
fn an_xa_commit_on_mariadb_waits_while_its_id_is_listed() {
    let server = server(Engine::MariaDb);
    let link = Proxy::start(server.port());
    let cache = Cache::start(followed(&server.url_through(link.port())));
    let mut writer = Session::connect(&server.url()).unwrap();
    let mut xa = |steps: &[&str]| {
        for step in steps {
            let sql =
                if step.starts_with("UPDATE") { step.to_string() } else { format!("XA {step} 'z', 'é', 7") };
            writer.try_sql(&sql).unwrap();
        }
    };
    xa(&["START", "UPDATE items SET name = 'new' WHERE id = 1", "END", "PREPARE"]);
    assert_eq!(cache.read("1"), "n1");
    link.hang();
    xa(&["COMMIT", "START", "UPDATE items SET name = 'no' WHERE id = 2", "END", "PREPARE"]);
    link.resume();
    if !MariaDb::is_mysql() {
        assert!(!cache.passes_soon());
    }
    xa(&["ROLLBACK"]);
    cache.sync().unwrap();
    assert_eq!(cache.read("1 2"), "new n2");
}

#[test]
fn a_commit_from_a_replicas_log_counts_only_once_the_primary_shows_it() {
    let pair = Pair::start(Engine::MariaDb);
    let cache = Cache::start(split(&pair.primary.url(), &pair.replica.url()));
    with_stalled_commit(&pair.primary, WRITE, || {
        eventually("the replica has it", || pair.replica.sql("SELECT * FROM items WHERE id = 9").len() == 1);
        cache.stays("1 9", "n1 -");
    });
    cache.sync().unwrap();
    assert_eq!(cache.read("1 9"), "new in");
    assert_eq!(cache.stream().keys_changed, 2);
}

#[test]
fn an_idle_server_is_followed_and_passes_barriers_after_a_rotation() {
    let server = server(Engine::MariaDb);
    server.sql("FLUSH BINARY LOGS");
    let cache = Cache::start(followed(&server.url()));
    assert_eq!(cache.read("1"), "n1");
    server.sql("UPDATE items SET name = 'new' WHERE id = 1; FLUSH BINARY LOGS; FLUSH BINARY LOGS");
    cache.sync().unwrap();
    assert_eq!((cache.read("1"), cache.stream().keys_changed), ("new".into(), 1));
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
