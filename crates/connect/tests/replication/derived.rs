//! Rules that follow from a source's SQL and the catalog, and the settings that add to them or take from them.

use std::slice;

use tidewall_connect::{Definition, Fetch, Rule};
use tidewall_shield::{FlushCause, GateState};
use tidewall_testkit::eventually;

use crate::rig::*;
use crate::shop::*;

fn with_condition(mut definition: Definition, sql: &str) -> Definition {
    let Fetch::Table { condition, .. } = &mut definition.fetch else { unreachable!("it is no table") };
    *condition = Some(sql.into());
    definition
}

#[test]
fn a_view_is_followed_through_its_tables_and_again_when_it_is_replaced() {
    let db = Db::new(&format!(
        "{SHOP} CREATE VIEW named AS SELECT id, name FROM products;
         CREATE VIEW sold AS SELECT l.id, n.name FROM lines l JOIN named n ON n.id = l.product;
         CREATE TABLE labels (id int PRIMARY KEY, name text); INSERT INTO labels VALUES (3, 'label')"
    ));
    let cache = db.follow(&[table("line:{id}", "sold")]);
    cache.traces(&db, "UPDATE products SET name = 'C' WHERE id = 3", &[("line:4", "C")]);
    cache.traces(&db, "INSERT INTO lines VALUES (5, 10, 3)", &[("line:5", "C")]);
    cache.flushes(
        &db,
        "CREATE OR REPLACE VIEW named AS SELECT id, name || '!' AS name FROM products",
        "line:4",
        "C!",
    );
    cache.flushes(&db, "CREATE OR REPLACE VIEW named AS SELECT id, name FROM labels", "line:4", "label");
    cache.traces(&db, "UPDATE labels SET name = 'new'", &[("line:4", "new")]);
    assert_eq!(verdicts(&cache.stream("line").tables), ["public.labels lookup", "public.lines key"]);
}

#[test]
fn a_barrier_waits_for_a_view_or_function_that_was_replaced() {
    let view =
        |mark| format!("CREATE OR REPLACE VIEW marked AS SELECT id, mark() || '{mark}' AS name FROM items");
    let function = |mark| {
        format!("CREATE OR REPLACE FUNCTION mark() RETURNS text IMMUTABLE LANGUAGE sql RETURN '{mark}'")
    };
    let db = Db::new(&format!("{ITEMS} {}; {}", function("a"), view("a")));
    let cache = db.follow(&[table("item:{id}", "marked")]);
    for (ddl, value) in [(view("b"), "ab"), (function("b"), "bb"), (view("c"), "bc"), (function("c"), "cc")] {
        cache.await_barrier();
        cache.hold(&["item:1"]);
        let flushes = cache.stream("item").flushes;
        db.run(&ddl);
        cache.await_barrier();
        assert!(cache.stream("item").flushes > flushes, "{ddl}");
        cache.becomes("item:1", value);
    }
}

#[test]
fn a_subquery_of_where_reaches_keys_and_the_gate() {
    let db =
        Db::new(&format!("{ITEMS} CREATE TABLE bans (item int PRIMARY KEY); INSERT INTO bans VALUES (1)"));
    let cache = db.follow(&[with_condition(items(), "NOT EXISTS (SELECT FROM bans WHERE item = id)")]);
    cache.traces(&db, "UPDATE bans SET item = 2", &[("item:1", "n1"), ("item:2", "absent")]);
    cache.flushes(&db, "TRUNCATE bans", "item:2", "n2");
}

#[test]
fn a_table_source_passes_over_other_columns_and_keeps_its_gate_when_rows_only_go() {
    let db = Db::new(&format!("{ITEMS} ALTER TABLE items ADD visits int, REPLICA IDENTITY FULL"));
    let cache = db.follow_items();
    cache.traces(&db, "UPDATE items SET visits = 1; DELETE FROM items WHERE id = 3", &[("item:3", "absent")]);
    assert_eq!(cache.stream("item").keys_changed, 1);
    cache.flushes(&db, "TRUNCATE items", "item:1", "absent");
    assert!(!cache.stream("item").last_flush.unwrap().may_add_keys);
}

