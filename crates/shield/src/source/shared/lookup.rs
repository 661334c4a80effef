//! Loads that are looking in the shared tier, or waiting there for another node's.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::Source;
use crate::Slot;
use crate::clock::millis;
use crate::fleet::entry::{Answer, Entry};
use crate::fleet::{Tally, names};
use crate::flight::{Flight, Outcome, Reason};
use crate::source::Keep;

const FETCHES_AT_ONCE: usize = 4;
/// A fetch takes this many keys even if the origin's queries take fewer.
const LEAST_BATCH: usize = 256;
/// Waiters whose locks would lapse within this of each other try again together.
const RETRY_GRAIN: Duration = Duration::from_millis(10);
/// A record is held by the driver, and then as a value.
const COPIES: usize = 2;
const WAKE_COUNTS: usize = 256;

#[derive(Default)]
pub(super) struct Lookups {
    queues: Mutex<Queues>,
    stirred: Notify,
}

struct Queues {
    ready: VecDeque<Arc<Flight>>,
    /// By the digest of the key's name, with the time at which its lock would lapse.
    waiting: HashMap<u64, (Instant, Vec<Arc<Flight>>)>,
    next_retry: Option<Instant>,
    /// Wake-ups by digest, so that one which overtakes the reply "it is locked" is not missed.
    wakes: [u32; WAKE_COUNTS],
    is_closed: bool,
}

impl Default for Queues {
    fn default() -> Self {
        let (ready, waiting, next_retry, is_closed) = Default::default();
        Self { ready, waiting, next_retry, wakes: [0; WAKE_COUNTS], is_closed }
    }
}

/// How things stood just before a call to the tier.
pub(super) struct Asked {
    pub at: Instant,
    /// The same moment on the store's clock.
    now: u64,
    wakes: [u32; WAKE_COUNTS],
}

impl Queues {
    fn retry_those_due(&mut self, by: Option<Instant>) {
        let due = self.waiting.extract_if(|_, (at, _)| by.is_none_or(|by| *at <= by));
        self.ready.extend(due.flat_map(|(_, (_, flights))| flights));
        self.waiting.shrink_to(2 * self.waiting.len());
        let next = self.waiting.values().map(|(at, _)| *at).min();
        self.next_retry = next.map(|at| at.max(Instant::now() + RETRY_GRAIN));
    }
}

impl Lookups {
    pub(super) fn wake_all(&self) {
        self.queues.lock().retry_those_due(None);
        self.stirred.notify_one();
    }

    pub(super) fn close(&self) {
        self.queues.lock().is_closed = true;
        self.wake_all();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.queues.lock().is_closed
    }
}

impl Source {
    /// Queues flights that are claimed, and yet hold a place in the origin's queue, which bounds their memory.
    pub(crate) fn look_up(&self, flights: Vec<Arc<Flight>>) {
        let lookups = &self.shared().lookups;
        let mut queues = lookups.queues.lock();
        if queues.is_closed {
            drop(queues);
            return self.go_alone(flights);
        }
        queues.ready.extend(flights);
        drop(queues);
        lookups.stirred.notify_one();
    }

    /// The locks of the keys with these digests may be free.
    pub(crate) fn wake(&self, digests: &[u64]) {
        let lookups = &self.shared().lookups;
        let Queues { ready, waiting, wakes, .. } = &mut *lookups.queues.lock();
        for digest in digests {
            let count = &mut wakes[*digest as usize % WAKE_COUNTS];
            *count = count.wrapping_add(1);
            if let Some((_, flights)) = waiting.remove(digest) {
                ready.extend(flights);
                lookups.stirred.notify_one();
            }
        }
    }

    /// Runs until the source has quit the fleet and its last lookup is done.
    pub(crate) async fn keep_looking_up(self: Arc<Self>) {
        let (lookups, mut fetches) = (&self.shared().lookups, JoinSet::new());
        loop {
            let (next_retry, is_closed) = self.begin_fetches(&mut fetches);
            if is_closed && fetches.is_empty() {
                return;
            }
            tokio::select! {
                () = lookups.stirred.notified() => {}
                Some(_) = fetches.join_next() => {}
                () = sleep_until(next_retry.unwrap_or_else(Instant::now)), if next_retry.is_some() => {}
            }
        }
    }

