//! Keys that a query must find, because the changed row does not spell them.

use std::time::Duration;

use tidewall_shield::FlushCause;
use tidewall_testkit::{eventually, eventually_within};

use crate::rig::*;
use crate::shop::*;

#[test]
fn a_change_at_any_depth_of_a_join_invalidates_its_keys_and_no_other() {
    let db = Db::new(SHOP);
    let cache = db.follow(&[bought()]);
    cache.hold(&["bought:3"]);
    for (sql, first, second) in [
        ("UPDATE products SET name = 'B' WHERE id = 2", "a,B", "B"),
        ("UPDATE lines SET order_id = 20 WHERE id = 1", "B", "a,B"),
        ("INSERT INTO lines VALUES (5, 10, 9); INSERT INTO products VALUES (9, 'z')", "B,z", "a,B"),
        // By the time of the product's lookup, nothing leads from it to a key.
        ("UPDATE products SET name = 'gone' WHERE id = 1; DELETE FROM lines WHERE id = 1", "B,z", "B"),
        ("DELETE FROM products WHERE id = 2", "z", "absent"),
    ] {
        cache.traces(&db, sql, &[("bought:1", first), ("bought:2", second)]);
    }
    assert!(cache.is_held("bought:3"));
    let tables = ["public.lines lookup", "public.orders key", "public.products lookup"];
    assert_eq!(verdicts(&cache.stream("bought").tables), tables);
}

#[test]
fn columns_that_the_query_does_not_mention_cost_no_key_and_no_lookup() {
    let db = Db::new(&format!("{SHOP} ALTER TABLE products REPLICA IDENTITY FULL"));
    let cache = db.follow(&[bought()]);
    cache.hold(&["bought:1", "bought:2"]);
    db.run("UPDATE products SET stock = 5; UPDATE orders SET note = 'x'; UPDATE lines SET product = product");
    cache.traces(&db, "UPDATE orders SET buyer = NULL WHERE id = 30", &[("bought:3", "absent")]);
    let stream = cache.stream("bought");
    assert_eq!((stream.keys_changed, stream.lookups, stream.flushes), (1, 0, 0));
}

#[test]
fn many_changed_rows_share_statements() {
    let db = Db::new(&format!(
        "{SHOP} INSERT INTO orders SELECT n, n FROM generate_series(100, 1099) AS n;
         INSERT INTO lines SELECT n, n, n FROM generate_series(100, 1099) AS n;
         INSERT INTO products SELECT n, 'old' FROM generate_series(100, 1099) AS n"
    ));
    let cache = db.follow(&[bought()]);
    cache.hold(&["bought:1"]);
    let sql = "UPDATE products SET name = 'new' WHERE id >= 100";
    cache.traces(&db, sql, &[("bought:100", "new"), ("bought:1099", "new")]);
    eventually("every key is found", || cache.stream("bought").keys_changed == 1000);
    assert!(cache.stream("bought").lookups == 4 && cache.is_held("bought:1"));
}

#[test]
fn links_of_any_type_and_of_several_columns_are_bound_as_values() {
    let cases = [
        ("text", r"'''); DROP TABLE t; --\'"),
        ("citext", "'Bob'"),
        ("char(4)", "''"),
        ("bytea", r"'\x00ff27'"),
        ("uuid", "'123e4567-e89b-12d3-a456-426614174000'"),
        ("numeric", "1.50"),
        ("date", "'0044-03-15 BC'"),
        ("timestamptz", "'2024-02-29 01:02:03.5+02'"),
        ("mood", "'glad'"),
        ("code", "'x'"),
    ];
    let db = Db::new(
        "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('glad'); CREATE DOMAIN code AS varchar(3)",
    );
    let mut sources = Vec::new();
    let mut updates = String::new();
    for (nth, (column_type, value)) in cases.iter().enumerate() {
        db.run(&format!(
            "CREATE TABLE near{nth} (id int PRIMARY KEY, link {column_type}, n int); CREATE INDEX ON near{nth} (link, n);
             CREATE TABLE far{nth} (link {column_type}, n int, name text, PRIMARY KEY (link, n));
             INSERT INTO near{nth} VALUES (1, {value}, 1), (2, {value}, 2), (3, {value}, 3);
             INSERT INTO far{nth} SELECT link, n, 'old' FROM near{nth}"
        ));
        let sql = format!("SELECT name FROM near{nth} JOIN far{nth} USING (link, n) WHERE id = {{id}}");
        sources.push(query(&format!("t{nth}:{{id:int}}"), &sql));
        updates += &format!("UPDATE far{nth} SET name = 'new' WHERE n < 3;");
    }
    let cache = db.follow(&sources);
    let keys = |id| (0..cases.len()).map(|nth| format!("t{nth}:{id}")).collect::<Vec<_>>();
    let untouched = keys(3);
    cache.hold(&untouched.iter().map(String::as_str).collect::<Vec<_>>());
    let changed = [keys(1), keys(2)].concat();
    cache.traces(&db, &updates, &changed.iter().map(|key| (key.as_str(), "new")).collect::<Vec<_>>());
    assert!(untouched.iter().all(|key| cache.is_held(key)));
}

