//! Eviction and expiry in the background, as their settings change.

use std::time::Duration;

use tidewall_testclient::{MB, Talk};

use crate::rig::{MILLISECOND, start};

#[test]
fn the_limit_and_the_policy_change_while_it_runs() {
    let node = start("");
    let mut client = node.client();
    client.fill("lasting", 1500, 4000, "");
    client.fill("expiring", 1500, 4000, "EX 1000");
    client.check("CONFIG SET maxmemory 4mb => +OK\n SET more v EX 1000 => -OOM ...\n DBSIZE => 3000");
    client.check("CONFIG SET maxmemory-policy volatile-lru => +OK");
    node.advance(100 * MILLISECOND);
    assert_eq!(client.ask("DBSIZE").int(), 1500, "keys with a TTL are gone");
    client.check("CONFIG SET maxmemory-policy allkeys-adaptive => +OK");
    node.advance(100 * MILLISECOND);
    assert!(client.figure("used_memory") <= 4 * MB, "the limit is kept");
    client.check("SET more v => +OK\n CONFIG SET maxmemory 0 maxmemory-policy noeviction => +OK");
    assert_eq!(client.fill("again", 3000, 4000, ""), 3000);
}

#[test]
fn the_expiry_mode_changes_while_it_runs() {
    let node = start("");
    let mut client = node.client();
    for mode in ["timer", "periodic"] {
        client.check("CONFIG SET expire-mode lazy => +OK\n CONFIG RESETSTAT => +OK");
        client.fill(mode, 500, 10, "PX 50");
        node.advance(200 * MILLISECOND);
        client.check("KEYS * => []");
        assert!(client.figure("expired_keys") < 500);
        client.check(&format!("CONFIG SET expire-mode {mode} => +OK"));
        node.advance(Duration::from_secs(5));
        assert_eq!(client.figure("expired_keys"), 500, "they are reclaimed");
    }
}
