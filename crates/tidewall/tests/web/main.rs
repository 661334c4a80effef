//! The dashboard, metrics, probes and log, as an operator meets them.

mod access;
mod browser;
mod chromium;
mod failures;
mod figures;
mod limits;
mod log;
mod metrics;
mod monitoring;
mod rig;
mod sizing;
mod sources;
