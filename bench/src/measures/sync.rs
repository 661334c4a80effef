//! How long TW.SYNC takes, straight after a commit.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, ensure};
use tidewall_testkit::{Client, Engine, Node, Reply, Session};

use super::Measure;
use super::expiry::millis;
use crate::lab::Lab;
use crate::verdict::{Verdict, percentile};

pub const MEASURE: Measure = Measure {
    name: "sync",
    about: "TW.SYNC after each of 1,000 writes a second, on MariaDB and PostgreSQL",
    is_pinned: false,
    run,
};

const MAX_P99_MS: f64 = 5.0;
const MIN_SHARE_OF_RATE: f64 = 0.99;
const WRITES_A_SECOND: u32 = 1000;
const LENGTH: Duration = Duration::from_secs(20);
const WRITES: usize = WRITES_A_SECOND as usize * LENGTH.as_secs() as usize;
/// So many that a slow barrier does not hold back the next write.
const WRITERS: usize = 32;

struct Writer {
    session: Session,
    client: Client,
}

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let mut verdicts = Vec::new();
    for (engine, name) in lab.engines() {
        let waits = measure(lab, engine)?;
        let wait = |share| percentile(waits.iter().copied().map(millis), share);
        let rate = waits.len() as f64 / LENGTH.as_secs_f64();
        println!(
            "{name:<10}  p50 {:.2} ms, p99 {:.2} ms, worst {:.2} ms; {rate:.0} writes a second",
            wait(0.5),
            wait(0.99),
            wait(1.0)
        );
        let least_rate = MIN_SHARE_OF_RATE * f64::from(WRITES_A_SECOND);
        verdicts.extend([
            Verdict::at_most(MAX_P99_MS, wait(0.99), format!("{name}, p99 of TW.SYNC in ms")),
            Verdict::at_least(least_rate, rate, format!("{name}, writes a second")),
        ]);
    }
    Ok(verdicts)
}

fn measure(lab: &Lab, engine: Engine) -> Result<Vec<Duration>> {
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
    let next = &AtomicUsize::new(0);
    let start = Instant::now();
    let waits: Result<Vec<_>> = thread::scope(|scope| {
        let spawn = |mut writer: Writer| scope.spawn(move || writer.write_on_schedule(next, start));
        let threads = Vec::from_iter(writers.into_iter().map(spawn));
        threads.into_iter().map(|thread| thread.join().expect("the server answers every writer")).collect()
    });
    Ok(waits?.into_iter().flatten().collect())
}

impl Writer {
    /// Takes the next write of the common schedule whenever it is free, until time is up.
    fn write_on_schedule(&mut self, next: &AtomicUsize, start: Instant) -> Result<Vec<Duration>> {
        let mut waits = Vec::new();
        loop {
            let id = next.fetch_add(1, Relaxed);
            if id >= WRITES || start.elapsed() >= LENGTH {
                return Ok(waits);
            }
            let due = start + Duration::from_secs(id as u64) / WRITES_A_SECOND;
            sleep(due.saturating_duration_since(Instant::now()));
            let update = format!("UPDATE items SET state = 'new' WHERE id = {id}");
            self.session.try_sql(&update).map_err(Error::msg)?;
            let committed = Instant::now();
            let synced = self.client.call(["TW.SYNC"]);
            waits.push(committed.elapsed());
            let read = self.client.call(["GET", &format!("item:{id}")]);
            ensure!(
                synced == Reply::ok() && read == Reply::bulk("new"),
                "row {id} gave {synced:?}, {read:?}"
            );
        }
    }
}
