//! Libraries of functions in snapshots and payloads.

use tidewall_testkit::{Client, Redis, Reply};

use super::{read_snapshot, start_from, start_redis_from, with_checksum};
use crate::rig::{MB, Talk, resident, show, start};

const LIBRARY: &str = "#!lua name=mine\nlocal calls = 0\nredis.register_function{function_name = 'peek', \
    description = 'Reads a key', flags = {'no-writes'}, \
    callback = function(keys) calls = calls + 1 return {calls, redis.call('get', keys[1])} end}";

fn fill(client: &mut Client) {
    assert_eq!(client.call(["FUNCTION", "LOAD", LIBRARY]), Reply::bulk("mine"));
    client.check("SET a 1 => +OK\nFCALL peek 1 a => [1, '1']\nSAVE => +OK");
}

/// The library's own variables start afresh.
fn check(client: &mut Client) {
    client.check("FCALL_RO peek 1 a => [1, '1']");
    let listing = client.ask("FUNCTION LIST WITHCODE");
    assert_eq!(listing.items()[0].field("library_code"), Some(&Reply::bulk(LIBRARY)));
}

fn record(code: &str) -> Vec<u8> {
    [&[245, 0x80][..], &(code.len() as u32).to_be_bytes(), code.as_bytes()].concat()
}

#[test]
fn libraries_pass_both_ways_in_the_lowest_version_that_has_them() {
    let node = start("");
    let client = &mut node.client();
    fill(client);
    assert!(read_snapshot(node.folder()).starts_with(b"REDIS0010"));
    check(&mut start_redis_from(node.folder()).client());
    client.check("FUNCTION FLUSH => +OK");
    assert_eq!(client.figure("rdb_changes_since_last_save"), 1);
    client.check("SAVE => +OK");
    assert!(read_snapshot(node.folder()).starts_with(b"REDIS0009"));

    let redis = Redis::start_recent(&[]);
    fill(&mut redis.client());
    check(&mut start_from(&read_snapshot(redis.folder()), "").client());
}

/// The file was written by the first release that had functions. Never regenerate it.
#[test]
fn the_first_snapshot_with_a_library_still_loads() {
    check(&mut start_from(include_bytes!("functions-v10.rdb"), "").client());
}

#[test]
fn a_reload_replaces_the_libraries_or_merges_them() {
    let node = start("");
    let client = &mut node.client();
    fill(client);
    client.call([
        "FUNCTION",
        "LOAD",
        "#!lua name=later\nredis.register_function('two', function() return 2 end)",
    ]);
    client.check(
        "DEBUG RELOAD NOSAVE NOFLUSH => -ERR Error trying to load the RDB dump...
        DEBUG RELOAD NOSAVE NOFLUSH MERGE => +OK
        FCALL two 0 => 2
        DEBUG RELOAD NOSAVE => +OK
        FCALL two 0 => -ERR Function not found",
    );
    check(client);
}

#[test]
fn a_library_that_cannot_run_is_named_and_left_out_only_on_request() {
    let file =
        with_checksum(&[b"REDIS0010", &record("#!js name=other\n")[..], &record(LIBRARY), b"\xff"].concat());
    let node = start_from(&file, "--rdb-skip-unsupported yes");
    let client = &mut node.client();
    client.check("FCALL peek 1 a => [1, nil]\nCONFIG SET rdb-skip-unsupported no => +OK");
    let refusal = show(&client.ask("DEBUG RELOAD NOSAVE"));
    assert!(refusal.contains("'#!js name=other'") && refusal.contains("Engine 'js' not found"), "{refusal}");
}

#[test]
fn an_absurd_payload_is_refused_in_bounded_memory_and_nothing_is_lost() {
    let node = start("--maxmemory 16mb");
    let client = &mut node.client();
    fill(client);
    let idle = resident(&node, "VmRSS");
    let greedy = |number| {
        record(&format!(
            "#!lua name=l{number}\nlocal text = ('{number}'):rep(1e6) \
             redis.register_function('f{number}', function() return text end)"
        ))
    };
    for (body, error) in [
        (b"\xf5\x81\x7f\xff\xff\xff\xff\xff\xff\xff".to_vec(), "-ERR Failed loading library payload"),
        (b"\xf5\xc3\x02\x80\x7f\xff\xff\xff\0a".to_vec(), "-ERR Failed loading library payload"),
        (b"\xf5".to_vec(), "-ERR Failed loading library payload"),
        (b"\xf6".to_vec(), "-ERR Pre-GA function format not supported"),
        (b"\0\x01a".to_vec(), "-ERR given type is not a function"),
        (b"\xf5\0".repeat(300_000), "-OOM"),
        (record(LIBRARY).repeat(2), "-ERR Library 'mine' already exists"),
        ([record(LIBRARY), record("return 1")].concat(), "-ERR Missing library metadata"),
        ((100..400).flat_map(greedy).collect(), "-ERR Error registering functions: ERR it needs more than"),
    ] {
        let payload = with_checksum(&[&body[..], &[10, 0]].concat());
        let reply = show(&client.call([&b"FUNCTION"[..], b"RESTORE", &payload, b"FLUSH"]));
        assert!(reply.starts_with(error), "{reply}, not {error}");
    }
    client.check("FCALL peek 1 a => [2, '1']");
    assert!(resident(&node, "VmHWM") < idle + 16 * MB * 115 / 100 + 16 * MB);
}
