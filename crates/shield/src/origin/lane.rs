//! One source's access to its origin: its loader, its share of the queue, and what its queries have shown.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use tidewall_store::Cost;

use super::costs::Costs;
use super::{Flight, LoadSink, Message, Origin, OriginHandle, Reason};
use crate::api::{Limits, LoadTimes, Loader};
use crate::intake::{Intake, Room};
use crate::runtime::Space;

/// The bytes of loads that may be queued: an eighth of the memory limit, within these bounds.
const QUEUE_BYTES: RangeInclusive<usize> = 2 << 20..=64 << 20;
/// One source may hold this many times the room that is still free, so its flood never shuts out another.
const HELD_PER_FREE: usize = 7;
/// The bytes of values that one query should fetch: a 64th of the memory limit, within these bounds.
const BATCH_BYTES: RangeInclusive<usize> = 256 << 10..=4 << 20;

/// Unlike the id of a space, it is never used again.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct LaneId(u64);

pub(crate) struct Lane {
    pub id: LaneId,
    /// The name of its source.
    pub name: String,
    pub room: Arc<Room>,
    handle: Arc<OriginHandle>,
    loader: RwLock<Arc<dyn Loader>>,
    /// That of `loader`, where a gated read needs no lock for it.
    may_have_empty_values: AtomicBool,
    /// Its part of the origin's queue. It changes under that queue's lock.
    queued_bytes: AtomicUsize,
    /// A running average of the length of loaded values.
    typical_len: AtomicUsize,
    costs: Mutex<Costs>,
    /// The bits of their typical seconds, which each stored key reads. It is 0 until a query has been answered.
    typical_seconds: AtomicU32,
    pub queries: Mutex<QueryLog>,
    pub(super) breaker_open: AtomicBool,
}

/// How a lane's queries have ended.
#[derive(Clone, Default)]
pub(crate) struct QueryLog {
    /// Of loads, failed ones included.
    pub times: LoadTimes,
    pub failed: u64,
    pub last_failure: Option<String>,
    /// `None` once a key scan has succeeded.
    pub scan_failure: Option<String>,
}

impl QueryLog {
    pub(super) fn add_failure(&mut self, cause: String) {
        self.failed += 1;
        self.last_failure = Some(cause);
    }
}

