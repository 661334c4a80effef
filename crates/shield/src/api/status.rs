//! What sources, origins and the fleet report about themselves.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Flush, FlushCounts, LoadTimes, MissCounters, Misses, ReadError, TracedTable};

/// Where an answer came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Served {
    /// A fresh value in memory.
    Hit,
    /// A copy past its TTL, while it is refreshed or because the load failed.
    Stale,
    /// A remembered absence.
    Null,
    /// The gate knows that there is no such key.
    Gated,
    /// A load that this read began, whatever was found.
    Loaded,
    /// A load that was already under way.
    Joined,
}

/// How reads were answered. Each read counts once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reads {
    pub hit: u64,
    pub stale: u64,
    /// By a remembered null.
    pub null: u64,
    pub gated: u64,
    /// By a load that the read began, whatever was found.
    pub loaded: u64,
    pub joined: u64,
    pub shed: u64,
    pub failed: u64,
    #[doc(hidden)]
    pub misses: Misses,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceStatus {
    /// Fresh values.
    pub keys: usize,
    pub stale_copies: usize,
    /// Remembered nulls.
    pub nulls: usize,
    /// Remembered failures.
    pub failures: usize,
    pub loading: usize,
    pub memory: usize,
    pub reads: Reads,
    pub load_times: LoadTimes,
    /// Those of the queries in `load_times` that failed, or all of whose keys did.
    pub failed_queries: u64,
    pub last_errors: LastErrors,
    /// The most keys that its loader takes in one query at present.
    pub batch_limit: usize,
    /// Why that is 1, if the loader says.
    pub unbatched_because: Option<String>,
    pub gate: Option<GateStatus>,
    pub warm: WarmStatus,
    pub stream: Option<StreamStatus>,
    /// Values that the audit has compared with the origin.
    pub audited: u64,
    /// Those of them that were stale, and were dropped.
    pub audit_stale: u64,
    /// Whether its own breaker is open. Its origin has another.
    pub breaker_open: bool,
}

