//! Commands that are under way while a reload moves their keys.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tidewall_testkit::{Node, Reply, eventually};

use crate::rig::{Site, Talk, builder, show};

fn leased(seconds: usize) -> String {
    format!("[sources.view]\nkey = 'view:{{id}}'\nlease = '{seconds}s'\n")
}

fn reload(node: &Node, text: &str) {
    std::fs::write(node.folder().join("tidewall.toml"), text).unwrap();
    node.client().check("TW.RELOAD => +OK");
}

#[test]
fn no_acknowledged_write_is_lost() {
    let node = builder().flags(["--threads", "4"]).config(leased(1)).start();
    let is_done = AtomicBool::new(false);
    // SET takes the fast path, and MSET the general one.
    let write = |command: &str| {
        let mut client = node.client();
        let mut batches = 0;
        while !is_done.load(Relaxed) {
            let key = |number| format!("view:{command}-{batches}-{number}");
            let replies = client.pipeline((0..100).map(|number| [command.into(), key(number), "v".into()]));
            assert!(replies.iter().all(|reply| *reply == Reply::ok()));
            let exists = std::iter::once("EXISTS".to_owned()).chain((0..100).map(key));
            assert_eq!(client.call(exists).int(), 100);
            client.call(std::iter::once("DEL".to_owned()).chain((0..100).map(key)));
            batches += 1;
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| write("SET"));
        scope.spawn(|| write("MSET"));
        for round in 0..150 {
            reload(&node, &if round % 3 == 0 { String::new() } else { leased(round) });
        }
        is_done.store(true, Relaxed);
    });
    node.client().check("DBSIZE => 0");
}

#[test]
fn a_blocked_client_and_a_watch_follow_their_key() {
    let node = builder().config(leased(1)).start();
    let [mut waiter, mut watcher, mut writer] = [(); 3].map(|()| node.client());
    waiter.send(["BLPOP", "view:jobs", "0"]);
    watcher.check("WATCH view:lock => +OK");
    eventually("it is blocked", || writer.figure("blocked_clients") == 1);
    reload(&node, &leased(2));
    writer.check("RPUSH view:jobs a => 1\nSET view:lock other => +OK");
    assert_eq!(show(&waiter.read()), "['view:jobs', 'a']");
    watcher.check("MULTI => +OK\nSET view:lock me => +QUEUED\nEXEC => nil");
}

#[test]
fn an_answer_that_was_loaded_for_one_source_is_not_given_for_its_successor() {
    let site = Site::start("", "");
    let mut client = site.node.client();
    let held = site.hold.write();
    client.send_raw("GET page:held\nGET page:b\n");
    eventually("both loads have begun", || site.origin.request_count() == 2);
    let file = std::fs::read_to_string(site.node.folder().join("tidewall.toml")).unwrap();
    reload(&site.node, &file.replace("'/{id}'", "'/new/{id}'"));
    drop(held);
    client.read();
    assert_eq!(show(&client.read()), "'/new/b'");
}
