//! Whole nodes over real Redis deployments.

mod background;
mod changes;
mod check;
mod failovers;
mod links;
mod locks;
mod rig;
mod shapes;
mod stalls;
mod traffic;
