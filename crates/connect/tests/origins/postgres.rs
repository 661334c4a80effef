//! What is particular to PostgreSQL.

use tidewall_connect::Format;
use tidewall_shield::{Listing, Loaded};
use tidewall_testkit::{PgBouncer, eventually, free_port};

use crate::rig::*;

#[test]
fn types_keep_their_values() {
    let db = Db::shared(Kind::Pooled);
    db.sql("CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN cents AS NUMERIC(9,2)");
    assert_rendered(
        &db,
        &[
            ("BOOLEAN", "true", "true"),
            ("SMALLINT", "-5", "-5"),
            ("BIGINT", "9007199254740993", "9007199254740993"),
            ("REAL", "0.1", "0.1"),
            ("FLOAT8[]", "'{NaN,-Infinity,1e100}'", r#"["NaN","-Infinity",1e100]"#),
            ("NUMERIC[]", "'{0,0.00,-0.00005,10000,NaN}'", r#"["0","0.00","-0.00005","10000","NaN"]"#),
            ("cents", "1.5", r#""1.50""#),
            ("TEXT", r#"E'"🌊"\n'"#, r#""\"🌊\"\n""#),
            ("CHAR(3)", "'a'", r#""a  ""#),
            ("mood", "'glad'", r#""glad""#),
            ("mood[]", "'{sad,NULL}'", r#"["sad",null]"#),
            ("INT[][]", "'{{1,2},{3,4}}'", "[[1,2],[3,4]]"),
            ("TEXT[]", "'{}'", "[]"),
            ("JSON", "'[1, 2.50]'", "[1, 2.50]"),
            ("JSONB", r#"'{"a":null}'"#, r#"{"a": null}"#),
            ("BYTEA", r"'\x00ff10'", r#""AP8Q""#),
            ("VARBIT", "'101'", r#""101""#),
            ("INET[]", "'{10.0.0.1,::1/64}'", r#"["10.0.0.1","::1/64"]"#),
            ("MACADDR", "'08002b010203'", r#""08:00:2b:01:02:03""#),
            ("DATE[]", "'{1999-12-31,infinity,0044-03-15 BC}'", r#"["1999-12-31","infinity","-0043-03-15"]"#),
            ("TIME", "'24:00'", r#""24:00:00""#),
            ("TIMETZ", "'01:00:00.5+02'", r#""23:00:00.5Z""#),
            ("TIMESTAMP", "'1969-12-31 23:59:59.000001'", r#""1969-12-31T23:59:59.000001""#),
            ("TIMESTAMPTZ", "'2024-02-29 05:30:09'", r#""2024-02-29T00:00:09Z""#),
        ],
    );
}

#[test]
fn numbers_and_intervals_read_as_the_server_prints_them() {
    let db = Db::shared(Kind::Postgres);
    let name = unique("t");
    let printed = db.postgres().sql(&format!(
        "DO $$ BEGIN PERFORM setseed(0.5); END $$; SET intervalstyle = iso_8601;
         CREATE TABLE {name} AS SELECT id,
             round((random() - 0.5)::numeric * 10::numeric ^ (id % 40 - 12), id % 23) AS n,
             make_interval(months => id % 29 - 14, days => id % 3 - 1,
                           secs => (random() - 0.5) * 10 ^ (id % 7) * (id % 5)) AS i
         FROM generate_series(0, 499) id;
         SELECT * FROM {name}"
    ));
    let keys: Vec<_> = printed.iter().map(|row| format!("k:{}", row[0])).collect();
    assert_eq!(keys.len(), 500);
    for (at, field) in [(1, "n"), (2, "i")] {
        let expected: Vec<_> = printed.iter().map(|row| found(&row[at])).collect();
        assert_eq!(db.source(column("k:{id}", &name, field)).load(&keys), expected);
    }
}

#[test]
fn each_type_of_key_has_one_spelling() {
    let db = Db::shared(Kind::Pooled);
    db.sql(
        "CREATE EXTENSION citext; CREATE TYPE \"Size\" AS ENUM ('s', 'm'); CREATE DOMAIN fit AS \"Size\";
         CREATE DOMAIN positive AS INT NOT NULL CHECK (VALUE > 0)",
    );
    let uuid = "123e4567-e89b-12d3-a456-426614174000";
    let cases: &[(&str, &str, &[u8], &[&str])] = &[
        ("positive", "7", b"7", &["-7", "07"]),
        ("NUMERIC(9,2)", "1.5", b"1.50", &["1.5", "01.50", "NaN"]),
        ("BOOLEAN", "true", b"true", &["t", "1", "false"]),
        ("CITEXT", "'Bob'", b"Bob", &["bob"]),
        ("\"Size\"", "'m'", b"m", &["M", "xl", "s"]),
        ("fit", "'m'", b"m", &["xl"]),
        ("BYTEA", r"'\x00ff10'", b"\x00\xff\x10", &[r"\x00ff10"]),
        ("UUID", &format!("'{uuid}'"), uuid.as_bytes(), &[&uuid.to_uppercase(), &uuid.replace('-', "")]),
        ("INET", "'10.0.0.1'", b"10.0.0.1", &["10.0.0.1/32", "::ffff:10.0.0.1"]),
        ("CIDR", "'10.0.0.0/8'", b"10.0.0.0/8", &["10/8", "10.0.0.1/8"]),
        ("DATE", "'2024-02-29'", b"2024-02-29", &["2024-2-29", "today", "2023-02-29", "0000-01-01"]),
        ("TIMESTAMP", "'2024-02-29 01:02:03.5'", b"2024-02-29T01:02:03.5", &["2024-02-29 01:02:03.5"]),
        ("TIMESTAMPTZ", "'2024-02-29 05:30'", b"2024-02-29T00:00:00Z", &["2024-02-29T05:30:00+05:30"]),
    ];
    for (column_type, literal, spelling, others) in cases {
        assert_spelled(&db, column_type, literal, spelling, others);
    }
}

#[test]
fn text_that_a_parameter_cannot_hold_is_absent() {
    let db = Db::shared(Kind::Postgres);
    for (type_name, good) in
        [("uuid", "123e4567-e89b-12d3-a456-426614174000"), ("date", "2024-02-29"), ("jsonb", "1")]
    {
        let source = db.source(query("k:{x}", &format!("SELECT {{x}}::{type_name}")).format(Format::Value));
        assert_eq!(source.load(&[&format!("k:{good}"), "k:non\nsense"]), [found(good), Loaded::Absent]);
    }
}

#[test]
fn a_character_outside_the_encoding_is_absent() {
    let db = Db::shared(Kind::Postgres);
    for encoding in ["latin1", "win1252"] {
        db.sql(&format!(
            "CREATE DATABASE {encoding} ENCODING '{encoding}' TEMPLATE template0;\n\\connect {encoding}
             CREATE TABLE t (k TEXT PRIMARY KEY, v TEXT); INSERT INTO t VALUES ('é', 'ü'), ('a', 'b')"
        ));
        let url = format!("postgres://app@127.0.0.1:{}/{encoding}", db.postgres().port());
        let answers = Source::new(&url, column("k:{k}", "t", "v")).load(&["k:缓", "k:é", "k:a", "k:🌊"]);
        assert_eq!(answers, [Loaded::Absent, found("ü"), found("b"), Loaded::Absent]);
    }
}

#[test]
fn a_batch_uses_the_index() {
    let db = Db::shared(Kind::Postgres);
    let name = unique("t");
    db.sql(&format!(
        "CREATE TABLE {name} (id INT PRIMARY KEY, code VARCHAR(9) UNIQUE, fixed CHAR(9) UNIQUE,
                              a INT, b TEXT, v INT, UNIQUE (a, b));
         INSERT INTO {name} SELECT n, n, n, n, n, 1 FROM generate_series(1, 20000) n; ANALYZE {name}"
    ));
    for (key, width) in [("k:{id}", 1), ("k:{code}", 1), ("k:{fixed}", 1), ("k:{a}:{b}", 2)] {
        let keys: Vec<_> = (1..=500).map(|n| format!("k{}", format!(":{}", n * 37).repeat(width))).collect();
        assert_eq!(db.source(column(key, &name, "v")).load(&keys), vec![found("1"); 500]);
    }
    let rows_read =
        format!("SELECT idx_tup_fetch, seq_tup_read FROM pg_stat_user_tables WHERE relname = '{name}'");
    eventually("only indexes were read", || db.postgres().sql(&rows_read) == [["2000", "0"]]);
}

#[test]
fn nothing_stays_behind_on_a_poolers_connection() {
    let db = Db::shared(Kind::Postgres);
    let pooler = PgBouncer::start(db.postgres(), 1);
    let state =
        "SELECT name, setting FROM pg_settings WHERE source = 'session' AND name <> 'application_name';
                 SELECT name FROM pg_prepared_statements; SELECT pg_backend_pid()";
    let before = pooler.sql(state);
    db.sql("CREATE TYPE colour AS ENUM ('red')");
    let definition = table("k:{id}", &db.table("id colour PRIMARY KEY", "('red')"));
    let source = Source::new(&pooler.url(), definition.clone());
    assert_eq!(source.json("k:red")["id"], "red");
    assert_eq!(source.list(Listing::All), ["k:red"]);
    assert_eq!(check(&pooler.url(), definition), Ok(Vec::new()));
    assert_eq!(pooler.sql(state), before);
}

#[test]
fn check_names_a_column_that_cannot_be_rendered() {
    let db = Db::shared(Kind::Postgres);
    let name = db.table("id INT PRIMARY KEY, place POINT", "(1, NULL)");
    for definition in [table("k:{id}", &name), query("k", &format!("SELECT * FROM {name}"))] {
        assert!(db.check(definition).unwrap_err().problem.contains("`place` is of type point"));
    }
}

#[test]
fn check_refuses_missing_privileges_and_hidden_rows() {
    let db = Db::shared(Kind::Postgres);
    let name = db.items(1);
    db.sql("CREATE ROLE reader LOGIN PASSWORD 'p@ss'");
    let url = db.url().replace("app@", "reader:p%40ss@");
    let definitions =
        [table("k:{id}", &name), query("k:{id}", &format!("SELECT * FROM {name} WHERE id = {{id}}"))];
    for (change, expected) in [
        ("SELECT 1".into(), "permission denied"),
        (format!("GRANT SELECT ON {name} TO reader"), ""),
        (format!("ALTER TABLE {name} ENABLE ROW LEVEL SECURITY"), "row-level security"),
        (format!("CREATE POLICY few ON {name} USING (id > 5)"), "row-level security"),
        (format!("CREATE POLICY every ON {name} FOR SELECT TO reader USING (true)"), ""),
        (format!("CREATE POLICY fewer ON {name} AS RESTRICTIVE USING (id > 5)"), "row-level security"),
        ("ALTER ROLE reader BYPASSRLS".into(), ""),
    ] {
        db.sql(&change);
        for definition in definitions.clone() {
            let problem = check(&url, definition).err().map(|error| error.problem).unwrap_or_default();
            assert!(
                problem.contains(expected) && problem.is_empty() == expected.is_empty(),
                "{change}: {problem}"
            );
        }
    }
}

#[test]
fn hosts_are_tried_in_turn_and_a_cancel_finds_the_right_one() {
    let db = Db::shared(Kind::Postgres);
    let url = db.url().replace('@', &format!("@127.0.0.1:{},", free_port()));
    let source = Source::new(&url, query("k:{s}", "SELECT pg_sleep({s}) AS second_host"));
    assert!(source.json("k:0")["second_host"].is_null());
    source.try_get("k:60", ROOMY).unwrap_err();
    assert_eq!(db.postgres().running("second_host"), 0);
}

#[test]
fn check_warns_of_a_nondeterministic_collation() {
    let db = Db::shared(Kind::Postgres);
    db.sql("CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)");
    let name = db.table("exact TEXT, loose TEXT COLLATE caseless", "('a', 'a')");
    let warnings =
        |test| db.check(query("k:{x}", &format!("SELECT 1 FROM {name} WHERE {test}"))).unwrap().len();
    assert_eq!([warnings("exact = {x}"), warnings("loose = {x}")], [0, 1]);
}

#[test]
fn an_error_in_a_rows_data_is_never_absence() {
    let db = Db::shared(Kind::Postgres);
    let rows = r#"(1, '{"price": "$5",}'), (2, 'unnamed portal parameter $1'), (3, '{"a": 1}')"#;
    let name = db.table("id INT PRIMARY KEY, body TEXT", rows);
    let by_query = query("k:{id}", &format!("SELECT body::jsonb FROM {name} WHERE id = {{id}}"));
    // With this setting, every error's context lists the parameters.
    for options in ["", "?options=-clog_parameter_max_length_on_error%3D99"] {
        for definition in [by_query.clone(), table("k:{id}", &name).only("body::jsonb IS NOT NULL")] {
            let answers = Source::new(&(db.url() + options), definition).load(&["k:1", "k:2", "k:3"]);
            answers[..2].iter().for_each(|answer| assert_failed(answer, "json"));
            assert!(matches!(answers[2], Loaded::Found(_)));
        }
    }
}

#[test]
fn row_security_is_refused_wherever_it_hides_rows() {
    let db = Db::shared(Kind::Postgres);
    db.sql(
        "CREATE ROLE keeper; CREATE ROLE visitor LOGIN PASSWORD 'p';
         CREATE TABLE notes (id INT PRIMARY KEY); INSERT INTO notes VALUES (1); CREATE TABLE plain AS TABLE notes;
         CREATE VIEW owners AS TABLE notes; CREATE VIEW keepers AS TABLE notes; ALTER VIEW keepers OWNER TO keeper;
         CREATE VIEW nested AS TABLE keepers;
         CREATE FUNCTION note_count() RETURNS BIGINT LANGUAGE sql AS 'SELECT count(*) FROM notes';
         CREATE VIEW counted AS SELECT 1 AS id WHERE note_count() > 0;
         GRANT SELECT ON notes, plain, owners, keepers, nested, counted TO keeper, visitor",
    );
    let url = db.url().replace("app@", "visitor:p@");
    let from = |tables: &str| query("k:{id}", &format!("SELECT 1 FROM {tables} WHERE p.id = {{id}}"));
    let mut definitions = vec![
        table("k:{id}", "notes"),
        table("k:{id}", "keepers"),
        table("k:{id}", "nested"),
        table("k:{id}", "counted"),
        table("k:{id}", "plain").only("id IN (SELECT id FROM notes)"),
        from("nested p"),
        from("ONLY notes p"),
        from("(notes p JOIN plain USING (id))"),
        from("plain p JOIN plain q ON true, notes"),
        from("(SELECT 1 AS id) p, notes"),
    ];
    if db.postgres().sql("SELECT current_setting('server_version_num')::int >= 150000") == [["t"]] {
        db.sql("CREATE VIEW invokers WITH (security_invoker = on) AS TABLE notes; GRANT SELECT ON invokers TO visitor");
        definitions.push(table("k:{id}", "invokers"));
    }
    let connector = connector(&url, 2);
    let sources: Vec<_> =
        definitions.iter().map(|definition| Source::on(&connector, definition.clone())).collect();
    let assert_all_found =
        || sources.iter().for_each(|source| assert!(matches!(source.get("k:1"), Loaded::Found(_))));
    assert_all_found();

    db.sql("ALTER TABLE notes ENABLE ROW LEVEL SECURITY");
    for (definition, source) in definitions.iter().zip(&sources) {
        let refusal = check(&url, definition.clone()).expect_err(&format!("{definition:?}"));
        assert!(refusal.problem.contains("row-level security on `notes`"), "{refusal}");
        let failure = source.try_get("k:1", PATIENCE).expect_err(&format!("{definition:?}"));
        assert!(failure.to_string().contains("row-level security"), "{failure}");
    }
    assert!(matches!(Source::new(&url, table("k:{id}", "owners")).get("k:1"), Loaded::Found(_)));

    db.sql("CREATE POLICY every ON notes USING (true)");
    assert_all_found();
    db.sql("ALTER POLICY every ON notes USING (id > 5)");
    sources.iter().for_each(|source| assert!(source.try_get("k:1", PATIENCE).is_err()));
}

#[test]
fn row_security_behind_dynamic_sql_fails_the_load_through_a_pooler_too() {
    let db = Db::private(Kind::Postgres);
    db.sql(
        "CREATE ROLE clerk; CREATE TABLE notes (id INT PRIMARY KEY); INSERT INTO notes VALUES (1);
         CREATE TABLE open (id INT); INSERT INTO open VALUES (1); GRANT SELECT ON notes, open TO clerk;
         ALTER TABLE open ENABLE ROW LEVEL SECURITY; CREATE POLICY every ON open USING (true);
         CREATE FUNCTION ids(name TEXT) RETURNS SETOF INT LANGUAGE plpgsql
           AS $$ BEGIN RETURN QUERY EXECUTE 'SELECT id FROM ' || name; END $$;
         CREATE FUNCTION note_ids() RETURNS SETOF INT LANGUAGE plpgsql
           AS $$ BEGIN RETURN QUERY EXECUTE format('SELECT id FROM %I', 'notes'); END $$;
         CREATE FUNCTION relayed() RETURNS SETOF INT LANGUAGE sql AS $$ SELECT ids('no' || 'tes') $$;
         CREATE FUNCTION joined() RETURNS SETOF INT LANGUAGE sql STABLE AS 'SELECT id FROM (SELECT) one, notes';
         CREATE VIEW shown AS SELECT relayed() AS id",
    );
    // The pooler has one user, so its sessions take on the role.
    db.sql("GRANT SELECT ON shown TO clerk; ALTER ROLE app SET role = clerk");
    let from = |rows: &str| query("k:{id}", &format!("SELECT 1 FROM {rows} WHERE id = {{id}}"));
    let definitions = [
        from("ids('notes') id"),
        from("note_ids() id"),
        from("relayed() id"),
        from("joined() id"),
        table("k:{id}", "shown"),
    ];
    let pooler = PgBouncer::start(db.postgres(), 1);
    let connector = connector(&pooler.url(), 1);
    let sources = definitions.clone().map(|definition| Source::on(&connector, definition));
    let assert_all_found =
        || sources.iter().for_each(|source| assert!(matches!(source.get("k:1"), Loaded::Found(_))));
    assert_all_found();

    db.sql("SET ROLE NONE; ALTER TABLE notes ENABLE ROW LEVEL SECURITY");
    for (source, definition) in sources.iter().zip(&definitions) {
        let cause = match source.try_get("k:1", PATIENCE) {
            Ok(Loaded::Failed(cause)) => cause,
            Err(error) => error.to_string(),
            Ok(answer) => panic!("{definition:?}: {answer:?}"),
        };
        assert!(cause.contains("notes") && cause.contains("BYPASSRLS"), "{cause}");
    }
    assert!(sources[4].try_list(Listing::All, 9).is_err());
    assert!(db.check(from("note_ids() id")).unwrap_err().problem.contains("security on `notes`"));
    assert!(db.check(from("open JOIN relayed() id USING (id)")).unwrap_err().problem.contains("dynamic SQL"));
    // Neither the transaction nor the setting was left behind.
    assert!(matches!(Source::on(&connector, table("k:{id}", "open")).get("k:1"), Loaded::Found(_)));

    db.sql("SET ROLE NONE; ALTER ROLE clerk BYPASSRLS");
    assert_all_found();
}

#[test]
fn planning_compiles_no_query() {
    let db = Db::private(Kind::Postgres);
    let name = db.items(1);
    assert!(matches!(db.source(table("k:{id}", &name)).get("k:1"), Loaded::Found(_)));
    // Before version 15 there is no such column, and so no count.
    let compiled = "SELECT count(*), sum(coalesce(to_jsonb(s) ->> 'jit_functions', '0')::int)
                    FROM pg_stat_statements s WHERE query LIKE '%WITH RECURSIVE me%'";
    assert_eq!(db.postgres().sql(compiled), [["1", "0"]]);
}
