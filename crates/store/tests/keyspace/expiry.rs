//! When expired keys stop being seen, and when their memory comes back.

use std::cell::Cell;
use std::time::Duration;

use tidewall_store::{ExpireMode, Policy};

use crate::rig::{HOUR, KB, MB, Rig, names};

fn expiring_together(mode: ExpireMode, count: usize) -> Rig {
    let mut rig = Rig::unlimited();
    rig.tune(|tuning| tuning.expire_mode = mode);
    names("key", 0..count).for_each(|name| rig.put(&name, 10, Some(100)).unwrap());
    rig.now += 101;
    rig
}

/// Runs upkeep once, under a clock that gains 10 ms each time that it is read.
fn maintain_in_a_hurry(rig: &Rig) -> Duration {
    let clock = Cell::new(rig.now);
    rig.store.maintain(|| clock.replace(clock.get() + 10))
}

#[test]
fn a_key_is_seen_through_its_last_millisecond_and_no_longer() {
    for &mode in ExpireMode::ALL {
        let mut rig = Rig::unlimited();
        rig.tune(|tuning| tuning.expire_mode = mode);
        rig.put("key", 1, Some(100)).unwrap();
        rig.now += 100;
        rig.maintain();
        assert!(rig.has("key"));
        rig.now += 1;
        assert_eq!(rig.census().keys, 0);
        assert!(!rig.has("key"));
        assert_eq!((rig.stats().expired, rig.used()), (1, 0));
    }
}

#[test]
fn the_timer_works_in_slices_without_rest_until_a_mass_expiry_is_over() {
    let rig = expiring_together(ExpireMode::Timer, 12_000);
    assert_eq!(maintain_in_a_hurry(&rig), Duration::ZERO);
    assert!((1..12_000).contains(&rig.stats().expired));
    rig.store.validate();
    assert!(rig.maintain() < Duration::from_millis(100));
    assert_eq!((rig.stats().expired, rig.used()), (12_000, 0));
}

#[test]
fn a_periodic_pass_rests_even_with_work_left() {
    let rig = expiring_together(ExpireMode::Periodic, 9000);
    assert_eq!(maintain_in_a_hurry(&rig), Duration::from_millis(100));
    assert!((1..9000).contains(&rig.stats().expired));
    rig.maintain();
    assert_eq!(rig.used(), 0);
}

#[test]
fn lazy_expiry_waits_until_memory_is_needed() {
    let rig = expiring_together(ExpireMode::Lazy, 2000);
    rig.maintain();
    assert_eq!((rig.stats().expired, rig.census().stale), (0, 2000));
    let limit = rig.used() / 4;
    rig.tune(|tuning| tuning.limit = Some(limit));
    rig.put("new", 10, None).expect("expired keys are no reason to refuse");
    assert!(rig.used() <= limit);
}

#[test]
fn a_few_dead_keys_among_many_live_ones_go_in_one_short_pass() {
    let mut rig = Rig::unlimited();
    for (at, name) in names("key", 0..6000).enumerate() {
        rig.put(&name, 10, Some(if at % 100 == 0 { 50 } else { HOUR })).unwrap();
    }
    rig.now += 51;
    maintain_in_a_hurry(&rig);
    assert_eq!((rig.stats().expired, rig.census().keys), (60, 5940));
}

#[test]
fn scattered_and_moved_deadlines_are_each_met_on_time() {
    let mut rig = Rig::limited(Policy::NoEviction, 4 * MB);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut deadlines = Vec::new();
    for name in names("key", 0..3000) {
        rig.put(&name, 100, Some(rng.u64(..1000))).unwrap();
        let deadline = rig.now + rng.u64(..1000);
        assert_eq!(rig.with(&name, |locked, key| locked.set_deadline(key, Some(deadline))), Ok(true));
        deadlines.push(deadline);
    }
    for _ in 0..10 {
        rig.now += 100;
        let alive = deadlines.iter().filter(|&&deadline| deadline >= rig.now).count();
        assert_eq!(rig.census().keys, alive);
        rig.maintain();
        assert_eq!((rig.census().keys, rig.census().stale), (alive, 0));
    }
}

#[test]
fn expired_keys_go_before_live_ones_under_every_policy() {
    for &policy in Policy::ALL {
        let mut rig = Rig::sharded(policy, MB);
        rig.tune(|tuning| tuning.expire_mode = ExpireMode::Lazy);
        rig.fill("live", 0..100, KB, Some(HOUR));
        rig.fill("dead", 0..500, KB, Some(1000));
        rig.now += 1001;
        rig.fill("new", 0..250, 2 * KB, None);
        assert_eq!(rig.stats().evicted, 0, "{policy:?}");
        assert!(rig.stats().expired > 0);
    }
}
