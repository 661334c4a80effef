//! How each table is traced.

use crate::summary::{BOTH, MYSQL, POSTGRES, expect};

const ORDERS_AND_ITEMS: &str = "orders(user_id) items(order_id)>orders(user_id)";

#[test]
fn inner_joins_of_every_spelling() {
    expect(BOTH, &[
        ("SELECT * FROM orders WHERE user_id = {id} ORDER BY id LIMIT 3", "orders(user_id)"),
        ("SELECT 1 FROM orders o JOIN items i ON i.order_id = o.id WHERE {id} = (o.user_id)", ORDERS_AND_ITEMS),
        ("SELECT 1 FROM orders o, items WHERE order_id = o.id AND user_id = {id}", ORDERS_AND_ITEMS),
        ("SELECT 1 FROM items i INNER JOIN orders o ON (i.order_id, user_id) = (o.id, {id})", ORDERS_AND_ITEMS),
        ("SELECT 1 FROM shop.orders CROSS JOIN items WHERE shop.orders.id = order_id AND user_id = {id}", ORDERS_AND_ITEMS),
        ("SELECT 1 FROM orders JOIN bans USING (user_id) WHERE user_id = {id}", "orders(user_id) bans(user_id)"),
        ("SELECT 1 FROM orders NATURAL JOIN bans WHERE id = {id}", "orders(id) bans(user_id)>orders(id)"),
        ("SELECT 1 FROM users u JOIN orders o ON o.user_id = u.id WHERE u.id = {id}", "users(id) orders(user_id)"),
        (
            "SELECT 1 FROM orders o JOIN items i ON i.order_id = o.id JOIN products p ON p.id = i.product_id
             LEFT JOIN categories c ON c.id = p.category_id WHERE o.user_id = {id}",
            "orders(user_id) items(order_id)>orders(user_id) products(id)>items>orders(user_id)
             categories(id)>products>items>orders(user_id)",
        ),
        (
            "SELECT 1 FROM users u LEFT JOIN users host ON host.id = u.invited_by WHERE u.id = {id}",
            "users(id) users(id)>users(id)",
        ),
        (
            "SELECT 1 FROM products a JOIN products b ON b.price > a.price WHERE a.id = {id}",
            "products(id) products:Unanchored",
        ),
        ("SELECT 1 FROM products p JOIN makers m ON m.id = maker_id WHERE p.id = {id}", "products(id) makers:NoIndex"),
    ]);
}

#[test]
fn an_outer_joins_condition_limits_only_its_optional_side() {
    expect(
        BOTH,
        &[
            (
                "SELECT 1 FROM users u LEFT JOIN orders o ON o.user_id = u.id AND u.id = {id}",
                "users:Unanchored orders(user_id)",
            ),
            (
                "SELECT 1 FROM orders o RIGHT JOIN users u ON o.user_id = u.id AND o.id = {id}",
                "users:Unanchored orders(id)",
            ),
            (
                "SELECT 1 FROM users u LEFT JOIN orders o ON o.user_id = u.id AND o.id = {id} WHERE o.id IS NULL",
                "users:Unanchored orders(id)",
            ),
            (
                "SELECT 1 FROM users u LEFT JOIN (orders o JOIN items i ON i.order_id = o.id AND o.id = {id}) ON user_id = u.id",
                "users:Unanchored orders(id) items(order_id)",
            ),
            (
                "SELECT 1 FROM bans RIGHT JOIN orders USING (user_id) WHERE user_id = {id}",
                "bans(user_id) orders(user_id)",
            ),
        ],
    );
    expect(
        POSTGRES,
        &[
            (
                "SELECT 1 FROM users u FULL JOIN orders o ON o.user_id = u.id AND u.id = {id}",
                "users:Unanchored orders:Unanchored",
            ),
            (
                "SELECT 1 FROM users u FULL JOIN orders o ON o.user_id = u.id WHERE u.id = {id}",
                "users(id) orders(user_id)",
            ),
            (
                "SELECT 1 FROM bans FULL JOIN orders USING (user_id) WHERE user_id = {id}",
                "bans:Unanchored orders:Unanchored",
            ),
        ],
    );
}

