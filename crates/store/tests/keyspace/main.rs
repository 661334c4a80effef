//! The keyspace, through its public interface. Time is a number that the tests advance.

mod capacity;
mod changes;
mod compaction;
mod costs;
mod eviction;
mod expiry;
mod index;
#[cfg(debug_assertions)]
mod lock_rules;
mod model;
mod overdraft;
mod refusal;
mod removal;
mod rig;
mod shares;
mod sizing;
mod snapshot;
mod sources;
mod threads;
