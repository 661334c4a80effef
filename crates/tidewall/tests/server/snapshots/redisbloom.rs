//! RedisBloom's values in snapshots and payloads.

use tidewall_testkit::{Client, Reply};

use super::{read_snapshot, start_from, start_redis_from, with_checksum};
use crate::rig::{Talk, show, start};

/// The start of a module's value, after its type and its key.
fn module(name: &str, version: u64) -> Vec<u8> {
    let alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    let id = name.chars().fold(0, |id, letter| id << 6 | alphabet.find(letter).unwrap() as u64);
    [&[0x81][..], &(id << 10 | version).to_be_bytes()].concat()
}

/// An empty filter for 50 items, as `version` of RedisBloom's format has it. It claims `bits`, and has 576.
fn empty_filter(version: u64, bits: u64) -> Vec<u8> {
    let unsigned = |number: u64| [&[2, 0x81][..], &number.to_be_bytes()].concat();
    let double = |number: f64| [&[4][..], &number.to_le_bytes()].concat();
    let expansion = if version >= 4 { unsigned(2) } else { Vec::new() };
    let chain = [unsigned(0), unsigned(1), unsigned(5), expansion];
    let layer = [
        unsigned(50),
        double(0.005),
        unsigned(8),
        double(11.027_753_418_256_411),
        unsigned(bits),
        unsigned(0),
    ];
    let content = [vec![5, 0x40, 72], vec![0; 72], unsigned(0), vec![0]];
    [module("MBbloom--", version), chain.concat(), layer.concat(), content.concat()].concat()
}

fn restore(client: &mut Client, value: &[u8]) -> String {
    let payload = with_checksum(&[&[7], value, &[9, 0]].concat());
    show(&client.call([&b"RESTORE"[..], b"seen", b"0", &payload, b"REPLACE"]))
}

fn ask_about(client: &mut Client, command: &str, numbers: std::ops::Range<u32>) -> Reply {
    client.call(
        [command.into(), "seen".into()].into_iter().chain(numbers.map(|number| format!("item:{number}"))),
    )
}

/// All that shows of the filter `seen`, which has the first 300 items.
fn answers(client: &mut Client) -> [Reply; 3] {
    assert_eq!(ask_about(client, "BF.MEXISTS", 0..300).items(), vec![Reply::Int(1); 300]);
    [ask_about(client, "BF.MEXISTS", 300..5000), client.ask("BF.INFO seen"), client.ask("DUMP seen")]
}

#[test]
fn a_filter_answers_alike_through_growth_saves_payloads_and_chunks() {
    let node = start_from(
        &with_checksum(&[b"REDIS0009\x07\x04seen", &empty_filter(4, 576)[..], b"\xff"].concat()),
        "",
    );
    let client = &mut node.client();
    ask_about(client, "BF.MADD", 0..300);
    client.check("TYPE seen => +MBbloom--\nBF.INFO seen FILTERS => [3]\nSAVE => +OK");
    let expected = answers(client);
    start_redis_from(node.folder()).client().check("DBSIZE => 0");
    let restarted = start_from(&read_snapshot(node.folder()), "");
    let other = &mut restarted.client();
    assert_eq!(answers(other), expected);

    let Reply::Bulk(payload) = &expected[2] else { panic!("no payload") };
    assert!(payload[1..].starts_with(&module("MBbloom--", 4)));
    assert_eq!(other.call([&b"RESTORE"[..], b"seen", b"0", payload, b"REPLACE"]), Reply::ok());
    assert_eq!(answers(other), expected);

    other.check("DEL seen => 1");
    let mut cursor = "0".to_owned();
    while let [Reply::Int(next @ 1..), Reply::Bulk(chunk)] =
        client.call(["BF.SCANDUMP", "seen", &cursor]).items()
    {
        cursor = next.to_string();
        assert_eq!(other.call([&b"BF.LOADCHUNK"[..], b"seen", cursor.as_bytes(), chunk]), Reply::ok());
    }
    assert_eq!(answers(other), expected);

    assert_eq!(restore(other, &empty_filter(3, 576)), "+OK");
    ask_about(other, "BF.MADD", 0..300);
    assert_eq!(answers(other), expected);

    // The first release with fields of version 2 wrote this. Never regenerate it.
    assert_eq!(answers(&mut start_from(include_bytes!("extras-v2.rdb"), "").client()), expected);
}

#[test]
fn malformed_filters_and_redisbloom_s_other_types_are_refused_by_name() {
    let node = start("");
    let client = &mut node.client();
    client.check("SET seen before => +OK");
    let other = |name, version| [module(name, version), vec![0]].concat();
    for (value, cause) in [
        (empty_filter(4, 577), "a Bloom filter is malformed"),
        (empty_filter(4, u64::MAX), "a Bloom filter is malformed"),
        (empty_filter(4, 576)[..100].to_vec(), "cut short"),
        (other("MBbloom--", 4), "an unexpected field"),
        (other("MBbloom--", 5), "the module type 'MBbloom--'"),
        (other("MBbloomCF", 4), "RedisBloom's CF commands"),
        (other("CMSk-TYPE", 0), "RedisBloom's CMS commands"),
        (other("TopK-TYPE", 0), "RedisBloom's TOPK commands"),
        (other("TDIS-TYPE", 0), "RedisBloom's TDIGEST commands"),
    ] {
        let reply = restore(client, &value);
        assert!(reply.starts_with("-ERR Bad data format") && reply.contains(cause), "{reply}, not {cause}");
    }
    client.check("GET seen => 'before'");
}
