//! Short ways to say things to a tier.

use std::time::Duration;

use bytes::Bytes;
use tidewall_connect::redis::RedisTier;
use tidewall_shield::{Invalidation, Owner, Record, SharedTier, Slot, Subscription};
use tidewall_testkit::Redis;
use tokio::time::{sleep, timeout};

pub const HOUR: Duration = Duration::from_hours(1);
pub const MOMENT: Duration = Duration::from_millis(50);
const LONG_ENOUGH: Duration = Duration::from_secs(30);

pub fn tier(url: &str) -> RedisTier {
    RedisTier::new(url.parse().unwrap())
}

pub fn key(name: &str) -> [Bytes; 1] {
    [Bytes::copy_from_slice(name.as_bytes())]
}

pub fn record(text: &str, ttl: Duration) -> Record {
    Record { bytes: Bytes::copy_from_slice(text.as_bytes()), ttl }
}

/// Stores a record as a load does.
pub async fn store(tier: &RedisTier, name: &str, variant: u64, record: Record) {
    let owner = Owner::random();
    let [key] = key(name);
    assert_eq!(
        tier.lock(std::slice::from_ref(&key), variant, owner, HOUR).await.unwrap()[0].locked_for,
        None
    );
    assert_eq!(tier.release(&[(key, Some(record))], variant, owner).await.unwrap(), [true]);
}

pub async fn invalidate(tier: &RedisTier, name: &str, settle: Duration, replacement: Option<(u64, Record)>) {
    let [key] = key(name);
    tier.invalidate(&[Invalidation::new(key, settle, replacement)]).await.unwrap();
}

pub async fn slot(tier: &RedisTier, name: &str, variant: u64) -> Slot {
    tier.fetch(&key(name), variant).await.unwrap().remove(0)
}

pub async fn text(tier: &RedisTier, name: &str, variant: u64) -> Option<String> {
    slot(tier, name, variant).await.record.map(|record| String::from_utf8(record.bytes.into()).unwrap())
}

/// Every key of a server, sorted.
pub fn keys_in(redis: &Redis) -> Vec<String> {
    let mut keys: Vec<_> = redis.run("KEYS *").items().iter().map(|key| key.text().to_owned()).collect();
    keys.sort();
    keys
}

/// Waits for a subscription to fail, and gives the cause.
pub async fn gap(mut subscription: Box<dyn Subscription>) -> String {
    timeout(LONG_ENOUGH, subscription.next()).await.expect("a gap is reported").unwrap_err().to_string()
}

/// Asserts that a subscription still delivers, once the tier has had time to look at its primaries.
pub async fn assert_no_gap(tier: &RedisTier, subscription: &mut dyn Subscription) {
    sleep(Duration::from_millis(1100)).await;
    tier.publish("still here".into()).await.unwrap();
    assert_eq!(timeout(LONG_ENOUGH, subscription.next()).await.unwrap().unwrap(), "still here");
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(LONG_ENOUGH, waiting).await.unwrap_or_else(|_| panic!("waited in vain until {what}"));
}
