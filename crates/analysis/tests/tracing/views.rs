//! Views, in the forms that the databases print.

use tidewall_analysis::Dialect;

use crate::schema::Schema;
use crate::summary::{analysed, expect_with, routes};

pub const MYSQL_VIEW: &str = "select `shop`.`orders`.`id` AS `OID`,`shop`.`users`.`name` AS `buyer name`,\
    group_concat(distinct concat(`p`.`name`,_utf8mb4' ',convert(`p`.`price` using utf8mb4)) order by `p`.`name` ASC \
    separator ', ') AS `goods`,if(`shop`.`users`.`visits` MOD 2,_utf8mb4'odd',_latin1'') AS `notes`,count(0) AS `n`,\
    cast(`p`.`price` as char(9) charset utf8mb4) collate utf8mb4_bin AS `text`,cast(1 as char charset binary) AS `b`,\
    trim(both ' ' from `p`.`name`) AS `t`,(`shop`.`orders`.`day` + interval 1 day) AS `due` \
    from (((`shop`.`users` left join `shop`.`orders` on((`shop`.`users`.`id` = `shop`.`orders`.`user_id`))) \
    join `shop`.`items` `i` on((`i`.`order_id` = `shop`.`orders`.`id`))) join `products` `p`) \
    where `p`.`id` = `i`.`product_id` and !exists(select 1 from `shop`.`bans` \
    where `shop`.`bans`.`user_id` = `shop`.`users`.`id` limit 1) and !(`p`.`id` in (1,2)) \
    and exists(select 1) is false group by `shop`.`orders`.`id`,`shop`.`users`.`name`";

pub const POSTGRES_VIEW: &str = r#" SELECT orders.id AS oid, users.name AS "buyer name",
    group_concat(DISTINCT (((p.name)::text || ' '::text) || (p.price)::character varying(9))) AS goods,
        CASE WHEN (users.visits > 0) THEN 'active'::text ELSE ''::text END AS notes,
    upper("substring"((users.name)::text, 1, 1)) AS initial, TRIM(BOTH FROM users.name) AS t,
    TRIM(LEADING 'x'::text FROM users.name) AS u, SUBSTRING(users.name FROM 2) AS s, EXTRACT(year FROM orders.day) AS y,
    (orders.day AT TIME ZONE 'UTC'::text) AS z, (orders.day + '1 day'::interval) AS due,
    concat(VARIADIC ARRAY['a'::text]) AS c, (users.name COLLATE "C") AS o, (1)::numeric(5,2) AS m,
    NULL::timestamp without time zone AS never, (users.name ~~ like_escape('a%'::text, '!'::text)) AS l
   FROM (((shop.users
     LEFT JOIN orders ON ((users.id = orders.user_id)))
     JOIN ONLY items i ON ((i.order_id = (orders.id)::bigint)))
     JOIN products p ON ((p.id = i.product_id)))
  WHERE (((orders.status)::text = ANY ((ARRAY['a'::character varying, 'b'::character varying])::text[]))
    AND (p.price <> ALL (ARRAY[1, 2])) AND (NOT (users.id IN ( SELECT bans.user_id FROM bans))))
  GROUP BY orders.id, users.name;"#;

#[test]
fn a_view_is_traced_as_its_query_would_be() {
    let schemas = [
        Schema::new(Dialect::MySql).with_view("list", MYSQL_VIEW),
        Schema::new(Dialect::Postgres).with_view("list", POSTGRES_VIEW),
    ];
    let expected = "orders(id) users(id)>orders(id) bans(user_id)>orders(id) items(order_id) products(id)>items(order_id)";
    expect_with(&schemas, &[("SELECT * FROM list WHERE oid = {id}", expected)], routes);
}

#[test]
fn views_within_views_are_all_named() {
    let schema = Schema::new(Dialect::MySql).with_view("cheap", "SELECT * FROM catalogue WHERE price < 5");
    let views = analysed(&schema, "SELECT * FROM cheap WHERE id = {id}").views;
    assert_eq!(views.iter().map(ToString::to_string).collect::<Vec<_>>(), ["shop.catalogue", "shop.cheap"]);
}

#[test]
fn a_view_does_not_see_the_common_table_expressions_of_its_user() {
    let sql = "WITH products AS (SELECT 1) SELECT * FROM catalogue WHERE id = {id}";
    let schemas = [Schema::new(Dialect::Postgres)];
    expect_with(&schemas, &[(sql, "products(id) categories(id)>products(id)")], routes);
}
