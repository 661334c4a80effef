//! A join that has no rules, through `check`, reloads and a fleet.

use std::process::Command;

use tidewall_testkit::{Client, Database, Engine, Redis, Reply, eventually};

use crate::rig::{TIDEWALL, server};

/// Users 1 and 2 have ordered the product `a`, and user 3 the product `b`.
const SCHEMA: &str = "
CREATE TABLE orders (id INT PRIMARY KEY, user_id INT, product_id INT);
CREATE TABLE products (id INT PRIMARY KEY, name TEXT);
CREATE TABLE visits (id INT PRIMARY KEY);
CREATE INDEX by_product ON orders (product_id);
INSERT INTO orders VALUES (1, 1, 1), (2, 2, 1), (3, 3, 2);
INSERT INTO products VALUES (1, 'a'), (2, 'b')";
const FULL_IDENTITY: &str = "ALTER TABLE orders REPLICA IDENTITY FULL";
const KEYS: [&str; 4] = ["MGET", "last:1", "last:2", "last:3"];

fn shop(engine: Engine) -> Database {
    let database = engine.start_with_change_log();
    database.sql(SCHEMA);
    if let Engine::Postgres = engine {
        database.sql(FULL_IDENTITY);
    }
    database
}

fn config(database: &Database) -> String {
    format!(
        "[origins.shop]
        url = '{}'
        follow-changes = true
        timeout = '20s'

        [sources.last]
        key = 'last:{{user:int}}'
        origin = 'shop'
        query = '''SELECT p.name FROM orders o JOIN products p ON p.id = o.product_id
                   WHERE o.user_id = {{user}} ORDER BY o.id DESC LIMIT 1'''
        format = 'value'
        ttl = '1h'
        null-ttl = '1h'
        ",
        database.url()
    )
}

/// Waits for the three values, and until they are cached for long.
#[track_caller]
fn holds(client: &mut Client, names: [&str; 3]) {
    eventually(&format!("the values are {names:?}"), || {
        client.call(KEYS).items() == names.map(Reply::bulk)
            && KEYS[1..].iter().all(|key| client.call(["TTL", key]).int() > 60)
    });
}

fn check(config: &str) -> (Option<i32>, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("tidewall.toml"), config).unwrap();
    let output =
        Command::new(TIDEWALL).args(["check", "tidewall.toml"]).current_dir(&folder).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn check_says_how_each_table_is_traced_and_what_would_mend_it(engine: Engine) {
    let database = engine.start_with_change_log();
    database.sql(&SCHEMA.replace("CREATE INDEX by_product ON orders (product_id);", ""));
    let config = config(&database)
        .replace("SELECT p.name", "SELECT concat(p.name, (SELECT count(*) FROM visits))")
        + "ignore-changes = ['visits']\nbloom = true";
    let (status, printed) = check(&config);
    assert!(status == Some(0) && printed.contains(".products: whole source: "), "{printed}");
    for line in printed.lines().filter(|line| line.contains(": whole source: ")) {
        database.sql(line.split_once("; run `").expect(line).1.trim_end_matches('`'));
    }
    let (_, printed) = check(&config);
    for line in [".orders: by key\n", ".products: by lookup\n", ".visits: ignored\n"] {
        assert!(printed.contains(line), "{printed}");
    }
    let (status, printed) =
        check(&config.replace("concat(p.name, ", "concat(count(*), ").replace("ORDER BY o.id DESC", ""));
    assert!(status == Some(1) && printed.contains("add a `keys-query`"), "{printed}");
}

fn a_join_is_warmed_gated_and_followed_across_a_reload(engine: Engine) {
    let database = shop(engine);
    let mut text = config(&database) + "bloom = true\nwarm = true\n";
    let node = server(&text).start();
    let mut client = node.client();
    eventually("it is warmed", || client.call(["EXISTS", "last:1", "last:2", "last:3"]).int() == 3);
    holds(&mut client, ["a", "a", "b"]);

    text += "[sources.sold]\nkey = 'sold:{id:int}'\norigin = 'shop'\nformat = 'value'\nttl = '1h'\n\
             query = 'SELECT name FROM orders o JOIN products p ON p.id = product_id WHERE o.id = {id}'";
    std::fs::write(node.folder().join("tidewall.toml"), &text).unwrap();
    assert_eq!(client.call(["TW.RELOAD"]), Reply::ok());
    node.wait_until_ready();
    assert_eq!(client.call(["MGET", "sold:1", "last:4"]).items(), [Reply::bulk("a"), Reply::Nil]);
    database.sql("UPDATE products SET name = 'A' WHERE id = 1; INSERT INTO orders VALUES (4, 4, 2)");
    let fresh = ["A", "A", "b"].map(Reply::bulk);
    eventually("both are fresh", || client.call(["MGET", "sold:1", "last:2", "last:4"]).items() == fresh);
    assert_eq!(client.call(["EXISTS", "last:3"]).int(), 1);
}

fn a_lookup_reaches_every_node_and_the_shared_tier(engine: Engine) {
    let redis = Redis::start();
    let database = shop(engine);
    let config = format!("[shared]\nurl = '{}'\n{}", redis.url(), config(&database));
    let nodes = [server(&config).start(), server(&config).start()];
    let mut clients = nodes.each_ref().map(|node| node.client());
    holds(&mut clients[0], ["a", "a", "b"]);
    // The second node has never held the keys, and must not take their old values from the tier.
    nodes[0].kill();
    database.sql("UPDATE products SET name = 'A' WHERE id = 1");
    holds(&mut clients[1], ["A", "A", "b"]);
    nodes[0].start_again();
    clients[0] = nodes[0].client();
    holds(&mut clients[0], ["A", "A", "b"]);
    database
        .sql("UPDATE products SET name = 'B' WHERE id = 2; UPDATE orders SET product_id = 2 WHERE id = 1");
    for client in &mut clients {
        holds(client, ["B", "A", "B"]);
    }
}

on_both_databases!(
    check_says_how_each_table_is_traced_and_what_would_mend_it,
    a_join_is_warmed_gated_and_followed_across_a_reload,
    a_lookup_reaches_every_node_and_the_shared_tier,
);