#[test]
fn a_filter_on_the_optional_side_makes_an_outer_join_inner() {
    expect(BOTH, &[(
        "SELECT 1 FROM categories c LEFT JOIN products p ON p.category_id = c.id LEFT JOIN items i ON i.product_id = p.id
         WHERE i.order_id = {id}",
        "items(order_id) products(id)>items(order_id) categories(id)>products>items(order_id)",
    )]);
}

#[test]
fn subqueries() {
    expect(BOTH, &[
        (
            "SELECT (SELECT sum(quantity) FROM orders o JOIN items ON order_id = o.id WHERE user_id = u.id)
             FROM users u WHERE u.id = {id}",
            "users(id) orders(user_id) items(order_id)>orders(user_id)",
        ),
        (
            "SELECT 1 FROM orders o WHERE o.id = {id} AND NOT EXISTS (SELECT 1 FROM bans b WHERE b.user_id = o.user_id)",
            "orders(id) bans(user_id)>orders(id)",
        ),
        (
            "SELECT 1 FROM items WHERE EXISTS (SELECT 1 FROM orders o WHERE o.id = order_id AND user_id = {id})",
            ORDERS_AND_ITEMS,
        ),
        (
            "SELECT 1 FROM items WHERE NOT EXISTS (SELECT 1 FROM orders o WHERE o.id = order_id AND user_id = {id})",
            "orders(user_id) items:Unanchored",
        ),
        (
            "SELECT 1 FROM items WHERE EXISTS (SELECT count(*) FROM orders o WHERE o.id = order_id AND user_id = {id})",
            "orders(user_id) items:Unanchored",
        ),
        ("SELECT 1 FROM items WHERE order_id IN (SELECT id FROM orders WHERE user_id = {id})", ORDERS_AND_ITEMS),
        ("SELECT 1 FROM orders WHERE user_id = {id} AND id = ANY (SELECT order_id FROM items)", ORDERS_AND_ITEMS),
        ("SELECT 1 FROM items WHERE order_id = (SELECT max(id) FROM orders WHERE user_id = {id})", ORDERS_AND_ITEMS),
        (
            "SELECT 1 FROM items WHERE order_id = (SELECT sum(id) FROM orders WHERE user_id = {id})",
            "orders(user_id) items:Unanchored",
        ),
        (
            "SELECT 1 FROM orders WHERE user_id = {id} AND id IN (SELECT order_id FROM items LIMIT 5)",
            "orders(user_id) items:Unanchored",
        ),
        (
            "SELECT 1 FROM orders WHERE user_id = {id} AND id = (SELECT max(order_id) FROM items)",
            "orders(user_id) items:Unanchored",
        ),
        (
            "SELECT 1 FROM products WHERE category_id = {id} AND price > (SELECT avg(price) FROM products)",
            "products(category_id) products:Unanchored",
        ),
        (
            "SELECT 1 FROM orders o LEFT JOIN users u ON EXISTS (SELECT 1 FROM items WHERE order_id = o.id) AND u.id = user_id
             WHERE user_id = {id}",
            "users(id) orders(user_id) items(order_id)>orders(user_id)",
        ),
        // The inner `id` hides the outer one.
        ("SELECT (SELECT 1 FROM orders WHERE user_id = id) FROM users WHERE id = {id}", "users(id) orders:Unanchored"),
    ]);
}

#[test]
fn not_in_is_traced_only_where_neither_side_can_be_null() {
    expect(
        BOTH,
        &[
            (
                "SELECT 1 FROM users WHERE id = {id} AND id NOT IN (SELECT user_id FROM bans)",
                "users(id) bans(user_id)",
            ),
            (
                "SELECT 1 FROM users WHERE id = {id} AND NOT (id IN (SELECT user_id FROM bans))",
                "users(id) bans(user_id)",
            ),
            ("SELECT {id} IN (SELECT user_id FROM bans)", "bans(user_id)"),
            ("SELECT id IN (SELECT user_id FROM bans) FROM users WHERE id = {id}", "users(id) bans(user_id)"),
            (
                "SELECT id IN (SELECT user_id FROM bans), count(*) FROM users WHERE id = {id}",
                "users(id) bans:Unanchored",
            ),
            (
                "SELECT 1 FROM users WHERE id = {id} AND id NOT IN (SELECT by_id FROM bans)",
                "users(id) bans:Unanchored",
            ),
            (
                "SELECT 1 FROM users WHERE id = {id} AND invited_by NOT IN (SELECT user_id FROM bans)",
                "users(id) bans:Unanchored",
            ),
            (
                "SELECT 1 FROM users u LEFT JOIN orders o ON user_id = u.id WHERE u.id = {id} AND o.id NOT IN (SELECT order_id FROM items)",
                "users(id) orders(user_id) items:Unanchored",
            ),
        ],
    );
}

