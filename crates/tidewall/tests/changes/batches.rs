//! Batches of a query's keys, through a server: their cost, and how they meet each kind of trouble.

use std::ops::RangeInclusive;
use std::process::Command;
use std::thread;

use tidewall_testkit::{Database, Engine, Node, Proxy, Redis, Reply, eventually};

use crate::rig::{TIDEWALL, server};

const USERS: u32 = 2000;
const JOIN: &str =
    "SELECT o.id, u.name FROM orders o JOIN users u ON u.id = o.user_id WHERE o.user_id = {id} ORDER BY o.id";

on_both_databases!(
    cold_keys_of_a_join_share_few_statements,
    failing_keys_fail_no_others_however_many_they_are,
    a_key_that_never_ends_leaves_the_others_their_answers,
    a_failing_origin_is_never_a_missing_row,
    a_key_that_is_invalidated_during_its_batch_is_not_stored,
    nodes_of_a_fleet_share_what_their_batches_load,
    a_batch_that_outgrows_its_memory_goes_on_in_smaller_ones,
    what_a_batch_read_from_a_lagging_replica_does_not_outlast_a_sync,
);

/// User `n` is named `un`, and has the orders `n` and `n + USERS`.
fn shop(engine: Engine) -> Database {
    with_orders(engine.start_with_change_log(), engine)
}

fn with_orders(database: Database, engine: Engine) -> Database {
    let users: Vec<_> = (1..=USERS).map(|id| format!("({id}, 'u{id}')")).collect();
    database.sql(&format!(
        "CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(20)); INSERT INTO users VALUES {};
         CREATE TABLE orders (id INT PRIMARY KEY, user_id INT); CREATE INDEX by_user ON orders (user_id);
         INSERT INTO orders SELECT id, id FROM users; INSERT INTO orders SELECT id + {USERS}, id FROM users;
         {}",
        users.join(","),
        if engine == Engine::MariaDb { "ANALYZE TABLE users, orders" } else { "ANALYZE" }
    ));
    database
}

fn config(url: &str, timeout: &str, query: &str) -> String {
    format!(
        "[origins.shop]\nurl = '{url}'\ntimeout = '{timeout}'\n\
         [sources.list]\nkey = 'list:{{id}}'\norigin = 'shop'\nformat = 'json-rows'\nquery = \"{query}\"\n"
    )
}

/// `urls` are the origin's settings for them. Changes to `orders` must show their `user_id`.
fn followed_config(urls: &str, query: &str) -> String {
    config("URL", "25s", query)
        .replace("url = 'URL'", &format!("{urls}\nfollow-changes = true\nmax-lag = '60s'"))
}

fn get_all(node: &Node, ids: RangeInclusive<u32>) -> Vec<Reply> {
    node.client().pipeline(ids.map(|id| ["GET".into(), format!("list:{id}")]))
}

