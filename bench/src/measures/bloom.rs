//! The error rate and the size of a full Bloom filter.

use std::f64::consts::LN_2;
use std::ops::Range;

use anyhow::{Result, ensure};
use redis::{Connection, cmd};

use super::Measure;
use crate::lab::Lab;
use crate::load::{MILLION, key};
use crate::verdict::Verdict;

pub const MEASURE: Measure = Measure {
    name: "bloom",
    about: "False positives and bits of a filter with 10 million items",
    is_pinned: true,
    run,
};

const RATES: [f64; 2] = [0.01, 0.001];
const MAX_BITS_RATIO: f64 = 1.25;
const ITEMS: u64 = 10 * MILLION;
/// About 2,000 false positives at the lower rate, for a standard error near 2%.
const ABSENT_ITEMS: u64 = 2 * MILLION;
const BATCH: usize = 1000;
const FILTER: &str = "filter";

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let mut verdicts = Vec::new();
    for rate in RATES {
        let server = lab.tidewall("")?;
        let connection = &mut server.connect()?;
        cmd("BF.RESERVE").arg(FILTER).arg(rate).arg(ITEMS).arg("NONSCALING").exec(connection)?;
        count_positives(connection, "BF.MADD", 0..ITEMS)?;
        ensure!(
            count_positives(connection, "BF.MEXISTS", 0..ITEMS)? == ITEMS,
            "the filter forgot some items"
        );

        let false_positives = count_positives(connection, "BF.MEXISTS", ITEMS..ITEMS + ABSENT_ITEMS)?;
        let measured = false_positives as f64 / ABSENT_ITEMS as f64;
        let (bytes,): (u64,) = cmd("BF.INFO").arg(FILTER).arg("SIZE").query(connection)?;
        let bits = 8.0 * bytes as f64 / ITEMS as f64;
        let classic_bits = -rate.ln() / LN_2.powi(2);
        println!(
            "set to {rate:<5}  measured {measured:.6}  {bits:.2} bits an item (classic: {classic_bits:.2})"
        );
        verdicts.extend([
            Verdict::at_most(1.0, measured / rate, format!("at {rate}, measured rate / setting")),
            Verdict::at_most(
                MAX_BITS_RATIO,
                bits / classic_bits,
                format!("at {rate}, bits / a classic filter's"),
            ),
        ]);
    }
    Ok(verdicts)
}

fn count_positives(connection: &mut Connection, command: &str, numbers: Range<u64>) -> Result<u64> {
    let mut positives = 0;
    for first in numbers.clone().step_by(BATCH) {
        let items: Vec<_> = (first..numbers.end).take(BATCH).map(key).collect();
        let answers: Vec<u64> = cmd(command).arg(FILTER).arg(&items).query(connection)?;
        ensure!(answers.len() == items.len(), "{command} left some items unanswered");
        positives += answers.iter().sum::<u64>();
    }
    Ok(positives)
}
