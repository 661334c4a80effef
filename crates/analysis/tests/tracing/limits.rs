//! What is refused, and that large input is refused or analysed with bounded work.

use tidewall_analysis::{Dialect, Refusal};

use crate::schema::Schema;
use crate::summary::{BOTH, analysed, schemas};

#[test]
fn what_is_not_understood_is_refused_by_name() {
    use Dialect::*;
    for (dialect, sql, cause) in [
        (MySql, "SELECT FROM WHERE (", "cannot be parsed"),
        (MySql, "SELECT 1; SELECT 2", "cannot be parsed"),
        (MySql, "SELECT nothing FROM users", "`nothing`"),
        (MySql, "SELECT 1 FROM missing", "`missing` cannot be inspected: it does not exist"),
        (MySql, "SELECT 1 FROM broken", "in the view `shop.broken`"),
        (MySql, "SELECT 1 FROM users /*!50000 JOIN bans */", "comment"),
        (MySql, "SELECT @a := id FROM users", ":="),
        (MySql, "WITH Users AS (SELECT 1) SELECT 1 FROM users", "whether `users` is a table"),
        (MySql, "SELECT (SELECT a.id FROM orders A) FROM users a", "differ only in case"),
        (MySql, "SELECT text 'alias' FROM users", "a type or a column"),
        (Postgres, r#"SELECT date "Day" FROM orders"#, "a type or a column"),
        (Postgres, "SELECT interval - 1 FROM orders", "a type or a column"),
        (Postgres, "SELECT xmin FROM users", "`xmin`"),
        (Postgres, "SELECT u.placed FROM users u", "`u.placed`"),
        (Postgres, "SELECT id %%% 1 FROM users", "%%%"),
        (Postgres, "SELECT 1 FROM users TABLESAMPLE SYSTEM (1)", "FROM clause"),
        (Postgres, "WITH gone AS (DELETE FROM bans RETURNING *) SELECT * FROM gone", "writes"),
        (Postgres, "SELECT $4", "`$4`"),
    ] {
        let refusal = Schema::new(dialect).with_view("broken", "SELECT (").analyse(sql).expect_err(sql);
        assert!(refusal.to_string().contains(cause), "{sql}: {refusal}");
    }
}

fn nest(open: &str, inside: &str, close: &str, depth: usize) -> String {
    format!("{}{inside}{}", open.repeat(depth), close.repeat(depth))
}

#[test]
fn huge_and_deep_statements_are_refused_at_a_limit() {
    let doubling: Vec<_> =
        (1..40).map(|n| format!("c{n} AS (SELECT 1 FROM c{0} a, c{0} b)", n - 1)).collect();
    for sql in [
        format!("SELECT '{}'", "x".repeat(1 << 20)),
        format!("SELECT 1{}", "+1".repeat(100_000)),
        format!("SELECT {}", nest("(", "1", ")", 10_000)),
        format!("SELECT {}1", "- ".repeat(10_000)),
        format!("SELECT 1{}", " IS NULL".repeat(20_000)),
        format!("SELECT {}", nest("1 IN ((SELECT ", "1", "), 2)", 40)),
        format!("SELECT 1 FROM users{}", " LEFT JOIN users".repeat(10_000)),
        format!("SELECT 1 FROM users{}", ", users".repeat(1_000)),
        format!("WITH c0 AS (SELECT 1), {} SELECT 1 FROM c39", doubling.join(", ")),
        nest("SELECT *, *, * FROM (", "SELECT * FROM users", ") d", 40),
        "SELECT 1 FROM endless".into(),
    ] {
        for &dialect in BOTH {
            let outcome = Schema::new(dialect).with_view("endless", "SELECT 1 FROM endless").analyse(&sql);
            assert!(matches!(outcome, Err(Refusal::TooLarge { .. })), "{:.60}: {:?}", sql, outcome.err());
        }
    }
}

/// At its depth limit the parser reads the keyword as a name, and so reports a syntax error.
#[test]
fn deep_nesting_without_parentheses_is_refused() {
    for expression in [nest("CASE WHEN 1 THEN ", "1", " END", 5_000), nest("NOT ", "1", "", 10_000)] {
        assert!(schemas(BOTH).iter().all(|schema| schema.analyse(&format!("SELECT {expression}")).is_err()));
    }
}

#[test]
fn statements_within_the_limits_are_analysed() {
    let joins: String =
        (1..61).map(|n| format!(" JOIN users u{n} ON u{n}.id = u{}.invited_by)", n - 1)).collect();
    let choices = " AND (sender = receiver OR id = sender)".repeat(500);
    for sql in [
        format!("SELECT 1{} FROM users", "+1".repeat(20_000)),
        format!("SELECT 1 FROM users WHERE id = {{id}}{}", " OR id = {id}".repeat(2_000)),
        format!("SELECT 1 FROM messages WHERE body > {{id}}{choices}"),
        format!("SELECT 1 FROM {}users u0{joins} WHERE u0.id = {{id}}", "(".repeat(60)),
        format!("SELECT id FROM users{}", " UNION SELECT id FROM users".repeat(200)),
        nest("SELECT * FROM (", "SELECT * FROM users", ") d", 60),
    ] {
        for schema in schemas(BOTH) {
            assert_eq!(analysed(&schema, &sql).tables.len(), 1);
        }
    }
}

/// A parser that tried two readings at each level would never finish one of these.
#[test]
fn nesting_does_not_multiply_the_parsers_work() {
    let shapes = [
        ("abs(", ")"),
        ("shop.f(", ")"),
        ("f(a => ", ")"),
        ("CAST(", " AS int)"),
        ("CEIL(", ", id)"),
        ("POSITION(", ", 1)"),
        ("POSITION(", " IN 1)"),
        ("CONVERT(", ", 1, 2)"),
        ("SUBSTRING(", ", 1, 2, 3)"),
        ("TRIM(", ", 1)"),
        ("EXTRACT(day FROM ", ")"),
        ("INTERVAL ", " DAY"),
        ("INTERVAL(", ", 1)"),
        ("ARRAY[", "]"),
        ("id[", "]"),
        ("1 IN (", ")"),
        ("1 IN ((SELECT ", "), 2)"),
        ("1 = ANY((SELECT ", "))"),
        ("((SELECT ", ") + 1)"),
        ("f((SELECT ", "), 1)"),
        ("(SELECT a.b.", ")"),
        ("(SELECT 1 FROM ((SELECT ", ") a JOIN users ON true))"),
        ("(SELECT 1 FROM f(", "))"),
        ("(SELECT 1 ORDER BY ", ")"),
        ("(SELECT 1 GROUP BY (", "))"),
        ("(SELECT 1 LIMIT ", ")"),
        ("(WITH c AS (SELECT ", ") SELECT 1)"),
        ("CASE ", " WHEN 1 THEN 1 END"),
        ("NOT(", ", 1)"),
    ];
    for schema in schemas(BOTH) {
        for (open, close) in shapes {
            let outcomes = ["1", "1 1"]
                .map(|inside| schema.analyse(&format!("SELECT {}", nest(open, inside, close, 30))));
            assert!(outcomes[1].is_err(), "{open}");
        }
    }
}
