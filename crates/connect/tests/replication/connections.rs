//! How the stream is reached, and what it leaves behind when it breaks.

use tidewall_connect::OriginOptions;
use tidewall_testkit::{Certificates, PgBouncer, Proxy, eventually};

use crate::rig::*;

fn with_changes_url(url: &str, changes_url: &str) -> OriginOptions {
    let mut options = following(url);
    options.follow.as_mut().unwrap().url = Some(changes_url.into());
    options
}

#[test]
fn changes_are_not_lost_to_a_cut_or_a_silent_stream() {
    let db = Db::new(ITEMS);
    let proxy = Proxy::start(SHARED.port());
    let cache = Cache::start(with_changes_url(&db.url(), &db.url_at(proxy.port())), &[items()]);
    cache.hold(&["item:1", "item:7"]);
    proxy.hang();
    db.run("INSERT INTO items VALUES (7, 'unheard')");
    proxy.cut();
    proxy.resume();
    cache.becomes("item:7", "unheard");

    cache.hold(&["item:1"]);
    proxy.hang();
    db.run("UPDATE items SET name = 'unheard'");
    cache.becomes("item:1", "unheard");
    // To the server this is a frozen Tidewall: the connection is open, and says nothing.
    eventually("the server drops the slot", || db.slots().is_empty());
    proxy.resume();
    cache.traces(&db, "UPDATE items SET name = 'new'", &[("item:1", "new")]);
    drop(cache);
    eventually("the slot ends with the shield", || db.slots().is_empty());
}

#[test]
fn a_restart_is_a_gap() {
    let server = start_server();
    let db = Db::on(&server, "", ITEMS);
    let cache = db.follow_items();
    server.stop();
    cache.lost("item", "");
    server.start_again();
    let db = db.session();
    db.run("UPDATE items SET name = 'early' WHERE id = 1");
    cache.traces(
        &db,
        "UPDATE items SET name = 'new' WHERE id = 2",
        &[("item:1", "early"), ("item:2", "new")],
    );
    assert_eq!(cache.stream("item").flushes, 1);
}

#[test]
fn a_catalogue_that_cannot_be_read_is_a_lost_stream() {
    let db = Db::new(&format!("{ITEMS} CREATE PUBLICATION tidewall FOR TABLE items"));
    let cache = Cache::start(following(&db.role("REPLICATION")), &[items()]).ready();
    let function = "EXECUTE ON FUNCTION pg_partition_ancestors";
    db.run(&format!("REVOKE {function} FROM PUBLIC"));
    cache.lost("item", "the catalogue cannot be read");
    db.run(&format!("GRANT {function} TO PUBLIC"));
    cache.traces(&db, "UPDATE items SET name = 'new'", &[("item:1", "new")]);
}

#[test]
fn the_slot_keeps_up_with_writes_to_other_databases() {
    let db = Db::new(ITEMS);
    let elsewhere = Db::new(ITEMS);
    let cache = db.follow_items();
    elsewhere.run("UPDATE items SET name = 'unrelated'");
    let written = &elsewhere.column("SELECT pg_current_wal_lsn()")[0];
    eventually("the slot holds none of it", || {
        db.run("CHECKPOINT");
        db.is(&format!(
            "temporary AND restart_lsn >= '{written}' FROM pg_replication_slots WHERE database = current_database()"
        ))
    });
    assert_eq!(cache.stream("item").losses, 0);
}

#[test]
fn waiting_for_a_slot_is_explained_and_leaves_no_second_one() {
    let server = start_server();
    let db = Db::on(&server, "", ITEMS);
    let writer = db.session();
    writer.run("BEGIN; UPDATE items SET name = 'early' WHERE id = 1");
    let waiting = format!("such as that of process {}", writer.column("SELECT pg_backend_pid()")[0]);
    let proxy = Proxy::start(server.port());
    let start = || Cache::start(following(&db.url_at(proxy.port())), &[items()]);

    start().lost("item", &waiting);
    eventually("the abandoned slot is dropped", || db.slots().is_empty());
    let cache = start();
    cache.lost("item", &waiting);
    assert_eq!(cache.get("item:1"), "n1");
    let slots = db.slots();
    let senders = || db.column("SELECT active_pid FROM pg_replication_slots");
    let first_sender = senders();
    proxy.cut();
    eventually("another sender takes over", || {
        let senders = senders();
        assert!(senders.len() <= 1, "{senders:?}");
        senders.iter().any(|sender| sender != "NULL" && !first_sender.contains(sender))
    });
    assert_eq!(db.slots(), slots);
    writer.run("COMMIT");
    cache.traces(
        &db,
        "UPDATE items SET name = 'new' WHERE id = 2",
        &[("item:1", "early"), ("item:2", "new")],
    );
}

#[test]
fn queries_may_go_through_a_pooler() {
    let db = Db::new(ITEMS);
    let pooler = PgBouncer::start(&SHARED, 2);
    let pooled = db.url_at(pooler.port());
    assert_eq!(check(with_changes_url(&pooled, &db.url()), &items()), Ok(vec![]));
    let cache = Cache::start(with_changes_url(&pooled, &db.url()), &[items()]);
    cache.traces(&db, "UPDATE items SET name = 'new'", &[("item:1", "new")]);
}

#[test]
fn the_stream_uses_tls_and_every_kind_of_password() {
    let db = Db::new(&format!(
        "{ITEMS} CREATE PUBLICATION tidewall FOR TABLE items; SET password_encryption = md5;
         CREATE ROLE by_md5 LOGIN REPLICATION PASSWORD 'hunter2'; RESET password_encryption;
         CREATE ROLE by_password LOGIN REPLICATION PASSWORD 'hunter2'"
    ));
    let url = db.role("REPLICATION");
    let verified =
        |by: &Certificates| format!("{url}?sslmode=verify-full&sslrootcert={}", by.authority().display());
    let as_role = |role| format!("{}?sslmode=disable", url.replacen(&db.name, role, 1));
    let checked = |changes_url: &str| check(with_changes_url(&db.url(), changes_url), &items());
    for good in [as_role("by_md5"), as_role("by_password"), as_role(&db.name)] {
        assert_eq!(checked(&good), Ok(vec![]), "{good}");
    }
    for bad in [url.replace("hunter2", "hunter3"), verified(&Certificates::generate())] {
        let error = checked(&bad).unwrap_err();
        assert!(error.starts_with("changes-url: cannot connect") && !error.contains("hunter"), "{error}");
    }

    let cache =
        Cache::start(following(&format!("{}&channel_binding=require", verified(&CERTIFICATES))), &[items()]);
    cache.traces(&db, "UPDATE items SET name = 'new'", &[("item:1", "new")]);
    assert!(db.is("ssl FROM pg_stat_ssl JOIN pg_replication_slots ON active_pid = pid WHERE database = current_database()"));
}
