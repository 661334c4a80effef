//! DUMP and RESTORE.

use fastrand::Rng;
use tidewall_testkit::{Client, Redis, Reply};

use super::{assert_same_contents, fill_with_every_type, keys, with_checksum};
use crate::oracle::Oracle;
use crate::rig::{MB, Site, Talk, resident, show, start, words};

pub(super) fn dump(client: &mut Client, key: &[u8]) -> Vec<u8> {
    let Reply::Bulk(payload) = client.call([b"DUMP", key]) else { panic!("the key has no payload") };
    payload
}

/// Sends a line in which the word `payload` stands for `payload`.
pub(super) fn restore(client: &mut Client, line: &str, payload: &[u8]) -> String {
    let arguments =
        words(line).into_iter().map(|word| if word == "payload" { payload } else { word.as_bytes() });
    show(&client.call(arguments))
}

/// A payload of version 9 with a checksum that is right, whatever `body` is.
fn sealed(body: &[u8]) -> Vec<u8> {
    with_checksum(&[body, &[9, 0]].concat())
}

fn copy_all(from: &mut Client, to: &mut Client) {
    to.ask("FLUSHALL");
    for key in keys(from) {
        let deadline = from.call([&b"PEXPIRETIME"[..], &key]).int().max(0).to_string();
        let payload = dump(from, &key);
        assert_eq!(to.call([&b"RESTORE"[..], &key, deadline.as_bytes(), &payload, b"ABSTTL"]), Reply::ok());
    }
    assert_same_contents(from, to);
}

#[test]
fn every_type_goes_to_and_from_redis() {
    let mut oracle = Oracle::start();
    let [ours, theirs] = &mut oracle.clients;
    fill_with_every_type(theirs);
    copy_all(theirs, ours);
    copy_all(ours, theirs);
}

#[test]
fn options_get_the_replies_of_redis() {
    #[rustfmt::skip]
    const OPTIONS: &[&str] = &[
        "REPLACE", "replace", "ABSTTL", "IDLETIME 5", "IDLETIME -1", "IDLETIME x", "IDLETIME", "FREQ 5", "FREQ 256",
        "FREQ", "WHAT",
    ];
    let mut oracle = Oracle::start();
    let rng = &mut Rng::with_seed(1);
    let good = sealed(b"\0\x01v");
    let mut bad = sealed(b"\0\x01v");
    bad[2] = b'w';
    for round in 0..1500 {
        let options = [(); 2].map(|()| if rng.bool() { OPTIONS[rng.usize(..OPTIONS.len())] } else { "" });
        let ttl = ["0", "0", "100000000", "9000000000000", "-1", "x"][rng.usize(..6)];
        let line = format!("RESTORE k {ttl} payload {}", options.join(" "));
        let payload = [&good[..], &good, &bad, b""][rng.usize(..4)];
        let before = ["DEL k", "RPUSH k 1", "PING"][rng.usize(..3)];
        let [ours, theirs] = oracle.clients.each_mut().map(|client| {
            client.pipeline([vec!["HELLO", ["2", "3"][round % 2]], words(before)]);
            (restore(client, &line, payload), client.ask("TYPE k"), client.ask("TTL k").int().min(0))
        });
        assert_eq!(ours, theirs, "{before}; {line}");
    }
    oracle.agrees_on("DUMP none; DUMP; DUMP a b; RESTORE a 0; SET a text PX 1; SLEEP; DUMP a; RESTORE a 0 x");
}

#[test]
fn restore_sets_idle_time_or_frequency() {
    let node = start("--maxmemory-policy allkeys-lru");
    let payload = sealed(b"\0\x01v");
    let client = &mut node.client();
    assert_eq!(restore(client, "RESTORE idle 0 payload IDLETIME 1000", &payload), "+OK");
    assert!((1000..1100).contains(&client.ask("OBJECT IDLETIME idle").int()));
    client.check("CONFIG SET maxmemory-policy allkeys-lfu lfu-decay-time 0 => +OK");
    assert_eq!(restore(client, "RESTORE used 0 payload FREQ 100", &payload), "+OK");
    client.check("OBJECT FREQ used => 100");
}

