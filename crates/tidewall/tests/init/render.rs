//! `render` in a file: as `init` writes it, and in a reload and a fleet.

use std::fs;

use tidewall_testkit::{Node, Redis, Reply};

use crate::rig::{Folder, Plain, TIDEWALL, assert_says};

const BIG: &str = "9007199254740993";

#[test]
fn it_is_written_where_it_is_needed_and_offered_where_it_may_be() {
    let mariadb = Plain::mariadb();
    mariadb.sql("CREATE USER reader@localhost; GRANT SELECT ON test.* TO reader@localhost");
    for db in [Plain::sqlite(), mariadb, Plain::postgres()] {
        db.sql(&format!(
            "CREATE TABLE posts (id BIGINT PRIMARY KEY, \"a \"\"${{b}}\" JSON, password JSON, body TEXT);
             CREATE TABLE users (id BIGINT PRIMARY KEY, age INTEGER, \"x.${{y}}\" BIGINT);
             INSERT INTO posts VALUES ({BIG}, '[1]', NULL, '[2]'); INSERT INTO users VALUES (1, 2, 3);"
        ));
        let folder = Folder::new();
        folder.init(&db.url().replace("root@", "reader@"), &["posts", "users"]);
        let get = |key: &str| folder.serve().client().call(["GET", key]).text().to_owned();
        let nested = if let Plain::Sqlite(_) = db {
            assert_says(&folder.file(), &[r#"# you may add "a \"${b}" = "json""#]);
            r#""[1]""#
        } else {
            "[1]"
        };
        assert_eq!(
            get(&format!("posts:{BIG}")),
            format!(r#"{{"id":"{BIG}","a \"${{b}}":{nested},"body":"[2]"}}"#)
        );
        assert_eq!(get("users:1"), r#"{"id":1,"age":2,"x.${y}":3}"#);
        folder.write(&folder.file().replace("# render", "render"));
        assert_eq!(get("users:1"), r#"{"id":"1","age":2,"x.${y}":"3"}"#);
    }
}

fn users(db: &Plain, render: &str) -> String {
    format!(
        "[origins.shop]\nurl = '{}'\ntimeout = '30s'\n\
         [sources.user]\nkey = 'user:{{id}}'\norigin = 'shop'\ntable = 'users'\ncolumns = ['id']\n{render}\n",
        db.url()
    )
}

fn with_one_user() -> Plain {
    let db = Plain::sqlite();
    db.sql("CREATE TABLE users (id INTEGER PRIMARY KEY); INSERT INTO users VALUES (1)");
    db
}

#[test]
fn a_reload_that_changes_it_empties_the_source_and_a_bad_one_is_refused() {
    let db = with_one_user();
    let node = Node::builder(TIDEWALL).config(users(&db, "")).start();
    let mut client = node.client();
    let reload = |render| {
        fs::write(node.folder().join("tidewall.toml"), users(&db, render)).unwrap();
        node.client().call(["TW.RELOAD"])
    };
    assert_eq!(client.call(["GET", "user:1"]).text(), r#"{"id":1}"#);
    assert_eq!(reload("render = { id = 'string' }"), Reply::ok());
    assert_eq!(client.call(["GET", "user:1"]).text(), r#"{"id":"1"}"#);
    assert_eq!(reload("[sources.user.render]\nid = 'String'"), Reply::ok());
    for (render, problem) in [
        ("render = { id = 'text' }", "must be"),
        ("render = { id = true }", "the form of"),
        ("render = 'string'", "must be a table such as"),
        ("render = { di = 'json' }", "serves no column `di`; name one of id"),
    ] {
        assert_says(&format!("{:?}", reload(render)), &["render", problem]);
    }
    assert_eq!(client.call(["EXISTS", "user:1"]).int(), 1);
}

#[test]
fn nodes_that_differ_in_it_share_no_value() {
    let db = with_one_user();
    let redis = Redis::start();
    let start = |render| {
        let config = format!("[shared]\nurl = '{}'\n{}", redis.url(), users(&db, render));
        Node::builder(TIDEWALL).config(config).start()
    };
    let nodes = ["", "render = { id = 'string' }", "render = { id = 'json' }"].map(start);
    let values = nodes.each_ref().map(|node| node.client().call(["GET", "user:1"]).text().to_owned());
    assert_eq!(values, [r#"{"id":1}"#, r#"{"id":"1"}"#, r#"{"id":1}"#]);
}
