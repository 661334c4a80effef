//! How long a cached key goes on giving its old value after its row's change has committed.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tidewall_testkit::{Engine, Reply};

use super::Measure;
use super::expiry::millis;
use crate::lab::Lab;
use crate::server::TIMEOUT;
use crate::verdict::{Verdict, percentile};
use crate::writers::{FollowedTable, WRITES_A_SECOND, Writer};

pub const MEASURE: Measure = Measure {
    name: "freshness",
    about: "From commit to fresh read at 1,000 writes a second, on MariaDB and PostgreSQL",
    is_pinned: false,
    run,
};

const MAX_P99_MS: f64 = 10.0;
const MIN_SHARE_OF_RATE: f64 = 0.99;
const SECONDS: usize = 30;
const MIN_POLL_PAUSE: Duration = Duration::from_micros(200);

struct Sample {
    /// When the commit returned, from the start of the run.
    committed: Duration,
    until_fresh: Duration,
    /// From the last sign of the old value, or else the commit, to the new value.
    uncertainty: Duration,
}

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let mut verdicts = Vec::new();
    for engine in Engine::ALL {
        verdicts.extend(report(engine, &measure(lab, engine)?));
    }
    Ok(verdicts)
}

fn measure(lab: &Lab, engine: Engine) -> Result<Vec<Sample>> {
    let table = FollowedTable::start(lab, engine, SECONDS)?;
    let mut ids = Vec::from_iter(0..table.rows);
    fastrand::Rng::with_seed(lab.seed).shuffle(&mut ids);
    let samples =
        table.write_on_schedule(|writer, number, start| change_and_watch(writer, ids[number], start));
    for field in ["stream_losses", "stream_flushes"] {
        let count = table.node.client().source_field("item", field).int();
        ensure!(count == 0, "{field} is {count} on {engine}, so keys were not invalidated one by one");
    }
    samples
}

fn change_and_watch(writer: &mut Writer, id: usize, start: Instant) -> Result<Sample> {
    let key = format!("item:{id}");
    ensure!(writer.client.call(["EXISTS", &key]) == Reply::Int(1), "{key} is not cached before its write");
    let committed = writer.change(id)?;
    let mut last_old = committed;
    loop {
        let sent = Instant::now();
        let reply = writer.client.call(["GET", &key]);
        if reply == Reply::bulk("new") {
            let until_fresh = committed.elapsed();
            let uncertainty = last_old.elapsed();
            return Ok(Sample { committed: committed - start, until_fresh, uncertainty });
        }
        ensure!(reply == Reply::bulk("old"), "{key} gave {reply:?}");
        ensure!(committed.elapsed() < TIMEOUT, "{key} is still old after {TIMEOUT:?}");
        last_old = sent;
        // Without backing off, polling would prolong the stall that it measures.
        sleep(MIN_POLL_PAUSE.max(committed.elapsed() / 10));
    }
}

fn report(engine: Engine, samples: &[Sample]) -> [Verdict; 2] {
    let until_fresh = |share| percentile(samples.iter().map(|sample| millis(sample.until_fresh)), share);
    let p50 = until_fresh(0.5);
    let p99 = until_fresh(0.99);
    let worst = until_fresh(1.0);
    let resolution = percentile(samples.iter().map(|sample| millis(sample.uncertainty)), 0.5);
    let length = samples.iter().map(|sample| sample.committed).max().unwrap_or_default();
    let rate = samples.len() as f64 / length.as_secs_f64();
    let commits_in = |second| samples.iter().filter(|sample| sample.committed.as_secs() == second).count();
    let fewest = (0..SECONDS as u64).map(commits_in).min().unwrap_or_default();
    println!(
        "{engine:<10}  p50 {p50:.2} ms, p99 {p99:.2} ms, worst {worst:.2} ms, resolution {resolution:.2} ms; \
         {rate:.0} writes a second, {fewest} in the slowest"
    );
    let least_rate = MIN_SHARE_OF_RATE * WRITES_A_SECOND as f64;
    [
        Verdict::at_most(MAX_P99_MS, p99, format!("{engine}, p99 in ms from commit to fresh read")),
        Verdict::at_least(least_rate, rate, format!("{engine}, writes a second")),
    ]
}
