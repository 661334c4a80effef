//! The gate answers for absent keys, and never hides a row that it was told about.

use tidewall_shield::{GateOptions, GateState, KeyState};
use tidewall_store::Purpose;

use crate::logged::following;
use crate::rig::{Answer, Plan, Rig, ms, pass, value};
use crate::script::Fault;

/// So strict that no test meets a false positive.
fn gated(plan: &mut Plan) {
    let mut gate = GateOptions::default();
    gate.error_rate = 1e-9;
    gate.rebuild_every = ms(600_000);
    plan.options.gate = Some(gate);
    plan.script.scan_delay = ms(100);
    plan.script.fill(100);
}

#[tokio::test(start_paused = true)]
async fn twenty_thousand_absent_keys_make_at_most_ten_queries() {
    fastrand::seed(1);
    let rig = Rig::ready(|plan| {
        plan.options.gate = Some(GateOptions::default());
        plan.script.fill(20_000);
    })
    .await;
    for id in 20_000..40_000 {
        assert_eq!(rig.get(id).await, Answer::Absent);
    }
    pass(1).await;
    assert!(rig.queries() <= 10, "{}", rig.queries());
    assert!((0..20_000).all(|id| rig.state(id) == KeyState::Absent));
    assert_eq!(rig.shield.store().budget().held(Purpose::Gates), rig.gate().memory);
}

#[tokio::test(start_paused = true)]
async fn it_is_open_until_built() {
    let rig = Rig::start(gated);
    pass(50).await;
    assert_eq!((rig.gate().state, rig.shield.is_ready()), (GateState::Building, false));
    assert_eq!((rig.get(1).await, rig.get("none").await, rig.queries()), (value("v"), Answer::Absent, 2));
    pass(51).await;
    assert_eq!((rig.gate().state, rig.gate().keys, rig.shield.is_ready()), (GateState::Built, 100, true));
    assert_eq!(rig.state("unknown"), KeyState::Gated);
}

#[tokio::test(start_paused = true)]
async fn del_and_set_tell_it_of_a_row() {
    let rig = Rig::ready(gated).await;
    rig.write("deleted", "v");
    rig.script().put("set", "v");
    rig.set("set", "mine");
    pass(300_001).await;
    assert_eq!((rig.get("deleted").await, rig.get("set").await), (value("v"), value("v")));
}

