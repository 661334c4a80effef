//! How many blocks a layer needs.
//!
//! The classic formula is too hopeful for a blocked filter: some blocks get more than their share of items,
//! and those cause most of the false positives. Here the visits to a block are Poisson with mean `load`, and
//! each sets `k` of its `m` bits at random. Then `i` given bits are all clear with probability
//!
//! ```text
//! clear(i) = exp(load * ((1 - i/m)^k - 1))
//! ```
//!
//! and inclusion-exclusion gives the exact chance that any number of random probes all find set bits. With
//! `k` probes that is the mean of a block's error rate, and with `2k` the mean of its square.
//!
//! The promise is about each filter, not the average one, and a small filter has few blocks to average over.
//! So a layer gets the fewest blocks that keep the mean plus several standard deviations within the target.

use super::layer::{BLOCK_BITS, BLOCK_BYTES, Geometry};
use crate::bloom::MAX_BYTES;

/// The share of the promised rate to aim for, so that a count over a finite sample is within it too.
const HEADROOM: f64 = 0.7;
const DEVIATIONS: f64 = 6.0;
/// Below this rate for one block, uneven loads waste more memory than a further visit costs.
const LOWEST_BLOCK_RATE: f64 = 5e-4;
/// Looser rates save next to nothing, and items lost as false positives would swamp the model.
const HIGHEST_RATE: f64 = 0.25;
/// Uneven loads put the best number of bits a little below the classic `-log2(rate)`.
const BITS_PER_HALVING: f64 = 0.87;
/// Enough for the lowest block rate, and few enough for the alternating sum to stay precise.
const MOST_BITS: usize = 10;
const TERMS: usize = 2 * MOST_BITS + 1;

/// The smallest layer that keeps `error_rate` when full, if one fits in [`MAX_BYTES`].
pub(super) fn fit(capacity: u64, error_rate: f64) -> Option<Geometry> {
    let rate = error_rate.min(HIGHEST_RATE);
    let visits = (rate * HEADROOM).log(LOWEST_BLOCK_RATE).ceil();
    let block_rate = (rate * HEADROOM).powf(visits.recip());
    let bits = ((-block_rate.log2() * BITS_PER_HALVING).round() as usize).clamp(1, MOST_BITS);

    // False positives go uncounted when added, so a full layer has seen more items than its capacity.
    let all_visits = capacity as f64 / (1.0 - rate) * visits;
    let once = Probes::new(bits, bits);
    let twice = Probes::new(2 * bits, bits);
    let suffice = |blocks: u32| {
        let load = all_visits / f64::from(blocks);
        let mean = once.all_set(load);
        let variance = (twice.all_set(load) - mean * mean).max(0.0);
        mean + DEVIATIONS * (variance / f64::from(blocks)).sqrt() <= block_rate
    };

    let mut too_few = 0;
    let mut blocks = (MAX_BYTES / BLOCK_BYTES as u64) as u32;
    if !suffice(blocks) {
        return None;
    }
    while blocks - too_few > 1 {
        let middle = too_few.midpoint(blocks);
        if suffice(middle) { blocks = middle } else { too_few = middle }
    }
    Some(Geometry { capacity, blocks, visits: visits as u16, bits: bits as u16 })
}

/// The terms of the inclusion-exclusion sum for some random probes of one block.
struct Probes {
    count: usize,
    /// The expected number of ways to choose `i` of the distinct bits probed, with the term's sign.
    weights: [f64; TERMS],
    /// The chance that one visit sets any of `i` given bits.
    touched: [f64; TERMS],
}

impl Probes {
    fn new(count: usize, bits_per_visit: usize) -> Self {
        let share = |bits: usize| bits as f64 / BLOCK_BITS as f64;
        let mut weights = [0.0; TERMS];
        weights[0] = 1.0;
        for probes in 1..=count {
            for i in (1..=probes).rev() {
                // A choice of `i` bits either leaves out this probe's bit, or is that bit and `i - 1` others.
                weights[i] = weights[i] * (1.0 - share(i)) - weights[i - 1] * (1.0 - share(i - 1));
            }
        }
        let touched = std::array::from_fn(|i| 1.0 - (1.0 - share(i)).powi(bits_per_visit as i32));
        Self { count, weights, touched }
    }

    fn all_set(&self, load: f64) -> f64 {
        (0..=self.count).map(|i| self.weights[i] * (-load * self.touched[i]).exp()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_model_agrees_with_simulated_blocks() {
        let blocks = 4000;
        let load = 50;
        let bits = 6;
        let mut random = fastrand::Rng::with_seed(1);
        let mut set = vec![[false; BLOCK_BITS]; blocks];
        for _ in 0..blocks * load {
            let block = &mut set[random.usize(..blocks)];
            for _ in 0..bits {
                block[random.usize(..BLOCK_BITS)] = true;
            }
        }
        for probes in [bits, 2 * bits] {
            let fills = set.iter().map(|block| block.iter().filter(|&&bit| bit).count() as f64 / 512.0);
            let simulated = fills.map(|fill| fill.powi(probes as i32)).sum::<f64>() / blocks as f64;
            let modelled = Probes::new(probes, bits).all_set(load as f64);
            assert!((simulated / modelled - 1.0).abs() < 0.05, "{probes} probes: {simulated} and {modelled}");
        }
    }
}