#[test]
fn a_filter_reaches_into_a_derived_table_only_through_columns_that_keep_rows_apart() {
    let traced = "orders(user_id)";
    let untraced = "orders:Unanchored";
    expect(
        BOTH,
        &[
            ("SELECT * FROM (SELECT DISTINCT user_id AS u FROM orders) d WHERE u = {id}", traced),
            ("SELECT * FROM (SELECT * FROM orders) d (a, b) WHERE b = {id}", traced),
            (
                "SELECT * FROM (SELECT user_id, count(*) AS n FROM orders GROUP BY user_id) d WHERE user_id = {id}",
                traced,
            ),
            (
                "SELECT * FROM (SELECT user_id AS u, count(*) AS n FROM orders GROUP BY u) d WHERE u = {id}",
                traced,
            ),
            (
                "SELECT * FROM (SELECT user_id, count(*) FROM orders GROUP BY 1) d WHERE user_id = {id}",
                traced,
            ),
            ("SELECT * FROM (SELECT user_id FROM orders GROUP BY id) d WHERE user_id = {id}", traced),
            (
                "SELECT * FROM (SELECT user_id, rank() OVER (PARTITION BY user_id) FROM orders) d WHERE user_id = {id}",
                traced,
            ),
            ("SELECT * FROM (SELECT user_id FROM orders WHERE user_id = {id} LIMIT 3) d", traced),
            ("SELECT * FROM (SELECT user_id FROM orders LIMIT 3) d WHERE user_id = {id}", untraced),
            ("SELECT * FROM (SELECT user_id FROM orders GROUP BY status) d WHERE user_id = {id}", untraced),
            ("SELECT * FROM (SELECT user_id, count(*) FROM orders) d WHERE user_id = {id}", untraced),
            (
                "SELECT * FROM (SELECT user_id, (SELECT max(o.id)) FROM orders o) d WHERE user_id = {id}",
                untraced,
            ),
            ("SELECT * FROM (SELECT max(user_id) AS u FROM orders) d WHERE u = {id}", untraced),
            ("SELECT * FROM (SELECT user_id + 0 AS u FROM orders) d WHERE u = {id}", untraced),
            (
                "SELECT * FROM (SELECT user_id, rank() OVER (ORDER BY id) FROM orders) d WHERE user_id = {id}",
                untraced,
            ),
            (
                "SELECT * FROM (SELECT user_id, rank() OVER w FROM orders WINDOW w AS (PARTITION BY status)) d WHERE user_id = {id}",
                untraced,
            ),
            (
                "SELECT * FROM (SELECT user_id FROM orders GROUP BY ROLLUP (user_id)) d WHERE user_id = {id}",
                untraced,
            ),
        ],
    );
}

#[test]
fn a_total_has_a_row_even_if_its_tables_have_none() {
    expect(BOTH, &[(
        "SELECT count(*), (SELECT 1 FROM bans WHERE bans.user_id = 7), sum((SELECT 1 FROM items WHERE order_id = o.id))
         FROM orders o WHERE user_id = {id}",
        "orders(user_id) bans:Unanchored items(order_id)>orders(user_id)",
    )]);
}

