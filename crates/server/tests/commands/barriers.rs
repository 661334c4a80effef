//! TW.SYNC and strict sources, over a feed that reports nothing until a barrier asks it to.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tidewall_shield::{ChangeFeed, Changes, Consistency, Continuity, LoadError, SourceOptions};
use tidewall_testclient::pushes::{invalidation, received, resp3};
use tidewall_testclient::{Reply, Talk, show};
use tokio::time::sleep;

use crate::rig::{Client, MILLISECOND, Node, Table};

const SOURCES: [&str; 3] = ["item", "hash", "loose"];

#[derive(Default)]
struct Feed(Mutex<FeedState>);

#[derive(Default)]
struct FeedState {
    committed: Vec<u32>,
    /// Those that a barrier has asked for.
    due: Vec<u32>,
    questions: usize,
    is_down: bool,
}

#[async_trait]
impl ChangeFeed for Feed {
    fn sources(&self) -> Vec<String> {
        SOURCES.map(String::from).into()
    }

    async fn follow(&self, changes: &Changes) -> LoadError {
        for source in 0..SOURCES.len() {
            changes.source_followed(source, Continuity::Gap);
        }
        loop {
            for id in std::mem::take(&mut self.0.lock().due) {
                for (source, name) in SOURCES.iter().enumerate() {
                    changes.key_changed(source, format!("{name}:{id}").as_bytes());
                }
            }
            changes.heard(None);
            sleep(5 * MILLISECOND).await;
        }
    }

    async fn barrier(&self) -> Result<(), LoadError> {
        {
            let state = &mut *self.0.lock();
            state.questions += 1;
            state.due.append(&mut state.committed);
        }
        sleep(10 * MILLISECOND).await;
        self.until_visible().await
    }

    async fn until_visible(&self) -> Result<(), LoadError> {
        if self.0.lock().is_down { Err(LoadError::new("connection refused")) } else { Ok(()) }
    }
}

/// `item` and `hash` are strict, `loose` is only followed, and `plain` is neither.
struct Shop {
    node: Node,
    strings: Arc<Table>,
    hashes: Arc<Table>,
    feed: Arc<Feed>,
}

impl Shop {
    fn start() -> Self {
        let strings = Table::of_strings();
        let hashes = Table::of_hashes();
        let feed = Arc::new(Feed::default());
        let mut strict = SourceOptions::default();
        strict.consistency = Consistency::Strict;
        let node = Node::start("", |shield| {
            let shield = strings.declare(shield, "item", strict.clone());
            let shield = hashes.declare(shield, "hash", strict);
            let shield = strings.declare(shield, "loose", SourceOptions::default());
            strings.declare(shield, "plain", SourceOptions::default()).follow(feed.clone())
        });
        let shop = Self { node, strings, hashes, feed };
        shop.commit(1, "old");
        shop
    }

    fn commit(&self, id: u32, value: &str) {
        self.strings.set(id, value);
        self.hashes.set_hash(id, &[("name", value)]);
        self.feed.0.lock().committed.push(id);
    }

    /// With row 1 in memory as `old`, and changed to `newer`.
    fn client_after_commit(&self) -> Client {
        let mut client = self.node.client();
        self.commit(1, "old");
        client.check("MGET item:1 loose:1 => ['old', 'old']");
        client.check("HGET hash:1 name => 'old'");
        self.commit(1, "newer");
        client
    }

    fn take_questions(&self) -> usize {
        std::mem::take(&mut self.feed.0.lock().questions)
    }
}

#[test]
fn reads_behind_a_sync_show_the_commit_and_tracking_clients_hear_before_its_reply() {
    let shop = Shop::start();
    shop.client_after_commit().check_pipelined(
        "GET loose:1 => 'old'
        TW.SYNC loose => +OK
        GET loose:1 => 'newer'",
    );
    let mut client = resp3(shop.node.client());
    client.check("CLIENT TRACKING ON => +OK");
    client.check("GET loose:1 => 'newer'");
    shop.commit(1, "newest");
    assert_eq!(received(&mut client), [""; 0]);
    client.send(["TW.SYNC"]);
    assert_eq!([show(&client.read()), show(&client.read())], [invalidation("loose:1"), "+OK".into()]);
}

