//! What a source can say about itself and about one key.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidewall_store::{Entry, NegativeEntry};

use super::Source;
use super::read::{Fallback, take_resident};
use crate::api::{Explanation, GateState, GateStatus, KeyState, LastErrors, SourceStatus, WarmStatus};
use crate::fleet::LocalCache;

impl Source {
    /// Whether the gate is built, no warm-up is under way, and any change stream and shared tier are up
    /// and have settled.
    pub fn is_ready(&self) -> bool {
        !self.warm_status().running
            && self.member.as_ref().is_none_or(|member| member.is_handed_off())
            && self.stream.has_settled()
            && self.gate_status().is_none_or(|gate| gate.state != GateState::Building)
    }

    pub fn warm_status(&self) -> WarmStatus {
        self.warm.status()
    }

    /// Unlike [`status`](Self::status), it does not lock the store.
    #[doc(hidden)]
    pub fn gate_status(&self) -> Option<GateStatus> {
        self.gate.load().as_ref().map(|gate| gate.status())
    }

    pub fn status(&self) -> SourceStatus {
        self.catch_up(self.space.now());
        let census = self.space.lock_all().census(&[self.space.id()]);
        let set_aside = self.space.lock_all().census(self.stream.aside_space().as_slice());
        // Before the errors, so that each read which is counted has left its own.
        let reads = self.counters.reads(census.hits);
        let queries = self.lane.queries.lock().clone();
        let last_errors = LastErrors {
            failed_read: self.counters.last_failed.lock().clone(),
            shed_read: self.counters.last_shed.lock().clone(),
            query: queries.last_failure,
            scan: queries.scan_failure,
        };
        let loader = self.lane.loader();
        SourceStatus {
            keys: census.keys,
            stale_copies: census.stale + set_aside.keys + set_aside.stale,
            nulls: census.negative_entries - census.failures,
            failures: census.failures,
            loading: census.tickets,
            memory: census.memory + set_aside.memory + self.stream.membership.memory(),
            reads,
            load_times: queries.times,
            failed_queries: queries.failed,
            last_errors,
            batch_limit: loader.batch_limit(),
            unbatched_because: loader.unbatched_because(),
            gate: self.gate_status(),
            warm: self.warm_status(),
            stream: self.stream.feed_status(),
            audited: self.audit.audited.load(Relaxed),
            audit_stale: self.audit.stale.load(Relaxed),
            breaker_open: self.lane.is_own_breaker_open(),
        }
    }

    /// What is known of one of the source's keys. It loads nothing.
    pub fn explain(&self, key: &[u8]) -> Explanation {
        let key = self.key(key);
        let mut locked = self.lock_key(&key);
        let now = locked.now();
        let times = |entry: Entry| (entry.stored_at(), entry.deadline());
        let fresh = locked.peek(&key).map(times);
        let stale = locked.stale(&key, false).map(times);
        let stale = stale.or_else(|| {
            let (copy, overdue) = self.set_aside_copy(&mut locked, &key)?;
            Some((take_resident(&mut locked, &copy, |entry| entry.stored_at())?, Some(now - overdue)))
        });
        let (null_until, failure) = match locked.negative_entry(&key) {
            Some((NegativeEntry::Null, until)) => (Some(until), None),
            Some((NegativeEntry::Failure(cause), _)) => {
                (None, Some(String::from_utf8_lossy(cause).into_owned()))
            }
            None => (None, None),
        };
        let loading = locked.ticket(&key).is_some();
        let state = match self.fallback(&mut locked, &key) {
            _ if fresh.is_some() => KeyState::Fresh,
            _ if stale.is_some() => KeyState::Stale,
            Fallback::Null => KeyState::Null,
            Fallback::Gated => KeyState::Gated,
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
