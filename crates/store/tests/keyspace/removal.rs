//! Removing a source's space, and giving its id to another.

use std::time::Duration;

use tidewall_store::{Fill, Policy};

use crate::rig::{HOUR, KB, MB, Rig};

#[test]
fn a_removed_space_takes_nothing_and_leaves_nothing_to_the_next_with_its_id() {
    let mut rig = Rig::unlimited();
    let database = rig.enter_source(HOUR);
    let retired = rig.space;
    let later = rig.store.add_source(0, Duration::ZERO).unwrap();
    rig.fill("row", 0..100, KB, Some(HOUR));
    rig.load("gone", Fill::Null { deadline: Some(rig.now + HOUR) });
    rig.read("row", 0..100);
    let key = rig.store.key(retired, b"row:0");
    let stamp = rig.store.stamp(&key);

    assert!(rig.store.remove_space(retired).memory() > 100 * KB);
    assert_eq!(rig.used(), 0);
    assert_eq!(rig.store.spaces_of(0), [database, later]);
    assert_eq!(rig.store.database_of(retired), None);
    assert_eq!(rig.stats().hits, 100, "the server's count of hits never falls");

    assert_eq!(rig.store.add_source(1, Duration::ZERO), Some(retired));
    assert_eq!(rig.store.database_of(retired), Some(1));
    assert_eq!(rig.census(), Default::default());
    assert_ne!(rig.store.stamp(&key), stamp);
    rig.store.validate();
}

#[test]
fn the_last_source_gives_back_the_allowance_for_negative_entries() {
    let mut rig = Rig::limited(Policy::NoEviction, 4 * MB);
    rig.enter_source(0);
    assert!(!rig.store.budget().has_room_for(4 * MB));
    drop(rig.store.remove_space(rig.space));
    assert!(rig.store.budget().has_room_for(4 * MB));
}

#[test]
fn eviction_spares_clients_keys_that_take_the_id_of_an_evictable_space() {
    let mut rig = Rig::limited(Policy::NoEviction, 2 * MB);
    rig.enter_source(0);
    let retired = rig.space;
    rig.fill("row", 0..30_000, 100, None);
    assert!(rig.stats().evicted > 0);
    drop(rig.store.remove_space(retired));

    // The candidates that eviction carried over now name these entries.
    assert_eq!(rig.store.add_leased(0, Duration::ZERO), Some(retired));
    rig.fill("own", 0..5000, 100, None);
    rig.enter_source(0);
    rig.fill("row", 0..30_000, 100, None);
    rig.space = retired;
    assert_eq!(rig.kept("own", 0..5000), 1.0);
    rig.store.validate();
}

#[test]
fn a_read_may_be_the_first_use_of_a_database() {
    let rig = Rig::unlimited();
    let key = rig.store.key(rig.store.database(3).unwrap(), b"any");
    assert!(rig.store.lock(&[key], rig.now).read(&key).is_none());
    assert_eq!(rig.stats().misses, 1);
}
