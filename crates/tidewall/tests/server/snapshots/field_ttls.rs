//! Hashes whose fields have TTLs, to Redis and back.

use tidewall_testkit::{Client, Redis, Reply, eventually};

use super::{read_snapshot, start_from, with_checksum};
use crate::rig::{Talk, show, start};

/// The hash `h`: `a` until 9000000000001, `b` for good, and `c`, which has expired. `gone` has only an expired field.
const GOLDEN: &[u8] = include_bytes!("field-ttls-v12.rdb");

fn fill(client: &mut Client) {
    let long = "v".repeat(70);
    client.check(&format!(
        "HSET small a 1 b 2 c 3 => 3
        HSET large a {long} b 2 c 3 => 3
        PEXPIREAT large 9000000000009 => 1"
    ));
    for key in ["small", "large"] {
        client.check(&format!(
            "HPEXPIREAT {key} 70368744177663 FIELDS 1 a => [1]
            HPEXPIREAT {key} 9000000000001 FIELDS 1 c => [1]"
        ));
    }
}

fn facts(client: &mut Client) -> Vec<String> {
    let questions =
        ["HPEXPIRETIME % FIELDS 3 a b c", "HMGET % a b c", "HLEN %", "PEXPIRETIME %", "OBJECT ENCODING %"];
    let questions =
        ["small", "large"].into_iter().flat_map(|key| questions.map(|question| question.replace('%', key)));
    questions.map(|question| show(&client.ask(&question))).collect()
}

#[test]
fn a_snapshot_comes_from_redis_and_goes_back() {
    let redis = Redis::start_recent(&[]);
    let mut theirs = redis.client();
    fill(&mut theirs);
    theirs.check("SAVE => +OK");
    let node = start_from(&read_snapshot(redis.folder()), "");
    assert_eq!(facts(&mut node.client()), facts(&mut theirs));
    node.client().check("SAVE => +OK");
    assert!(read_snapshot(node.folder()).starts_with(b"REDIS0012"));
    let again = Redis::start_recent(&["--dir", node.folder().to_str().unwrap()]);
    // Redis loads the plain layout as a table, whatever its size.
    let without_encodings = |client: &mut Client| {
        facts(client).into_iter().filter(|fact| !fact.starts_with('\'')).collect::<Vec<_>>()
    };
    assert_eq!(without_encodings(&mut again.client()), without_encodings(&mut theirs));
    node.client().check("DEL large => 1\n HPERSIST small FIELDS 2 a c => [1, 1]\n SAVE => +OK");
    assert!(read_snapshot(node.folder()).starts_with(b"REDIS0009"));
}

#[test]
fn payloads_pass_both_ways() {
    let redis = Redis::start_recent(&[]);
    let node = start("");
    let mut clients = [redis.client(), node.client()];
    fill(&mut clients[0]);
    for _ in 0..2 {
        let [from, to] = &mut clients;
        for key in ["small", "large"] {
            let Reply::Bulk(payload) = from.call(["DUMP", key]) else { panic!("{key} is missing") };
            assert_eq!(to.call([b"RESTORE", key.as_bytes(), b"0", &payload, b"REPLACE"]), Reply::ok());
            to.check(&format!(
                "HPEXPIRETIME {key} FIELDS 3 a b c => [70368744177663, -1, 9000000000001]
                HMGET {key} b c => ['2', '3']"
            ));
        }
        clients.reverse();
    }
}

#[test]
fn other_layouts_are_read_and_bad_deadlines_refused() {
    let deadline = 9_000_000_000_001_u64;
    let never = [0xff; 8];
    let valkey = |last: &[u8]| {
        [b"\x16\x02\x01a\x011", &deadline.to_le_bytes()[..], b"\x01b\x012", last, b"\x50\0"].concat()
    };
    let early = [b"\x16\x02\x81", &deadline.to_be_bytes()[..], b"\x01a\x011\0\x01b\x012\x0c\0"].concat();
    let overflowing = [b"\x18", &never[..], b"\x01\x05\x01a\x011\x0c\0"].concat();
    let node = start("");
    let mut client = node.client();
    for payload in [valkey(&never), early] {
        assert_eq!(
            client.call([&b"RESTORE"[..], b"h", b"0", &with_checksum(&payload), b"REPLACE"]),
            Reply::ok()
        );
        client.check("HPEXPIRETIME h FIELDS 2 a b => [9000000000001, -1]");
    }
    for payload in [valkey(&[0x80; 8]), overflowing] {
        let reply = client.call([&b"RESTORE"[..], b"h", b"0", &with_checksum(&payload), b"REPLACE"]);
        assert!(show(&reply).ends_with("a field's deadline is out of range"), "{reply:?}");
    }
    client.check("HLEN h => 2");
}

#[test]
fn the_golden_file_loads_without_its_expired_fields() {
    start_from(GOLDEN, "").client().check(
        "KEYS * => ['h']
        HGETALL h => ['a', '1', 'b', '2']
        HPEXPIRETIME h FIELDS 3 a b c => [9000000000001, -1, -2]",
    );
}

#[test]
fn a_save_holds_the_deadlines_of_its_instant() {
    let node = start("");
    let mut client = node.client();
    let each = |command: &'static str| (0..3000).map(move |key| command.replace('%', &key.to_string()));
    let writes = each("HSETEX % PXAT 9000000000001 FIELDS 1 f 1")
        .chain(["BGSAVE".into()])
        .chain(each("HPEXPIRE % 1 FIELDS 1 f"));
    client.pipeline(writes.map(|write| write.split(' ').map(String::from).collect::<Vec<_>>()));
    eventually("the save ends", || client.figure("rdb_bgsave_in_progress") == 0);
    let loaded = start_from(&read_snapshot(node.folder()), "");
    let mut client = loaded.client();
    for read in each("HPEXPIRETIME % FIELDS 1 f => [9000000000001]").step_by(10) {
        client.check(&read);
    }
    client.check("DBSIZE => 3000");
}
