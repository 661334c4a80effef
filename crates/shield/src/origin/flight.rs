//! One load of one key, shared by all who want it. It is also the key's ticket in the store.
//!
//! ```text
//! AwaitingLookup ──┐   (only in a fleet)
//!                  v
//!     Queued <─> Claimed ──> Answered ──> Done
//!                  └───────────────────────^   (withdrawn)
//! ```
//!
//! The state's lock is a leaf: no other lock is taken under it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use bytes::Bytes;
use tidewall_store::Ticket;
use tidewall_store::sync::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::api::SourceKey;
use crate::intake::{Arrival, Intake, Refusal};
use crate::runtime::millis;

/// Why a load was begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Caller,
    Refresh,
    Warm,
    /// A check of a key that the gate rejected.
    Audit,
    /// A check of a resident value. The audit takes its outcome, and nothing is stored.
    Comparison,
}

/// Which of its lane's two queues a load belongs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Priority {
    /// A caller began it or has joined it.
    Caller,
    Background,
}

/// Whether a load uses the shared tier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    Alone,
    /// It takes a lock in the tier, and shares what it finds.
    Shared,
    /// As `Shared`, and it has waited for another node's load.
    SharedAfterWait,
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

/// For how long an outcome may be kept in memory.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Retention {
    Discard,
    /// A provisional value leaves no stale copy.
    Until {
        deadline: Option<u64>,
        is_provisional: bool,
    },
}

#[derive(Clone, Debug)]
pub(crate) enum Phase {
    /// It begins in the shared tier, and has not been sent there yet.
    AwaitingLookup,
    /// The dispatcher may claim it. It is in both queues if a caller joined a background load.
    Queued,
    /// One task has it: a query, a lookup in the shared tier, or its withdrawal.
    Claimed,
    /// It has an answer, and waits only for the store. Its callers no longer time out.
    Answered,
    Done(Outcome),
}

/// What a waiter needs to know of the [`Phase`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    Unanswered,
    Answered,
    Done,
}

/// What queries for this key alone showed of its size, by running out of memory.
struct KnownNeed {
    refusal: Refusal,
    tries: u32,
}

pub(crate) struct Flight {
    pub key: SourceKey,
    /// The key's hash in the store.
    pub hash: u64,
    pub reason: Reason,
    pub issued: Instant,
    state: Mutex<State>,
    done: Notify,
}

struct State {
    phase: Phase,
    priority: Priority,
    sharing: Sharing,
    /// Callers now waiting. It only rises under the lock of the key's shard, or in the flight's claimant.
    waiters: usize,
    /// How many milliseconds after `issued` the latest caller came.
    last_joined: u64,
    /// How many milliseconds after `issued` it was submitted.
    submitted: u64,
    /// If the query began too soon after an invalidation, when its result must be dropped.
    suspect_until: Option<u64>,
    /// The most keys that its query may have.
    batch_limit: usize,
    /// How often the batch that it was first in has been split, to find the keys that break it.
    splits: Option<Arc<AtomicUsize>>,
    known_need: Option<Box<KnownNeed>>,
    /// How much longer than a typical key it took: see [`tidewall_store::Cost`].
    slowness: u8,
    /// Counts its value. It is dropped after `phase`, to see whether anybody else holds that value.
    arrival: Option<Arrival>,
}

impl Ticket for Flight {
    fn key(&self) -> &[u8] {
        self.key.as_bytes()
    }
}

impl Flight {
    pub(crate) fn new(key: SourceKey, hash: u64, reason: Reason, sharing: Sharing) -> Arc<Self> {
        let state = State {
            phase: if sharing == Sharing::Alone { Phase::Queued } else { Phase::AwaitingLookup },
            priority: if reason == Reason::Caller { Priority::Caller } else { Priority::Background },
            sharing,
            waiters: 0,
            last_joined: 0,
            submitted: 0,
            suspect_until: None,
            batch_limit: usize::MAX,
            splits: None,
            known_need: None,
            slowness: 0,
            arrival: None,
        };
        Arc::new(Self {
            key,
            hash,
            reason,
            issued: Instant::now(),
            state: Mutex::new(state),
            done: Notify::new(),
        })
    }

    /// The memory that a flight for `key` takes, with its ticket and its place in a queue.
    pub(crate) fn weight(key: &[u8]) -> usize {
        size_of::<Self>() + key.len() + 128
    }

    pub(crate) fn phase(&self) -> Phase {
        self.state.lock().phase.clone()
    }

    /// Unlike [`phase`](Self::phase), it does not touch the outcome, whose count of holders is another core's.
    pub(crate) fn progress(&self) -> Progress {
        match self.state.lock().phase {
            Phase::AwaitingLookup | Phase::Queued | Phase::Claimed => Progress::Unanswered,
            Phase::Answered => Progress::Answered,
            Phase::Done(_) => Progress::Done,
        }
    }

    pub(crate) fn is_queued(&self) -> bool {
        matches!(self.state.lock().phase, Phase::Queued)
    }

    /// Takes the flight out of the queues. Only one caller succeeds, although it may be in both.
    pub(crate) fn claim(&self) -> bool {
        self.advance(|phase| matches!(phase, Phase::Queued), Phase::Claimed)
    }

    /// Claims a flight that begins in the shared tier, for its first lookup.
    pub(crate) fn claim_for_lookup(&self) -> bool {
        self.advance(|phase| matches!(phase, Phase::AwaitingLookup), Phase::Claimed)
    }

    /// Lets the dispatcher claim it again. The caller must then put it in a queue.
    pub(crate) fn unclaim(&self) {
        let was_claimed = self.advance(|phase| matches!(phase, Phase::Claimed), Phase::Queued);
        debug_assert!(was_claimed, "only its claimant gives a flight back");
    }

