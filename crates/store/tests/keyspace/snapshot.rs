//! A snapshot holds the entries of its instant, each once, whatever is done meanwhile.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tidewall_store::{Entry, Placement, Policy, Purpose, Recorder, Store};

use crate::rig::{MB, Rig, names};

/// The database, whether it is a source's, and the key, text and deadline.
type Line = (usize, bool, Vec<u8>, Vec<u8>, Option<u64>);

#[derive(Default)]
struct Lines(Mutex<Vec<Line>>);

fn line(placement: Placement, entry: Entry) -> Line {
    (placement.db, placement.is_loaded, entry.key().into(), entry.text().unwrap().into(), entry.deadline())
}

impl Recorder for Lines {
    fn record(&self, placement: Placement, entry: Entry) {
        self.0.lock().unwrap().push(line(placement, entry));
    }
}

fn contents(store: &Store, now: u64) -> Vec<Line> {
    let locked = store.lock_all(now);
    let mut lines = Vec::new();
    for db in 0..2 {
        for (at, space) in store.spaces_of(db).into_iter().enumerate() {
            lines.extend(
                locked.entries(&[space]).map(|entry| line(Placement { db, is_loaded: at > 0 }, entry)),
            );
        }
    }
    lines.sort();
    lines
}

/// Makes one change to one of `keys` keys. Out of ten, `removing` are removals.
fn change(store: &Store, (keys, removing): (usize, u8), rng: &mut Rng, now: u64) {
    let spaces = [store.spaces_of(0), store.spaces_of(1)].concat();
    let names = [(); 2].map(|()| rng.usize(..keys).to_string());
    let [key, other] =
        names.each_ref().map(|name| store.key(spaces[rng.usize(..spaces.len())], name.as_bytes()));
    let mut locked = store.lock(&[key, other], now);
    let deadline = rng.bool().then(|| now + rng.u64(..400));
    let len = if rng.u8(..) == 0 { 20_000 } else { rng.usize(1..600) };
    let _may_not_fit = match rng.u8(..10) {
        _ if rng.u8(..10) < removing => Ok(locked.remove(&key)),
        0 => locked.set_deadline(&key, deadline),
        1 => locked.rename(&key, &other),
        2 => locked.edit_text(&key, len, |text| text[0] = rng.u8(..)).map(|()| true),
        _ => locked.put(&key, &vec![rng.u8(..); len], deadline).map(|()| true),
    };
}

#[test]
fn it_holds_its_instant_through_writes_expiry_eviction_flushes_and_swaps() {
    for seed in 0..24 {
        let rng = &mut Rng::with_seed(seed);
        let rig = Rig::seeded(seed, Some(8 * MB).filter(|_| seed % 2 == 0));
        rig.tune(|tuning| {
            (tuning.policy, tuning.limit) = (Policy::AllKeysLru, (seed % 4 == 0).then_some(MB))
        });
        let store = Arc::new(rig.store);
        let mut now = rig.now;
        store.add_source(1, Duration::ZERO).unwrap();
        (0..4000).for_each(|_| change(&store, (1000, 0), rng, now));
        now += 100;

        let expected = contents(&store, now);
        let lines = Arc::<Lines>::default();
        let mut snapshot = store.snapshot(lines.clone(), now).unwrap();
        // The index stays as it is, grows, or shrinks.
        let traffic = [(1000, 1), (100_000, 0), (1000, 10)][seed as usize % 3];
        for step in 0.. {
            (0..if step == 0 { 4000 } else { 50 }).for_each(|_| change(&store, traffic, rng, now));
            let databases = [0, 1].map(|db| store.database(db).unwrap());
            match rng.u8(..30) {
                0 => drop(store.lock_all(now).flush(&store.spaces_of(rng.usize(..2)))),
                1..4 => store.lock_all(now).swap(databases[0], databases[1]),
                _ => _ = store.maintain(|| now),
            }
            now += 20;
            if !snapshot.advance() {
                break;
            }
        }
        let mut recorded = std::mem::take(&mut *lines.0.lock().unwrap());
        recorded.sort();
        assert!(recorded == expected, "seed {seed}: {} entries, not {}", recorded.len(), expected.len());
        assert_eq!(store.budget().held(Purpose::Pending), 0);
        store.validate();
    }
}

#[test]
fn one_runs_at_a_time_and_giving_it_up_frees_what_it_held() {
    let mut rig = Rig::unlimited();
    rig.fill("key", 0..2000, 100, None);
    let store = Arc::new(rig.store);
    let lines = Arc::<Lines>::default();
    let snapshot = store.snapshot(lines.clone(), rig.now);
    assert!(snapshot.is_some() && store.snapshot(lines.clone(), rig.now).is_none());
    drop(store.lock_all(rig.now).flush(&[rig.space]));
    assert!(store.budget().used() > 200_000);
    drop(snapshot);
    assert_eq!((store.budget().used(), Arc::strong_count(&lines)), (0, 1));
    assert!(store.snapshot(lines, rig.now).is_some());
}

#[test]
fn it_holds_the_victims_whose_slots_new_keys_took() {
    let mut rig = Rig::limited(Policy::AllKeysLru, MB / 4);
    rig.fill("old", 1000..2000, 500, None);
    let store = Arc::new(rig.store);
    let expected = contents(&store, rig.now);
    let lines = Arc::<Lines>::default();
    let mut snapshot = store.snapshot(lines.clone(), rig.now).unwrap();
    for name in names("new", 1000..1300) {
        let key = store.key(rig.space, name.as_bytes());
        store.lock(&[key], rig.now + 1000).put(&key, &[b'n'; 500], None).unwrap();
    }
    while snapshot.advance() {}
    let mut recorded = std::mem::take(&mut *lines.0.lock().unwrap());
    recorded.sort();
    assert!(recorded == expected, "{} entries, not {}", recorded.len(), expected.len());
    store.validate();
}
