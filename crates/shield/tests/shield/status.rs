//! Counters and explanations.

use tidewall_shield::{GateOptions, KeyState, Reads};

use crate::rig::{Rig, answers, item, ms, pass};
use crate::script::Fault;

async fn protected() -> Rig {
    let mut gate = GateOptions::default();
    gate.error_rate = 1e-9;
    Rig::ready(|plan| {
        plan.options.ttl = Some(ms(1000));
        plan.options.stale_if_error = ms(60_000);
        plan.options.gate = Some(gate);
        plan.limits.max_concurrency = 1;
        plan.script.delay = ms(100);
        plan.script.fill(10);
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn each_read_counts_once() {
    let rig = protected().await;
    rig.del("gone");
    answers([rig.ask(0), rig.ask(0), rig.ask(0), rig.ask("gone")]).await;
    answers([rig.ask(0), rig.ask("gone"), rig.ask("never")]).await;
    pass(1001).await;
    rig.script().fault = Some(Fault::Error);
    answers([rig.ask(0), rig.ask(1)]).await;
    answers([rig.ask(0), rig.ask(1)]).await;
    rig.script().fault = Some(Fault::Hang);
    answers([rig.ask(2), rig.ask(3)]).await;
    let Reads { hit, stale, null, gated, loaded, joined, shed, failed, .. } = rig.source.status().reads;
    assert_eq!([hit, stale, null, gated, loaded, joined, shed, failed], [1, 2, 1, 1, 2, 2, 1, 3]);
    pass(1).await;
    assert_eq!(rig.origin().queries, rig.script().starts.len() as u64);
    assert_eq!(rig.origin().failures, 3);
    rig.shield.reset_stats();
    assert_eq!(rig.source.status().reads, Reads::default());
}

#[tokio::test(start_paused = true)]
async fn explain_follows_a_value_through_its_life() {
    let rig = protected().await;
    let times = || {
        let known = rig.source.explain(&item(0));
        (known.state, known.age, known.expires_in, known.stale_for)
    };
    assert_eq!(times(), (KeyState::Absent, None, None, None));
    rig.ask(0);
    pass(50).await;
    assert_eq!(times(), (KeyState::Loading, None, None, None));
    pass(350).await;
    assert_eq!(times(), (KeyState::Fresh, Some(ms(300)), Some(ms(700)), None));
    pass(900).await;
    assert_eq!(times(), (KeyState::Stale, Some(ms(1200)), None, Some(ms(200))));
}

#[tokio::test(start_paused = true)]
async fn explain_shows_nulls_and_failures() {
    let rig = protected().await;
    rig.del("gone");
    rig.get("gone").await;
    let null = rig.source.explain(&item("gone"));
    assert_eq!((null.state, null.expires_in), (KeyState::Null, Some(ms(30_000))));
    rig.script().fault = Some(Fault::Error);
    rig.get(0).await;
    let failed = rig.source.explain(&item(0));
    assert_eq!((failed.state, failed.failure.as_deref()), (KeyState::Absent, Some("connection refused")));
}

#[tokio::test(start_paused = true)]
async fn explain_loads_and_counts_nothing() {
    let rig = protected().await;
    assert_eq!((rig.state(0), rig.state("never")), (KeyState::Absent, KeyState::Gated));
    pass(1000).await;
    assert_eq!((rig.queries(), rig.source.status().reads), (0, Reads::default()));
}
