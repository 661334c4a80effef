//! MEMORY and OBJECT.

use std::time::Duration;

use tidewall_testclient::{MB, Talk};

use crate::rig::start;

#[test]
fn memory_reports_what_keys_take() {
    let node = start("");
    let mut client = node.client();
    for len in [10, 1000, MB] {
        client.fill(&len.to_string(), 1, len, "");
        let usage = client.ask(&format!("MEMORY USAGE {len}:0 SAMPLES 0")).int() as usize;
        assert!((len..len * 13 / 10 + 64).contains(&usage), "{usage} for {len}");
    }
    for protocol in ["2", "3"] {
        client.call(["HELLO", protocol]);
        let stats = client.ask("MEMORY STATS");
        let figure = |name| stats.field(name).unwrap().int() as usize;
        assert_eq!(figure("keys.count"), 3);
        assert!((MB..figure("total.allocated")).contains(&figure("dataset.bytes")));
    }
}

#[test]
fn object_reports_use_as_the_policy_tracks_it() {
    let node = start("--maxmemory-policy allkeys-lfu --lfu-log-factor 0 --lfu-decay-time 0");
    let mut client = node.client();
    client.check("SET k v => +OK\n OBJECT IDLETIME k => -ERR An LFU maxmemory policy is selected...");
    let before = client.ask("OBJECT FREQ k").int();
    client.pipeline([["GET", "k"]; 10]);
    client.check(&format!("OBJECT FREQ k => {}", before + 10));
    client.check("CONFIG SET maxmemory-policy allkeys-lru => +OK\n GET k => 'v'");
    // Asking is no use of the key.
    for seconds in 1..=3 {
        node.advance(Duration::from_secs(1));
        assert_eq!(client.ask("OBJECT IDLETIME k").int(), seconds);
    }
}
