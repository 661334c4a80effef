//! One file for each measure.

mod bloom;
mod cold_reads;
mod consistency;
mod cost;
mod expiry;
mod filter_read;
mod fleet;
mod freshness;
mod group_hit;
mod growth;
mod history;
mod joins;
mod library;
mod memory;
mod misses;
mod overload;
mod queries;
mod rows;
mod scale;
mod sizing;
mod snapshot;
mod soak;
mod source_hit;
mod speed;
mod streams;
mod strict;
mod sync;
mod threads;
mod types;
mod workloads;

use anyhow::Result;

use crate::lab::Lab;
use crate::verdict::Verdict;

pub const MEASURES: &[Measure] = &[
    speed::MEASURE,
    workloads::MEASURE,
    filter_read::MEASURE,
    threads::MEASURE,
    cold_reads::MEASURE,
    overload::MEASURE,
    memory::MEASURE,
    rows::MEASURE,
    misses::MEASURE,
    sizing::MEASURE,
    cost::MEASURE,
    source_hit::MEASURE,
    group_hit::MEASURE,
    expiry::MEASURE,
    growth::MEASURE,
    snapshot::MEASURE,
    bloom::MEASURE,
    freshness::MEASURE,
    joins::MEASURE,
    consistency::MEASURE,
    sync::MEASURE,
    strict::MEASURE,
    history::MEASURE,
    queries::MEASURE,
    types::MEASURE,
    streams::MEASURE,
    library::MEASURE,
    fleet::MEASURE,
    scale::MEASURE,
    soak::MEASURE,
];

pub struct Measure {
    pub name: &'static str,
    pub about: &'static str,
    /// Whether servers and client get a core each. With a database as well, two cores are too few.
    pub is_pinned: bool,
    /// Prints its figures as they come.
    pub run: fn(&Lab) -> Result<Vec<Verdict>>,
}
