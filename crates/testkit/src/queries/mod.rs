//! A seeded run that holds sources with random SQL to their database, with no rule written by hand.
//!
//! Each schema gets its own queries and server. Rounds of concurrent writers and readers each end at a quiet point,
//! where every key is compared with the database. Single writes follow, each of which may cost only the keys that
//! its rows are joined to. The seed fixes schemas, queries and each thread's choices, but not how threads interleave.

mod deployment;
mod generator;
mod probe;
mod reach;
mod sample;
mod schema;
mod source;
mod traffic;

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use self::deployment::Deployment;
pub use self::reach::Rule;
pub use self::sample::{Query, Sample};
use self::schema::Schema;
use crate::Engine;

pub struct Plan {
    pub seed: u64,
    pub schemas: usize,
    /// For each schema.
    pub queries: usize,
    pub rounds: usize,
    /// For each round.
    pub transactions: u64,
    /// The least for each round.
    pub reads: u64,
    /// The single writes for each schema.
    pub probes: usize,
    /// Has each source ignore one of its tables, to show that the run would notice a missing rule.
    pub removes_rules: bool,
}

#[derive(Debug, Default)]
pub struct Report {
    pub queries: usize,
    pub commits: u64,
    /// Keys read while writers ran.
    pub reads: u64,
    /// Keys compared with the database.
    pub compared: u64,
    /// Values in memory before a single write, in the sources where that write's reach is bounded.
    pub held: u64,
    /// Those of them that the write invalidated.
    pub lost: u64,
    /// Tables of queries that EXPLAIN named.
    pub planned_tables: u64,
    /// The rule that was removed from each source that lacks one.
    pub removed: Vec<Rule>,
    /// Those sources that were found stale.
    pub caught: BTreeSet<(String, Rule)>,
    pub violations: Vec<String>,
}

impl Report {
    pub fn removed(&self, rule: Rule) -> usize {
        self.removed.iter().filter(|&&own| own == rule).count()
    }

    pub fn caught(&self, rule: Rule) -> usize {
        self.caught.iter().filter(|(_, own)| *own == rule).count()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { queries, commits, reads, compared, held, lost, .. } = self;
        write!(f, "{queries} queries, {commits} commits, {reads} reads, {compared} keys compared; ")?;
        write!(f, "single writes cost {lost} of {held} keys; {} violations", self.violations.len())?;
        for rule in self.removed.iter().copied().collect::<BTreeSet<_>>() {
            write!(f, "\n  {rule:?}: {} of {} removals were caught", self.caught(rule), self.removed(rule))?;
        }
        self.violations.iter().take(10).try_for_each(|violation| write!(f, "\n  {violation}"))
    }
}

impl Plan {
    /// Starts the database, and the server `binary` for each schema. A schema with violations is the last.
    pub fn run(&self, engine: Engine, binary: &Path) -> Report {
        let database = engine.start_with_change_log();
        let mut report = Report::default();
        let mut seeds = fastrand::Rng::with_seed(self.seed);
        for number in 0..self.schemas {
            let random = &mut seeds.fork();
            let schema = Schema::generate(engine, format!("s{number}_"), random);
            let mut deployment = Deployment::set_up(self, schema, &database, binary, random);
            report.queries += self.queries;
            report.removed.extend(deployment.removed.iter().flatten());
            self.exercise(&mut deployment, random, &mut report);
            if !report.violations.is_empty() {
                break;
            }
        }
        println!("{engine}, seed {}: {report}", self.seed);
        report
    }

    fn exercise(&self, deployment: &mut Deployment, random: &mut fastrand::Rng, report: &mut Report) {
        if !self.removes_rules {
            deployment.cross_check(report);
        }
        deployment.compare("the start", report);
        let first = random.usize(..deployment.schema.tables.len());
        for round in 1..=self.rounds {
            // A write to one table can heal a key that a write to another left stale, so most rounds leave some out.
            let all = deployment.schema.tables.len();
            let count = if self.removes_rules { 1 } else { [all, 1, 2][(round - 1) % 3] };
            let tables: Vec<_> = (0..count).map(|nth| (first + round + nth) % all).collect();
            traffic::run(self, deployment, &tables, random, report);
            deployment.sync();
            deployment.compare(&format!("round {round}"), report);
        }
        for _ in 0..self.probes {
            probe::run(deployment, random, report);
        }
    }
}
