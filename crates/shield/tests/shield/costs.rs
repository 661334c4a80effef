//! Eviction keeps what the origin is slow to give again.

use std::time::Duration;

use fastrand::Rng;
use tidewall_shield::KeyState;
use tidewall_store::Policy;

use crate::rig::{Answer, Rig, ms};

const LIMIT: usize = 1 << 20;
/// About 150 fit.
const ROW: &[u8] = &[b'v'; 6000];
const ROWS: usize = 660;
const READS: usize = 2000;
const POLICIES: [Policy; 2] = [Policy::NoEviction, Policy::AllKeysLru];

fn full_cache(policy: Policy, delay_of_key: impl FnMut(&str) -> Duration + Send + 'static) -> Rig {
    let rig = Rig::start(|plan| {
        plan.memory = Some(LIMIT);
        plan.script.batch = 50;
        plan.script.delay_of_key = Some(Box::new(delay_of_key));
        for id in 0..ROWS {
            plan.script.put(id, ROW);
        }
    });
    let mut tuning = rig.shield.store().tuning();
    tuning.policy = policy;
    rig.shield.store().tune(tuning);
    rig
}

fn by_source(item: u64, other: u64) -> impl FnMut(&str) -> Duration + Send {
    move |key| ms(if key.starts_with("item") { item } else { other })
}

/// One at a time and uniformly, among so many keys of `item` and of `other`. Gives the origin's time.
async fn read(rig: &Rig, items: usize, others: usize, reads: usize) -> Duration {
    let mut rng = Rng::with_seed((reads + rig.queries()) as u64);
    let started = tokio::time::Instant::now();
    for _ in 0..reads {
        let number = rng.usize(..items + others);
        let key = number.checked_sub(items).map_or(format!("item:{number}"), |id| format!("other:{id}"));
        assert_eq!(Answer::from(rig.shield.get(0, key.as_bytes()).await), Answer::Value(ROW.into()));
    }
    started.elapsed()
}

fn kept(rig: &Rig, ids: impl Iterator<Item = usize> + Clone) -> f64 {
    ids.clone().filter(|id| rig.state(id) == KeyState::Fresh).count() as f64 / ids.count() as f64
}

#[tokio::test(start_paused = true)]
async fn a_slow_source_stays_and_spares_the_origin() {
    for policy in POLICIES {
        let rig = full_cache(policy, by_source(100, 1));
        read(&rig, 170, 580, READS).await;
        let spent = read(&rig, 170, 580, READS).await;
        // A policy that is blind to cost misses four reads in five of each source.
        let blind = ms(170 * 100 + 580).mul_f64(0.8 * READS as f64 / 750.0);
        assert!(spent < blind.mul_f64(0.6), "{policy:?}: {spent:?} of {blind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn noisy_timings_of_equal_sources_favour_neither() {
    for policy in POLICIES {
        let mut rng = Rng::with_seed(1);
        let rig = full_cache(policy, move |_| ms(if rng.u8(..20) == 0 { 100 } else { rng.u64(1..4) }));
        read(&rig, 330, 330, READS).await;
        let share = kept(&rig, 0..330);
        assert!((0.15..0.3).contains(&share), "{policy:?}: {share}");
    }
}

#[tokio::test(start_paused = true)]
async fn keys_that_are_slow_each_time_stay() {
    for policy in POLICIES {
        let rig = full_cache(policy, |key| ms(if key.ends_with('0') { 100 } else { 1 }));
        read(&rig, ROWS, 0, 2 * READS).await;
        let share = kept(&rig, (0..ROWS).step_by(10));
        assert!(share > 0.8, "{policy:?}: {share}");
    }
}

#[tokio::test(start_paused = true)]
async fn keys_that_were_slow_once_do_not_stay() {
    for policy in POLICIES {
        let mut is_first = [true; ROWS];
        let rig = full_cache(policy, move |key| {
            let id: usize = key["item:".len()..].parse().unwrap();
            ms(if std::mem::take(&mut is_first[id]) && id.is_multiple_of(10) { 100 } else { 1 })
        });
        read(&rig, ROWS, 0, READS).await;
        let share = kept(&rig, (0..ROWS).step_by(10));
        assert!(share < 0.35, "{policy:?}: {share}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_s_time_is_shared_among_its_keys() {
    let rig = full_cache(Policy::NoEviction, by_source(1, 10));
    // A query for `item` takes five times as long as one for `other`, and a key a tenth.
    for first in (0..ROWS - 50).step_by(50) {
        rig.get_together(first..first + 50).await;
        read(&rig, 0, 330, 150).await;
    }
    assert!(kept(&rig, 0..ROWS) < 0.04, "{}", kept(&rig, 0..ROWS));
}

#[tokio::test(start_paused = true)]
async fn a_value_that_a_client_set_weighs_as_its_source_s_others() {
    let rig = full_cache(Policy::NoEviction, by_source(100, 1));
    rig.get(0).await;
    for id in 1..40 {
        rig.set(id, str::from_utf8(ROW).unwrap());
    }
    read(&rig, 0, ROWS, 500).await;
    assert!(kept(&rig, 1..40) > 0.95, "{}", kept(&rig, 1..40));
}
