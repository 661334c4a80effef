//! Committed rows, and the keys that they are traced to.

use std::time::Duration;

use tidewall_connect::{Definition, Fetch, Format, Rule};
use tidewall_testkit::{eventually, eventually_within};

use crate::rig::*;

#[test]
fn a_change_invalidates_its_old_and_its_new_key_and_no_other() {
    let db = Db::new(ITEMS);
    let cache = db.follow_items();
    cache.traces(&db, "UPDATE items SET name = 'new' WHERE id = 1", &[("item:1", "new")]);
    cache.traces(&db, "INSERT INTO items VALUES (7, 'seven')", &[("item:7", "seven")]);
    cache.traces(&db, "UPDATE items SET id = 8 WHERE id = 7", &[("item:7", "absent"), ("item:8", "seven")]);
    cache.traces(&db, "DELETE FROM items WHERE id = 8", &[("item:8", "absent")]);
    assert!(cache.is_held("item:2") && cache.is_held("item:3"));
    assert_eq!(cache.stream("item").keys_changed, 5);
    cache.flushes(&db, "TRUNCATE items", "item:2", "absent");
    eventually("a lag is reported", || cache.stream("item").lag.is_some());
}

#[test]
fn keys_are_spelled_as_the_loader_spells_them_whatever_the_settings() {
    let uuid = "123e4567-e89b-12d3-a456-426614174000";
    let cases = [
        ("bool", "true", "true"),
        ("int2", "-7", "-7"),
        ("int8", "9223372036854775807", "9223372036854775807"),
        ("numeric(8, 3)", "-1.5", "-1.500"),
        ("text", "'café '", "café "),
        ("varchar(9)", "'a''b\\'", "a'b\\"),
        ("char(6)", "'ab'", "ab"),
        ("citext", "'Bob'", "Bob"),
        ("bytea", "'\\x61015c'", "a\x01\\"),
        ("uuid", &format!("'{}'", uuid.to_uppercase()), uuid),
        ("inet", "'0:0::1'", "::1"),
        ("cidr", "'10/8'", "10.0.0.0/8"),
        ("date", "'2024-02-29'", "2024-02-29"),
        ("timestamp", "'2024-02-29 01:02:03.50'", "2024-02-29T01:02:03.5"),
        ("timestamptz", "'2024-02-29 01:02:03+02'", "2024-02-28T23:02:03Z"),
        ("date", "'0044-03-15 BC'", "-0043-03-15"),
        ("timestamptz", "'0001-01-01 00:00:00.25+00 BC'", "0000-01-01T00:00:00.25Z"),
        ("timestamp", "'-infinity'", "-infinity"),
        ("time", "'24:00'", "24:00:00"),
        ("timetz", "'01:00:00.5+05:30:15'", "19:29:45.5Z"),
        ("interval", "'-14 months 3 days -25:00:00.5'", "P-1Y-2M3DT-25H-0.5S"),
        ("interval", "'0'", "PT0S"),
        ("real", "'0.1'", "0.1"),
        ("float8", "'1e300'", "1e300"),
        ("float8", "'-Infinity'", "-Infinity"),
        ("inet", "'::1.2.3.4/120'", "::102:304/120"),
        ("cidr", "'10.0.0.1'", "10.0.0.1/32"),
        ("macaddr", "'08-00-2B-01-02-03'", "08:00:2b:01:02:03"),
        ("varbit", "B'001'", "001"),
        ("mood", "'très'", "très"),
        ("feeling", "'très'", "très"),
        ("code", "'x'", "x"),
    ];
    let db = Db::on(
        &SHARED,
        "TEMPLATE template0 ENCODING LATIN1",
        "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('très'); CREATE DOMAIN feeling AS mood;
         CREATE DOMAIN letters AS char(4); CREATE DOMAIN code AS letters",
    );
    for setting in
        ["DateStyle = German", "TimeZone = 'Asia/Tokyo'", "bytea_output = escape", "client_encoding = LATIN1"]
    {
        db.run(&format!("ALTER DATABASE {} SET {setting}", db.name));
    }
    let mut sources = Vec::new();
    let mut keys = Vec::new();
    let mut inserts = String::new();
    let mut deletes = String::new();
    for (number, (column_type, literal, spelling)) in cases.iter().enumerate() {
        db.run(&format!("CREATE TABLE t{number} (name text, id {column_type} PRIMARY KEY)"));
        sources.push(table(&format!("t{number}:{{id:rest}}"), &format!("t{number}")));
        keys.push(format!("t{number}:{spelling}"));
        inserts += &format!("INSERT INTO t{number} VALUES ('here', {literal});");
        deletes += &format!("DELETE FROM t{number};");
    }
    let cache = db.follow(&sources);
    for (sql, value) in [(inserts, "here"), (deletes, "absent")] {
        cache.traces(&db, &sql, &keys.iter().map(|key| (key.as_str(), value)).collect::<Vec<_>>());
    }
}

