//! What is refused before any table is read.

use std::fs;

use tidewall_testkit::free_port;

use crate::rig::{Folder, Plain, assert_says};

#[test]
fn a_file_is_never_overwritten() {
    let db = Plain::sqlite();
    let folder = Folder::new();
    db.sql("CREATE TABLE users (id INTEGER PRIMARY KEY)");
    fs::write(folder.folder.path().join("tidewall.toml"), "mine").unwrap();
    assert_says(&folder.run(1, &["init", &db.url(), "--table", "users"]), &["exists already"]);
    assert_eq!(folder.file(), "mine");
}

#[test]
fn a_url_that_leads_to_no_tables_is_explained() {
    let closed = format!("app:hunter2@127.0.0.1:{}/shop", free_port());
    for (url, cause) in [
        (format!("mysql://{closed}"), "cannot connect"),
        (format!("postgres://{closed}"), "cannot connect"),
        (format!("mariadb://{closed}"), "cannot connect"),
        (format!("oracle://{closed}"), "mysql://"),
        (format!("http://{closed}"), "no tables"),
        (format!("postgres://{closed}?password=hunter2"), "more than one password"),
        ("sqlite:missing.db".into(), "missing.db"),
    ] {
        let error = Folder::new().refusal(&url, &["users"]);
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}
