//! The audit of sources whose SQL is real.

use tidewall_testkit::{Database, Engine, Reply, eventually};

use crate::rig::server;

/// Each source's name and its own settings. The last three differ from load to load, with no change that is followed.
const SOURCES: [(&str, &str); 6] = [
    ("row", "table = 'users'\ncolumns = '*'"),
    ("hash", "table = 'users'\ncolumns = '*'\nformat = 'hash'"),
    ("join", "query = 'SELECT u.name, t.title FROM users u JOIN teams t ON t.id = u.team WHERE u.id = {id}'"),
    ("time", "query = 'SELECT name, CURRENT_TIMESTAMP(6) AS seen FROM users WHERE id = {id}'"),
    ("chance", "query = 'SELECT name, RANDOM() AS lot FROM users WHERE id = {id}'"),
    (
        "ignoring",
        "query = 'SELECT u.name, t.title FROM users u JOIN teams t ON t.id = u.team WHERE u.id = {id}'
         ignore-changes = ['teams']",
    ),
];

fn no_alarm_is_false(engine: Engine) {
    let database = engine.start_with_change_log();
    database.sql(
        "CREATE TABLE teams (id INT PRIMARY KEY, title VARCHAR(20));
         CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(20), team INT);
         CREATE INDEX by_team ON users (team);
         INSERT INTO teams VALUES (1, 'first');
         INSERT INTO users VALUES (1, 'Ada', 1), (2, 'Bo', 1)",
    );
    let mut config = format!("[origins.shop]\nurl = '{}'\nfollow-changes = true\n", database.url());
    for (name, settings) in SOURCES {
        config += &format!(
            "[sources.{name}]\nkey = '{name}:{{id:int}}'\norigin = 'shop'\naudit = 100\n{settings}\n"
        );
    }
    if let Database::MariaDb(_) = database {
        config = config.replace("RANDOM()", "RAND()");
    }
    let node = server(&config).start();
    let mut client = node.client();
    assert_eq!(client.call(["SET", "row:2", "mine"]), Reply::ok());
    let mut round = 0;
    eventually("the steady sources are audited", || {
        round += 1;
        database.sql(&format!("UPDATE teams SET title = 'v{round}'"));
        for (name, _) in SOURCES {
            let read = if name == "hash" { "HGETALL" } else { "GET" };
            client.call([read, &format!("{name}:1")]);
        }
        SOURCES[..3].iter().all(|(name, _)| client.source_field(name, "audited").int() >= 5)
    });
    for (name, _) in SOURCES {
        assert_eq!(client.source_field(name, "audit_stale").int(), 0, "{name}");
    }
    assert_eq!(client.call(["GET", "row:2"]), Reply::bulk("mine"));
}

on_both_databases!(no_alarm_is_false);
