//! The sources that are written as comments.

use serde_json::{Value, json};
use tidewall_testkit::{Engine, Reply, eventually};

use crate::rig::{Folder, Plain, assert_says};

const SHOP: &str = "
    CREATE TABLE users (id INTEGER PRIMARY KEY, email VARCHAR(40) UNIQUE, reset_code VARCHAR(9) UNIQUE);
    CREATE TABLE orders (id INTEGER PRIMARY KEY, user_id INTEGER, FOREIGN KEY (user_id) REFERENCES users (id));
    INSERT INTO users VALUES (1, 'a@b', 'hunter2'); INSERT INTO orders VALUES (7, 1);";

#[test]
fn each_unique_and_foreign_key_has_one_that_serves() {
    for db in Plain::each() {
        db.sql(SHOP);
        db.sql(
            "CREATE TABLE users_by_email (id VARCHAR(9) PRIMARY KEY);
             CREATE TABLE profiles (id INTEGER PRIMARY KEY, \"the name\" INTEGER UNIQUE, url VARCHAR(40) UNIQUE,
                                    FOREIGN KEY (id) REFERENCES users (id));
             CREATE TABLE seats (hall INTEGER, seat INTEGER, PRIMARY KEY (hall, seat));
             CREATE TABLE \"a {b}\n${c}\" (id INTEGER PRIMARY KEY, h INTEGER, s INTEGER, \"x\ny\" INTEGER,
                                    CONSTRAINT seat FOREIGN KEY (h, s) REFERENCES seats (hall, seat));
             INSERT INTO profiles VALUES (1, 2, 'urn:a'); INSERT INTO seats VALUES (2, 3);
             INSERT INTO \"a {b}\n${c}\" VALUES (1, 2, 3, 4);",
        );
        let folder = Folder::new();
        let printed = folder.run(0, &["init", &db.url(), "--all"]);
        let notes =
            ["by reset_code is offered: it looks like a secret", "\"the name\" cannot name a placeholder"];
        assert_says(&printed, &notes);
        assert_says(&printed, &["commented out: 4."]);
        assert_eq!(folder.serve().client().call(["GET", "orders_by_user_id:1"]), Reply::Nil);

        folder.take_offers();
        for warning in
            folder.run(0, &["check", "tidewall.toml"]).lines().filter(|line| line.contains("warning"))
        {
            assert!(warning.contains("has no index") || warning.contains("`a {b}"), "{warning}");
            assert_says(&folder.file(), &["# Before you use it: `orders` has no index on (user_id)"]);
        }
        let node = folder.serve_unchecked();
        for (key, value) in [
            ("users_by_email_2:a@b", json!({ "id": 1, "email": "a@b" })),
            ("orders_by_user_id:1", json!([{ "id": 7, "user_id": 1 }])),
            ("orders_by_user_id:2", json!([])),
            ("profiles_by_url:urn:a", json!({ "id": 1, "the name": 2, "url": "urn:a" })),
            ("a {b}\n${c}_by_h_s:2:3", json!([{ "id": 1, "h": 2, "s": 3, "x\ny": 4 }])),
        ] {
            let reply = node.client().call(["GET", key]);
            assert_eq!(serde_json::from_str::<Value>(reply.text()).unwrap(), value, "{key}");
        }
    }
}

#[test]
fn they_follow_changes() {
    for engine in Engine::ALL {
        let db = engine.start_with_change_log();
        db.sql(SHOP);
        let folder = Folder::new();
        folder.run(0, &["init", &db.url(), "--all"]);
        if let Engine::Postgres = engine {
            assert_says(&folder.file(), &["ALTER TABLE orders REPLICA IDENTITY FULL"]);
        }
        folder.take_offers();
        folder.run(0, &["check", "tidewall.toml"]);
        let node = folder.serve_unchecked();
        let read = || node.client().call(["MGET", "users_by_email:a@b", "orders_by_user_id:1"]);
        assert_says(read().items()[1].text(), &["\"id\":7"]);
        db.sql("UPDATE users SET email = 'c@d'; DELETE FROM orders");
        eventually("both show the change", || read().items() == [Reply::Nil, Reply::bulk("[]")]);
    }
}

#[test]
fn patterns_that_would_tie_are_kept_apart() {
    let db = Plain::sqlite();
    db.sql(
        "CREATE TABLE a (p TEXT, q TEXT, r TEXT, PRIMARY KEY (p, q, r)); CREATE TABLE \"a:b\" (x TEXT PRIMARY KEY);
         INSERT INTO \"a:b\" VALUES ('y:z');",
    );
    let folder = Folder::new();
    folder.run(0, &["init", &db.url(), "--all"]);
    assert_eq!(folder.serve().client().call(["GET", "a:b_2:y:z"]).text(), r#"{"x":"y:z"}"#);
}
