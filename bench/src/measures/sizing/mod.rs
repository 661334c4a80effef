//! How well a server predicts its misses under half and twice its `maxmemory`, and what the predicting costs.
//!
//! Each trace is replayed as `misses` does it, through a server with room for about a tenth of its keys. That server's
//! curve, from TW.DOCTOR, is then compared with the misses of two more, which really have half and twice the limit.

mod cost;

use std::collections::HashSet;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use super::Measure;
use super::misses::{Replay, traces};
use crate::lab::Lab;
use crate::server::Server;
use crate::table;
use crate::verdict::Verdict;

pub const MEASURE: Measure = Measure {
    name: "sizing",
    about: "Predicted against measured misses at half and twice the memory, and the cost of predicting",
    is_pinned: true,
    run,
};

const MAX_ERROR: f64 = 0.10;
const SCALES: [(&str, f64); 2] = [("half", 0.5), ("twice", 2.0)];

#[derive(Deserialize)]
struct Report {
    sizing: Curve,
}

#[derive(Deserialize)]
struct Curve {
    reads: usize,
    sampled_share: f64,
    points: Vec<CurvePoint>,
}

#[derive(Deserialize)]
struct CurvePoint {
    scale: f64,
    misses: f64,
}

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    println!(
        "Misses under allkeys-adaptive, with room for about a tenth of the keys, and with half and twice that.\n"
    );
    let columns = ["Keys sampled", "Misses", "Half: predicted", "measured", "Twice: predicted", "measured"];
    table::head("Trace", &columns);
    let mut verdicts = Vec::new();
    for trace in traces::given_or_synthetic(lab)? {
        let reads = trace.reads();
        let replay = Replay::of(&reads, HashSet::<_>::from_iter(&reads).len());
        let server = replay.server(lab, 1.0)?;
        let (misses, _) = replay.send(&server)?;
        let curve = curve_of(&server, reads.len())?;
        drop(server);
        let mut cells = vec![format!("1 in {:.0}", curve.sampled_share.recip()), misses.to_string()];
        for (name, scale) in SCALES {
            let point = curve.points.iter().find(|point| point.scale == scale);
            let predicted =
                point.with_context(|| format!("the curve has no point at {name} the size"))?.misses;
            let measured = replay.send(&replay.server(lab, scale)?)?.0 as f64;
            cells.extend([predicted, measured].map(|misses| misses.to_string()));
            let error = (predicted / measured - 1.0).abs();
            verdicts.push(Verdict::at_most(
                MAX_ERROR,
                error,
                format!("{}, error at {name} the size", trace.name),
            ));
        }
        table::row(&trace.name, cells);
    }
    verdicts.push(cost::measure(lab)?);
    Ok(verdicts)
}

/// Waits for the doctor, which looks once a second, to have seen all of the reads.
fn curve_of(server: &Server, reads: usize) -> Result<Curve> {
    let connection = &mut server.connect()?;
    for _ in 0..100 {
        let report: String = redis::cmd("TW.DOCTOR").query(connection)?;
        let curve = serde_json::from_str::<Report>(&report)?.sizing;
        if curve.reads >= reads {
            return Ok(curve);
        }
        sleep(Duration::from_millis(50));
    }
    bail!("the curve covers five minutes, and the trace took longer")
}
