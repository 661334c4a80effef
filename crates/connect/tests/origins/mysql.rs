//! What is particular to MySQL and MariaDB.

use std::collections::BTreeSet;
use std::time::Instant;

use tidewall_connect::Format;
use tidewall_shield::{Listing, Loaded};
use tidewall_testkit::MariaDb;

use crate::rig::*;

#[test]
fn types_keep_their_values() {
    let db = Db::shared(Kind::MySql);
    let own_types = if MariaDb::is_mysql() {
        &[("JSON", "'[1]'", "[1]")][..]
    } else {
        &[
            ("JSON", "'[1]'", r#""[1]""#),
            ("INET6", "'::1'", r#""::1""#),
            ("DATE", "'0000-00-00'", r#""0000-00-00""#),
        ]
    };
    assert_rendered(&db, own_types);
    assert_rendered(
        &db,
        &[
            ("BOOLEAN", "true", "1"),
            ("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615"),
            ("MEDIUMINT", "-5", "-5"),
            ("BIT(10)", "b'1000000001'", "513"),
            ("YEAR", "2024", "2024"),
            ("FLOAT", "0.1", "0.1"),
            ("DOUBLE", "1e100", "1e100"),
            ("DECIMAL(22,2)", "-12345678901234567890.10", r#""-12345678901234567890.10""#),
            ("TEXT", r#"'"🌊"\n'"#, r#""\"🌊\"\n""#),
            ("VARCHAR(9) CHARACTER SET latin1", "'café'", r#""café""#),
            ("VARCHAR(9) COLLATE utf8mb4_bin", "'bin'", r#""bin""#),
            ("ENUM('a','b')", "'b'", r#""b""#),
            ("SET('a','b')", "'b,a'", r#""a,b""#),
            ("VARBINARY(9)", "x'00ff10'", r#""AP8Q""#),
            ("TIME(3)", "'-100:02:03.5'", r#""-100:02:03.5""#),
            ("DATETIME", "'2024-02-29'", r#""2024-02-29T00:00:00""#),
            ("TIMESTAMP(6)", "'2024-02-29 05:30:09.000001'", r#""2024-02-29T00:00:09.000001Z""#),
        ],
    );
}

#[test]
fn each_type_of_key_has_one_spelling() {
    let db = Db::shared(Kind::MySql);
    let uuid = "123e4567-e89b-12d3-a456-426614174000";
    let cases: &[(&str, &str, &[u8], &[&str])] = &[
        ("BIGINT UNSIGNED", "18446744073709551615", b"18446744073709551615", &["-1", "18446744073709551614"]),
        ("TINYINT UNSIGNED", "255", b"255", &["-1", "256"]),
        ("INT(5) ZEROFILL", "7", b"7", &["00007"]),
        ("BIT(8)", "5", b"5", &["05", "261"]),
        ("YEAR", "2007", b"2007", &["7"]),
        (
            "DECIMAL(30,2)",
            "1234567890123456789012.5",
            b"1234567890123456789012.50",
            &["1234567890123456789012.5"],
        ),
        ("VARCHAR(9) CHARACTER SET latin1", "'café?'", "café?".as_bytes(), &["cafe?", "café缓"]),
        ("VARCHAR(9) CHARACTER SET latin1 COLLATE latin1_german2_ci", "'ß'", "ß".as_bytes(), &["ss"]),
        ("VARCHAR(9) CHARACTER SET utf8mb3", "'a?'", b"a?", &["a🌊"]),
        ("VARCHAR(9) CHARACTER SET utf16", "'é'", "é".as_bytes(), &["e"]),
        ("VARCHAR(9) CHARACTER SET gbk", "'用户'", "用户".as_bytes(), &["用"]),
        ("VARCHAR(9) COLLATE utf8mb4_uca1400_ai_ci", "'a '", b"a ", &["a"]),
        ("ENUM('b','1')", "'1'", b"1", &["2", "b"]),
        ("VARBINARY(9)", "x'00ff10'", b"\x00\xff\x10", &["AP8Q"]),
        ("BINARY(3)", "'ab'", b"ab\0", &["ab"]),
        (
            "UUID",
            &format!("'{uuid}'"),
            uuid.as_bytes(),
            &[&uuid.to_uppercase(), "ffffffff-ffff-ffff-0fff-ffffffffffff"],
        ),
        ("INET6", "'::1'", b"::1", &["0::1", "10.0.0.1", "::1/8"]),
        ("DATE", "'2024-02-29'", b"2024-02-29", &["2024-2-29", "20240229", "2023-02-29"]),
        ("DATETIME(3)", "'2024-02-29 01:02:03.5'", b"2024-02-29T01:02:03.5", &["2024-02-29 01:02:03.5"]),
        ("TIMESTAMP", "'2024-02-29 05:30:00'", b"2024-02-29T00:00:00Z", &["9999-01-01T00:00:00Z"]),
    ];
    for (column_type, literal, spelling, others) in cases {
        let is_only_in_mariadb = ["UUID", "INET6", "uca1400"].iter().any(|name| column_type.contains(name));
        if !(is_only_in_mariadb && MariaDb::is_mysql()) {
            assert_spelled(&db, column_type, literal, spelling, others);
        }
    }
}

#[test]
fn a_batch_uses_the_index() {
    let db = Db::private(Kind::MySql);
    db.sql(
        "CREATE TABLE big (id INT PRIMARY KEY, old VARCHAR(9) CHARACTER SET latin1 UNIQUE, raw VARBINARY(9) UNIQUE,
                           code VARCHAR(9) UNIQUE, a INT, b VARCHAR(9), v INT, UNIQUE (a, b));
         INSERT INTO big WITH RECURSIVE s(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM s WHERE i < 223)
         SELECT n, n, n, n, n, n, 1 FROM (SELECT high.i * 224 + low.i + 1 AS n FROM s high, s low) numbers;
         ANALYZE TABLE big",
    );
    let rows_read =
        || ["rnd_next", "next"].map(|how| db.mariadb().status(&format!("Handler_read_{how}"))).iter().sum();
    for (key, width) in [("k:{id}", 1), ("k:{old}", 1), ("k:{raw}", 1), ("k:{code}", 1), ("k:{a}:{b}", 2)] {
        let keys: Vec<_> = (1..=500).map(|n| format!("k{}", format!(":{}", n * 97).repeat(width))).collect();
        let before: u64 = rows_read();
        assert_eq!(db.source(column(key, "big", "v")).load(&keys), vec![found("1"); 500]);
        assert!(rows_read() - before < 2000, "{key}");
    }
}

#[test]
fn a_changed_character_set_heals() {
    let db = Db::shared(Kind::MySql);
    let name = db.table("k VARCHAR(9) CHARACTER SET latin1, v INT", "('é', 1)");
    let by_query = query("k:{k}", &format!("SELECT v FROM {name} WHERE k = {{k}}")).format(Format::Value);
    let sources = [db.source(column("k:{k}", &name, "v")), db.source(by_query)];
    sources.iter().for_each(|source| assert_eq!(source.load(&["k:é", "k:缓"]), [found("1"), Loaded::Absent]));
    db.sql(&format!(
        "ALTER TABLE {name} CONVERT TO CHARACTER SET utf8mb4; INSERT INTO {name} VALUES ('缓', 2)"
    ));
    sources.iter().for_each(|source| assert_eq!(source.get("k:缓"), found("2")));
}

#[test]
fn the_server_stops_a_query_when_kill_cannot_connect() {
    let db = Db::shared(Kind::MySql);
    db.sql(
        "CREATE USER lone@localhost IDENTIFIED BY 'p@ss' WITH MAX_USER_CONNECTIONS 1;
         GRANT SELECT ON test.* TO lone@localhost",
    );
    let source =
        Source::new(&db.url().replace("root", "lone:p%40ss"), query("k:{s}", "SELECT SLEEP({s}) AS lonely"));
    assert_eq!(source.json("k:0")["lonely"], 0);
    let start = Instant::now();
    source.try_get("k:60", ROOMY).unwrap_err();
    assert!(start.elapsed() < ROOMY * 5, "the loader gave up waiting for the query to stop");
    assert_eq!(db.mariadb().running("lonely"), 0);
}

#[test]
fn check_names_a_column_that_cannot_be_rendered_or_spelled() {
    let db = Db::shared(Kind::MySql);
    let name = db.table("id INT PRIMARY KEY, place POINT, ratio DOUBLE", "(1, NULL, 0.5)");
    assert!(db.check(table("k:{id}", &name)).unwrap_err().problem.contains("`place` is of type geometry"));
    assert!(
        db.check(column("k:{place}", &name, "id")).unwrap_err().problem.contains("`place` is of type point")
    );
    assert_eq!(db.check(column("k:{id}", &name, "ratio")), Ok(Vec::new()));
}

#[test]
fn a_computed_bit_is_refused_until_it_is_made_a_number() {
    let db = Db::shared(Kind::MySql);
    let name = db.table("id INT PRIMARY KEY, bits BIT(9)", "(1, 257)");
    let of = |value: &str| {
        query("k:{id:int}", &format!("SELECT {value} AS v FROM {name} WHERE id = {{id}}"))
            .format(Format::Value)
    };
    for value in ["MAX(bits)", "COALESCE(bits)"] {
        assert!(db.check(of(value)).unwrap_err().problem.contains("`v` is of type computed BIT"), "{value}");
    }
    let derived =
        format!("SELECT v FROM (SELECT id, COALESCE(bits) AS v FROM {name}) AS d WHERE id = {{id}}");
    assert!(db.check(query("k:{id:int}", &derived)).unwrap_err().problem.contains("computed BIT"));
    for value in ["bits", "MAX(bits) + 0", "COALESCE(bits) + 0"] {
        assert_eq!(db.source(of(value)).get("k:1"), found("257"), "{value}");
    }
}

#[test]
fn timestamps_are_in_utc_while_the_servers_clocks_go_back() {
    let db = Db::private(Kind::MySql);
    db.mariadb().use_daylight_saving();
    // One a minute, from 2024-11-03T04:00:00Z. Both 05:30 and 06:30 are 01:30 on the server's clock.
    let start = MariaDb::CLOCK_CHANGES[1] - 7200;
    let rows: Vec<_> =
        (0..5000).map(|minute| format!("({minute}, FROM_UNIXTIME({}))", start + minute * 60)).collect();
    db.sql(&format!(
        "SET time_zone = '+00:00'; CREATE TABLE t (id INT PRIMARY KEY, seen TIMESTAMP NULL UNIQUE);
         INSERT INTO t VALUES {}; ANALYZE TABLE t",
        rows.join(",")
    ));
    let first = "2024-11-03T05:30:00Z";
    let second = "2024-11-03T06:30:00Z";
    assert_eq!(
        db.source(column("k:{id}", "t", "seen")).load(&["k:90", "k:150"]),
        [found(first), found(second)]
    );
    let rows = |sql| db.source(query("k:{id}", sql).format(Format::JsonRows)).get("k:150");
    let both = found(format!(r#"[{{"seen":"{second}"}},{{"seen":"{first}"}}]"#));
    for sql in [
        "SELECT seen FROM t WHERE id IN (90, {id}) ORDER BY id DESC",
        "SELECT seen FROM t WHERE id IN (90, {id}) ORDER BY id DESC LIMIT 5",
        "SELECT seen FROM t WHERE id IN (90, {id}) ORDER BY id DESC LOCK IN SHARE MODE",
        "SELECT a.seen FROM t a JOIN t b USING (id) WHERE a.id IN (90, {id}) ORDER BY a.id DESC",
    ] {
        assert_eq!(rows(sql), both, "{sql}");
    }
    // MySQL itself passes these through local time.
    db.sql("CREATE VIEW v AS SELECT * FROM t; CREATE ALGORITHM = TEMPTABLE VIEW copied AS SELECT * FROM t");
    for sql in [
        "SELECT seen FROM v WHERE id IN (90, {id}) ORDER BY id DESC",
        "SELECT /*+ NO_ICP(t) */ seen FROM copied WHERE id IN (90, {id}) ORDER BY id DESC",
        "SELECT COALESCE(seen, seen) AS seen FROM t WHERE id IN (90, {id}) ORDER BY id DESC",
        "SELECT (SELECT seen FROM t WHERE id = a.id) AS seen FROM t a WHERE id IN (90, {id}) ORDER BY id DESC",
        "WITH few AS (SELECT * FROM t WHERE id IN (90, {id})) SELECT seen FROM few ORDER BY id DESC",
        "SELECT seen FROM t WHERE id = 90 UNION ALL SELECT seen FROM t WHERE id = {id} ORDER BY seen DESC",
        "SELECT max(seen) AS seen FROM t WHERE id IN (90, {id}) GROUP BY id ORDER BY id DESC",
    ] {
        assert_eq!(rows(sql), both, "{sql}");
    }
    for view in ["v", "copied"] {
        let by_id = db.source(column("k:{id}", view, "seen")).load(&["k:150", "k:0", "k:90"]);
        assert_eq!(by_id, [second, "2024-11-03T04:00:00Z", first].map(found), "{view}");
        let by_time = db.source(column("k:{seen:rest}", view, "id"));
        assert_eq!([second, first].map(|time| by_time.get(format!("k:{time}"))), ["150", "90"].map(found));
        assert_eq!(BTreeSet::from_iter(by_time.list(Listing::All)).len(), 5000);
    }
    // Where MySQL leaves no way to tell the two apart, the key fails.
    let is_right_or_refused = |answer: Loaded, right: &str| match answer {
        Loaded::Failed(cause) if MariaDb::is_mysql() => {
            assert!(cause.contains("hour that repeats"), "{cause}")
        }
        answer => assert_eq!(answer, found(right)),
    };
    let with_hour = rows("SELECT seen, HOUR(seen) AS hour FROM v WHERE id = {id}");
    is_right_or_refused(with_hour, &format!(r#"[{{"seen":"{second}","hour":1}}]"#));
    let compared = db.source(query("k:{t:rest}", "SELECT id FROM v WHERE seen = {t}").format(Format::Value));
    is_right_or_refused(compared.get(format!("k:{second}")), "150");
    assert_eq!(compared.get("k:2024-11-03T07:00:00Z"), found("180"));
    // Each name stands for the other's column.
    let swapped = "SELECT a FROM (SELECT x.seen AS a, y.seen AS seen FROM t x, t y WHERE x.id = {id} + 150 AND y.id = 0) t";
    assert_eq!(rows(swapped), found(r#"[{"a":"2024-11-03T09:00:00Z"}]"#));

    let rows_read =
        || ["rnd_next", "next"].map(|how| db.mariadb().status(&format!("Handler_read_{how}"))).iter().sum();
    let before: u64 = rows_read();
    let keys = [first, second, "2024-11-05T00:00:00Z", "2024-11-03T06:30:01Z", "9999-01-01T00:00:00Z"]
        .map(|time| format!("k:{time}"));
    let expected = [found("90"), found("150"), found("2640"), Loaded::Absent, Loaded::Absent];
    assert_eq!(db.source(column("k:{seen:rest}", "t", "id")).load(&keys), expected);
    assert!(rows_read() - before < 2000);

    for (condition, key, count) in [
        ("seen = {t}", second, "1"),
        ("seen < {t}", first, "90"),
        ("seen <= {t}", second, "151"),
        ("{t} > t.seen", second, "150"),
        ("seen >= {t} AND id < 200", second, "50"),
        ("seen BETWEEN {t} AND {t}", second, "1"),
        ("seen < {t}", "9999-01-01T00:00:00Z", "5000"),
        // Text without a zone means what it means to the application.
        ("seen < {t}", "2024-11-03 00:10:00", "10"),
    ] {
        let definition =
            query("k:{t:rest}", &format!("SELECT count(*) FROM t WHERE {condition}")).format(Format::Value);
        assert_eq!(db.source(definition).get(format!("k:{key}")), found(count), "{condition}");
    }
}

#[test]
fn a_column_that_becomes_a_timestamp_is_rendered_in_utc() {
    let db = Db::shared(Kind::MySql);
    let name = db.table("id INT, seen DATETIME", "(1, '2024-02-29 05:30:00')");
    let by_query =
        query("k:{id}", &format!("SELECT seen FROM {name} WHERE id = {{id}}")).format(Format::Value);
    let sources = [db.source(column("k:{id}", &name, "seen")), db.source(by_query)];
    sources.iter().for_each(|source| assert_eq!(source.get("k:1"), found("2024-02-29T05:30:00")));
    db.sql(&format!("ALTER TABLE {name} MODIFY seen TIMESTAMP NULL"));
    sources.iter().for_each(|source| assert_eq!(source.get("k:1"), found("2024-02-29T00:00:00Z")));
}

#[test]
fn the_gates_listing_distrusts_virtual_columns_and_hidden_views() {
    let db = Db::shared(Kind::MySql);
    let now = if MariaDb::is_mysql() { "'2500-01-01'" } else { "NOW()" };
    db.sql(&format!(
        "CREATE TABLE timed (id INT PRIMARY KEY, due DATE, is_due INT AS (due <= {now}) VIRTUAL);
         INSERT INTO timed (id, due) VALUES (1, '2999-01-01'); CREATE VIEW veiled AS SELECT id FROM timed;
         CREATE USER viewer@localhost; GRANT SELECT ON veiled TO viewer@localhost"
    ));
    assert_eq!(db.source(table("k:{id}", "timed").only("is_due")).list(Listing::All), ["k:1"]);
    let as_viewer = Source::new(&db.url().replace("root", "viewer"), table("k:{id}", "veiled"));
    assert!(as_viewer.try_list(Listing::All, 9).unwrap_err().is_incomplete_listing());
}

#[test]
fn text_that_one_column_cannot_hold_is_found_in_another() {
    let db = Db::shared(Kind::MySql);
    let rows = "(1, 'é', 'one'), (2, '?', '缓')";
    let name = db.table("id INT, old VARCHAR(9) CHARACTER SET latin1, new VARCHAR(9)", rows);
    let sql = format!("SELECT id FROM {name} WHERE old = {{x}} OR new = {{x}}");
    let source = db.source(query("k:{x}", &sql).format(Format::Value));
    assert_eq!(source.load(&["k:é", "k:缓", "k:存"]), [found("1"), found("2"), Loaded::Absent]);
}

#[test]
fn a_statement_that_the_server_runs_only_once_is_prepared_for_each_load() {
    let db = Db::shared(Kind::MySql);
    let name = db.table("id INT PRIMARY KEY, a INT, KEY (a)", "(1, 1), (2, 1), (3, 2), (4, 2)");
    let sql = format!(
        "SELECT id FROM (SELECT id FROM (SELECT id, a FROM {name} UNION SELECT id, a FROM {name}) u
                         WHERE EXISTS (SELECT 1 FROM {name} t WHERE t.a = u.a)) d WHERE id = {{id}}"
    );
    let source = db.source(query("k:{id:int}", &sql).format(Format::Value));
    for id in ["1", "2", "3", "4"] {
        assert_eq!(source.get(format!("k:{id}")), found(id));
    }
}

#[test]
fn later_loads_through_a_derived_table_or_a_view_give_the_right_rows() {
    let db = Db::shared(Kind::MySql);
    let link = |id: u32| id * 7 % 41;
    let value = |id: u32| id * 37 % 101;
    let rows = Vec::from_iter((1..=30).map(|id| format!("({id}, {}, {})", link(id), value(id))));
    let name = db.table("id INT PRIMARY KEY, a INT, v INT, KEY (a)", &rows.join(", "));
    let joined = format!(
        "SELECT t.id, t.v + coalesce(d.v, 7) AS v FROM {name} t
         LEFT JOIN (SELECT a, coalesce(v, 5) AS v FROM {name}) d ON d.a = t.id"
    );
    let view = unique("view");
    db.sql(&format!("CREATE VIEW {view} AS {joined}"));
    let summing = |with: &str, from: &str| {
        let rest = "WHERE r.id = {id} AND r.v % 4 <> 0 GROUP BY r.id";
        query("k:{id:int}", &format!("{with} SELECT sum(coalesce(r.v, 7)) FROM {from} r {rest}"))
            .format(Format::Value)
    };
    for definition in [
        summing(&format!("WITH c AS ({joined})"), "c"),
        summing("", &view),
        column("k:{id:int}", &view, "v").only("v % 4 <> 0"),
    ] {
        let source = db.source(definition);
        for id in 1..=30 {
            let sum = value(id) + (1..=30).find(|&other| link(other) == id).map_or(7, value);
            let expected = if sum % 4 == 0 { Loaded::Absent } else { found(sum.to_string()) };
            assert_eq!(source.get(format!("k:{id}")), expected, "row {id}");
        }
    }
}
