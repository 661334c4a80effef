//! How long a cached key goes on giving its old value after its row's change has committed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, ensure};
use tidewall_testkit::{Client, Engine, Node, Reply, Session};

use super::Measure;
use super::expiry::millis;
use crate::lab::Lab;
use crate::server::TIMEOUT;
use crate::verdict::{Verdict, percentile};

pub const MEASURE: Measure = Measure {
    name: "freshness",
    about: "From commit to fresh read at 1,000 writes a second, on MariaDB and PostgreSQL",
    is_pinned: false,
    run,
};

const MAX_P99_MS: f64 = 10.0;
const MIN_SHARE_OF_RATE: f64 = 0.99;
const WRITES_A_SECOND: usize = 1000;
const SECONDS: usize = 30;
const WRITES: usize = WRITES_A_SECOND * SECONDS;
/// So many that waiting for a slow key does not hold back the next write.
const WRITERS: usize = 32;
const MIN_POLL_PAUSE: Duration = Duration::from_micros(200);

struct Sample {
    /// When the commit returned, from the start of the run.
    committed: Duration,
    until_fresh: Duration,
    /// From the last sign of the old value, or else the commit, to the new value.
    uncertainty: Duration,
}

struct Writer {
    session: Session,
    client: Client,
}

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let mut verdicts = Vec::new();
    for engine in Engine::ALL {
        verdicts.extend(report(engine, &measure(lab, engine)?));
    }
    Ok(verdicts)
}

fn measure(lab: &Lab, engine: Engine) -> Result<Vec<Sample>> {
    let database = engine.start_with_change_log();
    let rows = Vec::from_iter((0..WRITES).map(|id| format!("({id}, 'old')")));
    database.sql("CREATE TABLE items (id BIGINT PRIMARY KEY, state VARCHAR(8) NOT NULL)");
    database.sql(&format!("INSERT INTO items VALUES {}", rows.join(", ")));
    let config = format!(
        "[origins.shop]\nurl = '{}'\nfollow-changes = true\n\
         [sources.item]\nkey = 'item:{{id}}'\norigin = 'shop'\ntable = 'items'\ncolumns = ['state']\n\
         format = 'value'\nttl = '1h'\nwarm = true",
        database.url()
    );
    let node = Node::builder(lab.tidewall_path()?).config(config).start();
    let connect = |_| Ok(Writer { session: Session::connect(&database.url())?, client: node.client() });
    let writers: Vec<_> = (0..WRITERS).map(connect).collect::<Result<_, String>>().map_err(Error::msg)?;
    let mut ids = Vec::from_iter(0..WRITES);
    fastrand::Rng::with_seed(lab.seed).shuffle(&mut ids);

    let ids = &ids;
    let next = &AtomicUsize::new(0);
    let start = Instant::now();
    let samples: Result<Vec<_>> = thread::scope(|scope| {
        let spawn = |mut writer: Writer| scope.spawn(move || writer.write_on_schedule(ids, next, start));
        let threads = Vec::from_iter(writers.into_iter().map(spawn));
        threads.into_iter().map(|thread| thread.join().expect("the server answers every writer")).collect()
    });
    for field in ["stream_losses", "stream_flushes"] {
        let count = node.client().source_field("item", field).int();
        ensure!(count == 0, "{field} is {count} on {engine}, so keys were not invalidated one by one");
    }
    Ok(samples?.into_iter().flatten().collect())
}

impl Writer {
    /// Takes the next write of the common schedule whenever it is free, until time is up.
    fn write_on_schedule(
        &mut self,
        ids: &[usize],
        next: &AtomicUsize,
        start: Instant,
    ) -> Result<Vec<Sample>> {
        let mut samples = Vec::new();
        loop {
            let index = next.fetch_add(1, Relaxed);
            let is_in_time = start.elapsed().as_secs() < SECONDS as u64;
            let Some(&id) = ids.get(index).filter(|_| is_in_time) else { return Ok(samples) };
            let due = start + Duration::from_secs(index as u64) / WRITES_A_SECOND as u32;
            sleep(due.saturating_duration_since(Instant::now()));
            samples.push(self.change_and_watch(id, start)?);
        }
    }

    fn change_and_watch(&mut self, id: usize, start: Instant) -> Result<Sample> {
        let key = format!("item:{id}");
        ensure!(self.client.call(["EXISTS", &key]) == Reply::Int(1), "{key} is not cached before its write");
        self.session
            .try_sql(&format!("UPDATE items SET state = 'new' WHERE id = {id}"))
            .map_err(Error::msg)?;
        let committed = Instant::now();
        let mut last_old = committed;
        loop {
            let sent = Instant::now();
            let reply = self.client.call(["GET", &key]);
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
