//! The path of a miss: read, begin or join the load, wait, answer.
//!
//! [`Loads::read`] and [`PendingRead`] are all four steps. A pipeline that reads under its own locks uses
//! [`Loads::begin`] and [`Waiter`] for the last three.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidewall_store::{Key, Locked};
use tokio::time::{Instant, timeout_at};

use super::read::take_resident;
use super::{Miss, Source, ValueRef};
use crate::api::{ExplainedMiss, ReadError, ReadOutcome, Served};
use crate::fleet::LocalCache;
use crate::origin::{Flight, Outcome, Phase, Progress, Reason};
use crate::runtime::bytes_of;

/// Loads that are begun together, and handed to their origins together when this is dropped, so that
/// they can share queries.
#[derive(Default)]
pub struct Loads {
    unsent: Vec<(Arc<Source>, Vec<Arc<Flight>>)>,
}

/// One caller's place in a load. Dropping it leaves the load to the others.
pub struct Waiter {
    source: Arc<Source>,
    /// Empty if there is a flight, which has the key.
    key: Bytes,
    /// `None` if the origin's queue was full.
    flight: Option<Arc<Flight>>,
    /// Why it began the load, or `None` if that was already under way.
    miss: Option<ExplainedMiss>,
    arrived: Instant,
    timeout: Duration,
    has_left: bool,
}

/// A value or an absence, and where it came from.
type ReadResult<T> = Result<(Option<T>, Served), ReadError>;

/// A read that memory has answered, or that waits for a load.
pub(crate) enum PendingRead<T> {
    Answered(ReadResult<T>),
    Loading(Waiter),
}

impl Loads {
    /// Reads from memory, or else begins or joins the key's load. The caller must hold no lock.
    pub(crate) fn read<T>(
        &mut self,
        source: &Arc<Source>,
        key: &Key,
        take: impl FnOnce(ValueRef) -> T,
    ) -> PendingRead<T> {
        let mut locked = source.lock_key(key);
        match source.read_served(&mut locked, key, take) {
            Ok(answer) => PendingRead::Answered(Ok(answer)),
            Err(Miss::Failed(error)) => PendingRead::Answered(Err(error)),
            Err(Miss::NeedsLoad) => PendingRead::Loading(self.join(source, &mut locked, key)),
        }
    }

    /// Begins or joins the key's load, unless memory has an answer. The caller must hold no lock.
    pub fn begin(&mut self, source: &Arc<Source>, key: &Key) -> Option<Waiter> {
        let mut locked = source.lock_key(key);
        source.needs_load(&mut locked, key).then(|| self.join(source, &mut locked, key))
    }

    fn join(&mut self, source: &Arc<Source>, locked: &mut Locked, key: &Key) -> Waiter {
        let arrived = Instant::now();
        let now = locked.now();
        let live = flight_of(locked, key).filter(|flight| flight.is_joinable(now));
        let live = live.filter(|flight| !source.keeps_nothing() || flight.is_queued());
        let joined = live.is_some();
        let flight = live.or_else(|| source.issue(locked, key, Reason::Caller));
        let began = !joined && flight.is_some();
        let miss = began.then(|| source.counters.misses.explain(locked.explain_miss(key)));
        if let Some(flight) = &flight {
            let was_promoted = flight.join(arrived);
            if !joined || was_promoted {
                self.unsent_for(source).push(Arc::clone(flight));
            }
        }
        let key = match &flight {
            Some(_) => Bytes::new(),
            None => Bytes::copy_from_slice(key.bytes()),
        };
        let timeout = source.lane.limits().timeout;
        Waiter { source: Arc::clone(source), key, flight, miss, arrived, timeout, has_left: false }
    }

    fn unsent_for(&mut self, source: &Arc<Source>) -> &mut Vec<Arc<Flight>> {
        let index =
            self.unsent.iter().position(|(known, _)| Arc::ptr_eq(known, source)).unwrap_or_else(|| {
                self.unsent.push((Arc::clone(source), Vec::new()));
                self.unsent.len() - 1
            });
        &mut self.unsent[index].1
    }
}

impl Drop for Loads {
    fn drop(&mut self) {
        for (source, flights) in self.unsent.drain(..) {
            // A script may have taken the store between two of the keys. That time is not the origin's.
            let now = Instant::now();
            for flight in &flights {
                flight.mark_submitted(now);
            }
            source.submit(flights);
        }
    }
}

