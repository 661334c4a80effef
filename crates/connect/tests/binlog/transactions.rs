//! Transactions that are undone, split, compressed, huge, or logged as statements.

use crate::rig::{Db, dialect, items, source};

#[test]
fn only_what_outlasts_a_rollback_changes() {
    let db = Db::shared();
    db.sql("CREATE TABLE plain ENGINE = MyISAM SELECT * FROM items");
    let cache = db.cache(&[items(), source("plain:{id}", "plain")]);
    let keys = "item:1 item:2 plain:1 plain:2";
    assert_eq!(cache.read(keys), "n1 n2 n1 n2");
    cache.traces("BEGIN; UPDATE items SET name = 'no'; UPDATE plain SET name = 'a' WHERE id = 1; ROLLBACK");
    assert_eq!((cache.read(keys).as_str(), cache.loads("item")), ("n1 n2 a n2", 2));
    cache.traces(
        "BEGIN; UPDATE items SET name = 'b' WHERE id = 1; SAVEPOINT half;
         UPDATE items SET name = 'no'; UPDATE plain SET name = 'c' WHERE id = 2; ROLLBACK TO half; COMMIT",
    );
    assert_eq!(cache.read(keys), "b n2 a c");
}

fn prepare(id: &str, name: &str) -> String {
    format!(
        "XA START '{id}'; UPDATE items SET name = '{name}' WHERE id = 1; XA END '{id}'; XA PREPARE '{id}'"
    )
}

#[test]
fn an_xa_transaction_is_reported_when_it_commits() {
    let db = Db::alone();
    db.sql(&prepare("early", "a"));
    let cache = db.cache(&[items()]);
    assert_eq!(cache.read("item:1"), "n1");
    assert_eq!(cache.flushed_by("XA COMMIT 'early'"), "item");
    assert_eq!(cache.stream("item").flushes, 1);

    for (end, value) in [("ROLLBACK", "a"), ("COMMIT", "b")] {
        cache.traces(&prepare("late", "b"));
        assert_eq!(cache.read("item:1"), "a");
        cache.traces(&format!("XA {end} 'late'"));
        assert_eq!(cache.read("item:1"), value);
    }
    cache.traces("XA START 'one'; UPDATE items SET name = 'c'; XA END 'one'; XA COMMIT 'one' ONE PHASE");
    assert_eq!(cache.read("item:1"), "c");
}

#[test]
fn a_write_that_is_logged_as_a_statement_flushes_every_source() {
    let db = Db::alone();
    db.sql("CREATE TABLE others LIKE items");
    let cache = db.cache(&[items(), source("other:{id}", "others")]);
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("rows");
    std::fs::write(&file, "1\tloaded\n").unwrap();
    for (statement, value) in [
        ("/* COMMIT */ UPDATE items SET name = 'a'".into(), "a"),
        ("BEGIN; SET @name = 'b'; UPDATE items SET name = @name; COMMIT".into(), "b"),
        (format!("LOAD DATA INFILE '{}' REPLACE INTO TABLE items", file.display()), "loaded"),
    ] {
        cache.read("item:1");
        assert_eq!(cache.flushed_by(&format!("SET binlog_format = STATEMENT; {statement}")), "item other");
        assert_eq!(cache.read("item:1"), value);
    }
}

#[test]
fn an_incident_flushes_every_source() {
    let db = Db::alone();
    db.sql("CREATE TABLE plain (id INT, name TEXT) ENGINE = MyISAM");
    let cache = db.cache(&[items(), source("plain:{id}", "plain")]);
    assert_eq!(cache.read("plain:1"), "-");
    // A write that can be neither logged nor undone.
    db.sql("SET GLOBAL binlog_stmt_cache_size = 4096, GLOBAL max_binlog_stmt_cache_size = 4096");
    let write = db.server.try_sql(&format!("INSERT INTO {}.plain VALUES (1, REPEAT('x', 60000))", db.name));
    db.sql("SET GLOBAL max_binlog_stmt_cache_size = DEFAULT, GLOBAL binlog_stmt_cache_size = DEFAULT");
    assert!(write.unwrap_err().contains("max_binlog_stmt_cache_size"));
    cache.wait_for_feed();
    assert!(cache.stream("item").flushes > 0);
    assert_eq!(cache.read("plain:1").len(), 60000);
}

#[test]
fn compressed_transactions_are_traced() {
    let db = Db::alone();
    let cache = db.cache(&[items()]);
    let compress = dialect(
        "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10",
        "SET binlog_transaction_compression = ON",
    );
    let keys = "item:1 item:2 item:3 item:4";
    let long = "x".repeat(80);
    assert_eq!(cache.read(keys), "n1 n2 n3 -");
    cache.traces(&format!(
        "FLUSH BINARY LOGS; {compress}; BEGIN; INSERT INTO items VALUES (4, '{long}'), (5, '{long}');
         UPDATE items SET name = '{long}' WHERE id = 1; DELETE FROM items WHERE id IN (2, 5); COMMIT"
    ));
    assert_eq!(cache.read(keys), format!("{long} - n3 {long}"));
    let file = &db.sql("SHOW BINARY LOGS").pop().unwrap()[0];
    let events = db.sql(&format!("SHOW BINLOG EVENTS IN '{file}'"));
    assert!(
        events.iter().any(|event| event[2] == dialect("Update_rows_compressed_v1", "Transaction_payload"))
    );

    cache.traces("CREATE TABLE unrelated (id INT)");
    assert_eq!(cache.flushed_by("TRUNCATE TABLE items"), "item");
    db.sql(dialect("SET GLOBAL log_bin_compress = OFF", "DO 0"));
}

#[test]
fn a_million_rows_flush_their_source_and_no_other() {
    let db = Db::shared();
    db.sql(
        "CREATE TABLE bulk (id INT, name CHAR(1)) ENGINE = MyISAM; CREATE TABLE digits (n INT);
         INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
         CREATE TABLE thousand SELECT a.n * 100 + b.n * 10 + c.n AS n FROM digits a, digits b, digits c",
    );
    let cache = db.cache(&[items(), source("bulk:{id}", "bulk")]);
    assert_eq!(cache.read("bulk:999999"), "-");
    assert_eq!(
        cache.flushed_by("INSERT INTO bulk SELECT a.n * 1000 + b.n, 'x' FROM thousand a, thousand b"),
        "bulk"
    );
    assert_eq!((cache.read("bulk:999999").as_str(), cache.stream("bulk").keys_changed), ("x", 0));
}

#[test]
fn an_event_too_large_to_hold_invalidates_the_sources_of_its_table_alone() {
    let db = Db::alone();
    db.sql(
        "CREATE TABLE files (id INT PRIMARY KEY, name TEXT, content LONGBLOB);
         INSERT INTO files VALUES (1, 'old', REPEAT('a', 10000000))",
    );
    let cache = db.cache(&[items(), source("file:{id}", "files")]);
    for (name, set_up) in
        [("plain", "DO 0"), ("packed", dialect("DO 0", "SET binlog_transaction_compression = ON"))]
    {
        cache.read("item:1 file:1");
        let change = format!(
            "{set_up}; BEGIN; UPDATE files SET name = '{name}'; UPDATE items SET name = '{name}'; COMMIT"
        );
        assert_eq!(cache.flushed_by(&change), "file");
        assert_eq!(cache.read("item:1 file:1"), format!("{name} {name}"));
    }
    assert_eq!(cache.stream("item").losses, 0);
}
