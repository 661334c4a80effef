//! The dashboard, metrics, probes and log, as an operator meets them.

mod access;
mod browser;
mod limits;
mod log;
mod metrics;
mod monitoring;
mod rig;
