//! What the sample adds to a GET.
//!
//! A hundredth is below the noise between two servers, or even two stores. So one store in this process is read in
//! alternate rounds, of any keys and of those alone that are not sampled. The difference is set against a server's time
//! for a pipelined GET. The store's clock runs as if it served such GETs without a pause. Every read compares its key's
//! hash with the threshold, so that is not counted.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use tidewall_store::sizing::Attribution;
use tidewall_store::{Policy, Store, StoreOptions};

use crate::lab::Lab;
use crate::load::{self, Gets, MILLION, VALUE};
use crate::usage::cpu_time;
use crate::verdict::{Verdict, median};

const MAX_SHARE: f64 = 0.01;
const KEYS: u64 = MILLION;
/// It holds every key, and the smallest simulation has to evict.
const LIMIT: usize = 256 << 20;
const DEPTH: usize = 16;
/// In the first of them the sampling rate is still falling.
const ROUNDS: usize = 1200;
const FIRST_ROUNDS: usize = 200;
const READS_A_ROUND: usize = 16_000;

pub(super) fn measure(lab: &Lab) -> Result<Verdict> {
    let get_ns = time_of_get(lab)?;
    let [first_ns, added_ns] = time_added(get_ns, lab.seed)?;
    let first_reads = FIRST_ROUNDS * READS_A_ROUND;
    println!("\nA GET at pipeline {DEPTH} takes {get_ns:.0} ns.");
    println!(
        "The sample adds {first_ns:.1} ns to each of the first {first_reads} reads, and then {added_ns:.1} ns."
    );
    Ok(Verdict::at_most(MAX_SHARE, added_ns / get_ns, "the sample's share of a GET"))
}

fn time_of_get(lab: &Lab) -> Result<f64> {
    let server = lab.tidewall("")?;
    load::fill(&server, 0..KEYS, &[])?;
    let mut random = Rng::with_seed(lab.seed);
    let gets = Gets::of((0..KEYS).map(|_| random.u64(..KEYS)));
    let before = cpu_time(server.pid())?;
    gets.send_all(&server, DEPTH)?;
    Ok((cpu_time(server.pid())? - before).as_nanos() as f64 / KEYS as f64)
}

/// In the first rounds, and after them.
fn time_added(get_ns: f64, seed: u64) -> Result<[f64; 2]> {
    let store = filled()?;
    let sides = [Vec::from_iter(0..KEYS), unsampled(&store)];
    let mut random = Rng::with_seed(seed);
    let mut differences = Vec::new();
    for round in 0..ROUNDS {
        let now = ((round * READS_A_ROUND) as f64 * get_ns / 1e6) as u64;
        let mut times = [0.0; 2];
        for side in [round % 2, 1 - round % 2] {
            let draw = |_| load::key(sides[side][random.usize(..sides[side].len())]);
            times[side] = time_of_read(&store, &Vec::from_iter((0..READS_A_ROUND).map(draw)), now);
        }
        differences.push(times[0] - times[1]);
    }
    let later = differences.split_off(FIRST_ROUNDS);
    Ok([differences, later].map(median))
}

/// A name is sampled in every space or in none, and a source's miss shows which.
fn unsampled(store: &Store) -> Vec<u64> {
    let source = store.add_source(0, Duration::ZERO).expect("a store has room for a source");
    let is_unsampled = |&number: &u64| {
        let name = load::key(number);
        let key = store.key(source, name.as_bytes());
        store.lock(&[key], 0).explain_miss(&key) == Attribution::Unknown
    };
    (0..KEYS).filter(is_unsampled).collect()
}

fn filled() -> Result<Store> {
    let mut options = StoreOptions::default();
    options.threads = 1;
    options.seed = Some(1);
    options.tuning.limit = Some(LIMIT);
    options.tuning.policy = Policy::AllKeysAdaptive;
    let store = Store::new(&options);
    store.simulate(0);
    let space = store.database(0).expect("a store has a database");
    for name in (0..KEYS).map(load::key) {
        let key = store.key(space, name.as_bytes());
        store.lock(&[key], 0).put(&key, VALUE, None)?;
    }
    Ok(store)
}

/// In nanoseconds, in batches as a session makes them.
fn time_of_read(store: &Store, names: &[String], now: u64) -> f64 {
    let space = store.database(0).expect("a store has a database");
    let keys: Vec<_> = names.iter().map(|name| store.key(space, name.as_bytes())).collect();
    let started = Instant::now();
    for batch in keys.chunks(DEPTH) {
        store.prefetch(batch);
        let mut locked = store.lock(batch, now);
        for key in batch {
            black_box(locked.read(key));
        }
    }
    started.elapsed().as_nanos() as f64 / names.len() as f64
}
