//! A query's keys get from a shared statement what each gets from its own.

use tidewall_connect::{Definition, Format};
use tidewall_shield::Loaded;
use tidewall_testkit::Engine;
use tidewall_testkit::queries::Sample;

use crate::rig::*;

suite!(mysql: MySql, postgres: Postgres, pooled: Pooled => [
    each_shape_of_query_gives_the_same_bytes,
    text_keys_are_matched_by_the_databases_rules,
    a_key_that_fails_does_so_alone,
    a_changed_schema_is_noticed_by_a_batch,
    what_may_act_differently_for_each_key_is_not_batched,
]);
suite!(on_mysql: MySql, on_postgres: Postgres => [random_queries_give_the_same_bytes]);

fn keys(parts: impl IntoIterator<Item: ToString>) -> Vec<String> {
    parts.into_iter().map(|part| format!("k:{}", part.to_string())).collect()
}

fn rows(key: &str, sql: &str) -> Definition {
    query(key, sql).format(Format::JsonRows)
}

/// Loads the keys alone, and twice in batches, since a statement may make way for another. Gives the answers, and
/// the limit that the source ends with or why it has none.
#[track_caller]
fn compare(db: &Db, definition: Definition, keys: &[String]) -> (Vec<Loaded>, Result<usize, String>) {
    let title = format!("{:?}", definition.fetch);
    let source = db.source(definition);
    let alone = keys.iter().map(|key| source.try_get(key, PATIENCE)).collect::<Result<Vec<_>, _>>();
    // MariaDB refuses a few of the random queries.
    let alone = match alone {
        Ok(answers) => answers,
        Err(error) => return (Vec::new(), Err(format!("it fails alone: {error}"))),
    };
    for _ in 0..2 {
        let size = source.loader.batch_limit().max(2);
        let together: Vec<_> = keys.chunks(size).flat_map(|batch| source.load(batch)).collect();
        for ((key, together), alone) in keys.iter().zip(&together).zip(&alone) {
            assert_eq!(together, alone, "{key} of {title}");
        }
    }
    (alone, source.loader.unbatched_because().map_or(Ok(source.loader.batch_limit()), Err))
}

#[track_caller]
fn assert_batched(db: &Db, definition: Definition, keys: &[String]) -> Vec<Loaded> {
    let title = format!("{:?}", definition.fetch);
    let (answers, limit) = compare(db, definition, keys);
    assert!(matches!(limit, Ok(2..)), "{limit:?}: {title}");
    answers
}

fn unbatched_because(db: &Db, definition: &Definition) -> Option<String> {
    RUNTIME.block_on(connector(&db.url(), 1).inspect(definition)).unwrap().unbatched_because
}

/// Users 1 to 30, of whom each of the first 20 has 15 orders. Gives what names the tables in some SQL.
fn shop(db: &Db) -> impl Fn(&str) -> String + use<> {
    let users = db.items(30);
    let orders: Vec<_> = (1..=300)
        .map(|id| format!("({id}, {}, {}, '{}', {id}.5)", id % 20 + 1, id % 7, ["b", "A", "a"][id % 3]))
        .collect();
    let orders = db.table(
        "id INT PRIMARY KEY, user_id INT, size INT, state VARCHAR(9), price DECIMAL(9, 2)",
        &orders.join(","),
    );
    db.sql(&format!("CREATE INDEX {orders}_user ON {orders} (user_id)"));
    move |sql| sql.replace("$users", &users).replace("$orders", &orders)
}

