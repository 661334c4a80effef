//! Warm-up and scheduled refresh do their origin work once for the fleet.

use std::time::Instant;

use tidewall_testkit::{MariaDb, Node, Redis, Reply, eventually};

use crate::rig::*;

#[test]
fn one_node_warms_up_from_the_database_and_the_others_from_the_tier() {
    // Enough to outweigh the rows that each new connection reads about the server.
    const USERS: i64 = 1000;
    let redis = Redis::start();
    let database = MariaDb::start();
    let values = Vec::from_iter((1..=USERS).map(|id| format!("({id}, 'n{id}')"))).join(",");
    database.sql(&format!(
        "CREATE TABLE users (id INT PRIMARY KEY, name TEXT); INSERT INTO users VALUES {values}"
    ));
    let config = format!(
        "{}
        [origins.shop]
        url = '{}'
        timeout = '20s'

        [sources.user]
        key = 'user:{{id}}'
        origin = 'shop'
        table = 'users'
        columns = ['name']
        format = 'value'
        ttl = '1h'
        warm = true",
        with_lock_ttl(&shared(&redis.url()), "20s"),
        database.url(),
    );
    let rows_sent = || database.status("Rows_sent") as i64;
    let is_warm = |node: &Node| {
        let exists = ["EXISTS".into()].into_iter().chain((1..=USERS).map(|id| format!("user:{id}")));
        node.client().call(exists).int() == USERS && get(node, "user:7") == Reply::bulk("n7")
    };

    let before = rows_sent();
    let together: [Node; 3] = nodes(&config);
    let late = node(&config).start();
    assert!(together.iter().chain([&late]).all(is_warm));
    let sent = rows_sent() - before;
    assert!(
        (USERS..USERS * 5 / 2).contains(&sent),
        "{sent} rows, where keys and values once make {}",
        2 * USERS
    );
    assert_no_lock(&[&redis]);
}

#[test]
fn a_scheduled_refresh_loads_each_key_once_a_period() {
    let redis = Redis::start();
    let origin = Origin::start();
    let nodes: [Node; 4] = nodes(&(origin.config(&redis.url()) + "\nrefresh-every = '1s'"));
    let all_have = |value| nodes.iter().all(|node| get(node, "item:1") == Reply::bulk(value));
    assert!(all_have("old"));

    let start = Instant::now();
    let before = origin.loads();
    for value in ["first", "second", "third"] {
        origin.set(1, value);
        eventually("every node has the refreshed row", || all_have(value));
    }
    let loads = origin.loads() - before;
    let periods = start.elapsed().as_secs() as usize + 1;
    assert!(loads <= periods + 1, "{loads} loads in {periods} periods");
    assert_no_lock(&[&redis]);
}
