//! The miss-ratio curve against real stores of other sizes, and the causes of misses.

use fastrand::Rng;
use tidewall_store::sizing::{Attribution, MissCause, PRESENT, SCALES, Simulated};
use tidewall_store::{Cost, Fill, Policy, Purpose};

use crate::rig::{HOUR, KB, MB, Rig};

const LIMIT: usize = 6 * MB;
const LARGEST: usize = SCALES.len() - 1;

#[derive(Clone, Copy)]
enum Step {
    Read(u64),
    Delete(u64),
}

struct Outcome {
    misses: f32,
    curve: [f32; SCALES.len()],
    simulated: Simulated,
}

/// Stores each key that misses, as an application would. There are ten steps in a millisecond.
fn replay(policy: Policy, limit: usize, ttl: Option<u64>, steps: &[Step]) -> Outcome {
    let mut rig = Rig::limited(policy, limit);
    let before = rig.store.simulate(rig.now).unwrap();
    let mut misses = 0.0;
    for (index, step) in steps.iter().enumerate() {
        rig.now += u64::from(index % 10 == 0);
        match *step {
            Step::Delete(number) => drop(rig.remove(&number.to_string())),
            Step::Read(number) => {
                let name = number.to_string();
                if rig.with(&name, |locked, key| locked.read(key).is_none()) {
                    misses += 1.0;
                    rig.put(&name, 2 * KB, ttl).unwrap();
                }
            }
        }
    }
    let simulated = before.followed_by(rig.store.simulate(rig.now).unwrap());
    assert!(rig.store.budget().held(Purpose::Doctor) <= limit / 24);
    Outcome { misses, curve: simulated.predict(misses, rig.stats().evicted as f32), simulated }
}

/// A key's chance falls with its number, as in Zipf's law.
fn popular(rng: &mut Rng) -> u64 {
    20_000_f64.powf(rng.f64().sqrt()) as u64
}

fn steps(count: usize, mut step: impl FnMut(&mut Rng, u64) -> Step) -> Vec<Step> {
    let mut rng = Rng::with_seed(7);
    (0..count as u64).map(|index| step(&mut rng, index)).collect()
}

#[track_caller]
fn assert_predicts(policy: Policy, ttl: Option<u64>, steps: &[Step]) {
    let outcome = replay(policy, LIMIT, ttl, steps);
    assert!(outcome.simulated.rate < 0.2);
    for (index, limit) in [(PRESENT - 1, LIMIT / 2), (PRESENT + 1, 2 * LIMIT)] {
        let measured = replay(policy, limit, ttl, steps).misses;
        let predicted = outcome.curve[index];
        assert!((predicted / measured - 1.0).abs() < 0.1, "{predicted} for {measured} in {limit}");
        assert!((outcome.misses / measured - 1.0).abs() > 0.12, "a flat curve would pass in {limit}");
    }
}

#[test]
fn misses_at_half_and_twice_the_size_are_predicted_within_a_tenth() {
    let steps = steps(60_000, |rng, _| Step::Read(popular(rng)));
    assert_predicts(Policy::AllKeysAdaptive, None, &steps);
    assert_predicts(Policy::VolatileLru, Some(HOUR), &steps);
}

#[test]
fn a_few_keys_that_are_very_hot_and_keep_changing_do_not_bend_the_curve() {
    let steps = steps(120_000, |rng, _| match rng.u32(..20) {
        0 => Step::Delete(rng.u64(..4)),
        1..10 => Step::Read(rng.u64(..4)),
        _ => Step::Read(popular(rng)),
    });
    assert_predicts(Policy::AllKeysAdaptive, None, &steps);
}

#[test]
fn no_size_ends_the_misses_of_expiry_invalidation_or_a_scan() {
    let even = steps(40_000, |rng, _| Step::Read(rng.u64(..8000)));
    let changing = steps(40_000, |_, index| match index % 2 {
        0 => Step::Read(index / 2 % 8000),
        _ => Step::Delete((index / 2 + 4000) % 8000),
    });
    let scan = steps(30_000, |_, index| Step::Read(index));
    for (ttl, steps) in [(Some(200), &even), (None, &changing), (None, &scan)] {
        let outcome = replay(Policy::AllKeysLru, LIMIT, ttl, steps);
        assert!(outcome.curve[LARGEST] > 0.95 * outcome.misses, "{:?}", outcome.curve);
    }
    let outcome = replay(Policy::AllKeysLru, LIMIT, None, &even);
    assert!(outcome.curve[LARGEST] < 0.4 * outcome.misses, "{:?}", outcome.curve);
    assert!((15 * MB..20 * MB).contains(&outcome.simulated.working_set.unwrap()));
}

#[test]
fn nothing_is_sampled_that_could_not_be_evicted() {
    let mut rig = Rig::unlimited();
    rig.tune(|tuning| tuning.policy = Policy::AllKeysLru);
    assert_eq!(rig.store.simulate(rig.now), None);
    rig.tune(|tuning| tuning.limit = Some(LIMIT));
    assert!(rig.store.simulate(rig.now).is_some());
    rig.fill("key", 0..1000, 10, None);
    assert!(rig.store.budget().held(Purpose::Doctor) > 0);
    rig.tune(|tuning| tuning.policy = Policy::NoEviction);
    assert_eq!(rig.store.simulate(rig.now), None);
    rig.fill("key", 0..1000, 10, None);
    assert_eq!(rig.store.budget().held(Purpose::Doctor), 0);
}

