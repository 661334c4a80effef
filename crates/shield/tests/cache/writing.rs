use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tidewall_shield::{Cache, CacheError, ChangeFeed, Changes, Continuity, KeyState, LoadError, Raw, Served};

use crate::rig::{QUERY_MS, Table, group, look, pass, start};

#[tokio::test(start_paused = true)]
async fn an_insert_or_an_invalidation_wins_over_a_load_under_way() {
    let table = Table::of(2);
    let names = start(table.single("name"));
    let write = async {
        pass(QUERY_MS / 2).await;
        table.set(1, "changed");
        names.insert(&0, &"inserted".to_owned()).await.unwrap();
        names.invalidate(&1).await.unwrap();
    };
    tokio::join!(names.lookup_many(&[0, 1]), write);
    assert_eq!(look(&names, 0).await, ("inserted".into(), Served::Hit));
    assert_eq!(look(&names, 1).await, ("changed".into(), Served::Loaded));
    assert!(names.explain(&0).unwrap().expires_in.is_some());
}

#[tokio::test(start_paused = true)]
async fn invalidating_a_whole_cache_leaves_the_rest_of_its_group() {
    let table = Table::of(1);
    let (left, right) = start((table.single("left"), table.single("right")));
    tokio::join!(look(&left, 0), look(&left, 5), look(&right, 0));
    left.invalidate_all().await.unwrap();
    let answers = [look(&left, 0).await, look(&left, 5).await, look(&right, 0).await];
    assert_eq!(answers.map(|(_, served)| served), [Served::Loaded, Served::Loaded, Served::Hit]);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_cannot_be_inserted_leaves_no_old_one() {
    type Pairs = HashMap<(u8, u8), u8>;
    let pairs = Cache::builder("pairs", "pairs").load(|()| async { Ok::<_, Infallible>(Some(Pairs::new())) });
    let pairs = group().max_memory(4 << 20).start(pairs).unwrap();

    pairs.get(&()).await.unwrap();
    let refused = pairs.insert(&(), &Pairs::from([((1, 2), 3)])).await;
    assert!(matches!(refused, Err(CacheError::Encode { .. })));
    assert_eq!(pairs.lookup(&()).await.unwrap().served, Served::Loaded);

    let refused = pairs.raw().insert(&(), &vec![0; 8 << 20].into()).await;
    assert!(matches!(refused, Err(CacheError::TooLarge { .. })));
    assert_eq!(pairs.lookup(&()).await.unwrap().served, Served::Loaded);
}

#[tokio::test(start_paused = true)]
async fn a_group_keeps_within_one_memory_limit() {
    const LIMIT: usize = 4 << 20;
    let table = Table::of(0);
    let (left, right) =
        group().max_memory(LIMIT).start((table.single("left"), table.single("right"))).unwrap();
    let value = Raw::from(vec![b'1'; 1000]);
    for id in 0..5000 {
        left.raw().insert(&id, &value).await.unwrap();
        right.raw().insert(&id, &value).await.unwrap();
        assert!(left.used_memory() <= LIMIT);
    }
    assert!((2000..4200).contains(&(left.status().keys + right.status().keys)));
}

/// Reports the keys that a test leaves in it.
#[derive(Default)]
struct Feed(Mutex<Vec<&'static str>>);

#[async_trait]
impl ChangeFeed for Feed {
    fn sources(&self) -> Vec<String> {
        vec!["name".into()]
    }

    async fn follow(&self, changes: &Changes) -> LoadError {
        changes.source_followed(0, Continuity::Gap);
        loop {
            for key in self.0.lock().drain(..) {
                changes.key_changed(0, key.as_bytes());
            }
            changes.heard(None);
            pass(1).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_followed_change_invalidates_even_if_queries_see_it_late() {
    let table = Table::of(1);
    let feed = Arc::<Feed>::default();
    let names = start(table.single("name").follow(feed.clone()));
    names.ready().await;
    look(&names, 0).await;
    feed.0.lock().push("name:0");
    pass(2).await;
    assert_eq!(names.explain(&0).unwrap().state, KeyState::Absent);

    assert_eq!(look(&names, 0).await.0, "n0");
    table.set(0, "new");
    pass(100).await;
    assert_eq!(look(&names, 0).await.0, "new");
}
