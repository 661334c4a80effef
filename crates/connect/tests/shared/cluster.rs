//! Slots that move, and primaries that change.

use std::time::Duration;

use tidewall_connect::redis::{RedisTier, slot_of};
use tidewall_shield::{Owner, SharedTier};
use tidewall_testkit::Cluster;

use crate::rig::*;

/// Stores a key in an empty cluster, to see which slot it gets.
async fn first_key(tier: &RedisTier, cluster: &Cluster, name: &str) -> u16 {
    store(tier, name, 1, record("first", HOUR)).await;
    cluster.slot_of(cluster.primaries().into_iter().flat_map(keys_in).next().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_migration_is_no_gap_and_locks_and_invalidations_hold_throughout() {
    let cluster = Cluster::start();
    for key in ["", "plain", "{tag}a", "a{}{tag}", "a{{tag}}", "}{", "{open"] {
        assert_eq!(slot_of(key.as_bytes()), cluster.slot_of(key), "{key}");
    }
    let mistaken = tier(&cluster.servers()[0].url()).check().await.unwrap_err();
    assert!(mistaken.to_string().contains("redis+cluster://"), "{mistaken}");

    let tier = tier(&cluster.url());
    let mut subscription = tier.subscribe().await.unwrap();
    let moving = first_key(&tier, &cluster, "key").await;
    let keys = key("key");

    // With neither of its Redis keys moved, with one, and with both.
    for moved in 0..3 {
        let owner = Owner::random();
        let stranger = Owner::random();
        tier.lock(&keys, 1, owner, HOUR).await.unwrap();
        let migration = cluster.begin_migration(moving);
        assert!(moved == 0 || migration.move_keys(moved) == moved);

        let found = tier.lock(&keys, 1, stranger, HOUR).await.unwrap().remove(0);
        assert!(found.locked_for.is_some() && found.record.unwrap().bytes == "first");
        assert_eq!(tier.extend(&keys, owner, HOUR).await.unwrap(), [true]);
        invalidate(&tier, "key", Duration::ZERO, None).await;
        let late = [(keys[0].clone(), Some(record("late", HOUR)))];
        assert_eq!(tier.release(&late, 1, owner).await.unwrap(), [false]);
        assert_eq!(text(&tier, "key", 1).await, None);

        store(&tier, "key", 1, record("loaded", HOUR)).await;
        assert_eq!(text(&tier, "key", 1).await.as_deref(), Some("loaded"));
        invalidate(&tier, "key", Duration::ZERO, Some((1, record("first", HOUR)))).await;
        migration.finish();
        let found = slot(&tier, "key", 1).await;
        assert!(found.locked_for.is_none() && found.record.unwrap().bytes == "first");
    }
    assert_no_gap(&tier, &mut *subscription).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failover_of_any_primary_is_a_gap_whether_it_lives_or_dies() {
    let cluster = Cluster::start_with_replicas();
    let tier = tier(&cluster.url());
    let mut primaries = cluster.primaries();
    // The last is the one in the URL.
    primaries.reverse();
    for (number, primary) in primaries.into_iter().enumerate() {
        let subscription = tier.subscribe().await.unwrap();
        if number == 2 {
            primary.kill();
        }
        cluster.fail_over(primary);
        assert!(gap(subscription).await.contains(&primary.port().to_string()));
        for name in ["a", "b", "c", "d", "e", "f"] {
            store(&tier, name, 1, record("after", HOUR)).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_restart_of_a_primary_that_carries_no_messages_is_a_gap() {
    let cluster = Cluster::start();
    let subscription = tier(&cluster.url()).subscribe().await.unwrap();
    let quiet =
        cluster.servers().iter().find(|server| server.run("PUBSUB CHANNELS").items().is_empty()).unwrap();
    quiet.kill();
    quiet.start_again();
    gap(subscription).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_shard_fails_its_own_keys_and_comes_back_with_no_gap() {
    let cluster = Cluster::start();
    let tier = tier(&cluster.url());
    let mut subscription = tier.subscribe().await.unwrap();
    let names: Vec<_> = (0..30).map(|number| format!("key{number}")).collect();
    for name in &names {
        store(&tier, name, 1, record("kept", HOUR)).await;
    }
    let quiet = cluster.servers().iter().max_by_key(|server| server.port()).unwrap();
    let its_keys = keys_in(quiet);
    quiet.pause();
    until("it is down", async || tier.outage().is_some()).await;
    for name in &names {
        let is_elsewhere = !its_keys.iter().any(|key| key.ends_with(name));
        assert_eq!(tier.can_reach(name.as_bytes()), is_elsewhere);
        assert_eq!(tier.fetch(&key(name), 1).await.is_ok(), is_elsewhere);
    }
    quiet.resume();
    until("it is back", async || tier.outage().is_none()).await;
    for name in &names {
        assert_eq!(text(&tier, name, 1).await.as_deref(), Some("kept"));
    }
    assert_no_gap(&tier, &mut *subscription).await;
}