#[test]
fn common_table_expressions_and_lateral() {
    expect(
        BOTH,
        &[
            (
                "WITH mine AS (SELECT id FROM orders WHERE user_id = {id}) SELECT 1 FROM mine JOIN items ON order_id = mine.id",
                ORDERS_AND_ITEMS,
            ),
            (
                "WITH orders (u) AS (SELECT user_id FROM orders), unused AS (SELECT 1 FROM items) SELECT 1 FROM orders WHERE u = {id}",
                "orders(user_id)",
            ),
            (
                "WITH o AS (SELECT * FROM orders) SELECT 1 FROM o a, o b WHERE a.id = {id}",
                "orders(id) orders:Unanchored",
            ),
            (
                "WITH RECURSIVE up AS (SELECT id, invited_by FROM users WHERE id = {id}
             UNION SELECT u.id, u.invited_by FROM users u JOIN up ON u.id = up.invited_by) SELECT * FROM up",
                "users(id) users:Unanchored",
            ),
            (
                "WITH RECURSIVE r (n) AS (SELECT id FROM users UNION SELECT n + 1 FROM r) SELECT * FROM r WHERE n = {id}",
                "users:Unanchored",
            ),
            (
                "SELECT 1 FROM orders o, LATERAL (SELECT * FROM items WHERE order_id = o.id LIMIT 1) i WHERE user_id = {id}",
                ORDERS_AND_ITEMS,
            ),
            (
                "SELECT 1 FROM users u LEFT JOIN LATERAL (SELECT 1 FROM orders WHERE user_id = u.id AND id = {id}) o ON true",
                "users:Unanchored orders(id)",
            ),
        ],
    );
}

#[test]
fn each_branch_of_a_union_or_an_or_has_its_rules() {
    let either = "messages(sender) messages(receiver)";
    expect(
        BOTH,
        &[
            (
                "SELECT id FROM messages WHERE sender = {id} UNION SELECT id FROM messages WHERE receiver = {id} ORDER BY id",
                either,
            ),
            (
                "SELECT * FROM (SELECT sender AS u FROM messages UNION ALL SELECT receiver FROM messages) d WHERE u = {id}",
                either,
            ),
            (
                "SELECT * FROM (SELECT sender AS u FROM messages EXCEPT SELECT receiver FROM messages) d WHERE u = {id}",
                either,
            ),
            ("SELECT 1 FROM messages WHERE sender = {id} OR receiver = {id}", either),
            ("SELECT 1 FROM messages WHERE {id} IN (sender, receiver)", either),
            ("SELECT 1 FROM messages WHERE sender IN ({a}, {b})", "messages(sender)"),
            ("SELECT 1 FROM messages WHERE sender IN ({a}, 7)", "messages:Unanchored"),
            ("SELECT 1 FROM messages WHERE sender = {id} OR body = ''", "messages:Unanchored"),
            (
                "SELECT 1 FROM messages WHERE sender = {a} AND receiver = {b} OR sender = {b} AND receiver = {a}",
                "messages(sender,receiver) messages(receiver,sender)",
            ),
            (
                "SELECT 1 FROM users u JOIN messages ON sender = u.id OR receiver = u.id WHERE u.id = {id}",
                "users(id) messages(sender) messages(receiver)",
            ),
            (
                "SELECT 1 FROM orders o JOIN items ON order_id = o.id WHERE user_id = {id} OR product_id = {id}",
                "orders(user_id) orders(id)>items(product_id) items(product_id) items(order_id)>orders(user_id)",
            ),
            (
                "SELECT 1 FROM users u WHERE u.id = {id} OR EXISTS (SELECT 1 FROM bans WHERE user_id = u.id)",
                "users:Unanchored bans:Unanchored",
            ),
            (
                "SELECT * FROM (SELECT id FROM users UNION SELECT name FROM makers) d WHERE id = {id}",
                "users:Unanchored makers:Unanchored",
            ),
        ],
    );
}

#[test]
fn a_lookup_is_preferred_where_it_gives_more_of_the_key() {
    expect(BOTH, &[
        ("SELECT 1 FROM products WHERE category_id = {c} LIMIT 4 OFFSET {skip}", "products(category_id)"),
        (
            "SELECT 1 FROM accounts a JOIN invoices i ON i.tenant = a.tenant AND account_id = a.id
             JOIN charges c ON c.tenant = i.tenant AND invoice_id = i.id WHERE a.tenant = {t} AND a.id = {id}",
            "accounts(tenant,id) invoices(tenant,account_id) charges(tenant,invoice_id)>invoices(tenant,account_id)",
        ),
    ]);
}

