//! What is kept in Redis, and for how long.

use std::time::Duration;

use tidewall_shield::{Owner, SharedTier, Slot};
use tidewall_testkit::{Redis, eventually};

use crate::rig::*;

const DAY_MS: i64 = 24 * 3600 * 1000;

/// Releases that run side by side must find each other's locks, records and messages.
#[tokio::test]
async fn the_layout_is_that_of_the_golden_file() {
    let redis = Redis::start();
    let tier = tier(&redis.url()).with_prefix("shop:").unwrap();
    let owner = Owner::random();
    let _subscription = tier.subscribe().await.unwrap();
    invalidate(&tier, "user:1", HOUR, Some((0xab, record("value", HOUR)))).await;
    tier.lock(&key("user:1"), 0xab, owner, HOUR).await.unwrap();

    let [data, lock] = keys_in(&redis).try_into().unwrap();
    let soon = redis.run("TIME").items()[0].text().parse::<i64>().unwrap() * 1000;
    let fields = redis.run(&format!("HGETALL {data}"));
    let fields = fields.items().chunks(2).map(|pair| match pair[1].text().parse::<i64>() {
        Ok(time) if (soon..soon + DAY_MS).contains(&time) => format!("{}=DEADLINE", pair[0].text()),
        _ => format!("{}={}", pair[0].text(), pair[1].text()),
    });
    let layout = format!(
        "channel {}\nhash {data} {}\nstring {lock} {}\n",
        redis.run("PUBSUB CHANNELS").items()[0].text(),
        Vec::from_iter(fields).join(" "),
        redis.run(&format!("GET {lock}")).text().replace(&owner.to_string(), "OWNER"),
    );
    assert_eq!(layout, include_str!("layout-v1.txt"));
}

#[tokio::test]
async fn nothing_stays_once_all_has_expired() {
    let redis = Redis::start();
    let tier = tier(&redis.url());
    store(&tier, "shortened", 1, record("long", HOUR)).await;
    store(&tier, "shortened", 1, record("short", MOMENT)).await;
    store(&tier, "invalidated", 1, record("long", HOUR)).await;
    invalidate(&tier, "invalidated", MOMENT, None).await;
    invalidate(&tier, "unknown", Duration::ZERO, None).await;
    tier.lock(&key("abandoned"), 1, Owner::random(), MOMENT).await.unwrap();
    eventually("Redis is empty", || keys_in(&redis).is_empty());
}

#[tokio::test]
async fn a_retired_variant_does_not_live_on_in_a_busy_key() {
    let redis = Redis::start();
    let tier = tier(&redis.url());
    store(&tier, "busy", 1, record("new", HOUR)).await;
    store(&tier, "busy", 2, record("old", MOMENT)).await;
    until("the old one expires", async || text(&tier, "busy", 2).await.is_none()).await;
    store(&tier, "busy", 1, record("new", HOUR)).await;
    assert_eq!(redis.run(&format!("HLEN {}", keys_in(&redis)[0])).int(), 2);
}

#[tokio::test]
async fn a_full_server_takes_no_value_and_still_locks_and_invalidates() {
    let redis = Redis::start();
    let tier = tier(&redis.url());
    let big = "x".repeat(1000);
    let mut subscription = tier.subscribe().await.unwrap();
    for name in ["reloaded", "replaced"] {
        store(&tier, name, 1, record("old", HOUR)).await;
    }
    redis.run("CONFIG SET maxmemory 1");
    redis.run("SCRIPT FLUSH");

    store(&tier, "reloaded", 1, record(&big, HOUR)).await;
    assert_eq!(slot(&tier, "reloaded", 1).await, Slot::default());
    invalidate(&tier, "replaced", HOUR, Some((1, record(&big, HOUR)))).await;
    let replaced = slot(&tier, "replaced", 1).await;
    assert!(replaced.record.is_none() && replaced.settling_for > HOUR / 2);
    store(&tier, "generation", 1, record("short", HOUR)).await;
    assert_eq!(text(&tier, "generation", 1).await.as_deref(), Some("short"));
    assert_no_gap(&tier, &mut *subscription).await;
}

#[tokio::test]
async fn values_neither_evict_the_applications_keys_nor_get_its_writes_refused() {
    for policy in ["volatile-lru", "noeviction"] {
        let redis = Redis::start_with(&["--maxmemory", "12mb", "--maxmemory-policy", policy]);
        redis.run("SET lock me PX 600000");
        let value = "x".repeat(20_000);
        let node = async |number: usize| {
            let tier = tier(&redis.url());
            for id in 0..300 {
                store(&tier, &format!("{number}:{id}"), 1, record(&value, HOUR)).await;
            }
        };
        tokio::join!(node(0), node(1), node(2), node(3));
        assert!(keys_in(&redis).len() > 200, "values are stored while there is room");
        assert_eq!(redis.run(&format!("SET cart {}", "x".repeat(200_000))).text(), "OK");
        assert_eq!(redis.admin().info("stats", "evicted_keys").as_deref(), Some("0"));

        redis.run("FLUSHALL");
        let tier = tier(&redis.url());
        store(&tier, "again", 1, record(&value, HOUR)).await;
        assert_eq!(text(&tier, "again", 1).await, Some(value));
    }
}

#[tokio::test]
async fn a_long_record_is_left_out_on_request() {
    let redis = Redis::start();
    let tier = tier(&redis.url());
    store(&tier, "key", 1, record("0123456789", HOUR)).await;
    for (longest, left_out) in [(9, Some(10)), (10, None)] {
        let slot = tier.fetch_up_to(&key("key"), 1, longest).await.unwrap().remove(0);
        assert_eq!((slot.left_out, slot.record.is_none()), (left_out, left_out.is_some()));
    }
}

/// The first release's locks hold their owner alone.
#[tokio::test]
async fn a_lock_that_names_no_variant_is_waited_for_and_revoked() {
    let redis = Redis::start();
    let tier = tier(&redis.url());
    tier.lock(&key("key"), 1, Owner::random(), HOUR).await.unwrap();
    assert!(slot(&tier, "key", 2).await.is_locked_for_other);
    redis.run(&format!("SET {} {} KEEPTTL", keys_in(&redis)[0], Owner::random()));
    let locked = slot(&tier, "key", 2).await;
    assert!(locked.locked_for.is_some() && !locked.is_locked_for_other);
    invalidate(&tier, "key", Duration::ZERO, None).await;
    assert_eq!(keys_in(&redis), [""; 0]);
}

#[tokio::test]
async fn prefixes_keep_fleets_apart() {
    let redis = Redis::start();
    let ours = tier(&redis.url());
    let theirs = tier(&redis.url()).with_prefix("other:").unwrap();
    let mut subscription = ours.subscribe().await.unwrap();
    store(&theirs, "key", 1, record("theirs", HOUR)).await;
    theirs.publish("theirs".into()).await.unwrap();
    ours.publish("ours".into()).await.unwrap();
    assert_eq!(text(&ours, "key", 1).await, None);
    assert_eq!(subscription.next().await.unwrap(), "ours");
    for prefix in ["", "{tw}:", "tw*", "t w"] {
        assert_eq!(tier(&redis.url()).with_prefix(prefix).unwrap_err().setting, "prefix");
    }
}
