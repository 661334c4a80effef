//! What the sample adds to a GET.
//!
//! A hundredth is below the noise between two servers. So the same reads go to two stores in this process, of which one
//! is sampled, and the difference is set against a server's time for a pipelined GET. The stores' clock runs as if they
//! served such GETs without a pause. Both compare each key's hash with the threshold, so that is not counted.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use fastrand::Rng;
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
const ROUNDS: usize = 501;
const READS_A_ROUND: usize = 16_000;

pub(super) fn measure(lab: &Lab) -> Result<Verdict> {
    let get_ns = time_of_get(lab)?;
    let stores = [filled(true)?, filled(false)?];
    let mut random = Rng::with_seed(lab.seed);
    let mut added_ns = Vec::new();
    for round in 0..ROUNDS {
        let names: Vec<_> = (0..READS_A_ROUND).map(|_| load::key(random.u64(..KEYS))).collect();
        let now = ((round * READS_A_ROUND) as f64 * get_ns / 1e6) as u64;
        let mut times = [0.0; 2];
        for side in [round % 2, 1 - round % 2] {
            times[side] = time_of_read(&stores[side], &names, now);
        }
        added_ns.push(times[0] - times[1]);
    }
    let added_ns = median(added_ns);
    println!("\nThe sample adds {added_ns:.1} ns to a read. A GET at pipeline {DEPTH} takes {get_ns:.0} ns.");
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

fn filled(is_sampled: bool) -> Result<Store> {
    let mut options = StoreOptions::default();
    options.threads = 1;
    options.seed = Some(1);
    options.tuning.limit = Some(LIMIT);
    options.tuning.policy = Policy::AllKeysAdaptive;
    let store = Store::new(&options);
    if is_sampled {
        store.simulate(0);
    }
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
