//! The report, which the dashboard draws. It holds names of keys, as shortened text, and never a value.
//!
//! Times are Unix milliseconds. Every series is a column with one number for each of its history's `times`,
//! and is zero from before its subject existed.

use std::ops::AddAssign;

use serde::Serialize;

/// The kinds of finding, the most urgent first: errors that clients get, then wrong values, then load.
pub const FINDING_KINDS: [&str; 19] = [
    "shared-down",
    "refused-writes",
    "refused-requests",
    "refused-clients",
    "failing-reads",
    "stream-lost",
    "breaker-open",
    "failing-scan",
    "unreachable-origin",
    "stream-lag",
    "stale-value",
    "hidden-row",
    "frequent-flushes",
    "slow-source",
    "too-small",
    "memory-spike",
    "absent-flood",
    "hot-key",
    "expiry-wave",
];

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub now: u64,
    /// Those that are going on first, by urgency, and then those that ended, newest first.
    pub findings: Vec<Finding>,
    /// Since the start. Neither a reload nor CONFIG RESETSTAT sets it back.
    pub savings: Savings,
    /// In the order of their names.
    pub sources: Vec<SourceSummary>,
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
    pub sizing: Option<Curve>,
}

/// An estimate of what the recent reads would have cost under other memory limits.
#[derive(Clone, Debug, Serialize)]
pub struct Curve {
    /// Five minutes, or the time since the present size was set.
    pub seconds: f32,
    /// Of sources, and of clients' own keys if the policy evicts any.
    pub reads: u64,
    pub sampled_share: f32,
    /// The limit that would hold every key, if one of the points does.
    pub working_set: Option<u64>,
    /// Smallest first, without those that what cannot be evicted would fill.
    pub points: Vec<CurvePoint>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CurvePoint {
    /// Of the present size, whose figures were counted and not estimated.
    pub scale: f64,
    pub maxmemory: u64,
    pub misses: u64,
    pub queries_a_second: f32,
}

impl Curve {
    pub fn present(&self) -> &CurvePoint {
        self.points.iter().find(|point| point.scale == 1.0).expect("the present size is never left out")
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct History {
    /// Oldest first.
    pub times: Vec<u64>,
    /// How long each point is.
    pub seconds: Vec<f32>,
    pub commands_a_second: Vec<f32>,
    /// Of all sources, in each point.
    pub savings: Vec<Savings>,
    pub memory: Memory,
    /// Of the source that was asked for.
    pub source: Option<SourceHistory>,
    pub origins: Vec<OriginHistory>,
}

/// What sources' reads cost their origins, and which protection spared them more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Savings {
    /// Reads that got a value or a nil. With no cache, each would have been a query.
    pub answered: u64,
    /// Reads that got an error.
    pub errors: u64,
    /// Loads, refreshes, warm-ups and audits that the origin answered. Under a lease, each nil counts as one.
    pub queries: u64,
    pub gated: u64,
    pub nulls: u64,
    pub joined: u64,
    pub stale: u64,
    /// Loads that needed no query of their own: they were in another's batch, or in the shared tier.
    pub batched: u64,
}

impl Savings {
    pub fn saved(&self) -> u64 {
        self.answered.saturating_sub(self.queries)
    }
}

impl AddAssign for Savings {
    fn add_assign(&mut self, other: Self) {
        self.answered += other.answered;
        self.errors += other.errors;
        self.queries += other.queries;
        self.gated += other.gated;
        self.nulls += other.nulls;
        self.joined += other.joined;
        self.stale += other.stale;
        self.batched += other.batched;
    }
}

/// Rates are means of the last ten seconds.
#[derive(Clone, Debug, Default, Serialize)]
pub struct SourceSummary {
    pub name: String,
    /// `hit`, `stale`, `null`, `gated`, `joined`, `loaded`, `shed` and `failed`.
    pub reads_a_second: [f32; 8],
    /// Of the `loaded`: `first_read`, `expired`, `evicted` and `invalidated`.
    pub misses_a_second: [f32; 4],
    pub errors_a_second: f32,
    pub failed_queries_a_second: f32,
    /// The share of its reads that memory answered, if there were any.
    pub hit_ratio: Option<f32>,
    /// The milliseconds that its queries took together, in each second.
    pub query_ms_a_second: f32,
    /// Since a source of its name was first declared.
    pub savings: Savings,
    pub last_error: Option<LastError>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct LastError {
    pub time: u64,
    pub text: String,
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
    /// Reads a second: `hit`, `stale`, `null`, `gated`, `joined`, `loaded`, `shed` and `failed`.
    pub reads: Vec<Series<f32>>,
    /// Loads a second, by cause.
    pub misses: Vec<Series<f32>>,
    /// Its figures up to this time were dropped to save memory, and are zero.
    pub dropped_until: Option<u64>,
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
    /// One of [`FINDING_KINDS`].
    pub kind: &'static str,
    /// One sentence. As in the evidence and the remedy, names are set off as Markdown's code spans are.
    pub message: String,
    /// The latest error behind it, as plain text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// A sentence for each fact.
    pub evidence: Vec<String>,
    pub remedy: String,
    /// TOML to paste into the configuration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<String>,
    /// The limit to set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maxmemory: Option<u64>,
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
    /// Of an error reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<&'static str>,
}
