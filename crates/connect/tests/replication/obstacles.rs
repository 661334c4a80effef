//! What cannot be followed: the feed and `check` say the same, and the feed recovers by itself.

use tidewall_connect::OriginOptions;
use tidewall_testkit::Postgres;

use crate::rig::*;

/// Gives the message, on which the feed and `check` agree.
#[track_caller]
fn refused(cache: &Cache, options: &OriginOptions, problem: &str) -> String {
    let cause = cache.lost("item", problem);
    assert_eq!(check(options.clone(), &items()), Err(cause.clone()));
    assert!(!cause.contains("hunter2"), "{cause}");
    cause
}

#[test]
fn only_logged_tables_with_an_identity_are_followed() {
    let db = Db::new("CREATE MATERIALIZED VIEW items AS SELECT 1 AS id, 'view' AS name");
    let options = following(&db.url());
    let cache = Cache::start(options.clone(), &[items()]);
    refused(&cache, &options, "`items` is a materialized view");
    db.run(
        "DROP MATERIALIZED VIEW items; CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
         CREATE FOREIGN TABLE items (id int, name text) SERVER files OPTIONS (filename '/dev/null')",
    );
    refused(&cache, &options, "`items` is a foreign table");
    db.run(
        "DROP FOREIGN TABLE items; CREATE UNLOGGED TABLE items (id int PRIMARY KEY DEFERRABLE, name text)",
    );
    db.mend(&refused(&cache, &options, "`items` is an unlogged table"));
    let cause = refused(&cache, &options, "`items` has no replica identity");
    assert!(db.published().is_empty() && db.slots().is_empty());
    db.mend(&cause);
    cache.traces(&db, "INSERT INTO items VALUES (1, 'new')", &[("item:1", "new")]);
}

#[test]
fn publishing_never_makes_a_table_with_generated_columns_refuse_updates() {
    let db = Db::new(&format!(
        "{ITEMS} ALTER TABLE items ADD twice int GENERATED ALWAYS AS (id * 2) STORED, REPLICA IDENTITY FULL"
    ));
    let cache = db.follow_items();
    cache.traces(&db, "UPDATE items SET name = 'new'", &[("item:1", "new")]);
    if db.is_at_least(18) {
        db.run("ALTER TABLE items ADD thrice int GENERATED ALWAYS AS (id * 3) VIRTUAL");
        cache.lost("item", "unpublished generated column");
        db.run("UPDATE items SET name = 'allowed'");
    }
}

#[test]
fn a_role_is_told_each_privilege_that_it_lacks() {
    let db = Db::new(ITEMS);
    let options = following(&db.role(""));
    let cache = Cache::start(options.clone(), &[items()]);
    db.mend(&refused(&cache, &options, &format!("ALTER ROLE {} REPLICATION;", db.name)));
    for problem in ["does not own `items`", "may not create a publication"] {
        let cause = refused(&cache, &options, problem);
        assert!(offered_sql(&cause).starts_with("CREATE PUBLICATION tidewall FOR TABLE items"), "{cause}");
        db.mend(cause.split_once("or else").unwrap().1);
    }
    cache.traces(&db, "UPDATE items SET name = 'new'", &[("item:1", "new")]);
}

#[test]
fn a_server_is_told_each_setting_that_it_lacks() {
    let server = Postgres::start();
    let options = following(&server.url());
    let restart_after = |sql: &str| {
        server.sql(sql);
        server.stop();
        server.start_again();
    };
    restart_after(&format!(
        "{ITEMS} ALTER SYSTEM SET max_wal_senders = 0; ALTER SYSTEM SET max_replication_slots = 0"
    ));
    let cache = Cache::start(options.clone(), &[items()]);
    for setting in ["wal_level", "max_wal_senders", "max_replication_slots"] {
        restart_after(offered_sql(&refused(&cache, &options, &format!("ALTER SYSTEM SET {setting}"))));
    }
    cache.hold(&["item:1"]);
    server.sql("UPDATE items SET name = 'new'");
    cache.becomes("item:1", "new");
}

#[test]
fn tidewall_follows_no_standby_and_is_taken_for_none() {
    let server = start_server();
    let db = Db::on(&server, "", ITEMS);
    let options = following(&db.url());
    let cache = db.follow_items();
    server.sql("ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf()");
    refused(&cache, &options, "synchronous_standby_names");
    server.sql("ALTER SYSTEM RESET synchronous_standby_names");
    server.restart_as_standby();
    refused(&cache, &options, "the server is a standby");
    server.sql("SELECT pg_promote()");
    cache.traces(&db.session(), "UPDATE items SET name = 'new'", &[("item:1", "new")]);
}

#[test]
fn check_changes_nothing() {
    let db = Db::new(ITEMS);
    assert_eq!(check(following(&db.url()), &items()), Ok(vec![]));
    assert!(db.is("count(*) = 0 FROM pg_publication") && db.slots().is_empty());
}

/// Citus is not installed, so a table stands in for its catalog, and heap's handler for its columnar one.
#[test]
fn tables_whose_rows_an_extension_keeps_are_refused() {
    let db = Db::new(&format!(
        "{ITEMS} CREATE TABLE pg_dist_partition (logicalrelid regclass);
         CREATE ACCESS METHOD columnar TYPE TABLE HANDLER heap_tableam_handler"
    ));
    let options = following(&db.url());
    let cache = db.follow_items();
    db.run("INSERT INTO pg_dist_partition VALUES ('items')");
    refused(&cache, &options, "`items` is a table of Citus");
    db.run("DELETE FROM pg_dist_partition; DROP TABLE items; CREATE TABLE items (id int PRIMARY KEY, name text) USING columnar");
    refused(&cache, &options, "`items` has the access method columnar");
}