#[test]
fn types_decide_the_fold_and_whether_columns_link() {
    expect(
        BOTH,
        &[
            ("SELECT 1 FROM users WHERE login = {k:text}", "users(login/Collation)"),
            ("SELECT 1 FROM users WHERE lower(name) = lower({k:text})", "users(name/Case)"),
            ("SELECT 1 FROM users WHERE name = upper({k:text})", "users(name/Case)"),
            ("SELECT 1 FROM users WHERE trim(name) = {k:text}", "users:Unanchored"),
            ("SELECT 1 FROM users WHERE name = {k:text} COLLATE other", "users:Unanchored"),
            (
                "SELECT 1 FROM users JOIN visits USING (login) WHERE login = {k:spelled}",
                "users(login) visits(login/Collation)",
            ),
            (
                "SELECT 1 FROM users u JOIN visits v ON v.login = u.login WHERE id = {k}",
                "users(id) visits(login)>users(id)",
            ),
            (
                "SELECT 1 FROM users u JOIN visits v ON v.alias = u.login WHERE id = {k}",
                "users(id) visits:Incomparable",
            ),
            ("SELECT 1 FROM users WHERE id = {k:text}", "users:Incomparable"),
            ("SELECT 1 FROM orders WHERE day = {k:typed}", "orders(day)"),
            ("SELECT 1 FROM things WHERE token = {k:uuid}", "things(token)"),
            ("SELECT 1 FROM things WHERE id = {k:bytes}", "things(id/asUuid)"),
            ("SELECT 1 FROM things WHERE cost = {k:typed}", "things:Incomparable"),
            ("SELECT 1 FROM things WHERE cost = {k:spelled}", "things(cost)"),
            ("SELECT 1 FROM things WHERE code = {k:text}", "things:Incomparable"),
            ("SELECT 1 FROM things WHERE twice = {k}", "things:Incomparable"),
        ],
    );
    expect(
        MYSQL,
        &[
            ("SELECT 1 FROM users WHERE name = {k}", "users:Incomparable"),
            ("SELECT 1 FROM users WHERE CAST(id AS UNSIGNED) = {k}", "users:Unanchored"),
            ("SELECT 1 FROM things WHERE id = UNHEX({k:text})", "things(id/asHex/Hex)"),
            ("SELECT 1 FROM things WHERE id = UNHEX(REPLACE({k:text}, '-', ''))", "things(id/asHex/Hex)"),
            ("SELECT 1 FROM things WHERE id = UNHEX(REPLACE({k:uuid}, '-', ''))", "things(id/asUuid)"),
            ("SELECT 1 FROM things WHERE id = UNHEX(REPLACE({k:uuid}, 'a', ''))", "things:Unanchored"),
            ("SELECT 1 FROM things WHERE id = UUID_TO_BIN({k:uuid}, 1)", "things(id/asSwappedUuid)"),
            ("SELECT 1 FROM things WHERE id = UUID_TO_BIN({k:text})", "things(id/asUuid/Hex)"),
        ],
    );
    expect(
        POSTGRES,
        &[
            ("SELECT 1 FROM users WHERE (name)::text = {k:text}::text", "users(name)"),
            ("SELECT 1 FROM users WHERE name::varchar(2) = {k:text}", "users:Unanchored"),
            ("SELECT 1 FROM users WHERE id::bigint = ANY (ARRAY[{k}::int])", "users(id)"),
            ("SELECT 1 FROM users WHERE id::text = {k:text}", "users:Unanchored"),
        ],
    );
}

