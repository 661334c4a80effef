//! Each policy evicts what its name says.

use tidewall_store::{OutOfMemory, Policy, Purpose};

use crate::rig::{HOUR, KB, MB, Rig, names};

/// About 950 values of this length fit in a megabyte.
const LEN: usize = 1000;
const TTL: Option<u64> = Some(HOUR);

fn volatile_policies() -> impl Iterator<Item = Policy> {
    Policy::ALL.iter().copied().filter(|policy| policy.name().starts_with("volatile"))
}

fn evict(rig: &mut Rig, count: u64) {
    for at in 0.. {
        if rig.stats().evicted >= count {
            break;
        }
        rig.fill("new", at..at + 1, LEN, TTL);
    }
}

/// Reads the keys ten times over, storing those that are missing, as an application would.
fn work_on(rig: &mut Rig, prefix: &str, count: usize) {
    for name in (0..10).flat_map(|_| names(prefix, 0..count)) {
        rig.now += 1;
        if !rig.with(&name, |locked, key| locked.read(key).is_some()) {
            rig.put(&name, LEN, TTL).unwrap();
        }
    }
}

#[test]
fn lru_evicts_the_longest_unused() {
    for policy in [Policy::AllKeysLru, Policy::VolatileLru] {
        let mut rig = Rig::sharded(policy, MB);
        rig.fill("used", 0..300, LEN, TTL);
        rig.fill("idle", 0..300, LEN, TTL);
        rig.read("used", 0..300);
        evict(&mut rig, 150);
        assert!(rig.kept("used", 0..300) > 0.95 && rig.kept("idle", 0..300) < 0.55, "{policy:?}");
    }
}

#[test]
fn lrm_evicts_the_longest_unwritten_however_often_it_is_read() {
    for policy in [Policy::AllKeysLrm, Policy::VolatileLrm] {
        let mut rig = Rig::limited(policy, MB);
        rig.fill("written", 0..300, LEN, TTL);
        rig.fill("read", 0..300, LEN, TTL);
        rig.fill("written", 0..300, LEN, TTL);
        rig.read("read", 0..300);
        evict(&mut rig, 150);
        assert!(rig.kept("written", 0..300) > 0.95 && rig.kept("read", 0..300) < 0.55, "{policy:?}");
    }
}

#[test]
fn lfu_evicts_the_least_used_however_recent() {
    for policy in [Policy::AllKeysLfu, Policy::VolatileLfu] {
        let mut rig = Rig::limited(policy, MB);
        work_on(&mut rig, "often", 200);
        rig.fill("once", 0..300, LEN, TTL);
        evict(&mut rig, 150);
        assert!(rig.kept("often", 0..200) > 0.98 && rig.kept("once", 0..300) < 0.6, "{policy:?}");
    }
}

#[test]
fn lfu_forgets_use_that_is_long_past() {
    let mut rig = Rig::limited(Policy::AllKeysLfu, MB);
    work_on(&mut rig, "past", 200);
    rig.now += HOUR / 2;
    evict(&mut rig, 200);
    assert!(rig.kept("past", 0..200) < 0.25);
}

#[test]
fn one_write_counts_as_one_use() {
    let rig = Rig::limited(Policy::AllKeysLfu, MB);
    rig.tune(|tuning| tuning.lfu_log_factor = 0);
    rig.put("key", 20 * KB, None).unwrap();
    rig.with("key", |locked, key| {
        let tuning = locked.tuning(key);
        let mut counts = Vec::new();
        for step in 0..4 {
            match step {
                0 => locked.edit_text(key, 0, |_| {}).unwrap(),
                1 => locked.edit_text(key, 40 * KB, |_| {}).unwrap(),
                _ => assert_eq!(locked.set_deadline(key, Some(rig.now + step)), Ok(true)),
            }
            counts.push(locked.peek(key).unwrap().usage().frequency(rig.now, &tuning));
        }
        assert_eq!(counts, [6, 7, 8, 9]);
    });
}

#[test]
fn volatile_ttl_evicts_the_nearest_deadline() {
    let mut rig = Rig::limited(Policy::VolatileTtl, MB);
    rig.fill("far", 0..300, LEN, Some(9 * HOUR));
    rig.fill("near", 0..100, LEN, Some(HOUR / 2));
    evict(&mut rig, 300);
    assert_eq!((rig.kept("far", 0..300), rig.kept("near", 0..100)), (1.0, 0.0));
}

#[test]
fn random_eviction_ignores_use_and_age() {
    for policy in [Policy::AllKeysRandom, Policy::VolatileRandom] {
        let mut rig = Rig::limited(policy, MB);
        rig.fill("idle", 0..400, LEN, TTL);
        rig.fill("used", 0..400, LEN, TTL);
        rig.read("used", 0..400);
        evict(&mut rig, 650);
        for prefix in ["idle", "used"] {
            assert!((0.4..0.6).contains(&rig.kept(prefix, 0..400)), "{policy:?} {prefix}");
        }
    }
}

