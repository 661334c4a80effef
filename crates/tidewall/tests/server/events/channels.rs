//! Pub/sub and keyspace notifications.

use tidewall_testclient::pushes::exchange;
use tidewall_testkit::eventually;

use super::assert_plays_as_on_redis;
use crate::rig::{MB, Talk, start};

#[test]
fn subscribing_and_publishing_agree_with_redis() {
    #[rustfmt::skip]
    const STEPS: [&str; 15] = [
        "SUBSCRIBE ? ?", "PSUBSCRIBE n*", "PSUBSCRIBE ?", "SSUBSCRIBE ?", "UNSUBSCRIBE ? ?", "PUNSUBSCRIBE n* ?",
        "SUNSUBSCRIBE ?", "PING", "PING a b", "GET ?", "SUBSCRIBE", "PUBSUB NUMSUB ? ?; PUBSUB SHARDNUMSUB ?",
        "PUBSUB NUMPAT; PUBSUB CHANNELS ?; PUBSUB SHARDCHANNELS ?", "PUBSUB NUMSUB; PUBSUB NUMPAT x", "PUBLISH ?",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    let steps = (0..600).map(|_| {
        let who = rng.usize(..3);
        let step = match who {
            0 => ["PUBLISH ? hi", "SPUBLISH ? hi"][rng.usize(..2)],
            _ => STEPS[rng.usize(..STEPS.len())],
        };
        // Redis sends for several patterns in no set order, so each name matches one at most.
        let names = if step.starts_with("PSUB") { ["a", "b", "''"] } else { ["a", "news", "''"] };
        let words = step.split_inclusive('?').map(|part| part.replace('?', names[rng.usize(..3)]));
        (who, words.collect::<String>())
    });
    assert_plays_as_on_redis(&steps.collect::<Vec<_>>());
}

#[test]
fn leaving_everything_agrees_with_redis() {
    assert_plays_as_on_redis(&[
        (1, "UNSUBSCRIBE; PUNSUBSCRIBE; SUNSUBSCRIBE; SUBSCRIBE a; PSUBSCRIBE b*; SSUBSCRIBE c"),
        (1, "UNSUBSCRIBE; UNSUBSCRIBE; PUNSUBSCRIBE; GET k; SUNSUBSCRIBE; GET k; SUBSCRIBE a; RESET; GET k"),
        (0, "PUBLISH a hi; PUBSUB CHANNELS; PUBSUB CHANNELS a b; MULTI; SSUBSCRIBE a; EXEC"),
    ]);
}

#[test]
fn no_message_comes_after_its_subscription_has_ended() {
    let node = start("");
    let mut publisher = node.client();
    let mut listener = node.client();
    std::thread::scope(|scope| {
        let publishing =
            scope.spawn(|| (0..100).for_each(|_| _ = publisher.pipeline([["PUBLISH", "a", "m"]; 100])));
        while !publishing.is_finished() {
            let heard = exchange(&mut listener, "SUBSCRIBE a; UNSUBSCRIBE");
            assert_eq!(heard[0], "['subscribe', 'a', 1]");
            assert_eq!(heard[heard.len() - 1], "['unsubscribe', 'a', 0]");
        }
    });
}

#[test]
fn a_subscriber_that_leaves_or_does_not_read_is_forgotten() {
    let node = start("--maxmemory 32mb");
    let mut publisher = node.client();
    let mut deaf = node.client();
    let mut gone = node.client();
    deaf.ask("SUBSCRIBE a");
    gone.ask("PSUBSCRIBE *");
    drop(gone);
    eventually("the pattern goes", || publisher.ask("PUBSUB NUMPAT").int() == 0);
    let message = "m".repeat(MB / 4);
    assert!((0..1000).any(|_| publisher.call(["PUBLISH", "a", &message]).int() == 0));
    publisher.check("PUBSUB CHANNELS => []");
}

#[test]
fn notifications_agree_with_redis() {
    let commands = "SET a 1; SET a 2 EX 100; SET a 3 KEEPTTL; SET a 4 NX; SETNX b 1; SETNX b 2; SETEX c 100 1
        PSETEX c 100000 1; GETSET d 1; SET e 1 GET; MSET a 1 f 2; MSETNX g 1 h 2; MSETNX g 1; APPEND a 1; APPEND i x
        SETRANGE a 1 2; SETRANGE a 1 ''; INCR a; DECR a; INCRBY j 2; DECRBY j 1; INCRBYFLOAT a 1.5; INCR i; GET no
        MGET a no; EXISTS no; TTL no; TYPE no; STRLEN no; GETDEL b; GETDEL b; GETEX no; GETEX a; GETEX a EX 100
        GETEX a PERSIST; GETEX a PERSIST; GETEX d PXAT 1; EXPIRE a 100; EXPIRE a 100 NX; EXPIRE no 1; PERSIST a
        PERSIST a; EXPIRE e -1; RENAME a b; RENAME b f; RENAME f f; RENAMENX f g; RENAMENX f k; COPY k l; COPY k l
        COPY k l DB 1; MOVE k 1; MOVE l 1; DEL g no h; UNLINK i; SELECT 1; DEL k; SELECT 0
        MULTI; SET m 1; GET no; EXEC; FLUSHALL";
    let mut steps = vec![(1, "PSUBSCRIBE *".to_string())];
    for letters in ["KEA", "Kg", "E$m", "A", "''"] {
        steps.push((0, format!("CONFIG SET notify-keyspace-events {letters}")));
        steps.extend([(0, commands.into()), (1, String::new())]);
    }
    steps.push((
        0,
        "CONFIG SET notify-keyspace-events En; SET a 1; SET a 2; RENAME a b; COPY b c; MOVE c 1".into(),
    ));
    steps.push((1, String::new()));
    assert_plays_as_on_redis(&steps);
}
