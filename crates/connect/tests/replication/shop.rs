//! Tables to join, and a source that joins them.

use tidewall_connect::{Definition, Fetch, Format};

/// User 1 has bought `a` and `b`, user 2 `b`, and user 3 `c`. Only `products` keeps the default replica identity.
pub const SHOP: &str = "
CREATE TABLE orders (id int PRIMARY KEY, buyer int, note text);
CREATE TABLE lines (id int PRIMARY KEY, order_id int, product int);
CREATE TABLE products (id int PRIMARY KEY, name text, stock int);
CREATE INDEX ON orders (buyer); CREATE INDEX ON lines (order_id); CREATE INDEX by_product ON lines (product);
ALTER TABLE orders REPLICA IDENTITY FULL; ALTER TABLE lines REPLICA IDENTITY FULL;
INSERT INTO orders VALUES (10, 1), (20, 2), (30, 3);
INSERT INTO lines VALUES (1, 10, 1), (2, 10, 2), (3, 20, 2), (4, 30, 3);
INSERT INTO products VALUES (1, 'a', 0), (2, 'b', 0), (3, 'c', 0);";

pub const BOUGHT: &str = "
SELECT string_agg(p.name, ',' ORDER BY l.id) FROM orders o JOIN lines l ON l.order_id = o.id
JOIN products p ON p.id = l.product WHERE o.buyer = {id}";

/// A source whose values are the query's one column.
pub fn query(key: &str, sql: &str) -> Definition {
    let mut definition =
        Definition::new(key.parse().unwrap(), Fetch::Query { query: sql.into(), keys_query: None });
    definition.format = Format::Value;
    definition
}

pub fn bought() -> Definition {
    query("bought:{id:int}", BOUGHT)
}