impl Lane {
    pub(crate) fn new(
        name: String,
        handle: Arc<OriginHandle>,
        loader: Arc<dyn Loader>,
        space: Space,
    ) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            id: LaneId(NEXT_ID.fetch_add(1, Relaxed)),
            name,
            room: Arc::new(Room { space, intake: Arc::clone(&handle.origin.intake) }),
            handle,
            may_have_empty_values: AtomicBool::new(loader.may_have_empty_values()),
            loader: RwLock::new(loader),
            queued_bytes: AtomicUsize::new(0),
            typical_len: AtomicUsize::new(0),
            costs: Mutex::default(),
            typical_seconds: AtomicU32::new(0),
            queries: Mutex::default(),
            breaker_open: AtomicBool::new(false),
        })
    }

    /// The dispatcher holds `sink` only while it works on one of its loads.
    pub(crate) fn open(self: &Arc<Self>, sink: Weak<dyn LoadSink>) {
        self.origin().send(Message::OpenLane(Arc::clone(self), sink));
    }

    /// Call it when the sink is dropped. Loads that are still queued are dropped too: nobody waits for them.
    pub(crate) fn close(&self) {
        self.origin().send(Message::CloseLane(self.id));
    }

    pub(crate) fn origin(&self) -> &Origin {
        &self.handle.origin
    }

    pub(crate) fn is_own_breaker_open(&self) -> bool {
        self.breaker_open.load(Relaxed)
    }

    /// Its own or its origin's.
    pub(crate) fn is_breaker_open(&self) -> bool {
        self.is_own_breaker_open() || self.origin().breaker_open.load(Relaxed)
    }

    pub(crate) fn limits(&self) -> Limits {
        self.origin().limits()
    }

    pub(crate) fn space(&self) -> &Space {
        &self.room.space
    }

    pub(crate) fn intake(&self) -> &Arc<Intake> {
        &self.room.intake
    }

    pub(crate) fn loader(&self) -> Arc<dyn Loader> {
        Arc::clone(&self.loader.read())
    }

    pub(crate) fn empty_value(&self, key: &[u8]) -> Option<Bytes> {
        if self.may_have_empty_values.load(Relaxed) { self.loader.read().empty_value(key) } else { None }
    }

    pub(crate) fn set_loader(&self, loader: Arc<dyn Loader>) {
        self.may_have_empty_values.store(loader.may_have_empty_values(), Relaxed);
        *self.loader.write() = loader;
    }

    pub(crate) fn typical_len(&self) -> usize {
        self.typical_len.load(Relaxed)
    }

    pub(crate) fn record_lengths(&self, lengths: impl Iterator<Item = usize>) {
        let average = |typical, len| if typical == 0 { len } else { (7 * typical + len) / 8 };
        self.typical_len.store(lengths.fold(self.typical_len(), average), Relaxed);
    }

    /// Learns from an answered query what its keys cost the origin.
    pub(super) fn record_time(&self, flights: &[Arc<Flight>], took: Duration) {
        let mut costs = self.costs.lock();
        match flights {
            [alone] => alone.set_slowness(costs.record_alone(took, alone.key.as_bytes())),
            _ => costs.record_batch(took, flights.len()),
        }
        self.typical_seconds.store(costs.typical_seconds().to_bits(), Relaxed);
    }

    /// What it would take to load the flight's key again, once this node has made any query for the source.
    pub(crate) fn cost_of(&self, flight: &Flight) -> Option<Cost> {
        let seconds = f32::from_bits(self.typical_seconds.load(Relaxed));
        (seconds > 0.0).then(|| Cost { seconds, slowness: flight.slowness() })
    }

    /// How many values make a reasonable amount to hold at once.
    pub(crate) fn values_at_once(&self) -> usize {
        let bytes = self.space().budget().limit().map_or(usize::MAX, |limit| limit / 64);
        let bytes = bytes.clamp(*BATCH_BYTES.start(), *BATCH_BYTES.end());
        (bytes / self.typical_len().max(1)).max(1)
    }

    pub(crate) fn batch_size(&self) -> usize {
        self.loader.read().batch_limit().clamp(1, self.values_at_once())
    }

    /// Takes a place in the queue, if there is one. Background work leaves half of them to callers.
    pub(crate) fn take_place(&self, key: &[u8], reason: Reason) -> bool {
        let most = self.space().budget().source_limit().map_or(usize::MAX, |limit| limit / 8);
        let most = most.clamp(*QUEUE_BYTES.start(), *QUEUE_BYTES.end());
        let most = if reason == Reason::Caller { most } else { most / 2 };
        let weight = Flight::weight(key);
        let mut queued = self.origin().queued.lock();
        let all_bytes = queued.charge.bytes() + weight;
        let own_bytes = self.queued_bytes.load(Relaxed) + weight;
        let has_place = own_bytes <= most.saturating_sub(all_bytes) * HELD_PER_FREE;
        if has_place {
            queued.loads += 1;
            queued.charge.set(all_bytes);
            self.queued_bytes.store(own_bytes, Relaxed);
        }
        has_place
    }

    /// Frees the places of claimed flights.
    pub(crate) fn release_places<'f>(&self, flights: impl IntoIterator<Item = &'f Flight>) {
        let mut loads = 0;
        let mut weight = 0;
        for flight in flights {
            loads += 1;
            weight += Flight::weight(flight.key.as_bytes());
        }
        let mut queued = self.origin().queued.lock();
        let all_bytes = queued.charge.bytes() - weight;
        queued.loads -= loads;
        queued.charge.set(all_bytes);
        self.queued_bytes.fetch_sub(weight, Relaxed);
    }

    /// Gives a claimed flight its place back, even if the queue has filled meanwhile.
    pub(crate) fn restore_place(&self, flight: &Flight) {
        let weight = Flight::weight(flight.key.as_bytes());
        let mut queued = self.origin().queued.lock();
        let all_bytes = queued.charge.bytes() + weight;
        queued.loads += 1;
        queued.charge.set(all_bytes);
        self.queued_bytes.fetch_add(weight, Relaxed);
    }

    /// Queues flights that have their places. Sent together, they can share a query.
    pub(crate) fn submit(&self, flights: Vec<Arc<Flight>>) {
        if !flights.is_empty() {
            self.origin().send(Message::Load { lane: self.id, flights });
        }
    }

    /// As [`submit`](Self::submit), for flights that the caller has claimed.
    pub(crate) fn submit_claimed(&self, flights: Vec<Arc<Flight>>) {
        for flight in &flights {
            flight.unclaim();
        }
        self.submit(flights);
    }
}
