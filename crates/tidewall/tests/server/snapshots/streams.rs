//! Streams in snapshots and payloads.

use fastrand::Rng;
use tidewall_testkit::{Client, Redis, Reply, eventually};

use super::payloads::{dump, restore};
use super::{keys, read_snapshot, start_from, with_checksum};
use crate::rig::{Talk, show, start};
use crate::streams::steady;

fn run(client: &mut Client, commands: &str) {
    for command in commands.split([';', '\n']) {
        assert_eq!(client.ask(command).error_code(), None, "{command}");
    }
}

/// Streams with deleted and trimmed entries, several nodes, every size of element and every state of a group.
fn fill(client: &mut Client) {
    for number in 1..=250_i64 {
        let value = ((number % 3 - 1) << (number % 63)).to_string();
        let name = if number % 7 == 0 { "other" } else { "n" };
        client.call(["XADD", "busy", &format!("{}-{}", number * number, 300 - number), name, &value]);
    }
    for len in [0, 63, 64, 125, 126, 4095, 4096, 16_377, 16_378, 16_379, 2_097_146] {
        client.call(["XADD", "long", "1-*", "text", &"x".repeat(len), "after", "it"]);
    }
    run(
        client,
        "XADD far 1-18446744073709551615 f v; XADD far 18446744073709551615-0 f v; XADD empty MAXLEN 0 5-5 f v
        XTRIM busy MAXLEN 240; XGROUP CREATE busy g 0; XGROUP CREATE busy late $; XGROUP CREATECONSUMER busy g never
        XREADGROUP GROUP g ada COUNT 5 STREAMS busy >; XREADGROUP GROUP g bo COUNT 2 STREAMS busy >; XDEL busy 144-288
        XCLAIM busy g bo 0 121-289 RETRYCOUNT 70000; XGROUP CREATE fresh g $ MKSTREAM",
    );
}

/// All that is known of each stream, with the times of deliveries and consumers.
fn states(client: &mut Client) -> Vec<(Reply, Vec<i64>)> {
    fn times(reply: &Reply) -> Vec<i64> {
        match reply {
            Reply::Array(items) => items.iter().flat_map(times).collect(),
            Reply::Int(time @ 1_000_000_000_000..) => vec![*time],
            _ => Vec::new(),
        }
    }
    let keys = keys(client);
    let state = |key: Vec<u8>| {
        let state = client.call([&b"XINFO"[..], b"STREAM", &key, b"FULL", b"COUNT", b"0"]);
        (steady(&state), times(&state))
    };
    keys.into_iter().map(state).collect()
}

fn version(payload: &[u8]) -> u8 {
    payload[payload.len() - 10]
}

#[test]
fn a_snapshot_carries_all_of_a_stream_from_redis_and_back() {
    let redis = Redis::start_recent(&[]);
    let theirs = &mut redis.client();
    fill(theirs);
    theirs.check("SAVE => +OK");
    let node = start_from(&read_snapshot(redis.folder()), "");
    let ours = &mut node.client();
    assert!(states(ours) == states(theirs));
    ours.check("SAVE => +OK");
    assert!(read_snapshot(node.folder()).starts_with(b"REDIS0011"));
    let back = Redis::start_recent(&["--dir", node.folder().to_str().unwrap()]);
    assert!(states(&mut back.client()) == states(theirs));
}

#[test]
fn redis_finds_a_payload_sound_and_goes_on_from_it() {
    let node = start("");
    let redis = Redis::start_recent(&["--sanitize-dump-payload", "yes"]);
    let ours = &mut node.client();
    let theirs = &mut redis.client();
    fill(ours);
    for key in keys(ours) {
        assert_eq!(theirs.call([b"RESTORE", &key[..], b"0", &dump(ours, &key)]), Reply::ok());
    }
    assert!(states(ours) == states(theirs));
    for command in ["XADD busy 99999-* n 1", "XDEL busy 169-287", "XREVRANGE busy + -", "XREVRANGE long + -"]
    {
        assert!(ours.ask(command) == theirs.ask(command), "{command}");
    }
}

#[test]
fn a_stream_is_written_in_the_lowest_version_that_holds_it() {
    let node = start("");
    let redis = Redis::start_recent(&[]);
    let ours = &mut node.client();
    let theirs = &mut redis.client();
    for (commands, expected) in [
        ("XADD s 1-1 f v; XADD s 2-1 f v", 9),
        ("XGROUP CREATE s g 0; XREADGROUP GROUP g c COUNT 1 STREAMS s >", 9),
        ("XDEL s 2-1", 10),
        ("XGROUP CREATECONSUMER s g never", 11),
    ] {
        run(ours, commands);
        let payload = dump(ours, b"s");
        assert_eq!(version(&payload), expected, "{commands}");
        assert_eq!(restore(theirs, "RESTORE s 0 payload REPLACE", &payload), "+OK");
        assert_eq!(states(ours), states(theirs));
        assert_eq!(restore(ours, "RESTORE s 0 payload REPLACE", &payload), "+OK");
        assert_eq!(states(ours), states(theirs));
    }
}

