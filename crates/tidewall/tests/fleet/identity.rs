//! Deployments whose one address leads to different databases.

use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use tidewall_testkit::{Database, Engine, Proxy, Redis, Reply, eventually, free_port};

use crate::rig::*;

fn database(engine: Engine, owner: &str) -> Database {
    let database = engine.start_with_change_log();
    database.sql(&format!(
        "CREATE TABLE items (id INT PRIMARY KEY, owner VARCHAR(9));
         INSERT INTO items VALUES (1, '{owner}'), (2, '{owner}'), (3, '{owner}')"
    ));
    database
}

/// Where the address leads for the connections that are made from now on.
fn switch(port: u16) -> (Proxy, Arc<AtomicU16>) {
    let target = Arc::new(AtomicU16::new(port));
    let chosen = Arc::clone(&target);
    (Proxy::choosing(move || chosen.load(Relaxed)), target)
}

fn config(redis: &Redis, url: &str, settings: &str) -> String {
    format!(
        "{}[origins.db]\nurl = '{url}'\ntimeout = '25s'\n{settings}
        [sources.item]
        key = 'item:{{id:int}}'
        origin = 'db'
        table = 'items'
        columns = ['owner']
        format = 'value'
        ttl = '1h'",
        shared(&redis.url())
    )
}

fn only_nodes_of_one_database_share(engine: Engine) {
    let redis = Redis::start();
    let acme = database(engine, "acme");
    let globex = database(engine, "globex");
    let (proxy, target) = switch(acme.port());
    let config = config(&redis, &acme.url_through(proxy.port()), "");
    let first = node(&config).start();
    assert_eq!([get(&first, "item:1"), get(&first, "item:2")], ["acme", "acme"].map(Reply::bulk));
    // Only a shared value can still give the old owner.
    acme.sql("UPDATE items SET owner = 'unseen'");
    assert_eq!(get(&node(&config).start(), "item:1"), Reply::bulk("acme"));

    target.store(globex.port(), Relaxed);
    assert_eq!(get(&node(&config).start(), "item:1"), Reply::bulk("globex"));

    target.store(free_port(), Relaxed);
    let late = node(&config).start();
    assert_eq!(get(&late, "item:2").error_code(), Some("ORIGINDOWN"));
    target.store(globex.port(), Relaxed);
    eventually("it reaches its own database", || get(&late, "item:2") == Reply::bulk("globex"));
    globex.sql("UPDATE items SET owner = 'unseen'");
    assert_eq!(get(&late, "item:1"), Reply::bulk("globex"));
}

#[test]
fn only_nodes_of_one_mysql_share() {
    only_nodes_of_one_database_share(Engine::MariaDb);
}

#[test]
fn only_nodes_of_one_postgres_share() {
    only_nodes_of_one_database_share(Engine::Postgres);
}

#[test]
fn a_copy_of_a_database_shares_nothing_with_it() {
    let redis = Redis::start();
    let original = database(Engine::Postgres, "acme");
    let Database::Postgres(server) = &original else { unreachable!() };
    let copy = server.start_copy();
    copy.sql("UPDATE items SET owner = 'copy'");
    let (proxy, target) = switch(original.port());
    let config = config(&redis, &original.url_through(proxy.port()), "");
    let first = node(&config).start();
    assert_eq!(get(&first, "item:1"), Reply::bulk("acme"));
    target.store(copy.port(), Relaxed);
    assert_eq!(get(&node(&config).start(), "item:1"), Reply::bulk("copy"));
}

#[test]
fn a_named_origin_shares_from_the_start_of_an_outage() {
    let redis = Redis::start();
    let acme = database(Engine::Postgres, "acme");
    let named = |name: &str| node(&config(&redis, &acme.url(), &format!("identity = '{name}'"))).start();
    let first = named("shop");
    assert_eq!(get(&first, "item:1"), Reply::bulk("acme"));
    acme.stop();
    assert_eq!(get(&named("shop"), "item:1"), Reply::bulk("acme"));
    assert_eq!(get(&named("other"), "item:1").error_code(), Some("ORIGINDOWN"));
}
