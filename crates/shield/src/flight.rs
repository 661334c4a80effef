//! One load of one key, shared by all who want it.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tidewall_store::Ticket;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::SourceKey;
use crate::clock::millis;
use crate::intake::{Arrival, Refusal};

/// Why a load was begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Caller,
    Refresh,
    Warm,
    /// A check of a key that the gate rejected.
    Audit,
}

#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    Found(Bytes),
    Absent,
    /// The origin gave no answer.
    Failed(Arc<str>),
    /// The origin answered, but not for this key.
    Refused(Arc<str>),
    /// No query was made.
    Shed,
}

impl Outcome {
    pub(crate) fn value_len(&self) -> Option<usize> {
        if let Self::Found(value) = self { Some(value.len()) } else { None }
    }
}

/// What a query for one key alone showed of its size, by running out of memory.
struct OwnNeed {
    refusal: Refusal,
    tries: u32,
}

pub(crate) struct Flight {
    pub key: SourceKey,
    pub reason: Reason,
    pub issued: Instant,
    /// How many milliseconds after `issued` the latest caller came.
    last_joined: AtomicU64,
    /// How many milliseconds after `issued` it could be sent on its way.
    sent: AtomicU64,
    /// Callers now waiting. It only rises under the lock of the key's shard.
    pub waiters: AtomicUsize,
    /// Whether it has been put in the callers' queue.
    pub urgent: AtomicBool,
    /// If the query began too soon after an invalidation, when its result must be dropped; else 0.
    pub suspect_until: AtomicU64,
    /// Whether it is to take a lock in the shared tier, and share what it finds.
    pub is_shared: AtomicBool,
    /// Whether it has waited for another node's load.
    pub has_waited: AtomicBool,
    awaits_first_lookup: AtomicBool,
    /// Set while the origin's queues may not have it: it is in a query, has landed, or is with the shared tier.
    claimed: AtomicBool,
    /// The most keys that its query may have.
    batch_limit: AtomicUsize,
    own_need: Mutex<Option<Box<OwnNeed>>>,
    /// Set once only the store stands between it and its landing.
    is_answered: AtomicBool,
    outcome: OnceLock<Outcome>,
    /// Counts its value. It is dropped after `outcome`, to see whether anybody else holds that.
    pub arrival: Mutex<Option<Arrival>>,
    landed: Notify,
}

impl Ticket for Flight {
    fn key(&self) -> &[u8] {
        self.key.as_bytes()
    }
}

impl Flight {
    pub(crate) fn new(key: SourceKey, reason: Reason, is_shared: bool) -> Arc<Self> {
        Arc::new(Self {
            key,
            reason,
            issued: Instant::now(),
            last_joined: AtomicU64::new(0),
            sent: AtomicU64::new(0),
            waiters: AtomicUsize::new(0),
            urgent: AtomicBool::new(reason == Reason::Caller),
            suspect_until: AtomicU64::new(0),
            is_shared: AtomicBool::new(is_shared),
            has_waited: AtomicBool::new(false),
            awaits_first_lookup: AtomicBool::new(is_shared),
            claimed: AtomicBool::new(is_shared),
            batch_limit: AtomicUsize::new(usize::MAX),
            own_need: Mutex::new(None),
            is_answered: AtomicBool::new(false),
            outcome: OnceLock::new(),
            arrival: Mutex::new(None),
            landed: Notify::new(),
        })
    }

    /// The memory that a flight for `key` takes, with its ticket and its place in a queue.
    pub(crate) fn weight(key: &[u8]) -> usize {
        size_of::<Self>() + key.len() + 128
    }

    /// Takes the flight out of the queues, where it may stand twice. Only the first call succeeds.
    pub(crate) fn claim(&self) -> bool {
        !self.claimed.swap(true, AcqRel)
    }

    /// Lets the origin's queues have a flight that was with the shared tier.
    pub(crate) fn unclaim(&self) {
        self.claimed.store(false, Release);
    }

    /// Says yes once, for a flight that begins with the shared tier.
    pub(crate) fn take_first_lookup(&self) -> bool {
        self.awaits_first_lookup.swap(false, Relaxed)
    }

    pub(crate) fn is_claimed(&self) -> bool {
        self.claimed.load(Acquire)
    }

    /// Counts a caller in. The key's shard must be locked.
    pub(crate) fn join(&self, now: Instant) {
        self.last_joined.store(millis(now - self.issued), Relaxed);
        self.waiters.fetch_add(1, AcqRel);
    }

    pub(crate) fn last_wanted(&self) -> Instant {
        self.issued + Duration::from_millis(self.last_joined.load(Relaxed))
    }

    pub(crate) fn note_sent(&self, now: Instant) {
        self.sent.store(millis(now - self.issued), Relaxed);
    }

    pub(crate) fn sent_at(&self) -> Instant {
        self.issued + Duration::from_millis(self.sent.load(Relaxed))
    }

    /// A load whose size is being found goes on, or a slow query for a large row would never be answered.
    pub(crate) fn is_deserted(&self) -> bool {
        self.reason == Reason::Caller && self.waiters.load(Acquire) == 0 && self.own_need().is_none()
    }

    /// Whether it is a warm-up's, and no caller has joined it.
    pub(crate) fn only_warms(&self) -> bool {
        self.reason == Reason::Warm && !self.urgent.load(Relaxed)
    }

    pub(crate) fn batch_limit(&self) -> usize {
        self.batch_limit.load(Relaxed)
    }

    pub(crate) fn limit_batch(&self, keys: usize) {
        self.batch_limit.fetch_min(keys, Relaxed);
    }

    pub(crate) fn own_need(&self) -> Option<Refusal> {
        self.own_need.lock().as_ref().map(|need| need.refusal)
    }

    /// Gives the number of tries that have ended so.
    pub(crate) fn note_own_need(&self, mut refusal: Refusal) -> u32 {
        self.limit_batch(1);
        let mut own_need = self.own_need.lock();
        let mut tries = 1;
        if let Some(earlier) = &*own_need {
            refusal.least = refusal.least.max(earlier.refusal.least);
            refusal.guess = refusal.guess.max(earlier.refusal.guess);
            tries += earlier.tries;
        }
        *own_need = Some(Box::new(OwnNeed { refusal, tries }));
        tries
    }

    /// From now on its callers wait for the landing, however long a script holds the store.
    pub(crate) fn note_answered(&self) {
        self.is_answered.store(true, Release);
    }

    pub(crate) fn is_answered(&self) -> bool {
        self.is_answered.load(Acquire)
    }

    /// Whether a reader who arrives at `now` may take this load's result.
    pub(crate) fn is_joinable(&self, now: u64) -> bool {
        !(1..now).contains(&self.suspect_until.load(Relaxed))
    }

    pub(crate) fn land(&self, outcome: Outcome) {
        if self.outcome.set(outcome).is_ok() {
            self.landed.notify_waiters();
        }
    }

    pub(crate) fn outcome(&self) -> Option<&Outcome> {
        self.outcome.get()
    }

    pub(crate) async fn landing(&self) -> &Outcome {
        loop {
            let landed = self.landed.notified();
            if let Some(outcome) = self.outcome() {
                return outcome;
            }
            landed.await;
        }
    }
}
