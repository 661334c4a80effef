//! Ten minutes at the memory limit, through crashes, with every answer checked. docs/limits.md has the method.

mod accounts;
mod ballast;
mod keys;
mod model;
mod outage;
mod rows;
mod snapshots;
mod stage;
mod tally;
mod visits;
mod vitals;

use std::env;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use self::stage::{Side, Stage};
use self::vitals::Vitals;
use super::Measure;
use crate::lab::Lab;
use crate::verdict::Verdict;

pub const MEASURE: Measure = Measure {
    name: "soak",
    about: "Ten minutes at the memory limit, with churn, snapshots and crashes (SOAK_SECONDS sets another length)",
    is_pinned: false,
    run,
};

const USUAL_SECONDS: u64 = 600;
/// Each round kills each database and the shared Redis once.
const ROUND_SECONDS: u64 = 120;
const SHORTEST_SECONDS: u64 = 60;

/// One step of a client's work.
type Step<'a> = Box<dyn FnMut(&mut Rng) + Send + 'a>;

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let seconds = env::var("SOAK_SECONDS").map_or(Ok(USUAL_SECONDS), |text| text.parse());
    let seconds = seconds.context("SOAK_SECONDS is no whole number")?;
    ensure!(seconds >= SHORTEST_SECONDS, "SOAK_SECONDS must be at least {SHORTEST_SECONDS}");
    let length = Duration::from_secs(seconds);
    let rounds = (seconds / ROUND_SECONDS).max(1) as u32;

    let stage = &Stage::start(lab.tidewall_path()?);
    let mut vitals: Vec<_> =
        (0..stage.nodes.len()).map(|at| Vitals::at_rest(stage, at)).collect::<Result<_>>()?;
    let start = Instant::now();
    let is_on = move || start.elapsed() < length;
    scope(|scope| {
        for (seed, (period_ms, mut step)) in (lab.seed << 8..).zip(clients(stage)) {
            scope.spawn(move || {
                let mut rng = Rng::with_seed(seed);
                while is_on() {
                    let next = Instant::now() + Duration::from_millis(rng.u64(..=2 * period_ms));
                    step(&mut rng);
                    sleep(next.saturating_duration_since(Instant::now()));
                }
            });
        }
        scope.spawn(|| outage::cause_all(stage, start, length / rounds, rounds));
        scope.spawn(|| snapshots::take_while(stage, is_on));
        while is_on() {
            vitals.iter_mut().try_for_each(Vitals::sample)?;
            sleep(Duration::from_millis(250));
        }
        anyhow::Ok(())
    })?;

    let mut verdicts = stage.tally.verdicts(rounds);
    for vitals in vitals {
        verdicts.extend(vitals.verdicts(length)?);
    }
    Ok(verdicts)
}

/// Each with its mean time from step to step, in milliseconds, which keeps the whole load well within one core.
fn clients(stage: &Stage) -> Vec<(u64, Step<'_>)> {
    let mut clients = vec![(20, ballast::keeper(stage))];
    for side in [Side::Lone, Side::Fleet] {
        for owner in 0..2 {
            clients.push((40, keys::owner(stage, side, owner)));
            clients.push((50, accounts::teller(stage, side)));
            clients.push((100, visits::visitor(stage, side)));
        }
    }
    for table in &stage.tables {
        clients.push((50, rows::writer(stage, table)));
        clients.extend((0..stage.nodes.len()).map(|node| (150, rows::reader(stage, table, node))));
    }
    clients
}
