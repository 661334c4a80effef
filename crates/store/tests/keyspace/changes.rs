//! What each way of changing a source's key does to its ticket and its stamp, and what the observer hears.

use std::sync::{Arc, Mutex};

use tidewall_store::Change::{Created, Evicted, Expired, Removed, Written};
use tidewall_store::{Change, Fill, Key, Locked, Observer, SpaceId};

use crate::rig::{HOUR, KB, Load, Rig};

#[derive(Default)]
struct Heard(Mutex<Vec<Change>>);

impl Observer for Heard {
    fn key_changed(&self, _: SpaceId, key: &[u8], change: Change) {
        if key == b"row" {
            self.0.lock().unwrap().push(change);
        }
    }

    fn space_changed(&self, _: SpaceId) {}
}

#[derive(Debug, PartialEq)]
struct Effect {
    has_ticket: bool,
    has_same_stamp: bool,
    heard: Vec<Change>,
}

fn invalidated(heard: &[Change]) -> Effect {
    Effect { has_ticket: false, has_same_stamp: false, heard: heard.to_vec() }
}

fn still_valid(heard: &[Change]) -> Effect {
    Effect { has_ticket: true, has_same_stamp: true, heard: heard.to_vec() }
}

/// The effect of `change` on "row", which has a value of `len` bytes for an hour, and a load under way.
fn effect(len: Option<usize>, change: impl FnOnce(&mut Rig)) -> Effect {
    let mut rig = Rig::unlimited();
    rig.enter_source(0);
    if let Some(len) = len {
        rig.put("row", len, Some(HOUR)).unwrap();
    }
    let heard = Arc::<Heard>::default();
    rig.store.set_observer(heard.clone());
    let _interest = rig.store.interest();
    let key = rig.store.key(rig.space, b"row");
    let stamp = rig.store.stamp(&key);
    rig.with("row", |locked, key| locked.issue(key, Arc::new(Load("row".into()))));
    change(&mut rig);
    Effect {
        has_ticket: rig.with("row", |locked, key| locked.ticket(key).is_some()),
        has_same_stamp: rig.store.stamp(&key) == stamp,
        heard: heard.0.lock().unwrap().clone(),
    }
}

/// `change` is given "row" and another key that has a value.
fn effect_with_other(len: usize, change: impl FnOnce(&mut Locked, &Key, &Key)) -> Effect {
    effect(Some(len), |rig| {
        rig.put("other", len, None).unwrap();
        let keys @ [row, other] = ["row", "other"].map(|name| rig.store.key(rig.space, name.as_bytes()));
        change(&mut rig.store.lock(&keys, rig.now), &row, &other);
    })
}

#[test]
fn every_write_and_deletion_invalidates() {
    for len in [10, 20 * KB] {
        let written = invalidated(&[Written]);
        let removed = invalidated(&[Removed]);
        assert_eq!(effect(None, |rig| rig.put("row", len, None).unwrap()), invalidated(&[Created]));
        assert_eq!(effect(Some(len), |rig| rig.put("row", len, None).unwrap()), written);
        assert_eq!(effect_with_other(len, |locked, row, _| _ = locked.edit_text(row, 1, |_| ())), written);
        assert_eq!(effect_with_other(len, |locked, row, other| _ = locked.copy(other, row)), written);
        assert_eq!(effect_with_other(len, |locked, row, other| _ = locked.rename(other, row)), written);
        assert_eq!(effect_with_other(len, |locked, row, other| _ = locked.rename(row, other)), removed);
        assert_eq!(effect(Some(len), |rig| _ = rig.remove("row")), removed);
        assert_eq!(effect(None, |rig| _ = rig.remove("row")), removed);
    }
}

#[test]
fn deadlines_expiry_and_eviction_leave_a_load_valid() {
    for deadline in [None, Some(u64::MAX)] {
        let set_deadline = effect_with_other(10, |locked, row, _| _ = locked.set_deadline(row, deadline));
        assert_eq!(set_deadline, still_valid(&[Written]));
    }
    let expired_on_read = effect(Some(10), |rig| {
        rig.now += 2 * HOUR;
        assert!(!rig.has("row"));
    });
    assert_eq!(expired_on_read, still_valid(&[Expired]));
    let swept = effect(Some(10), |rig| {
        rig.now += 2 * HOUR;
        rig.maintain();
    });
    assert_eq!(swept, still_valid(&[Expired]));
    let evicted = effect(Some(20 * KB), |rig| {
        rig.tune(|tuning| tuning.limit = Some(KB));
        rig.maintain();
    });
    assert_eq!(evicted, still_valid(&[Evicted]));
}

#[test]
fn a_load_keeps_the_stamp_and_is_heard_only_if_it_replaces_a_value() {
    let loaded = |heard: &[Change]| Effect { has_ticket: false, ..still_valid(heard) };
    let value = Fill::Value { text: b"new", kind: None, deadline: None, provisional: false };
    let null = Fill::Null { deadline: None };
    assert_eq!(effect(None, |rig| rig.load("row", value)), loaded(&[]));
    assert_eq!(effect(None, |rig| rig.load("row", null)), loaded(&[]));
    assert_eq!(effect(Some(10), |rig| rig.load("row", value)), loaded(&[Written]));
    assert_eq!(effect(Some(10), |rig| rig.load("row", null)), loaded(&[Removed]));
}
