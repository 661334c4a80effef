//! Two threads on the store alone, against one.

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use core_affinity::{CoreId, get_core_ids, set_for_current};
use fastrand::Rng;
use tidewall_store::{Key, Store, StoreOptions};

use super::Measure;
use crate::keys::{ID_LEN, write_id};
use crate::lab::Lab;
use crate::load::{KEY_PREFIX, MILLION, VALUE, key};
use crate::table;
use crate::verdict::{Verdict, median};

pub const MEASURE: Measure =
    Measure { name: "threads", about: "Two threads on the store alone, against one", is_pinned: false, run };

const MIN_SPEEDUP: f64 = 1.8;
const KEYS: u64 = MILLION;
const BATCH: usize = 16;
const ROUNDS: usize = 21;
const ROUND: Duration = Duration::from_millis(100);
/// Long enough for upkeep to move the pages into huge ones, as it does in a server.
const SETTLING: Duration = Duration::from_secs(3);
/// Each mix, with its writes in a hundred operations.
const MIXES: [(&str, u8); 3] = [("Reads", 0), ("90% reads", 10), ("Writes", 100)];

/// The stores' clock.
struct Clock(Instant);

impl Clock {
    fn millis(&self) -> u64 {
        self.0.elapsed().as_millis() as u64
    }
}

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let cores = get_core_ids().unwrap_or_default();
    let &[first, second] = cores.first_chunk().context("the measure needs 2 cores")?;
    let clock = Clock(Instant::now());
    let mut random = Rng::with_seed(lab.seed);
    let [store, other] = &[filled(&clock)?, filled(&clock)?];
    let started = Instant::now();
    while started.elapsed() < SETTLING {
        thread::sleep(store.maintain(|| clock.millis()).min(other.maintain(|| clock.millis())));
    }

    println!(
        "Millions of operations a second, as the median of {ROUNDS} rounds. With a store each, two threads"
    );
    println!("share nothing, so the last column is the most that this machine allows.\n");
    table::head("Mix", &["One thread", "Two threads", "Speed-up", "With a store each"]);
    let mut verdicts = Vec::new();
    for (name, writes) in MIXES {
        let mut rounds = [[0.0; 3]; ROUNDS];
        for (round, rates) in rounds.iter_mut().enumerate() {
            let alone = [(store, [first, second][round % 2])];
            let sides: [&[_]; 3] =
                [&alone, &[(store, first), (store, second)], &[(store, first), (other, second)]];
            for side in [round, round + 1, round + 2].map(|index| index % 3) {
                rates[side] = rate(sides[side], writes, &clock, &mut random)?;
            }
        }
        let [one, two] = [0, 1].map(|side| median(rounds.map(|rates| rates[side])) / 1e6);
        let [shared, apart] = [1, 2].map(|side| median(rounds.map(|rates| rates[side] / rates[0])));
        table::row(
            name,
            [format!("{one:.1}"), format!("{two:.1}"), table::ratio(shared), table::ratio(apart)],
        );
        verdicts.push(Verdict::at_least(MIN_SPEEDUP, shared, format!("{name}, two threads / one")));
    }
    Ok(verdicts)
}

fn filled(clock: &Clock) -> Result<Store> {
    let mut options = StoreOptions::default();
    options.threads = 2;
    let store = Store::new(&options);
    let space = store.database(0).expect("a store has a database");
    for name in (0..KEYS).map(key) {
        let key = store.key(space, name.as_bytes());
        store.lock(&[key], clock.millis()).put(&key, VALUE, None)?;
    }
    Ok(store)
}

/// Operations a second over all threads, each of which has a store and a core.
fn rate(threads: &[(&Store, CoreId)], writes: u8, clock: &Clock, random: &mut Rng) -> Result<f64> {
    let start = &Barrier::new(threads.len());
    thread::scope(|scope| {
        let workers = Vec::from_iter(threads.iter().map(|&(store, core)| {
            let random = random.fork();
            scope.spawn(move || {
                set_for_current(core);
                start.wait();
                work(store, writes, clock, random)
            })
        }));
        let spans: Vec<_> = workers
            .into_iter()
            .map(|worker| worker.join().expect("no thread panics"))
            .collect::<Result<_>>()?;
        // From the first start to the last end, so that threads gain nothing by missing each other.
        let first = spans.iter().map(|(started, _)| *started).min().expect("there is a thread");
        Ok(spans.iter().map(|(_, operations)| *operations).sum::<usize>() as f64
            / first.elapsed().as_secs_f64())
    })
}

/// Does as a session does: hashes a batch, prefetches it, and runs each operation under its own lock.
/// Gives when it began, and the operations done.
fn work(store: &Store, writes: u8, clock: &Clock, mut random: Rng) -> Result<(Instant, usize)> {
    let space = store.database(0).expect("a store has a database");
    let mut names = [[0; KEY_PREFIX.len() + ID_LEN]; BATCH];
    for name in &mut names {
        name[..KEY_PREFIX.len()].copy_from_slice(KEY_PREFIX.as_bytes());
    }
    let started = Instant::now();
    let mut replies = Vec::new();
    let mut operations = 0;
    let end = clock.millis() + ROUND.as_millis() as u64;
    loop {
        let now = clock.millis();
        if now >= end {
            break;
        }
        for name in &mut names {
            write_id(random.u64(..KEYS), &mut name[KEY_PREFIX.len()..]);
        }
        let keys: [Key; BATCH] = names.each_ref().map(|name| store.key(space, name));
        store.prefetch(&keys);
        replies.clear();
        for key in keys {
            let is_write = random.u8(..100) < writes;
            let mut locked = store.lock(&[key], now);
            if is_write {
                locked.put(&key, VALUE, None)?;
            } else {
                replies.extend_from_slice(
                    &locked.read(&key).and_then(|entry| entry.text()).context("a key was lost")?,
                );
            }
        }
        ensure!(black_box(&replies).chunks(VALUE.len()).all(|value| value == VALUE), "a wrong value");
        operations += BATCH;
    }
    Ok((started, operations))
}
