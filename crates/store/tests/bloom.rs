use std::num::NonZeroU32;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tidewall_store::bloom::{Added, Filter, FilterError, MAX_CAPACITY, MAX_LAYERS, Shape};

fn shape(error_rate: f64, capacity: u64, expansion: u32) -> Shape {
    Shape { error_rate, capacity, expansion: NonZeroU32::new(expansion) }
}

/// Adds consecutive numbers from `next` until no layer has room.
fn fill(filter: &mut Filter, next: &mut u64) {
    while filter.add(&next.to_le_bytes()) != Added::Full {
        *next += 1;
    }
}

fn measured_rate(filter: &Filter, probes: u64) -> f64 {
    (0..probes).filter(|probe| filter.contains(&(!probe).to_le_bytes())).count() as f64 / probes as f64
}

fn assert_full_filter_keeps_its_rate(rate: f64, capacity: u64, seed: u64) {
    let mut filter = Filter::with_seed(shape(rate, capacity, 0), seed).unwrap();
    fill(&mut filter, &mut 0);
    assert_eq!(filter.len(), capacity);
    let measured = measured_rate(&filter, (100.0 / rate) as u64);
    assert!(measured <= rate, "{measured} for {capacity} items at {rate}, seed {seed}");
}

#[test]
fn a_full_filter_keeps_its_rate_at_every_size() {
    for rate in [0.99, 0.3, 0.05, 0.01, 0.001] {
        for (seed, capacity) in (0..).zip([1, 2, 10, 33, 100, 500, 3000, 40_000]) {
            assert_full_filter_keeps_its_rate(rate, capacity, seed);
        }
    }
}

#[test]
fn a_full_filter_keeps_a_rate_that_needs_several_blocks() {
    assert_full_filter_keeps_its_rate(0.0001, 50_000, 0);
}

#[test]
fn small_filters_keep_their_rate_whatever_the_seed() {
    for seed in 0..100 {
        assert_full_filter_keeps_its_rate(0.01, 20 + 3 * seed, seed);
    }
}

#[test]
fn a_scaling_filter_keeps_its_rate_over_all_layers() {
    for (expansion, layers) in [(1, 30), (2, 8)] {
        let mut filter = Filter::new(shape(0.01, 200, expansion)).unwrap();
        let mut next = 0;
        fill(&mut filter, &mut next);
        while filter.layers() < layers {
            filter.grow().unwrap();
            fill(&mut filter, &mut next);
        }
        assert!(measured_rate(&filter, 20_000) <= 0.01);
    }
}

#[test]
fn a_large_filter_is_nearly_as_small_as_a_classic_one() {
    for rate in [0.01, 0.001, 0.0001, 1e-9_f64] {
        let classic_bits = 1e7 * -rate.log2() / std::f64::consts::LN_2;
        let bits = 8.0 * shape(rate, 10_000_000, 0).memory().unwrap() as f64;
        assert!((1.0..=1.25).contains(&(bits / classic_bits)), "{} times at {rate}", bits / classic_bits);
    }
}

#[test]
fn absurd_shapes_are_refused() {
    let rates = [0.0, 1.0, -0.1, 1e-21, f64::NAN, f64::INFINITY];
    let cases = rates.map(|rate| (shape(rate, 100, 2), FilterError::ErrorRate)).into_iter().chain([
        (shape(0.01, 0, 2), FilterError::Capacity),
        (shape(0.01, u64::MAX, 2), FilterError::Capacity),
        (shape(0.01, 100, u32::MAX), FilterError::Expansion),
        (shape(1e-9, MAX_CAPACITY, 0), FilterError::TooLarge),
    ]);
    for (shape, error) in cases {
        assert_eq!((shape.memory(), Filter::new(shape)), (Err(error), Err(error)), "{shape:?}");
    }
}

#[test]
fn growth_stops_at_each_limit_and_changes_nothing() {
    for (shape, layers, error) in [
        (shape(0.01, 10, 0), 1, FilterError::NonScaling),
        (shape(1e-20, 1, 1), MAX_LAYERS, FilterError::TooManyLayers),
        (shape(0.01, 200_000, 32_768), 1, FilterError::TooLarge),
    ] {
        let mut filter = Filter::new(shape).unwrap();
        (1..layers).for_each(|_| filter.grow().unwrap());
        let before = filter.clone();
        assert_eq!((filter.growth(), filter.grow()), (Err(error), Err(error)));
        assert_eq!(filter, before);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn nothing_added_is_lost_and_the_accounts_add_up(
        exponent in -19.0..-0.01_f64,
        capacity in 4..60_u64,
        expansion in 1..4_u32,
        items in prop::collection::vec(prop::collection::vec(0..4_u8, 0..6), 0..200),
    ) {
        let shape = shape(10_f64.powf(exponent), capacity, expansion);
        let mut filter = Filter::new(shape).unwrap();
        let mut memory = shape.memory().unwrap();
        let mut new = 0;
        for item in &items {
            let known = filter.contains(item);
            let mut added = filter.add(item);
            if added == Added::Full {
                prop_assert_eq!(filter.len(), filter.capacity());
                memory += filter.growth().unwrap();
                filter.grow().unwrap();
                added = filter.add(item);
            }
            prop_assert_eq!(added, if known { Added::Present } else { Added::New });
            new += u64::from(!known);
            prop_assert_eq!((filter.len(), filter.memory()), (new, memory));
        }
        prop_assert!(items.iter().all(|item| filter.contains(item)));
    }
}
