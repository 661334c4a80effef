//! What the server tells the doctor. Counts are totals since the start, or since CONFIG RESETSTAT.

use std::sync::Arc;

use tidewall_shield::{Limits, OriginStatus, SharedStatus, SourceOptions, SourceStatus};
use tidewall_store::Policy;

/// The codes of errors that a client gets through no fault of its own. Sources count theirs themselves.
pub const WATCHED_CODES: [&str; 9] = [
    "OOM",
    "MISCONF",
    "READONLY",
    "NOREPLICAS",
    "BUSY",
    "LOADING",
    "CLUSTERDOWN",
    "MASTERDOWN",
    "BACKENDDOWN",
];

pub struct Statistics {
    /// In Unix milliseconds.
    pub now: u64,
    pub commands: u64,
    pub writes: u64,
    pub hits: u64,
    pub misses: u64,
    pub evictions: u64,
    pub policy: Policy,
    /// For those of [`WATCHED_CODES`] that have been given.
    pub errors: Vec<(&'static str, ErrorStatistics)>,
    /// Connections that were turned away.
    pub rejections: ErrorStatistics,
    pub shared: Option<SharedStatus>,
    pub sources: Vec<SourceStatistics>,
    pub origins: Vec<OriginStatistics>,
    /// The client with the largest buffers, if clients hold enough for that to matter.
    pub largest_client: Option<ClientStatistics>,
}

pub struct SourceStatistics {
    pub name: String,
    /// None for a source with a lease.
    pub origin: Option<String>,
    pub pattern: String,
    /// None for a source with a lease.
    pub options: Option<Arc<SourceOptions>>,
    pub status: SourceStatus,
}

pub struct OriginStatistics {
    pub name: String,
    pub limits: Limits,
    pub status: OriginStatus,
}

pub struct ErrorStatistics {
    pub count: u64,
    /// As the latest client got it.
    pub last: String,
}

pub struct ClientStatistics {
    pub id: u64,
    pub address: String,
    pub name: String,
    pub buffered_bytes: u64,
}