/// With the fewest samples, a sampler that could draw a lasting key would nearly always fail.
#[test]
fn volatile_policies_find_the_few_keys_with_a_ttl_and_spare_the_rest() {
    for policy in volatile_policies() {
        let mut rig = Rig::limited(policy, MB);
        rig.fill("lasting", 0..2000, 100, None);
        let limit = rig.used() + 24 * KB;
        rig.tune(|tuning| (tuning.limit, tuning.samples) = (Some(limit), 1));
        rig.fill("timed", 0..300, LEN, TTL);
        assert!((5..24).contains(&rig.census().expiring), "{policy:?}");
        assert_eq!(rig.kept("lasting", 0..2000), 1.0);
        assert_eq!(rig.put("large", 30 * KB, TTL), Err(OutOfMemory));
    }
}

#[test]
fn a_scan_does_not_flush_the_working_set() {
    for policy in [Policy::AllKeysLfu, Policy::AllKeysAdaptive] {
        let mut rig = Rig::limited(policy, MB / 2);
        work_on(&mut rig, "used", 100);
        rig.fill("scan", 0..2000, LEN, None);
        assert!(rig.kept("used", 0..100) > 0.95, "{policy:?} kept {}", rig.kept("used", 0..100));
    }
}

#[test]
fn a_scan_does_not_flush_the_working_set_after_eviction_has_long_been_running() {
    for policy in [Policy::AllKeysLfu, Policy::AllKeysAdaptive] {
        let mut rig = Rig::limited(policy, MB / 2);
        for round in 0..40 {
            rig.fill(&format!("passing{round}"), 0..200, LEN, None);
            work_on(&mut rig, "used", 100);
        }
        rig.fill("scan", 0..5000, LEN, None);
        assert!(rig.kept("used", 0..100) > 0.95, "{policy:?} kept {}", rig.kept("used", 0..100));
    }
}

#[test]
fn the_adaptive_policy_makes_way_for_a_new_working_set() {
    let mut rig = Rig::limited(Policy::AllKeysAdaptive, MB / 2);
    for prefix in ["first", "second", "third"] {
        work_on(&mut rig, prefix, 350);
        assert!(rig.kept(prefix, 0..350) > 0.9, "{prefix}: {}", rig.kept(prefix, 0..350));
    }
}

#[test]
fn the_history_of_evictions_goes_with_the_last_key() {
    for by_expiry in [false, true] {
        let mut rig = Rig::limited(Policy::AllKeysAdaptive, 128 * KB);
        rig.fill("key", 0..300, LEN, TTL);
        assert!(rig.store.budget().held(Purpose::History) > 0);
        if by_expiry {
            rig.now += 2 * HOUR;
            rig.maintain();
        } else {
            names("key", 0..300).for_each(|name| _ = rig.remove(&name));
        }
        assert_eq!(rig.used(), 0);
    }
}

#[test]
fn a_victim_that_is_used_before_its_turn_is_spared() {
    let mut rig = Rig::limited(Policy::AllKeysLru, MB);
    rig.fill("first", 0..6000, 100, None);
    rig.fill("second", 0..1500, 100, None);
    evict(&mut rig, 1);
    let resident = rig.kept("first", 0..6000);
    rig.read("first", 0..6000);
    rig.fill("third", 0..200, 100, None);
    assert!(rig.kept("first", 0..6000) >= resident - 0.0005, "{} of {resident}", rig.kept("first", 0..6000));
}

#[test]
fn a_new_key_evicts_one_of_its_size_and_keeps_its_own_deadline() {
    for &policy in Policy::ALL.iter().filter(|&&policy| policy != Policy::NoEviction) {
        let mut rig = Rig::limited(policy, MB);
        rig.fill("old", 1000..3000, LEN, TTL);
        let before = (rig.census().keys, rig.stats().evicted);
        rig.fill("new", 1000..1100, LEN, Some(2 * HOUR));
        assert_eq!((rig.census().keys, rig.stats().evicted), (before.0, before.1 + 100), "{policy:?}");
        rig.put("brief:99", LEN, Some(10)).unwrap();
        rig.store.validate();
        rig.now += 11;
        rig.maintain();
        assert_eq!(rig.stats().expired, 1, "{policy:?}");
    }
}

#[test]
fn volatile_ttl_finds_the_nearest_deadlines_in_every_database() {
    let mut rig = Rig::limited(Policy::VolatileTtl, MB);
    let databases = [1, 2].map(|db| rig.store.database(db).unwrap());
    for database in databases {
        rig.space = database;
        rig.fill("far", 0..200, LEN, Some(9 * HOUR));
        rig.fill("near", 0..10, LEN, Some(HOUR / 2));
    }
    evict(&mut rig, 20);
    for database in databases {
        rig.space = database;
        assert_eq!((rig.kept("far", 0..200), rig.kept("near", 0..10)), (1.0, 0.0));
    }
}
