//! An origin's limits, which all of its sources share.
//!
//! A source sends its loads through its [`Lane`], and gets their outcomes as a [`LoadSink`].

mod batch_size;
mod breaker;
mod costs;
mod dispatch;
mod flight;
mod hot_keys;
mod lane;
mod limit;
mod listing;
mod lookup;
mod permits;
mod query;
mod queue;
mod rate;
mod shares;
mod sink;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tidewall_store::{Charge, Purpose};
use tokio::sync::{mpsc, oneshot};

use self::dispatch::Dispatcher;
pub(crate) use self::flight::{Flight, Outcome, Phase, Priority, Progress, Reason, Retention, Sharing};
pub(crate) use self::lane::{Lane, LaneId};
use self::query::Report;
pub(crate) use self::sink::{KeyLocks, LoadSink};
use crate::api::{Limits, OriginStatus, ReadError};
use crate::intake::{Intake, Need};

/// A database or service that sources load from.
pub struct Origin {
    name: String,
    limits: RwLock<Limits>,
    dispatcher: mpsc::UnboundedSender<Message>,
    intake: Arc<Intake>,
    queued: Mutex<Queued>,
    queries: AtomicU64,
    failures: AtomicU64,
    running: AtomicUsize,
    limit: AtomicUsize,
    breaker_open: AtomicBool,
    /// What the origin said, while its refusal of a connection holds the limit down.
    connection_refusal: Mutex<Option<String>>,
}

/// Keeps an origin's dispatcher running. The shield holds it while the origin is declared, and so does each lane.
pub(crate) struct OriginHandle {
    pub origin: Arc<Origin>,
}

/// The loads of all lanes that hold a place in the queue.
struct Queued {
    loads: usize,
    charge: Charge,
}

enum Message {
    OpenLane(Arc<Lane>, Weak<dyn LoadSink>),
    CloseLane(LaneId),
    NewLimits(Limits),
    Load {
        lane: LaneId,
        flights: Vec<Arc<Flight>>,
    },
    /// Claimed flights, with their places in the queue, go back to its front. The lane then pauses.
    PutBack {
        lane: LaneId,
        flights: Vec<Arc<Flight>>,
        guess: Need,
        pause: Duration,
    },
    /// A key scan asks for a permit, and gives way to callers for that long.
    Scan(oneshot::Sender<Permit>, Duration),
    /// A feed's lookup asks for one.
    Lookup(oneshot::Sender<Permit>),
    ReserveForLookups {
        lane: LaneId,
        is_needed: bool,
    },
    /// Sent once for each load's query, before its permit is released.
    Ended(QueryId, Report),
    Released(Work),
    Stop,
}

/// What a permit is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Work {
    Load(QueryId),
    Scan,
    Lookup,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct QueryId(u64);

/// Counts against `max_concurrency` until it is dropped.
struct Permit {
    origin: Arc<Origin>,
    work: Work,
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.origin.send(Message::Released(self.work));
    }
}

impl OriginHandle {
    /// Also gives the origin's dispatcher, to be run as a task.
    pub(crate) fn new(
        name: String,
        limits: Limits,
        intake: &Arc<Intake>,
    ) -> (Arc<Self>, impl Future<Output = ()> + use<>) {
        intake.note_concurrency(0, limits.max_concurrency);
        let (dispatcher, messages) = mpsc::unbounded_channel();
        let origin = Arc::new(Origin {
            name,
            limit: AtomicUsize::new(limits.max_concurrency),
            limits: RwLock::new(limits),
            dispatcher,
            intake: Arc::clone(intake),
            queued: Mutex::new(Queued { loads: 0, charge: intake.budget.charge(Purpose::Pending, 0) }),
            queries: AtomicU64::new(0),
            failures: AtomicU64::new(0),
            running: AtomicUsize::new(0),
            breaker_open: AtomicBool::new(false),
            connection_refusal: Mutex::default(),
        });
        let dispatcher = Dispatcher::new(Arc::clone(&origin), messages);
        (Arc::new(Self { origin }), dispatcher.run())
    }
}

impl Drop for OriginHandle {
    fn drop(&mut self) {
        self.origin.intake.note_concurrency(self.origin.limits().max_concurrency, 0);
        self.origin.send(Message::Stop);
    }
}

impl Origin {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn limits(&self) -> Limits {
        self.limits.read().clone()
    }

    pub fn status(&self) -> OriginStatus {
        OriginStatus {
            queries: self.queries.load(Relaxed),
            failures: self.failures.load(Relaxed),
            running: self.running.load(Relaxed),
            limit: self.limit.load(Relaxed),
            queued: self.queued.lock().loads,
            breaker_open: self.breaker_open.load(Relaxed),
        }
    }

    /// Queries under way still count against the new limits.
    pub(crate) fn set_limits(&self, limits: Limits) {
        let old = std::mem::replace(&mut *self.limits.write(), limits.clone());
        if old != limits {
            self.intake.note_concurrency(old.max_concurrency, limits.max_concurrency);
            self.send(Message::NewLimits(limits));
        }
    }

    pub(crate) fn down(&self, cause: impl Into<String>) -> ReadError {
        ReadError::Down { origin: self.name.clone(), cause: cause.into() }
    }

    pub(crate) fn busy(&self, cause: impl Into<String>) -> ReadError {
        let mut cause = cause.into();
        if let Some(refusal) = &*self.connection_refusal.lock() {
            cause = format!("{cause}; it has refused a connection: {refusal}");
        }
        ReadError::Busy { origin: self.name.clone(), cause }
    }

    /// Waits for a permit to run a key scan, which ignores the breakers. Callers go first for `patience`.
    async fn scan_permit(&self, patience: Duration) -> Permit {
        let (grant, granted) = oneshot::channel();
        self.send(Message::Scan(grant, patience));
        match granted.await {
            Ok(permit) => permit,
            // The shield is being dropped, and this task with it.
            Err(_) => std::future::pending().await,
        }
    }

    fn send(&self, message: Message) {
        // The dispatcher is gone only when the shield is, or when no lane is left.
        let _ = self.dispatcher.send(message);
    }
}
