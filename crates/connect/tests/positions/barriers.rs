//! A read after a barrier sees every commit that was acknowledged before it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use tidewall_testkit::{Engine, Proxy, Session, eventually};

use crate::rig::{Cache, followed, on_both, server, split};

on_both!(
    it_holds_among_other_writers_and_readers,
    it_covers_ddl,
    it_fails_while_the_stream_is_cut_and_loads_are_still_known_to_be_fresh,
);

fn it_holds_among_other_writers_and_readers(engine: Engine) {
    let server = server(engine);
    let cache = Cache::start(followed(&server.url()));
    let is_done = AtomicBool::new(false);
    let deadline = Instant::now() + Duration::from_secs(60);
    let goes_on = || !is_done.load(Relaxed) && Instant::now() < deadline;
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut other = Session::connect(&server.url()).unwrap();
            for round in (0..).take_while(|_| goes_on()) {
                other.try_sql(&format!("UPDATE items SET name = 'o{round}' WHERE id = 2")).unwrap();
                cache.read("1 2");
            }
        });
        let mut writer = Session::connect(&server.url()).unwrap();
        for round in 0..200 {
            writer.try_sql(&format!("UPDATE items SET name = 'v{round}' WHERE id = 1")).unwrap();
            if engine == Engine::MariaDb && round % 50 == 25 {
                writer.try_sql("FLUSH BINARY LOGS").unwrap();
            }
            cache.sync().unwrap();
            assert_eq!(cache.read("1"), format!("v{round}"));
        }
        is_done.store(true, Relaxed);
    });
    assert_eq!(cache.stream().flushes, 0);
}

fn it_covers_ddl(engine: Engine) {
    let server = server(engine);
    let cache = Cache::start(followed(&server.url()));
    let mut writer = Session::connect(&server.url()).unwrap();
    for round in 0..5 {
        cache.read("1");
        writer.try_sql(&format!("ALTER TABLE items RENAME COLUMN name TO old{round}")).unwrap();
        writer.try_sql(&format!("ALTER TABLE items ADD COLUMN name VARCHAR(9) DEFAULT 'd{round}'")).unwrap();
        cache.sync().unwrap();
        assert_eq!(cache.read("1"), format!("d{round}"));
    }
}

fn it_fails_while_the_stream_is_cut_and_loads_are_still_known_to_be_fresh(engine: Engine) {
    let server = server(engine);
    let link = Proxy::start(server.port());
    let cache = Cache::start(split(&server.url(), &server.url_through(link.port())));
    cache.read("1");
    link.hang();
    server.sql("UPDATE items SET name = 'new' WHERE id = 1");
    assert!(!cache.passes_soon());
    eventually("loads are found to be fresh", || cache.is_visible_soon());
    link.resume();
    eventually("a barrier passes", || cache.sync().is_ok());
    assert_eq!(cache.read("1"), "new");
}

#[test]
fn a_commit_that_is_not_flushed_counts_and_a_quiet_log_is_not_written_to() {
    let server = server(Engine::Postgres);
    server.sql("ALTER SYSTEM SET wal_writer_delay = '10s'; ALTER SYSTEM SET autovacuum = off; SELECT pg_reload_conf()");
    let cache = Cache::start(followed(&server.url()));
    let mut writer = Session::connect(&server.url()).unwrap();
    writer.try_sql("SET synchronous_commit = off").unwrap();
    for round in 0..100 {
        cache.read("1");
        writer.try_sql(&format!("UPDATE items SET name = 'v{round}' WHERE id = 1")).unwrap();
        cache.sync().unwrap();
        assert_eq!(cache.read("1"), format!("v{round}"));
    }

    // The first covers the commit that flushed the last.
    cache.sync().unwrap();
    writer.try_sql("BEGIN").unwrap();
    let finished = || server.sql("SELECT pg_snapshot_xmax(pg_current_snapshot())");
    let before = finished();
    for round in 0..20 {
        writer.try_sql(&format!("UPDATE items SET name = 'open{round}' WHERE id = 1")).unwrap();
        cache.sync().unwrap();
    }
    assert_eq!(finished(), before);
}

#[test]
fn it_passes_where_the_log_ends_with_a_segment() {
    let server = server(Engine::Postgres);
    let cache = Cache::start(followed(&server.url()));
    server.sql("UPDATE items SET name = 'new' WHERE id = 1; SELECT pg_switch_wal()");
    cache.sync().unwrap();
    assert_eq!(cache.read("1"), "new");
}
