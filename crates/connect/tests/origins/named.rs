//! Named statements on a direct connection to PostgreSQL.

use tidewall_shield::Loaded;
use tidewall_testkit::eventually;

use crate::rig::*;

#[test]
fn a_table_is_loaded_by_a_named_statement_unless_a_pooler_is_between() {
    for (kind, expected) in [(Kind::Postgres, "1"), (Kind::Pooled, "0")] {
        let db = Db::shared(kind);
        let view = unique("v");
        db.sql(&format!(
            "CREATE VIEW {view} AS SELECT 1 AS id, count(*) AS named FROM pg_prepared_statements"
        ));
        let source = db.source(column("k:{id}", &view, "named"));
        assert_eq!([source.get("k:1"), source.get("k:1")], [found(expected), found(expected)]);
    }
}

#[test]
fn a_literal_that_moves_with_the_clock_is_read_for_each_load() {
    let db = Db::shared(Kind::Postgres);
    let name = db.table("id INT PRIMARY KEY, due TIMESTAMPTZ", "(1, 'infinity')");
    let source = db.source(column("k:{id}", &name, "id").only("due <= 'now'"));
    assert_eq!(source.get("k:1"), Loaded::Absent);
    db.sql(&format!("UPDATE {name} SET due = now()"));
    eventually("the row is due", || source.get("k:1") == found("1"));
}

#[test]
fn a_table_that_comes_to_hide_another_in_the_search_path_is_read_at_once() {
    let db = Db::private(Kind::Postgres);
    db.sql("CREATE SCHEMA app; CREATE TABLE public.items AS SELECT 1 AS id, text 'old' AS name");
    let source = db.source(column("k:{id}", "items", "name"));
    assert_eq!(source.get("k:1"), found("old"));
    db.sql("CREATE TABLE app.items AS SELECT 1 AS id, text 'new' AS name");
    assert_eq!(source.get("k:1"), found("new"));
}
