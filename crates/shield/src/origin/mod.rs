//! An origin's limits, which all of its sources share.

mod breaker;
mod dispatch;
mod lane;
mod query;
mod rate;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tidewall_store::{Charge, Purpose};
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::dispatch::Dispatcher;
use crate::flight::{Flight, Reason};
use crate::intake::{Intake, Need};
use crate::{Limits, ReadError, Source};

/// The bytes of loads that may be queued: an eighth of the memory limit, within these bounds.
const QUEUE_BYTES: std::ops::RangeInclusive<usize> = 2 << 20..=64 << 20;
/// One source may hold this many times the room that is still free, so its flood never shuts out another.
const HELD_PER_FREE: usize = 7;

/// A database or service that sources load from.
pub struct Origin {
    name: String,
    limits: RwLock<Limits>,
    inbox: mpsc::UnboundedSender<Message>,
    pub(crate) intake: Arc<Intake>,
    queue: Mutex<Queued>,
    queries: AtomicU64,
    failures: AtomicU64,
    running: AtomicUsize,
    breaker_open: AtomicBool,
}

struct Queued {
    loads: usize,
    bytes_by_lane: Vec<usize>,
    charge: Charge,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OriginStatus {
    /// Queries begun, key scans included.
    pub queries: u64,
    /// Queries that the breaker counted as failed.
    pub failures: u64,
    pub running: usize,
    /// Keys that are waiting for a query.
    pub queued: usize,
    pub breaker_open: bool,
}

pub(crate) enum Message {
    NewLane(Arc<Source>),
    NewLimits(Limits),
    Load {
        lane: usize,
        flights: Vec<Arc<Flight>>,
    },
    /// Claimed flights, with their places in the queue, go back to its front. The lane then rests for `pause`.
    PutBack {
        lane: usize,
        flights: Vec<Arc<Flight>>,
        guess: Need,
        pause: Duration,
    },
    /// A query has shown how much memory the lane's take.
    Measured {
        lane: usize,
        used: Need,
    },
    /// A key scan asks for a permit.
    Scan(oneshot::Sender<Permit>),
    Verdict {
        was_probe: bool,
        failure: Option<Arc<str>>,
    },
    /// A permit was not used, since other nodes had or were loading all of its keys.
    Unused {
        was_probe: bool,
    },
    Released {
        lane: Option<usize>,
        background: bool,
    },
}

/// Counts against `max_concurrency` until it is dropped.
pub(crate) struct Permit {
    inbox: mpsc::UnboundedSender<Message>,
    lane: Option<usize>,
    background: bool,
}

impl Drop for Permit {
    fn drop(&mut self) {
        // The dispatcher is gone only when the shield is.
        let _ = self.inbox.send(Message::Released { lane: self.lane, background: self.background });
    }
}

impl Origin {
    pub(crate) fn with_dispatcher(name: String, limits: Limits, intake: &Arc<Intake>) -> Dispatcher {
        let budget = &intake.budget;
        intake.note_concurrency(0, limits.max_concurrency);
        let (inbox, messages) = mpsc::unbounded_channel();
        let origin = Self {
            name,
            limits: RwLock::new(limits),
            inbox,
            intake: Arc::clone(intake),
            queue: Mutex::new(Queued {
                loads: 0,
                bytes_by_lane: Vec::new(),
                charge: budget.charge(Purpose::Pending, 0),
            }),
            queries: AtomicU64::new(0),
            failures: AtomicU64::new(0),
            running: AtomicUsize::new(0),
            breaker_open: AtomicBool::new(false),
        };
        Dispatcher::new(Arc::new(origin), messages)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn limits(&self) -> Limits {
        self.limits.read().clone()
    }

    /// Queries under way still count against the new limits.
    pub(crate) fn set_limits(&self, limits: Limits) {
        let old = std::mem::replace(&mut *self.limits.write(), limits.clone());
        if old != limits {
            self.intake.note_concurrency(old.max_concurrency, limits.max_concurrency);
            self.send(Message::NewLimits(limits));
        }
    }

    /// Adds the source that `make` builds for the next lane. Calls must take turns.
    pub(crate) fn add_lane(self: &Arc<Self>, make: impl FnOnce(Arc<Self>, usize) -> Source) -> Arc<Source> {
        let lane = self.queue.lock().bytes_by_lane.len();
        self.queue.lock().bytes_by_lane.push(0);
        let source = Arc::new(make(Arc::clone(self), lane));
        self.send(Message::NewLane(Arc::clone(&source)));
        source
    }

    pub fn status(&self) -> OriginStatus {
        OriginStatus {
            queries: self.queries.load(Relaxed),
            failures: self.failures.load(Relaxed),
            running: self.running.load(Relaxed),
            queued: self.queue.lock().loads,
            breaker_open: self.breaker_open.load(Relaxed),
        }
    }

    /// Takes a place in the queue, if there is one. Background work leaves half of them to callers.
    pub(crate) fn admit(&self, lane: usize, key: &[u8], reason: Reason) -> bool {
        let most = self.intake.budget.source_limit().map_or(usize::MAX, |limit| limit / 8);
        let most = most.clamp(*QUEUE_BYTES.start(), *QUEUE_BYTES.end());
        let most = if reason == Reason::Caller { most } else { most / 2 };
        let (mut queue, weight) = (self.queue.lock(), Flight::weight(key));
        let (bytes, held) = (queue.charge.bytes() + weight, queue.bytes_by_lane[lane] + weight);
        let has_place = held <= most.saturating_sub(bytes) * HELD_PER_FREE;
        if has_place {
            queue.loads += 1;
            queue.bytes_by_lane[lane] = held;
            queue.charge.set(bytes);
        }
        has_place
    }

    /// Queues flights that were [admitted](Self::admit). Sent together, they can share a query.
    pub(crate) fn submit(&self, lane: usize, flights: Vec<Arc<Flight>>) {
        self.send(Message::Load { lane, flights });
    }

    /// Waits for leave to run a key scan, which goes after callers and ignores the breaker.
    pub(crate) async fn scan_permit(&self) -> Permit {
        let (grant, granted) = oneshot::channel();
        self.send(Message::Scan(grant));
        match granted.await {
            Ok(permit) => permit,
            // The shield is being dropped, and this task with it.
            Err(_) => std::future::pending().await,
        }
    }

    pub(crate) fn down(&self, cause: impl Into<String>) -> ReadError {
        ReadError::Down { origin: self.name.clone(), cause: cause.into() }
    }

    pub(crate) fn busy(&self, cause: impl Into<String>) -> ReadError {
        ReadError::Busy { origin: self.name.clone(), cause: cause.into() }
    }

    /// Frees the places of claimed flights.
    pub(crate) fn discharge<'f>(&self, lane: usize, flights: impl IntoIterator<Item = &'f Flight>) {
        let weights = flights.into_iter().map(|flight| Flight::weight(flight.key.as_bytes()));
        let (loads, weight) = weights.fold((0, 0), |(loads, sum), weight| (loads + 1, sum + weight));
        let mut queue = self.queue.lock();
        let bytes = queue.charge.bytes() - weight;
        queue.bytes_by_lane[lane] -= weight;
        queue.loads -= loads;
        queue.charge.set(bytes);
    }

    /// Gives a claimed flight its place back, even if the queue has filled meanwhile.
    pub(crate) fn readmit(&self, lane: usize, flight: &Flight) {
        let (mut queue, weight) = (self.queue.lock(), Flight::weight(flight.key.as_bytes()));
        let bytes = queue.charge.bytes() + weight;
        queue.bytes_by_lane[lane] += weight;
        queue.loads += 1;
        queue.charge.set(bytes);
    }

    fn send(&self, message: Message) {
        // The dispatcher is gone only when the shield is.
        let _ = self.inbox.send(message);
    }
}
