//! When changes are reported, and which servers answer: replicas, slow commits, barriers and switchovers.

mod barriers;
mod commits;
mod lag;
mod primacy;
mod replicas;
mod rig;
mod switchovers;
