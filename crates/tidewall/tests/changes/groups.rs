//! Groups, as clients meet them: pages and spellings through transactions, tracking, reloads, snapshots and a fleet.

use std::io::{Read, Write};
use std::net::TcpStream;

use tidewall_testclient::pushes::{invalidation, received, resp3};
use tidewall_testkit::{Client, Database, Engine, Node, Proxy, Redis, Reply, eventually, free_port};

use crate::rig::server;

on_both_databases!(
    a_group_reaches_listings_watches_and_tracking_clients,
    groups_hold_across_a_reload_and_a_snapshot,
    a_group_takes_its_stale_copies_while_loads_fail,
    a_group_reaches_pages_that_only_the_shared_tier_has,
    each_table_is_listed_with_how_it_is_traced,
);

const ORDERS: &str = "SELECT state FROM orders WHERE user_id = {user} ORDER BY id LIMIT 1 OFFSET {skip}";

/// Users 1 and 2 have two orders each.
fn shop(engine: Engine) -> Database {
    let database = engine.start_with_change_log();
    database.sql(
        "CREATE TABLE orders (id INT PRIMARY KEY, user_id INT NOT NULL, product_id INT NOT NULL, state VARCHAR(9));
         CREATE INDEX by_user ON orders (user_id);
         CREATE INDEX by_product ON orders (product_id);
         INSERT INTO orders VALUES (11, 1, 1, 'a'), (12, 1, 1, 'b'), (21, 2, 2, 'c'), (22, 2, 2, 'd')",
    );
    if engine == Engine::Postgres {
        database.sql("ALTER TABLE orders REPLICA IDENTITY FULL");
    }
    database
}

fn source(name: &str, query: &str) -> String {
    format!(
        "[sources.{name}]\nkey = '{name}:{{user:int}}:{{skip:int}}'\norigin = 'shop'\nquery = '{query}'\n\
         format = 'value'\nttl = '1h'\nnull-ttl = '1h'\n"
    )
}

fn config(database: &Database) -> String {
    let origin =
        format!("[origins.shop]\nurl = '{}'\nfollow-changes = true\ntimeout = '20s'\n", database.url());
    origin + &source("orders", ORDERS)
}

const PAGES: [&str; 4] = ["orders:1:0", "orders:1:1", "orders:2:0", "orders:2:1"];

fn pages(client: &mut Client) -> String {
    let values = client.call(["MGET"].into_iter().chain(PAGES));
    values.items().iter().map(Reply::text).collect()
}

fn held(client: &mut Client) -> i64 {
    client.call(["EXISTS"].into_iter().chain(PAGES)).int()
}

/// Reads until all four pages are kept for long, which those that are loaded while a source settles are not.
fn fill(client: &mut Client) {
    eventually("the pages are kept", || {
        pages(client);
        PAGES.iter().all(|page| client.call(["TTL", page]).int() > 60)
    });
}

/// Runs a statement, and waits until the node has heard of a group.
fn commit(database: &Database, node: &Node, statement: &str) {
    let groups = || node.client().source_field("orders", "stream_groups_changed").int();
    let before = groups();
    database.sql(statement);
    eventually("the change is heard", || groups() > before);
}

fn a_group_reaches_listings_watches_and_tracking_clients(engine: Engine) {
    let database = shop(engine);
    let node = server(&config(&database)).start();
    let mut client = node.client();
    fill(&mut client);
    let mut tracker = resp3(node.client());
    tracker.call(["CLIENT", "TRACKING", "ON"]);
    assert_eq!(tracker.call(["MGET", "orders:1:1", "orders:1:2", "orders:2:0"]).items()[1], Reply::Nil);
    // The second and the last were never read.
    let mut watchers = ["orders:1:0", "orders:1:7", "orders:2:0", "orders:2:7"].map(|key| {
        let mut watcher = node.client();
        watcher.call(["WATCH", key]);
        watcher
    });

    commit(&database, &node, "INSERT INTO orders VALUES (10, 1, 1, 'z')");
    eventually("the user's pages go", || held(&mut client) == 2);
    assert_eq!(client.call(["DBSIZE"]), Reply::Int(2));
    let scanned = client.call(["SCAN", "0", "COUNT", "100"]);
    assert!(scanned.items()[1].items().iter().all(|key| key.text().starts_with("orders:2:")));
    let mut told = Vec::new();
    eventually("the tracker is told", || {
        told.extend(received(&mut tracker));
        told.len() >= 2
    });
    told.sort();
    assert_eq!(told, ["orders:1:1", "orders:1:2"].map(invalidation));
    eventually("the new row is read", || client.call(["GET", "orders:1:2"]) == Reply::bulk("b"));
    let outcomes = watchers
        .each_mut()
        .map(|watcher| watcher.pipeline([&["MULTI"][..], &["GET", "orders:2:0"], &["EXEC"]]).remove(2));
    let read = Reply::Array(vec![Reply::bulk("c")]);
    assert_eq!(outcomes, [Reply::Nil, Reply::Nil, read.clone(), read]);
    assert_eq!(pages(&mut client), "zacd");
    assert_eq!(client.source_field("orders", "stream_flushes"), Reply::Int(0));
}

