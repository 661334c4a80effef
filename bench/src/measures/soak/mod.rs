//! Ten minutes at the memory limit, through crashes, with every answer checked. docs/benchmarks.md has the method.

mod accounts;
mod ballast;
mod events;
mod keys;
mod model;
mod outage;
mod resources;
mod rows;
mod snapshots;
mod streams;
mod testbed;
mod visits;

use std::env;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use self::resources::ResourceMonitor;
use self::testbed::{Side, Testbed};
use super::Measure;
use crate::lab::Lab;
use crate::verdict::Verdict;

pub const MEASURE: Measure = Measure {
    name: "soak",
    about: "Ten minutes at the memory limit, with churn, snapshots and crashes (SOAK_SECONDS sets another length)",
    is_pinned: false,
    run,
};

const DEFAULT_SECONDS: u64 = 600;
/// Each round kills each database and the shared Redis once.
const ROUND_SECONDS: u64 = 120;
const MIN_SECONDS: u64 = 60;

/// One step of a client's work.
type Step<'a> = Box<dyn FnMut(&mut Rng) + Send + 'a>;

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let seconds = env::var("SOAK_SECONDS").map_or(Ok(DEFAULT_SECONDS), |text| text.parse());
    let seconds = seconds.context("SOAK_SECONDS is no whole number")?;
    ensure!(seconds >= MIN_SECONDS, "SOAK_SECONDS must be at least {MIN_SECONDS}");
    let length = Duration::from_secs(seconds);
    let rounds = (seconds / ROUND_SECONDS).max(1) as u32;

    let testbed = &Testbed::start(lab.tidewall_path()?);
    let mut monitors: Vec<_> = (0..testbed.nodes.len())
        .map(|node| ResourceMonitor::at_rest(testbed, node))
        .collect::<Result<_>>()?;
    let start = Instant::now();
    let is_on = move || start.elapsed() < length;
    scope(|scope| {
        for (seed, (period_ms, mut step)) in (lab.seed << 8..).zip(clients(testbed)) {
            scope.spawn(move || {
                let mut rng = Rng::with_seed(seed);
                while is_on() {
                    let next = Instant::now() + Duration::from_millis(rng.u64(..=2 * period_ms));
                    step(&mut rng);
                    sleep(next.saturating_duration_since(Instant::now()));
                }
            });
        }
        scope.spawn(|| outage::cause_all(testbed, start, length / rounds, rounds));
        scope.spawn(|| snapshots::take_while(testbed, is_on));
        while is_on() {
            monitors.iter_mut().try_for_each(ResourceMonitor::sample)?;
            sleep(Duration::from_millis(250));
        }
        anyhow::Ok(())
    })?;

    let mut verdicts = testbed.events.verdicts(rounds);
    for monitor in monitors {
        verdicts.extend(monitor.verdicts(length)?);
    }
    Ok(verdicts)
}

/// Each with its mean time from step to step, in milliseconds, which keeps the whole load well within one core.
fn clients(testbed: &Testbed) -> Vec<(u64, Step<'_>)> {
    let mut clients = vec![(20, ballast::filler_client(testbed))];
    for side in [Side::Lone, Side::Fleet] {
        clients.push((50, streams::stream_client(testbed, side)));
        for owner in 0..2 {
            clients.push((40, keys::owner(testbed, side, owner)));
            clients.push((50, accounts::transfer_client(testbed, side)));
            clients.push((100, visits::churn_client(testbed, side)));
        }
    }
    for table in &testbed.tables {
        clients.push((50, rows::writer(testbed, table)));
        clients.extend((0..testbed.nodes.len()).map(|node| (150, rows::reader(testbed, table, node))));
    }
    clients
}
