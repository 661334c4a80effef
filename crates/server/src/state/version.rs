//! The versions that the server reports.

/// The version that clients are told, because they switch features on by it.
pub(crate) const REDIS_VERSION: &str = "7.4.0";
pub(crate) const TIDEWALL_VERSION: &str = env!("CARGO_PKG_VERSION");
