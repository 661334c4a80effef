use std::sync::Arc;

use tidewall_shield::{Cache, CacheBuilders, CacheGroup, Limits, StartError};

use crate::rig::{Names, Table, look, pass, start};

fn refusal(builders: impl CacheBuilders) -> String {
    CacheGroup::new().start(builders).err().expect("it is refused").to_string()
}

#[tokio::test(start_paused = true)]
async fn a_declaration_that_cannot_work_is_refused_by_name() {
    let table = Table::of(0);
    let refusals = [
        (refusal(Names::builder("a", "a:{id")), "cache 'a': a `{` is never closed"),
        (refusal(Names::builder("a", "a:{x}:{y}")), "has 2 placeholders, but its key type fills 1"),
        (refusal(Names::builder("a", "a:{id}")), "cache 'a' has no loader"),
        (refusal(table.single("a").gate()), "cannot list keys"),
        (refusal(table.single("a").jitter(2.0)), "jitter must be from 0 to 1"),
        (refusal(table.single("a").db(usize::MAX)), "a database that the store does not have"),
        (refusal(table.single("a").limits(Limits::default().max_concurrency(0))), "max_concurrency"),
        (refusal(table.single("a").origin("shop")), "no origin is named 'shop'"),
        (refusal(table.single("a").max_memory(1 << 20)), "call max_memory on the group"),
        (refusal((table.single("a"), table.single("a"))), "the name 'a' is used twice"),
    ];
    for (refusal, cause) in refusals {
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn starting_outside_a_runtime_is_an_error() {
    assert_eq!(Table::of(0).single("a").start().unwrap_err(), StartError::NoRuntime);
}

#[tokio::test(start_paused = true)]
async fn nested_tuples_give_their_caches_in_the_same_shape() {
    let table = Table::of(1);
    let ((a, b), c) = start(((table.single("a"), table.single("b").db(3)), table.single("c")));
    assert_eq!([a.name(), b.name(), c.name()], ["a", "b", "c"]);
    drop((a, c));
    assert_eq!(look(&b, 0).await.0, "n0");
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_clone_frees_the_loader() {
    let pool = Arc::new(7_u8);
    let held = Arc::clone(&pool);
    let load = move |()| std::future::ready(Ok::<_, String>(Some(*held)));
    let cache = Cache::builder("a", "a").load(load).start().unwrap();
    let clone = cache.clone();
    drop(cache);
    assert_eq!(clone.get(&()).await.unwrap(), Some(7));
    drop(clone);
    pass(1).await;
    assert_eq!(Arc::strong_count(&pool), 1);
}
