//! Table and query sources, in every database.

use std::thread;
use std::time::Duration;

use serde_json::json;
use tidewall_connect::Format;
use tidewall_shield::{Listing, Loaded};

use crate::rig::*;

suite!(mysql: MySql, postgres: Postgres, pgbouncer: Pooled, sqlite: Sqlite => [
    a_full_batch_answers_each_key_in_order,
    an_integer_has_one_spelling,
    text_matches_exactly_whatever_the_collation,
    several_columns_make_a_key,
    a_condition_hides_rows_from_loads_and_listings,
    the_gates_listing_leaves_out_conditions_that_can_change_unannounced,
    there_is_no_listing_for_the_gate_where_such_a_condition_must_stay,
    now_is_the_applications,
    a_pattern_must_fit_its_columns,
    a_placeholder_may_choose_or_weigh_an_order,
    names_are_quoted,
    formats_differ_on_no_row_null_and_several_rows,
    a_hash_has_a_field_for_each_column_that_is_not_null,
    a_query_takes_only_canonical_integers,
    a_long_key_finds_its_row_or_fails,
    a_query_binds_text_and_leaves_strings_alone,
    an_error_that_a_key_provokes_fails_that_key,
    a_row_that_breaks_the_condition_spares_its_batch,
    endless_rows_are_cut_off,
    listings_come_from_the_sql_given,
    added_renamed_and_dropped_columns_heal,
    a_replaced_table_heals,
    a_query_learns_that_its_column_became_an_integer,
]);