fn each_shape_of_query_gives_the_same_bytes(kind: Kind) {
    let db = Db::shared(kind);
    let sql = shop(&db);
    let ids = keys(
        ["3", "007", "x", "-1", "3"].map(String::from).into_iter().chain((1..=32).map(|id| id.to_string())),
    );
    for shape in [
        "SELECT o.id, u.name FROM $orders o JOIN $users u ON u.id = o.user_id WHERE o.user_id = {id} ORDER BY o.id DESC",
        "SELECT u.name, o.price FROM $users u LEFT JOIN $orders o ON o.user_id = u.id WHERE {id} = u.id ORDER BY o.size, o.id",
        "SELECT id AS size, size AS id FROM $orders WHERE size BETWEEN 1 AND 5 AND user_id = {id} ORDER BY size",
        "SELECT id FROM $orders WHERE user_id = {id} AND size = 1 OR id = 1 ORDER BY 1",
        "SELECT * FROM $orders WHERE user_id = {id} ORDER BY id DESC LIMIT 3 OFFSET 2",
        "SELECT id, state FROM $orders WHERE user_id = {id} ORDER BY size",
        "SELECT id, state FROM $orders WHERE user_id = {id} ORDER BY state",
        "SELECT id, state FROM $orders WHERE user_id = {id}",
        "SELECT count(*) AS n, sum(price) AS total, avg(size) AS mean FROM $orders WHERE user_id = {id}",
        "SELECT size, count(*) AS n FROM $orders WHERE user_id = {id} GROUP BY size HAVING count(*) > 2 ORDER BY 1",
        "SELECT DISTINCT size FROM $orders WHERE user_id = {id} ORDER BY size DESC",
        "SELECT id, rank() OVER (ORDER BY size) AS place FROM $orders WHERE user_id = {id} ORDER BY id",
        "SELECT id FROM $orders WHERE user_id = {id} OR id = {id} ORDER BY id",
        "SELECT name, (SELECT max(price) FROM $orders WHERE user_id = {id}) AS most FROM $users WHERE id = {id}",
        "SELECT name FROM $users WHERE id IN (SELECT size FROM $orders WHERE user_id = {id} AND id < 50) ORDER BY id",
        "SELECT id FROM $orders WHERE user_id = {id} UNION SELECT id FROM $users WHERE id = {id} ORDER BY 1 DESC",
        "SELECT name FROM $users WHERE id = {id} AND now() > '2000-01-01'",
    ] {
        let answers = assert_batched(&db, rows("k:{id}", &sql(shape)), &ids);
        assert!(answers[1] == Loaded::Absent && answers[0] != found("[]"), "{shape}");
    }
    let pages = keys((1..=22).flat_map(|id| [0, 4, 99].map(|skip| format!("{id}:{skip}"))));
    let page = sql("SELECT id FROM $orders WHERE user_id = {id} ORDER BY id LIMIT 4 OFFSET {skip}");
    assert_batched(&db, rows("k:{id}:{skip}", &page), &pages);

    // Users have one such order, several or none.
    let one = sql("SELECT NULLIF(size, 1) AS size FROM $orders WHERE user_id = {id} AND id < 25");
    for format in [Format::Json, Format::Value, Format::Hash] {
        let answers = assert_batched(&db, query("k:{id}", &one).format(format), &keys(1..=25));
        assert_failed(&answers[1], "several rows");
        assert!(matches!((&answers[0], &answers[24]), (Loaded::Found(_), Loaded::Absent)));
    }
}

fn text_keys_are_matched_by_the_databases_rules(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.table(
        "id INT, word VARCHAR(20), code CHAR(4), day DATE",
        r#"(1, 'bob', 'ab', '2024-02-29'), (2, 'Bob', 'AB', '2024-03-01'), (3, 'böb', 'NULL', NULL), (4, 'a"b,{c}', '', NULL)"#,
    );
    let words = keys([
        "bob",
        "BOB",
        "Bob",
        "bob ",
        "böb",
        "NULL",
        r#"a"b,{c}"#,
        "\\",
        "'",
        "缓存",
        "ab",
        "ab  ",
        "\0",
    ]);
    for condition in ["word = {w}", "code = {w}", "lower(word) = lower({w})", "word LIKE {w}", "word > {w}"] {
        let sql = format!("SELECT id FROM {name} WHERE {condition} ORDER BY id");
        assert_batched(&db, rows("k:{w}", &sql), &words);
    }
    let by_day = rows("k:{day}", &format!("SELECT count(*) AS n FROM {name} WHERE day = {{day}}"));
    assert_batched(&db, by_day.clone(), &keys(["2024-02-29", "2024-03-01", "20240229", "1999-01-01"]));
    assert_batched(&db, by_day, &keys(["2024-02-29", "2024-02-30", "2024-03-01"]));
}

