//! Debug builds panic when a rule of locking is broken, even where this run would not have deadlocked.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tidewall_store::{Change, Entry, Locked, Observer, Placement, Purpose, Recorder, SpaceId, Store};

use crate::rig::Rig;

#[track_caller]
fn assert_panics(expected: &str, act: impl FnOnce()) {
    let panic = catch_unwind(AssertUnwindSafe(act)).expect_err(expected);
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    assert_eq!(text, Some(expected));
}

#[test]
fn methods_that_lock_are_not_called_with_a_shard_held() {
    let mut rig = Rig::unlimited();
    rig.enter_source(0);
    let store = &rig.store;
    let now = rig.now;
    let check = |method: &str, call: &dyn Fn()| {
        let expected = format!("`{method}` was called with a shard held");
        rig.with("held", |_, _| assert_panics(&expected, call));
        call();
    };
    check("lock", &|| drop(store.lock(&[store.key(rig.space, b"other")], now)));
    check("lock", &|| drop(store.lock_all(now)));
    check("exclusively", &|| drop(store.exclusively()));
    check("overdraft", &|| drop(store.overdraft(now)));
    check("reserve", &|| drop(store.reserve(Purpose::Clients, 1, now)));
    check("tune", &|| store.tune(store.tuning()));
    check("trim", &|| _ = store.trim(now));
    check("maintain", &|| _ = store.maintain(|| now));
    check("lock_shard", &|| store.sample_expiring(1, |_| ()));
    check("add_space", &|| _ = store.add_source(0, Duration::ZERO));
    check("remove_space", &|| drop(store.remove_space(rig.space)));
}

#[test]
fn work_on_whole_spaces_needs_every_shard() {
    let mut rig = Rig::unlimited();
    let database = rig.enter_source(0);
    let source = rig.space;
    let check = |work: &dyn Fn(&mut Locked)| {
        rig.with("held", |locked, _| assert_panics("work on whole spaces needs `lock_all`", || work(locked)));
    };
    check(&|locked| _ = locked.census(&[database]));
    check(&|locked| _ = locked.stats());
    check(&|locked| locked.reset_stats());
    check(&|locked| _ = locked.entries(&[database]).count());
    check(&|locked| _ = locked.scan(&[database], 0, 1, |_| ()));
    check(&|locked| _ = locked.random_entry(&[database], false));
    check(&|locked| drop(locked.flush(&[database])));
    check(&|locked| locked.swap(database, database));
    check(&|locked| locked.swap_values(source, source));
}

#[test]
fn only_the_owner_passes_for_it() {
    let store = Rig::unlimited().store;
    let check = || assert_panics("this thread does not own the store", || store.debug_assert_owned());
    check();
    let _owner = store.exclusively();
    store.debug_assert_owned();
    std::thread::scope(|scope| _ = scope.spawn(check));
}

/// It only prefetches, which is allowed under a shard's lock elsewhere.
struct UsesStore(Weak<Store>);

impl UsesStore {
    fn use_store(&self) {
        let store = self.0.upgrade().unwrap();
        store.prefetch(&[store.key(store.database(0).unwrap(), b"any")]);
    }
}

impl Observer for UsesStore {
    fn key_changed(&self, _: SpaceId, _: &[u8], _: Change) {
        self.use_store();
    }

    fn space_changed(&self, _: SpaceId) {
        self.use_store();
    }
}

impl Recorder for UsesStore {
    fn record(&self, _: Placement, _: Entry) {
        self.use_store();
    }
}

#[test]
fn the_observer_and_the_recorder_do_not_use_the_store() {
    const MESSAGE: &str = "the observer or the recorder used the store";
    let rig = Rig::unlimited();
    rig.put("key", 1, None).unwrap();
    let store = Arc::new(rig.store);
    let callback = Arc::new(UsesStore(Arc::downgrade(&store)));
    let mut snapshot = store.snapshot(callback.clone(), rig.now).unwrap();
    assert_panics(MESSAGE, || while snapshot.advance() {});
    drop(snapshot);

    store.set_observer(callback);
    let _interest = store.interest();
    let key = store.key(rig.space, b"key");
    assert_panics(MESSAGE, || _ = store.lock(&[key], rig.now).remove(&key));
    assert_panics(MESSAGE, || drop(store.lock_all(rig.now).flush(&[rig.space])));
}
