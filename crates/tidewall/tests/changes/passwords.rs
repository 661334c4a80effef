//! A password that is changed while a fleet runs empties nothing.

use std::fs;

use tidewall_testkit::{Database, Engine, Node, Redis, Reply, eventually};

use crate::rig::{PASSWORD, assert_no_password, config, server, with_users};

on_both_databases!(a_new_password_empties_nothing_wherever_it_is_given);

fn set_password(database: &Database, password: &str) {
    database.sql(&match database {
        Database::MariaDb(_) => format!("ALTER USER cache IDENTIFIED BY '{password}'"),
        Database::Postgres(_) => format!("ALTER ROLE cache PASSWORD '{password}'"),
    });
}

/// PostgreSQL's stream cannot resume, so there its two connections stay.
fn cut_connections(database: &Database) {
    match database {
        Database::MariaDb(_) => database.cut_connections(),
        Database::Postgres(_) => drop(database.sql(
            "SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity
             WHERE usename = 'cache' AND backend_type = 'client backend' AND query LIKE '%\"users\"%'",
        )),
    }
}

fn reload(node: &Node, config: &str) {
    fs::write(node.folder().join("tidewall.toml"), config).unwrap();
    assert_eq!(node.client().call(["TW.RELOAD"]), Reply::ok());
}

fn a_new_password_empties_nothing_wherever_it_is_given(engine: Engine) {
    let database = with_users(engine.start_with_change_log());
    let redis = Redis::start();
    let secret = tempfile::NamedTempFile::new().unwrap();
    let first = format!("{}\n[shared]\nurl = '{}'", config(&database, database.port()), redis.url());
    let with_settings = |settings: &str| {
        first.replace(&format!(":{PASSWORD}"), "").replace("timeout =", &format!("{settings}\ntimeout ="))
    };
    let nodes = [server(&first).start(), server(&first).start()];
    let holds = |node: &Node| node.client().call(["EXISTS", "user:1"]).int() == 1;
    for node in &nodes {
        eventually("the row is held", || {
            node.client().call(["GET", "user:1"]) == Reply::bulk("Ada") && holds(node)
        });
    }

    let in_file = format!("password-file = '{}'\nmax-concurrency = 9", secret.path().display());
    let steps = [
        ("hunter2b", Some(first.replace(PASSWORD, "hunter2b"))),
        ("hunter2%4f", Some(with_settings("password = 'hunter2%4f'"))),
        ("hunter2d", Some(with_settings(&in_file))),
        ("hunter2e", None),
        ("hunter2f", Some(with_settings("password = 'hunter2f'"))),
    ];
    for (id, (password, config)) in (2..).zip(steps) {
        set_password(&database, password);
        fs::write(&secret, format!("{password}\n")).unwrap();
        if let Some(config) = config {
            nodes.iter().for_each(|node| reload(node, &config));
        }
        cut_connections(&database);
        database.sql(&format!("INSERT INTO users VALUES ({id}, 'new')"));
        for node in &nodes {
            eventually("the stream is up", || node.client().call(["TW.SYNC"]) == Reply::ok());
            eventually("the new row loads", || {
                node.client().call(["GET", &format!("user:{id}")]) == Reply::bulk("new")
            });
            eventually("the old row is still held", || holds(node));
        }
    }
    let both = with_settings("password = 'hunter2g'\npassword-file = 'other'");
    fs::write(nodes[0].folder().join("tidewall.toml"), both).unwrap();
    assert!(format!("{:?}", nodes[0].client().call(["TW.RELOAD"])).contains("remove one of them"));
    for node in &nodes {
        assert_no_password(&(node.stdout() + &node.stderr()));
    }
}
