//! Following a database's changes while nodes come and go.

use tidewall_testkit::{Engine, Node, Redis, Reply, eventually};

use crate::rig::*;

fn nodes_come_and_go(engine: Engine) {
    let redis = Redis::start();
    let database = engine.start_with_change_log();
    database.sql(
        "CREATE TABLE users (id INT PRIMARY KEY, name TEXT); INSERT INTO users VALUES (1, 'a'), (2, 'a')",
    );
    let config = format!(
        "{}
        [origins.shop]
        url = '{}'
        follow-changes = true
        timeout = '20s'

        [sources.user]
        key = 'user:{{id}}'
        origin = 'shop'
        table = 'users'
        columns = ['name']
        format = 'value'
        ttl = '1h'
        null-ttl = '1h'
        bloom = true",
        shared(&redis.url()),
        database.url(),
    );
    let rows = || {
        let name = |id| database.sql(&format!("SELECT name FROM users WHERE id = {id}")).pop();
        Reply::Array((1..=3).map(|id| name(id).map_or(Reply::Nil, |row| Reply::bulk(&row[0]))).collect())
    };
    let read = |node: &Node| node.client().call(["MGET", "user:1", "user:2", "user:3"]);
    let all_agree = |nodes: &[&Node]| {
        let rows = rows();
        eventually("every node agrees with the database", || nodes.iter().all(|node| read(node) == rows));
    };

    let first = node(&config).start();
    all_agree(&[&first]);
    let second = node(&config).start();
    database.sql("UPDATE users SET name = 'b' WHERE id = 1; INSERT INTO users VALUES (3, 'b')");
    all_agree(&[&first, &second]);

    first.kill();
    database.sql("UPDATE users SET name = 'c' WHERE id = 1; DELETE FROM users WHERE id = 2");
    all_agree(&[&second]);
    first.start_again();
    assert_eq!(read(&first), rows());

    // A change while no node follows leaves entries in Redis that nobody has invalidated.
    eventually("the rows are shared again", || {
        read(&first);
        first.client().call(["TTL", "user:1"]).int() > 60
    });
    first.kill();
    second.kill();
    database.sql("UPDATE users SET name = 'd'; INSERT INTO users VALUES (2, 'd')");
    second.start_again();
    assert_eq!(read(&second), rows());
    assert_no_lock(&[&redis]);
}

#[test]
fn mariadb() {
    nodes_come_and_go(Engine::MariaDb);
}

#[test]
fn postgres() {
    nodes_come_and_go(Engine::Postgres);
}
