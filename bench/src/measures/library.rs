//! A hit in the library's cache, beside one in moka's.

use std::convert::Infallible;
use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use core_affinity::{get_core_ids, set_for_current};
use serde::{Deserialize, Serialize};
use tidewall_shield::{Cache, CacheValue, Raw};
use tokio::runtime::Builder;

use super::Measure;
use crate::lab::Lab;
use crate::load::{FIRST_ID, KEY_PREFIX, VALUE};
use crate::verdict::{Verdict, median};

pub const MEASURE: Measure = Measure {
    name: "library",
    about: "A hit in the Rust library and in moka's async get_with, on one thread and on two",
    is_pinned: false,
    run,
};

const MIN_SPEEDUP: f64 = 2.0;
/// Many short rounds, so that the sides of a ratio meet the same noise.
const ROUNDS: usize = 21;
const HITS_A_ROUND: usize = 100_000;
const TTL: Duration = Duration::from_secs(3600);
const MEMORY: usize = 1 << 30;

type Moka<V> = moka::future::Cache<u64, V>;

/// A row of the usual kind, about 100 bytes as JSON.
#[derive(Clone, Serialize, Deserialize)]
struct User {
    id: u64,
    name: String,
    email: String,
    is_admin: bool,
}

/// A value, and a use of it that must read its memory.
trait Used: Clone + Send + Sync + 'static {
    fn is_right(&self) -> bool;
}

impl Used for Raw {
    fn is_right(&self) -> bool {
        self.last() == VALUE.last()
    }
}

impl Used for Bytes {
    fn is_right(&self) -> bool {
        self.last() == VALUE.last()
    }
}

impl Used for User {
    fn is_right(&self) -> bool {
        self.email.ends_with(".org")
    }
}

fn run(_: &Lab) -> Result<Vec<Verdict>> {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_time().build()?;
    let _inside = runtime.enter();
    let mut verdicts = Vec::new();
    println!("Time for a hit, as the median of {ROUNDS} rounds:");
    println!("  {:<12}  {:>9}  threads  {:>8}  {:>8}  moka / Tidewall", "value", "keys", "Tidewall", "moka");
    for keys in [10_000, 1_000_000] {
        let speedups = compare("64 bytes", keys, |_| Raw::from(VALUE), |_| Bytes::copy_from_slice(VALUE))?;
        for (threads, speedup) in speedups {
            let what = format!("{keys} keys, {threads} at once, moka / Tidewall");
            verdicts.push(Verdict::at_least(MIN_SPEEDUP, speedup, what));
        }
    }
    compare("1 KiB", 10_000, |_| Raw::from(VALUE.repeat(16)), |_| Bytes::from(VALUE.repeat(16)))?;
    compare("struct", 10_000, user, user)?;
    Ok(verdicts)
}

fn user(id: u64) -> User {
    User { id, name: format!("User {id}"), email: format!("user{id}@example.org"), is_admin: false }
}

/// Gives the speed-up at each number of threads.
fn compare<V: CacheValue + Used, M: Used>(
    name: &str,
    keys: u64,
    our_value: fn(u64) -> V,
    their_value: fn(u64) -> M,
) -> Result<Vec<(usize, f64)>> {
    let ours = Cache::builder("item", &format!("{KEY_PREFIX}{{id}}"))
        .load(move |id| async move { Ok::<_, Infallible>(Some(our_value(id))) })
        .ttl(TTL)
        .max_memory(MEMORY)
        .start()?;
    let theirs: Moka<M> = Moka::builder().max_capacity(2 * keys).time_to_live(TTL).build();
    let ids = FIRST_ID..FIRST_ID + keys;
    tokio::runtime::Handle::current().block_on(async {
        for id in ids.clone() {
            ours.insert(&id, &our_value(id)).await?;
        }
        for id in ids.clone() {
            theirs.insert(id, their_value(id)).await;
        }
        theirs.run_pending_tasks().await;
        anyhow::Ok(())
    })?;
    // The store moves its pages into huge ones once it has stopped growing.
    thread::sleep(Duration::from_secs(3));

    let our_hit =
        async |id| ours.get(&id).await.is_ok_and(|value| value.is_some_and(|value| value.is_right()));
    let their_hit = async |id| theirs.get_with(id, async { panic!("moka missed") }).await.is_right();
    let mut random = fastrand::Rng::with_seed(1);
    let mut speedups = Vec::new();
    for threads in [1, 2] {
        let mut costs = Vec::new();
        for round in 0..ROUNDS {
            let draw = |_| Vec::from_iter((0..HITS_A_ROUND).map(|_| random.u64(ids.clone())));
            let reads = Vec::from_iter((0..threads).map(draw));
            costs.push(if round % 2 == 0 {
                (time(&reads, &our_hit)?, time(&reads, &their_hit)?)
            } else {
                let theirs = time(&reads, &their_hit)?;
                (time(&reads, &our_hit)?, theirs)
            });
        }
        let of_rounds = |figure: fn(&(f64, f64)) -> f64| median(costs.iter().map(figure));
        let our_cost = of_rounds(|round| round.0);
        let their_cost = of_rounds(|round| round.1);
        let speedup = of_rounds(|(ours, theirs)| theirs / ours);
        println!(
            "  {name:<12}  {keys:>9}  {threads:>7}  {our_cost:>5.0} ns  {their_cost:>5.0} ns  {speedup:>15.2}"
        );
        speedups.push((threads, speedup));
    }
    ensure!(ours.origin_status().queries == 0, "some reads were not hits");
    Ok(speedups)
}

/// Nanoseconds a hit on the slowest thread. Each thread has a core, a runtime and one list of keys.
fn time(reads: &[Vec<u64>], hit: &(impl AsyncFn(u64) -> bool + Sync)) -> Result<f64> {
    let start = Barrier::new(reads.len());
    let cores = get_core_ids().unwrap_or_default();
    ensure!(cores.len() >= reads.len(), "the measure needs {} cores", reads.len());
    let read_all = |ids: &[u64], core| {
        set_for_current(core);
        let runtime = Builder::new_current_thread().enable_time().build();
        start.wait();
        runtime?.block_on(async {
            let started = Instant::now();
            for &id in ids {
                ensure!(hit(black_box(id)).await, "a wrong answer for {id}");
            }
            Ok(started.elapsed().as_nanos() as f64 / ids.len() as f64)
        })
    };
    thread::scope(|scope| {
        let spawn = |(ids, core): (_, _)| scope.spawn(move || read_all(Vec::as_slice(ids), core));
        let readers = Vec::from_iter(reads.iter().zip(cores).map(spawn));
        readers
            .into_iter()
            .try_fold(0.0, |slowest: f64, reader| Ok(slowest.max(reader.join().expect("no reader panics")?)))
    })
}
