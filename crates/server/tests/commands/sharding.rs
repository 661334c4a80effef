//! Transactions and wake-ups leave alone the shards that they do not need.

use std::sync::mpsc;
use std::time::Duration;

use tidewall_testclient::{Talk, show};

use crate::rig::{Node, start};

/// Runs `work` while another thread holds a shard that none of `names` is in.
fn while_another_shard_is_held(node: &Node, names: &[&str], work: impl FnOnce()) {
    let store = node.store();
    let space = store.database(0).unwrap();
    let keys: Vec<_> = names.iter().map(|name| store.key(space, name.as_bytes())).collect();
    let is_apart = |name: &String| !store.lock(&keys, 0).holds(&store.key(space, name.as_bytes()));
    let other = (0..).map(|number| format!("other:{number}")).find(is_apart).unwrap();
    let (held, is_held) = mpsc::channel();
    let (done, is_done) = mpsc::channel();
    std::thread::scope(|scope| {
        let holder = scope.spawn(move || {
            let _locked = store.lock(&[store.key(space, other.as_bytes())], 0);
            held.send(()).unwrap();
            is_done.recv_timeout(Duration::from_secs(30))
        });
        is_held.recv().unwrap();
        work();
        let _ = done.send(());
        assert!(holder.join().unwrap().is_ok(), "the work waited for the shard");
    });
}

#[test]
fn a_transaction_with_known_keys_locks_only_their_shards() {
    let node = start("");
    let mut client = node.client();
    while_another_shard_is_held(&node, &["a", "b", "watched"], || {
        client.check_pipelined(
            "WATCH watched => +OK
            MULTI => +OK
            INCR a => +QUEUED
            MSET b 5 => +QUEUED
            MGET a b => +QUEUED
            EXEC => [1, +OK, ['1', '5']]",
        );
    });
}

#[test]
fn a_wake_up_locks_only_the_shards_of_the_waiting_command() {
    let node = start("");
    let mut waiter = node.client();
    let mut last_waiter = node.client();
    let mut pusher = node.client();
    waiter.send(["BLMOVE", "jobs", "active", "LEFT", "LEFT", "0"]);
    last_waiter.send(["BLPOP", "active", "0"]);
    while_another_shard_is_held(&node, &["jobs", "active"], || {
        pusher.check("RPUSH jobs a => 1");
        assert_eq!(show(&waiter.read()), "'a'");
        assert_eq!(show(&last_waiter.read()), "['active', 'a']");
    });
}

#[test]
fn hooks_that_look_at_keys_use_the_transactions_locks() {
    let node = start("--notify-keyspace-events Em --expire-mode lazy");
    let mut listener = node.client();
    let mut client = node.client();
    listener.ask("SUBSCRIBE __keyevent@0__:keymiss");
    client.ask("HELLO 3");
    client.check("CLIENT TRACKING ON => +OK\nMULTI => +OK\nMGET a b => +QUEUED\nEXEC => [[nil, nil]]");
    assert_eq!(show(&listener.read()), "['message', '__keyevent@0__:keymiss', 'a']");
}
