//! Stalls and memory while the keyspace grows.

use anyhow::{Result, ensure};

use super::Measure;
use super::expiry::{MAX_STALL, expire_together, millis};
use crate::lab::Lab;
use crate::load::{self, MILLION};
use crate::server::Server;
use crate::usage::resident_bytes;
use crate::verdict::Verdict;

pub const MEASURE: Measure = Measure {
    name: "growth",
    about: "Stalls and bytes a key from 1 to 10 million keys, beside Valkey",
    is_pinned: true,
    run,
};

const MILLIONS: u64 = 10;
/// What "flat" means: the most bytes a key at any million, over the fewest.
const MAX_SPREAD: f64 = 1.10;

struct Step {
    worst_ping_ms: f64,
    bytes_a_key: f64,
}

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let baseline = expire_together("Valkey", &lab.valkey()?)?;
    let valkey = grow(&lab.valkey()?)?;
    let tidewall = grow(&lab.tidewall("")?)?;

    println!("\n{:8}{:>20}{:>20}", "", "worst PING, ms", "bytes a key");
    println!("millions{:>10}{:>10}{:>10}{:>10}", "Tidewall", "Valkey", "Tidewall", "Valkey");
    for (millions, (ours, theirs)) in (1..).zip(tidewall.iter().zip(&valkey)) {
        println!(
            "{millions:>8}{:>10.2}{:>10.2}{:>10.1}{:>10.1}",
            ours.worst_ping_ms, theirs.worst_ping_ms, ours.bytes_a_key, theirs.bytes_a_key
        );
    }
    let stall = tidewall.iter().map(|step| step.worst_ping_ms).fold(0.0, f64::max);
    let sizes = || tidewall.iter().map(|step| step.bytes_a_key);
    let spread = sizes().fold(0.0, f64::max) / sizes().fold(f64::INFINITY, f64::min);
    Ok(vec![
        Verdict::at_most(MAX_STALL, stall / baseline.worst_ping_ms, "worst PING / Valkey's in mass expiry"),
        Verdict::at_most(MAX_SPREAD, spread, "bytes a key, most / fewest"),
    ])
}

fn grow(server: &Server) -> Result<Vec<Step>> {
    let mut connection = server.connect()?;
    let idle = resident_bytes(server.pid())?;
    let mut steps = Vec::new();
    for keys in (1..=MILLIONS).map(|millions| millions * MILLION) {
        let worst_ping = load::fill(server, keys - MILLION..keys, &[])?;
        ensure!(redis::cmd("DBSIZE").query::<u64>(&mut connection)? == keys, "the server lost keys");
        let bytes = resident_bytes(server.pid())?.saturating_sub(idle);
        steps.push(Step { worst_ping_ms: millis(worst_ping), bytes_a_key: bytes as f64 / keys as f64 });
    }
    Ok(steps)
}
