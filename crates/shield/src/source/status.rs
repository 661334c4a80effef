//! What a source can say about itself and about one key.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidewall_store::{Entry, Note};

use super::read::{Standing, take_resident};
use super::{LoadTimes, Source, StreamStatus};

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
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceStatus {
    /// Fresh values.
    pub keys: usize,
    pub stale_copies: usize,
    /// Remembered nulls and failures.
    pub nulls: usize,
    pub loading: usize,
    pub memory: usize,
    pub reads: Reads,
    pub load_times: LoadTimes,
    pub gate: Option<GateStatus>,
    pub warm: WarmStatus,
    pub stream: Option<StreamStatus>,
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

#[derive(Clone, Copy)]
pub(crate) enum Count {
    Stale,
    Null,
    Gated,
    Loaded,
    Joined,
    Shed,
    Failed,
}

/// Hits are not here: each shard counts its own, under the lock that a hit takes anyway.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Counters([AtomicU64; Count::Failed as usize + 1]);

impl Counters {
    pub(crate) fn add(&self, count: Count) {
        self.0[count as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn reads(&self, hit: u64) -> Reads {
        let [stale, null, gated, loaded, joined, shed, failed] = self.0.each_ref().map(|at| at.load(Relaxed));
        Reads { hit, stale, null, gated, loaded, joined, shed, failed }
    }

    pub(crate) fn reset(&self) {
        self.0.iter().for_each(|count| count.store(0, Relaxed));
    }
}

impl Source {
    /// Whether the gate is built, no warm-up is under way, and any change stream and shared tier are up
    /// and have settled.
    pub fn is_ready(&self) -> bool {
        !self.warm_status().running
            && self.is_covered()
            && self.stream.as_ref().is_none_or(|stream| stream.has_settled(self.clock.now()))
            && self.gate.as_ref().is_none_or(|gate| gate.status().state != GateState::Building)
    }

    pub fn warm_status(&self) -> WarmStatus {
        self.warming.status.lock().clone()
    }

    /// Unlike [`status`](Self::status), it does not lock the store.
    #[doc(hidden)]
    pub fn gate_status(&self) -> Option<GateStatus> {
        self.gate.as_ref().map(|gate| gate.status())
    }

    pub fn status(&self) -> SourceStatus {
        self.catch_up(self.clock.now());
        let census = self.store.lock_all(self.clock.now()).census(&[self.space]);
        let set_aside = self.store.lock_all(self.clock.now()).census(&self.spaces()[1..]);
        SourceStatus {
            keys: census.keys,
            stale_copies: census.stale + set_aside.keys + set_aside.stale,
            nulls: census.notes,
            loading: census.tickets,
            memory: census.memory + set_aside.memory,
            reads: self.counters.reads(census.hits),
            load_times: self.load_times.lock().clone(),
            gate: self.gate_status(),
            warm: self.warm_status(),
            stream: self.stream.as_ref().and_then(|stream| stream.status()),
        }
    }

    pub(crate) fn reset_counters(&self) {
        self.counters.reset();
    }

    /// What is known of one of the source's keys. It loads nothing.
    pub fn explain(&self, key: &[u8]) -> Explanation {
        let key = self.key(key);
        let mut locked = self.lock(&key);
        let now = locked.now();
        let times = |entry: Entry| (entry.stored_at(), entry.deadline());
        let (fresh, stale) = (locked.peek(&key).map(times), locked.stale(&key, false).map(times));
        let stale = stale.or_else(|| {
            let (copy, overdue) = self.set_aside_copy(&mut locked, &key)?;
            Some((take_resident(&mut locked, &copy, |entry| entry.stored_at())?, Some(now - overdue)))
        });
        let (null_until, failure) = match locked.note(&key) {
            Some((Note::Null, until)) => (Some(until), None),
            Some((Note::Failure(cause), _)) => (None, Some(String::from_utf8_lossy(cause).into_owned())),
            None => (None, None),
        };
        let loading = locked.ticket(&key).is_some();
        let state = match self.standing(&mut locked, &key) {
            _ if fresh.is_some() => KeyState::Fresh,
            _ if stale.is_some() => KeyState::Stale,
            Standing::Null => KeyState::Null,
            Standing::Gated => KeyState::Gated,
            _ if loading => KeyState::Loading,
            _ => KeyState::Absent,
        };
        let (stored_at, deadline) = fresh.or(stale).unwrap_or((None, null_until));
        let between = |from: Option<u64>, to: Option<u64>| to?.checked_sub(from?).map(Duration::from_millis);
        Explanation {
            state,
            age: between(stored_at, Some(now)),
            expires_in: between(Some(now), deadline),
            stale_for: stale.and(between(deadline, Some(now))),
            loading,
            failure,
        }
    }
}
