//! DDL, and tables that cannot be followed.

use tidewall_testkit::eventually;

use crate::rig::{Db, items, source};

const KEYS: &str = "item:1 item:2 item:7";

#[test]
fn ddl_flushes_its_own_source_and_tracing_goes_on() {
    let db = Db::shared();
    db.sql("CREATE TABLE others LIKE items");
    let cache = db.cache(&[items(), source("other:{id}", "others")]);
    let spare = "CREATE TABLE spare (name TEXT, id INT PRIMARY KEY); INSERT INTO spare VALUES ('s2', 2)";
    for (ddl, values) in [
        ("ALTER TABLE items ADD first INT DEFAULT 7 FIRST".into(), "n1 n2 -"),
        ("ALTER TABLE items MODIFY id BIGINT UNSIGNED AFTER name".into(), "n1 n2 -"),
        ("ALTER TABLE items MODIFY id VARCHAR(9) CHARSET latin1".into(), "n1 n2 -"),
        (format!("{spare}; RENAME TABLE items TO old, spare TO items"), "- s2 -"),
        (format!("USE test; /* a */ -- b\n truncate `{}` . `items`", db.name), "- - -"),
        ("DROP TABLE items; ALTER TABLE old RENAME TO items".into(), "n1 n2 -"),
        ("DROP TABLE items; CREATE TABLE items SELECT 'made' AS name, 2 AS id".into(), "- made -"),
    ] {
        cache.read(KEYS);
        assert_eq!(cache.flushed_by(&ddl), "item", "{ddl}");
        cache.wait_until_followed();
        assert_eq!(cache.read(KEYS), values, "{ddl}");
        cache.traces("INSERT INTO items (id, name) VALUES (7, 'n7')");
        assert_eq!(cache.read("item:7"), "n7", "{ddl}");
        cache.traces("DELETE FROM items WHERE id = '7'");
    }
}

#[test]
fn columns_that_trade_names_change_which_one_is_the_key() {
    let db = Db::shared();
    db.sql("ALTER TABLE items ADD code INT; UPDATE items SET code = id + 1");
    let cache = db.cache(&[items()]);
    assert_eq!(cache.read("item:1 item:2"), "n1 n2");
    assert_eq!(cache.flushed_by("ALTER TABLE items CHANGE id code INT, CHANGE code id INT"), "item");
    assert_eq!(cache.read("item:1 item:2"), "- n1");
    cache.traces("UPDATE items SET name = 'new' WHERE id = 2");
    assert_eq!(cache.read("item:1 item:2"), "- new");
}

#[test]
fn partitions_that_are_emptied_or_exchanged_flush_both_tables() {
    let db = Db::shared();
    db.sql("CREATE TABLE others LIKE items; ALTER TABLE items PARTITION BY HASH (id) PARTITIONS 2");
    let cache = db.cache(&[items(), source("other:{id}", "others")]);
    let keys = "item:1 item:2 other:1";
    assert_eq!(cache.read(keys), "n1 n2 -");
    assert_eq!(cache.flushed_by("ALTER TABLE items EXCHANGE PARTITION p1 WITH TABLE others"), "item other");
    assert_eq!(cache.read(keys), "- n2 n1");
    assert_eq!(cache.flushed_by("ALTER TABLE items TRUNCATE PARTITION p0"), "item");
    assert_eq!(cache.read(keys), "- - n1");
}

#[test]
fn what_happens_to_other_tables_flushes_nothing() {
    let db = Db::shared();
    let cache = db.cache(&[items()]);
    assert_eq!(cache.read("item:1"), "n1");
    cache.traces(&format!(
        "CREATE TABLE ITEMS LIKE items; INSERT INTO ITEMS VALUES (1, 'x'); TRUNCATE ITEMS;
         CREATE TABLE carts (items INT, FOREIGN KEY (items) REFERENCES items (id) ON DELETE CASCADE);
         ALTER TABLE carts COMMENT 'DROP TABLE items'; CREATE INDEX items2 ON carts (items); DROP TABLE carts;
         CREATE VIEW listed AS SELECT * FROM items; ANALYZE TABLE items; FLUSH TABLES items;
         CREATE USER {0}; GRANT SELECT ON items TO {0}; DROP USER {0};
         CREATE DATABASE {0}_twin; USE {0}_twin; CREATE TABLE items SELECT 1 AS id; TRUNCATE items;
         DROP DATABASE {0}_twin",
        db.name
    ));
    assert_eq!((cache.read("item:1").as_str(), cache.loads("item")), ("n1", 1));
}

#[test]
fn a_dropped_database_is_lost_until_it_is_back() {
    let db = Db::shared();
    let cache = db.cache(&[items()]);
    assert_eq!(cache.read(KEYS), "n1 n2 -");
    assert_eq!(cache.flushed_by(&format!("DROP DATABASE {}", db.name)), "item");
    cache.wait_until_lost("item", "`items` does not exist");
    db.server
        .sql(&format!("CREATE DATABASE {0}; CREATE TABLE {0}.items SELECT 7 AS id, 'back' AS name", db.name));
    cache.wait_until_followed();
    assert_eq!(cache.read(KEYS), "- - back");
}

#[test]
fn a_missing_table_is_refused_by_name_until_it_exists_and_a_table_may_replace_a_view() {
    let db = Db::shared();
    db.sql("CREATE VIEW seen AS SELECT * FROM items");
    let cache = db.cache_at(&db.url(), &[items(), source("seen:{id}", "seen"), source("late:{id}", "late")]);
    cache.wait_until_lost("late", "`late` does not exist");
    eventually("the other source is followed", || cache.stream("item").down.is_none());

    db.sql("DROP VIEW seen; CREATE TABLE seen SELECT * FROM items; CREATE TABLE late SELECT * FROM items");
    cache.wait_until_followed();
    cache.wait_for_feed();
    assert_eq!(cache.read("seen:1 late:1"), "n1 n1");
    cache.traces("UPDATE seen SET name = 'a'; UPDATE late SET name = 'b'");
    assert_eq!(cache.read("seen:1 late:1"), "a b");
}

#[test]
fn ddl_that_is_kept_out_of_the_log_is_noticed() {
    let db = Db::shared();
    db.sql("ALTER TABLE items ADD code INT DEFAULT 9 AFTER id");
    let cache = db.cache(&[items()]);
    assert_eq!(cache.read("item:1"), "n1");
    db.sql(
        "SET sql_log_bin = 0; ALTER TABLE items MODIFY code INT FIRST;
         SET sql_log_bin = 1; UPDATE items SET name = 'new' WHERE id = 1",
    );
    eventually("the change shows", || cache.read("item:1") == "new");
    cache.traces("UPDATE items SET name = 'newer' WHERE id = 1");
    assert_eq!(cache.read("item:1"), "newer");
}
