//! Sources' values are coded in the background, and nobody can tell but by the memory.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use tidewall_store::{
    Change, Compactor, Entry, Observer, Pace, Placement, Policy, Purpose, Recorder, SpaceId,
};

use crate::rig::{HOUR, KB, MB, Rig};

/// Enough for a dictionary to pay.
const ROWS: usize = 2500;

type Shape = fn(&mut Rng) -> Vec<u8>;

fn order(rng: &mut Rng) -> Vec<u8> {
    let status = ["paid", "shipped", "returned"][rng.usize(..3)];
    let (id, total) = (rng.u32(..), rng.u16(..));
    format!(
        r#"{{"order_id":{id},"status":"{status}","total_in_cents":{total},"currency":"EUR","shipping_method":"standard","gift_message":null,"coupon_code":null,"placed_from":"web"}}"#
    )
    .into()
}

fn notice(rng: &mut Rng) -> Vec<u8> {
    let number = rng.u32(..);
    format!("尊敬的用户，您的包裹{number}已经到达本市分拣中心，预计明天下午送达，请保持电话畅通，感谢您的耐心等待。").into()
}

fn noise(rng: &mut Rng) -> Vec<u8> {
    (0..200).map(|_| rng.u8(..)).collect()
}

/// Any length up to beyond a slot's, with the bytes that a codec is likeliest to mistake for padding.
fn awkward(rng: &mut Rng) -> Vec<u8> {
    let pieces: [&[u8]; 5] = [&[0; 19], &[0xff; 17], b"a\0", b"0123456789abcdef", &[rng.u8(..)]];
    let len = match rng.u8(..100) {
        0 => rng.usize(16 * KB - 60..16 * KB + 10),
        1..30 => rng.usize(..40),
        _ => rng.usize(..400),
    };
    std::iter::repeat_with(|| pieces[rng.usize(..pieces.len())]).flatten().copied().take(len).collect()
}

/// A source, its compactor, and what it should hold.
struct Source {
    rig: Rig,
    compactor: Compactor,
    rng: Rng,
    model: HashMap<String, Vec<u8>>,
    ttl: Option<u64>,
}

impl Source {
    fn new(mut rig: Rig, seed: u64) -> Self {
        rig.enter_source(HOUR);
        let compactor = Compactor::default();
        Self { rig, compactor, rng: Rng::with_seed(seed), model: HashMap::new(), ttl: Some(HOUR) }
    }

    fn of(shape: Shape) -> Self {
        let mut source = Self::new(Rig::unlimited(), 1);
        source.fill(ROWS, shape);
        source
    }

    fn put(&mut self, id: usize, shape: Shape) {
        let name = format!("row:{id}");
        let value = shape(&mut self.rng);
        let deadline = self.ttl.map(|ttl| self.rig.now + ttl);
        self.rig.with(&name, |locked, key| locked.put(key, &value, deadline)).unwrap();
        self.model.insert(name, value);
    }

    fn fill(&mut self, rows: usize, shape: Shape) {
        (0..rows).for_each(|id| self.put(id, shape));
    }

    fn round(&mut self) -> Pace {
        self.compactor.run(&self.rig.store, || self.rig.now)
    }

    fn compact(&mut self) {
        assert!((0..1000).any(|_| self.round() == Pace::Idle), "the compactor never rests");
        self.rig.store.validate();
    }

    fn held(&self, purpose: Purpose) -> usize {
        self.rig.store.budget().held(purpose)
    }

    /// Checks every value that is resident, fresh or stale. Gives their number, and how many are coded.
    fn check(&self) -> (usize, usize) {
        let (mut resident, mut coded) = (0, 0);
        for (name, value) in &self.model {
            self.rig.with(name, |locked, key| {
                let entry =
                    if locked.peek(key).is_some() { locked.peek(key) } else { locked.stale(key, false) };
                let Some(contents) = entry.and_then(|entry| entry.text_contents()) else { return };
                let mut appended = b"$".to_vec();
                contents.append_to(&mut appended);
                assert_eq!((contents.len(), &appended[1..], appended[0]), (value.len(), &value[..], b'$'));
                assert!(*contents.read() == value[..] && contents.with(|lent| lent == value), "{name}");
                resident += 1;
                coded += usize::from(contents.plain().is_none());
            });
        }
        (resident, coded)
    }
}

#[test]
fn rows_of_any_script_take_under_half_the_memory() {
    for shape in [order, notice] {
        let mut source = Source::of(shape);
        let before = source.held(Purpose::Loaded);
        source.compact();
        assert_eq!(source.check(), (ROWS, ROWS));
        assert!(source.held(Purpose::Loaded) < before / 2);
        assert!(source.held(Purpose::Dictionaries) > 0);
    }
}

