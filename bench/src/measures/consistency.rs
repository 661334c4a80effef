//! The long form of the consistency run, which the test kit holds.

use anyhow::Result;
use tidewall_testkit::Engine;
use tidewall_testkit::consistency::{Fault, Plan};

use super::Measure;
use crate::lab::Lab;
use crate::load::MILLION;
use crate::verdict::Verdict;

pub const MEASURE: Measure = Measure {
    name: "consistency",
    about: "Every key equals its row, through cut streams and database restarts",
    is_pinned: false,
    run,
};

const CYCLE: [Option<Fault>; 6] =
    [None, Some(Fault::Cut), None, Some(Fault::Silence), Some(Fault::Restart), None];

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let plan = Plan {
        seed: lab.seed,
        zones: 1024,
        rounds: CYCLE.repeat(2),
        transactions: 2000,
        reads_per_transaction: 45,
    };
    let mut verdicts = Vec::new();
    for engine in Engine::ALL {
        let rounds = plan.run(engine, &lab.tidewall_path()?);
        let violations: usize = rounds.iter().map(|round| round.violations.len()).sum();
        let reads: u64 = rounds.iter().map(|round| round.reads).sum();
        verdicts.extend([
            Verdict::at_most(0.0, violations as f64, format!("{engine}, violations")),
            Verdict::at_least(1.0, reads as f64 / MILLION as f64, format!("{engine}, millions of reads")),
        ]);
    }
    Ok(verdicts)
}
