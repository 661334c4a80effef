//! How long TW.SYNC takes, straight after a commit.

use std::time::Duration;

use anyhow::{Result, ensure};
use tidewall_testkit::Reply;

use super::Measure;
use super::expiry::millis;
use crate::lab::Lab;
use crate::verdict::{Verdict, percentile};
use crate::writers::{FollowedTable, WRITES_A_SECOND, Writer};

pub const MEASURE: Measure = Measure {
    name: "sync",
    about: "TW.SYNC after each of 1,000 writes a second, on MariaDB and PostgreSQL",
    is_pinned: false,
    run,
};

const MAX_P99_MS: f64 = 5.0;
const MIN_SHARE_OF_RATE: f64 = 0.99;
const SECONDS: usize = 20;

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let mut verdicts = Vec::new();
    for (engine, name) in lab.engines() {
        let table = FollowedTable::start(lab, engine, SECONDS)?;
        let waits = table.write_on_schedule(|writer, id, _| change_and_sync(writer, id))?;
        let wait = |share| percentile(waits.iter().copied().map(millis), share);
        let rate = waits.len() as f64 / SECONDS as f64;
        println!(
            "{name:<10}  p50 {:.2} ms, p99 {:.2} ms, worst {:.2} ms; {rate:.0} writes a second",
            wait(0.5),
            wait(0.99),
            wait(1.0)
        );
        let least_rate = MIN_SHARE_OF_RATE * WRITES_A_SECOND as f64;
        verdicts.extend([
            Verdict::at_most(MAX_P99_MS, wait(0.99), format!("{name}, p99 of TW.SYNC in ms")),
            Verdict::at_least(least_rate, rate, format!("{name}, writes a second")),
        ]);
    }
    Ok(verdicts)
}

fn change_and_sync(writer: &mut Writer, id: usize) -> Result<Duration> {
    let committed = writer.change(id)?;
    let synced = writer.client.call(["TW.SYNC"]);
    let wait = committed.elapsed();
    let read = writer.client.call(["GET", &format!("item:{id}")]);
    ensure!(synced == Reply::ok() && read == Reply::bulk("new"), "row {id} gave {synced:?}, {read:?}");
    Ok(wait)
}
