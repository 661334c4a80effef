//! Tail latency at a fixed rate.
//!
//! A virtual machine pauses for milliseconds, and over a long run those pauses are every server's tail. So sides
//! take many short turns, and the median turn is compared. A turn is long enough to meet work that a server does
//! ten times a second. Rarer stalls show only in the tail over all turns, beside that of a server that only echoes.

use std::time::Duration;

use anyhow::Result;

use crate::traffic::Traffic;
use crate::verdict::{median, percentile};

pub const ROUNDS: usize = 25;
const ROUND: Duration = Duration::from_millis(100);

/// One side's latencies in microseconds, for each round.
#[derive(Default)]
pub struct Latencies(Vec<Vec<f64>>);

impl Latencies {
    pub fn in_median_round(&self, share: f64) -> f64 {
        median(self.0.iter().map(|round| percentile(round.iter().copied(), share)))
    }

    pub fn over_all_rounds(&self, share: f64) -> f64 {
        percentile(self.0.iter().flatten().copied(), share)
    }
}

/// In each round, every side is sent `rate` operations a second, in a random order.
pub fn measure(sides: &mut [Traffic], rate: f64) -> Result<Vec<Latencies>> {
    let mut latencies = Vec::from_iter(sides.iter().map(|_| Latencies::default()));
    let mut order = Vec::from_iter(sides.iter_mut().zip(&mut latencies));
    for _ in 0..ROUNDS {
        fastrand::shuffle(&mut order);
        for (side, latencies) in &mut order {
            let round = side.send_at_rate(rate, ROUND)?;
            latencies.0.push(round.iter().map(|took| took.as_secs_f64() * 1e6).collect());
        }
    }
    Ok(latencies)
}