/// The load that holds the key's ticket.
pub(super) fn flight_of(locked: &mut Locked, key: &Key) -> Option<Arc<Flight>> {
    (locked.ticket(key)?.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
}

impl<T: From<Bytes>> PendingRead<T> {
    /// Waits for the load, if there is one. `check_health` runs after the wait, which a fault ends early. The
    /// [`Loads`] that began it must have been dropped.
    pub(crate) async fn finish<E: From<ReadError>>(
        self,
        check_health: impl FnOnce() -> Result<(), E>,
    ) -> Result<(Option<T>, Served), E> {
        match self {
            Self::Answered(answer) => Ok(answer?),
            Self::Loading(waiter) => {
                waiter.wait().await;
                check_health()?;
                let (value, served) = waiter.answer_served()?;
                Ok((value.map(T::from), served))
            }
        }
    }
}

impl Waiter {
    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_ready(&self) -> bool {
        let Some(flight) = &self.flight else { return true };
        match flight.progress() {
            Progress::Done => true,
            _ if self.source.health.fault().is_some() => true,
            Progress::Answered => false,
            Progress::Unanswered => Instant::now() >= self.deadline(flight),
        }
    }

    /// Returns when the load is done, or the origin's timeout has passed without an answer. It is safe to cancel.
    pub async fn wait(&self) {
        let Some(flight) = &self.flight else { return };
        while !self.is_ready() {
            if flight.progress() == Progress::Answered {
                // With no deadline, only a fault ends the wait if the task that was to finish it has died.
                tokio::select! {
                    _ = flight.outcome() => {}
                    _ = self.source.health.until_fault() => {}
                }
            } else {
                let _ = timeout_at(self.deadline(flight), flight.outcome()).await;
            }
        }
    }

    fn deadline(&self, flight: &Flight) -> Instant {
        self.arrived.max(flight.submitted_at()) + self.timeout
    }

    /// Stops holding the load in the queue, while still taking its outcome if it runs.
    pub fn leave(&mut self) {
        if let Some(flight) = self.flight.as_ref().filter(|_| !self.has_left) {
            flight.leave();
        }
        self.has_left = true;
    }

    /// The answer as things stand. The caller must hold no lock.
    pub fn answer(self) -> Result<Option<Bytes>, ReadError> {
        self.answer_served().map(|(value, _)| value)
    }

    fn answer_served(self) -> ReadResult<Bytes> {
        let counters = &self.source.counters;
        let error = match (self.loaded(), self.miss) {
            (Ok(value), None) => {
                counters.add(ReadOutcome::Joined);
                return Ok((value, Served::Joined));
            }
            (Ok(value), Some(miss)) => {
                counters.misses.add(miss);
                return Ok((value, Served::Loaded));
            }
            (Err(error), _) => error,
        };
        if let Some(copy) = self.fallback() {
            counters.add(ReadOutcome::Stale);
            return Ok((Some(copy), Served::Stale));
        }
        counters.add_error(&error);
        Err(error)
    }

    fn loaded(&self) -> Result<Option<Bytes>, ReadError> {
        let origin = self.source.origin();
        let timeout = self.timeout;
        let Some(flight) = &self.flight else {
            return Err(origin.busy("it is at its limits, and its queue is full"));
        };
        match flight.phase() {
            Phase::Done(Outcome::Found(value)) => Ok(Some(value)),
            Phase::Done(Outcome::Absent) => Ok(None),
            Phase::Done(Outcome::Failed(cause) | Outcome::Refused(cause)) => Err(origin.down(&*cause)),
            Phase::Done(Outcome::Shed) | Phase::Queued => {
                Err(origin.busy(format!("it is at its limits, and no query could begin within {timeout:?}")))
            }
            Phase::AwaitingLookup | Phase::Claimed | Phase::Answered => {
                Err(origin.down(format!("no answer came within {timeout:?}")))
            }
        }
    }

    /// Read now and not when the wait began, so that a copy invalidated meanwhile is not served.
    fn fallback(&self) -> Option<Bytes> {
        let key = self.source.key(self.flight.as_ref().map_or(&self.key, |flight| flight.key.as_bytes()));
        let mut locked = self.source.lock_key(&key);
        let copy = match locked.peek(&key) {
            Some(_) => key,
            None => self.source.copy_for_outage(&mut locked, &key)?,
        };
        take_resident(&mut locked, &copy, bytes_of)?
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.leave();
    }
}
