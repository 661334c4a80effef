//! What needs the running binary: sockets, threads, signals, files, resident memory, and comparisons with Redis.
//!
//! Other tests of commands are in `crates/server/tests/commands`.

mod access;
mod bitmaps;
mod budget;
mod clients;
mod conditions;
mod connection;
mod costs;
mod crossing;
mod differential;
mod empty_lists;
mod events;
mod field_ttls;
mod geo;
mod hashes;
mod hyperloglog;
mod lifecycle;
mod lists;
mod lone;
mod oracle;
mod protection;
mod reload;
mod reload_races;
mod reports;
mod rig;
mod scripts;
mod sets;
mod snapshots;
mod sort;
mod sorted_sets;
mod source_pipelines;
mod streams;
mod transactions;
mod wire;
