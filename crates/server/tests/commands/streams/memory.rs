//! Streams at the memory limit.

use tidewall_testclient::{MB, Reply, Talk};

use crate::rig::{Client, start};

/// Adds entries until one is refused, and gives the stream's length.
fn fill_up(client: &mut Client, len: usize) -> usize {
    let value = "v".repeat(len);
    while client.pipeline((0..500).map(|_| ["XADD", "s", "*", "f", &value]))[499].error_code() != Some("OOM")
    {
    }
    client.ask("XLEN s").int() as usize
}

fn delivered(reply: &Reply) -> &[Reply] {
    reply.items()[0].items()[1].items()
}

#[test]
fn a_queue_that_fills_memory_is_refused_more_and_can_be_worked_off() {
    let node = start("--maxmemory 4mb");
    let client = &mut node.client();
    client.check("XGROUP CREATE s g $ MKSTREAM => +OK");
    let len = fill_up(client, 200);
    let state = client.ask("XINFO STREAM s");
    let name = "n".repeat(100_000);
    for command in [
        ["XADD", "s", "*", "f", &name],
        ["XGROUP", "CREATE", "s", &name, "0"],
        ["XGROUP", "CREATECONSUMER", "s", "g", &name],
    ] {
        assert_eq!(client.call(command).error_code(), Some("OOM"));
    }
    assert_eq!(client.ask("XINFO STREAM s"), state);
    let mut done = 0;
    while done < len {
        let reply = client.ask("XREADGROUP GROUP g c STREAMS s >");
        let ids: Vec<_> = delivered(&reply).iter().map(|entry| entry.items()[0].text()).collect();
        assert!(ids.len() < len, "there is no room for all to be pending");
        assert!(client.figure("used_memory_dataset") <= 4 * MB + MB / 4);
        assert_eq!(client.call([&["XACK", "s", "g"], &ids[..]].concat()).int() as usize, ids.len());
        assert_eq!(client.call([&["XDEL", "s"], &ids[..]].concat()).int() as usize, ids.len());
        done += ids.len();
    }
    assert!(client.ask("MEMORY USAGE s").int() < 4000);
    client.check("XLEN s => 0\n XADD s * f v => '...'");
}

#[test]
fn pending_entries_count_and_a_read_that_has_no_room_changes_nothing() {
    let node = start("--maxmemory 4mb");
    let client = &mut node.client();
    client.check("XGROUP CREATE s g $ MKSTREAM => +OK");
    fill_up(client, 200);
    let before = client.ask("MEMORY USAGE s").int();
    while client.ask("XREADGROUP GROUP g c COUNT 100 STREAMS s >").error_code().is_none() {}
    let pending = client.ask("XPENDING s g").items()[0].int();
    assert!(pending > 0 && client.ask("MEMORY USAGE s").int() > before + 64 * pending);
    let groups = client.ask("XINFO GROUPS s");
    let name = "n".repeat(10_000);
    assert_eq!(
        client.call(["XREADGROUP", "GROUP", "g", &name, "STREAMS", "s", ">"]).error_code(),
        Some("OOM")
    );
    assert_eq!(client.call(["XAUTOCLAIM", "s", "g", &name, "0", "0"]).error_code(), Some("OOM"));
    assert_eq!(client.ask("XINFO GROUPS s"), groups);
    assert_eq!(delivered(&client.ask("XREADGROUP GROUP g c COUNT 5 STREAMS s 0")).len(), 5);
    client.check("XGROUP DESTROY s g => 1");
    assert!(client.ask("MEMORY USAGE s").int() < before);
}

#[test]
fn a_script_that_has_written_may_add_to_a_full_stream() {
    let node = start("--maxmemory 4mb");
    let client = &mut node.client();
    client.check("SET lock me => +OK");
    let len = fill_up(client, 1000);
    let script =
        "redis.call('del', 'lock') redis.call('xadd', 's', '*', 'f', ARGV[1]) return redis.call('xlen', 's')";
    assert_eq!(client.call(["EVAL", script, "0", &"v".repeat(MB / 2)]).int() as usize, len + 1);
}

#[test]
fn a_stream_that_grows_evicts_others_and_their_consumers_are_told() {
    let node = start("--maxmemory 4mb --maxmemory-policy allkeys-lru");
    let client = &mut node.client();
    client.call(["XADD", "idle", "1", "f", &"v".repeat(MB)]);
    client.check("XGROUP CREATE idle g $ => +OK");
    let mut consumer = node.blocked("XREADGROUP GROUP g c BLOCK 0 STREAMS idle >");
    assert!(fill_up(client, 1000) > 3000);
    assert_eq!(consumer.read().error_code(), Some("NOGROUP"));
}

#[test]
fn naming_a_long_entry_many_times_gets_an_error_and_no_long_reply() {
    let node = start("--maxmemory 16mb");
    let client = &mut node.client();
    client.check("XGROUP CREATE s g $ MKSTREAM => +OK");
    let many = |word: &str| format!(" {word}").repeat(2000);
    let mut reader = node.blocked(&format!("XREAD BLOCK 0 STREAMS{}{}", many("s"), many("0")));
    client.call(["XADD", "s", "1", "f", &"v".repeat(MB)]);
    assert_eq!(reader.read().error_code(), Some("OOM"));
    client.ask("XREADGROUP GROUP g c STREAMS s >");
    client.check(&format!(
        "XCLAIM s g d 0{} => -OOM ...
        XREADGROUP GROUP g c STREAMS{}{} => -OOM ...
        XPENDING s g - + 9 => [['1-0', 'c', 0, 1]]",
        many("1"),
        many("s"),
        many("0")
    ));
}

#[test]
fn long_entries_leave_little_of_their_nodes_unused() {
    let node = start("");
    let client = &mut node.client();
    let value = "v".repeat(200);
    client.pipeline((0..1000).map(|_| ["XADD", "s", "*", "f", &value]));
    let usage = client.ask("MEMORY USAGE s").int();
    assert!(usage < 1000 * 216, "{usage}");
}
