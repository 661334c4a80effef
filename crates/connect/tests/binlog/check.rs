//! What `check` says of following, and that its SQL mends what it finds.

use tidewall_connect::Rule;

use crate::rig::{Db, check, dialect, items, source};

fn remedy(message: &str) -> &str {
    message.split_once("run: ").unwrap_or_else(|| panic!("no SQL in: {message}")).1
}

#[test]
fn each_missing_privilege_is_mended_by_the_sql_given() {
    let db = Db::shared();
    let url = db.reader(&["items"]);
    let cache = db.cache_at(&url, &[items()]);
    cache.wait_until_lost("item", "GRANT REPLICATION SLAVE");
    for privilege in ["REPLICATION SLAVE", dialect("BINLOG MONITOR", "REPLICATION CLIENT")] {
        let refusal = check(&url, &items()).unwrap_err();
        assert!(!refusal.contains("hunter2"));
        db.sql(remedy(&refusal));
        assert_eq!(check(&url, &items()), Ok(Vec::new()));
        db.sql(&format!("REVOKE {privilege} ON *.* FROM {}", db.name));
    }
    db.sql(remedy(&check(&url, &items()).unwrap_err()));
    cache.wait_until_followed();
}

#[test]
fn a_user_who_sees_only_some_columns_cannot_place_them() {
    let db = Db::shared();
    let url = db.reader(&[]);
    db.sql(&format!(
        "ALTER TABLE items ADD secret INT FIRST; GRANT SELECT (id, name) ON items TO {0};
         GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {0}",
        db.name
    ));
    db.sql(remedy(&check(&url, &items()).unwrap_err()));
    assert_eq!(check(&url, &items()), Ok(Vec::new()));
}

#[test]
fn tables_that_cannot_be_followed_are_named() {
    let db = Db::shared();
    db.sql("CREATE VIEW seen AS SELECT * FROM items; CREATE TABLE merged (id INT) ENGINE = MERGE");
    for (table, key, problem) in [
        ("seen", "item:{id}", "`seen` is a view"),
        ("nowhere", "item:{id}", "`nowhere` does not exist"),
        ("merged", "item:{id}", "whose rows change elsewhere"),
        ("items", "item:{nothing}", "has no column `nothing`"),
    ] {
        let mut definition = items();
        definition.invalidated_by = vec![Rule::new(table, key.parse().ok())];
        let refusal = check(&db.url(), &definition).unwrap_err();
        assert!(refusal.starts_with("invalidated-by: ") && refusal.contains(problem), "{refusal}");
    }
}

#[test]
fn what_would_flush_the_source_is_a_warning() {
    let db = Db::alone();
    db.sql(
        "CREATE TABLE users (id INT PRIMARY KEY, login INT UNIQUE, name TEXT);
         CREATE TABLE boxes (id INT PRIMARY KEY, item INT, name TEXT,
                             FOREIGN KEY (item) REFERENCES items (id) ON DELETE CASCADE);
         SET GLOBAL binlog_row_image = MINIMAL",
    );
    let warnings = |key, table| check(&db.url(), &source(key, table)).unwrap().join("\n");
    assert_eq!(warnings("user:{id}", "users"), "");
    db.sql(remedy(&warnings("user:{login}", "users")));
    assert_eq!(warnings("user:{login}", "users"), "");
    assert!(warnings("box:{id}", "boxes").contains("`items` will flush the source"));
}
