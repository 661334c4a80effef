//! Snapshots, DUMP and RESTORE.

mod checking;
mod field_ttls;
mod functions;
mod large_values;
mod loading;
mod payloads;
mod redisbloom;
mod saving;
mod source_keys;
mod stopping;
mod streams;
mod sync;

use std::path::{Path, PathBuf};

use tidewall_testkit::{Client, Node, Redis, Reply};

use crate::rig::{Talk, builder, show};

fn snapshot_in(folder: &Path) -> PathBuf {
    folder.join("dump.rdb")
}

fn read_snapshot(folder: &Path) -> Vec<u8> {
    std::fs::read(snapshot_in(folder)).unwrap()
}

fn start_from(file: &[u8], flags: &str) -> Node {
    let node = builder().flags(flags.split_whitespace());
    std::fs::write(snapshot_in(node.folder()), file).unwrap();
    node.start()
}

fn start_redis_from(folder: &Path) -> Redis {
    Redis::start_with(&["--dir", folder.to_str().unwrap()])
}

/// Appends the format's CRC-64, worked out a bit at a time and so independently of the server.
fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    let step = |sum: u64, _| (sum >> 1) ^ ((sum & 1) * 0x95ac_9329_ac4b_c9b5);
    let sum = bytes.iter().fold(0, |sum, &byte| (0..8).fold(sum ^ u64::from(byte), step));
    [bytes, &sum.to_le_bytes()].concat()
}

/// Keys of every type, in the sizes at which either server changes its encoding.
fn fill_with_every_type(client: &mut Client) {
    for (count, len) in [(1, 0), (3, 1), (100, 7), (2, 70), (600, 3), (2, 5000), (2, 16_378), (3, 20_000)] {
        let texts: Vec<_> = (0..count).map(|at| format!("{at:x>len$}")).collect();
        let numbers: Vec<_> =
            (0..count as i64).map(|at| ((at - 1) << (at % 50)) + at * 3).map(|at| at.to_string()).collect();
        for (kind, items) in [("texts", &texts), ("numbers", &numbers)] {
            let pairs = || {
                numbers.iter().zip(items).flat_map(|(number, item)| [number.clone(), item.clone()]).collect()
            };
            let rows: [(_, Vec<_>); 5] = [
                ("SET", vec![items.concat()]),
                ("RPUSH", items.clone()),
                ("SADD", items.clone()),
                ("HSET", pairs()),
                ("ZADD", pairs()),
            ];
            for (command, arguments) in rows {
                let head = [command.to_owned(), format!("{command}:{kind}:{count}:{len}")];
                assert_eq!(client.call(head.iter().chain(&arguments)).error_code(), None);
            }
        }
    }
    client.call([&b"SET"[..], b"\0\xff\r\n", b"\xfe\0", b"PXAT", b"9000000000123"]);
    client.check(
        "SET '' '' => +OK
        ZADD scores -inf a inf b 0.1 c 1e300 d => 4
        PEXPIREAT scores 9000000000001 => 1",
    );
}

fn keys(client: &mut Client) -> Vec<Vec<u8>> {
    let bytes =
        |reply: &Reply| if let Reply::Bulk(bytes) = reply { bytes.clone() } else { panic!("{reply:?}") };
    let mut keys: Vec<_> = client.ask("KEYS *").items().iter().map(bytes).collect();
    keys.sort();
    keys
}

/// Each key of the chosen database with its deadline and value, in a form that does not depend on the server.
fn contents(client: &mut Client) -> Vec<String> {
    let keys = keys(client);
    let describe = |key: Vec<u8>| {
        let mut ask = |name: &str, rest: &[&str]| {
            client.call([name.as_bytes(), &key].into_iter().chain(rest.iter().map(|word| word.as_bytes())))
        };
        let unordered = |reply: Reply, group| {
            let mut items: Vec<_> = reply.items().chunks(group).map(|items| format!("{items:?}")).collect();
            items.sort();
            items.concat()
        };
        let value = match ask("TYPE", &[]).text() {
            "string" => format!("{:?}", ask("GET", &[])),
            "list" => show(&ask("LRANGE", &["0", "-1"])),
            "set" => unordered(ask("SMEMBERS", &[]), 1),
            "hash" => unordered(ask("HGETALL", &[]), 2),
            _ => {
                let members = ask("ZRANGE", &["0", "-1", "WITHSCORES"]);
                let scored =
                    |pair: &[Reply]| format!("{}={}", pair[0].text(), pair[1].text().parse::<f64>().unwrap());
                members.items().chunks(2).map(scored).collect()
            }
        };
        format!("{} {} {value}", key.escape_ascii(), ask("PEXPIRETIME", &[]).int())
    };
    keys.into_iter().map(describe).collect()
}

#[track_caller]
fn assert_same_contents(first: &mut Client, second: &mut Client) {
    let first = contents(first);
    let second = contents(second);
    assert!(!first.is_empty() && first.len() == second.len(), "{} keys and {}", first.len(), second.len());
    first.iter().zip(&second).for_each(|(one, other)| assert!(one == other, "{one:.200}\n{other:.200}"));
}
