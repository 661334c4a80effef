//! An invalidated value never comes back.

use tidewall_shield::KeyState;

use crate::rig::{Answer, Plan, Rig, ms, pass, value};
use crate::script::Fault;

/// Every way in which key 1 can be invalidated.
const WAYS: [fn(&Rig); 3] =
    [|rig| _ = rig.del(1), Rig::flush, |rig| assert!(rig.shield.invalidate_source("item"))];

fn slow(plan: &mut Plan) {
    plan.script.delay = ms(500);
    plan.script.put(1, "old");
}

/// Changes row 1 under the one query that is running, and lets that query finish.
async fn overtake(rig: &Rig, invalidate: fn(&Rig)) {
    assert_eq!(rig.script().running, 1);
    rig.script().put(1, "new");
    rig.script().delay = ms(0);
    invalidate(rig);
    pass(600).await;
    assert_eq!((rig.script().running, rig.state(1)), (0, KeyState::Absent));
    rig.assert_nothing_left().await;
    assert_eq!(rig.get(1).await, value("new"));
}

#[tokio::test(start_paused = true)]
async fn a_load_from_before_is_not_stored() {
    for invalidate in WAYS {
        let rig = Rig::start(slow);
        rig.ask(1);
        pass(100).await;
        overtake(&rig, invalidate).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_from_before_is_not_joined_and_does_not_replace_a_later_one() {
    for invalidate in WAYS {
        let rig = Rig::start(slow);
        let early = rig.ask(1);
        pass(100).await;
        rig.script().put(1, "new");
        rig.script().delay = ms(10);
        invalidate(&rig);
        assert_eq!(rig.get(1).await, value("new"));
        assert_eq!(early.await.unwrap(), value("old"));
        assert_eq!((rig.get(1).await, rig.queries()), (value("new"), 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_null_or_a_failure_from_before_is_not_remembered() {
    for invalidate in WAYS {
        for fault in [None, Some(Fault::Error)] {
            let rig = Rig::start(|plan| (plan.script.delay, plan.script.fault) = (ms(500), fault));
            rig.ask(1);
            pass(100).await;
            rig.script().fault = None;
            overtake(&rig, invalidate).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_from_before_is_not_stored() {
    let refreshes: [fn(&mut Plan); 3] = [
        |plan| (plan.options.ttl, plan.options.refresh_ahead) = (Some(ms(10_000)), true),
        |plan| (plan.options.ttl, plan.options.stale_while_revalidate) = (Some(ms(5000)), ms(60_000)),
        |plan| plan.options.refresh_every = Some(ms(8500)),
    ];
    for (invalidate, refresh) in WAYS.into_iter().flat_map(|way| refreshes.map(|refresh| (way, refresh))) {
        let rig = Rig::start(|plan| {
            slow(plan);
            refresh(plan);
        });
        rig.get(1).await;
        pass(8000).await;
        assert_eq!(rig.get(1).await, value("old"));
        pass(100).await;
        overtake(&rig, invalidate).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_warm_up_from_before_is_not_stored() {
    for invalidate in WAYS {
        let rig = Rig::start(|plan| {
            slow(plan);
            plan.options.warm = true;
        });
        pass(100).await;
        overtake(&rig, invalidate).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_remembered_null_is_dropped() {
    for invalidate in WAYS {
        let rig = Rig::start(|_| ());
        assert_eq!(rig.get(1).await, Answer::Absent);
        rig.script().put(1, "new");
        invalidate(&rig);
        assert_eq!(rig.get(1).await, value("new"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_copy_is_dropped_even_for_a_caller_that_is_waiting() {
    for invalidate in WAYS {
        let rig = Rig::start(|plan| {
            slow(plan);
            plan.options.ttl = Some(ms(100));
            plan.options.stale_if_error = ms(60_000);
        });
        rig.get(1).await;
        rig.script().fault = Some(Fault::Error);
        pass(200).await;
        let waiting = rig.ask(1);
        pass(100).await;
        invalidate(&rig);
        assert_eq!((waiting.await.unwrap(), rig.get(1).await), (Answer::Down, Answer::Down));
    }
}

#[tokio::test(start_paused = true)]
async fn a_set_beats_a_load_from_before() {
    let rig = Rig::start(slow);
    let early = rig.ask(1);
    pass(100).await;
    rig.set(1, "mine");
    early.await.unwrap();
    assert_eq!((rig.get(1).await, rig.queries()), (value("mine"), 1));
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_touches_nothing_else() {
    let rig = Rig::start(|plan| plan.script.fill(2));
    rig.get_together(0..2).await;
    rig.ask_for("other:0").await.unwrap();
    assert_eq!((rig.del(0), rig.del(0), rig.state(1)), (true, false, KeyState::Fresh));
    assert!(rig.shield.invalidate_source("item") && !rig.shield.invalidate_source("unknown"));
    let keys: Vec<_> = rig.shield.sources().iter().map(|source| source.status().keys).collect();
    assert_eq!(keys, [0, 1]);
}
