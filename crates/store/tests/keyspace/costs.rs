//! Sources' entries are weighed by the time that they take to load, and clients' keys hold their own.

use fastrand::Rng;
use tidewall_store::{Cost, Fill, Policy, SpaceId};

use crate::rig::{HOUR, KB, MB, Rig, names};

const WEIGHING: [Policy; 5] = [
    Policy::NoEviction,
    Policy::AllKeysAdaptive,
    Policy::AllKeysLru,
    Policy::AllKeysLfu,
    Policy::VolatileLru,
];
const SLOW: Cost = Cost { seconds: 1.0, slowness: 0 };
const FAST: Cost = Cost { seconds: 0.001, slowness: 0 };

fn add_source(rig: &mut Rig) -> SpaceId {
    rig.enter_source(0);
    rig.space
}

/// Loads the key if it misses. With no cost, a client stores it.
fn read_through(rig: &mut Rig, space: SpaceId, name: &str, cost: Option<Cost>) {
    rig.space = space;
    rig.now += 1;
    if rig.with(name, |locked, key| locked.read(key).is_some()) {
        return;
    }
    let Some(cost) = cost else { return rig.put(name, KB, None).unwrap() };
    let deadline = Some(rig.now + HOUR);
    rig.load(name, Fill::Value { text: &[b'v'; KB], kind: None, deadline, provisional: false });
    rig.with(name, |locked, key| locked.set_cost(key, cost));
}

/// Reads uniformly among 2,000 keys of each, and gives the share of the resident keys that each ends with.
fn shares_after_reads(rig: &mut Rig, sides: [(SpaceId, Option<Cost>); 2]) -> [f64; 2] {
    let mut rng = Rng::with_seed(1);
    for _ in 0..8000 {
        let (space, cost) = sides[rng.usize(..2)];
        read_through(rig, space, &format!("key:{}", rng.usize(..2000)), cost);
    }
    rig.store.validate();
    let keys = sides.map(|(space, _)| rig.store.lock_all(rig.now).census(&[space]).keys as f64);
    keys.map(|of_one| of_one / (keys[0] + keys[1]))
}

#[test]
fn a_slow_source_displaces_a_fast_one() {
    for policy in WEIGHING {
        let mut rig = Rig::limited(policy, MB);
        let sides = [FAST, SLOW].map(|cost| (add_source(&mut rig), Some(cost)));
        let [_, slow] = shares_after_reads(&mut rig, sides);
        assert!(slow > 0.9, "{policy:?}: {slow}");
    }
}

#[test]
fn sources_of_about_the_same_cost_share_alike() {
    for policy in WEIGHING {
        let mut rig = Rig::limited(policy, MB);
        let sides = [1.0, 1.3].map(|seconds| (add_source(&mut rig), Some(Cost { seconds, slowness: 0 })));
        let [first, _] = shares_after_reads(&mut rig, sides);
        assert!((0.4..0.6).contains(&first), "{policy:?}: {first}");
    }
}

#[test]
fn clients_keys_weigh_as_much_as_a_source_s_however_slow_or_fast() {
    for policy in [Policy::AllKeysAdaptive, Policy::AllKeysLru, Policy::AllKeysLfu] {
        for cost in [SLOW, FAST, Cost { slowness: 10, ..FAST }] {
            let mut rig = Rig::limited(policy, MB);
            let sides = [(rig.space, None), (add_source(&mut rig), Some(cost))];
            let [of_clients, _] = shares_after_reads(&mut rig, sides);
            assert!((0.3..0.8).contains(&of_clients), "{policy:?}, {cost:?}: {of_clients}");
        }
    }
}

#[test]
fn a_slow_key_keeps_its_weight_and_its_load_time_when_it_moves() {
    let mut rig = Rig::limited(Policy::AllKeysLru, MB);
    let source = add_source(&mut rig);
    for name in names("slow", 0..50) {
        read_through(&mut rig, source, &name, Some(Cost { slowness: 7, ..FAST }));
        rig.with(&name, |locked, key| {
            assert_eq!(locked.peek(key).unwrap().stored_at(), Some(rig.now));
            assert_eq!(locked.set_deadline(key, None), Ok(true));
        });
    }
    for name in names("fast", 0..3000) {
        read_through(&mut rig, source, &name, Some(FAST));
    }
    assert_eq!(rig.kept("slow", 0..50), 1.0);
}

#[test]
fn a_slow_source_that_nobody_reads_gives_way_in_the_end() {
    let mut rig = Rig::limited(Policy::NoEviction, MB / 4);
    let [slow, fast] = [(); 2].map(|()| add_source(&mut rig));
    for name in (0..20).flat_map(|_| names("old", 0..250)) {
        read_through(&mut rig, slow, &name, Some(SLOW));
    }
    for name in (0..400).flat_map(|_| names("new", 0..150)) {
        read_through(&mut rig, fast, &name, Some(FAST));
    }
    assert!(rig.kept("new", 0..150) > 0.9, "{}", rig.kept("new", 0..150));
}
