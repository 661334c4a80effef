//! Nodes that forward to a real Redis: standalone, behind Sentinel, or a cluster.

mod blocking;
mod channels;
mod cluster;
mod commands;
mod conditions;
mod differential;
mod failures;
mod fleet;
mod functions;
mod guard;
mod guarded_functions;
mod learned;
mod leases;
#[allow(dead_code)]
#[path = "../server/rig.rs"]
mod rig;
mod tracking;
mod transactions;