fn groups_hold_across_a_reload_and_a_snapshot(engine: Engine) {
    let database = shop(engine);
    let node = server(&config(&database)).start();
    let mut client = node.client();
    fill(&mut client);
    std::fs::write(node.folder().join("tidewall.toml"), config(&database) + &source("again", ORDERS))
        .unwrap();
    assert_eq!(client.call(["TW.RELOAD"]), Reply::ok());
    node.wait_until_ready();
    assert_eq!(held(&mut client), 4);
    commit(&database, &node, "UPDATE orders SET state = 'e' WHERE id = 12");
    eventually("the user's pages go", || held(&mut client) == 2);

    fill(&mut client);
    assert_eq!(client.call(["SAVE"]), Reply::ok());
    node.kill();
    node.start_again();
    let mut client = node.client();
    eventually("the saved keys are loaded again", || held(&mut client) == 4);
    commit(&database, &node, "UPDATE orders SET state = 'f' WHERE id = 21");
    eventually("the user's pages go", || held(&mut client) == 2);
    assert_eq!(pages(&mut client), "aefd");
}

fn a_group_takes_its_stale_copies_while_loads_fail(engine: Engine) {
    let database = shop(engine);
    let loads = Proxy::start(database.port());
    let urls = format!("url = '{}'\nchanges-url = '{}'", database.url_through(loads.port()), database.url());
    let config =
        config(&database).replace(&format!("url = '{}'", database.url()), &urls) + "stale-if-error = '1h'";
    let node = server(&config).start();
    let mut client = node.client();
    fill(&mut client);
    for page in PAGES {
        client.call(["PEXPIRE", page, "1"]);
    }
    commit(&database, &node, "UPDATE orders SET state = 'e' WHERE id = 12");
    eventually("the user's copies go", || client.source_field("orders", "stale_copies") == Reply::Int(2));
    loads.redirect(free_port());
    loads.cut();
    assert_eq!(client.call(["GET", "orders:2:1"]), Reply::bulk("d"));
    assert_eq!(client.call(["GET", "orders:1:1"]).error_code(), Some("ORIGINDOWN"));
}

fn a_group_reaches_pages_that_only_the_shared_tier_has(engine: Engine) {
    let redis = Redis::start();
    let database = shop(engine);
    let config = format!("[shared]\nurl = '{}'\n{}", redis.url(), config(&database));
    let first = server(&config).start();
    let second = server(&config).start();
    fill(&mut first.client());
    first.kill();
    commit(&database, &second, "UPDATE orders SET state = 'e' WHERE id = 12");
    let mut client = second.client();
    assert_eq!(pages(&mut client), "aecd");
    assert_eq!(
        client.info("shield", "shared_hits").as_deref(),
        Some("2"),
        "the other user's pages stay shared"
    );
}

fn each_table_is_listed_with_how_it_is_traced(engine: Engine) {
    let database = shop(engine);
    database.sql(
        "CREATE TABLE products (id INT PRIMARY KEY, name VARCHAR(9)); INSERT INTO products VALUES (1, 'pen');
         CREATE TABLE notices (id INT PRIMARY KEY)",
    );
    let query = "SELECT p.name FROM orders o JOIN products p ON p.id = o.product_id \
        WHERE o.user_id = {user} AND o.id > (SELECT count(*) FROM notices) ORDER BY o.id LIMIT 1 OFFSET {skip}";
    let node = server(&config(&database).replace(ORDERS, query)).flags(["--http", "127.0.0.1:0"]).start();
    let mut client = node.client();
    assert_eq!(client.call(["GET", "orders:1:0"]), Reply::bulk("pen"));
    database.sql("UPDATE products SET name = 'ink'");
    eventually("the lookup is made", || client.source_field("orders", "stream_lookups").int() > 0);
    database.sql("INSERT INTO notices VALUES (1)");
    eventually("the source is emptied", || client.source_field("orders", "stream_flushes").int() > 0);

    let tables = client.source_field("orders", "tables");
    let metrics = scrape(&mut client);
    for (name, traced_by) in [("orders", "key"), ("products", "lookup"), ("notices", "source")] {
        let table =
            tables.items().iter().find(|table| table.field("table").unwrap().text().contains(name)).unwrap();
        assert_eq!(table.field("traced_by"), Some(&Reply::bulk(traced_by)));
        assert_eq!(table.field("reason").is_some(), traced_by == "source");
        let label = table.field("table").unwrap().text().replace('"', "\\\"");
        let sample = format!(r#"stream_table{{source="orders",table="{label}",traced_by="{traced_by}"}} 1"#);
        assert!(metrics.contains(&sample), "{sample} in {metrics}");
    }
    let flushes = client.source_field("orders", "stream_flushes_by_cause");
    assert!(flushes.field("untraced").unwrap().int() > 0 && flushes.field("schema") == Some(&Reply::Int(0)));
    assert!(client.source_field("orders", "stream_last_flush_table").text().contains("notices"));
    for counter in
        [r#"flushes_by_cause_total{source="orders",cause="untraced"} "#, r#"lookups_total{source="orders"} "#]
    {
        let count =
            metrics.lines().find_map(|line| line.strip_prefix("tidewall_stream_")?.strip_prefix(counter));
        assert!(count.is_some_and(|count| count != "0"), "{counter} in {metrics}");
    }
}

fn scrape(client: &mut Client) -> String {
    let mut http = TcpStream::connect(client.call(["CONFIG", "GET", "http"]).items()[1].text()).unwrap();
    http.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    let mut page = String::new();
    http.read_to_string(&mut page).unwrap();
    page
}