#[test]
fn a_key_outside_the_replica_identity_flushes_until_the_identity_holds_it() {
    let db = Db::new(
        "CREATE TABLE users (id int PRIMARY KEY, login text NOT NULL UNIQUE, name text);
         INSERT INTO users VALUES (1, 'ann', 'Ann')",
    );
    let source = table("user:{login}", "users");
    let cache = db.follow(std::slice::from_ref(&source));
    cache.traces(&db, "INSERT INTO users VALUES (2, 'bob', 'Bob')", &[("user:bob", "Bob")]);
    cache.flushes(&db, "UPDATE users SET login = 'amy' WHERE id = 1", "user:ann", "absent");
    cache.flushes(&db, "DELETE FROM users WHERE id = 2", "user:bob", "absent");

    let warnings = check(following(&db.url()), &source).unwrap();
    assert!(warnings[0].contains("each change will flush the source"), "{warnings:?}");
    let by_index = "ALTER TABLE users REPLICA IDENTITY USING INDEX users_login_key";
    for (alter, old, new) in [(offered_sql(&warnings[0]), "amy", "eve"), (by_index, "eve", "ida")] {
        let old_key = format!("user:{old}");
        let new_key = format!("user:{new}");
        cache.flushes(&db, alter, &old_key, "Ann");
        assert_eq!(check(following(&db.url()), &source), Ok(vec![]));
        cache.traces(
            &db,
            &format!("UPDATE users SET login = '{new}'"),
            &[(&old_key, "absent"), (&new_key, "Ann")],
        );
    }
}

#[test]
fn a_toasted_key_is_traced_from_the_old_row_and_a_generated_one_is_not_missed() {
    let db = Db::new(
        "CREATE TABLE pages (path text PRIMARY KEY, name text);
         ALTER TABLE pages ALTER path SET STORAGE EXTERNAL;
         INSERT INTO pages VALUES (repeat('p', 2500), 'old');
         CREATE TABLE twins (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED UNIQUE, name text);
         INSERT INTO twins (id, name) VALUES (1, 'old')",
    );
    let cache = db.follow(&[table("page:{path}", "pages"), table("twin:{twice}", "twins")]);
    cache.traces(&db, "UPDATE pages SET name = 'new'", &[(&format!("page:{}", "p".repeat(2500)), "new")]);
    cache.flushes(&db, "UPDATE twins SET id = 2", "twin:2", "absent");
    cache.becomes("twin:4", "old");
    assert_eq!(check(following(&db.url()), &table("twin:{twice}", "twins")).unwrap().len(), 1);
}

#[test]
fn a_huge_row_is_traced_if_its_key_comes_before_the_bulk() {
    let db = Db::new(
        "CREATE TABLE early (id int PRIMARY KEY, name text, bulk text);
         CREATE TABLE late (bulk text, id int PRIMARY KEY, name text)",
    );
    let cache = db.follow(&[table("early:{id}", "early"), table("late:{id}", "late")]);
    let insert =
        |table| format!("INSERT INTO {table} (id, name, bulk) VALUES (1, 'big', repeat('x', 9000000))");
    cache.flushes(&db, &insert("late"), "late:1", "big");
    cache.traces(&db, &insert("early"), &[("early:1", "big")]);
}

#[test]
fn a_query_follows_each_table_that_it_names() {
    let db = Db::new(&format!(
        "{ITEMS} CREATE TABLE notes (id int PRIMARY KEY, item int); ALTER TABLE notes REPLICA IDENTITY FULL;
         CREATE TABLE marks (mark text PRIMARY KEY)"
    ));
    let query =
        "SELECT concat(name, (SELECT max(mark) FROM marks), (SELECT count(*) FROM notes WHERE item = i.id))
                 FROM items i WHERE id = {id}";
    let mut source =
        Definition::new("sum:{id}".parse().unwrap(), Fetch::Query { query: query.into(), keys_query: None });
    source.format = Format::Value;
    let rule = |table, key: &str| Rule::new(table, key.parse().ok());
    source.invalidated_by =
        vec![rule("items", "sum:{id}"), rule("notes", "sum:{item}"), Rule::new("marks", None)];
    let cache = db.follow(std::slice::from_ref(&source));
    cache.traces(&db, "INSERT INTO notes VALUES (1, NULL), (2, 1)", &[("sum:1", "n11")]);
    cache.traces(&db, "UPDATE notes SET item = 2 WHERE id = 2", &[("sum:1", "n10"), ("sum:2", "n21")]);
    cache.flushes(&db, "INSERT INTO marks VALUES ('!')", "sum:3", "n3!0");

    source.invalidated_by = vec![rule("notes", "sum:{thing}")];
    let error = check(following(&db.url()), &source).unwrap_err();
    assert!(error.contains("invalidated-by: the table `notes` has no column `thing`"), "{error}");
}

