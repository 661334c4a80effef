//! Callers who wait for a load: beginning or joining it, and sharing its outcome.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::time::Duration;

use bytes::Bytes;
use tidewall_store::Key;
use tokio::time::{Instant, timeout_at};

use super::Source;
use super::read::{Served, take_resident};
use super::status::Count;
use crate::ReadError;
use crate::flight::{Flight, Outcome, Reason};

/// Loads that are begun together, and handed to their origins together when this is dropped, so that
/// they can share queries.
#[derive(Default)]
pub struct Loads<'a> {
    unsent: Vec<(&'a Source, Vec<Arc<Flight>>)>,
}

/// One caller's place in a load. Dropping it leaves the load to the others.
pub struct Waiter<'a> {
    source: &'a Source,
    key: Bytes,
    /// `None` if the origin's queue was full.
    flight: Option<Arc<Flight>>,
    joined: bool,
    arrived: Instant,
    timeout: Duration,
    left: bool,
}

impl<'a> Loads<'a> {
    /// Begins or joins the key's load, unless memory has an answer. The caller must hold no lock.
    pub fn begin(&mut self, source: &'a Source, key: &Key) -> Option<Waiter<'a>> {
        let mut locked = source.lock(key);
        if !source.needs_load(&mut locked, key) {
            return None;
        }
        let (now, arrived) = (locked.now(), Instant::now());
        let live = locked
            .ticket(key)
            .and_then(|ticket| (ticket.clone() as Arc<dyn Any + Send + Sync>).downcast().ok());
        let live = live.filter(|flight: &Arc<Flight>| flight.is_joinable(now));
        let joined = live.is_some();
        let flight = live.or_else(|| source.issue(&mut locked, key, Reason::Caller));
        if let Some(flight) = &flight {
            flight.join(arrived);
            // A background load that a caller now waits for moves up to the callers' queue.
            if !joined || !(flight.urgent.swap(true, Relaxed) || flight.is_claimed()) {
                self.unsent_for(source).push(Arc::clone(flight));
            }
        }
        let key =
            flight.as_ref().map_or_else(|| Bytes::copy_from_slice(key.bytes()), |at| at.key.bytes.clone());
        let timeout = source.origin.limits().timeout;
        Some(Waiter { source, key, flight, joined, arrived, timeout, left: false })
    }

    fn unsent_for(&mut self, source: &'a Source) -> &mut Vec<Arc<Flight>> {
        let at =
            self.unsent.iter().position(|(known, _)| std::ptr::eq(*known, source)).unwrap_or_else(|| {
                self.unsent.push((source, Vec::new()));
                self.unsent.len() - 1
            });
        &mut self.unsent[at].1
    }
}

impl Drop for Loads<'_> {
    fn drop(&mut self) {
        for (source, flights) in self.unsent.drain(..) {
            // A script may have taken the store between two of the keys. That time is not the origin's.
            let now = Instant::now();
            flights.iter().for_each(|flight| flight.note_sent(now));
            source.submit(flights);
        }
    }
}

impl Waiter<'_> {
    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_ready(&self) -> bool {
        self.flight.as_ref().is_none_or(|flight| {
            let has_timed_out = || !flight.is_answered() && Instant::now() >= self.deadline(flight);
            flight.outcome().is_some() || has_timed_out() || self.source.health.fault().is_some()
        })
    }

    /// Returns when the load has landed, or the origin's timeout has passed without an answer. It is safe to cancel.
    pub async fn wait(&self) {
        let Some(flight) = &self.flight else { return };
        while !self.is_ready() {
            if flight.is_answered() {
                // With no deadline, only this ends the wait if the task that was to land it has died.
                tokio::select! {
                    _ = flight.landing() => {}
                    _ = self.source.health.until_fault() => {}
                }
            } else {
                let _ = timeout_at(self.deadline(flight), flight.landing()).await;
            }
        }
    }

    fn deadline(&self, flight: &Flight) -> Instant {
        self.arrived.max(flight.sent_at()) + self.timeout
    }

    /// Stops holding the load in the queue, while still taking its outcome if it runs.
    pub fn leave(&mut self) {
        if let (Some(flight), false) = (&self.flight, std::mem::replace(&mut self.left, true)) {
            flight.waiters.fetch_sub(1, AcqRel);
        }
    }

    /// The answer as things stand. The caller must hold no lock.
    pub fn answer(self) -> Result<Option<Bytes>, ReadError> {
        self.answer_served().map(|(value, _)| value)
    }

    pub(crate) fn answer_served(self) -> Result<(Option<Bytes>, Served), ReadError> {
        let (source, timeout) = (self.source, self.timeout);
        let answered = |value| {
            source.counters.add(if self.joined { Count::Joined } else { Count::Loaded });
            Ok((value, if self.joined { Served::Joined } else { Served::Loaded }))
        };
        let error = match self.flight.as_ref().map(|flight| (flight.outcome(), flight.is_claimed())) {
            Some((Some(Outcome::Found(value)), _)) => return answered(Some(value.clone())),
            Some((Some(Outcome::Absent), _)) => return answered(None),
            Some((Some(Outcome::Failed(cause) | Outcome::Refused(cause)), _)) => source.origin.down(&**cause),
            Some((None, true)) => source.origin.down(format!("no answer came within {timeout:?}")),
            Some((Some(Outcome::Shed) | None, _)) => source
                .origin
                .busy(format!("it is at its limits, and no query could begin within {timeout:?}")),
            None => source.origin.busy("it is at its limits, and its queue is full"),
        };
        let fallback = self.fallback();
        source.counters.add(match (&fallback, &error) {
            (Some(_), _) => Count::Stale,
            (None, ReadError::Busy { .. }) => Count::Shed,
            (None, _) => Count::Failed,
        });
        fallback.map(|copy| (Some(copy), Served::Stale)).ok_or(error)
    }

    /// Read now and not when the wait began, so that a copy invalidated meanwhile is not served.
    fn fallback(&self) -> Option<Bytes> {
        let key = self.source.key(&self.key);
        let mut locked = self.source.lock(&key);
        let copy = match locked.peek(&key) {
            Some(_) => key,
            None => self.source.copy_for_outage(&mut locked, &key)?,
        };
        take_resident(&mut locked, &copy, |entry| {
            entry.shared_text().or_else(|| entry.bytes().map(Bytes::copy_from_slice))
        })?
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}
