//! A name comes to lead to another server, while the old one stays up.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tidewall_testkit::{Database, Engine, Proxy, eventually};

use crate::rig::{Cache, Pair, followed, on_both, split, unfollowed};

const WRITE: &str = "UPDATE items SET name = 'new' WHERE id = 1; INSERT INTO items VALUES (9, 'in')";

on_both!(
    loads_and_the_stream_move_together,
    loads_that_are_not_followed_move_too,
    a_stream_that_stays_behind_is_lost,
    no_barrier_passes_on_a_primary_that_was_fenced,
    no_barrier_passes_on_a_primary_that_was_left_writable,
);

fn switch_over(pair: &Pair, name: &Proxy) {
    pair.replica.catch_up_with(&pair.primary);
    pair.replica.promote();
    name.redirect(pair.replica.port());
}

fn loads_and_the_stream_move_together(engine: Engine) {
    let pair = Pair::start(engine);
    let name = Proxy::start(pair.primary.port());
    let cache = Cache::start(followed(&pair.primary.url_through(name.port())));
    assert_eq!(cache.read("1 9"), "n1 -");
    switch_over(&pair, &name);
    pair.replica.sql(WRITE);
    cache.becomes("1 9", "new in");
    cache.wait_until_ready();
    assert_eq!(cache.read("2"), "n2");
    pair.replica.sql("UPDATE items SET name = 'later' WHERE id = 2");
    cache.sync().unwrap();
    assert_eq!(cache.read("2"), "later");
}

fn loads_that_are_not_followed_move_too(engine: Engine) {
    let pair = Pair::start(engine);
    let name = Proxy::start(pair.primary.port());
    let cache = Cache::start(unfollowed(&pair.primary.url_through(name.port())));
    assert_eq!(cache.read("1"), "n1");
    switch_over(&pair, &name);
    let rows = Vec::from_iter((100..5000).map(|id| format!("({id}, 'in')")));
    pair.replica.sql(&format!("INSERT INTO items VALUES {}", rows.join(",")));
    let next = AtomicU32::new(100);
    eventually("a load reaches the new server", || {
        cache.read(&next.fetch_add(1, Relaxed).to_string()) == "in"
    });
}

fn a_stream_that_stays_behind_is_lost(engine: Engine) {
    let pair = Pair::start(engine);
    let name = Proxy::start(pair.primary.port());
    let log_name = Proxy::start(pair.primary.port());
    let url = |name: &Proxy| pair.primary.url_through(name.port());
    let cache = Cache::start(split(&url(&name), &url(&log_name)));
    assert_eq!(cache.read("1 9"), "n1 -");
    switch_over(&pair, &name);
    pair.replica.sql(WRITE);
    cache.wait_until_lost("changes-url: it leads neither");
    assert_eq!(cache.read("1 9"), "new in");
    log_name.redirect(pair.replica.port());
    assert_eq!(cache.ready().read("1 9"), "new in");
}

fn no_barrier_passes_on_a_primary_that_was_fenced(engine: Engine) {
    let pair = Pair::start(engine);
    let name = Proxy::start(pair.primary.port());
    let cache = Cache::start(followed(&pair.primary.url_through(name.port())));
    pair.primary.sql(match pair.primary {
        Database::MariaDb(_) => "SET GLOBAL read_only = ON",
        Database::Postgres(_) => {
            "ALTER SYSTEM SET default_transaction_read_only = on; SELECT pg_reload_conf()"
        }
    });
    // While the name still leads there, nothing is written anywhere.
    cache.sync().unwrap();
    assert_eq!(cache.read("1"), "n1");
    switch_over(&pair, &name);
    pair.replica.sql(WRITE);
    eventually("a barrier passes", || cache.sync().is_ok());
    assert_eq!(cache.read("1 9"), "new in");
}

fn no_barrier_passes_on_a_primary_that_was_left_writable(engine: Engine) {
    let pair = Pair::start(engine);
    let name = Proxy::start(pair.primary.port());
    let cache = Cache::start(followed(&pair.primary.url_through(name.port())));
    pair.primary.sql("UPDATE items SET name = 'last' WHERE id = 1");
    cache.sync().unwrap();
    assert_eq!(cache.read("1 9"), "last -");
    std::thread::sleep(std::time::Duration::from_millis(500));
    switch_over(&pair, &name);
    pair.replica.sql(WRITE);
    eventually("a barrier passes", || cache.sync().is_ok());
    assert_eq!(cache.read("1 9"), "new in");
}

#[test]
fn a_url_with_several_hosts_leaves_a_primary_that_was_demoted() {
    let pair = Pair::start(Engine::Postgres);
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", pair.primary.port(), pair.replica.port());
    let cache =
        Cache::start(followed(&format!("postgres://app@{hosts}/postgres?target_session_attrs=read-write")));
    assert_eq!(cache.read("1 9"), "n1 -");
    pair.primary.sql("ALTER SYSTEM SET default_transaction_read_only = on; SELECT pg_reload_conf()");
    pair.replica.promote();
    pair.replica.sql(WRITE);
    cache.becomes("1 9", "new in");
    cache.ready().sync().unwrap();
}
