//! `--all` and `--exclude`.

use tidewall_testkit::{Engine, eventually};

use crate::rig::{Folder, Plain, assert_says};

const TABLES: &str = "
    CREATE TABLE users (id INTEGER PRIMARY KEY); INSERT INTO users VALUES (1);
    CREATE TABLE journal (line TEXT); CREATE TABLE \"no\nkey\" (line TEXT);
    CREATE TABLE audit_2024 (id INTEGER PRIMARY KEY); CREATE TABLE \"Audit_old\" (id INTEGER PRIMARY KEY);
    CREATE TABLE \"odd[\" (id INTEGER PRIMARY KEY); CREATE TABLE zones (id INTEGER PRIMARY KEY);";

fn sources_in(folder: &Folder) -> Vec<String> {
    let file = folder.file();
    file.lines().filter_map(|line| Some(line.strip_prefix("[sources.")?.strip_suffix(']')?.into())).collect()
}

#[test]
fn tables_without_a_key_are_skipped_and_excluded_ones_left_out() {
    for db in Plain::each() {
        db.sql(TABLES);
        let folder = Folder::new();
        let printed =
            folder.run(0, &["init", &db.url(), "--all", "--exclude", "audit_*, odd[", "--exclude", "no*"]);
        assert_eq!(sources_in(&folder), ["users", "zones"]);
        for text in [printed, folder.file()] {
            assert_says(&text, &["Skipped", "table \"journal\": it has no primary or unique key"]);
            assert!(!text.contains("no\\nkey"), "{text}");
        }

        let folder = Folder::new();
        folder.run(0, &["init", &db.url(), "--all"]);
        assert_eq!(sources_in(&folder), ["Audit_old", "audit_2024", "odd_", "users", "zones"]);
        assert_eq!(folder.serve().client().call(["GET", "users:1"]).text(), r#"{"id":1}"#);
    }
}

#[test]
fn a_choice_that_cannot_be_meant_is_refused() {
    let db = Plain::sqlite();
    db.sql(TABLES);
    for (status, flags, cause) in [
        (1, &["--all", "--exclude", "usres"][..], "\"usres\" names no table; did you mean \"users\"?"),
        (1, &["--all", "--exclude", "*"], "leaves no table"),
        (1, &["--all", "--exclude", "a*,odd[,main.users,zones"], "\"journal\": it has no primary"),
        (2, &["--all", "--table", "users"], "cannot be used with"),
        (2, &["--exclude", "users"], "--all"),
    ] {
        let folder = Folder::new();
        assert_says(&folder.run(status, &[&["init", &db.url()][..], flags].concat()), &[cause]);
        assert!(!folder.folder.path().join("tidewall.toml").exists());
    }
}

#[test]
fn a_restart_is_warm() {
    let db = Plain::sqlite();
    db.sql(TABLES);
    let folder = Folder::new();
    folder.run(0, &["init", &db.url(), "--all"]);
    let node = folder.serve();
    node.client().call(["GET", "users:1"]);
    assert!(node.stop().success());
    node.start_again();
    eventually("the row is loaded again", || node.client().call(["EXISTS", "users:1"]).int() == 1);
}

#[test]
fn many_tables_take_few_connections() {
    let db = Engine::MariaDb.start_with_change_log();
    let table = |number| format!("CREATE TABLE t{number} (id INT PRIMARY KEY, code VARCHAR(9) UNIQUE);");
    db.sql(&(0..40).map(table).collect::<String>());
    db.sql("CREATE USER reader@localhost WITH MAX_USER_CONNECTIONS 8; GRANT ALL ON *.* TO reader@localhost");
    let connections = || db.sql("SHOW GLOBAL STATUS LIKE 'Connections'")[0][1].parse::<u64>().unwrap();
    let before = connections();
    let folder = Folder::new();
    let printed = folder.run(0, &["init", &db.url().replace("root", "reader"), "--all"]);
    assert_says(&printed, &["t39:{id:int}", "commented out: 40.", "Changes are followed"]);
    let opened = connections() - before;
    assert!(opened < 40, "{opened}");
}