/// A source's latest error of each kind, however long ago it was.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LastErrors {
    pub failed_read: Option<ReadError>,
    pub shed_read: Option<ReadError>,
    pub query: Option<String>,
    /// Why the last key scan failed; `None` if it did not.
    pub scan: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GateState {
    /// Open until a scan finishes.
    Building,
    Built,
    /// Open, because it does not fit in memory.
    TooLarge,
    /// Open, because keys can come to exist unannounced, and no listing holds them all.
    Unlistable,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GateStatus {
    pub state: GateState,
    pub keys: u64,
    pub memory: usize,
    pub builds: u64,
    /// Rows that audits found behind the gate, which nobody had announced.
    pub hidden_rows: u64,
}

/// The warm-up under way, or the last one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WarmStatus {
    pub running: bool,
    pub listed: u64,
    pub loaded: u64,
    pub stopped_at_limit: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyState {
    Fresh,
    Stale,
    Null,
    Loading,
    Gated,
    /// Not in memory: a read would load it.
    Absent,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    pub state: KeyState,
    /// How long ago the value was stored.
    pub age: Option<Duration>,
    /// How much longer the value is fresh, or the null is remembered.
    pub expires_in: Option<Duration>,
    /// How long ago a stale copy expired.
    pub stale_for: Option<Duration>,
    pub loading: bool,
    /// The cause of a failure that is remembered.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamStatus {
    /// Why the stream is down; `None` while it is up.
    pub down: Option<String>,
    /// How far behind the database the stream was when it was last heard, if the feed can tell.
    pub lag: Option<Duration>,
    /// Keys that changes invalidated.
    pub keys_changed: u64,
    /// Times that the whole source was invalidated, by a change or after a gap.
    pub flushes: u64,
    pub flushes_by_cause: FlushCounts,
    pub last_flush: Option<Flush>,
    pub losses: u64,
    /// Groups that changes invalidated. Their keys that this node held count in `keys_changed`.
    pub groups_changed: u64,
    /// Statements that were to find a change's keys.
    pub lookups: u64,
    /// Those of them that failed, or could not begin.
    pub failed_lookups: u64,
    /// How each of the source's tables is traced, if the feed has said.
    pub tables: Vec<TracedTable>,
}

impl StreamStatus {
    pub(crate) fn count_flush(&mut self, flush: Flush) {
        self.flushes += 1;
        self.flushes_by_cause.add(flush.cause);
        self.last_flush = Some(flush);
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OriginStatus {
    /// Queries begun, key scans and lookups included.
    pub queries: u64,
    /// Queries that a breaker counted as failed.
    pub failures: u64,
    pub running: usize,
    /// How many queries may run at once now. It adapts, up to `max_concurrency`.
    pub limit: usize,
    /// Keys that are waiting for a query.
    pub queued: usize,
    /// Whether the breaker for failures that all of its sources share is open.
    pub breaker_open: bool,
}

/// A node's link to the shared tier, and its use of it since the start.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SharedStatus {
    /// Why the link is down; `None` while it is up.
    pub down: Option<String>,
    /// The nodes that were heard lately, this one included.
    pub nodes: usize,
    /// Loads that the tier answered, with a value or an absence.
    pub hits: u64,
    /// Loads that went on to the origin under a lock.
    pub locks_taken: u64,
    /// Loads that waited for another node's.
    pub lock_waits: u64,
    /// Loads whose lock was revoked or lapsed, so that nothing was kept.
    pub locks_lost: u64,
    /// Times that the link was lost, or a message missed.
    pub gaps: u64,
    /// New generations that this node gave to sources, each of which empties the source on every node.
    pub renewals: u64,
    /// Invalidated keys that the tier has not acknowledged yet.
    pub pending: usize,
    /// Lookups and lock calls that failed. Their loads went on without the tier.
    pub errors: u64,
    /// The cause of the last of those.
    pub last_error: Option<String>,
}

/// Which field of [`Reads`] a read counts in.
#[derive(Clone, Copy)]
pub(crate) enum ReadOutcome {
    /// Of a leased key in the shared Redis.
    SharedHit,
    Stale,
    Null,
    Gated,
    /// Of a leased key in the shared Redis. Other loads are counted by their cause.
    SharedLoad,
    Joined,
    Shed,
    Failed,
}

/// Hits in memory are not here: each shard counts its own, under the lock that a hit takes anyway.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct ReadCounters {
    counts: [AtomicU64; ReadOutcome::Failed as usize + 1],
    pub misses: MissCounters,
    pub last_failed: Mutex<Option<ReadError>>,
    pub last_shed: Mutex<Option<ReadError>>,
}

impl ReadCounters {
    pub(crate) fn add(&self, outcome: ReadOutcome) {
        self.counts[outcome as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn add_error(&self, error: &ReadError) {
        let (outcome, last) = match error {
            ReadError::Down { .. } => (ReadOutcome::Failed, &self.last_failed),
            ReadError::Busy { .. } => (ReadOutcome::Shed, &self.last_shed),
        };
        let mut last = last.lock();
        // A flood of one error is not copied for each read.
        if last.as_ref() != Some(error) {
            *last = Some(error.clone());
        }
        self.add(outcome);
    }

    pub(crate) fn reads(&self, hit: u64) -> Reads {
        let counts = self.counts.each_ref().map(|count| count.load(Relaxed));
        let [shared_hit, stale, null, gated, shared_load, joined, shed, failed] = counts;
        let misses = self.misses.read();
        let loaded = shared_load + misses.by_cause.iter().sum::<u64>();
        Reads { hit: hit + shared_hit, stale, null, gated, loaded, joined, shed, failed, misses }
    }

    pub(crate) fn reset(&self) {
        self.misses.reset();
        for count in &self.counts {
            count.store(0, Relaxed);
        }
    }
}
