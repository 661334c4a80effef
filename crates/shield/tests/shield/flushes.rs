//! What follows a flush: hot keys are warmed again, and scans back off.

use tidewall_shield::{GateState, KeyState};
use tidewall_store::Purpose;

use crate::rig::{Plan, Rig, ms, pass, value};
use crate::script::Fault;

fn batched(plan: &mut Plan) {
    plan.options.ttl = None;
    plan.script.batch = 100;
    plan.script.delay = ms(20);
    plan.script.fill(3000);
}

fn unwarmed(rig: &Rig) -> usize {
    let mut keys = 0;
    rig.source.unwarmed_keys(|_| keys += 1);
    keys
}

#[tokio::test(start_paused = true)]
async fn the_keys_in_use_are_loaded_anew_the_latest_first_and_the_source_stays_ready() {
    let rig = Rig::ready(batched).await;
    for (ids, idle) in [(0..1000, 400_000), (1000..2000, 60_000), (2000..2008, 0)] {
        rig.get_together(ids).await;
        pass(idle).await;
    }
    rig.script().put(2000, "new");
    let before = rig.queries();
    rig.shield.invalidate_source("item");
    assert_eq!((rig.source.status().keys, unwarmed(&rig)), (0, 1008));
    pass(1050).await;
    assert!(rig.shield.is_ready() && (2000..2008).all(|id| rig.state(id) == KeyState::Fresh));
    pass(1000).await;
    assert_eq!(
        (rig.source.status().keys, rig.state(0), rig.get(2000).await),
        (1008, KeyState::Absent, value("new"))
    );
    assert!(rig.queries() - before <= 12 && rig.script().scans == 0);
    rig.assert_nothing_left().await;
}

#[tokio::test(start_paused = true)]
async fn flushall_leaves_the_source_empty_whatever_was_being_warmed() {
    for delay in [None, Some(500), Some(1020), Some(1100)] {
        let rig = Rig::ready(batched).await;
        rig.get_together(0..3000).await;
        if let Some(delay) = delay {
            rig.shield.invalidate_source("item");
            pass(delay).await;
        }
        rig.flush();
        pass(20_000).await;
        assert_eq!((rig.source.status().keys, unwarmed(&rig)), (0, 0), "{delay:?}");
        rig.assert_nothing_left().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_nobody_reads_is_warmed_after_one_flush_only() {
    let rig = Rig::ready(batched).await;
    rig.get_together(0..100).await;
    for expected in [100, 1] {
        rig.get(1).await;
        rig.shield.invalidate_source("item");
        pass(60_000).await;
        assert_eq!(rig.source.status().keys, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn hot_keys_outlast_an_outage_and_further_flushes_in_bounded_memory() {
    let rig = Rig::ready(|plan| {
        batched(plan);
        plan.memory = Some(8 << 20);
        plan.script.fill(30_000);
    })
    .await;
    for first in (0..30_000).step_by(1000) {
        rig.get_together(first..first + 1000).await;
    }
    rig.script().fault = Some(Fault::Error);
    let pending = || rig.shield.store().budget().held(Purpose::Pending);
    let before = pending();
    for _ in 0..10 {
        rig.shield.invalidate_source("item");
        pass(6000).await;
        assert!(pending() - before < 256 << 10, "{}", pending() - before);
    }
    let kept = unwarmed(&rig);
    assert!((8000..11_000).contains(&kept), "{kept}");
    rig.script().fault = None;
    pass(60_000).await;
    assert_eq!(rig.source.status().keys, kept);
}

#[tokio::test(start_paused = true)]
async fn a_few_restored_keys_wait_for_an_origin_that_is_down() {
    let rig = Rig::ready(batched).await;
    rig.script().fault = Some(Fault::Error);
    rig.source.remember(b"item:1");
    rig.source.warm_remembered();
    for _ in 0..60 {
        pass(1000).await;
        assert_eq!(unwarmed(&rig), 1);
    }
    rig.script().fault = None;
    rig.until_ready().await;
    assert_eq!((rig.state(1), unwarmed(&rig)), (KeyState::Fresh, 0));
}

#[tokio::test(start_paused = true)]
async fn a_gate_that_is_opened_again_and_again_is_seldom_scanned_and_closes_soon_after() {
    for (every, closed_within) in [(500, 3000), (2000, 5000), (10_000, 21_000)] {
        let rig = Rig::ready(|plan| {
            batched(plan);
            plan.options.gate = Some(Default::default());
            plan.script.scan_delay = ms(200);
        })
        .await;
        for _ in 0..600_000 / every {
            pass(every).await;
            rig.shield.invalidate_source("item");
        }
        assert!(rig.script().scans <= 14, "{every}: {}", rig.script().scans);
        pass(closed_within).await;
        assert_eq!(rig.gate().state, GateState::Built, "{every}");

        pass(60_000).await;
        rig.shield.invalidate_source("item");
        pass(250).await;
        assert_eq!(rig.gate().state, GateState::Built, "{every}");
    }
}

#[tokio::test(start_paused = true)]
async fn hot_keys_are_seldom_warmed_while_flushes_keep_coming() {
    let rig = Rig::ready(batched).await;
    rig.get_together(0..2000).await;
    for _ in 0..300 {
        rig.shield.invalidate_source("item");
        pass(1000).await;
    }
    let loads = rig.script().loads_of("item:1");
    assert!((2..=10).contains(&loads), "{loads}");
}