#[test]
fn the_rate_falls_under_a_burst_of_reads_and_rises_after_it() {
    let mut rig = Rig::unlimited();
    rig.enter_source(0);
    rig.store.simulate(rig.now);
    rig.fill("key", 0..100, 10, None);
    for number in 0..100_000 {
        rig.with(&format!("key:{}", number % 100), |locked, key| assert!(locked.read(key).is_some()));
    }
    let mut rate_later = || {
        rig.now += 30_000;
        rig.store.simulate(rig.now).unwrap().rate
    };
    assert!(rate_later() < 0.2);
    assert_eq!((0..8).map(|_| rate_later()).last(), Some(1.0));
}

fn load(rig: &Rig, name: &str, ttl: u64) {
    let deadline = Some(rig.now + ttl);
    rig.load(name, Fill::Value { text: &[0; 2 * KB], kind: None, deadline, provisional: false });
}

fn explain(rig: &Rig, name: &str) -> Attribution {
    rig.with(name, |locked, key| locked.explain_miss(key))
}

#[test]
fn each_way_of_leaving_is_told_apart() {
    use Attribution::{Noted, Sampled};
    let mut rig = Rig::limited(Policy::AllKeysLru, 4 * MB);
    rig.enter_source(0);
    rig.store.simulate(rig.now);
    for (name, ttl) in [
        ("evicted", HOUR),
        ("evicted, due", 5000),
        ("evicted, deleted", HOUR),
        ("deleted", HOUR),
        ("due", 10),
    ] {
        load(&rig, name, ttl);
    }
    rig.load("absent", Fill::Null { deadline: Some(rig.now + 10) });
    rig.remove("deleted");
    rig.remove("new");
    rig.now += 100;
    let clients_space = rig.store.database(0).unwrap();
    let source = std::mem::replace(&mut rig.space, clients_space);
    rig.fill("filler", 0..300, 60 * KB, None);
    rig.space = source;
    rig.remove("evicted, deleted");
    rig.now += 5000;
    assert!(!rig.has("evicted"));
    for (name, attribution) in [
        ("new", Sampled(MissCause::FirstRead)),
        ("evicted", Sampled(MissCause::Evicted)),
        ("evicted, due", Sampled(MissCause::Expired)),
        ("evicted, deleted", Sampled(MissCause::Invalidated)),
        ("deleted", Noted(MissCause::Invalidated)),
        ("due", Noted(MissCause::Expired)),
        ("absent", Noted(MissCause::Expired)),
    ] {
        assert_eq!(explain(&rig, name), attribution, "{name}");
    }

    load(&rig, "due", HOUR);
    drop(rig.store.lock_all(rig.now).flush(&[source]));
    assert_eq!(explain(&rig, "due"), Sampled(MissCause::Invalidated));
}

#[test]
fn a_hot_key_outside_the_sample_has_its_own_cause() {
    let mut rig = Rig::limited(Policy::NoEviction, 4 * MB);
    rig.enter_source(0);
    rig.store.simulate(rig.now);
    (0..10_000).for_each(|number| load(&rig, &number.to_string(), HOUR));
    let mut names = (0..100).map(|number| format!("hot:{number}"));
    let name = names.find(|name| explain(&rig, name) == Attribution::Unknown).unwrap();
    load(&rig, &name, HOUR);
    rig.remove(&name);
    assert_eq!(explain(&rig, &name), Attribution::Noted(MissCause::Invalidated));
}

#[test]
fn the_curve_knows_that_a_slow_source_keeps_the_room_of_a_busier_one() {
    let misses_in = |limit: usize| {
        let mut rig = Rig::limited(Policy::AllKeysLru, limit);
        let sources = [1.0, 0.001].map(|seconds| {
            rig.enter_source(0);
            (rig.space, Cost { seconds, slowness: 0 })
        });
        let before = rig.store.simulate(rig.now).unwrap();
        let mut rng = Rng::with_seed(7);
        let mut misses = 0.0;
        for _ in 0..60_000 {
            let (space, cost) = sources[usize::from(rng.u32(..5) > 0)];
            let name = rng.u32(..if cost.seconds == 1.0 { 5000 } else { 1000 }).to_string();
            rig.space = space;
            rig.now += 1;
            if rig.with(&name, |locked, key| locked.read(key).is_none()) {
                misses += 1.0;
                explain(&rig, &name);
                load(&rig, &name, HOUR);
                rig.with(&name, |locked, key| locked.set_cost(key, cost));
            }
        }
        let simulated = before.followed_by(rig.store.simulate(rig.now).unwrap());
        simulated.predict(misses, rig.stats().evicted as f32)
    };
    let curve = misses_in(LIMIT);
    for (index, limit) in [(PRESENT - 1, LIMIT / 2), (PRESENT + 1, 2 * LIMIT)] {
        let measured = misses_in(limit)[PRESENT];
        assert!((curve[index] / measured - 1.0).abs() < 0.1, "{curve:?} for {measured} in {limit}");
    }
}
