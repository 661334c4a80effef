//! Servers that restart, or are set up so that they cannot be followed.

use std::sync::Arc;

use tidewall_testkit::{Certificates, MariaDb};

use crate::rig::{Db, check, dialect, items, source, start_server};

#[test]
fn a_restart_is_a_gap_and_a_log_that_lacks_changes_is_refused_until_mended() {
    let db = Db::on(&start_server(&["--lower-case-table-names=1"]));
    let cache = db.cache(&[source("item:{id}", "Items")]);
    let restart = |flags: &[&str]| {
        db.server.stop();
        db.server.start_again_with(flags);
    };
    assert_eq!(cache.read("item:1"), "n1");
    cache.traces("UPDATE ITEMS SET name = 'a'");
    assert_eq!(cache.read("item:1"), "a");
    assert_eq!(cache.flushed_by("ALTER TABLE iTeMs MODIFY NaMe VARCHAR(80)"), "item");

    let flushes = cache.stream("item").flushes;
    restart(&[]);
    cache.wait_until_followed();
    assert!(cache.stream("item").flushes > flushes);

    let filter = format!("--binlog-ignore-db={}", db.name);
    for (flag, cause) in [("--skip-log-bin", "the binlog is off"), (&filter, "out of the binlog")] {
        restart(&[flag]);
        cache.wait_until_lost("item", cause);
        assert!(check(&db.url(), &items()).unwrap_err().contains(cause));
    }
    db.sql("UPDATE items SET name = 'b'");
    restart(&[]);
    cache.wait_until_followed();
    assert_eq!(cache.read("item:1"), "b");
}

#[test]
fn a_format_other_than_row_is_refused_until_mended() {
    let db = Db::alone();
    let cache = db.cache(&[items()]);
    db.sql("SET GLOBAL binlog_format = 'MIXED'");
    cache.wait_until_lost("item", "binlog_format is MIXED");
    let refusal = check(&db.url(), &items());
    db.sql("SET GLOBAL binlog_format = 'ROW'");
    assert!(refusal.unwrap_err().contains("SET GLOBAL binlog_format = 'ROW'"));
    cache.wait_until_followed();
    assert_eq!(cache.stream("item").flushes, 1);
}

#[test]
fn a_replica_that_does_not_log_its_updates_is_refused_until_promoted() {
    let primary = Db::shared();
    let db = Db::on(&start_server(&["--server-id=2", "--log-slave-updates=OFF"]));
    let cache = db.cache(&[items()]);
    let port = primary.server.port();
    db.sql(&dialect(
        format!("CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}"),
        format!("CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}"),
    ));
    cache.wait_until_lost("item", "a replica that does not log its updates");
    assert!(
        check(&db.url(), &items()).unwrap_err().contains(dialect("log_slave_updates", "log_replica_updates"))
    );
    db.sql("RESET REPLICA ALL");
    cache.wait_until_followed();
}

#[test]
fn the_log_is_read_over_tls_and_with_a_password() {
    let certificates = Certificates::generate();
    let flags = ["--log-bin=binlog", "--binlog-format=ROW", "--server-id=1"];
    let db = Db::on(&Arc::new(MariaDb::start_with(&flags, Some(&certificates))));
    let identity = format!(
        "ssl-mode=VERIFY_IDENTITY&ssl-ca={}&ssl-cert={}&ssl-key={}",
        certificates.authority().display(),
        certificates.client_certificate().display(),
        certificates.client_key().display()
    );
    for (user, demand, options) in
        [("plain", "NONE", "ssl-mode=DISABLED"), ("private", "SSL", ""), ("known", "X509", &identity)]
    {
        db.sql(&format!(
            "CREATE USER {user}@localhost IDENTIFIED BY 'hunter2' REQUIRE {demand}; GRANT ALL ON *.* TO {user}@localhost"
        ));
        let url = format!("mysql://{user}:hunter2@localhost:{}/{}?{options}", db.server.port(), db.name);
        let cache = db.cache_at(&url, &[items()]);
        cache.wait_until_followed();
        cache.read("item:1");
        cache.traces(&format!("UPDATE items SET name = '{user}'"));
        assert_eq!(cache.read("item:1"), user);
    }
}
