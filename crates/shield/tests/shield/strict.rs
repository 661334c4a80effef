//! A source whose every read waits for a barrier.

use std::sync::Arc;

use tidewall_shield::{BuildError, Consistency, KeyState, Limits, Shield, SourceOptions};

use crate::logged::{Feed, Log, following};
use crate::rig::{Answer, Rig, answers, count, ms, pass, store, timed, value};
use crate::script::{Fault, Scripted};

async fn strict() -> (Rig, Log, Arc<Feed>) {
    following(|plan| {
        plan.options.consistency = Consistency::Strict;
        plan.options.gate = Some(Default::default());
        plan.options.stale_while_revalidate = ms(3_600_000);
        plan.options.stale_if_error = ms(3_600_000);
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn readers_see_a_commit_and_share_one_question_and_one_load() {
    let (rig, log, feed) = strict().await;
    feed.state().delay = ms(100);
    feed.state().questions = 0;
    log.commit(&rig, 1, "new");
    log.commit(&rig, 50, "new");
    let readers = answers((0..100).map(|reader| rig.ask([1, 50][reader % 2]))).await;
    assert_eq!((count(&readers, &value("new")), feed.state().questions), (100, 1));
    assert_eq!((rig.get(2).await, rig.queries()), (value("v"), 7));
}

#[tokio::test(start_paused = true)]
async fn no_stale_copy_is_served() {
    let (rig, _, _) = strict().await;
    pass(301_000).await;
    rig.script().fault = Some(Fault::Error);
    assert_eq!(rig.get(1).await, Answer::Down);
}

#[tokio::test(start_paused = true)]
async fn while_the_stream_is_down_a_read_takes_only_a_query_that_began_after_it() {
    let (rig, log, feed) = strict().await;
    feed.state().is_cut = true;
    rig.script().delay = ms(100);
    let earlier_reader = rig.ask(1);
    pass(50).await;
    log.commit(&rig, 1, "new");
    assert_eq!((rig.get(1).await, earlier_reader.await.unwrap()), (value("new"), value("v")));
    rig.set(1, "mine");
    log.commit(&rig, 1, "newer");
    log.commit(&rig, 50, "newer");
    assert_eq!((rig.get(1).await, rig.get(50).await), (value("newer"), value("newer")));

    feed.state().is_blind = true;
    assert_eq!(rig.get(2).await, Answer::Down);
    feed.state().is_cut = false;
    rig.until_ready().await;
    assert_eq!((rig.state(2), rig.get(2).await), (KeyState::Fresh, value("v")));
}

#[tokio::test(start_paused = true)]
async fn values_do_not_come_back_between_a_readers_barrier_and_its_read() {
    let (rig, log, feed) = strict().await;
    feed.state().is_cut = true;
    pass(10).await;
    feed.state().delay = ms(2900);
    feed.state().resumes_early = true;
    log.commit(&rig, 1, "new");
    rig.source.strict_barrier().unwrap().pass().await;
    feed.state().is_cut = false;
    pass(1000).await;
    assert_eq!(rig.source.status().stream.unwrap().down, None);
    assert_eq!(rig.get_together([1]).await, [value("new")]);
}

#[tokio::test(start_paused = true)]
async fn a_read_loads_when_the_stream_is_slow_and_memory_is_kept_for_later() {
    let (rig, log, feed) = strict().await;
    feed.state().delay = ms(2500);
    log.commit(&rig, 1, "new");
    let (answer, took) = timed(rig.get(1)).await;
    assert!(answer == value("new") && took < ms(600), "{answer:?} {took:?}");
    rig.until_ready().await;
    assert_eq!((rig.state(1), rig.state(2)), (KeyState::Absent, KeyState::Fresh));
}

#[tokio::test(start_paused = true)]
async fn a_source_without_a_feed_cannot_be_strict() {
    let mut options = SourceOptions::default();
    options.consistency = Consistency::Strict;
    let loader = Arc::new(Scripted::default());
    let builder = Shield::builder(store(None)).origin("shop", Limits::default());
    let started = builder.source("item", "item:{id}".parse().unwrap(), "shop", loader, options).start();
    assert_eq!(started.err(), Some(BuildError::StrictUnfollowed("item".into())));
}
