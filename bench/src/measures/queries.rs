//! The long form of the run over random queries, which the test kit holds.

use anyhow::Result;
use tidewall_testkit::queries::Plan;

use super::Measure;
use crate::lab::Lab;
use crate::load::MILLION;
use crate::verdict::Verdict;

pub const MEASURE: Measure = Measure {
    name: "queries",
    about: "Sources with random SQL stay fresh, and a write costs only its own keys",
    is_pinned: false,
    run,
};

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let plan = Plan {
        seed: lab.seed,
        schemas: 25,
        queries: 20,
        rounds: 4,
        transactions: 12,
        reads: 100_000,
        probes: 6,
        removes_rules: false,
    };
    let mut verdicts = Vec::new();
    for (engine, name) in lab.engines() {
        let report = plan.run(engine, &lab.tidewall_path()?);
        verdicts.extend([
            Verdict::at_most(0.0, report.violations.len() as f64, format!("{name}, violations")),
            Verdict::at_least(500.0, report.queries as f64, format!("{name}, queries")),
            Verdict::at_least(
                10.0,
                report.reads as f64 / MILLION as f64,
                format!("{name}, millions of reads"),
            ),
        ]);
    }
    Ok(verdicts)
}
