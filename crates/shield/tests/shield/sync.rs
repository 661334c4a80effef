//! Waiting for commits on one node, and a stream that is too far behind.

use std::sync::Arc;

use async_trait::async_trait;
use tidewall_shield::{ChangeFeed, Changes, Continuity, KeyState, LoadError, SyncError};

use crate::logged::following;
use crate::rig::{Answer, Rig, ms, pass, timed, value};
use crate::script::Fault;

#[tokio::test(start_paused = true)]
async fn it_covers_values_nulls_the_gate_stale_copies_failures_and_loads_under_way() {
    let (rig, log, feed) = following(|plan| {
        plan.options.gate = Some(Default::default());
        plan.options.stale_while_revalidate = ms(3_600_000);
    })
    .await;
    rig.script().rows.remove("5");
    assert_eq!((rig.get(5).await, rig.get(50).await), (Answer::Absent, Answer::Absent));
    rig.expire(2, 1);
    rig.script().fault = Some(Fault::Error);
    assert_eq!(rig.get(6).await, Answer::Down);
    rig.script().fault = None;
    rig.script().delay = ms(500);
    let earlier_reader = rig.ask(7);
    pass(5).await;
    rig.script().delay = ms(0);
    let states = [KeyState::Fresh, KeyState::Stale, KeyState::Null, KeyState::Loading, KeyState::Gated];
    assert_eq!([1, 2, 5, 7, 50].map(|id| rig.state(id)), states);

    feed.state().delay = ms(100);
    for id in [1, 2, 5, 6, 7, 50] {
        log.commit(&rig, id, "new");
    }
    rig.shield.sync(None).await.unwrap();
    for id in [1, 2, 5, 6, 7, 50] {
        assert_eq!(rig.get(id).await, value("new"), "key {id}");
    }
    assert_eq!((earlier_reader.await.unwrap(), rig.state(3)), (value("v"), KeyState::Fresh));
}

#[tokio::test(start_paused = true)]
async fn callers_share_a_question_but_never_one_that_began_before_they_came() {
    let (rig, log, feed) = following(|_| ()).await;
    feed.state().delay = ms(100);
    let sync = || {
        let shield = Arc::clone(&rig.shield);
        tokio::spawn(async move { shield.sync(Some("shop")).await })
    };
    log.commit(&rig, 1, "new");
    let first = sync();
    pass(50).await;
    log.commit(&rig, 2, "new");
    for caller in Vec::from_iter((0..100).map(|_| sync())) {
        caller.await.unwrap().unwrap();
        assert_eq!(rig.get(2).await, value("new"));
    }
    first.await.unwrap().unwrap();
    assert_eq!(feed.state().questions, 2);
}

#[tokio::test(start_paused = true)]
async fn it_waits_for_a_stream_to_come_back_and_fails_at_the_timeout() {
    let (rig, log, feed) = following(|_| ()).await;
    feed.state().is_cut = true;
    log.commit(&rig, 1, "new");
    let (outcome, took) = timed(rig.shield.sync(None)).await;
    assert!(outcome.unwrap_err().to_string().contains("the stream was cut"));
    assert!((ms(1900)..=ms(2000)).contains(&took), "{took:?}");
    feed.state().is_cut = false;
    rig.shield.sync(None).await.unwrap();
    assert_eq!(rig.get(1).await, value("new"));

    feed.state().delay = ms(2500);
    log.commit(&rig, 1, "newer");
    let (outcome, took) = timed(rig.shield.sync(None)).await;
    assert!(matches!(outcome, Err(SyncError::Origin(_))) && took == ms(2000), "{outcome:?} {took:?}");
}

/// As one that was written before feeds had barriers.
struct PlainFeed;

#[async_trait]
impl ChangeFeed for PlainFeed {
    fn sources(&self) -> Vec<String> {
        vec!["item".into()]
    }

    async fn follow(&self, changes: &Changes) -> LoadError {
        changes.source_followed(0, Continuity::Gap);
        loop {
            changes.heard(None);
            pass(500).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_an_error_without_a_feed_that_has_a_barrier() {
    let rig = Rig::start(|_| ());
    assert_eq!(rig.shield.sync(None).await, Err(SyncError::NothingFollowed));
    assert_eq!(rig.shield.sync(Some("shop")).await, Err(SyncError::NotFollowed("shop".into())));
    assert_eq!(rig.shield.sync(Some("shoe")).await, Err(SyncError::UnknownOrigin("shoe".into())));

    let rig = Rig::ready(|plan| plan.feed = Some(Arc::new(PlainFeed))).await;
    assert!(rig.shield.sync(None).await.unwrap_err().to_string().contains("cannot tell"));
}

#[tokio::test(start_paused = true)]
async fn a_stream_past_max_lag_is_lost_until_it_has_caught_up_and_then_keeps_its_values() {
    let (rig, log, feed) = following(|plan| plan.limits.max_lag = ms(1000)).await;
    feed.state().delay = ms(5000);
    log.commit(&rig, 1, "new");
    pass(990).await;
    assert_eq!((rig.get(1).await, rig.shield.is_ready()), (value("v"), true));
    pass(30).await;
    assert_eq!((rig.get(1).await, rig.shield.is_ready()), (value("new"), false));
    assert!(rig.source.status().stream.unwrap().down.unwrap().contains("max-lag"));
    assert_eq!(rig.state(2), KeyState::Stale);

    pass(4000).await;
    let stream = rig.source.status().stream.unwrap();
    assert_eq!((stream.down, stream.losses, stream.flushes), (None, 1, 0));
    assert_eq!((rig.state(1), rig.state(2)), (KeyState::Absent, KeyState::Fresh));
    assert!(rig.shield.is_ready());
}
