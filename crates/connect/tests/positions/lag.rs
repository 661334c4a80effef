//! A stream that is behind says so, whatever holds it up.

use std::time::Duration;

use tidewall_testkit::{Engine, Proxy, Session, eventually};

use crate::rig::{Cache, Pair, check, followed, on_both, server, split};

const MAX_LAG: Duration = Duration::from_secs(1);

on_both!(a_slow_link_is_lag, a_replica_that_does_not_show_a_change_is_lag);

#[track_caller]
fn wait_until_behind(cache: &Cache) {
    eventually("the stream is behind", || {
        cache.stream().lag.is_some_and(|lag| lag > MAX_LAG) && !cache.is_ready()
    });
}

fn a_slow_link_is_lag(engine: Engine) {
    let server = server(engine);
    let link = Proxy::start(server.port());
    let cache = Cache::begin(split(&server.url(), &server.url_through(link.port())), MAX_LAG).ready();
    assert_eq!(cache.read("1"), "n1");
    link.limit_rate(Some(20_000));
    let rows = Vec::from_iter((100..20_000).map(|id| format!("({id}, repeat('x', 80))")));
    server.sql(&format!(
        "INSERT INTO items VALUES {}; UPDATE items SET name = 'new' WHERE id = 1",
        rows.join(",")
    ));
    wait_until_behind(&cache);
    assert_eq!(cache.read("1"), "new");
    link.limit_rate(None);
    assert_eq!(cache.ready().read("1"), "new");
}

fn a_replica_that_does_not_show_a_change_is_lag(engine: Engine) {
    let pair = Pair::start(engine);
    let cache = Cache::begin(pair.loading_from_replica(), MAX_LAG).ready();
    pair.replica.pause_replay();
    pair.primary.sql("UPDATE items SET name = 'new' WHERE id = 1");
    wait_until_behind(&cache);
    assert_eq!(cache.read("1"), "n1");
    pair.replica.resume_replay();
    assert_eq!(cache.ready().read("1"), "new");
}

#[test]
fn a_log_that_is_a_replicas_lags_with_it() {
    let pair = Pair::start(Engine::MariaDb);
    let cache = Cache::begin(split(&pair.primary.url(), &pair.replica.url()), MAX_LAG).ready();
    for round in 0..5 {
        pair.primary.sql(&format!("UPDATE items SET name = 'v{round}' WHERE id = 1"));
        eventually("a barrier passes", || cache.sync().is_ok());
        assert_eq!(cache.read("1"), format!("v{round}"));
    }
    let mut blocker = Session::connect(&pair.replica.url()).unwrap();
    blocker.try_sql("BEGIN").unwrap();
    blocker.try_sql("SELECT * FROM items FOR UPDATE").unwrap();
    pair.primary.sql("UPDATE items SET name = 'new' WHERE id = 1");
    assert!(!cache.passes_soon());
    wait_until_behind(&cache);
    assert_eq!(cache.read("1"), "new");
    blocker.try_sql("ROLLBACK").unwrap();
    cache.wait_until_ready();

    pair.replica.pause_replay();
    cache.wait_until_lost("a replica that has stopped");
}

#[test]
fn a_replica_alone_is_followed_while_it_runs_and_passes_no_barrier() {
    let pair = Pair::start(Engine::MariaDb);
    let cache = Cache::start(followed(&pair.replica.url()));
    assert_eq!(cache.read("1"), "n1");
    pair.primary.sql("UPDATE items SET name = 'new' WHERE id = 1");
    cache.becomes("1", "new");
    assert!(cache.sync().unwrap_err().contains("point changes-url at the primary"));
    assert!(!cache.is_visible_soon());
    assert!(check(followed(&pair.replica.url())).unwrap()[0].contains("TW.SYNC and strict reads will fail"));

    pair.replica.pause_replay();
    cache.wait_until_lost("a replica that has stopped");
    assert!(check(followed(&pair.replica.url())).unwrap_err().contains("a replica that has stopped"));
    pair.replica.promote();
    cache.ready().sync().unwrap();
}