#[test]
fn mysqls_own_grammar_is_read_as_mysql_reads_it() {
    let untraced = "users:Unanchored";
    expect(
        MYSQL,
        &[
            ("SELECT 1 FROM users WHERE id = {id} AND visits || name", untraced),
            ("SELECT 1 FROM users WHERE id = {id} || visits = {id}", untraced),
            ("SELECT 1 FROM users WHERE id = {id} AND visits XOR name", untraced),
            ("SELECT 1 FROM users WHERE id = {id} AND BINARY name = 'a' OR visits", untraced),
            ("SELECT 1 FROM users WHERE !id = {id}", untraced),
("SELECT EXTRACT(YEAR_MONTH FROM day), day + INTERVAL '1:1' HOUR_MINUTE, TRIM(LEADING FROM status),
                 group_concat(id SEPARATOR ',' LIMIT 2) FROM orders USE INDEX FOR JOIN (a)
                 WHERE id = {id} LOCK IN SHARE MODE", "orders(id)"),
            ("SELECT 1 FROM users WHERE ID = {id} && (visits XOR 1) AND visits MOD 2 DIV 1", "users(id)"),
            (
                "SELECT 1 FROM orders o JOIN users u LEFT JOIN items ON order_id = o.id WHERE user_id = {id} AND u.id = user_id",
                "users(id) orders(user_id) items(order_id)>orders(user_id)",
            ),
            (
                "SELECT STRAIGHT_JOIN 1 FROM orders o FORCE INDEX (a) STRAIGHT_JOIN items ON order_id = o.id WHERE user_id = {id}",
                ORDERS_AND_ITEMS,
            ),
            (
                "SELECT * FROM (SELECT user_id FROM orders GROUP BY user_id WITH ROLLUP) d WHERE user_id = {id}",
                "orders:Unanchored",
            ),
            ("SELECT * FROM (SELECT * FROM visits) d (a, b, c) WHERE a = {id}", "visits(user_id)"),
            (
                "SELECT * FROM (SELECT * FROM bans RIGHT JOIN notes USING (user_id)) d (a, b, c, e) WHERE b = {id}",
                "notes(order_id) bans(user_id)>notes(order_id)",
            ),
            (
                "SELECT visits AS id FROM users u WHERE u.id = {id} HAVING EXISTS (SELECT 1 FROM bans WHERE user_id = id)",
                "users(id) bans:Unanchored",
            ),
            ("SELECT MATCH (name) AGAINST ('a') FROM users WHERE id = {id}", "users(id) users:Unanchored"),
            ("SELECT (SELECT count(*) FROM orders WHERE user_id = {id}) FROM DUAL", "orders(user_id)"),
        ],
    );
}

#[test]
fn postgresqls_own_grammar() {
    expect(
        POSTGRES,
        &[
            (
                "SELECT * FROM (SELECT DISTINCT ON (user_id) * FROM orders) d WHERE user_id = {id}",
                "orders(user_id)",
            ),
            (
                "SELECT * FROM (SELECT DISTINCT ON (status) * FROM orders) d WHERE user_id = {id}",
                "orders:Unanchored",
            ),
            (
                "SELECT * FROM (SELECT * FROM orders FETCH FIRST 2 ROWS ONLY) d WHERE user_id = {id}",
                "orders:Unanchored",
            ),
            (
                "SELECT * FROM (SELECT user_id, group_concat(status) FROM orders) d WHERE user_id = {id}",
                "orders:Unanchored",
            ),
            (
                "SELECT ARRAY(SELECT quantity FROM items WHERE order_id = o.id) FROM Orders O WHERE user_id = {id}",
                ORDERS_AND_ITEMS,
            ),
            ("SELECT n FROM orders, generate_series(1, id) n WHERE user_id = {id}", "orders(user_id)"),
            // The function may have a column `id`.
            (
                "SELECT (SELECT 1 FROM bans, jsonb_each(name) WHERE user_id = id) FROM users WHERE id = {id}",
                "users(id) bans:Unanchored",
            ),
            (
                "SELECT 1 FROM guarded g JOIN makers m ON m.id = maker_id WHERE g.user_id = {id}",
                "guarded(user_id) bans(user_id) makers:Unanchored",
            ),
        ],
    );
}

#[test]
fn other_databases_keywords_are_names() {
    for name in
        ["top", "view", "sort", "sample", "settings", "format", "start", "global", "open", "semi", "output"]
    {
        let sql = format!(
            "SELECT {name}, 1 {name} FROM (SELECT id AS {name} FROM users) {name} LEFT JOIN orders ON user_id = {name}
             WHERE {name}.{name} = {{id}} AND DATE '2024-01-01' + INTERVAL '1' DAY > day ORDER BY {name}"
        );
        expect(BOTH, &[(&sql, "users(id) orders(user_id)")]);
    }
}
