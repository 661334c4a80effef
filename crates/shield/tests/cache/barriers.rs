//! Reading one's own writes.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_trait::async_trait;
use tidewall_shield::{
    Cache, CacheBuilder, CacheError, ChangeFeed, Changes, Consistency, Continuity, LoadError, Served,
};
use tokio::time::sleep;

const TICK: Duration = Duration::from_millis(10);

/// A table of one row, whose log is read every tick.
#[derive(Default)]
struct Counter {
    committed: AtomicU64,
    reported: AtomicU64,
}

#[async_trait]
impl ChangeFeed for Counter {
    fn sources(&self) -> Vec<String> {
        vec!["count".into()]
    }

    async fn follow(&self, changes: &Changes) -> LoadError {
        changes.source_followed(0, Continuity::Gap);
        loop {
            let committed = self.committed.load(SeqCst);
            if self.reported.swap(committed, SeqCst) != committed {
                changes.key_changed(0, b"count:a");
            }
            changes.heard(None);
            sleep(TICK).await;
        }
    }

    async fn barrier(&self) -> Result<(), LoadError> {
        let committed = self.committed.load(SeqCst);
        while self.reported.load(SeqCst) < committed {
            sleep(TICK).await;
        }
        Ok(())
    }

    fn settle(&self) -> Duration {
        Duration::ZERO
    }
}

fn builder(counter: &Arc<Counter>) -> CacheBuilder<String, u64> {
    let counter = Arc::clone(counter);
    Cache::builder("count", "count:{name}")
        .load(move |_| std::future::ready(Ok::<_, Infallible>(Some(counter.committed.load(SeqCst)))))
}

#[tokio::test(start_paused = true)]
async fn a_read_after_sync_shows_the_commit() {
    let counter = Arc::default();
    let cache = builder(&counter).follow(counter.clone()).start().unwrap();
    cache.sync().await.unwrap();
    cache.get("a").await.unwrap();
    counter.committed.store(1, SeqCst);
    assert_eq!(cache.get("a").await.unwrap(), Some(0));
    cache.sync().await.unwrap();
    assert_eq!(cache.get("a").await.unwrap(), Some(1));

    let unfollowed = builder(&counter).start().unwrap();
    assert!(matches!(unfollowed.sync().await, Err(CacheError::NotFollowed(_))));
}

#[tokio::test(start_paused = true)]
async fn every_read_of_a_strict_cache_shows_the_commit() {
    let counter = Arc::default();
    let cache = builder(&counter).follow(counter.clone()).consistency(Consistency::Strict).start().unwrap();
    cache.sync().await.unwrap();
    cache.get("a").await.unwrap();
    assert_eq!(cache.lookup("a").await.unwrap().served, Served::Hit);
    counter.committed.store(1, SeqCst);
    assert_eq!(cache.get("a").await.unwrap(), Some(1));
    counter.committed.store(2, SeqCst);
    assert_eq!(cache.get_many(["a"]).await.unwrap(), [Some(2)]);
    assert!(matches!(cache.get("a:b").await, Err(CacheError::Key { .. })));
}
