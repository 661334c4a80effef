//! Servers that get the same load in interleaved rounds, so that each meets the same noise.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::server::{Server, TIMEOUT};
use crate::table;
use crate::traffic::Traffic;
use crate::usage::cpu_time;
use crate::verdict::median;

/// The order of the sides wherever Tidewall meets its peers.
pub const CACHES: [&str; 4] = ["Tidewall", "Redis", "Valkey", "memcached"];
const QUIET_PERIOD: Duration = Duration::from_millis(250);
const QUIET_SHARE: f64 = 0.03;

/// One side's rounds.
#[derive(Default)]
pub struct Score(Vec<Round>);

struct Round {
    operations: f64,
    cpu_seconds: f64,
    seconds: f64,
}

impl Score {
    pub fn per_cpu_second(&self) -> f64 {
        median(self.rates())
    }

    pub fn per_second(&self) -> f64 {
        median(self.0.iter().map(|round| round.operations / round.seconds))
    }

    /// The median, over rounds, of how many times faster than `other` this side was.
    pub fn over(&self, other: &Self) -> f64 {
        median(self.rates().zip(other.rates()).map(|(ours, theirs)| ours / theirs))
    }

    fn busy_share(&self) -> f64 {
        median(self.0.iter().map(|round| round.cpu_seconds / round.seconds))
    }

    fn rates(&self) -> impl Iterator<Item = f64> {
        self.0.iter().map(|round| round.operations / round.cpu_seconds)
    }
}

/// In each round, every side is kept busy for `length`, in a random order.
pub fn run_interleaved(sides: &mut [Traffic], rounds: usize, length: Duration) -> Result<Vec<Score>> {
    let mut scores = Vec::from_iter(sides.iter().map(|_| Score::default()));
    let mut order = Vec::from_iter(sides.iter_mut().zip(&mut scores));
    for _ in 0..rounds {
        fastrand::shuffle(&mut order);
        for (side, score) in &mut order {
            let before = cpu_time(side.server.pid())?;
            let started = Instant::now();
            let operations = side.saturate(length)? as f64;
            let cpu_seconds = (cpu_time(side.server.pid())? - before).as_secs_f64();
            score.0.push(Round { operations, cpu_seconds, seconds: started.elapsed().as_secs_f64() });
        }
    }
    Ok(scores)
}

/// Lets servers finish the background work that filling them has caused.
pub fn wait_until_quiet(servers: &[Server]) -> Result<()> {
    let used = || servers.iter().map(|server| cpu_time(server.pid())).sum::<Result<Duration>>();
    let started = Instant::now();
    while started.elapsed() < TIMEOUT {
        let before = used()?;
        sleep(QUIET_PERIOD);
        if used()? - before < QUIET_PERIOD.mul_f64(QUIET_SHARE * servers.len() as f64) {
            return Ok(());
        }
    }
    eprintln!("warning: the servers are busy without a load");
    Ok(())
}

pub fn print_head(first: &str, rounds: usize) {
    println!("Thousands of operations for a second of server CPU time, as the median of {rounds} rounds.");
    println!("The lead is over the faster of Redis and Valkey. Busy is Tidewall's share of its core.\n");
    table::head(first, &[CACHES.as_slice(), &["Lead", "Busy"]].concat());
}

/// Prints the scores of [`CACHES`], and gives Tidewall's lead.
pub fn print_row(name: &str, scores: &[Score]) -> f64 {
    let [ours, redis, valkey, _] = scores else { panic!("each cache has a score") };
    let lead = ours.over(if redis.per_cpu_second() > valkey.per_cpu_second() { redis } else { valkey });
    let rates = scores.iter().map(|score| table::thousands(score.per_cpu_second()));
    table::row(name, rates.chain([table::ratio(lead), table::percent(ours.busy_share())]));
    lead
}
