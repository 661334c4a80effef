//! Changes that foreign keys make, which the log may leave out.

use tidewall_shield::FlushCause;
use tidewall_testkit::MariaDb;

use crate::pages::Pages;
use crate::rig::{Db, items, prefix, query, source};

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
        let flushed = cache.flushed_by(&format!("{set_up}; UPDATE items SET id = {to} WHERE id = {from}"));
        // MySQL 9.6 logs the cascaded row too, and a minimal image of it lacks the key.
        assert!(flushed.is_empty() || (image == "MINIMAL" && MariaDb::is_mysql()), "{image}");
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
    assert_eq!(cache.flushed_by("DELETE FROM items WHERE id = 1"), "tag");
    assert_eq!(cache.read("tag:1"), "-");
}

const ORDERS: &str = "
    CREATE TABLE orders (id INT PRIMARY KEY, item INT, courier INT, name TEXT,
                         FOREIGN KEY (item) REFERENCES items (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE parts (id INT PRIMARY KEY, of_order INT, name TEXT,
                        FOREIGN KEY (of_order) REFERENCES orders (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE couriers (id INT PRIMARY KEY); INSERT INTO couriers VALUES (1), (2), (3);
    ALTER TABLE orders ADD FOREIGN KEY (courier) REFERENCES couriers (id) ON DELETE SET NULL;
    INSERT INTO orders VALUES (10, 1, 1, 'o'), (20, 2, 2, 'o'), (30, 3, 3, 'o');
    INSERT INTO parts VALUES (1, 10, 'p'), (2, 20, 'p'), (3, 30, 'p')";

#[test]
fn a_cascade_along_the_joins_of_a_query_reaches_its_own_keys_at_any_depth() {
    let db = Db::shared();
    db.sql(ORDERS);
    let sql = "SELECT o.id, p.name FROM orders o JOIN parts p ON p.of_order = o.id WHERE o.item = {id}";
    let pages = Pages::numbered(&db, 4, sql);
    assert_eq!(pages.reloaded_by("DELETE FROM couriers WHERE id = 1"), "");
    pages.traces_exactly("UPDATE orders SET id = 11 WHERE id = 10");
    pages.traces_exactly("UPDATE items SET id = 4 WHERE id = 1");
    pages.traces_exactly("DELETE FROM orders WHERE id = 20");
    pages.traces_exactly("DELETE FROM items WHERE id = 3");
    assert_eq!(pages.cache.stream("page").flushes, 0);
}

#[test]
fn a_key_that_is_set_to_null_is_traced_and_one_that_the_parent_lacks_is_a_flush() {
    let db = Db::shared();
    db.sql(ORDERS);
    let pages = Pages::numbered(&db, 3, "SELECT id FROM orders WHERE courier = {id}");
    pages.traces_exactly("DELETE FROM couriers WHERE id = 1");
    assert_eq!(pages.reloaded_by("DELETE FROM items WHERE id = 2"), "page:1 page:2 page:3");
    assert_eq!(pages.cache.stream("page").flushes_by_cause.of(FlushCause::Cascade), 1);
}

#[test]
fn a_cascade_that_can_add_no_key_leaves_the_gate_closed() {
    let db = Db::shared();
    db.sql(&format!("{ORDERS}; {TREE}"));
    let cache = db.cache(&[source("part:{id}", "parts"), source("tag:{id}", "tags")]);
    assert_eq!(cache.flushed_by("DELETE FROM items WHERE id = 1"), "part tag");
    for source in ["part", "tag"] {
        assert!(!cache.stream(source).last_flush.unwrap().may_add_keys, "{source}");
    }
}

#[test]
fn rows_that_follow_their_parent_to_null_cannot_be_looked_up() {
    let db = Db::shared();
    db.sql(
        "ALTER TABLE items ADD code INT UNIQUE; UPDATE items SET code = id;
         CREATE TABLE labels (id INT PRIMARY KEY, code INT, FOREIGN KEY (code) REFERENCES items (code) ON UPDATE CASCADE);
         INSERT INTO labels VALUES (1, 1), (2, 2)",
    );
    let pages =
        Pages::numbered(&db, 2, "SELECT name FROM labels l JOIN items USING (code) WHERE l.id = {id}");
    pages.follows("UPDATE items SET code = NULL WHERE id = 1");
}

#[test]
fn a_child_that_spells_its_parent_in_another_case_is_not_missed() {
    let db = Db::shared();
    db.sql(
        "CREATE TABLE logins (login VARCHAR(9) PRIMARY KEY);
         CREATE TABLE bios (login VARCHAR(9) PRIMARY KEY, name TEXT,
                            FOREIGN KEY (login) REFERENCES logins (login) ON DELETE CASCADE);
         INSERT INTO logins VALUES ('bob'), ('eve'); INSERT INTO bios VALUES ('BOB', 'b'), ('eve', 'e')",
    );
    let sources =
        [source("row:{login}", "bios"), query("page:{login}", "SELECT name FROM bios WHERE login = {login}")];
    let pages = Pages::new(db.cache(&sources), ["row:BOB", "row:eve", "page:Bob", "page:eve"]);
    assert_eq!(pages.reloaded_by("DELETE FROM logins WHERE login = 'bob'"), "row:BOB row:eve page:Bob");
}

/// Each write is a transaction of several, so lookups run on rows that cascades have since changed.
#[test]
fn no_key_is_stale_under_random_foreign_keys() {
    const ACTIONS: [&str; 3] = ["CASCADE", "CASCADE", "SET NULL"];
    const TABLES: usize = 4;
    const IDS: usize = 8;
    for seed in 0..3 {
        let mut random = fastrand::Rng::with_seed(seed);
        let db = Db::shared();
        let mut schema = "SET foreign_key_checks = 0;".to_owned();
        let mut sources = Vec::new();
        for table in 0..TABLES {
            let parents = [random.usize(..=table), random.usize(..TABLES)];
            let keys = ["a", "b"].iter().zip(parents).map(|(column, parent)| {
                let [on_delete, on_update] = [(); 2].map(|()| ACTIONS[random.usize(..ACTIONS.len())]);
                format!("FOREIGN KEY ({column}) REFERENCES t{parent} (id) ON DELETE {on_delete} ON UPDATE {on_update}")
            });
            let keys = keys.collect::<Vec<_>>().join(", ");
            schema += &format!("CREATE TABLE t{table} (id INT PRIMARY KEY, a INT, b INT, n INT, {keys});");
            let [a, b] = parents;
            for (name, from, key) in [
                ("up", format!("t{table} x JOIN t{a} y ON y.id = x.a"), "x.id"),
                ("down", format!("t{a} x JOIN t{table} y ON y.a = x.id"), "x.b"),
                ("across", format!("t{table} x JOIN t{b} y ON y.id = x.b"), "x.a"),
                (
                    "over",
                    format!("t{a} x JOIN t{table} m ON m.a = x.id LEFT JOIN t{b} y ON y.id = m.b"),
                    "x.b",
                ),
            ] {
                let sql = format!("SELECT x.n, y.n AS m FROM {from} WHERE {key} = {{id}} ORDER BY 1, 2");
                sources.push(query(&format!("{name}{table}:{{id:int}}"), &sql));
            }
        }
        db.sql(&schema);
        let keys = sources
            .iter()
            .flat_map(|source| (1..=IDS).map(|id| format!("{}:{id}", prefix(&source.key.to_string()))));
        let pages = Pages::new(db.cache(&sources), keys);
        for _ in 0..8 {
            let mut number = || random.usize(1..=IDS);
            let mut refill = "SET foreign_key_checks = 0;".to_owned();
            for (table, id) in (0..TABLES).flat_map(|table| (1..=IDS).map(move |id| (table, id))) {
                let [a, b, n] = [number(), number(), number()];
                refill += &format!("INSERT IGNORE INTO t{table} VALUES ({id}, {a}, {b}, {n});");
            }
            db.sql(&refill);
            let writes = [(); 2].map(|()| {
                let table = format!("t{}", number() % TABLES);
                match number() % 4 {
                    0 => format!("DELETE IGNORE FROM {table} WHERE id = {}", number()),
                    1 => format!(
                        "UPDATE IGNORE {table} SET id = id + 8 * {} WHERE id = {}",
                        number(),
                        number()
                    ),
                    2 => format!("UPDATE IGNORE {table} SET a = {} WHERE id = {}", number(), number()),
                    _ => format!("UPDATE {table} SET n = n + 8 WHERE id = {}", number()),
                }
            });
            pages.reloaded_by(&format!("/* seed {seed} */ BEGIN; {}; COMMIT", writes.join("; ")));
        }
    }
}
