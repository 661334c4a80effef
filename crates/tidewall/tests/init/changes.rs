//! Turning on follow-changes and the gate, or saying what to change.

use tidewall_testkit::{Database, Engine, MariaDb, Postgres, eventually};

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

const ODD_TABLES: [&str; 4] = ["it's \"x\"", "$$ $q$", "two\nlines\\", "x; DROP TABLE users; --"];

/// From its first comment to the empty line.
fn script_in(printed: &str) -> &str {
    let start = printed.find("-- As an administrator").unwrap_or_else(|| panic!("{printed}"));
    printed[start..].split("\n\n").next().unwrap()
}

/// Runs `init` anew, as its report says to, and sees a write to each table without a DEL.
fn assert_followed(db: &Database, url: &str, tables: &[&str]) -> Folder {
    let mut folder = Folder::new();
    folder.export("MINE", "hunter2");
    assert_says(&folder.run(0, &["init", url, "--all"]), &["Changes are followed"]);
    folder.run(0, &["check", "tidewall.toml"]);
    let node = folder.serve_unchecked();
    for table in tables {
        let read = || node.client().call(["GET", &format!("{table}:1")]);
        assert_eq!(read(), tidewall_testkit::Reply::Nil);
        let name = match db {
            Database::MariaDb(_) => format!("`{table}`"),
            Database::Postgres(_) => format!("\"{}\"", table.replace('"', "\"\"")),
        };
        db.sql(&format!("INSERT INTO {name} VALUES (1); UPDATE {name} SET id = 1"));
        eventually("the new row is served", || read() == tidewall_testkit::Reply::bulk(r#"{"id":1}"#));
    }
    folder
}

fn first_script(url: &str) -> String {
    let mut folder = Folder::new();
    folder.export("MINE", "hunter2");
    let printed = folder.run(0, &["init", url, "--all"]);
    assert!(printed.matches("CREATE PUBLICATION").count() <= 1, "{printed}");
    folder.run(0, &["check", "tidewall.toml"]);
    script_in(&printed).into()
}

#[test]
fn one_script_sets_up_postgres_and_may_run_twice() {
    let db = Database::Postgres(Postgres::start());
    for table in ODD_TABLES {
        db.sql(&format!("CREATE TABLE \"{}\" (id INT PRIMARY KEY)", table.replace('"', "\"\"")));
    }
    db.sql(&format!(
        "{USERS}; CREATE TABLE keyed (id INT UNIQUE); CREATE TABLE journal (line TEXT);
         CREATE TABLE parts (id INT PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE part PARTITION OF parts DEFAULT;
         CREATE UNLOGGED TABLE scratch (id INT PRIMARY KEY);
         CREATE MATERIALIZED VIEW totals AS SELECT 1 AS id; CREATE UNIQUE INDEX ON totals (id);
         CREATE USER \"Read er\" PASSWORD 'hunter2'; GRANT pg_read_all_data TO \"Read er\";"
    ));
    let url = db.url().replace("app", "Read%20er:${MINE}");
    let script = first_script(&url);
    assert_says(&script, &["-- By hand: restart the server"]);
    for _ in 0..2 {
        db.sql(&format!("SET search_path = '';\n{script}"));
    }
    db.stop();
    db.start_again();
    db.sql("UPDATE journal SET line = ''");
    let folder = assert_followed(&db, &url, &[&ODD_TABLES[..], &["users", "keyed", "parts"]].concat());
    assert_says(&folder.file(), &["\nignore-changes = [\"scratch\"]", "\nignore-changes = [\"totals\"]"]);

    db.sql("CREATE TABLE later (id INT PRIMARY KEY)");
    let script = first_script(&url);
    assert_eq!(script.lines().count(), 2, "{script}");
    db.sql(&script);
    db.sql(&script);
    assert_followed(&db, &url, &["later"]);
}

#[test]
fn one_script_sets_up_mariadb_and_may_run_twice() {
    let server = MariaDb::start_with(&["--skip-log-bin"], None);
    server.sql(&format!(
        "{USERS}; CREATE TABLE `it's` (id INT PRIMARY KEY);
         CREATE USER `re'ader`@localhost IDENTIFIED BY 'hunter2'; GRANT SELECT ON test.* TO `re'ader`@localhost"
    ));
    let url = server.url().replace("root", "re%27ader:${MINE}");
    let run_twice = |parts: &[&str], absent: &str| {
        let script = first_script(&url);
        assert_says(&script, parts);
        assert!(!script.contains(absent), "{script}");
        server.sql(&script);
        server.sql(&script);
    };
    run_twice(&["GRANT REPLICATION SLAVE", "-- By hand: put log_bin"], "SET GLOBAL");
    server.stop();
    server.start_again_with(&["--log-bin=binlog", "--binlog-format=MIXED"]);
    run_twice(&["SET GLOBAL binlog_format"], "GRANT");
    assert_followed(&Database::MariaDb(server), &url, &["users", "it's"]);
}
