//! Changes that foreign keys make, which the log may leave out.

use tidewall_testkit::eventually;

use crate::rig::{Db, items, source};

const TREE: &str = "
    CREATE TABLE boxes (id INT PRIMARY KEY, item INT, name TEXT,
                        FOREIGN KEY (item) REFERENCES items (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE tags (id INT PRIMARY KEY, name INT,
                       FOREIGN KEY (name) REFERENCES boxes (id) ON DELETE SET NULL);
    INSERT INTO boxes VALUES (10, 1, 'b1'), (20, 2, 'b2'); INSERT INTO tags VALUES (1, 10), (2, 20)";

#[test]
fn a_delete_cascades_through_tables_that_no_source_watches() {
    let db = Db::shared();
    db.sql(TREE);
    let cache = db.cache(&[items(), source("tag:{id}", "tags")]);
    assert_eq!(cache.read("item:1 tag:1 tag:2"), "n1 10 20");
    assert_eq!(cache.flushed_by("DELETE FROM items WHERE id = 1"), "tag");
    assert_eq!(cache.read("item:1 tag:1 tag:2"), "- - 20");
}

#[test]
fn an_update_cascades_only_when_it_changes_what_is_referenced() {
    let db = Db::shared();
    db.sql(TREE);
    let cache = db.cache(&[source("box:{item}", "boxes"), source("tag:{id}", "tags")]);
    for (image, from, to) in [("FULL", 1, 8), ("MINIMAL", 8, 9)] {
        let keys = format!("box:{from} box:{to}");
        let set_up = format!("SET binlog_row_image = {image}");
        assert_eq!(cache.read(&keys), "b1 -");
        cache.traces(&format!(
            "{set_up}; UPDATE items SET name = '{image}'; INSERT INTO items VALUES (-{to}, '')"
        ));
        cache.traces(&format!("{set_up}; UPDATE items SET id = {to} WHERE id = {from}"));
        assert_eq!(cache.read(&keys), "- b1");
    }
}

#[test]
fn foreign_keys_that_are_added_later_count() {
    let db = Db::shared();
    db.sql(&format!(
        "{TREE}; CREATE TABLE shops (id INT PRIMARY KEY); INSERT INTO shops VALUES (1), (2), (3)"
    ));
    let cache = db.cache(&[source("box:{id}", "boxes")]);
    cache.flushed_by("ALTER TABLE items ADD FOREIGN KEY (id) REFERENCES shops (id) ON DELETE CASCADE");
    assert_eq!(cache.read("box:10"), "b1");
    assert_eq!(cache.flushed_by("DELETE FROM shops WHERE id = 1"), "box");
    assert_eq!(cache.read("box:10"), "-");
}

#[test]
fn a_table_can_cascade_to_itself() {
    let db = Db::shared();
    db.sql(
        "ALTER TABLE items ADD parent INT, ADD FOREIGN KEY (parent) REFERENCES items (id) ON DELETE CASCADE;
         UPDATE items SET parent = id - 1 WHERE id > 1",
    );
    let cache = db.cache(&[items()]);
    assert_eq!(cache.read("item:3"), "n3");
    assert_eq!(cache.flushed_by("DELETE FROM items WHERE id = 1"), "item");
    assert_eq!(cache.read("item:3"), "-");
}

#[test]
fn a_parent_that_may_not_be_inspected_could_have_any_parent() {
    let db = Db::shared();
    db.sql(TREE);
    let url = db.reader(&["tags"]);
    db.sql(&format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {}", db.name));
    let cache = db.cache_at(&url, &[source("tag:{id}", "tags")]);
    cache.wait_until_followed();
    assert_eq!(cache.read("tag:1"), "10");
    let flushes = cache.stream("tag").flushes;
    db.sql("DELETE FROM items WHERE id = 1");
    eventually("the cascade shows", || cache.read("tag:1") == "-");
    assert!(cache.stream("tag").flushes > flushes);
}
