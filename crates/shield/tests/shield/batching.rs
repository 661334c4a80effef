//! One load for each key, and one query for many.

use crate::rig::{Answer, Rig, answers, ms, pass, timed, value};

#[tokio::test(start_paused = true)]
async fn a_thousand_callers_on_one_key_make_one_query() {
    let rig = Rig::start(|plan| plan.script.delay = ms(300));
    rig.script().put(1, "one");
    assert_eq!(answers((0..1000).map(|_| rig.ask(1))).await, vec![value("one"); 1000]);
    assert_eq!(rig.queries(), 1);
    rig.assert_nothing_left().await;
}

#[tokio::test(start_paused = true)]
async fn keys_asked_together_fill_their_batches_and_answer_in_order() {
    let rig = Rig::start(|plan| plan.script.batch = 100);
    for id in (0..2000).step_by(2) {
        rig.script().put(id, id.to_string());
    }
    let expected = |id: usize| match id % 2 {
        0 => Answer::Value(id.to_string().into()),
        _ => Answer::Absent,
    };
    assert_eq!(rig.get_together(0..2000).await, (0..2000).map(expected).collect::<Vec<_>>());
    assert_eq!(rig.queries(), 20);
}

#[tokio::test(start_paused = true)]
async fn two_thousand_separate_callers_share_at_most_forty_queries() {
    let rig = Rig::start(|plan| (plan.script.batch, plan.script.delay) = (200, ms(5)));
    rig.script().fill(2000);
    let mut callers = Vec::new();
    for id in 0..2000 {
        callers.push(rig.ask(id));
        tokio::task::yield_now().await;
        if id % 100 == 99 {
            pass(1).await;
        }
    }
    assert_eq!(answers(callers).await, vec![value("v"); 2000]);
    assert!(rig.queries() <= 40, "{}", rig.queries());
}

#[tokio::test(start_paused = true)]
async fn a_lone_miss_is_not_delayed() {
    let rig = Rig::start(|plan| (plan.script.batch, plan.script.delay) = (100, ms(5)));
    for id in 0..3 {
        assert_eq!(timed(rig.get(id)).await, (Answer::Absent, ms(5)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_miss_is_not_delayed_by_background_queries() {
    let rig = Rig::start(|plan| {
        plan.script.batch = 100;
        plan.script.delay = ms(500);
        plan.options.warm = true;
        plan.script.fill(5);
    });
    pass(100).await;
    assert_eq!(rig.origin().running, 1);
    assert_eq!(timed(rig.get("lone")).await, (Answer::Absent, ms(500)));
}

#[tokio::test(start_paused = true)]
async fn batches_shrink_when_values_are_large() {
    let rig = Rig::start(|plan| (plan.script.batch, plan.memory) = (100, Some(16 << 20)));
    for id in 0..21 {
        rig.script().put(id, vec![0; 64 << 10]);
    }
    rig.get(0).await;
    rig.get_together(1..21).await;
    assert_eq!(rig.script().queries.iter().map(|query| query.keys.len()).max(), Some(4));
}
