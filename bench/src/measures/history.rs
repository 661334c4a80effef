//! The long form of the history check, which the test kit holds.

use std::time::Duration;

use anyhow::Result;
use tidewall_testkit::consistency::history::{Fault, Layout, Plan};

use super::Measure;
use crate::lab::Lab;
use crate::load::MILLION;
use crate::verdict::Verdict;

pub const MEASURE: Measure = Measure {
    name: "history",
    about: "No strict read, nor any after TW.SYNC, is older than a commit from before it",
    is_pinned: false,
    run,
};

const READS: u64 = 10 * MILLION;
const MOMENT: Duration = Duration::from_millis(700);
const PAST_MAX_LAG: Duration = Duration::from_secs(4);
const BEHIND_A_REPLICA: [Fault; 10] = [
    Fault::ReplicaLag(MOMENT),
    Fault::Cut,
    Fault::Delay(MOMENT),
    Fault::Stall(MOMENT),
    Fault::ReplicaLag(PAST_MAX_LAG),
    Fault::Freeze,
    Fault::Cut,
    Fault::Delay(PAST_MAX_LAG),
    Fault::Switchover,
    Fault::Cut,
];
const BEHIND_ONE_NAME: [Fault; 5] =
    [Fault::Cut, Fault::Delay(MOMENT), Fault::Freeze, Fault::Switchover, Fault::Stall(MOMENT)];

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let mut verdicts = Vec::new();
    for (engine, name) in lab.engines() {
        let mut tallies = Vec::new();
        for (layout, faults) in
            [(Layout::Replica, &BEHIND_A_REPLICA[..]), (Layout::OneName, &BEHIND_ONE_NAME)]
        {
            let rounds = Vec::from_iter([None].into_iter().chain(faults.iter().copied().map(Some)));
            let reads_per_round = (READS / 2).div_ceil(rounds.len() as u64);
            let plan = Plan { seed: lab.seed, layout, rounds, reads_per_round };
            tallies.push(plan.run(engine, &lab.tidewall_path()?));
        }
        let violations: usize = tallies.iter().map(|tally| tally.violations.len()).sum();
        let reads: u64 = tallies.iter().map(|tally| tally.reads()).sum();
        let stale: u64 = tallies.iter().map(|tally| tally.stale_without_barrier).sum();
        let from_memory = tallies.iter().map(|tally| tally.share_from_memory).fold(1.0, f64::min);
        verdicts.extend([
            Verdict::at_most(0.0, violations as f64, format!("{name}, violations")),
            Verdict::at_least(10.0, reads as f64 / MILLION as f64, format!("{name}, millions of reads")),
            Verdict::at_least(1.0, stale as f64, format!("{name}, old values seen with no barrier")),
            Verdict::at_least(0.5, from_memory, format!("{name}, share of reads from memory")),
        ]);
    }
    Ok(verdicts)
}
