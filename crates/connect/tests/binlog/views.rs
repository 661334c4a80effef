//! Views and stored functions, and the privileges and DDL that concern them.

use tidewall_connect::Rule;
use tidewall_testkit::eventually;

use crate::check::remedy;
use crate::pages::{Pages, numbered};
use crate::rig::{Db, check, query, source, verdicts};

const NESTED: &str = "
    CREATE TABLE others LIKE items; INSERT INTO others VALUES (1, 'o1'), (2, 'o2');
    CREATE VIEW near AS SELECT id, name FROM items WHERE id > 0 WITH CHECK OPTION;
    CREATE VIEW far AS SELECT id, name FROM near";

#[test]
fn ddl_on_a_nested_view_brings_in_the_tables_that_it_then_reads() {
    let db = Db::shared();
    db.sql(NESTED);
    let pages = Pages::new(db.cache(&[source("far:{id:int}", "far")]), numbered("far", 3));
    for (ddl, read, unread) in [
        ("CREATE OR REPLACE VIEW near AS SELECT id, name FROM others", "others", "items"),
        ("ALTER VIEW near AS SELECT id, name FROM items", "items", "others"),
        (
            "CREATE VIEW spare AS SELECT * FROM others; RENAME TABLE near TO old, spare TO near",
            "others",
            "items",
        ),
    ] {
        // The write follows so closely that the feed may read it before it has the new definition.
        pages.follows(&format!("{ddl}; UPDATE {read} SET name = CONCAT(name, '+') WHERE id = 1"));
        pages.traces_exactly(&format!("UPDATE {read} SET name = CONCAT(name, '+') WHERE id = 2"));
        assert_eq!(pages.reloaded_by(&format!("UPDATE {unread} SET name = CONCAT(name, '-')")), "");
    }
    db.sql("DROP VIEW near");
    pages.cache.wait_until_lost("far", "`near`");
    db.sql("RENAME TABLE old TO near");
    pages.cache.wait_until_followed();
    pages.traces_exactly("UPDATE items SET name = 'back' WHERE id = 3");
}

#[test]
fn a_view_that_is_replaced_outside_the_log_is_noticed() {
    let db = Db::shared();
    db.sql(NESTED);
    let cache = db.cache(&[source("far:{id:int}", "far")]);
    assert_eq!(cache.read("far:1"), "n1");
    db.sql("SET sql_log_bin = 0; ALTER VIEW near AS SELECT id, name FROM others");
    eventually("the new definition shows", || cache.read("far:1") == "o1");
    db.sql("UPDATE others SET name = 'new'");
    eventually("its table is followed", || cache.read("far:1") == "new");
}

#[test]
fn a_view_of_another_database_finds_its_tables_there() {
    let db = Db::shared();
    let other = Db::on(&db.server);
    other.sql(NESTED);
    let pages = Pages::numbered(&db, 3, &format!("SELECT name FROM {}.far WHERE id = {{id}}", other.name));
    pages.traces_exactly(&format!("UPDATE {}.items SET name = 'new' WHERE id = 1", other.name));
    assert_eq!(pages.reloaded_by("UPDATE items SET name = 'new'"), "");
}

#[test]
fn the_grants_that_check_prints_let_a_view_be_followed() {
    let db = Db::shared();
    db.sql(NESTED);
    let url = db.reader(&["far"]);
    db.sql(&format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {}", db.name));
    let far = source("far:{id:int}", "far");
    let cache = db.cache_at(&url, std::slice::from_ref(&far));
    cache.wait_until_lost("far", "SHOW VIEW");
    for _ in 0..4 {
        if let Err(refusal) = check(&url, &far) {
            db.sql(remedy(&refusal));
        }
    }
    assert_eq!(verdicts(&url, &far), "items:key");
    Pages::new(cache, numbered("far", 3)).traces_exactly("UPDATE items SET name = 'new' WHERE id = 1");
}

#[test]
fn a_stored_function_needs_a_rule_and_its_ddl_flushes_its_callers() {
    let db = Db::shared();
    let create = |factor| {
        format!(
            "CREATE FUNCTION Noted(who INT) RETURNS INT READS SQL DATA
             RETURN (SELECT {factor} * count(*) FROM notes WHERE item = who)"
        )
    };
    db.sql(&format!(
        "CREATE TABLE notes (item INT); INSERT INTO notes VALUES (1); {};
         CREATE VIEW counted AS SELECT id, noted(id) AS n FROM items",
        create(1)
    ));
    for sql in ["SELECT NOTED(id) AS n FROM items WHERE id = {id}", "SELECT n FROM counted WHERE id = {id}"] {
        let mut page = query("page:{id:int}", sql);
        assert!(check(&db.url(), &page).unwrap_err().to_lowercase().contains("noted"));
        page.invalidated_by = vec![Rule::new("notes", "page:{item}".parse().ok())];
        let pages = Pages::new(db.cache(&[page]), numbered("page", 3));
        pages.traces_exactly("INSERT INTO notes VALUES (2)");
        pages.follows(&format!("DROP FUNCTION noted; {}", create(sql.len())));
    }
}

#[test]
fn a_rare_native_function_needs_no_rule() {
    let db = Db::shared();
    db.sql("CREATE VIEW placed AS SELECT id, ST_GeometryType(ST_Envelope(POINT(id, 1))) AS kind FROM items");
    for sql in [
        "SELECT ST_Dimension(POINT(id, 1)) FROM items WHERE id = {id}",
        "SELECT * FROM placed WHERE id = {id}",
    ] {
        assert_eq!(verdicts(&db.url(), &query("page:{id:int}", sql)), "items:key");
    }
}

/// The server under test has ANSI_QUOTES.
#[test]
fn names_in_double_quotes_are_not_passed_over() {
    let db = Db::shared();
    db.sql(r#"CREATE VIEW quoted AS SELECT "id", "name" FROM "items""#);
    for table in ["items", "quoted"] {
        let pages = Pages::numbered(&db, 3, &format!(r#"SELECT "name" FROM {table} WHERE id = {{id}}"#));
        pages.traces_exactly(&format!("UPDATE items SET name = '{table}' WHERE id = 1"));
    }
}
