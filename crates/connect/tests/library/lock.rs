use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tidewall_shield::{Lock, LockError, Locker};
use tidewall_testkit::{Proxy, Redis, Reply};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::{PATIENCE, soon, tier_at, until};

/// Far beyond any test's patience, so that only a release can let a waiter in.
const LONG: Duration = Duration::from_secs(3600);
/// A TTL that a test outlasts. A busy machine must still have the time to renew it.
const SHORT: Duration = Duration::from_secs(8);
const MOMENT: Duration = Duration::from_millis(300);

fn lock_at(port: u16, ttl: Duration) -> Lock {
    Locker::new(tier_at(port)).lock("job").with_ttl(ttl)
}

fn keys(redis: &Redis) -> Vec<String> {
    redis.client().call(["KEYS", "*"]).items().iter().map(|key| key.text().to_owned()).collect()
}

async fn until_subscribed(redis: &Redis) {
    until("a waiter listens", async || !redis.client().call(["PUBSUB", "CHANNELS"]).items().is_empty()).await;
}

#[tokio::test]
async fn one_holds_a_name_at_a_time() {
    let redis = Redis::start();
    let ours = lock_at(redis.port(), LONG);
    let theirs = Locker::new(tier_at(redis.port()));
    let guard = ours.acquire(PATIENCE).await.unwrap();
    assert!(ours.try_acquire().await.unwrap().is_none());
    for patience in [Duration::ZERO, MOMENT] {
        assert_eq!(theirs.lock("job").acquire(patience).await.unwrap_err(), LockError::TimedOut(patience));
    }
    theirs.lock(b"{another} \xff").try_acquire().await.unwrap().unwrap().release().await.unwrap();

    assert!(!guard.is_lost());
    guard.release().await.unwrap();
    assert_eq!(keys(&redis), [""; 0]);
    assert_eq!(
        ours.with_ttl(Duration::ZERO).try_acquire().await.unwrap_err(),
        LockError::Ttl(Duration::ZERO)
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn contenders_are_woken_in_turn_and_never_overlap() {
    let redis = Redis::start();
    let inside = Arc::new(AtomicUsize::new(0));
    let mut contenders = JoinSet::new();
    let processes = [(); 3].map(|()| lock_at(redis.port(), LONG));
    for lock in processes.iter().cycle().take(12) {
        let lock = lock.clone();
        let inside = Arc::clone(&inside);
        contenders.spawn(async move {
            for round in 0..5 {
                let guard = lock.acquire(PATIENCE).await.unwrap();
                assert_eq!(inside.fetch_add(1, SeqCst), 0);
                sleep(Duration::from_millis(2)).await;
                inside.fetch_sub(1, SeqCst);
                if round % 2 == 0 { guard.release().await.unwrap() } else { drop(guard) }
            }
        });
    }
    contenders.join_all().await;
    assert_eq!(keys(&redis), [""; 0]);
}

#[tokio::test]
async fn the_watchdog_keeps_a_lock_past_its_ttl() {
    let redis = Redis::start();
    let guard = lock_at(redis.port(), SHORT).acquire(PATIENCE).await.unwrap();
    assert!(lock_at(redis.port(), SHORT).acquire(SHORT + MOMENT).await.is_err());
    assert!(!guard.is_lost());
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_holder_that_is_cut_off_knows_before_another_has_the_lock() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let first = lock_at(proxy.port(), SHORT).acquire(PATIENCE).await.unwrap();
    proxy.hang();
    let second = lock_at(redis.port(), LONG).acquire(PATIENCE).await.unwrap();
    assert!(first.is_lost());
    soon("the holder is told", first.lost()).await;

    proxy.resume();
    assert!(first.release().await.is_err());
    second.release().await.unwrap();
}

#[tokio::test]
async fn a_holder_whose_lock_was_deleted_is_told_and_cannot_release_the_next() {
    let redis = Redis::start();
    let first = lock_at(redis.port(), SHORT).acquire(PATIENCE).await.unwrap();
    assert_eq!(redis.client().call(["DEL", &keys(&redis)[0]]).int(), 1);
    let second = lock_at(redis.port(), LONG).acquire(PATIENCE).await.unwrap();
    soon("the holder is told", first.lost()).await;
    assert!(first.is_lost());
    assert_eq!(first.release().await, Err(LockError::Lost));
    second.release().await.unwrap();
}

#[tokio::test]
async fn a_waiter_hears_of_a_release_that_came_while_its_link_was_cut() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let guard = lock_at(redis.port(), LONG).acquire(PATIENCE).await.unwrap();
    let lock = lock_at(proxy.port(), LONG);
    let waiter = tokio::spawn(async move { lock.acquire(PATIENCE).await });
    until_subscribed(&redis).await;
    proxy.cut();
    guard.release().await.unwrap();
    waiter.await.unwrap().unwrap().release().await.unwrap();
}

#[tokio::test]
async fn a_caller_who_gives_up_leaves_no_lock() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.port());
    let lock = lock_at(proxy.port(), LONG);
    lock.acquire(PATIENCE).await.unwrap().release().await.unwrap();
    proxy.hang();
    assert!(timeout(MOMENT, lock.try_acquire()).await.is_err());
    proxy.resume();
    let has_run = |stats: Reply| stats.text().contains("cmdstat_set:calls=2,");
    until("the try arrives", async || has_run(redis.client().call(["INFO", "commandstats"]))).await;
    until("the lock is gone", async || keys(&redis).is_empty()).await;
}

#[tokio::test]
async fn a_guard_can_be_dropped_outside_the_runtime() {
    let redis = Redis::start();
    let guard = lock_at(redis.port(), LONG).acquire(PATIENCE).await.unwrap();
    std::thread::spawn(|| drop(guard)).join().unwrap();
    until("the lock is gone", async || keys(&redis).is_empty()).await;
}

#[tokio::test]
async fn a_tier_that_is_down_is_an_error_until_it_is_back() {
    let redis = Redis::start();
    let lock = lock_at(redis.port(), LONG);
    redis.stop();
    assert!(matches!(lock.try_acquire().await, Err(LockError::Tier(_))));
    assert!(matches!(lock.acquire(SHORT / 2).await, Err(LockError::Tier(_))));
    let restart = async {
        sleep(MOMENT).await;
        redis.start_again();
    };
    assert!(tokio::join!(lock.acquire(PATIENCE), restart).0.is_ok());
}
