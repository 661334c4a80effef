//! A seeded run that holds a server to its database, with nothing but the change log between them.
//!
//! It goes in rounds. In each, writers and readers run together, maybe through a fault. A quiet point
//! follows, at which every key is compared with its row. The seed fixes each thread's choices, but not
//! how the threads interleave.

mod deployment;
pub mod history;
mod quiet;
mod traffic;
mod transaction;
mod zone;

use std::fmt;
use std::path::Path;

use self::deployment::Deployment;
use crate::Engine;

/// A starved machine can silence a stream, which spoils a round that was meant to have no fault.
const MOST_REPEATED_ROUNDS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The stream's connections are closed.
    Cut,
    /// The stream's bytes are lost, until the server notices by itself.
    Silence,
    /// The database shuts down and starts again.
    Restart,
}

pub struct Plan {
    pub seed: u64,
    /// Each has 40 keys. With over two transactions a round for each, too few keys stay in memory.
    pub zones: usize,
    /// The fault of each round, if it has one.
    pub rounds: Vec<Option<Fault>>,
    /// For each round, besides those that run during its fault.
    pub transactions: u64,
    /// Writers wait for readers, so that the two overlap on a machine of any speed.
    pub reads_per_transaction: u64,
}

/// What one round did and found.
#[derive(Debug, Default)]
pub struct Round {
    pub fault: Option<Fault>,
    pub commits: u64,
    pub rollbacks: u64,
    /// Reads that gave a value or nil while writers ran.
    pub reads: u64,
    /// Reads that gave an error while the database was away.
    pub refused_reads: u64,
    pub stream_losses: u64,
    /// The keys compared at the quiet point.
    pub keys: u64,
    /// Those of them that needed no query.
    pub from_memory: u64,
    pub violations: Vec<String>,
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { commits, rollbacks, reads, refused_reads, stream_losses, keys, from_memory, .. } = self;
        let fault = self.fault.map_or("No fault".into(), |fault| format!("{fault:?}"));
        write!(f, "{fault:<8} {commits:>6} commits, {rollbacks:>5} rollbacks, {reads:>7} reads, ")?;
        write!(f, "{refused_reads:>6} refused, {stream_losses} streams lost; ")?;
        write!(f, "{from_memory:>5} of {keys} keys in memory, {} violations", self.violations.len())?;
        for violation in self.violations.iter().take(10) {
            write!(f, "\n  {violation}")?;
        }
        Ok(())
    }
}

impl Plan {
    /// Starts the database and the server `binary`, and prints each round as it ends. A round with
    /// violations is the last.
    pub fn run(&self, engine: Engine, binary: &Path) -> Vec<Round> {
        println!("{engine}, seed {}", self.seed);
        let mut random = fastrand::Rng::with_seed(self.seed);
        let deployment = Deployment::set_up(self, engine, binary, &mut random);
        let mut rounds = Vec::new();
        let mut repeats_left = MOST_REPEATED_ROUNDS;
        let mut faults = self.rounds.iter().copied().peekable();
        while let Some(&fault) = faults.peek() {
            let mut round = self.run_round(&deployment, fault, &mut random);
            match (fault, round.stream_losses) {
                (None, 0) | (Some(_), 1..) => drop(faults.next()),
                (None, _) if repeats_left > 0 => repeats_left -= 1,
                (None, _) => round.violations.push("the stream keeps going down with no fault".into()),
                (Some(_), 0) => round.violations.push("the server did not notice the fault".into()),
            }
            println!("{round}");
            let has_failed = !round.violations.is_empty();
            rounds.push(round);
            if has_failed {
                break;
            }
        }
        rounds
    }

    fn run_round(&self, deployment: &Deployment, fault: Option<Fault>, random: &mut fastrand::Rng) -> Round {
        let mut round = Round { fault, ..Round::default() };
        let losses = deployment.stream_losses();
        let flushes = deployment.flushes();
        traffic::run(self, deployment, random, &mut round);
        deployment.catch_up();
        let shortfalls = quiet::compare(deployment, &mut round);
        round.stream_losses = deployment.stream_losses() - losses;
        // A cache that forgot everything would pass the comparison too.
        if fault.is_none() && round.stream_losses == 0 {
            round.violations.extend(shortfalls);
            if deployment.flushes() > flushes {
                round.violations.push("a whole source was invalidated with no fault".into());
            }
        }
        round
    }
}
