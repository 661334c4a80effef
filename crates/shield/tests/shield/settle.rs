//! An origin that still gives the old row for a while after an invalidation.

use tidewall_shield::KeyState;

use crate::rig::{Answer, Rig, ms, pass, value};
use crate::script::Fault;

fn lagging() -> Rig {
    Rig::start(|plan| {
        plan.limits.settle = ms(1000);
        plan.options.ttl = None;
        plan.options.refresh_ahead = true;
        plan.options.stale_while_revalidate = ms(60_000);
        plan.options.stale_if_error = ms(60_000);
        plan.script.put(1, "old");
    })
}

#[tokio::test(start_paused = true)]
async fn a_value_loaded_too_soon_is_dropped_when_the_key_has_settled() {
    let ways: [fn(&Rig); 3] =
        [|rig| _ = rig.del(1), Rig::flush, |rig| assert!(rig.shield.invalidate_source("item"))];
    for invalidate in ways {
        let rig = lagging();
        invalidate(&rig);
        pass(400).await;
        assert_eq!(rig.get(1).await, value("old"));
        rig.script().put(1, "new");
        pass(590).await;
        assert_eq!((rig.get(1).await, rig.queries()), (value("old"), 1));
        pass(11).await;
        assert_eq!(rig.get(1).await, value("new"));
        pass(600_000).await;
        assert_eq!((rig.get(1).await, rig.queries()), (value("new"), 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_null_loaded_too_soon_is_dropped_too() {
    let rig = lagging();
    rig.del(2);
    assert_eq!((rig.get(2).await, rig.state(2)), (Answer::Absent, KeyState::Null));
    rig.script().put(2, "new");
    pass(1001).await;
    assert_eq!(rig.get(2).await, value("new"));
}

#[tokio::test(start_paused = true)]
async fn it_leaves_no_stale_copy() {
    let rig = lagging();
    rig.del(1);
    assert_eq!(rig.get(1).await, value("old"));
    rig.script().fault = Some(Fault::Error);
    pass(1001).await;
    assert_eq!(rig.get(1).await, Answer::Down);
}

#[tokio::test(start_paused = true)]
async fn a_query_begun_too_soon_is_neither_joined_nor_stored_afterwards() {
    for is_read_meanwhile in [true, false] {
        let rig = lagging();
        rig.script().delay = ms(1500);
        rig.del(1);
        let early = rig.ask(1);
        pass(1001).await;
        rig.script().put(1, "new");
        let later = is_read_meanwhile.then(|| rig.ask(1));
        assert_eq!(early.await.unwrap(), value("old"));
        assert_eq!(rig.source.status().keys, 0);
        assert_eq!(later.unwrap_or_else(|| rig.ask(1)).await.unwrap(), value("new"));
        rig.assert_nothing_left().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_invalidation_starts_the_time_again() {
    let rig = lagging();
    rig.del(1);
    pass(900).await;
    rig.del(1);
    pass(900).await;
    rig.get(1).await;
    pass(101).await;
    assert_eq!(rig.state(1), KeyState::Absent);
}

#[tokio::test(start_paused = true)]
async fn other_keys_are_kept_as_usual() {
    let rig = lagging();
    rig.del(2);
    rig.get(1).await;
    pass(5000).await;
    assert_eq!(rig.state(1), KeyState::Fresh);
}
