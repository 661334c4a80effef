//! The limit is kept, and most of it holds data.

use fastrand::Rng;
use tidewall_store::{Policy, Purpose};

use crate::rig::{KB, MB, Rig, names, slack};

/// The share of the limit that keys and values take.
fn useful_share(rig: &Rig) -> f64 {
    let locked = rig.store.lock_all(rig.now);
    let spaces = [rig.space];
    let bytes: usize = locked.entries(&spaces).map(|at| at.key().len() + at.text().unwrap().len()).sum();
    bytes as f64 / rig.store.budget().limit().unwrap() as f64
}

#[test]
fn capacity_stays_high_as_value_sizes_shift() {
    let mut rig = Rig::limited(Policy::AllKeysLru, MB);
    for len in [300, 1000, 10_000, 40_000, 500] {
        rig.fill(&format!("s{len}"), 0..MB * 5 / 4 / len, len, None);
        assert!(useful_share(&rig) > 0.75, "{len}: {}", useful_share(&rig));
    }
    assert!(rig.store.budget().peak() <= MB);
    rig.store.validate();
}

#[test]
fn mixed_sizes_fill_most_of_a_small_limit() {
    let rigs =
        [(Rig::limited(Policy::AllKeysLru, MB), 0.65), (Rig::sharded(Policy::AllKeysLru, 2 * MB), 0.55)];
    for (mut rig, least) in rigs {
        let mut rng = Rng::with_seed(1);
        let limit = rig.store.budget().limit().unwrap();
        for name in names("key", 0..3000) {
            let most = 32 << rng.usize(..10);
            rig.now += 1;
            rig.put(&name, rng.usize(..most), rng.bool().then_some(1 << 30)).unwrap();
            assert!(rig.used() <= limit);
        }
        assert!(useful_share(&rig) > least, "{limit}: {}", useful_share(&rig));
    }
}

#[test]
fn a_small_entry_costs_little_beyond_its_key_and_value() {
    let rig = Rig::limited(Policy::NoEviction, MB);
    // Keys of up to 16 bytes.
    assert!(MB / rig.fill_up("elevenbytes", 64, None) <= 110);
}

#[test]
fn upkeep_evicts_down_to_a_lowered_limit_while_writes_go_on() {
    let mut rig = Rig::sharded(Policy::AllKeysLru, 4 * MB);
    rig.fill("key", 0..1000, 3 * KB, None);
    let before = rig.used();
    rig.tune(|tuning| tuning.limit = Some(MB));
    rig.put("new", KB, None).unwrap();
    assert!((2 * MB..before).contains(&rig.used()), "one write pays only a little of the debt");
    rig.maintain();
    assert!((MB * 9 / 10..=MB).contains(&rig.used()));
}

#[test]
fn a_large_value_never_counts_twice() {
    let rig = Rig::limited(Policy::NoEviction, MB);
    rig.put("key", 600 * KB, None).unwrap();
    rig.put("key", 700 * KB, None).unwrap();
    assert!(rig.store.budget().peak() <= MB);
}

#[test]
fn copies_stay_under_the_limit() {
    let rig = Rig::limited(Policy::NoEviction, MB);
    rig.put("original", 1000, None).unwrap();
    let copy = |name: &String| {
        rig.with("original", |locked, key| locked.copy(key, &rig.store.key(rig.space, name.as_bytes())))
    };
    assert!(names("copy", 0..2000).take_while(|name| copy(name).is_ok()).count() > 900);
    assert!(rig.used() <= MB);
}

#[test]
fn a_text_counts_until_its_last_reader_lets_go() {
    let rig = Rig::limited(Policy::NoEviction, MB);
    rig.put("key", 600 * KB, None).unwrap();
    let reader = rig.with("key", |locked, key| locked.read(key).unwrap().shared_text().unwrap());
    assert!(rig.put("key", 600 * KB, None).is_err(), "both texts would be resident");
    rig.remove("key");
    assert!(rig.store.budget().held(Purpose::Clients) >= reader.len());
    drop(reader);
    assert_eq!(rig.used(), 0);
}

#[test]
fn a_long_run_of_admitted_writes_still_evicts() {
    let rig = Rig::limited(Policy::AllKeysRandom, MB);
    let mut locked = rig.store.lock_all(rig.now);
    locked.admit([(&rig.store.key(rig.space, b"key:0"), 10 * KB)]).unwrap();
    for name in names("key", 0..300) {
        locked.put(&rig.store.key(rig.space, name.as_bytes()), &[0; 10 * KB], None).unwrap();
    }
    assert!(rig.store.budget().peak() <= MB + slack(MB));
}