fn a_key_that_fails_does_so_alone(kind: Kind) {
    let db = Db::shared(kind);
    let sql = shop(&db)(
        "SELECT (SELECT id FROM $orders WHERE user_id = u.id AND id < 22) AS only_one FROM $users u WHERE id = {id}",
    );
    let answers = assert_batched(&db, query("k:{id}", &sql), &keys([1_i64, 2, 3, 1 << 40, 4]));
    assert_failed(&answers[1], "row");
    assert_eq!(answers[2..], [found(r#"{"only_one":2}"#), Loaded::Absent, found(r#"{"only_one":3}"#)]);
}

fn a_changed_schema_is_noticed_by_a_batch(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.items(3);
    let source = db.source(query("k:{id}", &format!("SELECT * FROM {name} WHERE id = {{id}}")));
    source.get("k:1");
    assert_eq!(source.load(&["k:1", "k:2"])[1], found(r#"{"id":2,"name":"n2"}"#));
    db.sql(&format!("ALTER TABLE {name} ADD COLUMN size INT"));
    assert_eq!(source.load(&["k:1", "k:2"])[1], found(r#"{"id":2,"name":"n2","size":null}"#));
    let change = db.dialect("MODIFY id VARCHAR(9)", "ALTER id TYPE VARCHAR(9)", "");
    db.sql(&format!("ALTER TABLE {name} {change}; UPDATE {name} SET id = '02' WHERE name = 'n2'"));
    assert_eq!(
        source.load(&["k:1", "k:2"]),
        [found(r#"{"id":"1","name":"n1","size":null}"#), Loaded::Absent]
    );
}

fn what_may_act_differently_for_each_key_is_not_batched(kind: Kind) {
    let db = Db::shared(kind);
    let name = db.items(3);
    let random = db.dialect("rand", "random", "");
    db.sql(&format!("CREATE VIEW {name}_v AS SELECT id, {random}() * 0 AS zero FROM {name}"));
    let plain = format!("SELECT name FROM {name} WHERE id = {{id}}");
    assert_eq!(unbatched_because(&db, &query("k:{id}", &plain)), None);
    for (key, sql, reason) in [
        ("k:{id}", format!("{plain} AND {random}() < 2"), random),
        ("k:{id}", format!("{plain} AND {}", db.stall("0")), "sleep"),
        ("k:{id}", format!("SELECT zero FROM {name}_v WHERE id = {{id}}"), "in the view"),
        ("k:{id}", format!("{plain} FOR UPDATE"), "locks rows"),
        ("k:{id}{{{other}", plain.clone(), "does not use {other}"),
    ] {
        let definition = query(key, &sql);
        let checked = unbatched_because(&db, &definition).unwrap();
        assert!(checked.to_lowercase().contains(reason), "{checked}");
        let suffix = if key == "k:{id}" { "" } else { "{x" };
        assert_eq!(
            compare(&db, definition, &keys((1..=4).map(|id| format!("{id}{suffix}")))).1,
            Err(checked)
        );
    }
}

fn random_queries_give_the_same_bytes(kind: Kind) {
    let db = Db::shared(kind);
    let mut limits = Vec::new();
    for seed in 1..=3 {
        let sample =
            Sample::generate(db.dialect(Engine::MariaDb, Engine::Postgres, Engine::Postgres), seed, 30);
        db.sql(&sample.statements.join(";\n"));
        for query in sample.queries {
            let (_, limit) = compare(&db, rows(&query.pattern, &query.sql), &query.keys);
            // A trial that catches a difference hides it from the comparison.
            assert!(!format!("{limit:?}").contains("the bytes"), "{limit:?}: {}", query.sql);
            limits.push(limit);
        }
    }
    let batched = limits.iter().filter(|limit| limit.is_ok()).count();
    println!("{batched} of {} are batched: {limits:?}", limits.len());
    assert!(batched * 2 > limits.len(), "{limits:?}");
}

#[test]
fn mysql_uses_one_list_only_while_order_by_decides_the_order() {
    let db = Db::shared(Kind::MySql);
    let sql = shop(&db);
    let limit = |tail: &str| {
        let sql = sql(&format!(
            "SELECT o.id, u.name FROM $orders o JOIN $users u ON u.id = o.size WHERE o.user_id = {{id}} {tail}"
        ));
        compare(&db, rows("k:{id}", &sql), &keys(1..=30)).1.unwrap()
    };
    for tail in ["ORDER BY o.id", "ORDER BY name, 1 DESC", "ORDER BY o.price", "AND o.id <= 20"] {
        assert!(limit(tail) > 40, "{tail}");
    }
    for tail in ["", "ORDER BY o.size", "ORDER BY name", "ORDER BY o.id LIMIT 2"] {
        assert!(limit(tail) <= 40, "{tail}");
    }
}

#[test]
fn no_type_of_mysql_changes_in_a_batch() {
    let db = Db::shared(Kind::MySql);
    let row = |id| {
        format!(
            "({id}, 18446744073709551615, 1.2345678, 1.25, 0.1e0 + 0.2e0, 1.5, 2.25, 7, 257, 2024, 'b', 'a,b', 'x ', 'y ', X'ff00',
              '2024-02-29', '2024-02-29 01:02:03.000400', '2024-02-29 01:02:03.5', '-838:00:01.25', '{{\"a\": 1.50}}', 'é')"
        )
    };
    let name = db.table(
        "id INT PRIMARY KEY, big BIGINT UNSIGNED, single FLOAT, rounded FLOAT(7, 2), wide DOUBLE, price DECIMAL(9, 1),
         padded DECIMAL(7, 2) ZEROFILL, small INT(5) ZEROFILL, bits BIT(9), year YEAR, choice ENUM('a', 'b'),
         choices SET('a', 'b'), code CHAR(4), word VARCHAR(9), bytes BINARY(4), day DATE, moment DATETIME(6),
         instant TIMESTAMP(3) NULL, span TIME(2), document JSON, latin VARCHAR(9) CHARACTER SET latin1",
        &[row(1), row(2), row(3)].join(","),
    );
    let plain = "big; single; rounded; wide; price; small; bits; year; choice; choices; code; word; bytes; day; moment; instant; \
                 span; document; latin; price * 3; NULL; id > 1; CONCAT(word, id); wide * id";
    let doubtful = "padded; rounded / 3; single * 2; price / 7; id / 3; IF(id = 2, price, 2.125); COALESCE(price, 0.001); \
                    CASE WHEN id = 2 THEN 1 ELSE 0.50 END; GREATEST(price, 0.001); IFNULL(NULLIF(id, 2), price); ROUND(wide, 1); \
                    ROUND(price, id); IF(id = 2, day, moment); IF(id = 2, single, id); COALESCE(bits) + 0; MAX(bits) + 0; MAX(single); \
                    AVG(rounded); SUM(price); AVG(price); GROUP_CONCAT(word); JSON_EXTRACT(document, '$.a'); big - id; span + 0; \
                    day + INTERVAL id HOUR; SEC_TO_TIME(id / 3); MAX(instant); b'101'; UNIX_TIMESTAMP(moment); PI(); \
                    (SELECT IF(id = 2, price, 2.125)); choice + 0; MAX(choice); IF(id = 2, small, padded); IF(id = 2, code, bytes)";
    for (expressions, must_be_batched) in [(plain, true), (doubtful, false)] {
        for expression in expressions.split("; ") {
            for tail in ["", "ORDER BY 1 LIMIT 5"] {
                let sql = format!("SELECT {expression} AS v FROM {name} WHERE id = {{id}} {tail}");
                let (_, limit) = compare(&db, rows("k:{id}", &sql), &keys([4, 1, 2, 3]));
                let is_refused = |reason: &String| {
                    !must_be_batched && (reason.contains("`v`") || reason.contains("TIMESTAMP"))
                };
                assert!(limit.as_ref().err().is_none_or(is_refused), "{limit:?}: {sql}");
            }
        }
    }
}

#[test]
fn behind_a_view_or_a_derived_table_a_plain_bit_is_batched_and_a_computed_one_is_never_wrong() {
    let db = Db::shared(Kind::MySql);
    let name = db.table("id INT PRIMARY KEY, bits BIT(9)", "(1, 257), (2, 49), (3, NULL)");
    let columns = format!("id, bits, COALESCE(bits) AS computed FROM {name}");
    db.sql(&format!(
        "CREATE VIEW {name}_merged AS SELECT {columns};
         CREATE ALGORITHM = TEMPTABLE VIEW {name}_stored AS SELECT {columns}"
    ));
    let expected = [found("[]"), found(r#"[{"v":257}]"#), found(r#"[{"v":49}]"#), found(r#"[{"v":null}]"#)];
    let tables = [
        format!("{name}_merged AS t"),
        format!("{name}_stored AS t"),
        format!("(SELECT {columns}) AS t"),
        format!("(SELECT DISTINCT {columns}) AS t"),
        format!("{name} AS other LEFT JOIN {name}_merged AS t ON t.id = other.id"),
    ];
    for table in tables {
        for tail in ["", "ORDER BY 1", "ORDER BY 1 LIMIT 5"] {
            let sql = format!("SELECT t.bits AS v FROM {table} WHERE t.id = {{id}} {tail}");
            assert_eq!(assert_batched(&db, rows("k:{id}", &sql), &keys([4, 1, 2, 3])), expected, "{sql}");
            let sql = sql.replace("t.bits", "t.computed");
            let (answers, limit) = compare(&db, rows("k:{id}", &sql), &keys([4, 1, 2, 3]));
            assert!(
                answers == expected || limit.is_err_and(|reason| reason.contains("computed BIT")),
                "{sql}"
            );
        }
    }
}
