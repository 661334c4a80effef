//! Memory for values that are on their way in, which all origins and the shared tier share.
//!
//! Each query may use a little without asking, so small rows never wait for large ones. For more it needs a
//! [`Reservation`]. Reservations share a quarter of the limit, and one at a time may be larger than that, so that
//! any value which fits in memory can be loaded.
//!
//! Nobody waits for a reservation while holding one, so there is no deadlock: a query that cannot grow stops, and
//! its keys go back to the queue with what was learned of their size.

mod allowance;
mod arrival;
mod forecast;
mod room;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_store::{Budget, Charge, Purpose};
use tokio::time::Instant;

pub use self::allowance::{Allowance, BufferCharge, NoRoom};
pub(crate) use self::allowance::{Estimate, Refusal};
pub(crate) use self::arrival::Arrival;
pub(crate) use self::forecast::{Forecast, Need};
pub(crate) use self::room::{Eviction, Room};

/// How soon a requester that was refused a reservation asks again.
pub(crate) const ASK_AGAIN_AFTER: Duration = Duration::from_millis(2);
/// A requester that has not asked for this long loses its place in the queue.
const PLACE_KEPT_FOR: Duration = Duration::from_millis(100);
/// Stands in for the limit where the system does not tell its size.
const ASSUMED_LIMIT: usize = 2 << 30;
const LEAST_UNRESERVED: usize = 512 << 10;

pub(crate) struct Intake {
    pub budget: Arc<Budget>,
    /// The sum of the origins' `max_concurrency`.
    queries_at_once: AtomicUsize,
    /// The bytes of all [`Arrival`]s.
    arrived: AtomicUsize,
    pool: Mutex<Pool>,
}

#[derive(Default)]
struct Pool {
    shared_bytes: usize,
    has_oversized: bool,
    /// The requesters that were refused, in order, with the time at which each last asked.
    waiting: VecDeque<(RequesterId, Instant)>,
}

/// Identifies whoever waits for a reservation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct RequesterId(usize);

impl RequesterId {
    pub(crate) fn unique() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Unreserved,
    Shared,
    Oversized,
}

/// The right to hold some bytes, until it is dropped.
pub(crate) struct Reservation {
    intake: Arc<Intake>,
    kind: Kind,
    bytes: usize,
    /// The part of the bytes for which room has been made, or which is in use.
    pub charge: Charge,
}

impl Intake {
    pub(crate) fn new(budget: &Arc<Budget>) -> Arc<Self> {
        Arc::new(Self {
            budget: Arc::clone(budget),
            queries_at_once: AtomicUsize::new(0),
            arrived: AtomicUsize::new(0),
            pool: Mutex::default(),
        })
    }

    pub(crate) fn note_concurrency(&self, old: usize, new: usize) {
        // Adding the wrapped difference subtracts when the number falls.
        self.queries_at_once.fetch_add(new.wrapping_sub(old), Relaxed);
    }

    fn limit(&self) -> usize {
        self.budget.source_limit().unwrap_or(ASSUMED_LIMIT)
    }

    /// What one query may hold without a reservation. All of them together fit in the margin above the limit.
    pub(crate) fn unreserved_bytes(&self) -> usize {
        let for_all = (4 << 20) + self.limit() / 16;
        let for_each = (for_all / self.queries_at_once.load(Relaxed).max(4)).max(LEAST_UNRESERVED);
        // The limit drifts where it follows the machine, and a connection may be made for one size of buffers.
        1 << for_each.ilog2()
    }

    /// The part of the unreserved bytes that is for a driver's buffers.
    pub(crate) fn usual_buffers(&self) -> usize {
        self.unreserved_bytes() / 4 * 3
    }

    /// The bytes of values past which a query for several keys stops.
    pub(crate) fn most_for_a_batch(&self) -> usize {
        (self.limit() / 16).clamp(1 << 20, 16 << 20)
    }

    pub(crate) fn arrived_bytes(&self) -> usize {
        self.arrived.load(Relaxed)
    }

    /// Whether so many values await the store or their readers that no more should be fetched.
    pub(crate) fn is_backed_up(&self) -> bool {
        self.arrived_bytes() > (8 << 20) + self.limit() / 2
    }

    /// What any query may have.
    pub(crate) fn unreserved(self: &Arc<Self>) -> Reservation {
        Reservation {
            intake: Arc::clone(self),
            kind: Kind::Unreserved,
            bytes: self.unreserved_bytes(),
            charge: self.budget.charge(Purpose::Pending, 0),
        }
    }

    /// A requester that is refused keeps its place in the queue by asking again.
    pub(crate) fn try_reserve(self: &Arc<Self>, requester: RequesterId, bytes: usize) -> Option<Reservation> {
        let mut reservation = self.unreserved();
        if bytes <= reservation.bytes {
            return Some(reservation);
        }
        let now = Instant::now();
        let mut pool = self.pool.lock();
        pool.waiting.retain(|(_, asked_at)| now < *asked_at + PLACE_KEPT_FOR);
        let place = pool.waiting.iter().position(|(known, _)| *known == requester);
        let is_first = pool.waiting.is_empty() || place == Some(0);
        if reservation.grow_in(&mut pool, bytes, is_first) {
            if let Some(place) = place {
                pool.waiting.remove(place);
            }
            return Some(reservation);
        }
        match place {
            Some(place) => pool.waiting[place].1 = now,
            None => pool.waiting.push_back((requester, now)),
        }
        None
    }
}

impl Reservation {
    /// A running query goes before those in the queue, since stopping it would waste its work.
    fn try_grow(&mut self, bytes: usize) -> bool {
        let intake = Arc::clone(&self.intake);
        bytes <= self.bytes || self.grow_in(&mut intake.pool.lock(), bytes, true)
    }

    fn grow_in(&mut self, pool: &mut Pool, bytes: usize, may_be_oversized: bool) -> bool {
        let others = pool.shared_bytes - self.shared_bytes();
        self.kind = match self.kind {
            Kind::Oversized => Kind::Oversized,
            _ if others + bytes <= self.intake.limit() / 4 => Kind::Shared,
            _ if may_be_oversized && !pool.has_oversized => Kind::Oversized,
            _ => return false,
        };
        self.bytes = bytes;
        pool.shared_bytes = others + self.shared_bytes();
        pool.has_oversized |= self.kind == Kind::Oversized;
        true
    }

    fn shared_bytes(&self) -> usize {
        if self.kind == Kind::Shared { self.bytes } else { 0 }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // The next holder must find this memory free.
        self.charge.set(0);
        match self.kind {
            Kind::Unreserved => {}
            Kind::Shared => self.intake.pool.lock().shared_bytes -= self.bytes,
            Kind::Oversized => self.intake.pool.lock().has_oversized = false,
        }
    }
}
