//! What the analysis gives besides routes.

use tidewall_analysis::{Analysis, Dialect, Encoding, Route};

use crate::schema::Schema;
use crate::summary::{BOTH, MYSQL, POSTGRES, analysed, expect_with, names, schemas};

fn mentioned(analysis: &Analysis) -> Vec<String> {
    let traces =
        analysis.tables.iter().flat_map(|rules| rules.traces.iter().map(move |trace| (&rules.table, trace)));
    traces.map(|(table, trace)| format!("{}({})", table.name.name, names(table, &trace.mentioned))).collect()
}

#[test]
fn a_column_is_mentioned_if_the_result_can_depend_on_it() {
    expect_with(
        &schemas(BOTH),
        &[
            ("SELECT count(*) FROM orders WHERE user_id = {id}", "orders(user_id)"),
            ("SELECT o.* FROM orders o WHERE user_id = {id}", "orders(id,user_id,status,day)"),
            (
                "SELECT 1 FROM orders WHERE user_id = {id} GROUP BY status HAVING max(id) > 1 ORDER BY min(day)",
                "orders(id,user_id,status,day)",
            ),
            (
                "SELECT rank() OVER (PARTITION BY status ORDER BY day) FROM orders WHERE id = {id}",
                "orders(id,status,day)",
            ),
            (
                "SELECT CASE id WHEN 1 THEN status END FROM orders WHERE user_id = {id}",
                "orders(id,user_id,status)",
            ),
            ("SELECT name FROM catalogue WHERE id = {id}", "products(id,category_id,name) categories(id)"),
            ("SELECT 1 FROM (SELECT DISTINCT * FROM bans) d WHERE user_id = {id}", "bans(user_id,by_id)"),
            ("SELECT 1 FROM (SELECT * FROM bans UNION SELECT 1, 2) d", "bans(user_id,by_id)"),
            ("SELECT 1 FROM (SELECT * FROM orders ORDER BY 3 LIMIT 1) d", "orders(status)"),
            ("SELECT 1 FROM (SELECT day AS id FROM orders ORDER BY id LIMIT 1) d", "orders(id,day)"),
            (
                "SELECT 1 FROM orders WHERE id = {id} AND EXISTS (SELECT * FROM items WHERE order_id = {id})",
                "orders(id) items(order_id)",
            ),
            (
                "SELECT id FROM (SELECT id, (SELECT 1 FROM bans) AS b FROM users) d WHERE id = {id}",
                "users(id)",
            ),
            ("SELECT twice FROM things WHERE half = {id}", "things(id,token,cost,weight,code,twice,half)"),
        ],
        mentioned,
    );
    expect_with(
        &schemas(POSTGRES),
        &[
            ("SELECT json_agg(b) FROM bans b WHERE user_id = {id}", "bans(user_id,by_id)"),
            ("SELECT to_json(b.*) FROM bans b WHERE user_id = {id}", "bans(user_id,by_id)"),
            ("SELECT o.status[id] FROM orders o WHERE user_id = {id}", "orders(id,user_id,status)"),
            (
                "SELECT count(*) FILTER (WHERE by_id > 1) FROM bans WHERE user_id = {id}",
                "bans(user_id,by_id)",
            ),
            ("SELECT 1 FROM (SELECT generate_series(1, by_id) AS n FROM bans) d", "bans(by_id)"),
            ("SELECT lower FROM (SELECT lower(status) FROM orders) d", "orders(status)"),
        ],
        mentioned,
    );
    expect_with(
        &schemas(MYSQL),
        &[
            ("SELECT 1 FROM (SELECT DISTINCTROW * FROM bans) d", "bans(user_id,by_id)"),
            (r#"SELECT "status", "text" FROM orders WHERE id = {id}"#, "orders(id,status)"),
            (
                "SELECT group_concat(id ORDER BY status), timestampdiff(DAY, 1, 2) FROM orders",
                "orders(id,status)",
            ),
        ],
        mentioned,
    );
}

#[test]
fn only_tables_with_a_say_in_whether_there_is_a_row_can_add_keys() {
    let adding = |analysis: &Analysis| {
        let tables =
            analysis.tables.iter().filter(|rules| rules.traces.iter().any(|trace| trace.can_add_keys));
        tables.map(|rules| rules.table.name.name.clone()).collect()
    };
    let joins = "SELECT (SELECT 1 FROM bans) FROM users u LEFT JOIN orders o ON user_id = u.id
        LEFT JOIN items ON order_id = o.id WHERE u.id = {id}";
    let all = "users orders items bans";
    expect_with(
        &schemas(BOTH),
        &[
            (joins, "users"),
            (&format!("{joins} AND status IS NULL"), "users orders"),
            (&format!("{joins} AND quantity IS NULL"), "users orders items"),
            (&format!("{joins} LIMIT 1 OFFSET 1"), all),
            (&format!("{joins} GROUP BY u.id HAVING count(*) > 1"), all),
        ],
        adding,
    );
}

#[test]
fn keys_are_listed_from_a_table_that_has_a_row_for_each() {
    let schema = Schema::new(Dialect::Postgres);
    for (sql, expected) in [
        (
            "SELECT 1 FROM orders o JOIN users u ON u.id = o.user_id WHERE user_id = {user}",
            Some(r#"SELECT "id" AS "user" FROM "shop"."users""#),
        ),
        (
            "SELECT count(*) FROM orders WHERE user_id = {u} GROUP BY status",
            Some(r#"SELECT DISTINCT "user_id" AS "u" FROM "shop"."orders""#),
        ),
        ("SELECT 1 FROM catalogue WHERE id = {id}", Some(r#"SELECT "id" AS "id" FROM "shop"."products""#)),
        ("SELECT count(*) FROM orders WHERE user_id = {u}", None),
        ("SELECT 1 FROM orders WHERE user_id = {u} LIMIT 3 OFFSET {skip}", None),
        ("SELECT 1 FROM users WHERE login = {login:text}", None),
        ("SELECT 1 FROM users u LEFT JOIN orders ON user_id = {u}", None),
        ("SELECT 1 FROM messages WHERE sender = {u} OR receiver = {u}", None),
    ] {
        assert_eq!(
            analysed(&schema, sql).keys_query.as_ref().map(|query| query.sql.as_str()),
            expected,
            "{sql}"
        );
    }
}

#[test]
fn functions_that_read_tables_or_the_clock_are_reported() {
    let findings = |analysis: &Analysis| {
        let opaque = analysis.opaque_functions.iter().map(ToString::to_string);
        opaque.chain(analysis.is_unsteady.then(|| "unsteady".into())).collect()
    };
    expect_with(
        &schemas(BOTH),
        &[
            ("SELECT lower(name), coalesce(id, 1) FROM users", ""),
            ("SELECT other.placed(id) FROM users", "other.placed unsteady"),
            ("SELECT now()", "unsteady"),
            ("SELECT CURRENT_DATE", "unsteady"),
        ],
        findings,
    );
    expect_with(
        &schemas(MYSQL),
        &[
            ("SELECT @level", "unsteady"),
            ("SELECT unix_timestamp()", "unsteady"),
            ("SELECT unix_timestamp(day) FROM orders", ""),
        ],
        findings,
    );
    expect_with(
        &schemas(POSTGRES),
        &[
            ("SELECT 'today'::date", "unsteady"),
            ("SELECT * FROM placed(1)", "placed unsteady"),
            ("SELECT query_to_xml('SELECT 1', true, true, '')", "query_to_xml unsteady"),
        ],
        findings,
    );
}

fn last_route(dialect: Dialect, sql: &str) -> Route {
    analysed(&Schema::new(dialect), sql).tables.pop().unwrap().traces.remove(0).route
}

#[test]
fn a_lookup_joins_its_way_to_the_key() {
    let sql = "SELECT 1 FROM orders o, items, products p WHERE order_id = o.id AND p.id = product_id AND user_id = {u}";
    let Route::Lookup(lookup) = last_route(Dialect::MySql, sql) else { panic!("no lookup") };
    assert_eq!(
        lookup.sql(&[vec!["?".into()], vec!["7".into()]], 100),
        "SELECT DISTINCT t1.`user_id` FROM `shop`.`items` AS t0 JOIN `shop`.`orders` AS t1 \
         ON t1.`id` = t0.`order_id` WHERE t0.`product_id` IN (?, 7) LIMIT 100"
    );
    assert_eq!(analysed(&Schema::new(Dialect::MySql), sql).lookup_depth(), 2);
}

#[test]
fn a_missing_index_comes_with_its_statement() {
    let sql = "SELECT 1 FROM products p JOIN makers m ON m.id = maker_id WHERE p.id = {id}";
    for (dialect, remedy) in [
        (Dialect::MySql, "CREATE INDEX `by_maker_id` ON `shop`.`products` (`maker_id`)"),
        (Dialect::Postgres, r#"CREATE INDEX ON "shop"."products" ("maker_id")"#),
    ] {
        let Route::WholeSource(untraced) = last_route(dialect, sql) else { panic!("it is traced") };
        assert_eq!(untraced.reason, "no index on `products` starts with `maker_id`");
        assert_eq!(untraced.remedy.as_deref(), Some(remedy));
    }
}

#[test]
fn bytes_are_encoded_as_the_key_spells_them() {
    let bytes: Vec<u8> = (0..16).collect();
    let encoded = |encoding: Encoding| String::from_utf8(encoding.encode(&bytes).unwrap()).unwrap();
    assert_eq!(encoded(Encoding::Hex), "000102030405060708090a0b0c0d0e0f");
    assert_eq!(encoded(Encoding::Uuid), "00010203-0405-0607-0809-0a0b0c0d0e0f");
    assert_eq!(encoded(Encoding::SwappedUuid), "04050607-0203-0001-0809-0a0b0c0d0e0f");
    assert_eq!(Encoding::Uuid.encode(&bytes[1..]), None);
}