    pub(crate) fn mark_answered(&self) {
        self.advance(|phase| matches!(phase, Phase::Claimed), Phase::Answered);
    }

    /// Wakes the waiters. The first outcome stays.
    pub(crate) fn finish(&self, outcome: Outcome) {
        if self.advance(|phase| !matches!(phase, Phase::Done(_)), Phase::Done(outcome)) {
            self.done.notify_waiters();
        }
    }

    fn advance(&self, may_leave: impl FnOnce(&Phase) -> bool, next: Phase) -> bool {
        let mut state = self.state.lock();
        let is_allowed = may_leave(&state.phase);
        if is_allowed {
            state.phase = next;
        }
        is_allowed
    }

    pub(crate) async fn outcome(&self) -> Outcome {
        loop {
            // Made before the check, so that a finish between the two is not missed.
            let done = self.done.notified();
            if let Phase::Done(outcome) = self.phase() {
                return outcome;
            }
            done.await;
        }
    }

    /// Counts a caller in, and says whether the flight must now be put in the callers' queue too. The key's shard
    /// must be locked, or the flight claimed.
    pub(crate) fn join(&self, now: Instant) -> bool {
        let mut state = self.state.lock();
        state.last_joined = millis(now - self.issued);
        state.waiters += 1;
        let earlier = std::mem::replace(&mut state.priority, Priority::Caller);
        earlier == Priority::Background && matches!(state.phase, Phase::Queued)
    }

    pub(crate) fn leave(&self) {
        self.state.lock().waiters -= 1;
    }

    pub(crate) fn priority(&self) -> Priority {
        self.state.lock().priority
    }

    pub(crate) fn last_joined_at(&self) -> Instant {
        self.issued + Duration::from_millis(self.state.lock().last_joined)
    }

    pub(crate) fn mark_submitted(&self, now: Instant) {
        self.state.lock().submitted = millis(now - self.issued);
    }

    pub(crate) fn submitted_at(&self) -> Instant {
        self.issued + Duration::from_millis(self.state.lock().submitted)
    }

    /// Whether all of its callers have left. A load whose size is being found goes on, or a slow query for a large
    /// row would never be answered.
    pub(crate) fn is_abandoned(&self) -> bool {
        let state = self.state.lock();
        self.reason == Reason::Caller && state.waiters == 0 && state.known_need.is_none()
    }

    /// Whether it is a warm-up's, and no caller has joined it.
    pub(crate) fn only_warms(&self) -> bool {
        self.reason == Reason::Warm && self.priority() == Priority::Background
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.state.lock().sharing != Sharing::Alone
    }

    /// Gives what it was before.
    pub(crate) fn set_sharing(&self, sharing: Sharing) -> Sharing {
        std::mem::replace(&mut self.state.lock().sharing, sharing)
    }

    pub(crate) fn batch_limit(&self) -> usize {
        self.state.lock().batch_limit
    }

    pub(crate) fn limit_batch(&self, keys: usize) {
        let mut state = self.state.lock();
        state.batch_limit = state.batch_limit.min(keys);
    }

    pub(crate) fn splits(&self) -> Option<Arc<AtomicUsize>> {
        self.state.lock().splits.clone()
    }

    pub(crate) fn share_splits(&self, splits: &Arc<AtomicUsize>) {
        self.state.lock().splits.get_or_insert_with(|| Arc::clone(splits));
    }

    pub(crate) fn known_need(&self) -> Option<Refusal> {
        self.state.lock().known_need.as_ref().map(|need| need.refusal)
    }

    /// Records that a query for this key alone ran out of memory. Gives the number of tries that have ended so.
    pub(crate) fn record_refusal(&self, mut refusal: Refusal) -> u32 {
        let mut state = self.state.lock();
        let mut tries = 1;
        if let Some(earlier) = &state.known_need {
            refusal.least = refusal.least.max(earlier.refusal.least);
            refusal.guess = refusal.guess.max(earlier.refusal.guess);
            tries += earlier.tries;
        }
        state.batch_limit = 1;
        state.known_need = Some(Box::new(KnownNeed { refusal, tries }));
        tries
    }

    pub(super) fn slowness(&self) -> u8 {
        self.state.lock().slowness
    }

    pub(super) fn set_slowness(&self, slowness: u8) {
        self.state.lock().slowness = slowness;
    }

    pub(crate) fn suspect_until(&self) -> Option<u64> {
        self.state.lock().suspect_until
    }

    /// Its query may read the row as it was before a change that has settled by `until`.
    pub(crate) fn mark_suspect(&self, until: u64) {
        let mut state = self.state.lock();
        state.suspect_until = state.suspect_until.max(Some(until));
    }

    /// Whether a reader who arrives at `now` may take this load's result.
    pub(crate) fn is_joinable(&self, now: u64) -> bool {
        self.suspect_until().is_none_or(|until| now <= until)
    }

    /// Counts the outcome's value for as long as anybody holds it. Only the first call does anything.
    pub(crate) fn charge_value(&self, intake: &Arc<Intake>, outcome: &mut Outcome) {
        if let Outcome::Found(value) = outcome {
            self.state.lock().arrival.get_or_insert_with(|| Arrival::new(intake, value));
        }
    }

    /// Frees the value of a background load, which only needs to know that one was found. The flight's ticket
    /// must be gone, so that no caller can still join.
    pub(crate) fn drop_unwanted_value(&self, outcome: &mut Outcome) {
        let mut state = self.state.lock();
        if let Outcome::Found(value) = outcome
            && state.priority == Priority::Background
            && self.reason != Reason::Comparison
        {
            *value = Bytes::new();
            state.arrival = None;
        }
    }
}
