//! What the server tells the doctor. Counts are totals since the start, or since CONFIG RESETSTAT.

use std::time::Duration;

use tidewall_shield::{OriginStatus, SourceStatus};

pub struct Statistics {
    /// In Unix milliseconds.
    pub now: u64,
    pub commands: u64,
    pub writes: u64,
    pub hits: u64,
    pub misses: u64,
    pub evictions: u64,
    pub sources: Vec<SourceStatistics>,
    pub origins: Vec<OriginStatistics>,
    /// The client with the largest buffers, if clients hold enough for that to matter.
    pub largest_client: Option<ClientStatistics>,
}

pub struct SourceStatistics {
    pub name: String,
    /// None for a source with a lease.
    pub origin: Option<String>,
    /// Zero if it remembers no nulls.
    pub null_ttl: Duration,
    pub status: SourceStatus,
}

pub struct OriginStatistics {
    pub name: String,
    pub max_concurrency: usize,
    pub status: OriginStatus,
}

pub struct ClientStatistics {
    pub id: u64,
    pub address: String,
    pub name: String,
    pub buffered_bytes: u64,
}
