//! BF.*, with RedisBloom's replies.

use tidewall_testclient::{MB, Reply, Talk};

use crate::rig::{Client, start};

fn items(prefix: &str, count: usize) -> String {
    (0..count).map(|at| format!("{prefix}{at} ")).collect()
}

fn dump(client: &mut Client, key: &str) -> Vec<(String, Vec<u8>)> {
    let mut chunks: Vec<(String, _)> = Vec::new();
    loop {
        match client.call(["BF.SCANDUMP", key, chunks.last().map_or("0", |last| &last.0)]).items() {
            [Reply::Int(0), Reply::Bulk(end)] if end.is_empty() => return chunks,
            [Reply::Int(cursor), Reply::Bulk(chunk)] => chunks.push((cursor.to_string(), chunk.clone())),
            other => panic!("not a chunk: {other:?}"),
        }
    }
}

fn load(client: &mut Client, key: &str, cursor: &str, chunk: &[u8]) -> Reply {
    client.call([b"BF.LOADCHUNK", key.as_bytes(), cursor.as_bytes(), chunk])
}

#[test]
fn flags_are_integers_in_resp2() {
    start("").client().check(
        "BF.RESERVE f 1.0E-4 1000 => +OK
        BF.RESERVE f 0.01 10 => -ERR item exists
        BF.ADD f a => 1
        BF.ADD f a => 0
        BF.MADD f a b b => [0, 1, 0]
        BF.INSERT f NOCREATE ITEMS b c => [0, 1]
        BF.EXISTS f c => 1
        BF.MEXISTS f a z => [1, 0]
        BF.CARD f => 3
        BF.INFO f => [+Capacity, 1000, +Size, ..., +Number of filters, 1, +Number of items inserted, 3, +Expansion rate, 2]
        BF.INFO f items => [3]
        BF.INFO f what => -Invalid information value
        TYPE f => +MBbloom--",
    );
}

