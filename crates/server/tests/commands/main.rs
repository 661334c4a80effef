//! What commands do, tested through `Session` with no process, socket or wall clock.
//!
//! Tests that need one of those, or a real Redis to compare with, are in `crates/tidewall/tests/server`.

mod access;
mod barriers;
mod bitmaps;
mod bloom;
mod compact_rows;
mod conditions;
mod connection;
mod diagnostics;
mod events;
mod fast_path;
mod field_ttls;
mod freeing;
mod geo;
mod hashes;
mod leases;
mod lists;
mod lone;
mod overdraft;
mod pins;
mod reference;
mod reports;
mod rig;
mod scripts;
mod sets;
mod sharding;
mod sort;
mod sorted_sets;
mod source_commands;
mod source_pipelines;
mod streams;
mod transactions;
mod upkeep;
