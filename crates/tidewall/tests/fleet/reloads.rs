//! Reloads on a node whose clients' keys are in the shared Redis.

use tidewall_testkit::{Node, Redis, Reply};

use crate::rig::*;

fn reload(node: &Node, config: &str) -> Reply {
    std::fs::write(node.folder().join("tidewall.toml"), config).unwrap();
    node.client().call(["TW.RELOAD"])
}

#[test]
fn a_pattern_that_would_hide_shared_keys_is_refused_unless_it_takes_over() {
    let redis = Redis::start();
    let origin = Origin::start();
    let config = origin.config(&redis.url());
    let leased = "\n[sources.draft]\nkey = 'item:draft-{id}'\nlease = '1s'";
    let with_users = |key: &str, settings: &str| {
        format!(
            "{config}{leased}\n[sources.user]\nkey = '{key}'\norigin = 'web'\npath = '/{{id}}'\n{settings}"
        )
    };
    let node = node(&format!("{config}{leased}")).start();
    // The last is hidden already, so no reload changes anything for it.
    redis.run("MSET user:count 7 item:draft-1 text item:1 hidden");

    for (config, key) in [(with_users("user:{id}", ""), "user:count"), (config.clone(), "item:draft-1")] {
        let refusal = format!("{:?}", reload(&node, &config));
        assert!(refusal.contains("would hide 1 key") && refusal.contains(key), "{refusal}");
    }
    assert_eq!(reload(&node, &with_users("user:{id:int}", "")).error_code(), None);
    assert_eq!(get(&node, "user:count"), Reply::bulk("7"));

    redis.kill();
    assert!(format!("{:?}", reload(&node, &with_users("user:{id}", ""))).contains("cannot be scanned"));
    assert_eq!(reload(&node, &with_users("user:{id:int}", "ttl = '1m'")).error_code(), None);
    assert_eq!(reload(&node, &with_users("user:{id}", "take-over = true")).error_code(), None);
    assert_eq!(get(&node, "user:count"), Reply::Nil);
}