#[tokio::test(start_paused = true)]
async fn a_row_inserted_during_a_build_or_a_rebuild_is_kept() {
    let rig = Rig::start(gated);
    for (builds, wait) in [(1, 50), (2, 599_950)] {
        pass(wait).await;
        assert_eq!(rig.script().running, 1);
        rig.write(format!("new{builds}"), "v");
        assert_eq!(rig.state(format!("new{builds}")), KeyState::Absent);
        pass(150).await;
        assert_eq!(rig.gate().builds, builds);
        assert_eq!(rig.get(format!("new{builds}")).await, value("v"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_build_waits_for_rows_announced_before_it_to_settle() {
    let rig = Rig::ready(|plan| {
        gated(plan);
        plan.limits.settle = ms(1000);
    })
    .await;
    pass(599_900).await;
    rig.del("lagging");
    pass(999).await;
    rig.script().put("lagging", "v");
    pass(1000).await;
    assert_eq!((rig.gate().builds, rig.get("lagging").await), (2, value("v")));
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_rebuild_follows_the_table_and_the_old_gate_serves_meanwhile() {
    let rig = Rig::ready(gated).await;
    rig.script().put("unannounced", "v");
    rig.script().rows.remove("1");
    pass(600_040).await;
    assert_eq!((rig.script().running, rig.state("unannounced")), (1, KeyState::Gated));
    pass(100).await;
    assert_eq!((rig.state("unannounced"), rig.state(1)), (KeyState::Absent, KeyState::Gated));
}

#[tokio::test(start_paused = true)]
async fn a_failed_rebuild_keeps_the_old_gate_and_all_that_it_was_told() {
    let rig = Rig::ready(gated).await;
    rig.script().scan_fault = Some(Fault::Error);
    pass(600_040).await;
    rig.write("new", "v");
    pass(10_000).await;
    assert_eq!((rig.gate().builds, rig.state("none")), (1, KeyState::Gated));
    assert_eq!(rig.get("new").await, value("v"));
}

#[tokio::test(start_paused = true)]
async fn it_is_rebuilt_when_it_fills() {
    let rig = Rig::ready(gated).await;
    for id in 100..5000 {
        rig.write(id, "v");
    }
    for id in 5000..10_000 {
        rig.del(id);
    }
    assert!((0..10_000).all(|id| rig.state(id) == KeyState::Absent));
    pass(2000).await;
    assert_eq!((rig.gate().builds, rig.gate().keys), (2, 5000));
    assert!((0..5000).all(|id| rig.state(id) == KeyState::Absent));
}

#[tokio::test(start_paused = true)]
async fn it_audits_one_rejected_key_a_second() {
    let rig = Rig::ready(gated).await;
    for id in 0..450 {
        assert_eq!(rig.get(format!("none{id}")).await, Answer::Absent);
        pass(10).await;
    }
    assert_eq!((rig.queries(), rig.source.status().nulls, rig.gate().builds), (5, 0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_row_found_by_an_audit_is_added_and_brings_the_rebuild_forward() {
    let rig = Rig::ready(gated).await;
    rig.script().put("hidden", "v");
    rig.script().put("also", "v");
    assert_eq!(rig.get("hidden").await, Answer::Absent);
    pass(1).await;
    assert_eq!((rig.get("hidden").await, rig.gate().hidden_rows), (value("v"), 1));
    assert_eq!(rig.state("also"), KeyState::Gated);
    pass(2000).await;
    assert_eq!((rig.gate().builds, rig.get("also").await), (2, value("v")));
}

#[tokio::test(start_paused = true)]
async fn a_new_row_whose_change_is_on_its_way_raises_no_alarm() {
    let (rig, log, feed) = following(gated).await;
    let builds = rig.gate().builds;
    feed.state().delay = ms(300);
    log.commit(&rig, 500, "new");
    assert_eq!(rig.get(500).await, Answer::Absent);
    pass(1).await;
    assert_eq!(rig.state(500), KeyState::Fresh, "the audit has found it");
    pass(10_000).await;
    assert_eq!((rig.gate().hidden_rows, rig.gate().builds), (0, builds));
    assert_eq!(rig.get(500).await, value("new"));
}

#[tokio::test(start_paused = true)]
async fn a_row_that_the_log_never_had_is_reported_after_a_barrier() {
    let (rig, _, _) = following(gated).await;
    let builds = rig.gate().builds;
    rig.script().put("hidden", "v");
    rig.script().put("also", "v");
    assert_eq!(rig.get("hidden").await, Answer::Absent);
    pass(10_000).await;
    assert_eq!((rig.gate().hidden_rows, rig.gate().builds), (1, builds + 1));
    assert_eq!(rig.get("also").await, value("v"));
}

#[tokio::test(start_paused = true)]
async fn a_gate_too_large_for_memory_stands_open_until_it_fits() {
    let rig = Rig::start(|plan| {
        gated(plan);
        plan.memory = Some(4 << 20);
        plan.script.claimed_count = Some(50_000_000);
    });
    rig.set("kept", "mine");
    rig.until_ready().await;
    assert_eq!(
        (rig.gate().state, rig.shield.store().budget().held(Purpose::Gates)),
        (GateState::TooLarge, 0)
    );
    assert_eq!((rig.get(1).await, rig.get("kept").await), (value("v"), value("mine")));
    rig.script().claimed_count = None;
    pass(601_000).await;
    assert_eq!(rig.gate().state, GateState::Built);
}

#[tokio::test(start_paused = true)]
async fn invalidating_the_source_opens_it_until_it_is_rebuilt() {
    let rig = Rig::ready(gated).await;
    rig.script().put("imported", "v");
    rig.shield.invalidate_source("item");
    assert_eq!((rig.gate().state, rig.state("imported")), (GateState::Building, KeyState::Absent));
    rig.until_ready().await;
    assert_eq!((rig.get("imported").await, rig.state("none")), (value("v"), KeyState::Gated));
}

#[tokio::test(start_paused = true)]
async fn invalidating_the_source_voids_a_scan_under_way() {
    let rig = Rig::start(gated);
    pass(50).await;
    rig.script().put("imported", "v");
    rig.shield.invalidate_source("item");
    rig.until_ready().await;
    assert_eq!((rig.get("imported").await, rig.script().scans), (value("v"), 2));
}

#[tokio::test(start_paused = true)]
async fn a_flush_keeps_it() {
    let rig = Rig::ready(gated).await;
    rig.write("new", "v");
    rig.flush();
    assert_eq!((rig.state("none"), rig.get("new").await), (KeyState::Gated, value("v")));
    pass(10_000).await;
    assert_eq!(rig.script().scans, 1);
}

#[tokio::test(start_paused = true)]
async fn it_is_built_after_a_scan_fails_hangs_or_panics() {
    for fault in [Fault::Error, Fault::Hang, Fault::Panic] {
        let rig = Rig::start(|plan| {
            gated(plan);
            plan.script.scan_fault = Some(fault);
        });
        pass(10_000).await;
        assert_eq!((rig.gate().state, rig.get(1).await), (GateState::Building, value("v")));
        assert!(rig.script().scans <= 7);
        rig.script().scan_fault = None;
        pass(600_000).await;
        assert_eq!(rig.gate().state, GateState::Built, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_built_without_a_count() {
    for fault in [Fault::Error, Fault::Hang, Fault::Panic] {
        let rig = Rig::ready(|plan| {
            gated(plan);
            plan.script.fill(10_000);
            plan.script.count_fault = Some(fault);
        })
        .await;
        assert_eq!((rig.gate().keys, rig.state("none")), (10_000, KeyState::Gated));
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_that_uses_up_the_limits_does_not_hold_off_the_scan() {
    let rig = Rig::start(|plan| {
        plan.limits.max_concurrency = 2;
        plan.options.gate = Some(Default::default());
        plan.script.delay = ms(100);
    });
    for id in 0..1000 {
        rig.ask(id);
        rig.ask(id + 1000);
        pass(10).await;
    }
    assert!(rig.shield.is_ready());
    assert_eq!(rig.state(5000), KeyState::Gated);
}

#[tokio::test(start_paused = true)]
async fn it_stands_open_and_rests_while_no_listing_holds_every_key() {
    let rig = Rig::ready(gated).await;
    rig.script().scan_fault = Some(Fault::IncompleteListing);
    pass(601_000).await;
    rig.script().put("due", "v");
    assert_eq!((rig.gate().state, rig.get("due").await), (GateState::Unlistable, value("v")));
    assert!(rig.shield.is_ready());
    pass(300_000).await;
    assert_eq!(rig.script().scans, 2);

    rig.script().scan_fault = None;
    pass(301_000).await;
    assert_eq!((rig.gate().state, rig.state("none")), (GateState::Built, KeyState::Gated));
}
