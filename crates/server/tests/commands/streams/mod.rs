//! Streams and their consumer groups.

mod blocking;
mod memory;

use tidewall_testclient::{Reply, Talk, show};

use crate::rig::{MILLISECOND, Site, start};

#[test]
fn an_id_is_the_time_and_a_number_within_it() {
    let node = start("");
    let mut client = node.client();
    let first = client.ask("XADD s * f v");
    let ms: u64 = first.text().strip_suffix("-0").unwrap().parse().unwrap();
    client.check(&format!("XADD s * f v => '{ms}-1'"));
    node.advance(25 * MILLISECOND);
    client.check(&format!("XADD s * f v => '{}-0'", ms + 25));
}

#[test]
fn idle_times_follow_the_clock_and_decide_what_is_claimed() {
    let node = start("");
    let mut client = node.client();
    client.check("XADD s 1 f v => '1-0'\n XADD s 2 f v => '2-0'\n XGROUP CREATE s g 0 => +OK");
    client.ask("XREADGROUP GROUP g ada COUNT 1 STREAMS s >");
    node.advance(100 * MILLISECOND);
    client.ask("XREADGROUP GROUP g ada STREAMS s >");
    node.advance(50 * MILLISECOND);
    client.check(
        "XPENDING s g - + 9 => [['1-0', 'ada', 150, 1], ['2-0', 'ada', 50, 1]]
        XPENDING s g IDLE 51 - + 9 ada => [['1-0', 'ada', 150, 1]]
        XREADGROUP GROUP g ada STREAMS s > => nil
        XCLAIM s g bo 151 1 => []
        XINFO CONSUMERS s g => [['name', 'ada', 'pending', 2, 'idle', 0, 'inactive', 50], ['name', 'bo', 'pending', 0, 'idle', 0, 'inactive', -1]]
        XAUTOCLAIM s g bo 150 0 => ['0-0', [['1-0', ['f', 'v']]], []]
        XCLAIM s g bo 50 2 IDLE 700 JUSTID => ['2-0']
        XPENDING s g - + 9 => [['1-0', 'bo', 0, 2], ['2-0', 'bo', 700, 1]]",
    );
    client.ask("XREADGROUP GROUP g bo STREAMS s 1");
    client.check("XPENDING s g 2 2 9 => [['2-0', 'bo', 0, 2]]");
}

#[test]
fn the_size_of_nodes_decides_what_an_approximate_trim_removes() {
    let node = start("--stream-node-max-entries 2");
    let mut client = node.client();
    client.pipeline((0..500).map(|_| ["XADD", "s", "*", "f", "v"]));
    client.check(
        "XTRIM s MAXLEN ~ 0 => 200
        XTRIM s MAXLEN ~ 0 LIMIT 5 => 4
        XTRIM s MAXLEN ~ 3 LIMIT 0 => 292
        CONFIG SET stream-node-max-entries 0 stream-node-max-bytes 1kb => +OK",
    );
    let value = "v".repeat(300);
    client.pipeline((0..30).map(|_| ["XADD", "long", "*", "f", &value]));
    assert_eq!(client.ask("XINFO STREAM long").field("radix-tree-keys"), Some(&Reply::Int(10)));
    client.check("XTRIM long MAXLEN ~ 10 => 18");
}

#[test]
fn only_a_read_that_moves_a_group_or_adds_a_consumer_counts_as_a_change() {
    let node = start("");
    let mut client = node.client();
    client.check("XADD s 1 f v => '1-0'\n XADD s 2 f v => '2-0'\n XGROUP CREATE s g 0 => +OK");
    for (consumer, id, changes) in [("a", ">", 1), ("a", ">", 0), ("a", "0", 0), ("b", "0", 1)] {
        let before = client.figure("rdb_changes_since_last_save");
        client.call(["XREADGROUP", "GROUP", "g", consumer, "STREAMS", "s", id]);
        assert_eq!(client.figure("rdb_changes_since_last_save") - before, changes, "{consumer} {id}");
    }
}

#[test]
fn a_key_of_a_source_is_never_made_a_stream() {
    let site = Site::start();
    site.node.client().check(
        "XADD page:1 * f v => -ERR XADD cannot be used on a key of source 'page'...
        XGROUP CREATE page:1 g $ MKSTREAM => -ERR XGROUP CREATE cannot be used on a key of source 'page'...
        XREADGROUP GROUP g c STREAMS s page:1 > > => -ERR XREADGROUP cannot be used...
        GET page:1 => '/1'
        XLEN page:1 => -WRONGTYPE ...",
    );
}

#[test]
fn rules_apply_to_every_key_that_a_read_names() {
    let node = start("");
    let mut client = node.client();
    client.check(
        "ACL SETUSER app on nopass %R~in %W~out +@stream -xgroup|destroy => +OK
        AUTH app any => +OK
        XADD out 1 f v => '1-0'
        XLEN out => 1
        XADD in 1 f v => -NOPERM ...
        XREAD COUNT 1 STREAMS in 0 => nil
        XREAD STREAMS in out 0 0 => -NOPERM ...
        XREADGROUP GROUP streams streams STREAMS out > => -NOPERM ...
        XGROUP CREATE out g 0 => +OK
        XGROUP DESTROY out g => -NOPERM ...
        GET in => -NOPERM ...",
    );
    assert!(show(&client.ask("XINFO HELP")).contains("CONSUMERS"));
}
