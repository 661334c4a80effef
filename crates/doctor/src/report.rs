//! The report, which the dashboard draws. It holds names of keys, as shortened text, and never a value.
//!
//! Times are Unix milliseconds. Every series is a column with one number for each of its history's `times`,
//! and is zero from before its subject existed.

use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub now: u64,
    /// Those that are going on first, then those that ended, newest first.
    pub findings: Vec<Finding>,
    /// A point a second, for five minutes.
    pub recent: History,
    /// A point every 30 seconds, for an hour.
    pub hour: History,
    /// Largest first.
    pub prefixes: Vec<Prefix>,
    /// Busiest first.
    pub hot_keys: Vec<HotKey>,
    /// Largest first.
    pub big_keys: Vec<BigKey>,
    pub expiries: Expiries,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct History {
    /// Oldest first.
    pub times: Vec<u64>,
    pub commands_a_second: Vec<f32>,
    pub memory: Memory,
    pub sources: Vec<SourceHistory>,
    pub origins: Vec<OriginHistory>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Series<T> {
    pub name: String,
    pub values: Vec<T>,
}

/// In bytes.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Memory {
    pub used: Vec<u64>,
    pub limit: Vec<Option<u64>>,
    /// Exact, and adds up to `used`: `keys without a TTL`, `keys with a TTL`, `sources`, `clients` and so on.
    pub by_purpose: Vec<Series<u64>>,
    /// Estimates for the largest prefixes, such as `export:`. The last is `(everything else)`, which
    /// brings the sum to `used`.
    pub by_prefix: Vec<Series<u64>>,
    pub evictions_a_second: Vec<f32>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct SourceHistory {
    pub name: String,
    /// None for a source with a lease.
    pub origin: Option<String>,
    /// Reads a second: `hit`, `stale`, `null`, `gated`, `joined`, `loaded`, `shed` and `failed`.
    pub reads: Vec<Series<f32>>,
    /// The mean time of its queries, where there were any.
    pub load_ms: Vec<Option<f32>>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct OriginHistory {
    pub name: String,
    pub max_concurrency: usize,
    pub queries_a_second: Vec<f32>,
    pub failures_a_second: Vec<f32>,
    /// The mean time of its sources' queries, where there were any.
    pub latency_ms: Vec<Option<f32>>,
    /// The mean number of queries under way.
    pub running: Vec<f32>,
    /// How many were allowed, or 0 before the origin was declared.
    pub limit: Vec<usize>,
    /// Keys waiting for a query.
    pub queued: Vec<u64>,
    pub breaker_open: Vec<bool>,
    /// None where it follows no changes, or the stream is down.
    pub stream_lag_ms: Vec<Option<u64>>,
    pub stream_down: Vec<bool>,
}

/// An estimate, from a sample.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Prefix {
    pub prefix: String,
    pub bytes: u64,
    pub keys: u64,
    pub bytes_without_ttl: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HotKey {
    pub key: String,
    pub db: usize,
    /// An estimate, from a sample.
    pub requests_a_second: f32,
    /// The source that protects it.
    pub source: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BigKey {
    pub key: String,
    pub db: usize,
    /// As TYPE names it.
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub bytes: u64,
    pub expires_in_ms: Option<u64>,
}

/// An estimate, from a sample, of how many keys expire in each coming step of time.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Expiries {
    /// When the first step begins.
    pub from: u64,
    pub step_ms: u64,
    pub keys: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    /// `memory-spike`, `slow-source`, `absent-flood`, `expiry-wave`, `hot-key`, `hidden-row`, `stale-value`, `stream-lag`,
    /// `stream-lost` or `breaker-open`.
    pub kind: &'static str,
    /// One sentence.
    pub message: String,
    /// A sentence for each fact.
    pub evidence: Vec<String>,
    pub remedy: String,
    /// TOML to paste into the configuration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<String>,
    #[serde(flatten)]
    pub subject: Subject,
    /// Whether it is still going on.
    pub active: bool,
    pub first_seen: u64,
    pub last_seen: u64,
}

/// What a finding is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Subject {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
}
