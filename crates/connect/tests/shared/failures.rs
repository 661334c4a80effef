//! Whatever can lose a write or a message is a gap, and the tier works again afterwards.

use tidewall_shield::SharedTier;
use tidewall_testkit::{Proxy, Redis, Sentinel, free_port};

use crate::rig::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_is_a_gap() {
    let redis = Redis::start();
    let tier = tier(&redis.url());
    let subscription = tier.subscribe().await.unwrap();
    store(&tier, "key", 1, record("before", HOUR)).await;
    redis.kill();
    assert!(gap(subscription).await.contains(&redis.port().to_string()));
    assert!(tier.fetch(&key("key"), 1).await.is_err());
    redis.start_again();
    assert_eq!(text(&tier, "key", 1).await, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_loss_of_either_connection_is_a_gap() {
    let redis = Redis::start();
    let tier = tier(&redis.url());
    for kind in ["normal", "pubsub"] {
        let subscription = tier.subscribe().await.unwrap();
        redis.run(&format!("CLIENT KILL TYPE {kind}"));
        gap(subscription).await;
        store(&tier, kind, 1, record("after", HOUR)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn silence_is_a_gap_and_holds_no_call_for_ever() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let tier = tier(&format!("redis://127.0.0.1:{}", proxy.port()));
    let subscription = tier.subscribe().await.unwrap();
    proxy.hang();
    assert!(gap(subscription).await.contains("no answer"));

    let before = proxy.connections();
    let keys = key("key");
    let failures = tokio::join!(tier.fetch(&keys, 1), tier.fetch(&keys, 2), tier.publish("".into()));
    assert!(matches!(failures, (Err(_), Err(_), Err(_))));
    assert_eq!(proxy.connections(), before + 1, "the callers share one attempt");
    proxy.resume();
    store(&tier, "key", 1, record("after", HOUR)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_demotion_is_a_gap_and_a_replica_is_never_read() {
    let redis = Redis::start();
    let tier = tier(&redis.url());
    let subscription = tier.subscribe().await.unwrap();
    redis.run(&format!("REPLICAOF 127.0.0.1 {}", free_port()));
    assert!(gap(subscription).await.contains("replica"));
    assert!(tier.fetch(&key("key"), 1).await.unwrap_err().to_string().contains("replica"));
    redis.run("REPLICAOF NO ONE");
    store(&tier, "key", 1, record("after", HOUR)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_subscription_leaves_the_first_alone() {
    let redis = Redis::start();
    let tier = tier(&redis.url());
    let mut first = tier.subscribe().await.unwrap();
    drop(tier.subscribe().await.unwrap());
    assert_no_gap(&tier, &mut *first).await;
    drop((tier, first));
    let clients = || redis.client().info("clients", "connected_clients").unwrap();
    until("every connection is closed", async || clients() == "1").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sentinel_failover_is_a_gap_though_the_old_primary_stays_up() {
    let group = Sentinel::start();
    let tier = tier(&group.url());
    let old = group.primary();
    let subscription = tier.subscribe().await.unwrap();
    // Nothing tells it that it was deposed, and the first sentinel in the URL hears of it late.
    old.run("ACL SETUSER default -slaveof -replicaof -client|kill");
    group.fail_over();
    assert!(gap(subscription).await.contains("no longer a primary"));
    assert!(old.is_primary());
    store(&tier, "key", 1, record("after", HOUR)).await;
    assert_eq!((keys_in(old).len(), keys_in(group.primary()).len()), (0, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_loss_of_sentinels_is_no_gap() {
    let group = Sentinel::start();
    let tier = tier(&group.url());
    group.sentinels()[0].pause();
    group.sentinels()[1].kill();
    let mut subscription = tier.subscribe().await.unwrap();
    group.sentinels()[2].kill();
    assert_no_gap(&tier, &mut *subscription).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_epoch_changes_with_a_restart_or_a_promotion_and_with_nothing_else() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let epoch_at = async |url: &str| tier(url).subscribe().await.unwrap().epoch();
    let mut seen = vec![epoch_at(&redis.url()).await.unwrap()];
    let _replica = Redis::start_with(&["--replicaof", "127.0.0.1", &redis.port().to_string()]);
    until("a replica connects", async || {
        redis.client().info("replication", "connected_slaves").unwrap() == "1"
    })
    .await;
    assert_eq!(epoch_at(&format!("redis://127.0.0.1:{}", proxy.port())).await, Some(seen[0]));

    redis.run(&format!("REPLICAOF 127.0.0.1 {}", free_port()));
    redis.run("REPLICAOF NO ONE");
    seen.extend(epoch_at(&redis.url()).await);
    redis.kill();
    redis.start_again();
    seen.extend(epoch_at(&redis.url()).await);
    assert_eq!(std::collections::BTreeSet::from_iter(seen).len(), 3);

    redis.run("ACL SETUSER default -info");
    assert_eq!(epoch_at(&redis.url()).await, None);
}
