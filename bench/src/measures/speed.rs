//! GET and SET at three pipeline depths, beside Redis, Valkey and memcached.

use std::time::Duration;

use anyhow::Result;

use super::Measure;
use crate::contest::{self, run_interleaved, wait_until_quiet};
use crate::keys::uniform;
use crate::lab::Lab;
use crate::load::{MILLION, VALUE};
use crate::template::Operation;
use crate::traffic::{Traffic, TrafficSpec, run_once_per_key};
use crate::verdict::Verdict;

pub const MEASURE: Measure = Measure {
    name: "speed",
    about: "GETs and SETs for a second of server CPU time, beside Redis, Valkey and memcached",
    is_pinned: true,
    run,
};

pub(super) const LEAD_AT_16: f64 = 2.0;
/// Each pipeline depth, with the least lead.
const DEPTHS: [(usize, f64); 3] = [(1, 1.1), (16, LEAD_AT_16), (64, 3.0)];
/// In MiB. With this, memcached evicts nothing.
pub(super) const AMPLE_MEMORY: u64 = 4096;
const KEYS: u64 = MILLION;
const ROUNDS: usize = 15;
const ROUND: Duration = Duration::from_millis(200);

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    lab.print_peers();
    let servers = [lab.tidewall("")?, lab.redis()?, lab.valkey()?, lab.memcached(AMPLE_MEMORY)?];
    for server in &servers {
        run_once_per_key(server, Operation::Set, VALUE.len(), KEYS)?;
    }
    wait_until_quiet(&servers)?;
    contest::print_head("Command", ROUNDS);
    let mut verdicts = Vec::new();
    for (command, operation) in [("GET", Operation::Get), ("SET", Operation::Set)] {
        for (depth, least_lead) in DEPTHS {
            let traffic =
                |server| Traffic::new(server, TrafficSpec::new(operation, depth), uniform(0..KEYS, lab.seed));
            let mut sides: Vec<_> = servers.iter().map(traffic).collect::<Result<_>>()?;
            let name = format!("{command}, pipeline {depth}");
            let lead = contest::print_row(&name, &run_interleaved(&mut sides, ROUNDS, ROUND)?);
            verdicts.push(Verdict::at_least(least_lead, lead, format!("{name}, lead")));
        }
    }
    Ok(verdicts)
}