#[test]
fn cascades_are_followed_like_any_change() {
    let db = Db::new(&format!(
        "{ITEMS} CREATE TABLE parts (item int REFERENCES items ON DELETE CASCADE ON UPDATE CASCADE, n int, name text,
                                     PRIMARY KEY (n, item));
         INSERT INTO parts VALUES (1, 5, 'a'), (2, 5, 'b')"
    ));
    let cache = db.follow(&[table("part:{item}:{n}", "parts")]);
    cache.traces(&db, "UPDATE items SET id = 9 WHERE id = 1", &[("part:1:5", "absent"), ("part:9:5", "a")]);
    cache.traces(&db, "DELETE FROM items WHERE id = 2", &[("part:2:5", "absent")]);
    cache.flushes(&db, "TRUNCATE items CASCADE", "part:9:5", "absent");
}

#[test]
fn only_what_commits_invalidates() {
    let db = Db::new(ITEMS);
    let cache = db.follow_items();
    let spoil = "UPDATE items SET name = 'never' WHERE id = 2";
    db.run(&format!("BEGIN; {spoil}; ROLLBACK"));
    db.run(&format!("BEGIN; {spoil}; PREPARE TRANSACTION 'undone'"));
    db.run("ROLLBACK PREPARED 'undone'");
    let partly = format!(
        "BEGIN; SAVEPOINT a; {spoil}; ROLLBACK TO a; UPDATE items SET name = 'kept' WHERE id = 1; COMMIT"
    );
    cache.traces(&db, &partly, &[("item:1", "kept")]);
    db.run("BEGIN; UPDATE items SET name = 'late' WHERE id = 3; PREPARE TRANSACTION 'kept'");
    cache.traces(&db, "COMMIT PREPARED 'kept'", &[("item:3", "late")]);
    assert!(cache.is_held("item:2"));
    assert_eq!(cache.stream("item").keys_changed, 2);
}

#[test]
fn a_million_rows_are_one_flush_and_do_not_lose_the_stream() {
    let server = start_server();
    let db = Db::on(
        &server,
        "",
        &format!("{ITEMS} CREATE TABLE bulk (id int); ALTER TABLE bulk REPLICA IDENTITY FULL"),
    );
    let query = Fetch::Query { query: "SELECT count(*) FROM bulk WHERE id = {id}".into(), keys_query: None };
    let mut source = Definition::new("bulk:{id}".parse().unwrap(), query);
    source.format = Format::Value;
    source.invalidated_by = vec![Rule::new("bulk", Some(source.key.clone()))];
    let cache = db.follow(&[items(), source]);
    cache.hold(&["bulk:1000000", "item:1", "item:2"]);
    db.run(
        "INSERT INTO bulk SELECT generate_series(1, 1000000); UPDATE items SET name = 'last' WHERE id = 1",
    );
    eventually_within(Duration::from_secs(300), "the last change arrives", || cache.get("item:1") == "last");
    cache.becomes("bulk:1000000", "1");
    let stream = cache.stream("bulk");
    assert_eq!((stream.keys_changed, stream.flushes, stream.losses), (0, 1, 0), "{:?}", stream.down);
    assert!(cache.is_held("item:2"));
}

#[test]
fn a_column_that_is_not_served_cannot_end_the_stream() {
    for (encoding, key_type, key, column_type, value) in [
        ("UTF8", "text", "é", "aclitem[]", "ARRAY['app=r/app'::aclitem]"),
        ("SQL_ASCII", "text", "é", "text", r"convert_from('\xe9', 'SQL_ASCII')"),
        ("WIN1252", "text", "€", "text", r"convert_from('\x81', 'WIN1252')"),
        ("EUC_JP", "int", "7", "text", r"convert_from('\xf5a1', 'EUC_JP')"),
    ] {
        let schema = format!(
            "CREATE TABLE items (id {key_type} PRIMARY KEY, name text, legacy {column_type});
             INSERT INTO items VALUES ('{key}', 'old')"
        );
        let db = Db::on(&SHARED, &format!("TEMPLATE template0 LOCALE 'C' ENCODING {encoding}"), &schema);
        let cache = db.follow(&[items()]);
        let update = format!("UPDATE items SET name = 'new', legacy = {value}");
        cache.traces(&db, &update, &[(&format!("item:{key}"), "new")]);
    }
}
