//! Turning on follow-changes and the gate, or saying what to change.

use tidewall_testkit::{Engine, eventually};

use crate::rig::{Folder, Plain, assert_says};

const USERS: &str = "CREATE TABLE users (id INTEGER PRIMARY KEY)";

#[test]
fn changes_are_followed_where_the_database_allows_it() {
    for engine in Engine::ALL {
        let db = engine.start_with_change_log();
        db.sql(USERS);
        let written = || match engine {
            Engine::MariaDb => db.sql("SELECT @@gtid_binlog_pos"),
            Engine::Postgres => {
                db.sql("SELECT pubname FROM pg_publication UNION SELECT slot_name FROM pg_replication_slots")
            }
        };
        let folder = Folder::new();
        let before = written();
        folder.init(&db.url(), &["users"]);
        assert_eq!(written(), before);
        assert_says(&folder.file(), &["\nfollow-changes = true", "\nbloom = true"]);

        let node = folder.serve();
        db.sql("INSERT INTO users VALUES (1)");
        eventually("the new row is served", || {
            node.client().call(["GET", "users:1"]) == tidewall_testkit::Reply::bulk(r#"{"id":1}"#)
        });
    }
}

#[test]
fn otherwise_the_remedy_is_printed_and_written() {
    for (db, remedy) in Plain::each().zip(["DEL its key", "log_bin", "SET wal_level = logical"]) {
        db.sql(USERS);
        let folder = Folder::new();
        assert_says(&folder.init(&db.url(), &["users"]), &[remedy]);
        let file = folder.file();
        assert!(
            file.contains(remedy) && !file.contains("\nfollow-changes") && !file.contains("\nbloom"),
            "{file}"
        );
    }
}
