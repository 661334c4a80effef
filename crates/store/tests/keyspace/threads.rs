//! Several threads at once, with locks of several shards and constant eviction.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use tidewall_store::{Policy, Purpose};

use crate::rig::{KB, MB, Rig, slack};

const LIMIT: usize = 2 * MB;

/// Writes pairs of keys under one lock. A pair may lose a half to eviction, but its halves never differ.
fn write_pairs(rig: &Rig, clock: &AtomicU64, mut rng: Rng) {
    for _ in 0..4000 {
        let pair = rng.usize(..1000);
        let now = clock.fetch_add(1, Relaxed);
        let names = ["left", "right"].map(|side| format!("{side}:{pair}"));
        let keys = names.each_ref().map(|name| rig.store.key(rig.space, name.as_bytes()));
        let text = vec![rng.u8(..); rng.choice([50, 900, 900, 5000, 20 * KB]).unwrap()];
        rig.store.prefetch(&keys);
        let mut locked = rig.store.lock(&keys, now);
        let deadline = rng.bool().then(|| locked.now() + rng.u64(..1000));
        if let [Some(left), Some(right)] =
            keys.map(|key| locked.read(&key).map(|at| at.text().unwrap().to_vec()))
        {
            assert!(left == right, "a pair was torn");
        }
        assert_eq!(rig.store.tuning().limit, Some(LIMIT), "the tuning can be read under a lock");
        locked.put(&keys[0], &text, deadline).expect("there is plenty to evict");
        if rng.bool() {
            locked.put(&keys[1], &text, deadline).expect("there is plenty to evict");
        } else {
            assert_eq!(locked.copy(&keys[0], &keys[1]), Ok(true));
        }
    }
}

#[test]
fn threads_that_evict_neither_deadlock_nor_run_out_of_memory() {
    let rig = &Rig::sharded(Policy::AllKeysLru, LIMIT);
    let clock = &AtomicU64::new(rig.now);
    let done = &AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let policies = [Policy::AllKeysAdaptive, Policy::AllKeysLfu, Policy::AllKeysRandom];
            for policy in policies.into_iter().cycle().take_while(|_| !done.load(Relaxed)) {
                rig.tune(|tuning| tuning.policy = policy);
                drop(rig.store.reserve(Purpose::Clients, 100 * KB, clock.load(Relaxed)).unwrap());
                assert!(rig.store.lock_all(clock.load(Relaxed)).census(&[rig.space]).keys <= 2000);
                thread::sleep(rig.store.maintain(|| clock.load(Relaxed)));
            }
        });
        let writers =
            [1, 2, 3, 4].map(|seed| scope.spawn(move || write_pairs(rig, clock, Rng::with_seed(seed))));
        let outcomes = writers.map(|writer| writer.join());
        done.store(true, Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });
    rig.store.validate();
    assert!(rig.stats().evicted > 1000);
    // Each thread may count on room that another has just taken.
    assert!(rig.store.budget().peak() <= LIMIT + 4 * slack(LIMIT));
    drop(rig.store.lock_all(rig.now).flush(&[rig.space]));
    assert_eq!(rig.used(), 0);
}

#[test]
fn a_panic_under_a_lock_poisons_the_store_and_one_elsewhere_does_not() {
    struct LocksWhenDropped<'a>(&'a Rig);
    impl Drop for LocksWhenDropped<'_> {
        fn drop(&mut self) {
            self.0.remove("any");
        }
    }
    let rig = Rig::sharded(Policy::AllKeysLru, LIMIT);
    let elsewhere = || {
        let _guard = LocksWhenDropped(&rig);
        panic!("a user's closure has a defect");
    };
    assert!(thread::scope(|scope| scope.spawn(elsewhere).join().is_err()));
    assert!(!rig.store.is_poisoned());
    let under_lock = || rig.with("any", |_, _| panic!("a handler has a defect"));
    assert!(thread::scope(|scope| scope.spawn(under_lock).join().is_err()));
    assert!(rig.store.is_poisoned());
}

#[test]
fn a_wait_for_the_owner_is_added_to_the_time() {
    let rig = Rig::unlimited();
    let owner = rig.store.exclusively();
    thread::scope(|scope| {
        let waiter = scope.spawn(|| rig.with("lock", |locked, _| locked.now()));
        while !scope.spawn(|| rig.store.is_held_long()).join().unwrap() {
            thread::yield_now();
        }
        thread::sleep(Duration::from_millis(50));
        assert_eq!(rig.with("lock", |locked, _| locked.now()), rig.now);
        drop(owner);
        assert!(waiter.join().unwrap() >= rig.now + 50);
    });
    assert!(!rig.store.is_held_long());
}
