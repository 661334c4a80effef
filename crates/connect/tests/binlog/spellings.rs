//! Keys and links that a row does not spell as it holds them.

use tidewall_testkit::MariaDb;

use crate::pages::{Pages, numbered};
use crate::rig::{Db, query, source, verdicts};

#[test]
fn every_spelling_that_a_collation_matches_goes_with_its_row() {
    let db = Db::shared();
    for (collation, condition, stored, spellings) in [
        ("utf8mb4_general_ci", "login = {login}", "René", ["René", "RENE", "rené "]),
        ("utf8mb4_unicode_ci", "login = {login}", "Straße", ["strasse", "STRAßE", "Ｓtrasse"]),
        ("latin1_swedish_ci", "login = {login}", "Müller", ["müller", "MYLLER", "Müller "]),
        ("utf8mb4_bin", "login = {login}", "bob", ["bob", "bob ", "bob  "]),
        ("utf8mb4_bin", "lower(login) = lower({login})", "Émile", ["émile", "ÉMILE", "Émile "]),
    ] {
        db.sql(&format!(
            "DROP TABLE IF EXISTS people; CREATE TABLE people (login VARCHAR(20) COLLATE {collation}, n INT);
             INSERT INTO people VALUES ('{stored}', 1), ('other', 1)"
        ));
        let cache = db.cache(&[query("who:{login}", &format!("SELECT n FROM people WHERE {condition}"))]);
        let pages = Pages::new(cache, spellings.iter().chain(&["other"]).map(|login| format!("who:{login}")));
        pages.traces_exactly("UPDATE people SET n = 2 WHERE login <> 'other'");
    }
}

#[test]
fn a_collation_with_the_rules_of_a_language_flushes_the_source() {
    let db = Db::shared();
    db.sql("CREATE TABLE people (login VARCHAR(20) COLLATE utf8mb4_danish_ci, n INT); INSERT INTO people VALUES ('Å', 1)");
    let who = query("who:{login}", "SELECT n FROM people WHERE login = {login}");
    assert_eq!(verdicts(&db.url(), &who), "people:source");
    Pages::new(db.cache(&[who]), ["who:aa", "who:å"]).traces_exactly("UPDATE people SET n = 2");
}

#[test]
fn a_uuid_in_16_bytes_is_traced_though_the_log_drops_its_last_zeros() {
    let db = Db::shared();
    let ids = ["6ccd780c-3a3a-4026-9564-5b8c65600000", "00000000-0000-0000-0000-000000000000"];
    let other = "11111111-2222-3333-4444-555555555555";
    let mut conversions = vec!["UNHEX(REPLACE(#, '-', ''))"];
    if MariaDb::is_mysql() {
        conversions.extend(["UUID_TO_BIN(#)", "UUID_TO_BIN(#, 1)"]);
    }
    for conversion in conversions {
        let bytes = |text: &str| conversion.replace('#', text);
        let rows = [ids[0], ids[1], other].map(|id| format!("({}, 'old', 1)", bytes(&format!("'{id}'"))));
        db.sql(&format!(
            "DROP TABLE IF EXISTS things; CREATE TABLE things (id BINARY(16) PRIMARY KEY, name TEXT, item INT, KEY (item));
             INSERT INTO things VALUES {}; UPDATE things SET item = 2 WHERE id = {}",
            rows.join(", "),
            bytes(&format!("'{other}'"))
        ));
        let sql = format!(
            "SELECT t.name, i.name AS item FROM things t JOIN items i ON i.id = t.item WHERE t.id = {}",
            bytes("{id}")
        );
        let sources =
            [query("typed:{id:uuid}", &sql), query("text:{id}", &sql), source("row:{id:uuid}", "things")];
        let prefixed = |prefix| [ids[0], ids[1], other].map(|id| format!("{prefix}:{id}"));
        let loose = [ids[0].to_uppercase(), ids[0].replace('-', "")].map(|id| format!("text:{id}"));
        let keys = ["typed", "text", "row"].into_iter().flat_map(prefixed).chain(loose);
        let pages = Pages::new(db.cache(&sources), keys);
        pages.traces_exactly("UPDATE things SET name = 'new' WHERE item = 1");
        pages.traces_exactly("UPDATE items SET name = CONCAT(name, '+') WHERE id = 1");
    }
}

#[test]
fn a_link_of_any_type_finds_the_rows_that_the_join_does() {
    let db = Db::shared();
    for (kind, value, equal, other) in [
        ("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615", "18446744073709551614"),
        ("VARCHAR(9) COLLATE utf8mb4_general_ci", "'René'", "'RENE '", "'Renée'"),
        ("CHAR(9) COLLATE latin1_german2_ci", "'Müller'", "'mueller'", "'muller'"),
        ("VARCHAR(9) CHARSET utf16", "'缓存'", "'缓存'", "'缓'"),
        ("VARCHAR(9)", "''", "''", "'a'"),
        ("BINARY(4)", "X'ff00'", "X'ff000000'", "X'ff01'"),
        ("VARBINARY(4)", "X'ff00'", "X'ff00'", "X'ff'"),
        ("DECIMAL(30, 2)", "100000000000000000001.5", "100000000000000000001.50", "100000000000000000001.4"),
        ("DATE", "'2024-02-29'", "'2024-02-29'", "'2024-03-01'"),
        ("DATE", "'0000-00-00'", "'0000-00-00'", "'2024-00-01'"),
        ("DATETIME(3)", "'2024-02-29 01:02:03.5'", "'2024-02-29 01:02:03.5'", "'2024-02-29 01:02:03'"),
        ("YEAR", "2006", "2006", "1906"),
        ("BIT(9)", "257", "257", "1"),
        ("ENUM('2', '1')", "'1'", "'1'", "'2'"),
    ] {
        db.sql(&format!(
            "DROP TABLE IF EXISTS near, far;
             CREATE TABLE near (id INT PRIMARY KEY, link {kind}, n INT DEFAULT 1, KEY (link, n));
             CREATE TABLE far (id INT PRIMARY KEY, link {kind}, n INT DEFAULT 1, name INT);
             INSERT INTO near (id, link) VALUES (1, {equal}), (2, {other});
             INSERT INTO far (id, link) VALUES (1, {value}), (2, {other})"
        ));
        let join = |prefix, columns| {
            let sql = format!("SELECT far.name FROM near JOIN far USING ({columns}) WHERE near.id = {{id}}");
            query(&format!("{prefix}:{{id:int}}"), &sql)
        };
        let cache = db.cache(&[join("one", "link"), join("two", "link, n")]);
        let pages = Pages::new(cache, numbered("one", 2).chain(numbered("two", 2)));
        pages.traces_exactly(&format!("UPDATE far SET name = 1 WHERE id = 1 /* {kind} */"));
    }
}

#[test]
fn a_link_that_a_lookup_could_misread_flushes_the_source() {
    let db = Db::shared();
    for kind in ["TIME", "TIMESTAMP NULL", "FLOAT(7, 2)"] {
        db.sql(&format!(
            "DROP TABLE IF EXISTS near, far;
             CREATE TABLE near (id INT PRIMARY KEY, link {kind}, KEY (link)); CREATE TABLE far LIKE near"
        ));
        let page =
            query("page:{id:int}", "SELECT far.id FROM near JOIN far USING (link) WHERE near.id = {id}");
        assert_eq!(verdicts(&db.url(), &page), "far:source near:key", "{kind}");
    }
}
