//! Following changes across reloads.

use tidewall_testkit::{Engine, Reply, eventually};

use crate::rig::{config, server, with_users};

fn added_sources_are_followed_and_the_first_keeps_its_entries(engine: Engine) {
    let database = with_users(engine.start_with_change_log());
    let mut text = config(&database, database.port());
    let node = server(&text).start();
    let mut client = node.client();
    assert_eq!(client.call(["GET", "user:1"]), Reply::bulk("Ada"));
    for added in 1..=3 {
        text += &format!(
            "\n[sources.again{added}]\nkey = 'again{added}:{{id}}'\norigin = 'shop'\ntable = 'users'\n\
             columns = ['name']\nformat = 'value'\nttl = '1h'"
        );
        std::fs::write(node.folder().join("tidewall.toml"), &text).unwrap();
        assert_eq!(client.call(["TW.RELOAD"]), Reply::ok());
        node.wait_until_ready();
        // A fourth stream is not opened: all of the sources start afresh on one.
        assert_eq!(client.call(["EXISTS", "user:1"]).int(), i64::from(added < 3));
    }
    let keys = ["MGET", "user:1", "again1:1", "again2:1", "again3:1"];
    assert_eq!(client.call(keys).items(), vec![Reply::bulk("Ada"); 4]);
    database.sql("UPDATE users SET name = 'Grace'");
    eventually("all are fresh", || client.call(keys).items() == vec![Reply::bulk("Grace"); 4]);
}

fn new_protections_keep_the_entries_and_the_stream(engine: Engine) {
    let database = with_users(engine.start_with_change_log());
    database.sql("INSERT INTO users VALUES (2, 'Edsger')");
    let text = config(&database, database.port()).replace("bloom = true", "");
    let node = server(&text).start();
    let mut client = node.client();
    assert_eq!(client.call(["GET", "user:1"]), Reply::bulk("Ada"));
    let added = "bloom = true\nstale-if-error = '1h'\nwarm = 'SELECT id FROM users WHERE id = 2'";
    std::fs::write(node.folder().join("tidewall.toml"), text.replace("'1h'", "'30m'") + added).unwrap();
    assert_eq!(client.call(["TW.RELOAD"]), Reply::ok());
    node.wait_until_ready();
    assert_eq!(client.call(["EXISTS", "user:1", "user:2"]).int(), 2);
    assert_eq!(client.call(["TW.EXPLAIN", "user:9"]).field("state").unwrap().text(), "gated");
    database.sql("INSERT INTO users VALUES (9, 'Grace')");
    assert_eq!(
        [client.call(["TW.SYNC"]), client.call(["GET", "user:9"])],
        [Reply::ok(), Reply::bulk("Grace")]
    );
}

on_both_databases!(new_protections_keep_the_entries_and_the_stream);

#[test]
fn on_mariadb() {
    added_sources_are_followed_and_the_first_keeps_its_entries(Engine::MariaDb);
}

#[test]
fn on_postgres() {
    added_sources_are_followed_and_the_first_keeps_its_entries(Engine::Postgres);
}
