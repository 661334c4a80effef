//! Cancelling through an address that leads to several servers.

use std::sync::atomic::{AtomicUsize, Ordering};

use tidewall_connect::Format;
use tidewall_shield::Loaded;
use tidewall_testkit::{Proxy, eventually};

use crate::rig::*;

fn port(db: &Db) -> u16 {
    match db {
        Db::MySql(server) => server.port(),
        other => other.postgres().port(),
    }
}

/// Sends the first connection to the first server, and then takes turns. Gives the URL too.
fn balancer(servers: [&Db; 2]) -> (Proxy, String) {
    let ports = servers.map(port);
    let turn = AtomicUsize::new(0);
    let proxy = Proxy::choosing(move || ports[turn.fetch_add(1, Ordering::Relaxed) % 2]);
    let url = servers[0].url().replace(&format!(":{}/", ports[0]), &format!(":{}/", proxy.port()));
    (proxy, url)
}

#[test]
fn kill_query_spares_a_stranger_who_has_the_same_id_on_another_server() {
    let ours = Db::private(Kind::MySql);
    let theirs = Db::private(Kind::MySql);
    let last_id = |db: &Db| db.mariadb().sql("SELECT CONNECTION_ID()")[0][0].parse::<u64>().unwrap();
    let mut ids = [last_id(&ours), last_id(&theirs)];
    while ids[0] != ids[1] {
        let behind = usize::from(ids[1] < ids[0]);
        ids[behind] = last_id([&ours, &theirs][behind]);
    }
    let (_proxy, url) = balancer([&ours, &theirs]);
    // An interrupted SLEEP gives 1, or an error.
    let sleeper =
        || query("k:{s}", "SELECT CONCAT(CONNECTION_ID(), ':', SLEEP({s})) AS nap").format(Format::Value);
    // Trying TLS first would use up a connection.
    let source = Source::new(&format!("{url}?ssl-mode=DISABLED"), sleeper());
    let stranger = Source::new(&format!("{}?ssl-mode=DISABLED", theirs.url()), sleeper());
    let undisturbed = stranger.get("k:0");
    assert_eq!(source.get("k:0"), undisturbed, "both have one id");

    let napping = stranger.begin(&["k:5"], PATIENCE);
    eventually("the stranger's query runs", || theirs.mariadb().running("nap") == 1);
    source.try_get("k:60", ROOMY).unwrap_err();
    assert_eq!(ours.mariadb().running("nap"), 0);
    assert_eq!(RUNTIME.block_on(napping).unwrap(), Ok(vec![undisturbed]));
}

#[test]
fn kill_query_stops_its_own_query_before_the_servers_limit_does() {
    let db = Db::shared(Kind::MySql);
    let mark = unique("mark");
    let source = db.source(query("k:{s}", &format!("SELECT SLEEP({{s}}) AS {mark}")));
    let load = source.begin(&["k:600"], PATIENCE * 20);
    eventually("the query runs", || db.mariadb().running(&mark) == 1);
    load.abort();
    eventually("it has stopped", || db.mariadb().running(&mark) == 0);
}

#[test]
fn a_cancel_request_is_repeated_until_it_reaches_its_server() {
    let ours = Db::private(Kind::Postgres);
    let theirs = Db::shared(Kind::Postgres);
    let (_proxy, url) = balancer([&ours, &theirs]);
    let sleeper = || query("k:{s}", "SELECT 'woke' AS nap FROM pg_sleep({s})").format(Format::Value);
    let source = Source::new(&url, sleeper());
    let napping = Source::new(&theirs.url(), sleeper()).begin(&["k:5"], PATIENCE);
    assert_eq!(source.get("k:0"), found("woke"));
    source.try_get("k:60", ROOMY).unwrap_err();
    assert_eq!(ours.postgres().running("nap"), 0);
    let answers: Vec<Loaded> = RUNTIME.block_on(napping).unwrap().unwrap();
    assert_eq!(answers, [found("woke")]);
}
