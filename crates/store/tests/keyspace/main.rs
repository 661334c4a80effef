//! The keyspace, through its public interface. Time is a number that the tests advance.

mod capacity;
mod eviction;
mod expiry;
mod index;
mod model;
mod overdraft;
mod refusal;
mod rig;
mod shares;
mod snapshot;
mod sources;
mod threads;