fn a_full_batch_answers_each_key_in_order(kind: Kind) {
    let db = Db::shared(kind);
    let source = db.source(table("k:{id}", &db.items(600)));
    let ids: Vec<_> = (0..source.loader.batch_limit()).map(|n| n * 7919 % 900).collect();
    let expected = ids.iter().map(|id| match id {
        1..=600 => found(format!(r#"{{"id":{id},"name":"n{id}"}}"#)),
        _ => Loaded::Absent,
    });
    assert_eq!(
        source.load(&ids.iter().map(|id| format!("k:{id}")).collect::<Vec<_>>()),
        expected.collect::<Vec<_>>()
    );
}

fn an_integer_has_one_spelling(kind: Kind) {
    let db = Db::shared(kind);
    assert_spelled(
        &db,
        "SMALLINT",
        "7",
        b"7",
        &["007", "7.0", "+7", " 7", "7 ", "7abc", "7e0", "0x7", "65543"],
    );
    assert_spelled(&db, "INT", "0", b"0", &["-0", "abc", "00", "4294967296"]);
    assert_spelled(&db, "BIGINT", "-9223372036854775808", b"-9223372036854775808", &["-9223372036854775809"]);
}

fn text_matches_exactly_whatever_the_collation(kind: Kind) {
    let db = Db::shared(kind);
    let loose = unique("loose");
    if matches!(db, Db::Postgres(..)) {
        db.sql(&format!(
            "CREATE COLLATION {loose} (provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
        ));
    }
    let column_type = format!("VARCHAR(9) COLLATE {}", db.dialect("utf8mb4_unicode_ci", &loose, "NOCASE"));
    assert_spelled(&db, &column_type, "'bob'", b"bob", &["BOB", "bob ", "böb", "bob\0", "b%"]);
    assert_spelled(&db, "VARCHAR(3)", "'007'", b"007", &["7", "0071"]);
    assert_spelled(&db, "CHAR(8)", "'ab'", b"ab", &["ab ", "ab      "]);
}

fn several_columns_make_a_key(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.table(
        "a INT, b VARCHAR(9), v TEXT, PRIMARY KEY (a, b)",
        "(1, 'x', '1x'), (1, 'y', '1y'), (2, 'x', '2x')",
    );
    let source = db.source(column("k:{b}:{a}", &name, "v"));
    assert_eq!(source.get("k:y:1"), found("1y"));
    let mut keys = ["k:x:2", "k:y:1", "k:y:2", "k:X:1", "k:x:z"].map(String::from).to_vec();
    keys.extend((5..500).map(|a| format!("k:x:{a}")));
    let answers = source.load(&keys);
    assert_eq!(answers[..2], [found("2x"), found("1y")]);
    assert_eq!(answers[2..], vec![Loaded::Absent; 498]);
    let mut listed = source.list(Listing::All);
    listed.sort();
    assert_eq!(listed, ["k:x:1", "k:x:2", "k:y:1"]);
}

fn a_condition_hides_rows_from_loads_and_listings(kind: Kind) {
    let db = Db::shared(kind);
    let source = db.source(column("k:{id}", &db.items(5), "name").only("id = 2 OR name = '?' -- {id}"));
    assert_eq!(source.load(&["k:1", "k:2"]), [Loaded::Absent, found("n2")]);
    assert_eq!(source.list(Listing::Warm), ["k:2"]);
    assert_eq!(RUNTIME.block_on(source.loader.count()), Ok(Some(1)));
}

/// Rows 1 to 4, of which the first and third are due, and the first two are public.
fn posts(db: &Db) -> String {
    let rows = "(1, '2000-01-01', 1), (2, '2999-01-01', 1), (3, '2000-01-01', 0), (4, '2999-01-01', 0)";
    db.table("id INT PRIMARY KEY, due DATE, is_public INT", rows)
}

/// Conditions that are true of the rows that are due.
fn due_conditions(db: &Db) -> Vec<String> {
    let function = unique("is_due");
    db.sql(&db.dialect(
        format!("CREATE FUNCTION {function}(due DATE) RETURNS INT DETERMINISTIC RETURN due <= NOW()"),
        format!(
            "CREATE FUNCTION {function}(due DATE) RETURNS BOOL STABLE LANGUAGE sql AS 'SELECT due <= now()'"
        ),
        String::new(),
    ));
    let call = format!("{function}(due)");
    let own = db.dialect(
        [
            "due <= NOW(3)",
            "TO_DAYS(due) < 719528 + UNIX_TIMESTAMP() / 86400",
            &call,
            "due < '2500-01-01' OR @preview",
        ],
        ["due <= now()", "due <= 'today'", &call, "age(due) > '0'"],
        [
            "due <= date('now')",
            "unixepoch(due) < unixepoch()",
            "unixepoch(due) < 0 + strftime('%s')",
            "due < date(\"now\")",
        ],
    );
    own.into_iter().chain(["due BETWEEN '1999-01-01' AND CURRENT_TIMESTAMP"]).map(String::from).collect()
}

fn sorted_list(source: &Source, listing: Listing) -> String {
    let mut keys = source.list(listing);
    keys.sort();
    keys.join(" ")
}

fn the_gates_listing_leaves_out_conditions_that_can_change_unannounced(kind: Kind) {
    let db = Db::shared(kind);
    let name = posts(&db);
    let by_table = |condition: &str| db.source(table("k:{id}", &name).only(condition));
    for due in due_conditions(&db) {
        let condition = format!("is_public BETWEEN 1 AND 2 AND ({due})");
        let keys_query = format!("SELECT id FROM {name} WHERE {condition} ORDER BY id");
        for source in [by_table(&condition), db.source(query("k:{id}", "SELECT {id}").listed_by(&keys_query))]
        {
            assert_eq!(sorted_list(&source, Listing::All), "k:1 k:2", "{due}");
            assert_eq!(sorted_list(&source, Listing::Warm), "k:1", "{due}");
            assert_eq!(RUNTIME.block_on(source.loader.count()), Ok(Some(2)));
        }
    }
    let others = db.items(1);
    for (condition, keys) in [
        ("id = 9 AND is_public = 1 OR due <= CURRENT_DATE", "k:1 k:2 k:3 k:4"),
        ("NOT (is_public = 1 AND due > CURRENT_DATE)", "k:1 k:2 k:3 k:4"),
        ("CASE WHEN id > 0 AND due <= CURRENT_DATE THEN 1 END = 1 AND id < 4", "k:1 k:2 k:3"),
        (&format!("id IN (SELECT id FROM {others}) AND id < 4"), "k:1 k:2 k:3"),
        ("abs(is_public) = 1 AND due < '2500-01-01'", "k:1"),
    ] {
        assert_eq!(sorted_list(&by_table(condition), Listing::All), keys, "{condition}");
    }
}

fn there_is_no_listing_for_the_gate_where_such_a_condition_must_stay(kind: Kind) {
    let db = Db::shared(kind);
    let name = posts(&db);
    let view = |select: String| {
        let view = unique("v");
        db.sql(&format!("CREATE VIEW {view} AS {select}"));
        view
    };
    let listed_by = |sql: String| db.source(query("k:{id}", "SELECT {id}").listed_by(&sql));
    let assert_unlistable = |source: Source, cause: &str| {
        let error = source.try_list(Listing::All, 9).unwrap_err();
        assert!(error.is_incomplete_listing() && error.to_string().contains(cause), "{error}");
        assert!(!source.list(Listing::Warm).is_empty());
    };
    // A view can hold no variable, and PostgreSQL fixes 'today' when the view is made.
    let is_for_views = |due: &String| !due.contains('@') && !due.contains("today") && !due.contains('"');
    for due in due_conditions(&db).into_iter().filter(is_for_views) {
        let inner = view(format!("SELECT id FROM {name} WHERE {due}"));
        let outer = view(format!("SELECT a.id FROM {name} a JOIN {inner} b ON a.id = b.id"));
        assert_unlistable(db.source(table("k:{id}", &outer)), &inner);
    }
    for tail in
        ["WHERE due <= CURRENT_DATE ORDER BY id LIMIT 1", "GROUP BY id HAVING min(due) <= CURRENT_DATE"]
    {
        assert_unlistable(listed_by(format!("SELECT id FROM {name} {tail}")), "CURRENT_DATE");
    }
    let steady = view(format!("SELECT id, abs(id) AS size FROM {name} WHERE is_public = 1"));
    assert_eq!(sorted_list(&db.source(table("k:{id}", &steady)), Listing::All), "k:1 k:2");
    let through_local = listed_by(format!("WITH few AS (SELECT id FROM {steady}) SELECT id FROM few"));
    assert_eq!(sorted_list(&through_local, Listing::All), "k:1 k:2");
}

fn now_is_the_applications(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.table(
        db.dialect("id INT, made DATETIME", "id INT, made TIMESTAMP", "id INT, made TEXT"),
        "(1, CURRENT_TIMESTAMP)",
    );
    let source = db.source(column("k:{id}", &name, "id").only("made <= CURRENT_TIMESTAMP"));
    assert_eq!(source.get("k:1"), found("1"));
}

fn a_pattern_must_fit_its_columns(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.table("id INT, day DATE, hour TIME", "(1, '2024-02-29', '01:00:00')");
    for key in ["k:{id:uuid}", "k:{day:int}", "k:{hour}", "k:{day}-{id}"] {
        // SQLite's columns hold anything.
        let refusal = db.check(table(key, &name)).err().map(|error| error.setting);
        assert_eq!(refusal, db.dialect(Some("key"), Some("key"), None), "{key}");
    }
    assert_eq!(
        db.source(column("k:{id:int}-{day}:{hour:rest}", &name, "id")).get("k:1-2024-02-29:01:00:00"),
        found("1")
    );
}

fn a_placeholder_may_choose_or_weigh_an_order(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.items(9);
    for (key, order, asked, first) in [
        ("k:{sort}", "CASE WHEN {sort} = 'up' THEN id END, id DESC", "k:up", "1"),
        ("k:{sort}", "CASE WHEN {sort} = 'up' THEN id END, id DESC", "k:down", "9"),
        ("k:{n:int}", "abs(id - {n})", "k:4", "4"),
    ] {
        let definition =
            query(key, &format!("SELECT id FROM {name} ORDER BY {order} LIMIT 1")).format(Format::Value);
        assert_eq!(db.source(definition).get(asked), found(first));
    }
}

fn names_are_quoted(kind: Kind) {
    let db = Db::shared(kind);
    let name = format!("{} `a\"b'?", unique("Odd"));
    let quote = |name: &str| {
        let doubled = format!("\"{}\"", name.replace('"', "\"\""));
        db.dialect(format!("`{}`", name.replace('`', "``")), doubled.clone(), doubled)
    };
    db.sql(&format!(
        "CREATE TABLE {} ({} INT, q INT, s INT, {} INT)",
        quote(&name),
        quote("order"),
        quote("a :b\"")
    ));
    db.sql(&format!("INSERT INTO {} VALUES (1, 2, 3, 4)", quote(&name)));
    let source = db.source(table("k:{order}", &format!("{}.{name}", db.dialect("test", "public", "main"))));
    assert_eq!(source.json("k:1"), json!({"order": 1, "q": 2, "s": 3, "a :b\"": 4}));
    assert_eq!(source.list(Listing::All), ["k:1"]);
}

fn formats_differ_on_no_row_null_and_several_rows(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.table("id INT, v INT", "(1, 5), (2, NULL), (3, 6), (3, 6)");
    let by_query = query("k:{id}", &format!("SELECT v FROM {name} WHERE id = {{id}};"));
    for definition in [column("k:{id}", &name, "v"), by_query] {
        let load = |format| db.source(definition.clone().format(format)).load(&["k:1", "k:2", "k:4", "k:3"]);
        let value = load(Format::Value);
        let json = load(Format::Json);
        assert_eq!(value[..3], [found("5"), Loaded::Absent, Loaded::Absent]);
        assert_eq!(json[..3], [found(r#"{"v":5}"#), found(r#"{"v":null}"#), Loaded::Absent]);
        assert_failed(&value[3], "several rows");
        assert_failed(&json[3], "several rows");
        assert_eq!(
            load(Format::JsonRows),
            [r#"[{"v":5}]"#, r#"[{"v":null}]"#, "[]", r#"[{"v":6},{"v":6}]"#].map(found)
        );
    }
}

fn a_long_key_finds_its_row_or_fails(kind: Kind) {
    let db = Db::shared(kind);
    let long = "x".repeat(100_000);
    let columns = format!("id INT, t {}", db.dialect("MEDIUMTEXT", "TEXT", "TEXT"));
    let name = db.table(&columns, &format!("(1, '{long}')"));
    let too_long = format!("k:{}", "x".repeat(2 << 20));
    let by_text = db.source(query("k:{t}", &format!("SELECT id FROM {name} WHERE t = {{t}}")));
    assert_eq!(by_text.get(format!("k:{long}")), found(r#"{"id":1}"#));
    assert_failed(&by_text.get(&too_long), "longer than 1 MiB");
    let by_id = db.source(query("k:{id}", &format!("SELECT id FROM {name} WHERE id = {{id}}")));
    // An integer column of SQLite's can hold text.
    assert_eq!(by_id.get(&too_long) == Loaded::Absent, db.dialect(true, true, false));
}

fn a_hash_has_a_field_for_each_column_that_is_not_null(kind: Kind) {
    let db = Db::shared(kind);
    let rows = "(1, 5, 'a\"b'), (2, NULL, ''), (3, NULL, NULL), (5, 1, 'x'), (5, 1, 'x')";
    let name = db.table("id INT, n INT, t TEXT", rows);
    let by_query = query("k:{id}", &format!("SELECT n, t FROM {name} WHERE id = {{id}}"));
    let source = db.source(by_query.format(Format::Hash));
    let answers = source.load(&["k:1", "k:2", "k:3", "k:4", "k:5"]);
    assert_eq!(answers[..2], [Loaded::hash([("n", "5"), ("t", "a\"b")]), Loaded::hash([("t", "")])]);
    assert_eq!(answers[2..4], [Loaded::hash([("id", "3")]), Loaded::Absent]);
    let by_table = db.source(column("k:{id}", &name, "n").format(Format::Hash));
    assert_eq!(
        by_table.load(&["k:x", "k:3", "k:4", "k:2", "k:3"]),
        [None, Some("3"), None, Some("2"), Some("3")].map(|id| Loaded::hash(id.map(|id| ("id", id))))
    );
    let shadowed = query("k:{n}", &format!("SELECT n FROM {name} WHERE id = {{n}}"));
    assert_failed(&db.source(shadowed.format(Format::Hash)).get("k:3"), "never NULL");
    assert_failed(&answers[4], "several rows");
    assert_eq!(
        db.source(table("k:{id}", &name).format(Format::Hash)).get("k:3"),
        Loaded::hash([("id", "3")])
    );
    assert!(source.loader.gives_hashes() && !db.source(table("k:{id}", &name)).loader.gives_hashes());
}

fn a_query_takes_only_canonical_integers(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.items(9);
    for sql in [
        format!("SELECT name FROM {name} WHERE id = {{n}}"),
        format!("SELECT b.name FROM {name} a JOIN {name} AS b ON a.id = b.id WHERE {{n}} = a.id"),
        format!("WITH c AS (SELECT * FROM {name}) SELECT name FROM c WHERE c.id IN (0, {{n}})"),
        format!("SELECT name FROM {name} WHERE id BETWEEN {{n}} AND {{n}}"),
        format!("SELECT name FROM {name} WHERE id + 0 = {{n}}"),
        format!("SELECT name FROM {name} ORDER BY id LIMIT 1 OFFSET {{n}}"),
    ] {
        let source = db.source(query("k:{n}", &sql).format(Format::Value));
        assert_eq!(source.get("k:7"), found(if sql.contains("OFFSET") { "n8" } else { "n7" }), "{sql}");
        let odd = ["k:007", "k:7.0", "k:+7", "k: 7", "k:7abc", "k:7 OR 1=1", "k:99999999999", "k:\0"];
        assert_eq!(source.load(&odd), vec![Loaded::Absent; odd.len()], "{sql}");
    }
}

fn a_query_binds_text_and_leaves_strings_alone(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.table("id INT, code VARCHAR(20)", "(1, '7'), (2, '007'), (3, 'it''s')");
    let sql = format!("SELECT id, '{{x}}?' AS note /* {{y}} */ FROM {name} WHERE code = {{code}} -- {{z}}");
    let source = db.source(query("k:{code}", &sql));
    assert_eq!(source.json("k:it's"), json!({"id": 3, "note": "{x}?"}));
    assert_eq!(source.json("k:007")["id"], 2);
    assert_eq!(source.load(&[&b"k:' OR ''='"[..], b"k:\xff", b"k:\0"]), vec![Loaded::Absent; 3]);
    assert_eq!(db.source(query("k:{code:int}", &sql)).json("k:7")["id"], 1);
    assert_eq!(db.source(query("k:{a}", "SELECT {a}").format(Format::Value)).get("k:echo"), found("echo"));
    assert_eq!(
        db.source(query("total", &format!("SELECT count(*) AS n FROM {name}"))).json("total"),
        json!({"n": 3})
    );
}

fn an_error_that_a_key_provokes_fails_that_key(kind: Kind) {
    let db = Db::shared(kind);
    db.items(1);
    let cases = db.dialect(
        [("SELECT 'a' REGEXP {x}", "a", "("), ("SELECT exp({x})", "1", "9999")],
        [("SELECT to_tsquery({x})::text", "a", "a b"), ("SELECT 1 / {x}", "1", "0")],
        [("SELECT json({x})", "1", "("), ("SELECT json_extract('1', {x})", "$", "x")],
    );
    for (sql, good, bad) in cases {
        let source = db.source(query("k:{x}", sql).format(Format::Value));
        assert_failed(&source.get(format!("k:{bad}")), "");
        assert!(matches!(source.get(format!("k:{good}")), Loaded::Found(_)), "{sql}");
    }
}

fn a_row_that_breaks_the_condition_spares_its_batch(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.items(9);
    let overflows_at_5 = db.dialect(
        "exp(9999 * (id = 5)) > 0",
        "1 / (id - 5) IS NOT NULL",
        "length(zeroblob(99999999 * (id = 5))) = 0",
    );
    let answers =
        db.source(column("k:{id}", &name, "name").only(overflows_at_5)).load(&["k:1", "k:5", "k:9"]);
    assert_failed(&answers[1], "");
    assert_eq!([&answers[0], &answers[2]], [&found("n1"), &found("n9")]);
}

fn endless_rows_are_cut_off(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.items(1000);
    // MySQL would build a hash join of a billion rows before it gave the first.
    let rows = format!(
        "SELECT /*+ NO_BNL() */ '{}' AS id FROM {name} a, {name} b, {name} c, {name} d",
        "x".repeat(4000)
    );
    assert_failed(&db.source(query("k", &rows).format(Format::JsonRows)).get("k"), "16 MiB");
    assert_failed(&db.source(query("k", &rows)).get("k"), "several rows");
    let source = db.source(query("k:{id}", "SELECT {id}").listed_by(&rows));
    assert_eq!(source.try_list(Listing::All, 3).unwrap().len(), 3);
}

fn listings_come_from_the_sql_given(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.items(5000);
    let unlisted =
        query("k:{name}:{id}", &format!("SELECT id FROM {name} WHERE id = {{id}} AND name = {{name}}"));
    assert!(!db.source(query("k:{id}", "SELECT {id}")).loader.lists(Listing::All));

    let mut definition =
        unlisted.listed_by(&format!("SELECT id, 0 AS extra, nullif(name, 'n1') AS name FROM {name}"));
    definition.warm_query = Some(format!("SELECT name AS a, id AS b FROM {name} ORDER BY id DESC LIMIT 2;"));
    let source = db.source(definition);
    let mut listed = source.list(Listing::All);
    listed.sort_by_key(|key| (key.len(), key.clone()));
    assert_eq!(listed, (2..=5000).map(|id| format!("k:n{id}:{id}")).collect::<Vec<_>>());
    assert_eq!(source.list(Listing::Warm), ["k:n5000:5000", "k:n4999:4999"]);
    assert_eq!(RUNTIME.block_on(source.loader.count()), Ok(Some(5000)));
}

fn added_renamed_and_dropped_columns_heal(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.items(1);
    let by_query = query("k:{id}", &format!("SELECT * FROM {name} WHERE id = {{id}}"));
    let sources = [db.source(table("k:{id}", &name)), db.source(by_query)];
    for (change, expected) in [
        ("ADD COLUMN age INT DEFAULT 3", json!({"id": 1, "name": "n1", "age": 3})),
        ("ADD COLUMN size INT DEFAULT 4", json!({"id": 1, "name": "n1", "age": 3, "size": 4})),
        ("RENAME COLUMN name TO title", json!({"id": 1, "title": "n1", "age": 3, "size": 4})),
        ("DROP COLUMN age", json!({"id": 1, "title": "n1", "size": 4})),
    ] {
        db.sql(&format!("ALTER TABLE {name} {change}"));
        sources.iter().for_each(|source| assert_eq!(source.json("k:1"), expected, "{change}"));
    }
}

fn a_replaced_table_heals(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.items(1);
    let by_query =
        query("k:{id}", &format!("SELECT name FROM {name} WHERE id = {{id}}")).format(Format::Value);
    let sources = [db.source(column("k:{id}", &name, "name")), db.source(by_query)];
    let replace = |id_type, row| {
        db.sql(&format!(
            "DROP TABLE {name}; CREATE TABLE {name} (id {id_type}, name TEXT);
             INSERT INTO {name} VALUES {row}"
        ));
    };
    sources.iter().for_each(|source| assert_eq!(source.get("k:1"), found("n1")));

    replace("BIGINT", "(5000000000, 'wide')");
    sources.iter().for_each(|source| assert_eq!(source.get("k:5000000000"), found("wide")));
    replace("VARCHAR(9)", "('abc', 'text')");
    // A key that the old type refuses sends no query, so only the plan's age brings the news.
    thread::sleep(Duration::from_millis(1100));
    sources.iter().for_each(|source| assert_eq!(source.get("k:abc"), found("text")));

    db.sql(&format!("DROP TABLE {name}"));
    sources
        .iter()
        .for_each(|source| assert!(source.try_get("k:1", PATIENCE).unwrap_err().to_string().contains(&name)));
    db.sql(&format!("CREATE TABLE {name} (id INT, name TEXT); INSERT INTO {name} VALUES (1, 'back')"));
    sources.iter().for_each(|source| assert_eq!(source.get("k:1"), found("back")));
}

fn a_query_learns_that_its_column_became_an_integer(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.table("id VARCHAR(9)", "('07')");
    let source = db.source(query("k:{id}", &format!("SELECT 1 AS one FROM {name} WHERE id = {{id}}")));
    assert_eq!(source.json("k:07")["one"], 1);
    db.sql(&format!("DROP TABLE {name}; CREATE TABLE {name} (id INT); INSERT INTO {name} VALUES (7)"));
    assert_eq!(source.get("k:07"), Loaded::Absent);
    assert_eq!(source.json("k:7")["one"], 1);
}
