//! `tidewall check` on a followed origin. Each remedy that it prints is run, to see that it mends.

use std::process::Command;

use tidewall_testkit::{Database, Engine, MariaDb, Postgres, eventually, free_port};

use crate::rig::{PASSWORD, TIDEWALL, assert_no_password, config, with_users};

const FOLLOW_CHANGES: &str = "tidewall.toml:3: origins.shop.follow-changes:";

/// The exit status, and all that was printed.
fn check(config: &str) -> (Option<i32>, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("tidewall.toml"), config).unwrap();
    let output =
        Command::new(TIDEWALL).args(["check", "tidewall.toml"]).current_dir(&folder).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_no_password(&printed);
    (output.status.code(), printed)
}

#[track_caller]
fn assert_passes(config: &str) {
    let (status, printed) = check(config);
    let is_ready = printed.contains("following changes") && printed.contains("is ready to serve");
    assert!(status == Some(0) && is_ready, "{printed}");
}

#[track_caller]
fn assert_fails(config: &str, parts: &[&str]) {
    let (status, printed) = check(config);
    let error = printed.lines().find(|line| line.starts_with("error: tidewall.toml:"));
    let is_explained = error.is_some_and(|error| parts.iter().all(|part| error.contains(part)));
    assert!(status == Some(1) && is_explained, "wanted {parts:?} in:\n{printed}");
}

#[test]
fn a_mixed_binlog_is_refused_with_its_remedy() {
    let database = with_users(Database::MariaDb(MariaDb::start_with(&["--log-bin=binlog"], None)));
    let config = config(&database, database.port());
    let remedy = "SET GLOBAL binlog_format = 'ROW';";
    assert_fails(&config, &[FOLLOW_CHANGES, "MIXED", remedy]);
    database.sql(remedy);
    assert_passes(&config);
}

#[test]
fn a_low_wal_level_is_refused_with_its_remedy() {
    let database = with_users(Database::Postgres(Postgres::start()));
    let config = config(&database, database.port());
    let remedy = "ALTER SYSTEM SET wal_level = logical;";
    assert_fails(&config, &[FOLLOW_CHANGES, "wal_level is replica", remedy, "restart"]);
    database.sql(remedy);
    database.stop();
    database.start_again();
    assert_passes(&config);
    let left = "SELECT pubname FROM pg_publication UNION ALL SELECT slot_name FROM pg_replication_slots";
    eventually("checking has left nothing behind", || database.sql(left).is_empty());
}

fn a_missing_privilege_is_refused_with_its_remedy(engine: Engine) {
    let database = with_users(engine.start_with_change_log());
    let config = config(&database, database.port());
    let (revoke, remedy) = match engine {
        Engine::MariaDb => (
            "REVOKE REPLICATION SLAVE ON *.* FROM cache",
            "GRANT REPLICATION SLAVE, BINLOG MONITOR ON *.* TO `cache`@`%`",
        ),
        Engine::Postgres => ("ALTER ROLE cache NOREPLICATION", "ALTER ROLE cache REPLICATION;"),
    };
    database.sql(revoke);
    assert_fails(&config, &[FOLLOW_CHANGES, remedy]);
    database.sql(remedy);
    assert_passes(&config);
}

fn a_bad_changes_url_is_refused(engine: Engine) {
    let database = with_users(engine.start_with_change_log());
    assert_fails(&config(&database, free_port()), &["origins.shop.changes-url:", "refused"]);

    let mut wrong_password = config(&database, database.port());
    wrong_password.insert(wrong_password.rfind(PASSWORD).unwrap() + PASSWORD.len(), 'x');
    assert_fails(&wrong_password, &["password"]);
}

on_both_databases!(a_missing_privilege_is_refused_with_its_remedy, a_bad_changes_url_is_refused);
