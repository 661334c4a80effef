//! How much of an origin's time eviction spares, by keeping the entries that are slow to load.
//!
//! Two sources load from one HTTP origin, one in 20 ms and one in 0.2 ms. There is room for about a fifth of their keys.
//! Each source is read in proportion to its keys, uniformly or by Zipf's law. The origin's time is that of its loads in
//! the second half of the reads.
//!
//! It is compared with a *blind* run of the same reads. There the origin answers both sources alike, so the cache
//! cannot tell them apart, and its loads are still counted at 20 ms and 0.2 ms.
//!
//! Where the slow source has half of the keys, it does not fit, and the figure is only reported: with uniform reads, no
//! policy can get below 0.75.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use redis::{cmd, pipe};
use tidewall_testkit::{HttpOrigin, Response};

use super::Measure;
use crate::keys::{Numbers, YCSB_SKEW, uniform, zipf};
use crate::lab::Lab;
use crate::server::Server;
use crate::table;
use crate::verdict::Verdict;

pub const MEASURE: Measure = Measure {
    name: "cost",
    about: "An origin's time with a slow source and a fast one, against eviction that is blind to cost",
    is_pinned: false,
    run,
};

const MOST_SHARE: f64 = 0.6;
const SLOW: Duration = Duration::from_millis(20);
const FAST: Duration = Duration::from_micros(200);
const KEYS: u64 = 4000;
const READS: usize = 24_000;
const VALUE_LEN: usize = 8000;
/// What the server holds besides values.
const OVERHEAD: usize = 1 << 20;
const CONNECTIONS: usize = 8;
const DEPTH: usize = 16;

const CASES: [Case; 6] = [
    Case { policy: "noeviction", popularity: Popularity::Uniform, slow_keys: KEYS / 4 },
    Case { policy: "noeviction", popularity: Popularity::Zipf, slow_keys: KEYS / 4 },
    Case { policy: "allkeys-lru", popularity: Popularity::Uniform, slow_keys: KEYS / 4 },
    Case { policy: "allkeys-lru", popularity: Popularity::Zipf, slow_keys: KEYS / 4 },
    Case { policy: "noeviction", popularity: Popularity::Uniform, slow_keys: KEYS / 2 },
    Case { policy: "noeviction", popularity: Popularity::Zipf, slow_keys: KEYS / 2 },
];

#[derive(Clone, Copy)]
struct Case {
    policy: &'static str,
    popularity: Popularity,
    slow_keys: u64,
}

#[derive(Clone, Copy, Debug)]
enum Popularity {
    Uniform,
    Zipf,
}

struct Outcome {
    origin_time: Duration,
    held: u64,
}

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    println!("Seconds of the origin's time for {} reads of {KEYS} keys.\n", READS / 2);
    table::head("Case", &["Keys held", "Blind", "By cost", "Ratio"]);
    let mut verdicts = Vec::new();
    for case in CASES {
        let name = format!("{}, {:?}, {} slow keys", case.policy, case.popularity, case.slow_keys);
        let reads = case.reads(lab.seed);
        let blind = replay(lab, case.policy, &reads, FAST)?;
        let by_cost = replay(lab, case.policy, &reads, SLOW)?;
        let ratio = by_cost.origin_time.div_duration_f64(blind.origin_time);
        let times = [&blind, &by_cost].map(|outcome| format!("{:.1}", outcome.origin_time.as_secs_f64()));
        table::row(&name, [by_cost.held.to_string()].into_iter().chain(times).chain([table::ratio(ratio)]));
        if case.slow_keys < KEYS / 2 {
            verdicts.push(Verdict::at_most(MOST_SHARE, ratio, format!("{name}, time / blind eviction's")));
        }
    }
    Ok(verdicts)
}

impl Case {
    fn reads(self, seed: u64) -> Vec<String> {
        let mut slow = self.popularity.numbers(self.slow_keys, seed + 1).map(|id| format!("slow:{id}"));
        let mut fast =
            self.popularity.numbers(KEYS - self.slow_keys, seed + 2).map(|id| format!("fast:{id}"));
        let mut random = Rng::with_seed(seed);
        let next = || if random.u64(..KEYS) < self.slow_keys { slow.next() } else { fast.next() };
        std::iter::from_fn(next).take(READS).collect()
    }
}

impl Popularity {
    fn numbers(self, keys: u64, seed: u64) -> Numbers {
        match self {
            Self::Uniform => uniform(0..keys, seed),
            Self::Zipf => zipf(keys, YCSB_SKEW, seed),
        }
    }
}

/// The origin answers the slow source after `slow_delay`.
fn replay(lab: &Lab, policy: &str, reads: &[String], slow_delay: Duration) -> Result<Outcome> {
    let spent_micros = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&spent_micros);
    let origin = HttpOrigin::start(move |request| {
        let (cost, delay) = if request.path.starts_with("/slow") { (SLOW, slow_delay) } else { (FAST, FAST) };
        counter.fetch_add(cost.as_micros() as u64, Relaxed);
        // Random, or values would be stored compactly, and far more than a fifth would fit.
        let mut value = [0; VALUE_LEN];
        fastrand::fill(&mut value);
        Response::ok(value).after(delay)
    });
    let source =
        |name| format!("[sources.{name}]\nkey = '{name}:{{id}}'\norigin = 'api'\npath = '/{name}/{{id}}'\n");
    let server = lab.tidewall(&format!(
        "[server]\nmaxmemory = '{}'\nmaxmemory-policy = '{policy}'\n\
         [origins.api]\nurl = '{}'\nmax-concurrency = 32\ntimeout = '20s'\n{}{}",
        KEYS as usize / 5 * VALUE_LEN + OVERHEAD,
        origin.url(),
        source("slow"),
        source("fast"),
    ))?;
    let (first_half, second_half) = reads.split_at(reads.len() / 2);
    read_together(&server, first_half)?;
    spent_micros.store(0, Relaxed);
    read_together(&server, second_half)?;
    let held = cmd("DBSIZE").query(&mut server.connect()?)?;
    Ok(Outcome { origin_time: Duration::from_micros(spent_micros.load(Relaxed)), held })
}

fn read_together(server: &Server, reads: &[String]) -> Result<()> {
    let read = |reads: &[String]| {
        let connection = &mut server.connect()?;
        for keys in reads.chunks(DEPTH) {
            let mut pipeline = pipe();
            for key in keys {
                pipeline.cmd("STRLEN").arg(key);
            }
            let lengths: Vec<usize> = pipeline.query(connection)?;
            ensure!(lengths.iter().all(|&len| len == VALUE_LEN), "some of {keys:?} had no value");
        }
        Ok(())
    };
    thread::scope(|scope| {
        let parts = reads.chunks(reads.len().div_ceil(CONNECTIONS));
        let readers = Vec::from_iter(parts.map(|reads| scope.spawn(move || read(reads))));
        readers.into_iter().try_for_each(|reader| reader.join().expect("a reader does not panic"))
    })
}
