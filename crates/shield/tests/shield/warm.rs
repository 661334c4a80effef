//! Warm-up.

use std::sync::Arc;

use tidewall_shield::internal::Clock;
use tidewall_shield::{KeyState, Limits, Shield, SourceOptions};

use crate::rig::{Plan, Rig, ms, pass, store, value};
use crate::script::{Fault, Scripted};

fn warmed(plan: &mut Plan) {
    plan.options.warm = true;
    plan.script.batch = 100;
    plan.script.delay = ms(50);
    plan.script.fill(2000);
}

#[tokio::test(start_paused = true)]
async fn every_row_is_loaded_in_batches_and_progress_shows() {
    let rig = Rig::start(warmed);
    assert!(!rig.shield.is_ready());
    pass(150).await;
    let status = rig.source.warm_status();
    assert!(status.running && status.listed == 2000 && (1..2000).contains(&status.loaded), "{status:?}");
    rig.until_ready().await;
    let status = rig.source.status();
    assert_eq!((status.keys, status.warm.loaded, status.warm.stopped_at_limit), (2000, 2000, false));
    assert_eq!(rig.queries(), 21);
    rig.assert_nothing_left().await;
}

#[tokio::test(start_paused = true)]
async fn it_stops_when_memory_is_nearly_full_and_evicts_nothing() {
    type SizeOfRow = fn(usize) -> usize;
    let sizes: [(usize, SizeOfRow); 4] = [
        (10_000, |_| 1000),
        (120_000, |_| 8),
        (20, |_| 700 << 10),
        (150, |id| if id < 8 { 1 } else { 100 << 10 }),
    ];
    for (rows, size) in sizes {
        let rig = Rig::ready(|plan| {
            plan.options.warm = true;
            plan.script.batch = 1000;
            plan.memory = Some(4 << 20);
            (0..rows).for_each(|id| plan.script.put(format!("{id:06}"), vec![0; size(id)]));
        })
        .await;
        let status = rig.source.status();
        assert!(status.warm.stopped_at_limit && status.memory > 3 << 20, "{status:?}");
        assert_eq!((rig.evicted(), rig.state("000000")), (0, KeyState::Fresh), "{status:?}");
        assert!(rig.shield.store().budget().used() <= 4 << 20);
        rig.assert_nothing_left().await;
    }
}

#[tokio::test(start_paused = true)]
async fn it_waits_for_an_origin_that_is_down_at_start() {
    for fault in [Fault::Error, Fault::Panic] {
        let rig = Rig::start(|plan| {
            warmed(plan);
            plan.script.scan_fault = Some(fault);
        });
        pass(30_000).await;
        assert!(!rig.shield.is_ready() && rig.script().scans <= 11);
        rig.script().scan_fault = None;
        rig.until_ready().await;
        assert_eq!(rig.source.status().keys, 2000);
    }
}

#[tokio::test(start_paused = true)]
async fn it_loses_no_key_to_an_outage_on_the_way() {
    for outage in [500, 5000, 60_000] {
        let rig = Rig::start(|plan| {
            warmed(plan);
            plan.script.fault = Some(Fault::Error);
        });
        pass(outage).await;
        rig.script().fault = None;
        rig.until_ready().await;
        assert_eq!((rig.source.status().keys, rig.source.warm_status().loaded), (2000, 2000), "{outage}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_ends_though_a_row_cannot_be_read() {
    let rig = Rig::ready(|plan| {
        warmed(plan);
        plan.script.unreadable.insert("7".into());
    })
    .await;
    assert_eq!((rig.source.status().keys, rig.script().loads_of("item:7")), (1999, 1));
}

#[tokio::test(start_paused = true)]
async fn it_can_be_asked_for_again() {
    let rig = Rig::ready(|plan| plan.script.put(1, "old")).await;
    assert_eq!((rig.get(1).await, rig.script().scans), (value("old"), 0));
    rig.script().put(1, "new");
    rig.script().put(2, "new");
    pass(10).await;
    assert!(rig.source.warm() && !rig.shield.is_ready());
    rig.until_ready().await;
    assert_eq!((rig.get(1).await, rig.state(2)), (value("new"), KeyState::Fresh));
}

#[tokio::test(start_paused = true)]
async fn requests_during_a_warm_up_make_one_more() {
    let rig = Rig::start(warmed);
    pass(100).await;
    for _ in 0..5 {
        assert!(rig.source.warm());
    }
    rig.until_ready().await;
    assert_eq!(rig.script().scans, 2);
}

#[tokio::test(start_paused = true)]
async fn it_skips_rows_whose_keys_would_not_reach_the_source() {
    let origin = Scripted::default();
    for id in ["1", "me", "a:b"] {
        origin.0.lock().put(id, "v");
    }
    let mut warm = SourceOptions::default();
    warm.warm = true;
    let shield = Shield::builder(store(None))
        .clock(Clock::following_tokio())
        .origin("shop", Limits::default())
        .source("user", "user:{id}".parse().unwrap(), "shop", Arc::new(origin.clone()), warm)
        .source("me", "user:me".parse().unwrap(), "shop", Arc::new(origin), SourceOptions::default())
        .start()
        .unwrap();
    pass(100).await;
    let status = shield.source("user").unwrap().status();
    assert_eq!((status.keys, status.warm.listed, status.warm.running), (1, 1, false));
}

#[tokio::test(start_paused = true)]
async fn it_keeps_to_large_batches_until_memory_is_nearly_full() {
    let rig = Rig::ready(|plan| {
        plan.options.warm = true;
        plan.script.batch = 500;
        plan.memory = Some(16 << 20);
        (0..150_000).for_each(|id| plan.script.put(format!("{id:036}"), &[0; 300][..]));
    })
    .await;
    let status = rig.source.status();
    assert!(status.warm.stopped_at_limit && status.memory > 14 << 20, "{status:?}");
    assert!(rig.queries() < status.keys / 300, "{} queries for {} keys", rig.queries(), status.keys);
}
