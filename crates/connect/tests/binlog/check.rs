//! What `check` says of following, and that its SQL mends what it finds.

use tidewall_connect::{Definition, Rule};
use tidewall_shield::Tracing;

use crate::rig::{Db, check, dialect, items, query, source, traced_tables, verdicts};

pub fn remedy(message: &str) -> &str {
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

/// Runs the statement that is given for the one table that flushes the source, and gives the reason.
#[track_caller]
fn mend(db: &Db, url: &str, source: &Definition) -> String {
    let flushing = traced_tables(url, source).into_iter().find_map(|traced| match traced.tracing {
        Tracing::WholeSource { reason, mend } => Some((reason, mend)),
        _ => None,
    });
    let (reason, mend) = flushing.expect("a table flushes the source");
    db.sql(&mend.expect(&reason));
    reason
}

#[test]
fn a_row_image_that_omits_a_key_is_mended_by_the_sql_given() {
    let db = Db::alone();
    db.sql("CREATE TABLE users (id INT PRIMARY KEY, login INT UNIQUE, name TEXT); SET GLOBAL binlog_row_image = MINIMAL");
    let by_login = source("user:{login}", "users");
    assert_eq!(verdicts(&db.url(), &source("user:{id}", "users")), "users:key");
    assert!(mend(&db, &db.url(), &by_login).contains("omits `login`"));
    assert_eq!(verdicts(&db.url(), &by_login), "users:key");
}

#[test]
fn a_link_without_an_index_that_the_server_would_use_is_mended_by_the_sql_given() {
    let db = Db::shared();
    db.sql(&format!(
        "CREATE TABLE notes (id INT PRIMARY KEY, item INT, KEY (id, item), KEY unused (item) {})",
        dialect("IGNORED", "INVISIBLE")
    ));
    let page =
        query("note:{id:int}", "SELECT name FROM notes n JOIN items i ON i.id = n.item WHERE n.id = {id}");
    assert!(mend(&db, &db.url(), &page).contains("index"));
    assert_eq!(verdicts(&db.url(), &page), "items:lookup notes:key");
}

#[test]
fn a_cascade_that_the_parent_does_not_explain_is_a_warning() {
    let db = Db::shared();
    db.sql(
        "CREATE TABLE boxes (id INT PRIMARY KEY, item INT UNIQUE, name TEXT,
                             FOREIGN KEY (item) REFERENCES items (id) ON DELETE CASCADE)",
    );
    let warnings = |key| check(&db.url(), &source(key, "boxes")).unwrap().join("\n");
    assert!(warnings("box:{id}").contains("`items` will flush the source"));
    assert_eq!(warnings("box:{item}"), "");

    let url = db.reader(&["boxes"]);
    db.sql(&format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {}", db.name));
    assert!(mend(&db, &url, &source("box:{item}", "boxes")).contains("may not be inspected"));
    assert_eq!(verdicts(&url, &source("box:{item}", "boxes")), "boxes:key");
}
