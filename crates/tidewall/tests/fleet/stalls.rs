//! A node whose store is held by a slow script, and a node that is frozen.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::thread::sleep;
use std::time::Duration;

use tidewall_testkit::{Client, Database, Engine, Node, Redis, Reply, eventually, free_port};

use crate::rig::*;

/// Past every limit of silence.
const STALL: Duration = Duration::from_secs(4);
/// The length of a script that the test ends itself.
const UNTIL_KILLED: Duration = Duration::from_secs(55);

fn patient_node(config: &str, http_port: u16) -> Node {
    node(config).flags(["--script-timeout", "60s", "--http", &format!("127.0.0.1:{http_port}")]).start()
}

/// Returns once a script holds the node's store, which it does for `length`. `key` must be in memory.
fn start_slow_script(node: &Node, client: &mut Client, key: &str, length: Duration) {
    let script = "local function now() local t = redis.call('TIME') return t[1] + t[2] / 1e6 end
        local start = now()
        redis.log(redis.LOG_WARNING, 'the stall begins')
        while now() - start < tonumber(ARGV[1]) do for i = 1, 100000 do end end
        return 1";
    client.send(["EVAL", script, "1", key, &length.as_secs().to_string()]);
    eventually("the script runs", || node.stderr().contains("the stall begins"));
}

/// It fails if the script has ended by itself, as it would if an earlier step had waited for it.
fn kill_script(node: &Node, scripter: &mut Client) {
    assert_eq!(node.client().call(["SCRIPT", "KILL"]), Reply::ok());
    assert_eq!(scripter.read().error_code(), Some("ERR"));
}

fn page(port: u16, path: &str) -> String {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    let mut page = String::new();
    stream.read_to_string(&mut page).unwrap();
    page
}

#[test]
fn a_slow_script_costs_no_link_no_lock_and_no_invalidation() {
    let redis = Redis::start();
    let origin = Origin::start();
    // Shorter than the stall, so the lock lasts only if it is renewed.
    let config = with_lock_ttl(&origin.config(&redis.url()), "3500ms");
    let http_port = free_port();
    let slow = patient_node(&config, http_port);
    let other = node(&config).start();
    for node in [&slow, &other] {
        (0..3).for_each(|id| assert_eq!(get(node, &item(id)), Reply::bulk("old")));
    }
    let mut loader = slow.client();
    let mut scripter = slow.client();
    let mut reader = slow.client();
    origin.hold(|| loader.send(["GET", "item:9"]));
    start_slow_script(&slow, &mut scripter, "item:0", UNTIL_KILLED);

    origin.set(1, "new");
    assert_eq!(other.client().call(["DEL", "item:1"]).int(), 1);
    assert!(page(http_port, "/health").ends_with("ok\n"));
    assert!(page(http_port, "/metrics").contains("tidewall_shared_up 1"));
    reader.send(["GET", "item:1"]);
    sleep(STALL);
    kill_script(&slow, &mut scripter);
    assert_eq!(reader.read(), Reply::bulk("new"));

    origin.release();
    assert_eq!(loader.read(), Reply::bulk("old"));
    let metrics = page(http_port, "/metrics");
    for counter in ["gaps", "renewals", "locks_lost"] {
        assert!(metrics.contains(&format!("tidewall_shared_{counter}_total 0\n")), "{metrics}");
    }
    for node in [&slow, &other] {
        assert_eq!(node.client().call(["EXISTS", "item:0", "item:2"]).int(), 2);
    }
}

#[test]
fn commands_that_are_forwarded_around_a_slow_script_are_answered() {
    let redis = Redis::start_with(&["--requirepass", "secret"]);
    let origin = Origin::start();
    let node =
        patient_node(&origin.config(&format!("redis://:secret@127.0.0.1:{}", redis.port())), free_port());
    get(&node, "item:0");
    let mut scripter = node.client();
    let mut waiter = node.client();
    waiter.send(["BLPOP", "jobs", "0"]);
    // Each reply from Redis is due, and its connection half open, when the client's next command stalls.
    scripter.send(["INCR", "count"]);
    start_slow_script(&node, &mut scripter, "item:0", STALL);
    let mut latecomer = node.client();
    latecomer.send_raw("RPUSH jobs job\r\nGET item:0\r\n");

    assert_eq!([scripter.read().int(), scripter.read().int()], [1, 1]);
    assert_eq!((latecomer.read().int(), latecomer.read()), (1, Reply::bulk("old")));
    assert_eq!(waiter.read().items()[1], Reply::bulk("job"));
}

