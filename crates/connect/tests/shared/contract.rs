//! What `SharedTier` promises, on every kind of deployment.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use tidewall_connect::redis::RedisTier;
use tidewall_shield::{Owner, Record, SharedTier, Slot};
use tidewall_testkit::{Cluster, Redis, Sentinel};

use crate::rig::*;

#[tokio::test(flavor = "multi_thread")]
async fn standalone() {
    let redis = Redis::start();
    keeps_its_promises(&redis.url()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinel() {
    let group = Sentinel::start_with_passwords("one", "another");
    keeps_its_promises(&group.url()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn cluster() {
    let cluster = Cluster::start();
    keeps_its_promises(&cluster.url()).await;
    assert!(cluster.servers().iter().all(|server| server.run("DBSIZE").int() > 500));
}

async fn keeps_its_promises(url: &str) {
    let one = tier(url);
    let another = tier(url);
    only_the_owner_renews_stores_and_releases(&one).await;
    a_lapsed_lock_stores_nothing(&one).await;
    records_and_settling_expire_apart(&one).await;
    a_batch_of_any_keys_is_answered_in_order(&one).await;
    messages_reach_everyone_in_order(&one, &another).await;
    agrees_with_a_model(&one).await;
    one.check().await.unwrap();
}

async fn only_the_owner_renews_stores_and_releases(tier: &RedisTier) {
    let owner = Owner::random();
    let stranger = Owner::random();
    let keys = key("owned");
    assert_eq!(tier.lock(&keys, 1, owner, HOUR).await.unwrap(), [Slot::default()]);
    let left = tier.lock(&keys, 2, stranger, HOUR * 9).await.unwrap()[0].locked_for.unwrap();
    assert!((HOUR / 2..=HOUR).contains(&left));

    assert_eq!(tier.extend(&keys, stranger, HOUR * 9).await.unwrap(), [false]);
    assert_eq!(tier.extend(&keys, owner, HOUR * 2).await.unwrap(), [true]);
    assert!((HOUR..=HOUR * 2).contains(&slot(tier, "owned", 1).await.locked_for.unwrap()));

    let with = |text| [(keys[0].clone(), Some(record(text, HOUR)))];
    assert_eq!(tier.release(&with("theirs"), 1, stranger).await.unwrap(), [false]);
    assert_eq!(text(tier, "owned", 1).await, None);
    assert_eq!(tier.release(&with("ours"), 1, owner).await.unwrap(), [true]);
    let Slot { record: Some(Record { bytes, ttl }), locked_for: None, .. } = slot(tier, "owned", 1).await
    else {
        panic!("the key is locked, or has no record")
    };
    assert!(bytes == "ours" && (HOUR / 2..=HOUR).contains(&ttl));
}

async fn a_lapsed_lock_stores_nothing(tier: &RedisTier) {
    let owner = Owner::random();
    let keys = key("lapsed");
    tier.lock(&keys, 1, owner, MOMENT).await.unwrap();
    until("the lock lapses", async || slot(tier, "lapsed", 1).await.locked_for.is_none()).await;
    assert_eq!(tier.extend(&keys, owner, HOUR).await.unwrap(), [false]);
    let late = [(keys[0].clone(), Some(record("late", HOUR)))];
    assert_eq!(tier.release(&late, 1, owner).await.unwrap(), [false]);
    assert_eq!(slot(tier, "lapsed", 1).await, Slot::default());
}

async fn records_and_settling_expire_apart(tier: &RedisTier) {
    invalidate(tier, "apart", HOUR, None).await;
    invalidate(tier, "apart", MOMENT, Some((1, record("long", HOUR)))).await;
    store(tier, "apart", 2, record("short", MOMENT)).await;
    until("the short record expires", async || text(tier, "apart", 2).await.is_none()).await;
    assert_eq!(text(tier, "apart", 1).await.as_deref(), Some("long"));
    assert!(slot(tier, "apart", 2).await.settling_for > HOUR / 2);
}

async fn a_batch_of_any_keys_is_answered_in_order(tier: &RedisTier) {
    let odd: [&'static [u8]; 6] = [b"", b"}", b"{}", b"{a}b", b"\r\n\0\xff", b"a b"];
    let plain = (0..2500).map(|number| format!("key:{number}").into());
    let mut keys: Vec<Bytes> = odd.into_iter().map(Bytes::from_static).chain(plain).collect();
    keys.push(keys[0].clone());
    let owner = Owner::random();
    let last = keys.len() - 1;

    let slots = tier.lock(&keys, u64::MAX, owner, HOUR).await.unwrap();
    assert_eq!(slots.iter().position(|slot| slot.locked_for.is_some()), Some(last));
    let records = keys.iter().map(|key| (key.clone(), Some(Record { bytes: key.clone(), ttl: HOUR })));
    let held = tier.release(&Vec::from_iter(records), u64::MAX, owner).await.unwrap();
    assert_eq!(held.iter().position(|held| !held), Some(last));
    let found = tier.fetch(&keys, u64::MAX).await.unwrap();
    assert!(found.into_iter().map(|slot| slot.record.unwrap().bytes).eq(keys));
}

async fn messages_reach_everyone_in_order(one: &RedisTier, another: &RedisTier) {
    let subscriptions = [one.subscribe().await.unwrap(), another.subscribe().await.unwrap()];
    for number in 0..=255_u8 {
        [one, another][usize::from(number % 2)].publish(vec![number].into()).await.unwrap();
    }
    for mut subscription in subscriptions {
        for number in 0..=255 {
            assert_eq!(subscription.next().await.unwrap(), vec![number]);
        }
    }
}

#[derive(Default)]
struct Model {
    holder: Option<Owner>,
    records: HashMap<u64, String>,
    is_settling: bool,
}

async fn agrees_with_a_model(tier: &RedisTier) {
    let mut random = fastrand::Rng::with_seed(6);
    let owners = [Owner::random(), Owner::random()];
    let mut models = HashMap::<String, Model>::new();
    for step in 0..400 {
        let name = format!("model:{}", step / 40);
        let keys = key(&name);
        let model = models.entry(name.clone()).or_default();
        let owner = owners[random.usize(..2)];
        let variant = random.u64(..2);
        let value = random.bool().then(|| step.to_string());
        let holds = model.holder == Some(owner);
        let new = value.as_deref().map(|value| record(value, HOUR));
        match random.u8(..8) {
            0..3 => {
                let found = tier.lock(&keys, variant, owner, HOUR).await.unwrap();
                assert_eq!(found[0].locked_for.is_some(), model.holder.is_some(), "step {step}");
                model.holder.get_or_insert(owner);
            }
            3 => assert_eq!(tier.extend(&keys, owner, HOUR).await.unwrap(), [holds], "step {step}"),
            4..7 => {
                let held = tier.release(&[(keys[0].clone(), new)], variant, owner).await.unwrap();
                assert_eq!(held, [holds], "step {step}");
                if holds {
                    model.holder = None;
                    model.records.extend(value.map(|value| (variant, value)));
                }
            }
            _ => {
                let settle = if random.u8(..4) == 0 { HOUR } else { Duration::ZERO };
                invalidate(tier, &name, settle, new.map(|new| (variant, new))).await;
                model.holder = None;
                model.records = value.map(|value| (variant, value)).into_iter().collect();
                model.is_settling |= !settle.is_zero();
            }
        }
        for variant in 0..2 {
            let Slot { record, locked_for, settling_for, .. } = slot(tier, &name, variant).await;
            assert_eq!(
                (record.map(|record| record.bytes), locked_for.is_some(), !settling_for.is_zero()),
                (
                    model.records.get(&variant).cloned().map(Bytes::from),
                    model.holder.is_some(),
                    model.is_settling
                ),
                "step {step}"
            );
        }
    }
}
