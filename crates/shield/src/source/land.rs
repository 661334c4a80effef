//! What a finished load leaves in memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tidewall_store::{Fill, Kind};

use super::Source;
use crate::clock::millis;
use crate::flight::{Flight, Outcome, Reason};
use crate::intake::Arrival;

const FAILURE_REMEMBERED_MS: u64 = 1000;

/// For how long an outcome may be remembered.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Keep {
    Nothing,
    /// A provisional value leaves no stale copy.
    Until {
        deadline: Option<u64>,
        is_provisional: bool,
    },
}

impl Source {
    /// A query that begins while its key is settling may read the row as it was before the change.
    pub(crate) fn note_query_start(&self, flight: &Flight) {
        if let Some(settling) = &self.settling {
            let until = settling.until(self.key(flight.key.as_bytes()).hash());
            flight.suspect_until.fetch_max(if self.clock.now() <= until { until } else { 0 }, Relaxed);
        }
    }

    /// Returns when no script or transaction holds the store, so that a lock on it will not block the thread.
    pub(crate) async fn until_store_is_free(&self) {
        self.store.released().await;
    }

    /// Counts the outcome's value for as long as anybody holds it. Only the first call for a flight does anything.
    pub(crate) fn receive(&self, flight: &Flight, outcome: &mut Outcome) {
        if let Outcome::Found(value) = outcome {
            flight.arrival.lock().get_or_insert_with(|| Arrival::new(&self.origin.intake, value));
        }
    }

    /// For how long each outcome is good, counted from now and not from its landing.
    pub(crate) fn keeps(&self, flights: &[Arc<Flight>], outcomes: &[Outcome]) -> Vec<Keep> {
        let now = self.clock.now();
        flights.iter().zip(outcomes).map(|(flight, outcome)| self.keep(flight, outcome, now)).collect()
    }

    /// Lands an outcome that no other node has a part in.
    pub(crate) fn land(&self, flight: &Flight, outcome: Outcome) {
        let keep = self.keep(flight, &outcome, self.clock.now());
        self.land_as(flight, outcome, keep);
    }

    /// Stores the outcome unless the key was written or invalidated meanwhile, and wakes the waiters.
    pub(crate) fn land_as(&self, flight: &Flight, mut outcome: Outcome, keep: Keep) {
        self.receive(flight, &mut outcome);
        let key = self.key(flight.key.as_bytes());
        let mut locked = self.lock(&key);
        let fill = self.fill_for(flight, &outcome, keep, locked.now());
        let was_live = locked.fill(&key, flight, fill);
        if was_live && matches!(fill, Fill::Value { .. } | Fill::Null { .. }) {
            self.drop_set_aside(&mut locked, &key);
        }
        if let Some(gate) = &self.gate
            && flight.reason == Reason::Audit
            && matches!(outcome, Outcome::Found(_))
            && was_live
        {
            gate.report_hidden_row(key.bytes());
            drop(locked);
            tracing::warn!(
                "source '{}': the gate hid {:?}, a row that it was never told of; DEL a row's key after inserting it",
                self.name,
                String::from_utf8_lossy(key.bytes()),
            );
        } else {
            drop(locked);
        }
        // With its ticket gone no caller can join, and background work asks only whether a value was found.
        if let Outcome::Found(value) = &mut outcome
            && !flight.urgent.load(Relaxed)
        {
            *value = Bytes::new();
            flight.arrival.lock().take();
        }
        flight.land(outcome);
    }

    /// Gives up a queued load, unless a caller has just joined it or `claim` fails.
    pub(crate) fn withdraw(&self, flight: &Flight, claim: impl FnOnce() -> bool) -> bool {
        let key = self.key(flight.key.as_bytes());
        let mut locked = self.lock(&key);
        let withdrawn = flight.is_deserted() && claim();
        if withdrawn {
            locked.fill(&key, flight, Fill::Nothing);
            flight.land(Outcome::Shed);
        }
        withdrawn
    }

    /// For how long the outcome of this node's own query is good.
    pub(super) fn keep(&self, flight: &Flight, outcome: &Outcome, now: u64) -> Keep {
        let suspect_until = Some(flight.suspect_until.load(Relaxed)).filter(|&until| until > 0);
        let until = |deadline: Option<u64>| Keep::Until {
            deadline: deadline.into_iter().chain(suspect_until).min(),
            is_provisional: suspect_until.is_some(),
        };
        match outcome {
            Outcome::Found(_) | Outcome::Absent if !flight.is_joinable(now) => Keep::Nothing,
            Outcome::Found(_) => until(self.deadline(now)),
            Outcome::Absent => until(Some(now + millis(self.options.null_ttl))),
            Outcome::Failed(_) | Outcome::Refused(_) => {
                Keep::Until { deadline: Some(now + FAILURE_REMEMBERED_MS), is_provisional: false }
            }
            Outcome::Shed => Keep::Nothing,
        }
    }

    fn fill_for<'a>(&self, flight: &Flight, outcome: &'a Outcome, keep: Keep, now: u64) -> Fill<'a> {
        let Keep::Until { deadline, is_provisional } = keep else { return Fill::Nothing };
        match outcome {
            Outcome::Found(text) if flight.reason == Reason::Warm && !self.keeps_warmed(flight, text) => {
                Fill::Nothing
            }
            Outcome::Found(text) => Fill::Value {
                text,
                kind: self.gives_hashes.then_some(Kind::Hash),
                deadline: self.capped(deadline, now),
                provisional: is_provisional,
            },
            // The gate goes on answering for the key.
            _ if flight.reason == Reason::Audit => Fill::Nothing,
            Outcome::Absent if self.options.null_ttl.is_zero() => Fill::Null { deadline: None },
            Outcome::Absent => Fill::Null { deadline: self.capped(deadline, now) },
            Outcome::Failed(cause) | Outcome::Refused(cause) => {
                Fill::Failure { cause: cause.as_bytes(), deadline: deadline.unwrap_or(now) }
            }
            Outcome::Shed => Fill::Nothing,
        }
    }
}