#[test]
fn nothing_is_spent_on_noise_on_small_sources_or_on_clients_keys() {
    let mut small = Source::new(Rig::unlimited(), 1);
    small.fill(500, order);
    let mut of_clients = Source::new(Rig::unlimited(), 1);
    of_clients.rig.space = of_clients.rig.store.add_leased(0, Duration::ZERO).unwrap();
    of_clients.fill(ROWS, order);
    for mut source in [Source::of(noise), small, of_clients] {
        let before = source.rig.used();
        source.compact();
        assert_eq!((source.rig.used(), source.check().1), (before, 0));
    }
}

#[test]
fn noise_among_rows_stays_plain_and_is_tried_once() {
    let mut source = Source::of(order);
    (ROWS..ROWS + 300).for_each(|id| source.put(id, noise));
    source.compact();
    assert_eq!(source.check(), (ROWS + 300, ROWS));
    assert_eq!(source.round(), Pace::Idle);
}

#[test]
fn a_small_source_at_rest_keeps_only_its_dictionary_and_an_empty_one_nothing() {
    let mut source = Source::of(order);
    let plain = source.rig.used();
    source.compact();
    source.rig.now += 3000;
    source.compact();
    assert!((1..80 * KB).contains(&source.held(Purpose::Dictionaries)));
    assert!(source.rig.used() < plain * 2 / 3);

    source.fill(2 * ROWS, order);
    source.compact();
    assert_eq!(source.check(), (2 * ROWS, 2 * ROWS));
    source.model.keys().for_each(|name| assert!(source.rig.remove(name)));
    source.compact();
    assert_eq!(source.rig.used(), 0);
}

#[test]
fn a_new_dictionary_replaces_the_old_when_the_data_changes() {
    let mut source = Source::of(order);
    source.compact();
    let one_dictionary = source.held(Purpose::Dictionaries);
    for shape in [notice, order, notice, order, notice] {
        source.rig.now += 1500;
        source.fill(ROWS, shape);
        source.compact();
        source.rig.now += 1000;
        source.compact();
        assert_eq!(source.check(), (ROWS, ROWS));
        assert_eq!(source.held(Purpose::Dictionaries), one_dictionary);
    }
}

#[test]
fn a_source_that_did_not_shrink_is_looked_at_again_once_it_has_changed() {
    let mut source = Source::of(noise);
    source.compact();
    source.rig.now += 5000;
    assert_eq!(source.round(), Pace::Idle);
    source.rig.now += 5000;
    source.fill(ROWS, order);
    source.compact();
    assert_eq!(source.check(), (ROWS, ROWS));
}

#[derive(Default)]
struct HasHeard(AtomicBool);

impl Observer for HasHeard {
    fn key_changed(&self, _: SpaceId, _: &[u8], _: Change) {
        self.0.store(true, Relaxed);
    }

