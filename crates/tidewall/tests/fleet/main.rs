//! Whole nodes over real Redis deployments.

mod background;
mod changes;
mod check;
mod failovers;
mod identity;
mod links;
mod locks;
mod reloads;
mod rig;
mod shapes;
mod shards;
mod stalls;
mod traffic;