#[test]
fn a_bloom_filter_goes_between_tidewalls_only() {
    let first = start("");
    let second = start("");
    let redis = Redis::start();
    let from = &mut first.client();
    let to = &mut second.client();
    from.check("BF.RESERVE seen 0.001 700000 => +OK\nBF.MADD seen a b => [1, 1]");
    let payload = dump(from, b"seen");
    assert!(payload.len() > MB);
    assert_eq!(restore(to, "RESTORE seen 9000000000000 payload ABSTTL", &payload), "+OK");
    to.check("BF.MEXISTS seen a b c => [1, 1, 0]\nPEXPIRETIME seen => 9000000000000");
    assert_eq!(to.ask("BF.INFO seen"), from.ask("BF.INFO seen"));
    assert!(restore(&mut redis.client(), "RESTORE seen 0 payload", &payload).starts_with("-ERR"));
}

#[test]
fn a_bad_payload_is_refused_with_its_cause_and_changes_nothing() {
    let node = start("");
    let redis = Redis::start_recent(&[]);
    let client = &mut node.client();
    let theirs = &mut redis.client();
    theirs.ask("ARSET array 0 a");
    client.check("SET k kept => +OK");
    for (payload, cause) in [
        (sealed(b"\x02\x02\x01a\x01a"), "repeated"),
        (sealed(b"\x04\x02\x01a\x011\x01a\x012"), "repeated"),
        (sealed(b"\x03\x02\x01a\x011\x01a\x012"), "repeated"),
        (sealed(b"\x05\x01\x01a\xff\xff\xff\xff\xff\xff\xff\xff"), "not a number"),
        (sealed(b"\x01\0"), "empty"),
        (sealed(b"\x01\x81\x7f\xff\xff\xff\xff\xff\xff\xff"), "cut short"),
        (sealed(b"\0\xc3\x02\x80\x10\0\0\0\0a"), "too long"),
        (sealed(b"\0\x01vv"), "more follows"),
        (sealed(b"\x63"), "unknown type"),
        (dump(theirs, b"array"), "an array"),
    ] {
        let reply = restore(client, "RESTORE k 0 payload REPLACE", &payload);
        assert!(reply.starts_with("-ERR Bad data format") && reply.contains(cause), "{reply}, not {cause}");
    }
    client.check("GET k => 'kept'");
}

#[test]
fn a_damaged_payload_with_a_right_checksum_is_refused_or_makes_a_sound_value() {
    let mut oracle = Oracle::start();
    let [ours, theirs] = &mut oracle.clients;
    fill_with_every_type(theirs);
    ours.check("BF.ADD filter a => 1");
    let mut payloads: Vec<_> = keys(theirs).iter().map(|key| dump(theirs, key)).collect();
    payloads.retain(|payload| payload.len() < 500);
    payloads.push(dump(ours, b"filter"));
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let payload = &payloads[rng.usize(..payloads.len())];
        let mut body = payload[..payload.len() - 10].to_vec();
        let at = rng.usize(..body.len());
        body[at] = [0, 0x80, 0xff, body[at].wrapping_add(1), rng.u8(..)][rng.usize(..5)];
        let reply = restore(ours, "RESTORE k 0 payload REPLACE", &sealed(&body));
        if reply != "+OK" {
            assert!(reply.starts_with("-ERR Bad data format"), "seed {seed}: {reply}");
        } else if ours.ask("TYPE k").text() != "MBbloom--" {
            assert_eq!(
                restore(theirs, "RESTORE k 0 payload REPLACE", &dump(ours, b"k")),
                "+OK",
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_payload_that_expands_past_maxmemory_evicts_nothing() {
    let node = start("--maxmemory 8mb --maxmemory-policy allkeys-lru");
    let redis = Redis::start();
    let client = &mut node.client();
    let theirs = &mut redis.client();
    theirs.ask("SETRANGE zeros 60000000 x");
    theirs.pipeline((0..60).map(|_| [&b"RPUSH"[..], b"list", &[0; MB]]));
    assert_eq!(client.fill("kept", 1000, 1000, ""), 1000);
    let before = resident(&node, "VmHWM");
    for key in [&b"zeros"[..], b"list"] {
        assert!(restore(client, "RESTORE k 0 payload", &dump(theirs, key)).starts_with("-OOM"));
    }
    client.check("DBSIZE => 1000");
    assert!(resident(&node, "VmHWM") < before + 24 * MB);
}

#[test]
fn a_source_key_is_dumped_only_if_resident_and_is_never_restored() {
    let site = Site::start("", "");
    let client = &mut site.node.client();
    client.check("DUMP page:1 => nil\nGET page:1 => '/1'");
    let payload = dump(client, b"page:1");
    assert!(restore(client, "RESTORE page:2 0 payload", &payload).contains("source 'page'"));
    assert_eq!(restore(client, "RESTORE copy 0 payload", &payload), "+OK");
    client.check("GET copy => '/1'");
}