#[test]
fn every_page_and_every_spelling_goes_with_its_row() {
    let db = Db::new(
        "CREATE EXTENSION citext; CREATE TABLE people (login citext, n int, code char(5), mail text, name text);
         ALTER TABLE people REPLICA IDENTITY FULL;
         INSERT INTO people VALUES ('Bob', 1, 'b', 'Bob@x', 'old'), ('Bob', 2, 'c', 'c@x', 'old'), ('Eve', 1, 'e', 'e@x', 'eve')",
    );
    let cache = db.follow(&[
        query(
            "page:{login}:{n:int}",
            "SELECT name FROM people WHERE login = {login} ORDER BY n LIMIT 1 OFFSET {n}",
        ),
        query("code:{code}", "SELECT name FROM people WHERE code = {code}"),
        query("mail:{mail}", "SELECT name FROM people WHERE lower(mail) = lower({mail})"),
    ]);
    let others = ["page:eve:0", "code:e", "mail:E@X"];
    cache.hold(&others);
    let keys = ["page:BOB:0", "page:bob:1", "code:b", "code:b  ", "mail:bob@X"];
    cache.traces(&db, "UPDATE people SET name = 'new' WHERE login = 'bob'", &keys.map(|key| (key, "new")));
    assert!(others.iter().all(|key| cache.is_held(key)));
}

#[test]
fn a_collation_that_finds_different_texts_equal_empties_the_source() {
    let db = Db::on(
        &SHARED,
        "TEMPLATE template0 ENCODING UTF8",
        "CREATE COLLATION numbers (provider = icu, locale = 'und-u-kn-true', deterministic = false);
         CREATE TABLE rooms (id text COLLATE numbers PRIMARY KEY, name text); INSERT INTO rooms VALUES ('7', 'old')",
    );
    let cache = db.follow(&[query("room:{id}", "SELECT name FROM rooms WHERE id = {id}")]);
    cache.flushes(&db, "UPDATE rooms SET name = 'new'", "room:007", "new");
}

#[test]
fn partitions_and_children_of_a_joined_table_are_traced() {
    let db = Db::new(&format!(
        "{SHOP} DROP TABLE products; CREATE TABLE products (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF products FOR VALUES FROM (0) TO (3);
         CREATE TABLE high (name text, id int PRIMARY KEY); ALTER TABLE products ATTACH PARTITION high DEFAULT;
         INSERT INTO products VALUES (1, 'a'), (3, 'c');
         CREATE TABLE gifts () INHERITS (lines); ALTER TABLE gifts REPLICA IDENTITY FULL"
    ));
    let cache = db.follow(&[bought()]);
    cache.traces(
        &db,
        "UPDATE products SET id = 2 WHERE id = 3",
        &[("bought:2", "c"), ("bought:3", "absent")],
    );
    cache.traces(&db, "INSERT INTO gifts VALUES (9, 30, 1)", &[("bought:3", "a")]);
    cache.traces(&db, "UPDATE products SET name = 'A' WHERE id = 1", &[("bought:3", "A")]);
}

#[test]
fn names_are_those_of_the_role_that_loads() {
    let db = Db::new(ITEMS);
    let mut options = following(&db.role(""));
    options.follow.as_mut().unwrap().url = Some(db.url());
    let own = &db.name;
    db.run(&format!(
        "CREATE SCHEMA {own}; CREATE TABLE {own}.items (id int PRIMARY KEY, name text);
         INSERT INTO {own}.items VALUES (1, 'own');
         CREATE VIEW shared AS SELECT * FROM public.items"
    ));
    let cache = Cache::start(options, &[items(), table("shared:{id}", "shared")]).ready();
    cache.traces(&db, &format!("UPDATE {own}.items SET name = 'new'"), &[("item:1", "new")]);
    cache.traces(&db, "UPDATE public.items SET name = 'public'", &[("shared:1", "public")]);
}

