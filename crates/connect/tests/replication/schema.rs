//! DDL, of which the stream says nothing.

use crate::rig::*;

#[test]
fn columns_that_move_are_traced_and_those_that_are_renamed_or_retyped_flush() {
    let db = Db::new(
        "CREATE TABLE items (spare int, id int PRIMARY KEY, name text, other text);
         INSERT INTO items VALUES (7, 1, 'first', 'second')",
    );
    let cache = db.follow(&[items()]);
    cache.traces(
        &db,
        "ALTER TABLE items DROP spare; UPDATE items SET name = 'moved'",
        &[("item:1", "moved")],
    );
    for (ddl, key, value) in [
        ("RENAME name TO gone; ALTER TABLE items RENAME other TO name", "item:1", "second"),
        ("ALTER name TYPE text USING 'rewritten'", "item:1", "rewritten"),
        ("ALTER id TYPE text USING id + 10", "item:11", "traced"),
    ] {
        cache.flushes(&db, &format!("ALTER TABLE items {ddl}"), key, value);
        cache.traces(&db, "UPDATE items SET name = 'traced'", &[(key, "traced")]);
    }
    assert_eq!(cache.stream("item").losses, 0);
}

#[test]
fn renaming_an_enums_label_flushes() {
    let db = Db::new(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN feeling AS mood;
         CREATE TABLE items (id int PRIMARY KEY, name feeling); INSERT INTO items VALUES (1, 'sad')",
    );
    db.follow(&[items()]).flushes(&db, "ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'", "item:1", "glad");
}

#[test]
fn a_table_that_is_swapped_in_or_made_again_is_followed_in_place_of_the_old() {
    let db = Db::new(ITEMS);
    let cache = db.follow_items();
    let swap = "CREATE TABLE fresh (name text, id int PRIMARY KEY); INSERT INTO fresh VALUES ('swapped', 9);
                ALTER TABLE items RENAME TO old; ALTER TABLE fresh RENAME TO items";
    cache.flushes(&db, swap, "item:9", "swapped");
    let both = "UPDATE old SET name = 'unseen'; UPDATE items SET name = 'seen'";
    cache.traces(&db, both, &[("item:9", "seen")]);
    assert_eq!(cache.stream("item").keys_changed, 1);

    db.run("DROP TABLE items, old");
    cache.lost("item", "there is no table `items`");
    db.run(ITEMS);
    cache.traces(&db, "UPDATE items SET name = 'again'", &[("item:1", "again"), ("item:9", "absent")]);
}

#[test]
fn ddl_that_is_undone_before_the_next_reading_still_flushes() {
    let db = Db::new(ITEMS);
    let cache = db.follow_items();
    let drop = "ALTER PUBLICATION tidewall DROP TABLE items";
    let add = "ALTER PUBLICATION tidewall ADD TABLE items";
    cache.flushes(&db, &format!("{drop}; UPDATE items SET name = 'unsent'; {add}"), "item:1", "unsent");
    cache.flushes(
        &db,
        "ALTER TABLE items RENAME TO away; ALTER TABLE away RENAME TO items",
        "item:1",
        "unsent",
    );
}

#[test]
fn upkeep_and_other_tables_flush_nothing_and_readings_name_no_table() {
    let db = Db::new(&format!("{} CREATE TABLE other (id int PRIMARY KEY)", ITEMS.replace("items", "quiet")));
    let cache = db.follow(&[table("item:{id}", "quiet")]);
    cache.traces(&db, "UPDATE quiet SET name = 'new' WHERE id = 1", &[("item:1", "new"), ("item:2", "n2")]);
    let selects = SHARED.selects("quiet");
    for sql in [
        "ANALYZE",
        "VACUUM (FREEZE) quiet, pg_class, pg_attribute, pg_publication",
        "ALTER PUBLICATION tidewall ADD TABLE other",
        "INSERT INTO other VALUES (2); ALTER TABLE other ADD more int; TRUNCATE other",
        "DROP TABLE other",
        "BEGIN; LOCK quiet",
    ] {
        db.run(sql);
    }
    db.await_reading();
    db.run("COMMIT");
    let stream = cache.stream("item");
    assert_eq!((stream.keys_changed, stream.flushes, stream.losses), (1, 0, 0));
    assert!(cache.is_held("item:2"));
    assert_eq!(SHARED.selects("quiet"), selects);
}

#[test]
fn ddl_that_cannot_change_a_value_flushes_nothing() {
    let db = Db::new(&format!(
        "{ITEMS} CREATE TYPE mood AS ENUM ('sad'); ALTER TABLE items REPLICA IDENTITY FULL"
    ));
    let cache = db.follow_items();
    for sql in [
        "CREATE INDEX named ON items (name)",
        "CREATE UNIQUE INDEX CONCURRENTLY once ON items (name)",
        "DROP INDEX named; REINDEX TABLE items",
        "GRANT SELECT ON items TO PUBLIC; GRANT UPDATE (name) ON items TO PUBLIC; COMMENT ON TABLE items IS 'x'",
        "ALTER TABLE items SET (fillfactor = 70), ADD CHECK (id > 0), ALTER name SET STATISTICS 10",
        "ALTER TABLE items ALTER name SET DEFAULT 'none'",
        "ALTER TABLE items ALTER name SET NOT NULL",
        "CREATE TABLE orders (item int REFERENCES items)",
        "ALTER TABLE items ADD feeling mood, ADD chance float DEFAULT random()",
        "ALTER TYPE mood ADD VALUE 'glad'; ALTER TABLE items ALTER chance TYPE text",
        "ALTER TABLE items DROP chance",
        "VACUUM FULL items",
    ] {
        db.run(sql);
        cache.await_barrier();
        let stream = cache.stream("item");
        assert_eq!((stream.flushes, stream.losses, cache.is_held("item:2")), (0, 0, true), "{sql}");
    }
    cache.traces(&db, "UPDATE items SET name = 'new' WHERE id = 1", &[("item:1", "new")]);
    for (sql, value) in [
        ("ALTER TABLE items ALTER name TYPE text USING name || '!', ALTER name DROP NOT NULL", "new!"),
        ("ALTER TABLE items RENAME name TO away; ALTER TABLE items RENAME away TO name", "new!"),
        ("ALTER TABLE items ADD brief int; ALTER TABLE items DROP brief", "new!"),
        ("ALTER TABLE items DROP name, ADD name text DEFAULT 'again'", "again"),
    ] {
        cache.flushes(&db, sql, "item:1", value);
    }
}

#[test]
fn a_table_that_was_unlogged_for_a_moment_flushes() {
    let db = Db::new(&format!("{ITEMS} CREATE PUBLICATION everything FOR ALL TABLES"));
    let cache = Cache::start(with_publication(&db.url(), "everything"), &[items()]).ready();
    let unseen =
        "ALTER TABLE items SET UNLOGGED; UPDATE items SET name = 'unseen'; ALTER TABLE items SET LOGGED";
    cache.flushes(&db, unseen, "item:1", "unseen");
}
