//! What it costs to ask a Bloom filter, by BF.EXISTS or through a source's gate, beside a GET that hits.

use std::time::Duration;

use anyhow::{Result, ensure};
use redis::cmd;
use tidewall_testkit::Client;

use super::Measure;
use super::source_hit::table_of_items;
use crate::contest::{run_interleaved, wait_until_quiet};
use crate::keys::uniform;
use crate::lab::Lab;
use crate::load::{FIRST_ID, MILLION, VALUE, key};
use crate::server::Server;
use crate::table;
use crate::template::{FILTER, Operation};
use crate::traffic::{Traffic, TrafficSpec, run_once_per_key};
use crate::verdict::Verdict;

pub const MEASURE: Measure = Measure {
    name: "filter-read",
    about: "Server CPU time for BF.EXISTS and for a gated miss, beside a GET that hits",
    is_pinned: true,
    run,
};

const KEYS: u64 = MILLION;
const DEPTHS: [usize; 3] = [1, 16, 64];
const ROUNDS: usize = 31;
const ROUND: Duration = Duration::from_millis(100);
const SIDES: [&str; 3] = ["GET hit", "BF.EXISTS", "Gated miss"];
/// The gate lets one absent key in 10,000 through. Their queries are part of the cost.
const MIN_GATED_SHARE: f64 = 0.999;

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let folder = tempfile::tempdir()?;
    let source = table_of_items(&folder.path().join("items.db"), KEYS)? + "bloom = true";
    let servers = [lab.tidewall("")?, lab.tidewall("")?, lab.tidewall(&source)?];
    let [plain, filter, gate] = &servers;
    run_once_per_key(plain, Operation::Set, VALUE.len(), KEYS)?;
    fill_filter(filter)?;
    gate.wait_until_ready()?;
    wait_until_quiet(&servers)?;

    println!("Nanoseconds of server CPU time for a command, as the median of {ROUNDS} rounds.\n");
    table::head("Pipeline", &SIDES);
    let mut verdicts = Vec::new();
    for (depth, seed) in DEPTHS.into_iter().zip(lab.seed..) {
        let traffic = |server, operation, keys| {
            Traffic::new(server, TrafficSpec::new(operation, depth), uniform(keys, seed))
        };
        let mut sides = [
            traffic(plain, Operation::Get, 0..KEYS)?,
            traffic(filter, Operation::FilterRead, 0..KEYS)?,
            traffic(gate, Operation::GetAbsent, KEYS..FIRST_ID)?,
        ];
        let scores = run_interleaved(&mut sides, ROUNDS, ROUND)?;
        table::row(
            &depth.to_string(),
            scores.iter().map(|score| format!("{:.0}", 1e9 / score.per_cpu_second())),
        );
        for (name, score) in SIDES.iter().zip(&scores).skip(1) {
            let what = format!("pipeline {depth}, cost of {name} / a GET hit's");
            verdicts.push(Verdict::at_most(1.0, scores[0].over(score), what));
        }
    }
    let gated = Client::connect(gate.address.port()).source_field("item", "gated").int() as f64;
    let share = gated / gate.counter("keyspace_misses", "get_misses")? as f64;
    println!("\nThe gate answered {:.3}% of the misses.", share * 100.0);
    ensure!(share >= MIN_GATED_SHARE, "too many misses were not gated");
    Ok(verdicts)
}

fn fill_filter(server: &Server) -> Result<()> {
    let connection = &mut server.connect()?;
    cmd("BF.RESERVE").arg(FILTER).arg(0.01).arg(KEYS).exec(connection)?;
    for items in Vec::from_iter((0..KEYS).map(key)).chunks(1000) {
        cmd("BF.MADD").arg(FILTER).arg(items).exec(connection)?;
    }
    Ok(())
}