/// Freezes the node, makes the change, and gives the replies to requests that were waiting when it resumed.
fn read_on_resuming(node: &Node, change: impl FnOnce(), requests: &[&str]) -> Vec<Reply> {
    let mut clients: Vec<_> = requests.iter().map(|_| node.client()).collect();
    clients.iter_mut().for_each(|client| _ = client.call(["PING"]));
    node.pause();
    change();
    sleep(STALL);
    clients.iter_mut().zip(requests).for_each(|(client, request)| client.send_raw(format!("{request}\r\n")));
    node.resume();
    clients.iter_mut().map(Client::read).collect()
}

#[test]
fn a_resumed_node_serves_nothing_that_the_fleet_deleted() {
    let redis = Redis::start();
    let origin = Origin::start();
    let [frozen, other] = nodes(&origin.config(&redis.url()));
    assert_eq!([get(&frozen, "item:1"), get(&frozen, "item:99")], [Reply::bulk("old"), Reply::Nil]);
    let change = || {
        origin.set(1, "new");
        origin.set(99, "new");
        other.client().call(["DEL", "item:1", "item:99"]).int();
    };
    let replies = read_on_resuming(&frozen, change, &["GET item:1", "GET item:99"].repeat(10));
    assert_eq!(replies, vec![Reply::bulk("new"); 20]);
}

#[test]
fn a_resumed_node_reads_no_shared_entry_of_a_past_generation() {
    let redis = Redis::start();
    let origin = Origin::start();
    let [frozen, other] = nodes(&origin.config(&redis.url()));
    assert_eq!(get(&other, "item:1"), Reply::bulk("old"));
    let change = || {
        origin.set(1, "new");
        assert_eq!(other.client().call(["TW.INVALIDATE", "item"]).error_code(), None);
    };
    assert_eq!(read_on_resuming(&frozen, change, &["GET item:1"; 20]), vec![Reply::bulk("new"); 20]);
}

fn followed_users(engine: Engine) -> (Database, Node) {
    let database = engine.start_with_change_log();
    database.sql(
        "CREATE TABLE users (id INT PRIMARY KEY, name TEXT); INSERT INTO users VALUES (1, 'a'), (2, 'a')",
    );
    let config = format!(
        "[origins.shop]
        url = '{}'
        follow-changes = true
        timeout = '20s'

        [sources.user]
        key = 'user:{{id:int}}'
        origin = 'shop'
        table = 'users'
        columns = ['name']
        format = 'value'
        ttl = '1h'
        bloom = true",
        database.url(),
    );
    let node = patient_node(&config, free_port());
    eventually("the rows are kept", || {
        node.client().call(["MGET", "user:1", "user:2"]);
        node.client().call(["TTL", "user:2"]).int() > 60
    });
    (database, node)
}

fn a_stream_outlasts_a_script_and_is_distrusted_after_a_freeze(engine: Engine) {
    let (database, node) = followed_users(engine);
    let mut scripter = node.client();
    let mut reader = node.client();
    start_slow_script(&node, &mut scripter, "user:2", UNTIL_KILLED);
    database.sql("UPDATE users SET name = 'b' WHERE id = 1");
    // Nothing shows that the change is heard while the store is held. A stream that takes longer counts as lost.
    sleep(STALL);
    reader.send(["GET", "user:1"]);
    kill_script(&node, &mut scripter);
    assert_eq!(reader.read(), Reply::bulk("b"));
    assert_eq!(reader.call(["TW.SOURCES"]).items()[0].field("stream_losses").map(Reply::int), Some(0));
    assert_eq!(reader.call(["EXISTS", "user:2"]).int(), 1);

    let change = || _ = database.sql("UPDATE users SET name = 'c'; INSERT INTO users VALUES (3, 'c')");
    let replies = read_on_resuming(&node, change, &["GET user:2", "GET user:3"].repeat(10));
    assert_eq!(replies, vec![Reply::bulk("c"); 20]);
}

#[test]
fn mariadb() {
    a_stream_outlasts_a_script_and_is_distrusted_after_a_freeze(Engine::MariaDb);
}

#[test]
fn postgres() {
    a_stream_outlasts_a_script_and_is_distrusted_after_a_freeze(Engine::Postgres);
}
