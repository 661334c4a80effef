//! The list of a source's keys outlasts a crash, and a stop in an outage.

use tidewall_testkit::{HttpOrigin, Node, Redis, Response, eventually};

use crate::rig::{Talk, builder};

const KEYS: i64 = 200;

fn origin() -> HttpOrigin {
    HttpOrigin::start(|_| Response::ok("row"))
}

fn config(origin: &HttpOrigin) -> String {
    format!(
        "[origins.site]\nurl = '{}'\ntimeout = '25s'\n[sources.page]\nkey = 'page:{{id}}'\norigin = 'site'\npath = '/{{id}}'\n",
        origin.url()
    )
}

fn on_every_key(command: &str) -> impl Iterator<Item = String> {
    [command.to_owned()].into_iter().chain((0..KEYS).map(|id| format!("page:{id}")))
}

fn until_warm(node: &Node) {
    eventually("every key is resident", || node.client().call(on_every_key("EXISTS")).int() == KEYS);
}

#[test]
fn keys_that_come_and_go_count_as_changes_and_hits_do_not() {
    let origin = origin();
    let node = builder().config(config(&origin)).start();
    let mut client = node.client();
    // TW.INVALIDATE is a write itself, besides the two keys that it removes.
    for (command, changes) in
        [("GET page:1", 1), ("GET page:1", 1), ("GET page:2", 2), ("TW.INVALIDATE page", 5)]
    {
        client.ask(command);
        assert_eq!(client.figure("rdb_changes_since_last_save"), changes, "{command}");
    }
}

#[test]
fn a_cache_of_sources_alone_is_saved_by_the_rules() {
    let origin = origin();
    let node = builder().config(config(&origin)).flags(["--save", "1 1"]).start();
    node.client().call(on_every_key("MGET"));
    eventually("it saves", || node.client().figure("rdb_changes_since_last_save") == 0);
    eventually("it says what", || node.stderr().contains("saved the names of 200 source keys to"));
    node.kill();
    node.start_again();
    until_warm(&node);
}

#[test]
fn a_stop_before_the_keys_are_warmed_saves_them_again() {
    let origin = origin();
    let node =
        builder().config(config(&origin)).flags(["--save", "3600 1"]).without_waiting_until_ready().start();
    node.client().call(on_every_key("MGET"));
    origin.respond(|_| Response::status(503));
    for _ in 0..2 {
        assert_eq!(node.stop().code(), Some(0));
        let requests = origin.request_count();
        node.start_again();
        eventually("the warm-up fails", || origin.request_count() > requests + 8);
    }
    assert_eq!(node.stop().code(), Some(0));
    origin.respond(|_| Response::ok("row"));
    node.start_again();
    until_warm(&node);
}

#[test]
fn keys_that_are_set_aside_in_an_outage_are_saved() {
    let origin = origin();
    let redis = Redis::start();
    let config = format!("{}[shared]\nurl = '{}'", config(&origin), redis.url());
    let node = builder().config(config).flags(["--save", "3600 1"]).start();
    node.client().call(on_every_key("MGET"));
    redis.kill();
    eventually("they are set aside", || node.client().call(on_every_key("EXISTS")).int() == 0);
    assert_eq!(node.stop().code(), Some(0));
    redis.start_again();
    node.start_again();
    until_warm(&node);
}
