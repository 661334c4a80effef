//! Updates that are passed over, since the source mentions none of the columns that they change.

use crate::pages::{Pages, numbered};
use crate::rig::{Db, dialect, items, source};

#[test]
fn any_row_image_shows_which_columns_were_written() {
    let db = Db::shared();
    db.sql("ALTER TABLE items MODIFY name TEXT, ADD visits INT DEFAULT 0, ADD bio TEXT");
    let pages = Pages::new(db.cache(&[items()]), numbered("item", 3));
    for image in ["FULL", "NOBLOB", "MINIMAL"] {
        let update = |set: &str| format!("SET binlog_row_image = {image}; UPDATE items SET {set}");
        assert_eq!(pages.reloaded_by(&update("visits = visits + 1, bio = visits")), "", "{image}");
        pages.traces_exactly(&update(&format!("name = '{image}' WHERE id = 1")));
        pages.traces_exactly(&update("name = NULL WHERE id = 1"));
    }
}

#[test]
fn a_column_that_a_trigger_or_the_clock_sets_counts_as_written() {
    let db = Db::shared();
    db.sql(
        "ALTER TABLE items ADD visits INT DEFAULT 0;
         CREATE TRIGGER named BEFORE UPDATE ON items FOR EACH ROW SET NEW.name = NEW.visits;
         CREATE TABLE stamped (id INT PRIMARY KEY, visits INT, name DATETIME(6) ON UPDATE CURRENT_TIMESTAMP(6));
         INSERT INTO stamped VALUES (1, 0, NULL)",
    );
    let pages = Pages::new(db.cache(&[items(), source("stamp:{id}", "stamped")]), ["item:1", "stamp:1"]);
    for table in ["items", "stamped"] {
        pages.traces_exactly(&format!("SET binlog_row_image = MINIMAL; UPDATE {table} SET visits = 1"));
    }
}

#[test]
fn a_generated_column_changes_with_its_inputs() {
    let db = Db::shared();
    for kind in ["VIRTUAL", "STORED"] {
        db.sql(&format!(
            "DROP TABLE IF EXISTS sums;
             CREATE TABLE sums (id INT PRIMARY KEY, n INT, visits INT, twice INT AS (n * 2) {kind},
                                name INT AS (twice + 1) {kind});
             INSERT INTO sums (id, n, visits) VALUES (1, 1, 0), (2, 2, 0)"
        ));
        let pages = Pages::new(db.cache(&[source("sum:{id}", "sums")]), numbered("sum", 2));
        for image in ["FULL", "MINIMAL"] {
            let update = format!("SET binlog_row_image = {image}; UPDATE sums SET");
            pages.traces_exactly(&format!("{update} n = n + 1 WHERE id = 1"));
        }
        assert_eq!(pages.reloaded_by("UPDATE sums SET visits = visits + 1"), "", "{kind}");
    }
}

#[test]
fn a_patch_changes_its_own_json_document_only() {
    let db = Db::shared();
    db.sql(
        "CREATE TABLE docs (id INT PRIMARY KEY, other JSON, name JSON, visits INT DEFAULT 0);
         SET @doc = JSON_OBJECT('a', 1, 'b', REPEAT('x', 200)); INSERT INTO docs VALUES (1, @doc, @doc, 0)",
    );
    let pages = Pages::numbered(&db, 1, "SELECT name FROM docs WHERE id = {id}");
    for image in ["FULL", "MINIMAL"] {
        let options = dialect("", ", binlog_row_value_options = PARTIAL_JSON");
        let update = format!("SET binlog_row_image = {image} {options}; UPDATE docs SET");
        let patch = |column| format!("{update} {column} = JSON_SET({column}, '$.a', ASCII('{image}'))");
        pages.traces_exactly(&patch("name"));
        assert_eq!(pages.reloaded_by(&patch("other")), "", "{image}");
        assert_eq!(pages.reloaded_by(&format!("{update} visits = visits + 1")), "", "{image}");
    }
}
