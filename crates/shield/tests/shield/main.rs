//! The shield against a scripted origin, in paused time wherever time matters.

mod batching;
mod breaker;
mod building;
mod failures;
mod fleet;
mod gate;
mod groups;
mod held_store;
mod intake;
mod invalidation;
mod leases;
mod lifetimes;
mod limits;
mod overload;
mod patterns;
mod refresh;
mod reloads;
mod rig;
mod schedules;
mod script;
mod settle;
mod status;
mod streams;
mod warm;
