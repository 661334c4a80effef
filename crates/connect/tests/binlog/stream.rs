//! The stream itself: rotated, cut, silent, purged, and shared with other nodes.

use std::thread::sleep;
use std::time::Duration;

use tidewall_testkit::{Proxy, eventually};

use crate::rig::{Cache, Db, items};

/// A cache that holds items 1 and 2, and reaches its database through a proxy.
fn proxied(db: &Db) -> (Proxy, Cache<'_>) {
    let proxy = Proxy::start(db.server.port());
    let cache = db.cache_at(&db.url_at("root", proxy.port()), &[items()]);
    cache.wait_until_followed();
    assert_eq!(cache.read("item:1 item:2"), "n1 n2");
    (proxy, cache)
}

fn while_cut(proxy: &Proxy, cache: &Cache, work: impl FnOnce()) {
    proxy.hang();
    proxy.cut();
    cache.wait_until_lost("item", "");
    work();
    proxy.resume();
    cache.wait_until_followed();
}

#[test]
fn a_cut_stream_resumes_across_rotations_and_keeps_what_did_not_change() {
    let db = Db::shared();
    let (proxy, cache) = proxied(&db);
    for name in ["a", "b"] {
        cache.traces("FLUSH BINARY LOGS");
        while_cut(&proxy, &cache, || {
            db.sql(&format!(
                "FLUSH BINARY LOGS; UPDATE items SET name = '{name}' WHERE id = 1; FLUSH BINARY LOGS"
            ));
        });
        assert_eq!(cache.read("item:1 item:2"), format!("{name} n2"));
    }
    assert_eq!((cache.stream("item").flushes, cache.loads("item")), (0, 2 + 2));
}

#[test]
fn a_silent_stream_is_given_up_and_resumed() {
    let db = Db::shared();
    let (proxy, cache) = proxied(&db);
    proxy.hang();
    db.sql("UPDATE items SET name = 'new' WHERE id = 1");
    cache.wait_until_lost("item", "silent");
    proxy.resume();
    cache.wait_until_followed();
    assert_eq!((cache.read("item:1 item:2").as_str(), cache.stream("item").flushes), ("new n2", 0));
}

#[test]
fn a_locked_table_does_not_cost_the_stream() {
    let db = Db::shared();
    let cache = db.cache(&[items()]);
    cache.traces("LOCK TABLES items WRITE; DO SLEEP(4.5); UPDATE items SET name = 'new'");
    assert_eq!((cache.read("item:1").as_str(), cache.stream("item").losses), ("new", 0));
}

#[test]
fn rows_that_are_older_than_the_catalogue_are_not_missed() {
    let db = Db::shared();
    db.sql("ALTER TABLE items ADD code INT DEFAULT 9 AFTER id");
    let (proxy, cache) = proxied(&db);
    while_cut(&proxy, &cache, || {
        db.sql(
            "ALTER TABLE items MODIFY code INT FIRST; UPDATE items SET name = 'new' WHERE id = 1;
             ALTER TABLE items MODIFY code INT AFTER id",
        );
    });
    assert_eq!(cache.read("item:1 item:2"), "new n2");
}

#[test]
fn a_purged_log_is_a_gap() {
    let db = Db::alone();
    let (proxy, cache) = proxied(&db);
    while_cut(&proxy, &cache, || {
        db.sql("UPDATE items SET name = 'new' WHERE id = 1; FLUSH BINARY LOGS");
        let newest = &db.sql("SHOW BINARY LOGS").pop().unwrap()[0];
        // A file stays while a reader that has gone is thought to be using it.
        eventually("the log is purged", || {
            db.sql(&format!("PURGE BINARY LOGS TO '{newest}'; SHOW BINARY LOGS")).len() == 1
        });
    });
    assert_eq!((cache.read("item:1").as_str(), cache.stream("item").flushes), ("new", 1));
}

#[test]
fn a_reset_log_is_a_gap_even_if_it_has_grown_back() {
    let db = Db::alone();
    let reset = if db.server.try_sql("SHOW MASTER STATUS").is_ok() {
        "RESET MASTER"
    } else {
        "RESET BINARY LOGS AND GTIDS"
    };
    db.server.cut_connections();
    db.sql(reset);
    let (proxy, cache) = proxied(&db);
    while_cut(&proxy, &cache, || {
        db.server.cut_connections();
        db.sql(&format!(
            "UPDATE items SET name = 'new' WHERE id = 1; {reset}; INSERT INTO items VALUES (4, '')"
        ));
    });
    assert_eq!((cache.read("item:1").as_str(), cache.stream("item").flushes), ("new", 1));
}

#[test]
fn a_server_with_another_identity_is_a_gap_though_its_log_looks_the_same() {
    let db = Db::alone();
    let (proxy, cache) = proxied(&db);
    while_cut(&proxy, &cache, || {
        db.sql("SET GLOBAL server_id = 7; SET sql_log_bin = 0; UPDATE items SET name = 'new'");
    });
    assert_eq!((cache.read("item:1").as_str(), cache.stream("item").flushes), ("new", 1));
}

#[test]
fn idle_nodes_stay_connected_run_no_select_and_leave_nothing_behind() {
    let db = Db::alone();
    let nodes = [db.cache(&[items()]), db.cache(&[items()])];
    nodes.iter().for_each(|node| assert_eq!(node.read("item:1"), "n1"));
    let selects = db.server.selects();
    db.server.sql(&format!("UPDATE {}.items SET name = 'new'", db.name));
    // Longer than the shield bears silence.
    sleep(Duration::from_millis(3500));
    assert_eq!(db.server.selects(), selects);
    for node in &nodes {
        let stream = node.stream("item");
        assert_eq!(stream.losses, 0);
        assert!(stream.lag.unwrap() < Duration::from_secs(3), "{:?}", stream.lag);
        assert_eq!(node.read("item:1"), "new");
    }
    drop(nodes);
    eventually("the server forgets them", || {
        db.server.sql("SHOW PROCESSLIST").iter().all(|connection| !connection[4].starts_with("Binlog Dump"))
    });
}
