use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_shield::{Cache, CacheError, Limits, Locker, Served};
use tidewall_testkit::Redis;

use crate::{PATIENCE, soon, tier_at, until};

/// Every row of an origin has this name, and each load is counted.
#[derive(Clone, Default)]
struct Origin(Arc<Mutex<(String, usize)>>);

impl Origin {
    fn set(&self, name: &str) {
        self.0.lock().0 = name.into();
    }

    fn loads(&self) -> usize {
        self.0.lock().1
    }

    async fn process(&self, redis: &Redis, fingerprint: u64) -> Cache<u64, String> {
        let origin = self.clone();
        let load = move |_| {
            let mut state = origin.0.lock();
            state.1 += 1;
            let name = state.0.clone();
            async {
                tokio::time::sleep(Duration::from_millis(50)).await;
                Ok::<_, Infallible>(Some(name))
            }
        };
        let names =
            Cache::builder("name", "name:{id}").load(load).limits(Limits::default().timeout(PATIENCE));
        let names = names.fingerprint(fingerprint).shared(tier_at(redis.port())).start().unwrap();
        soon("the cache is ready", names.ready()).await;
        names
    }
}

async fn until_named(names: &Cache<u64, String>, id: u64, name: &str) {
    until(name, async || names.get(&id).await.unwrap().unwrap() == name).await;
}

#[tokio::test]
async fn processes_share_a_load_an_insert_and_each_kind_of_invalidation() {
    let redis = Redis::start();
    let origin = Origin::default();
    let a = origin.process(&redis, 0).await;
    let b = origin.process(&redis, 0).await;
    origin.set("first");
    tokio::join!(until_named(&a, 1, "first"), until_named(&b, 1, "first"));
    assert_eq!(origin.loads(), 1);

    a.insert(&1, &"inserted".to_owned()).await.unwrap();
    until_named(&b, 1, "inserted").await;
    assert_eq!(origin.loads(), 1);

    origin.set("changed");
    a.invalidate(&1).await.unwrap();
    until_named(&b, 1, "changed").await;
    origin.set("all changed");
    a.invalidate_all().await.unwrap();
    until_named(&b, 1, "all changed").await;
}

#[tokio::test]
async fn two_releases_share_invalidations_and_no_values() {
    let redis = Redis::start();
    let origin = Origin::default();
    let old = origin.process(&redis, 1).await;
    let new = origin.process(&redis, 2).await;
    for (names, shape) in [(&old, "old shape"), (&new, "new shape")] {
        origin.set(shape);
        assert_eq!(names.get(&1).await.unwrap().unwrap(), shape);
    }
    origin.set("changed");
    old.invalidate(&1).await.unwrap();
    until_named(&new, 1, "changed").await;
}

#[tokio::test]
async fn an_invalidation_during_an_outage_is_reported_and_holds() {
    let redis = Redis::start();
    let origin = Origin::default();
    let a = origin.process(&redis, 0).await;
    let b = origin.process(&redis, 0).await;
    tokio::join!(until_named(&a, 1, ""), until_named(&b, 1, ""));
    redis.stop();
    origin.set("changed");
    assert!(matches!(a.invalidate(&1).await, Err(CacheError::Unpublished(_))));
    assert!(a.shared_status().unwrap().down.is_some());
    assert_eq!(a.get(&1).await.unwrap().unwrap(), "changed");
    redis.start_again();
    until_named(&b, 1, "changed").await;
    soon("the link is back", a.ready()).await;
}

#[tokio::test]
async fn a_lock_on_the_same_tier_leaves_the_caches_alone() {
    let redis = Redis::start();
    let origin = Origin::default();
    let a = origin.process(&redis, 0).await;
    let b = origin.process(&redis, 0).await;
    a.get_many(&[1, 2]).await.unwrap();
    let lock = Locker::new(tier_at(redis.port())).lock("name:1");
    for _ in 0..3 {
        lock.acquire(PATIENCE).await.unwrap().release().await.unwrap();
    }
    // Once this is heard, so were the releases.
    b.insert(&2, &"marker".to_owned()).await.unwrap();
    until_named(&a, 2, "marker").await;
    assert_eq!(a.lookup(&1).await.unwrap().served, Served::Hit);
}