    fn begin_fetches(self: &Arc<Self>, fetches: &mut JoinSet<()>) -> (Option<Instant>, bool) {
        let (now, most) = (Instant::now(), self.batch_size().max(LEAST_BATCH).min(self.values_at_once()));
        let mut queues = self.shared().lookups.queues.lock();
        if queues.next_retry.is_some_and(|at| at <= now) {
            queues.retry_those_due(Some(now));
        }
        while fetches.len() < FETCHES_AT_ONCE && !queues.ready.is_empty() {
            let len = queues.ready.len().min(most);
            let fetch = Arc::clone(self).fetch(queues.ready.drain(..len).collect());
            fetches.spawn(self.health.watch("a lookup in the shared tier", fetch));
        }
        if queues.ready.is_empty() {
            queues.ready.shrink_to(LEAST_BATCH);
        }
        (queues.next_retry, queues.is_closed)
    }

    /// Short records come at once. Room is made for the others, which then come a few at a time.
    async fn fetch(self: Arc<Self>, flights: Vec<Arc<Flight>>) {
        let longest = self.unreserved_bytes() / COPIES / flights.len();
        let mut left_out = self.fetch_up_to(flights, longest).await;
        let Some(longest) = left_out.iter().map(|(_, len)| *len).max() else { return };
        let at_once = (self.unreserved_bytes() / longest).max(1);
        while !left_out.is_empty() {
            // A flight that stayed in the list would hold its value.
            let (flights, lengths): (Vec<_>, Vec<_>) = left_out.drain(..at_once.min(left_out.len())).unzip();
            let bytes = COPIES * lengths.iter().sum::<usize>();
            let Some(_reservation) = self.reserve(&flights[0].key, bytes).await else {
                self.go_alone(flights);
                continue;
            };
            let grown = self.fetch_up_to(flights, longest).await;
            self.go_alone(grown.into_iter().map(|(flight, _)| flight).collect());
        }
    }

    /// Gives back the flights whose records are longer than `longest`, with those lengths.
    async fn fetch_up_to(&self, flights: Vec<Arc<Flight>>, longest: usize) -> Vec<(Arc<Flight>, usize)> {
        let (fleet, patience) = (&self.shared().fleet, self.patience());
        let names: Vec<_> = flights.iter().map(|flight| self.name_of(flight)).collect();
        // Until the tier has this node's own invalidations, it may still give what they removed.
        let Ok(Some(stamp)) = timeout(patience, self.stamp_after(fleet.outbox.last_about(&names))).await
        else {
            self.go_alone(flights);
            return Vec::new();
        };
        let copies = self.own_copies(&flights).await;
        let asked = self.about_to_ask();
        let call = fleet.tier.fetch_up_to(&names, stamp.fingerprint, longest);
        let Ok(slots) = fleet.ask(names.len(), patience, call).await else {
            self.go_alone(flights);
            return Vec::new();
        };
        let mut left_out = Vec::new();
        let mut answered = Vec::new();
        let mut locked_out = Vec::new();
        let mut missing = Vec::new();
        for (((flight, name), slot), copy) in flights.into_iter().zip(names).zip(slots).zip(copies) {
            if let Some(len) = slot.left_out {
                left_out.push((flight, len));
                continue;
            }
            let entry = Entry::read(slot.record.as_ref(), stamp);
            match (self.accept(&flight, copy, &entry, &asked), slot.locked_for) {
                (Some(answer), _) => answered.push((flight, answer)),
                (None, Some(_)) => locked_out.push((flight, name, slot)),
                (None, None) => missing.push(flight),
            }
        }
        self.go_to_origin(missing);
        for (flight, name, slot) in locked_out {
            if !self.withdraw_if_deserted(&flight).await {
                self.wait_for_lock(flight, &name, &slot, &asked);
            }
        }
        self.origin.discharge(self.lane, answered.iter().map(|(flight, _)| &**flight));
        self.land_answered(answered).await;
        left_out
    }

    pub(super) async fn land_answered(&self, answered: Vec<(Arc<Flight>, (Outcome, Keep))>) {
        for (flight, (outcome, keep)) in answered {
            self.store.released().await;
            self.land_as(&flight, outcome, keep);
        }
    }

    async fn withdraw_if_deserted(&self, flight: &Flight) -> bool {
        if !flight.is_deserted() {
            return false;
        }
        self.store.released().await;
        self.withdraw(flight, || {
            self.origin.discharge(self.lane, [flight]);
            true
        })
    }

