//! Weighing entries by the time that they take to load again.
//!
//! The time is kept for a whole source, so that all of its entries follow when it changes. An entry holds only its
//! *slowness*: how many times that time must be doubled for its key. Weights are relative to the mean of the
//! sources' resident entries. Whatever has no known time, such as a client's key, counts as that mean. So a source
//! that comes to fill the memory weighs no more than clients' keys, however slow it is.

use super::sample::Partition;
use crate::shard::Spaces;
use crate::table::Table;

/// Times within this factor of the mean count as equal, since timings are no more exact.
const TOLERANCE: f64 = 1.5;
/// About how many scans the share of slow keys is averaged over.
const SCANS_AVERAGED: f64 = 8.0;

/// What it takes to load a source's key again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    /// The origin's time for a typical key of the source. It is above zero.
    pub seconds: f32,
    /// This key takes `2^slowness` times as long.
    pub slowness: u8,
}

/// Moves a cost that is relative to the mean toward 1, by as much as the tolerance.
#[inline(always)]
pub(crate) fn weight_of(relative_cost: f64) -> f64 {
    let least = relative_cost * (1.0 / TOLERANCE);
    let most = relative_cost * TOLERANCE;
    // Plain comparisons, which unlike `clamp` are one instruction each.
    let raised = if least > 1.0 { least } else { 1.0 };
    if most < raised { most } else { raised }
}

pub(super) struct MeanCost {
    seconds: f64,
    /// What slow keys multiply the mean by.
    slow_key_factor: f64,
}

impl Default for MeanCost {
    fn default() -> Self {
        Self { seconds: 1.0, slow_key_factor: 1.0 }
    }
}

impl MeanCost {
    /// The time of the table's typical key, over the mean.
    #[inline]
    pub(super) fn relative_cost(&self, table: &Table) -> f64 {
        table.load_seconds.map_or(1.0, |seconds| f64::from(seconds) / self.seconds)
    }

    pub(super) fn update(&mut self, spaces: &Spaces, partitions: &[Partition]) {
        let mut entries = 0.0;
        let mut total_seconds = 0.0;
        for partition in partitions {
            if let Some(seconds) = spaces[partition.space].values.load_seconds {
                entries += partition.len as f64;
                total_seconds += partition.len as f64 * f64::from(seconds);
            }
        }
        if entries > 0.0 {
            self.seconds = self.slow_key_factor * total_seconds / entries;
        }
    }

    /// Takes the time to load a sample of entries: by their sources' times alone, and with their slowness.
    pub(super) fn observe(&mut self, typical_seconds: f64, own_seconds: f64) {
        if typical_seconds > 0.0 {
            self.slow_key_factor += (own_seconds / typical_seconds - self.slow_key_factor) / SCANS_AVERAGED;
        }
    }
}
