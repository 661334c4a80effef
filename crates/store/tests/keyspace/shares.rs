//! How much sources may take from clients' keys, and from a machine with no limit.

use tidewall_store::{Fill, Policy, Purpose, Store, StoreOptions};

use crate::rig::{HOUR, KB, MB, Rig, names};

fn load_rows(rig: &mut Rig, count: usize) {
    for name in names("row", 0..count) {
        rig.now += 1;
        let deadline = Some(rig.now + HOUR);
        rig.load(&name, Fill::Value { text: &[b'v'; KB], kind: None, deadline, provisional: false });
    }
}

#[test]
fn under_a_volatile_policy_rows_go_before_locks() {
    for policy in [Policy::VolatileLru, Policy::VolatileLfu, Policy::VolatileRandom, Policy::VolatileTtl] {
        let mut rig = Rig::sharded(policy, 4 * MB);
        rig.fill("lock", 0..100, 10, Some(HOUR / 2));
        let database = rig.enter_source(0);
        load_rows(&mut rig, 10_000);
        drop(rig.store.reserve(Purpose::Pending, MB, rig.now).unwrap());
        rig.space = database;
        rig.fill("session", 0..1000, KB, Some(HOUR));
        assert_eq!(rig.kept("lock", 0..100), 1.0, "{policy:?}");
    }
}

#[test]
fn loads_take_a_quarter_from_clients_keys_and_no_more() {
    let mut rig = Rig::limited(Policy::VolatileLru, 4 * MB);
    rig.fill("session", 0..5000, KB, Some(HOUR));
    rig.enter_source(0);
    load_rows(&mut rig, 10_000);
    assert!(rig.store.budget().held(Purpose::Loaded).abs_diff(MB) <= 128 * KB);
}

#[test]
fn with_no_limit_sources_keep_within_half_of_the_machine() {
    let mut rig = Rig::unlimited();
    let mut options = StoreOptions::default();
    options.allowed_memory = Some(8 * MB);
    rig.store = Store::new(&options);
    rig.fill("cart", 0..100, 10, Some(HOUR));
    let database = rig.enter_source(0);
    load_rows(&mut rig, 10_000);
    rig.maintain();
    assert!(rig.store.budget().held(Purpose::Loaded) <= 4 * MB);
    assert!(rig.stats().evicted > 0);
    rig.space = database;
    rig.fill("own", 0..10_000, KB, None);
    rig.maintain();
    assert_eq!((rig.kept("cart", 0..100), rig.kept("own", 0..10_000)), (1.0, 1.0));
    assert!(rig.store.budget().held(Purpose::Loaded) <= MB / 2);
}

#[test]
fn a_stamp_changes_with_invalidations_and_not_with_loads() {
    let mut rig = Rig::unlimited();
    rig.enter_source(0);
    let stamp = |rig: &Rig| rig.store.stamp(&rig.store.key(rig.space, b"row:0"));
    let first = stamp(&rig);
    load_rows(&mut rig, 1);
    rig.load("row:0", Fill::Null { deadline: None });
    assert_eq!(stamp(&rig), first);
    let changes: [fn(&Rig); 3] = [
        |rig| _ = rig.remove("row:0"),
        |rig| rig.put("row:0", 1, None).unwrap(),
        |rig| drop(rig.store.lock_all(rig.now).flush(&[rig.space])),
    ];
    for change in changes {
        let before = stamp(&rig);
        change(&rig);
        assert_ne!(stamp(&rig), before);
    }
}
