//! Snapshots that are taken under load, and loaded again.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use tidewall_testkit::{Node, Reply, eventually};

use super::accounts;
use super::events::Event;
use super::testbed::{LONE, NODES, Testbed, figure};

/// No divisor of a round, so that saves meet every part of an outage.
const PAUSE: Duration = Duration::from_secs(11);
const SAVES_A_LOAD: usize = 3;

pub fn take_while(testbed: &Testbed, is_on: impl Fn() -> bool) {
    let mut clients = testbed.clients();
    for index in (1..).take_while(|_| is_on()) {
        for (name, client) in NODES.iter().zip(&mut clients) {
            let saves = figure(client, "persistence", "rdb_saves");
            let reply = client.call(["BGSAVE"]);
            eventually("the save ends", || figure(client, "persistence", "rdb_bgsave_in_progress") == 0);
            let is_saved = figure(client, "persistence", "rdb_saves") == saves + 1
                && client.info("persistence", "rdb_last_bgsave_status").as_deref() == Some("ok");
            testbed.events.check(is_saved, || format!("{name} saved nothing after {reply:?}"));
            testbed.events.count(Event::Snapshot);
        }
        if index % SAVES_A_LOAD == 0 {
            load(testbed);
        }
        sleep(PAUSE);
    }
}

/// A snapshot is of one instant, so its accounts add up.
fn load(testbed: &Testbed) {
    let node = Node::builder(&testbed.binary);
    fs::copy(testbed.nodes[LONE].folder().join("dump.rdb"), node.folder().join("dump.rdb"))
        .expect("a snapshot");
    let node = node.start();
    let balances = accounts::balances(&mut node.client());
    let is_right = accounts::add_up(&balances) && !balances.items().contains(&Reply::Nil);
    testbed.events.check(is_right, || format!("the accounts in a snapshot: {balances:?}"));
    testbed.events.count(Event::SnapshotLoaded);
}