fn orders_of(id: u32) -> Reply {
    Reply::bulk(format!(r#"[{{"id":{id},"name":"u{id}"}},{{"id":{},"name":"u{id}"}}]"#, id + USERS))
}

#[track_caller]
fn assert_orders(node: &Node, ids: RangeInclusive<u32>) {
    for (id, reply) in ids.clone().zip(get_all(node, ids)) {
        assert_eq!(reply, orders_of(id));
    }
}

fn field(node: &Node, name: &str) -> Reply {
    node.client().source_field("list", name)
}

fn cold_keys_of_a_join_share_few_statements(engine: Engine) {
    let database = shop(engine);
    for query in [JOIN, &format!("{JOIN} LIMIT 5")] {
        let node = server(&config(&database.url(), "25s", query)).start();
        let before = database.selects();
        assert_orders(&node, 1..=USERS);
        let statements = database.selects() - before;
        println!("{engine}: {statements} statements for {query}");
        assert!(statements <= 100, "{statements} statements for {query}");
        assert!(field(&node, "batch_limit").int() > 1);
        assert_eq!(field(&node, "unbatched_because"), Reply::Nil);
    }
}

fn failing_keys_fail_no_others_however_many_they_are(engine: Engine) {
    let database = shop(engine);
    let query = "SELECT (SELECT o.id FROM orders o WHERE o.user_id = u.id AND (o.id = u.id OR u.id % 5 = 0)) AS n \
                 FROM users u WHERE u.id = {id}";
    let node = server(&config(&database.url(), "25s", query)).start();
    for (id, reply) in (1..).zip(get_all(&node, 1..=600)) {
        if id % 5 == 0 {
            assert_eq!(reply.error_code(), Some("ORIGINDOWN"));
        } else {
            assert_eq!(reply, Reply::bulk(format!(r#"[{{"n":{id}}}]"#)));
        }
    }
    assert_eq!(field(&node, "breaker"), Reply::bulk("closed"));
}

fn a_key_that_never_ends_leaves_the_others_their_answers(engine: Engine) {
    let database = shop(engine);
    let endless = "SELECT count(*) FROM orders a, orders b, orders c WHERE a.id + b.id + c.id > u.id";
    let query = format!(
        "SELECT CASE WHEN u.id = 20 THEN ({endless}) ELSE 0 END AS n FROM users u WHERE u.id = {{id}}"
    );
    let url = database.url() + if engine == Engine::Postgres { "?options=-c%20jit%3Doff" } else { "" };
    let node = server(&config(&url, "6s", &query)).start();
    get_all(&node, 100..=100);
    for (id, reply) in (1..).zip(get_all(&node, 1..=30)) {
        if id == 20 {
            assert_eq!(reply.error_code(), Some("ORIGINDOWN"));
        } else {
            assert_eq!(reply, Reply::bulk(r#"[{"n":0}]"#));
        }
    }
}

fn a_failing_origin_is_never_a_missing_row(engine: Engine) {
    let database = shop(engine);
    let node = server(&config(&database.url(), "25s", JOIN)).start();
    assert_orders(&node, 1..=100);
    database.stop();
    assert!(get_all(&node, 101..=700).iter().all(|reply| reply.error_code() == Some("ORIGINDOWN")));
    database.start_again();
    eventually("the breaker closes", || (1001..=1004).all(|id| get_all(&node, id..=id) == [orders_of(id)]));
    database.sql("ALTER TABLE orders RENAME TO gone");
    assert!(get_all(&node, 701..=800).iter().all(|reply| reply.error_code() == Some("ORIGINDOWN")));
    database.sql("ALTER TABLE gone RENAME TO orders");
    eventually("the rows come", || get_all(&node, 101..=800) == Vec::from_iter((101..=800).map(orders_of)));
}

fn a_key_that_is_invalidated_during_its_batch_is_not_stored(engine: Engine) {
    let database = shop(engine);
    let proxy = Proxy::start(database.port());
    let node = server(&config(&database.url_through(proxy.port()), "25s", JOIN)).start();
    assert_orders(&node, 1..=300);
    proxy.hang();
    thread::scope(|scope| {
        scope.spawn(|| assert_orders(&node, 301..=500));
        eventually("every key is loading", || field(&node, "loading").int() == 200);
        // The pipeline would load any later key again.
        node.client().call(["DEL", "list:301"]);
        proxy.resume();
    });
    let exists = |key| node.client().call(["EXISTS", key]).int();
    assert_eq!(["list:301", "list:302", "list:500"].map(exists), [0, 1, 1]);
}

fn nodes_of_a_fleet_share_what_their_batches_load(engine: Engine) {
    let database = shop(engine);
    let redis = Redis::start();
    let shared = format!("[shared]\nurl = '{}'\nlock-ttl = '20s'\n", redis.url());
    // It leaves the order open, so on MySQL the first batches give up their locks and are regrouped.
    let config = config(&database.url(), "25s", JOIN.trim_end_matches("ORDER BY o.id")) + &shared;
    let nodes = [(); 2].map(|()| server(&config).start());
    let before = database.selects();
    thread::scope(|scope| {
        for node in &nodes {
            scope.spawn(|| assert_orders(node, 1..=USERS));
        }
    });
    let statements = database.selects() - before;
    assert!(statements <= 200, "{statements} statements");
    eventually("no lock is left", || redis.run("KEYS tw:1:lock:*").items().is_empty());
}

fn a_batch_that_outgrows_its_memory_goes_on_in_smaller_ones(engine: Engine) {
    let database = shop(engine);
    let query =
        "SELECT repeat('x', CASE WHEN id > 100 THEN 100000 ELSE 1 END) AS text FROM users WHERE id = {id}";
    let node =
        server(&format!("[server]\nmaxmemory = '32mb'\n{}", config(&database.url(), "25s", query))).start();
    get_all(&node, 1..=100);
    let long = Reply::bulk(format!(r#"[{{"text":"{}"}}]"#, "x".repeat(100_000)));
    assert!(get_all(&node, 101..=250).iter().all(|reply| *reply == long));
}

fn what_a_batch_read_from_a_lagging_replica_does_not_outlast_a_sync(engine: Engine) {
    let primary = engine.start_with_change_log();
    let replica = primary.start_replica();
    let primary = with_orders(primary, engine);
    if engine == Engine::Postgres {
        primary.sql("ALTER TABLE orders REPLICA IDENTITY FULL");
    }
    replica.catch_up_with(&primary);
    let urls = format!("url = '{}'\nchanges-url = '{}'", replica.url(), primary.url());
    let node = server(&followed_config(&urls, JOIN)).start();
    assert_orders(&node, 1..=100);

    replica.pause_replay();
    // One change is traced by its key, and the other by a lookup.
    primary.sql(&format!(
        "DELETE FROM orders WHERE id > {USERS} AND user_id <= 300; UPDATE users SET name = 'new' WHERE id <= 200"
    ));
    let before = replica.selects();
    assert_orders(&node, 101..=600);
    let statements = replica.selects() - before;
    assert!(statements < 250, "{statements} statements for 500 keys");
    thread::scope(|scope| {
        let sync = scope.spawn(|| node.client().call(["TW.SYNC"]));
        assert_orders(&node, 601..=700);
        assert!(!sync.is_finished(), "it did not wait for the replica");
        replica.resume_replay();
        assert_eq!(sync.join().unwrap(), Reply::ok());
    });

    for (id, reply) in (1..).zip(get_all(&node, 1..=300)) {
        let name = if id <= 200 { "new".into() } else { format!("u{id}") };
        assert_eq!(reply, Reply::bulk(format!(r#"[{{"id":{id},"name":"{name}"}}]"#)));
    }
    assert_eq!(node.client().call(["EXISTS", "list:301", "list:600"]).int(), 2);
}

#[test]
fn tied_rows_that_a_batch_gave_in_another_order_are_not_counted_as_stale() {
    let database = Engine::Postgres.start_with_change_log();
    // Most rows are user 1's. Alone they are read from the table, and in a batch from the index, backwards.
    database.sql(
        "CREATE TABLE orders (id INT PRIMARY KEY, user_id INT, day INT);
         ALTER TABLE orders REPLICA IDENTITY FULL;
         INSERT INTO orders SELECT n, CASE WHEN n <= 3000 THEN 1 ELSE n END, 0 FROM generate_series(1, 4000) AS n;
         CREATE INDEX ON orders (user_id, id DESC); ANALYZE orders",
    );
    let query = "SELECT id FROM orders WHERE user_id = {id} ORDER BY day";
    let config = followed_config(&format!("url = '{}'", database.url()), query) + "audit = 10\n";
    let node = server(&config).start();
    let mut client = node.client();
    let keys = ["list:3001", "list:3002", "list:3003", "list:1"];
    eventually("a batch gives the newest order first", || {
        client.call(["DEL"].into_iter().chain(keys));
        client.call(["MGET"].into_iter().chain(keys)).items()[3].text().starts_with(r#"[{"id":3000}"#)
    });
    eventually("the audit has dropped it", || {
        client.call(["GET", "list:1"]).text().starts_with(r#"[{"id":1}"#)
    });
    assert_eq!(field(&node, "audit_stale").int(), 0);
}

#[test]
fn a_batch_with_a_bad_plan_is_given_up() {
    let database = shop(Engine::Postgres);
    database.sql(
        "CREATE TABLE words AS SELECT n || '-' AS word FROM generate_series(1, 100000) AS n;
         CREATE INDEX ON words (word); ANALYZE words",
    );
    // The index serves only a pattern that is known when the query is planned.
    let query = "SELECT word FROM words WHERE word LIKE {id} || '-%'";
    let node = server(&config(&database.url(), "25s", query)).start();
    get_all(&node, 1..=1);
    let mut first = 2;
    eventually("the source is no longer batched", || {
        for (id, reply) in (first..).zip(get_all(&node, first..=first + 15)) {
            assert_eq!(reply, Reply::bulk(format!(r#"[{{"word":"{id}-"}}]"#)));
        }
        first += 16;
        field(&node, "batch_limit").int() == 1
    });
    assert!(field(&node, "unbatched_because").text().contains("a batch of 16 keys took"));
}

#[test]
fn check_says_whether_a_query_is_batched() {
    let database = shop(Engine::MariaDb);
    for (query, line) in
        [(JOIN, "  batched\n"), (&format!("{JOIN}, rand()"), "  not batched, because it uses `rand`")]
    {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("t.toml"), config(&database.url(), "25s", query)).unwrap();
        let output = Command::new(TIDEWALL).args(["check", "t.toml"]).current_dir(&folder).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        assert!(printed.contains(line), "{printed}");
    }
}