#[test]
fn a_toasted_link_is_taken_from_the_old_row_and_counts_as_unchanged() {
    let db = Db::new(
        "CREATE TABLE pages (path text PRIMARY KEY, name text, body text);
         ALTER TABLE pages ALTER path SET STORAGE EXTERNAL, ALTER body SET STORAGE EXTERNAL;
         CREATE TABLE links (id int PRIMARY KEY, path text); CREATE INDEX ON links (path);
         INSERT INTO pages VALUES (repeat('p', 2500), 'old', repeat('b', 9000));
         INSERT INTO links SELECT 1, path FROM pages",
    );
    let select =
        |column| format!("SELECT left({column}, 3) FROM links JOIN pages USING (path) WHERE id = {{id}}");
    let cache =
        db.follow(&[query("name:{id:int}", &select("name")), query("body:{id:int}", &select("body"))]);
    cache.hold(&["body:1"]);
    cache.traces(&db, "UPDATE pages SET name = 'new'", &[("name:1", "new")]);
    assert!(cache.is_held("body:1") && cache.stream("body").lookups == 0);
    cache.traces(&db, "UPDATE pages SET body = repeat('c', 9000)", &[("body:1", "ccc")]);
}

#[test]
fn a_lookup_that_fails_ends_as_a_flush_and_the_next_one_works() {
    let server = start_server();
    let db = Db::on(&server, "", SHOP);
    let mut options = following(&db.url());
    options.timeout = Duration::from_secs(2);
    let cache = Cache::start(options, &[bought()]).ready();
    cache.hold(&["bought:3"]);
    let migration = db.session();
    migration.run("BEGIN; LOCK lines");
    db.run("UPDATE products SET name = 'C' WHERE id = 3");
    eventually("the lookup fails", || {
        cache.stream("bought").flushes_by_cause.of(FlushCause::LookupFailed) == 1
    });
    migration.run("COMMIT");
    cache.becomes("bought:3", "C");
    cache.traces(&db, "UPDATE products SET name = 'D' WHERE id = 3", &[("bought:3", "D")]);
    assert_eq!(cache.stream("bought").failed_lookups, 1);
}

#[test]
fn a_change_that_bears_on_a_million_keys_is_one_flush() {
    let server = start_server();
    let db = Db::on(
        &server,
        "",
        "CREATE TABLE plans (id int PRIMARY KEY, name text); INSERT INTO plans VALUES (1, 'old');
         CREATE TABLE users AS SELECT id, 1 AS plan FROM generate_series(1, 1000000) AS id;
         ALTER TABLE users ADD PRIMARY KEY (id); CREATE INDEX ON users (plan)",
    );
    let mut options = following(&db.url());
    options.timeout = Duration::from_secs(100);
    let sql = "SELECT p.name FROM users u JOIN plans p ON p.id = u.plan WHERE u.id = {id}";
    let cache = Cache::start(options, &[query("plan:{id:int}", sql)]).ready();
    cache.hold(&["plan:1", "plan:1000000"]);
    db.run("UPDATE plans SET name = 'new'");
    eventually_within(Duration::from_secs(100), "it is flushed", || cache.get("plan:1000000") == "new");
    let stream = cache.stream("plan");
    assert_eq!(
        (stream.keys_changed, stream.flushes_by_cause.of(FlushCause::TooMany), stream.losses),
        (0, 1, 0)
    );
}

#[test]
fn what_keeps_a_table_from_being_traced_is_mended_by_the_statement_that_is_offered() {
    let db = Db::new(&format!(
        "{SHOP} CREATE VIEW purchases AS SELECT o.buyer, p.name FROM orders o JOIN lines l ON l.order_id = o.id
                JOIN products p ON p.id = l.product;
         DROP INDEX by_product; ALTER TABLE lines REPLICA IDENTITY DEFAULT"
    ));
    let role = &db.name;
    db.run(&format!("CREATE ROLE {role} LOGIN PASSWORD 'hunter2'; GRANT SELECT ON purchases TO {role}"));
    let mut options = following(&db.url().replace("app@127.0.0.1", &format!("{role}:hunter2@localhost")));
    options.follow.as_mut().unwrap().url = Some(db.url());
    let source = query("bought:{id:int}", "SELECT min(name) FROM purchases WHERE buyer = {id}");
    let cache = Cache::start(options.clone(), std::slice::from_ref(&source)).ready();
    cache.flushes(&db, "UPDATE products SET name = 'C' WHERE id = 3", "bought:3", "C");

    let mut mends = Vec::new();
    while let Some(mend) = first_mend(&inspect(options.clone(), &source).unwrap().tables) {
        assert!(!mends.contains(&mend), "{mend} did not help");
        db.run(&mend);
        mends.push(mend);
    }
    for start in ["CREATE INDEX", "GRANT SELECT", "ALTER TABLE lines REPLICA IDENTITY FULL"] {
        assert!(mends.iter().any(|mend| mend.starts_with(start)), "{mends:?}");
    }
    let tables = ["public.lines lookup", "public.orders key", "public.products lookup"];
    eventually("the feed has noticed", || verdicts(&cache.stream("bought").tables) == tables);
    db.await_reading();
    cache.traces(&db, "UPDATE products SET name = 'D' WHERE id = 3", &[("bought:3", "D")]);
    cache.traces(&db, "DELETE FROM lines WHERE id = 4", &[("bought:3", "absent")]);
}