#[test]
fn a_function_that_may_read_tables_is_refused_until_a_setting_speaks_for_it() {
    let db = Db::new(&format!(
        "{SHOP} CREATE FUNCTION placed(who int) RETURNS int8 LANGUAGE plpgsql STABLE
                AS 'BEGIN RETURN (SELECT count(*) FROM orders WHERE buyer = who); END';
         CREATE FUNCTION fibbing(int) RETURNS int8 LANGUAGE sql IMMUTABLE AS 'SELECT count(*) FROM orders';
         CREATE FUNCTION twice(int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT $1 * 2';
         CREATE AGGREGATE total(int) (sfunc = int4pl, stype = int)"
    ));
    let calling = |function: &str| {
        query("n:{id:int}", &format!("SELECT {function}(id) FROM products WHERE id = {{id}}"))
    };
    for function in ["placed", "fibbing"] {
        let error = check(following(&db.url()), &calling(function)).unwrap_err();
        assert!(error.starts_with("query: ") && error.contains(function), "{error}");
    }
    Cache::start(following(&db.url()), &[calling("placed")]).lost("n", "`placed`");
    assert_eq!(check(following(&db.url()), &calling("total")), Ok(vec![]));

    let mut source = calling("placed");
    source.ignore_changes = vec!["placed".into()];
    let tables = inspect(following(&db.url()), &source).unwrap().tables;
    assert_eq!(verdicts(&tables), ["placed ignored", "public.products key"]);
    source.ignore_changes.clear();
    source.invalidated_by = vec![Rule::new("orders", "n:{buyer}".parse().ok())];
    let cache = db.follow(&[source]);
    cache.traces(&db, "INSERT INTO orders VALUES (11, 1)", &[("n:1", "2")]);
    cache.traces(&db, "DELETE FROM products WHERE id = 1", &[("n:1", "absent")]);

    let thrice =
        "CREATE OR REPLACE FUNCTION twice(int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT $1 * 3'";
    db.follow(&[calling("twice")]).flushes(&db, thrice, "n:2", "6");
}

#[test]
fn a_table_that_cannot_be_followed_is_refused_by_name_unless_it_is_ignored() {
    let db = Db::new(&format!(
        "{ITEMS} CREATE TABLE visits (item int); CREATE MATERIALIZED VIEW totals AS SELECT count(*) AS n FROM visits"
    ));
    let sql = "SELECT concat(name, (SELECT count(*) FROM visits WHERE item = id), (SELECT n FROM totals))
               FROM items WHERE id = {id}";
    let mut source = query("item:{id:int}", sql);
    for (ignored, problem) in
        [("totals", "`visits` has no replica identity"), ("visits", "`totals` is a materialized view")]
    {
        source.ignore_changes = vec![ignored.into()];
        let error = check(following(&db.url()), &source).unwrap_err();
        assert!(error.contains(problem), "{error}");
    }
    source.ignore_changes = ["visits", "public.totals", "vists"].map(String::from).into();
    let warnings = check(following(&db.url()), &source).unwrap();
    assert!(matches!(&warnings[..], [only] if only.contains("`vists`")), "{warnings:?}");
    let cache = db.follow(&[source]);
    cache.traces(&db, "UPDATE items SET name = 'new' WHERE id = 1", &[("item:1", "new00")]);
    assert_eq!(db.published(), ["items"]);
}

#[test]
fn a_source_that_reads_no_table_is_followed() {
    let db = Db::new("");
    let cache = db.follow(&[query("n:{id:int}", "SELECT {id}::int + 1")]);
    cache.hold(&["n:1"]);
    assert_eq!(cache.get("n:1"), "2");
}

#[test]
fn rules_by_hand_add_to_the_derived_ones() {
    let db = Db::new(&format!("{SHOP} ALTER TABLE products REPLICA IDENTITY FULL"));
    let mut source = bought();
    // The first has the wrong column, and `lines` is forgotten.
    source.invalidated_by =
        vec![Rule::new("orders", "bought:{id}".parse().ok()), Rule::new("products", None)];
    let warnings = check(following(&db.url()), &source).unwrap();
    assert!(matches!(&warnings[..], [only] if only.contains("`public.products`")), "{warnings:?}");
    let cache = db.follow(&[source]);
    cache.traces(
        &db,
        "UPDATE orders SET buyer = 4 WHERE id = 30",
        &[("bought:3", "absent"), ("bought:4", "c")],
    );
    cache.traces(&db, "UPDATE products SET stock = 1; DELETE FROM lines WHERE id = 1", &[("bought:1", "b")]);
    cache.flushes(&db, "UPDATE products SET name = 'B' WHERE id = 2", "bought:1", "B");
    assert!(cache.stream("bought").flushes_by_cause.of(FlushCause::Untraced) > 0);
}

#[test]
fn a_rule_by_hand_keys_a_type_that_has_many_spellings() {
    let db = Db::new(
        "CREATE TABLE days (day date PRIMARY KEY, name text); INSERT INTO days VALUES ('2024-02-29', 'old')",
    );
    let mut source = query("day:{day}", "SELECT name FROM days WHERE day = {day}");
    db.follow(slice::from_ref(&source)).flushes(&db, "UPDATE days SET name = 'any'", "day:2024-2-29", "any");
    source.invalidated_by = vec![Rule::new("days", Some(source.key.clone()))];
    db.follow(&[source]).traces(&db, "UPDATE days SET name = 'new'", &[("day:2024-02-29", "new")]);
}

#[test]
fn sql_that_cannot_be_analysed_needs_rules_and_its_other_tables_empty_the_source() {
    let db = Db::new(SHOP);
    let nested = format!("{}p.name{}", "(".repeat(500), ")".repeat(500));
    let sql = format!("SELECT {nested} FROM lines l JOIN products p ON p.id = l.product WHERE l.id = {{id}}");
    let mut source = query("line:{id:int}", &sql);
    let error = check(following(&db.url()), &source).unwrap_err();
    assert!(error.starts_with("query: ") && error.contains("`invalidated-by`"), "{error}");
    source.invalidated_by = vec![Rule::new("lines", Some(source.key.clone()))];
    let cache = db.follow(&[source]);
    cache.traces(&db, "UPDATE lines SET product = 3 WHERE id = 1", &[("line:1", "c")]);
    cache.flushes(&db, "UPDATE products SET name = 'C' WHERE id = 3", "line:1", "C");
}

#[test]
fn a_gate_is_built_from_the_driving_table_and_hears_of_its_rows() {
    let db = Db::new(SHOP);
    let line = query(
        "line:{id:int}",
        "SELECT name FROM lines l JOIN products p ON p.id = l.product WHERE l.id = {id}",
    );
    let count = query("count:{id:int}", "SELECT count(*) FROM orders WHERE buyer = {id}");
    let cache = Cache::start_gated(following(&db.url()), &[line, count], |_| true);
    eventually("the gate is built", || cache.gate("line") == GateState::Built);
    cache.traces(
        &db,
        "INSERT INTO lines VALUES (5, 10, 3), (6, 10, 9)",
        &[("line:5", "c"), ("line:6", "absent")],
    );
    cache.traces(&db, "INSERT INTO products VALUES (9, 'z')", &[("line:6", "z")]);
    // Every key has a count, so no listing holds them all.
    eventually("the other stays open", || cache.gate("count") == GateState::Unlistable);
    assert_eq!(cache.get("count:99"), "0");
}

#[test]
fn a_gate_hears_of_a_column_that_only_its_keys_query_reads() {
    let db =
        Db::new(&format!("{ITEMS} ALTER TABLE items ADD is_shown bool DEFAULT false, REPLICA IDENTITY FULL"));
    let mut source = query("item:{id:int}", "");
    source.fetch = Fetch::Query {
        query: "SELECT name FROM items WHERE id = {id}".into(),
        keys_query: Some("SELECT id FROM items WHERE is_shown".into()),
    };
    let cache = Cache::start_gated(following(&db.url()), &[source], |_| true).ready();
    db.run("UPDATE items SET is_shown = true WHERE id = 1");
    eventually("the key is reported", || cache.stream("item").keys_changed == 1);
    assert_eq!(cache.get("item:1"), "n1");
}
