//! What is particular to SQLite.

use std::fs;
use std::time::Instant;

use tidewall_connect::{Connector, OriginOptions};
use tidewall_shield::Loaded;

use crate::rig::*;

#[test]
fn values_keep_their_storage_class() {
    let db = Db::shared(Kind::Sqlite);
    assert_rendered(
        &db,
        &[
            ("INT", "9007199254740993", "9007199254740993"),
            ("INT", "'not a number'", r#""not a number""#),
            ("REAL", "2", "2.0"),
            ("DATE", "'2024-02-29'", r#""2024-02-29""#),
            ("BLOB", "x'00ff10'", r#""AP8Q""#),
        ],
    );
    let name = db.table("id INT, v TEXT", "(1, CAST(x'ff' AS TEXT))");
    assert_failed(&db.source(table("k:{id}", &name)).get("k:1"), "column `v`: its text is not UTF-8");
    assert_eq!(db.source(column("k:{id}", &name, "v")).get("k:1"), found(b"\xff"));
}

#[test]
fn a_key_column_may_hold_any_storage_class() {
    let db = Db::shared(Kind::Sqlite);
    assert_spelled(&db, "INT", "'abc'", b"abc", &["0"]);
    assert_spelled(&db, "", "7", b"7", &["7.0"]);
    assert_spelled(&db, "", "'7'", b"7", &["07"]);
    assert_spelled(&db, "", "7.5", b"7.5", &["7.50"]);
    assert_spelled(&db, "TEXT", "x'00ff'", b"\x00\xff", &[]);
}

#[test]
fn a_batch_uses_the_index() {
    let db = Db::shared(Kind::Sqlite);
    db.sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, code TEXT UNIQUE COLLATE NOCASE, a, b, v, UNIQUE (a, b));
         WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 20000)
         INSERT INTO t SELECT n, n, n, n, iif(n = 1, 'not JSON', 1) FROM s; ANALYZE",
    );
    for (key, width) in [("k:{id}", 1), ("k:{code}", 1), ("k:{a}:{b}", 2)] {
        let keys: Vec<_> = (1..=500).map(|n| format!("k{}", format!(":{}", n * 37).repeat(width))).collect();
        // A scan would try the condition on the first row, and fail.
        assert_eq!(db.source(column(key, "t", "v").only("json(v) = '1'")).load(&keys), vec![found("1"); 500]);
    }
}

#[test]
fn the_file_is_neither_created_nor_written() {
    let db = Db::shared(Kind::Sqlite);
    assert!(db.source(table("k:{id}", "t")).try_get("k:1", PATIENCE).is_err());
    assert!(!db.file().exists());
    let name = db.items(1);
    let writer =
        query("k:{id}", &format!("WITH c AS (SELECT 1) DELETE FROM {name} WHERE id = {{id}} RETURNING id"));
    assert!(db.source(writer).try_get("k:1", PATIENCE).unwrap_err().to_string().contains("readonly"));
}

#[test]
fn a_relative_path_follows_a_replaced_file() {
    let db = Db::shared(Kind::Sqlite);
    let next = Db::shared(Kind::Sqlite);
    db.sql("CREATE TABLE t (id, v); INSERT INTO t VALUES (1, 'old')");
    next.sql("CREATE TABLE t (id, v); INSERT INTO t VALUES (1, 'new')");
    let mut options = OriginOptions::new("sqlite:origin.db");
    options.base_dir = db.file().parent().unwrap().into();
    let source = Source::on(&Connector::new(options).unwrap(), column("k:{id}", "t", "v"));
    assert_eq!(source.get("k:1"), found("old"));
    fs::rename(next.file(), db.file()).unwrap();
    assert_eq!(source.get("k:1"), found("new"));
}

#[test]
fn a_writers_lock_is_waited_for_until_the_timeout() {
    let db = Db::shared(Kind::Sqlite);
    let source = db.source(column("k:{id}", &db.items(1), "name"));
    let writer = rusqlite::Connection::open(db.file()).unwrap();
    writer.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let start = Instant::now();
    source.try_get("k:1", SHORT).unwrap_err();
    assert!((SHORT..PATIENCE).contains(&start.elapsed()));
    let waiting = source.begin(&["k:1"], PATIENCE);
    // Past rusqlite's default wait of five seconds, to show that the load's timeout has replaced it.
    std::thread::sleep(std::time::Duration::from_millis(5500));
    writer.execute_batch("COMMIT").unwrap();
    assert_eq!(RUNTIME.block_on(waiting).unwrap(), Ok(vec![found("n1")]));
}

#[test]
fn a_query_finds_text_in_an_integer_column_and_takes_no_other_text() {
    let db = Db::shared(Kind::Sqlite);
    let name = db.table("id INTEGER, v TEXT", "(7, 'number'), ('abc', 'text')");
    let source = db.source(query("k:{id}", &format!("SELECT count(*) AS n FROM {name} WHERE id = {{id}}")));
    let one = found(r#"{"n":1}"#);
    assert_eq!(source.load(&["k:7", "k:abc", "k:8"]), [one.clone(), one, found(r#"{"n":0}"#)]);
    assert_eq!(source.load(&["k:abd", "k:007", "k:7.0"]), vec![Loaded::Absent; 3]);
}