    /// For each flight that renews a value, when that value was stored. Call it before taking any lock in the tier,
    /// since it may wait for the store.
    pub(super) async fn own_copies(&self, flights: &[Arc<Flight>]) -> Vec<Option<u64>> {
        let mut copies = vec![None; flights.len()];
        for (flight, copy) in flights.iter().zip(&mut copies).filter(|(it, _)| it.reason != Reason::Caller) {
            self.store.released().await;
            let key = self.key(flight.key.as_bytes());
            let mut locked = self.lock(&key);
            // One that a write has voided must not load over the written value.
            let is_live =
                locked.ticket(&key).is_some_and(|live| std::ptr::addr_eq(Arc::as_ptr(live), &**flight));
            *copy = locked.peek(&key).filter(|_| is_live).and_then(|own| own.stored_at());
        }
        copies
    }

    pub(super) fn name_of(&self, flight: &Flight) -> Bytes {
        names::value(self.options.db, flight.key.as_bytes())
    }

    pub(super) fn about_to_ask(&self) -> Asked {
        Asked { at: Instant::now(), now: self.clock.now(), wakes: self.shared().lookups.queues.lock().wakes }
    }

    /// What the entry makes of the load, if it spares a query. A copy ends no later than the entry does.
    pub(super) fn accept(
        &self,
        flight: &Flight,
        own_copy: Option<u64>,
        entry: &Entry,
        asked: &Asked,
    ) -> Option<(Outcome, Keep)> {
        let keep = |left: Option<u64>, is_provisional| Keep::Until {
            deadline: left.map(|left| asked.now + left),
            is_provisional,
        };
        if let Some(answer) =
            entry.answer.as_ref().filter(|answer| satisfies(flight, own_copy, answer, asked))
        {
            self.shared().fleet.counters.add(Tally::Hits, 1);
            flight.note_answered();
            self.note_lengths(answer.value.iter().map(Bytes::len));
            let outcome = answer.value.clone().map_or(Outcome::Absent, Outcome::Found);
            return Some((outcome, keep(answer.fresh_for, answer.is_provisional)));
        }
        let failure = entry.failure.as_ref()?;
        flight.note_answered();
        let outcome = if failure.is_alone { Outcome::Refused } else { Outcome::Failed };
        Some((outcome(Arc::clone(&failure.cause)), keep(Some(failure.remembered_for), false)))
    }

    /// The flight tries again when it is woken, or when the lock would lapse because its holder has died.
    pub(super) fn wait_for_lock(&self, flight: Arc<Flight>, name: &[u8], slot: &Slot, asked: &Asked) {
        let mut locked_for = slot.locked_for.unwrap_or_default();
        if slot.is_locked_for_other {
            // That load may be another deployment's, whose slow origin must not fail this one's reads.
            locked_for = locked_for.min(self.patience().saturating_sub(flight.issued.elapsed()));
            if locked_for.is_zero() {
                return self.go_alone(vec![flight]);
            }
        }
        let (shared, digest) = (self.shared(), names::digest(name));
        shared.fleet.counters.add(Tally::LockWaits, usize::from(!flight.has_waited.swap(true, Relaxed)));
        let retry_at =
            Instant::now() + locked_for.min(shared.fleet.options.lock_ttl) + Duration::from_millis(1);
        let (mut queues, count) = (shared.lookups.queues.lock(), digest as usize % WAKE_COUNTS);
        if queues.is_closed || queues.wakes[count] != asked.wakes[count] {
            drop(queues);
            return self.look_up(vec![flight]);
        }
        queues.waiting.entry(digest).or_insert_with(|| (retry_at, Vec::new())).1.push(flight);
        if queues.next_retry.is_none_or(|next| retry_at < next) {
            queues.next_retry = Some(retry_at);
            shared.lookups.stirred.notify_one();
        }
    }

    /// The flights load as on a lone node, taking no lock and sharing nothing.
    fn go_alone(&self, flights: Vec<Arc<Flight>>) {
        flights.iter().for_each(|flight| flight.is_shared.store(false, Relaxed));
        self.go_to_origin(flights);
    }

    fn go_to_origin(&self, flights: Vec<Arc<Flight>>) {
        if !flights.is_empty() {
            flights.iter().for_each(|flight| flight.unclaim());
            self.origin.submit(self.lane, flights);
        }
    }
}

fn satisfies(flight: &Flight, own_copy: Option<u64>, answer: &Answer, asked: &Asked) -> bool {
    if answer.fresh_for == Some(0) {
        // Those who waited for a load share its outcome, however short its life.
        return !answer.is_provisional && answer.age < millis(asked.at - flight.issued);
    }
    // A refresh wants something newer than its own copy, by more than the clocks' rounding.
    own_copy.is_none_or(|stored_at| asked.now.saturating_sub(answer.age) > stored_at + 1)
}
