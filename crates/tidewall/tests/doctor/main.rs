//! Provoking each finding on a real server, and asking for it as an operator does.

mod asking;
mod errors;
mod keys;
mod memory;
mod rig;
mod sizing;
mod sources;
mod streams;
