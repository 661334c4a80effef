//! Transactions and wake-ups leave alone the shards that they do not need.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tidewall_shield::{
    GateOptions, KeySink, Limits, Listing, LoadError, Loaded, Loader, SourceKey, SourceOptions,
};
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

/// A source with no rows. A read that its gate answers says so, and stands still until it is told to go on.
struct Pausing {
    paused: mpsc::Sender<()>,
    go_on: parking_lot::Mutex<mpsc::Receiver<()>>,
}

#[async_trait]
impl Loader for Pausing {
    fn empty_value(&self, _key: &[u8]) -> Option<Bytes> {
        let _ = self.paused.send(());
        let _ = self.go_on.lock().recv();
        None
    }

    async fn load(&self, keys: &[SourceKey], _timeout: Duration) -> Result<Vec<Loaded>, LoadError> {
        Ok(vec![Loaded::Absent; keys.len()])
    }

    fn lists(&self, _listing: Listing) -> bool {
        true
    }

    async fn list(&self, _listing: Listing, _sink: KeySink<'_>) -> Result<(), LoadError> {
        Ok(())
    }
}

#[test]
fn a_running_transaction_skips_nothing_while_another_thread_waits_long_for_the_store() {
    let (paused, has_paused) = mpsc::channel();
    let (go_on, told) = mpsc::channel::<()>();
    let loader = Arc::new(Pausing { paused, go_on: told.into() });
    let mut options = SourceOptions::default();
    options.gate = Some(GateOptions::default());
    let node = Node::start("", |shield| {
        let pattern = "row:{id}".parse().unwrap();
        shield.origin("db", Limits::default()).source("row", pattern, "db", loader, options)
    });
    let store = node.store();
    let mut client = node.client();
    client.check("MULTI => +OK\nGET row:1 => +QUEUED\nINCR a => +QUEUED\nINCR b => +QUEUED");
    std::thread::scope(|scope| {
        let owner = scope.spawn(move || {
            has_paused.recv_timeout(Duration::from_secs(30)).expect("the gate answers the read");
            scope.spawn(move || {
                // As a third thread does that has waited long behind the owner.
                while !store.is_held_long() {
                    store.announce_long_hold();
                    std::thread::yield_now();
                }
                drop(go_on);
            });
            let _exclusive = store.exclusively();
            let key = store.key(store.database(0).unwrap(), b"b");
            store.lock(&[key], 0).peek(&key).is_some()
        });
        client.check("EXEC => [nil, 1, 1]");
        assert!(owner.join().unwrap(), "the store was taken before the transaction had ended");
    });
}
