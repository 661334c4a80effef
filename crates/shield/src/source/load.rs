//! Beginning a load, and what a finished one leaves in memory.

use std::sync::Arc;

use async_trait::async_trait;
use tidewall_store::{Fill, Key, Kind, Locked};

use super::{Source, warm};
use crate::barrier::Barrier;
use crate::fleet::LocalCache;
use crate::origin::{Flight, KeyLocks, LoadSink, Outcome, Priority, Reason, Retention, Sharing};
use crate::runtime::millis;

const FAILURE_REMEMBERED_MS: u64 = 1000;

impl Source {
    /// Issues the key's ticket, if the origin's queue has a place. The flight must then be [submitted](Self::submit).
    pub(super) fn issue(&self, locked: &mut Locked, key: &Key, reason: Reason) -> Option<Arc<Flight>> {
        let parsed = self.pattern.parse(key.bytes())?;
        if !self.lane.take_place(key.bytes(), reason) {
            return None;
        }
        // An audit is a question for the origin, about this node's gate.
        let is_shared = self.member.is_some() && reason != Reason::Audit && !self.keeps_nothing();
        let flight =
            Flight::new(parsed, key.hash(), reason, if is_shared { Sharing::Shared } else { Sharing::Alone });
        self.stream.membership.enter(key.bytes());
        locked.issue(key, flight.clone());
        Some(flight)
    }

    /// Sends new flights to the shared tier or the origin, and moves up those that a caller has joined.
    pub(super) fn submit(&self, mut flights: Vec<Arc<Flight>>) {
        if let Some(member) = &self.member {
            member.look_up(flights.extract_if(.., |flight| flight.claim_for_lookup()).collect());
        }
        self.lane.submit(flights);
    }

    fn has_row(&self, flight: &Flight, outcome: &Outcome) -> bool {
        matches!(outcome, Outcome::Found(value) if self.lane.empty_value(flight.key.as_bytes()).as_ref() != Some(value))
    }

    fn fill_for<'a>(
        &self,
        flight: &Flight,
        outcome: &'a Outcome,
        retention: Retention,
        now: u64,
    ) -> Fill<'a> {
        let Retention::Until { deadline, is_provisional } = retention else { return Fill::Nothing };
        match outcome {
            // The gate goes on answering for the key.
            _ if flight.reason == Reason::Audit && !self.has_row(flight, outcome) => Fill::Nothing,
            Outcome::Found(_) | Outcome::Absent if self.keeps_nothing() => Fill::Nothing,
            Outcome::Found(text) if flight.reason == Reason::Warm && !self.admits_warmed(flight, text) => {
                Fill::Nothing
            }
            Outcome::Found(text) => Fill::Value {
                text,
                kind: self.gives_hashes.then_some(Kind::Hash),
                deadline: self.capped(deadline, now),
                provisional: is_provisional,
            },
            Outcome::Absent if self.options.load().null_ttl.is_zero() => Fill::Null { deadline: None },
            Outcome::Absent => Fill::Null { deadline: self.capped(deadline, now) },
            Outcome::Failed(cause) | Outcome::Refused(cause) => {
                Fill::Failure { cause: cause.as_bytes(), deadline: deadline.unwrap_or(now) }
            }
            Outcome::Shed => Fill::Nothing,
        }
    }
}

impl LocalCache for Source {
    fn lock_key(&self, key: &Key) -> Locked<'_> {
        self.stream.lock_caught_up(key, self)
    }

    fn barrier(&self) -> Option<&Arc<Barrier>> {
        self.barrier.as_ref()
    }
}

#[async_trait]
impl LoadSink for Source {
    async fn lock_keys(&self, flights: &mut Vec<Arc<Flight>>) -> Option<Box<dyn KeyLocks>> {
        self.member.as_ref()?.loader()?.lock_keys(flights).await
    }

    /// A query that begins while its key is settling may read the row as it was before the change.
    fn on_query_start(&self, flight: &Flight) {
        if let Some(settling) = &*self.settling.load() {
            let key = flight.key.as_bytes();
            let groups = self.stream.membership.groupings().map(|groupings| groupings.of_key(key));
            let of_groups = groups.into_iter().flatten().map(|group| settling.until(group.0));
            let until = of_groups.fold(settling.until(self.key(key).hash()), u64::max);
            if self.space.now() <= until {
                flight.mark_suspect(until);
            }
        }
    }

    fn retention(&self, flight: &Flight, outcome: &Outcome, now: u64) -> Retention {
        let suspect_until = flight.suspect_until();
        let until = |deadline: Option<u64>| Retention::Until {
            deadline: deadline.into_iter().chain(suspect_until).min(),
            is_provisional: suspect_until.is_some(),
        };
        match outcome {
            Outcome::Found(_) | Outcome::Absent if !flight.is_joinable(now) => Retention::Discard,
            Outcome::Found(_) => until(self.deadline(now)),
            Outcome::Absent => until(Some(now + millis(self.options.load().null_ttl))),
            Outcome::Failed(_) | Outcome::Refused(_) => {
                Retention::Until { deadline: Some(now + FAILURE_REMEMBERED_MS), is_provisional: false }
            }
            Outcome::Shed => Retention::Discard,
        }
    }

    fn complete(&self, flight: &Flight, mut outcome: Outcome, retention: Retention) {
        flight.charge_value(self.lane.intake(), &mut outcome);
        let key = self.key(flight.key.as_bytes());
        let cost = self.lane.cost_of(flight);
        let mut locked = self.lock_key(&key);
        let fill = self.fill_for(flight, &outcome, retention, locked.now());
        let was_live = locked.fill(&key, flight, fill);
        if was_live && matches!(fill, Fill::Value { .. } | Fill::Null { .. }) {
            self.stream.drop_set_aside(&mut locked, &key);
            if let Some(cost) = cost {
                locked.set_cost(&key, cost);
            }
        }
        drop(locked);
        if was_live && flight.reason == Reason::Audit && self.has_row(flight, &outcome) {
            self.note_row_behind_gate(key.bytes());
        }
        flight.drop_unwanted_value(&mut outcome);
        flight.finish(outcome);
    }

    fn withdraw(&self, flight: &Flight) -> bool {
        let key = self.key(flight.key.as_bytes());
        // A caller joins under this lock, so none can come between the check and the removal of the ticket.
        let mut locked = self.lock_key(&key);
        let is_abandoned = flight.is_abandoned();
        if is_abandoned {
            self.lane.release_places([flight]);
            locked.fill(&key, flight, Fill::Nothing);
            flight.finish(Outcome::Shed);
        }
        is_abandoned
    }

    /// Values may be far larger than those that a window was sized by. One that would evict is dropped,
    /// unless a caller wants it.
    fn admits_warmed(&self, flight: &Flight, value: &[u8]) -> bool {
        let len = flight.key.as_bytes().len() + value.len();
        let admits =
            warm::has_room_for_entry(self.space.budget(), len) || flight.priority() == Priority::Caller;
        if !admits {
            self.on_warm_up_full();
        }
        admits
    }

    fn on_warm_up_full(&self) {
        self.warm.mark_full();
    }
}