    fn space_changed(&self, _: SpaceId) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn coding_changes_nothing_else_of_an_entry() {
    let mut source = Source::of(order);
    source.ttl = Some(10);
    source.fill(ROWS / 2, order);
    source.rig.now += 100;
    source.rig.maintain();
    let describe = |rig: &Rig, name: &str| {
        let describe = |entry: Entry| (entry.deadline(), entry.stored_at(), entry.usage());
        rig.with(name, |locked, key| {
            locked.peek(key).map(describe).or(locked.stale(key, false).map(describe))
        })
    };
    let state = |rig: &Rig| {
        let census = rig.census();
        (describe(rig, "row:0"), describe(rig, "row:2000"), census.keys, census.stale, rig.stats())
    };
    let before = state(&source.rig);
    let heard = Arc::<HasHeard>::default();
    assert!(source.rig.store.set_observer(heard.clone()));
    let _interest = source.rig.store.interest();
    source.compact();
    source.rig.maintain();
    assert_eq!(source.check(), (ROWS, ROWS));
    assert!(state(&source.rig) == before && !heard.0.load(Relaxed));
    source.rig.now += HOUR;
    source.rig.maintain();
    assert_eq!(source.check().0, ROWS / 2);
}

#[test]
fn values_stay_coded_when_a_reload_gives_them_deadlines() {
    let mut source = Source::new(Rig::unlimited(), 1);
    source.ttl = None;
    source.fill(ROWS, order);
    source.compact();
    let Rig { store, space, now } = &source.rig;
    store.lock_all(*now).cap_values(*space, |_| now + HOUR);
    store.validate();
    assert_eq!((source.check(), source.rig.census().expiring), ((ROWS, ROWS), ROWS));
}

#[derive(Default)]
struct Values(parking_lot::Mutex<HashMap<String, Vec<u8>>>);

impl Recorder for Values {
    fn record(&self, _: Placement, entry: Entry) {
        let name = String::from_utf8(entry.key().into()).unwrap();
        assert!(self.0.lock().insert(name, entry.text().unwrap().into()).is_none());
    }
}

#[test]
fn a_dictionary_outlives_its_source_in_a_snapshot_and_in_flushed_entries() {
    let Source { rig, mut compactor, model, .. } = Source::of(order);
    let store = Arc::new(rig.store);
    let mut run = || compactor.run(&store, || rig.now);
    run();
    let recorded = Arc::<Values>::default();
    let mut snapshot = store.snapshot(recorded.clone(), rig.now).unwrap();
    while run() != Pace::Idle {}
    while snapshot.advance() {}
    drop(snapshot);
    assert!(*recorded.0.lock() == model);

    let flushed = store.remove_space(rig.space);
    run();
    assert_eq!(flushed.values().count(), ROWS);
    assert!(
        flushed.values().all(|entry| *entry.text().unwrap() == model[str::from_utf8(entry.key()).unwrap()])
    );
    drop(flushed);
    assert_eq!(store.budget().used(), 0);
}

#[test]
fn twice_the_rows_fit_under_a_limit_that_is_never_passed() {
    let mut source = Source::new(Rig::limited(Policy::NoEviction, 4 * MB), 1);
    let long_order = |rng: &mut Rng| order(rng).repeat(8);
    source.fill(4000, long_order);
    let (plain, _) = source.check();
    assert!(plain < 4000);
    for id in 0..2 * plain {
        source.put(id, long_order);
        if id % 100 == 0 {
            source.round();
            assert!(source.rig.used() <= 4 * MB);
        }
    }
    assert!(source.check().0 >= plain * 19 / 10);
}

#[test]
fn values_are_right_whatever_happens_between_rounds() {
    let shapes = [order, awkward, notice, noise];
    for seed in 0..6 {
        let mut source = Source::new(Rig::seeded(seed, Some(4 * MB).filter(|_| seed % 2 == 0)), seed);
        let rng = &mut Rng::with_seed(seed);
        let aside = source.rig.store.add_aside(0, Duration::from_millis(HOUR)).unwrap();
        let mut most_coded = 0;
        source.fill(ROWS, shapes[seed as usize % 3]);
        for step in 0..12 {
            source.rig.now += rng.u64(..1500);
            source.ttl = rng.bool().then(|| rng.u64(..5000));
            let shape = shapes[rng.usize(..shapes.len())];
            (0..rng.usize(..ROWS / 2)).for_each(|_| source.put(rng.usize(..ROWS), shape));
            source.round();
            (0..50).for_each(|_| change_one(&mut source, rng));
            let Rig { store, space, now } = &source.rig;
            match rng.u8(..8) {
                0 if step > 5 => drop(store.lock_all(*now).flush(&[*space])),
                1 => {
                    store.lock_all(*now).swap_values(*space, aside);
                    source.compactor.run(store, || *now);
                    store.lock_all(*now).swap_values(*space, aside);
                }
                _ => _ = source.rig.maintain(),
            }
            source.rig.store.validate();
            most_coded = most_coded.max(source.check().1);
        }
        assert!(most_coded > ROWS / 5, "seed {seed}: {most_coded}");
    }
}

/// Does one of the things that move a value as it is.
fn change_one(source: &mut Source, rng: &mut Rng) {
    let Source { rig, model, .. } = source;
    let names = [(); 2].map(|()| format!("row:{}", rng.usize(..ROWS)));
    let [from, to] = names.each_ref().map(|name| rig.store.key(rig.space, name.as_bytes()));
    let mut locked = rig.store.lock(&[from, to], rig.now);
    if locked.peek(&from).is_none() {
        return;
    }
    let mut value = model[&names[0]].clone();
    let written = match rng.u8(..4) {
        0 => locked.copy(&from, &to).map(|_| &names[1]),
        1 => locked.rename(&from, &to).map(|_| &names[1]),
        2 => locked.set_deadline(&from, rng.bool().then_some(rig.now + HOUR)).map(|_| &names[0]),
        _ => {
            value.push(0);
            locked.edit_text(&from, value.len(), |_| ()).map(|()| &names[0])
        }
    };
    model.insert(written.unwrap().clone(), value);
}

#[test]
fn a_write_is_never_undone_by_a_batch_that_began_before_it() {
    let mut source = Source::of(order);
    source.round();
    let Source { rig, compactor, model, .. } = &mut source;
    let model = RefCell::new(model);
    let readings = Cell::new(0);
    // The compactor's second look at the clock comes after it has coded a batch, and before it locks the shard again.
    compactor.run(&rig.store, || {
        if readings.replace(readings.get() + 1) == 1 {
            for (name, value) in model.borrow_mut().iter_mut() {
                value.make_ascii_uppercase();
                rig.with(name, |locked, key| locked.put(key, value, Some(rig.now + HOUR))).unwrap();
            }
        }
        rig.now
    });
    assert!(readings.get() > 2);
    assert_eq!(source.check().0, ROWS);
}
