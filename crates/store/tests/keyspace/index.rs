//! Large tables, and SCAN while they change.

use std::collections::HashSet;

use fastrand::Rng;
use tidewall_store::Policy;

use crate::rig::{HOUR, MB, Rig, names};

/// Scans to the end, calling `between` after each step. Gives every key that it met.
fn scan(rig: &Rig, count: usize, mut between: impl FnMut()) -> Vec<String> {
    let mut met = Vec::new();
    let mut cursor = 0;
    loop {
        let visit =
            |entry: tidewall_store::Entry| met.push(String::from_utf8_lossy(entry.key()).into_owned());
        cursor = rig.store.lock_all(rig.now).scan(&rig.store.spaces_of(0), cursor, count, visit);
        if cursor == 0 {
            return met;
        }
        assert!(cursor < 1 << 53);
        between();
    }
}

#[test]
fn a_quiet_scan_meets_each_fresh_key_of_a_database_once() {
    for len in [0, 1, 7, 100, 777] {
        let mut rig = Rig::unlimited();
        rig.fill("key", 0..len / 2, 1, None);
        rig.fill("expired", 0..20, 1, Some(0));
        rig.enter_source(0);
        rig.fill("key", len / 2..len, 1, Some(HOUR));
        rig.now += 1;
        let mut met = scan(&rig, 10, || {});
        let mut expected = names("key", 0..len).collect::<Vec<_>>();
        met.sort();
        expected.sort();
        assert_eq!(met, expected);
    }
}

#[test]
fn a_scan_meets_every_lasting_key_while_the_index_grows_and_shrinks() {
    for seed in 0..40 {
        let mut rig = Rig::seeded(seed, (seed > 1).then_some(4 * MB));
        let mut rng = Rng::with_seed(seed);
        rig.fill("lasting", 0..100, 1, None);
        let mut passing = rng.usize(..600);
        rig.fill("passing", 0..passing, 1, None);
        let met: HashSet<_> = HashSet::from_iter(scan(&rig, 25, || {
            let wanted = rng.choice([0, 0, 50, 200, 700]).unwrap();
            names("passing", passing..wanted).for_each(|name| rig.put(&name, 1, None).unwrap());
            names("passing", wanted..passing).for_each(|name| assert!(rig.remove(&name)));
            passing = wanted;
        }));
        assert!(names("lasting", 0..100).all(|name| met.contains(&name)), "seed {seed}");
    }
}

#[test]
fn a_forged_cursor_comes_to_an_end() {
    let mut rig = Rig::unlimited();
    rig.fill("key", 0..200, 1, None);
    for cursor in [u64::MAX, 63, 1 << 6, u64::MAX << 22, 12_345 << 22 | 3] {
        assert_eq!(rig.store.lock_all(rig.now).scan(&[rig.space], cursor, usize::MAX, |_| {}), 0);
    }
}

#[test]
fn a_table_of_many_pages_keeps_its_values_as_it_grows_and_empties() {
    const KEYS: usize = 40_000;
    let rig = Rig::limited(Policy::NoEviction, 7 * MB);
    let mut rng = Rng::with_seed(1);
    let text = |name: &str| name.repeat(name.as_bytes()[name.len() - 1] as usize % 3 * 8).into_bytes();
    let mut names: Vec<_> = names("key", 0..KEYS).collect();
    for (at, name) in names.iter().enumerate() {
        let deadline = rng.bool().then(|| rig.now + rng.u64(..HOUR));
        rig.with(name, |locked, key| locked.put(key, &text(name), deadline)).unwrap();
        if [100, 6200, KEYS - 1].contains(&at) {
            rig.store.validate();
        }
    }
    assert_eq!(rig.census().keys, KEYS);
    let full = rig.used();
    rng.shuffle(&mut names);
    while let Some(name) = names.pop() {
        rig.with(&name, |locked, key| {
            assert_eq!(locked.read(key).unwrap().text().unwrap(), text(&name));
            assert!(locked.remove(key));
        });
        if [KEYS / 4, KEYS / 10, 20].contains(&names.len()) {
            rig.store.validate();
            assert!(rig.used() < full * 3 / 2 * names.len() / KEYS + 16_000, "memory must follow the data");
        }
    }
    assert_eq!(rig.used(), 0);
}

#[test]
fn a_random_entry_is_fresh_and_of_the_kind_asked_for() {
    let mut rig = Rig::unlimited();
    rig.fill("expired", 0..300, 1, Some(0));
    rig.fill("lasting", 0..5, 1, None);
    let draw = |rig: &Rig, timed_only| {
        rig.store.lock_all(rig.now).random_entry(&[rig.space], timed_only).map(|entry| entry.key().to_vec())
    };
    assert!(draw(&rig, false).unwrap().starts_with(b"lasting"));
    assert_eq!(draw(&rig, true), None);
    rig.put("timed", 1, Some(HOUR)).unwrap();
    assert_eq!(draw(&rig, true).unwrap(), b"timed");
}