#[test]
fn what_a_later_redis_adds_to_a_stream_is_refused_by_name() {
    let node = start("");
    let redis = Redis::start_recent(&[]);
    let theirs = &mut redis.client();
    run(
        theirs,
        "XADD remembering IDMP producer message * f v; XADD released 1-1 f v; XGROUP CREATE released g 0
        XREADGROUP GROUP g c STREAMS released >; XNACK released g FAIL IDS 1 1-1",
    );
    for (key, cause) in [("remembering", "IDMP"), ("released", "XNACK")] {
        let refusal = restore(&mut node.client(), "RESTORE s 0 payload", &dump(theirs, key.as_bytes()));
        assert!(refusal.starts_with("-ERR Bad data format") && refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_damaged_payload_is_refused_or_gives_a_stream_that_works() {
    let node = start("");
    let client = &mut node.client();
    run(
        client,
        "CONFIG SET stream-node-max-entries 2; XADD s 1-1 f v; XADD s 1-2 g 300; XADD s 2-1 f v; XGROUP CREATE s g 0
        XGROUP CREATE s h 0; XREADGROUP GROUP g a COUNT 2 STREAMS s >; XREADGROUP GROUP g b STREAMS s >; XDEL s 1-1",
    );
    let sound = dump(client, b"s");
    let rng = &mut Rng::with_seed(1);
    let mut refusals = std::collections::BTreeSet::new();
    for _ in 0..3000 {
        let mut body = sound[..sound.len() - 8].to_vec();
        let position = rng.usize(..body.len() - 2);
        body[position] = [0, 1, 2, b'a', b'g', 0x81, 0xff, rng.u8(..)][rng.usize(..8)];
        let reply = restore(client, "RESTORE s 0 payload REPLACE", &with_checksum(&body));
        if reply != "+OK" {
            assert!(reply.starts_with("-ERR Bad data format: "), "{reply}");
            refusals.insert(reply);
            continue;
        }
        let uses =
            "XINFO STREAM s FULL; XREADGROUP GROUP g a STREAMS s s 0 >; XAUTOCLAIM s g b 0 0; XADD s * f v
            XGROUP DELCONSUMER s g b; XREVRANGE s + -; XTRIM s MINID 2";
        client.pipeline(uses.split([';', '\n']).map(str::split_whitespace));
        let again = dump(client, b"s");
        assert_eq!(restore(client, "RESTORE s 0 payload REPLACE", &again), "+OK");
    }
    for cause in [
        "out of order",
        "misstates its length",
        "after its last ID",
        "not pending",
        "is repeated",
        "malformed",
    ] {
        assert!(refusals.iter().any(|refusal| refusal.contains(cause)), "{cause}: {refusals:#?}");
    }
}

#[test]
fn a_background_save_holds_the_stream_and_its_groups_as_they_were() {
    let node = start("");
    let client = &mut node.client();
    fill(client);
    let before = states(client);
    let changes =
        ["BGSAVE", "XACK busy g 121-289", "XREADGROUP GROUP g ada STREAMS busy >", "XTRIM far MAXLEN 0"];
    client.pipeline(changes.map(str::split_whitespace));
    eventually("the save ends", || client.figure("rdb_bgsave_in_progress") == 0);
    assert!(states(&mut start_from(&read_snapshot(node.folder()), "").client()) == before);
    assert!(states(client) != before);
}

#[test]
fn a_kept_snapshot_with_streams_still_loads() {
    let node = start_from(include_bytes!("streams-v11.rdb"), "");
    let client = &mut node.client();
    client.check(
        "XRANGE orders - + => [['1-1', ['item', 'tea', 'count', '2']], ['3-1', ['note', '-70000']]]
        XINFO GROUPS orders => [['name', 'packers', 'consumers', 2, 'pending', 2, 'last-delivered-id', '2-1', 'entries-read', 2, 'lag', nil]]
        XPENDING orders packers => [2, '1-1', '2-1', [['ada', '2']]]
        XADD empty 5-* f v => '5-6'",
    );
    let state = show(&client.ask("XINFO STREAM orders FULL"));
    assert!(
        state.contains("['1-1', 'ada', 1700000000000, 7]") && state.contains("'active-time', -1"),
        "{state}"
    );
}
