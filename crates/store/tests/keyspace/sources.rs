//! A source's entries, stale copies, notes and tickets.

use std::sync::Arc;

use tidewall_store::{Fill, Key, Locked, NegativeEntry, Policy, Purpose};

use crate::rig::{HOUR, KB, Load, MB, Rig, names};

const ROW: Fill = Fill::Value { kind: None, text: &[b'r'; KB], deadline: None, provisional: false };

#[test]
fn loaded_entries_give_way_under_every_policy() {
    for &policy in Policy::ALL {
        let mut rig = Rig::limited(policy, 256 * KB);
        let database = rig.enter_source(0);
        for name in names("row", 0..300) {
            rig.load(&name, ROW);
            assert!(rig.has(&name), "{policy:?}");
        }
        rig.now += 1000;
        let source = std::mem::replace(&mut rig.space, database);
        rig.fill("own", 0..150, KB, None);
        if !policy.name().starts_with("allkeys") {
            assert_eq!(rig.kept("own", 0..150), 1.0, "{policy:?}");
        }
        rig.space = source;
        assert!(rig.kept("row", 0..300) < 0.65 && rig.used() <= 256 * KB, "{policy:?}");
    }
}

#[test]
fn a_flood_of_nulls_displaces_only_older_nulls() {
    for lifetime in [HOUR, u64::MAX] {
        let mut rig = Rig::limited(Policy::AllKeysLru, MB / 2);
        rig.enter_source(0);
        names("row", 0..600).for_each(|name| rig.load(&name, ROW));
        let rows = rig.census().keys;
        for name in names("missing", 0..1500) {
            rig.now += 1;
            rig.load(&name, Fill::Null { deadline: Some(rig.now.saturating_add(lifetime)) });
            assert!(rig.with(&name, |locked, key| matches!(
                locked.negative_entry(key),
                Some((NegativeEntry::Null, _))
            )));
        }
        assert_eq!(rig.census().keys, rows);
        assert!(rig.census().negative_entries > 100);
        assert!(rig.store.budget().held(Purpose::NegativeEntries) <= MB / 2 / 32 && rig.used() <= MB / 2);
    }
}

#[test]
fn every_change_to_a_key_voids_its_load() {
    let changes: [fn(&mut Locked, &Key, &Key); 7] = [
        |locked, key, _| _ = locked.remove(key),
        |locked, key, _| locked.put(key, b"new", None).unwrap(),
        |locked, key, _| locked.edit_text(key, 20 * KB, |_| {}).unwrap(),
        |locked, key, other| _ = locked.rename(key, other),
        |locked, key, other| _ = locked.rename(other, key),
        |locked, key, other| _ = locked.copy(other, key),
        |locked, key, _| drop(locked.flush(&[key.space()])),
    ];
    for change in changes {
        let mut rig = Rig::unlimited();
        rig.enter_source(0);
        rig.fill("row", 0..2, 1, None);
        let [key, other] = [b"row:0", b"row:1"].map(|name| rig.store.key(rig.space, name));
        let mut locked = rig.store.lock_all(rig.now);
        let load = Arc::new(Load(key.bytes().into()));
        locked.issue(&key, load.clone());
        change(&mut locked, &key, &other);
        assert!(!locked.fill(&key, &*load, ROW));
        assert_ne!(locked.peek(&key).and_then(|entry| entry.text()).map(|text| text.len()), Some(KB));
    }
}

#[test]
fn a_stale_copy_lasts_for_the_grace_unless_it_is_provisional() {
    let mut rig = Rig::unlimited();
    rig.enter_source(500);
    for (name, provisional) in [("settled", false), ("provisional", true)] {
        rig.load(name, Fill::Value { kind: None, text: b"row", deadline: Some(rig.now + 100), provisional });
    }
    rig.with("provisional", |locked, key| {
        assert_eq!((locked.set_deadline(key, None), locked.rename(key, key)), (Ok(true), Ok(true)));
    });
    let is_stale = |rig: &Rig, name| rig.with(name, |locked, key| locked.stale(key, false).is_some());
    rig.now += 600;
    rig.maintain();
    assert!(is_stale(&rig, "settled") && !is_stale(&rig, "provisional"));
    assert_eq!((rig.census().keys, rig.census().stale), (0, 1));
    rig.now += 1;
    rig.maintain();
    assert_eq!(rig.used(), 0);
}

#[test]
fn a_row_too_large_to_store_still_ends_the_old_value() {
    let mut rig = Rig::limited(Policy::NoEviction, 128 * KB);
    rig.enter_source(HOUR);
    rig.load("row", ROW);
    rig.load("row", Fill::Value { kind: None, text: &vec![0; MB], deadline: None, provisional: false });
    assert_eq!(rig.used(), 0);
}