#[test]
fn sync_is_refused_where_it_cannot_hold() {
    let shop = Shop::start();
    shop.feed.0.lock().is_down = true;
    shop.node.client().check(
        "TW.SYNC plain => -ERR origin 'plain' has no source whose changes are followed...
        TW.SYNC nosuch => -ERR no origin is named 'nosuch'
        TW.SYNC item hash => -ERR wrong number ...
        TW.SYNC item => -ORIGINDOWN origin 'item': connection refused
        MULTI => +OK
        TW.SYNC => -ERR Command not allowed inside a transaction
        EXEC => -EXECABORT ...",
    );
    let reply = shop.node.client().call(["EVAL", "return redis.call('TW.SYNC')", "0"]);
    assert!(show(&reply).contains("not allowed"), "{reply:?}");
    crate::rig::start("").client().check("TW.SYNC => -ERR no origin has a source ...");
}

#[test]
fn every_way_of_reading_a_strict_source_shows_the_commit() {
    let shop = Shop::start();
    let transcripts = [
        "GET item:1 => 'newer'",
        "GET loose:1 => 'old'\nSTRLEN item:1 => 5",
        "GET plain:2 => nil\nGET item:1 => 'newer'",
        "MGET mine item:1 => [nil, 'newer']",
        "GETEX item:1 EX 100 => 'newer'",
        "GETRANGE item:1 0 2 => 'new'",
        "HGET hash:1 name => 'newer'",
        "HVALS hash:1 => ['newer']",
        "EXISTS item:1 => 0",
        "TTL item:1 => -2",
        "TYPE hash:1 => +none",
        "KEYS item:* => []",
        "DUMP item:1 => nil",
        "GETDEL item:1 => nil",
        "SET item:1 mine GET => nil",
        "COPY item:1 mine => 0",
        "RPUSH ids 1 => 1\nSORT ids GET item:* => ['newer']",
        "MULTI => +OK\nGET item:1 => +QUEUED\nEXEC => ['newer']",
        "MULTI => +OK\nEXISTS hash:1 => +QUEUED\nEXEC => [0]",
    ];
    for transcript in transcripts {
        shop.client_after_commit().check_pipelined(transcript);
    }
    let read = "return redis.call('GET', 'item:1')";
    assert_eq!(shop.client_after_commit().call(["EVAL", read, "1", "item:1"]), Reply::bulk("newer"));
    let undeclared = shop.client_after_commit().call(["EVAL", read, "0"]);
    assert!(show(&undeclared).contains("only if it declares"), "{undeclared:?}");
}

#[test]
fn a_pipeline_shares_one_barrier_and_writes_and_other_keys_need_none() {
    let shop = Shop::start();
    let mut client = shop.client_after_commit();
    shop.take_questions();
    client.check_pipelined(&"GET item:1 => 'newer'\nHGET hash:1 name => 'newer'\nPING => +PONG\n".repeat(50));
    assert_eq!(shop.take_questions(), 1);
    client.check("SET item:2 mine => +OK\nDEL item:2 => 1\nGET loose:1 => 'newer'\nINCR count => 1");
    assert_eq!(shop.take_questions(), 0);
}

#[test]
fn a_barrier_covers_no_read_that_came_later_or_waited_behind_a_blocking_command() {
    let shop = Shop::start();
    let mut client = shop.client_after_commit();
    client.send_raw("GET item:1\r\nGET it");
    shop.node.advance(Duration::from_millis(1));
    shop.commit(1, "newest");
    client.send_raw("em:1\r\n");
    client.read();
    assert_eq!(client.read(), Reply::bulk("newest"));

    client.send_raw("GET item:1\r\nBLPOP jobs 0\r\nGET item:1\r\n");
    client.read();
    shop.commit(1, "last");
    shop.node.client().check("RPUSH jobs 1 => 1");
    client.read();
    assert_eq!(client.read(), Reply::bulk("last"));
}

#[test]
fn a_barrier_that_fails_is_the_error_of_the_strict_reads_alone() {
    let shop = Shop::start();
    let mut client = shop.client_after_commit();
    shop.feed.0.lock().is_down = true;
    client.check(
        "GET item:1 => -ORIGINDOWN origin 'item': connection refused
        EXISTS item:1 => 0
        GET loose:1 => 'newer'
        MULTI => +OK
        HGET hash:1 name => +QUEUED
        INCR count => +QUEUED",
    );
    let replies = client.call(["EXEC"]);
    assert_eq!((replies.items()[0].error_code(), &replies.items()[1]), (Some("ORIGINDOWN"), &Reply::Int(1)));
    shop.feed.0.lock().is_down = false;
    client.check("GET item:1 => 'newer'");
}