#[test]
fn flags_are_booleans_in_resp3() {
    start("").client().check(
        "HELLO 3 => {...}
        BF.ADD f a => true
        BF.MADD f a b => [false, true]
        BF.INSERT f ITEMS c => [true]
        BF.EXISTS f z => false
        BF.MEXISTS f a z => [true, false]
        BF.CARD f => 3
        BF.INFO f => {+Capacity: 100, +Size: ..., +Expansion rate: 2}
        BF.INFO f FILTERS => {+Number of filters: 1}
        BF.SCANDUMP f 0 => [1, ...",
    );
}

#[test]
fn missing_keys_and_other_types_hold_nothing() {
    start("").client().check(
        "BF.EXISTS none a => 0
        BF.CARD none => 0
        BF.INFO none => -ERR not found
        BF.SCANDUMP none 0 => -ERR not found
        BF.INSERT none NOCREATE ITEMS a => -ERR not found
        SET text v => +OK
        BF.MEXISTS text a b => [0, 0]
        BF.MADD text a => -WRONGTYPE ...
        BF.RESERVE text 0.01 10 => -WRONGTYPE ...
        BF.CARD text => -WRONGTYPE ...
        BF.INFO text => -WRONGTYPE ...
        BF.LOADCHUNK text 1 x => -WRONGTYPE ...
        DBSIZE => 1",
    );
}

#[test]
fn a_filter_is_a_key_like_any_other() {
    start("").client().check(
        "BF.ADD f a => 1
        GET f => -WRONGTYPE ...
        APPEND f x => -WRONGTYPE ...
        INCR f => -WRONGTYPE ...
        SET f v GET => -WRONGTYPE ...
        GETDEL f => -WRONGTYPE ...
        MGET f => [nil]
        EXPIREAT f 9000000000 => 1
        COPY f twin => 1
        BF.ADD twin b => 1
        EXPIRETIME twin => 9000000000
        RENAME f g => +OK
        BF.MEXISTS g a b => [1, 0]
        SET g v => +OK
        SCAN 0 TYPE MBbloom-- => ['0', ['twin']]",
    );
}

#[test]
fn a_full_filter_grows_unless_it_is_non_scaling() {
    start("").client().check(
        "BF.INSERT grows CAPACITY 2 ERROR 0.00001 EXPANSION 3 ITEMS a b c => [1, 1, 1]
        BF.INFO grows CAPACITY => [8]
        BF.INFO grows FILTERS => [2]
        BF.RESERVE fixed 0.00001 2 NONSCALING => +OK
        BF.MADD fixed a b c d => [1, 1, -ERR non scaling filter is full]
        BF.INSERT fixed ITEMS a c d => [0, -ERR non scaling filter is full]
        BF.ADD fixed c => -ERR non scaling filter is full
        BF.INFO fixed EXPANSION => [nil]",
    );
}

#[test]
fn absurd_arguments_allocate_and_evict_nothing() {
    let node = start("--maxmemory 16mb --maxmemory-policy allkeys-lru");
    let mut client = node.client();
    client.fill("k", 100, 1000, "");
    client.check(
        "BF.RESERVE f 0.01 1000000000 => -OOM ...
        BF.INSERT f CAPACITY 1000000000 ITEMS a => -OOM ...
        BF.RESERVE f 1e-19 1000000000 => -ERR ...
        BF.RESERVE f 0.01 9223372036854775807 => -ERR capacity must be in the range [1, 1073741824]
        BF.RESERVE f 0.01 0 => -ERR capacity ...
        BF.RESERVE f 0.01 1.5 => -ERR bad capacity
        BF.RESERVE f 0 10 => -ERR error rate must be in the range (0.000000, 1.000000)
        BF.RESERVE f 1 10 => -ERR error rate ...
        BF.RESERVE f 1e-300 10 => -ERR ...
        BF.RESERVE f nan 10 => -ERR bad error rate
        BF.RESERVE f 0.01 10 EXPANSION => -ERR no expansion
        BF.RESERVE f 0.01 10 EXPANSION -1 => -ERR expansion must be in the range [0, 32768]
        BF.RESERVE f 0.01 10 EXPANSION 2 NONSCALING => -Nonscaling filters cannot expand
        BF.INSERT f CAPACITY 10 ITEMS => -ERR wrong number ...
        BF.RESERVE f 0.01 10 EXPANSION 2 EXPANSION 2 => -ERR wrong number of arguments for 'bf.reserve' command
        BF.INSERT f WHAT ITEMS a => -Unknown argument received
        BF.INSERT f CAPACITY 0 ITEMS a => -Bad capacity
        BF.INSERT f ERROR 1 ITEMS a => -Bad error rate
        BF.INSERT f EXPANSION x ITEMS a => -Bad expansion
        BF.LOADCHUNK f 1 garbage => -ERR received bad data
        BF.LOADCHUNK f 2 garbage => -ERR not found
        EXISTS f => 0
        BF.ADD f a => 1
        BF.SCANDUMP f 9223372036854775807 => -ERR ...
        BF.SCANDUMP f -1 => -ERR ...
        BF.SCANDUMP f x => -Second argument must be numeric
        BF.LOADCHUNK f x garbage => -ERR Second argument must be numeric
        BF.LOADCHUNK f 9223372036854775807 garbage => -ERR ...
        BF.LOADCHUNK f 0 '' => -ERR ...
        BF.RESERVE steep 0.0000001 1000 EXPANSION 32768 => +OK",
    );
    client.check(&format!("BF.MADD steep {} => [1, ...'maxmemory'.]\n DBSIZE => 102", items("i", 1100)));
    assert!(client.figure("used_memory_peak") < 2 * MB);
}

#[test]
fn a_dump_restores_on_another_server() {
    let from = start("");
    let to = start("--maxmemory 16mb");
    let mut from = from.client();
    let mut to = to.client();
    from.check("BF.RESERVE f 0.001 1000 EXPANSION 1000 => +OK\n BF.RESERVE huge 0.001 20000000 => +OK");
    from.ask(&format!("BF.MADD f {}", items("in", 3000)));
    let chunks = dump(&mut from, "f");
    assert!(chunks.len() > 3);
    for (cursor, chunk) in &chunks {
        assert_eq!(load(&mut to, "f", cursor, &chunk[1..]).error_code(), Some("ERR"));
        assert_eq!(load(&mut to, "f", cursor, chunk), Reply::ok());
    }
    assert_eq!(to.ask(&format!("BF.MEXISTS f {}", items("in", 3000))).items(), vec![Reply::Int(1); 3000]);
    assert_eq!(to.ask("BF.INFO f"), from.ask("BF.INFO f"));
    assert!(dump(&mut to, "f") == chunks);

    let header = from.ask("BF.SCANDUMP huge 0");
    let Reply::Bulk(header) = &header.items()[1] else { panic!("not a header: {header:?}") };
    assert_eq!(load(&mut to, "huge", "1", header).error_code(), Some("OOM"));
}
