//! Looking for a load's answer in the shared tier.
//!
//! A load first looks there, holding nothing of the origin's. If that has no answer it queues for the origin as on a
//! lone node, and takes its lock only when its query can begin ([`load_locks`](super::load_locks)).

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::entry::{Answer, Entry, Stamp};
use super::groups::{GroupTokens, TOKEN_RECORD_BYTES};
use super::lookup_queue::WakeCounts;
use super::{Counter, LocalCache, Member, names};
use crate::api::Slot;
use crate::origin::{Flight, Outcome, Reason, Retention, Sharing};
use crate::runtime::millis;

/// What a fault calls this work.
pub(crate) const LOOKUP: &str = "a lookup in the shared tier";
const FETCHES_AT_ONCE: usize = 4;
/// A fetch takes this many keys even if the origin's queries take fewer.
const LEAST_BATCH: usize = 256;
/// A record is held by the driver, and then as a value.
const COPIES: usize = 2;

/// Loads one source's keys through the tier. It keeps that source alive.
#[derive(Clone)]
pub(crate) struct SharedLoader {
    pub(super) member: Arc<Member>,
    pub(super) cache: Arc<dyn LocalCache>,
}

/// How things stood just before a call to the tier.
pub(super) struct CallStart {
    pub instant: Instant,
    /// The same moment on the store's clock.
    now: u64,
    wakes: WakeCounts,
    gaps: u64,
}

/// A flight that is about to ask the tier.
pub(super) struct Request {
    pub flight: Arc<Flight>,
    pub name: Bytes,
    /// If it renews a value, when that value was stored.
    own_copy: Option<u64>,
}

/// A flight that the tier has answered.
pub(super) struct Hit {
    flight: Arc<Flight>,
    outcome: Outcome,
    retention: Retention,
}

/// Which of a key's records a fetch reads.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Variant {
    Current,
    /// That of the source's [former definition](super::definition), with its fingerprint.
    Former(u64),
}

/// The flights that a fetch has not dealt with.
#[derive(Default)]
struct Unanswered {
    /// Their records are too long, by these lengths.
    left_out: Vec<(Arc<Flight>, usize)>,
    /// They have no record, and there is another variant to try.
    missing: Vec<Arc<Flight>>,
}

impl SharedLoader {
    /// Runs until the source has left the fleet and its last lookup is done.
    pub(crate) async fn run(self) {
        tokio::join!(self.member.identify(), self.fetch_until_closed());
    }

    async fn fetch_until_closed(&self) {
        let Member { lane, lookups, fleet, .. } = &*self.member;
        let mut fetches = JoinSet::new();
        loop {
            let batch_size = lane.batch_size().max(LEAST_BATCH).min(lane.values_at_once());
            let ready = lookups.take_ready(FETCHES_AT_ONCE - fetches.len(), batch_size);
            for flights in ready.batches {
                fetches.spawn(fleet.health.watch(LOOKUP, self.clone().fetch(flights)));
            }
            if ready.is_closed && fetches.is_empty() {
                return;
            }
            let next_retry = ready.next_retry;
            tokio::select! {
                () = lookups.changed.notified() => {}
                Some(_) = fetches.join_next() => {}
                () = sleep_until(next_retry.unwrap_or_else(Instant::now)), if next_retry.is_some() => {}
            }
        }
    }

    /// Short records come at once. Room is made for the others, which then come a few at a time.
    async fn fetch(self, flights: Vec<Arc<Flight>>) {
        let lane = &self.member.lane;
        let longest = lane.intake().unreserved_bytes() / COPIES / flights.len();
        let mut left_out = self.fetch_up_to(flights, longest).await;
        let Some(longest) = left_out.iter().map(|(_, len)| *len).max() else { return };
        let at_once = (lane.intake().unreserved_bytes() / longest).max(1);
        while !left_out.is_empty() {
            // A flight that stayed in the list would hold its value.
            let (flights, lengths): (Vec<_>, Vec<_>) = left_out.drain(..at_once.min(left_out.len())).unzip();
            let bytes = COPIES * lengths.iter().sum::<usize>();
            let reservation =
                lane.room.reserve(flights[0].key.as_bytes(), bytes, lane.limits().timeout).await;
            if reservation.is_none() {
                self.member.load_alone(flights);
                continue;
            }
            let grown = self.fetch_up_to(flights, longest).await;
            self.member.load_alone(grown.into_iter().map(|(flight, _)| flight).collect());
        }
    }

    /// Gives back the flights whose records are longer than `longest`, with those lengths.
    async fn fetch_up_to(&self, flights: Vec<Arc<Flight>>, longest: usize) -> Vec<(Arc<Flight>, usize)> {
        let former = self.member.former_fingerprint().map(Variant::Former);
        let Unanswered { mut left_out, missing } =
            self.fetch_variant(flights, longest, Variant::Current, former).await;
        if let Some(former) = former.filter(|_| !missing.is_empty()) {
            left_out.extend(self.fetch_variant(missing, longest, former, None).await.left_out);
        }
        left_out
    }

    async fn fetch_variant(
        &self,
        mut flights: Vec<Arc<Flight>>,
        longest: usize,
        variant: Variant,
        next: Option<Variant>,
    ) -> Unanswered {
        let member = &self.member;
        let fleet = &member.fleet;
        let limit = member.call_timeout();
        let (mut names, mut tokens) = self.names_and_tokens(&flights);
        let stamp = async {
            member.identify().await;
            // Until the tier has this node's own invalidations, it may still give what they removed.
            member.stamp_after(fleet.outbox.last_about(&names)).await
        };
        let Ok(Some(stamp)) = timeout(limit, stamp).await else {
            member.load_alone(flights);
            return Unanswered::default();
        };
        let stamp = match variant {
            Variant::Current => stamp,
            Variant::Former(fingerprint) => Stamp { fingerprint, ..stamp },
        };
        // Only now, since a change that was waited for may have been deferred.
        if !names.iter().all(|name| fleet.can_read(name)) {
            member.load_alone(flights.extract_if(.., |flight| !self.can_read(flight)).collect());
            if flights.is_empty() {
                return Unanswered::default();
            }
            (names, tokens) = self.names_and_tokens(&flights);
        }
        let requests = self.requests(flights, &names).await;
        let start = self.start_call();
        let call = fleet.tier.fetch_up_to(&names, stamp.fingerprint, longest.max(TOKEN_RECORD_BYTES));
        let Ok(mut slots) = fleet.ask(names.len(), limit, call).await else {
            member.load_alone(requests.into_iter().map(|request| request.flight).collect());
            return Unanswered::default();
        };
        tokens.read(&slots.split_off(requests.len()), stamp);
        let mut left_out = Vec::new();
        let mut hits = Vec::new();
        let mut locked_out = Vec::new();
        let mut missing = Vec::new();
        for (position, (request, slot)) in requests.into_iter().zip(slots).enumerate() {
            let mut entry = tokens.entry_in(&slot, position, stamp);
            if variant != Variant::Current {
                entry = member.ttls().cap(entry);
            }
            if let Some(len) = slot.left_out {
                left_out.push((request.flight, len));
            } else if let Some(hit) = self.accept(&request, &entry, &start) {
                hits.push(hit);
            } else if slot.locked_for.is_some() && variant == Variant::Current {
                locked_out.push((request, slot));
            } else {
                missing.push(request.flight);
            }
        }
        if next.is_none() {
            member.lane.submit_claimed(std::mem::take(&mut missing));
        }
        for (request, slot) in locked_out {
            if !self.withdraw_if_abandoned(&request.flight).await {
                self.wait_for_lock(request, &slot, &start);
            }
        }
        member.lane.release_places(hits.iter().map(|hit| &*hit.flight));
        self.complete(hits).await;
        Unanswered { left_out, missing }
    }

    /// The names to fetch: those of the flights' keys, and then those of their groups.
    fn names_and_tokens(&self, flights: &[Arc<Flight>]) -> (Vec<Bytes>, GroupTokens<'_>) {
        let tokens = GroupTokens::new(&self.member, flights.iter().map(|flight| flight.key.as_bytes()));
        let mut names = self.names_of(flights);
        names.extend(tokens.names());
        (names, tokens)
    }

    fn can_read(&self, flight: &Arc<Flight>) -> bool {
        let (names, _) = self.names_and_tokens(std::slice::from_ref(flight));
        names.iter().all(|name| self.member.fleet.can_read(name))
    }

    pub(super) async fn complete(&self, hits: Vec<Hit>) {
        for Hit { flight, outcome, retention } in hits {
            self.member.lane.space().until_store_is_free().await;
            self.cache.complete(&flight, outcome, retention);
        }
    }

    async fn withdraw_if_abandoned(&self, flight: &Flight) -> bool {
        if !flight.is_abandoned() {
            return false;
        }
        self.member.lane.space().until_store_is_free().await;
        self.cache.withdraw(flight)
    }

    pub(super) fn names_of(&self, flights: &[Arc<Flight>]) -> Vec<Bytes> {
        flights.iter().map(|flight| self.member.name_of(flight.key.as_bytes())).collect()
    }

    /// Call it before taking any lock in the tier, since it may wait for the store.
    pub(super) async fn requests(&self, flights: Vec<Arc<Flight>>, names: &[Bytes]) -> Vec<Request> {
        let mut requests = Vec::with_capacity(flights.len());
        for (flight, name) in flights.into_iter().zip(names) {
            let mut own_copy = None;
            if flight.reason != Reason::Caller {
                self.member.lane.space().until_store_is_free().await;
                own_copy = self.own_copy(&flight);
            }
            requests.push(Request { flight, name: name.clone(), own_copy });
        }
        requests
    }

    fn own_copy(&self, flight: &Flight) -> Option<u64> {
        let key = self.member.lane.space().key(flight.key.as_bytes());
        let mut locked = self.cache.lock_key(&key);
        // A flight that a write has voided must not load over the written value.
        let is_live = locked.ticket(&key).is_some_and(|live| std::ptr::addr_eq(Arc::as_ptr(live), flight));
        locked.peek(&key).filter(|_| is_live)?.stored_at()
    }

    pub(super) fn start_call(&self) -> CallStart {
        let now = self.member.lane.space().now();
        let gaps = self.member.fleet.counters.get(Counter::Gaps);
        CallStart { instant: Instant::now(), now, wakes: self.member.lookups.wake_counts(), gaps }
    }

    /// Answers the flight from the entry, if that spares a query. A copy ends no later than the entry does.
    pub(super) fn accept(&self, request: &Request, entry: &Entry, start: &CallStart) -> Option<Hit> {
        // The reply may be from a promoted replica, which still has what this node removed.
        if self.member.fleet.counters.get(Counter::Gaps) != start.gaps {
            return None;
        }
        let outcome;
        let retention;
        if let Some(answer) = entry.answer.as_ref().filter(|answer| request.is_met_by(answer, start)) {
            self.member.fleet.counters.add(Counter::Hits, 1);
            self.member.oldest_copy.fetch_max(answer.age, Relaxed);
            self.member.lane.record_lengths(answer.value.iter().map(Bytes::len));
            outcome = answer.value.clone().map_or(Outcome::Absent, Outcome::Found);
            let deadline = answer.fresh_for.map(|left| start.now + left);
            retention = Retention::Until { deadline, is_provisional: answer.is_provisional };
        } else {
            let failure = entry.failure.as_ref()?;
            let cause = Arc::clone(&failure.cause);
            outcome = if failure.is_alone { Outcome::Refused(cause) } else { Outcome::Failed(cause) };
            let deadline = Some(start.now + failure.remembered_for);
            retention = Retention::Until { deadline, is_provisional: false };
        }
        request.flight.mark_answered();
        Some(Hit { flight: Arc::clone(&request.flight), outcome, retention })
    }

    /// The flight tries again when it is woken, or when the lock would lapse because its holder has died.
    pub(super) fn wait_for_lock(&self, request: Request, slot: &Slot, start: &CallStart) {
        let Request { flight, name, .. } = request;
        let member = &self.member;
        let mut locked_for = slot.locked_for.unwrap_or_default();
        if slot.is_locked_for_other {
            // That load may be another deployment's, whose slow origin must not fail this one's reads.
            locked_for = locked_for.min(member.call_timeout().saturating_sub(flight.issued.elapsed()));
            if locked_for.is_zero() {
                return member.load_alone(vec![flight]);
            }
        }
        if flight.set_sharing(Sharing::SharedAfterWait) == Sharing::Shared {
            member.fleet.counters.add(Counter::LockWaits, 1);
        }
        let retry_at =
            Instant::now() + locked_for.min(member.fleet.options.lock_ttl) + Duration::from_millis(1);
        if let Err(flight) = member.lookups.park(flight, names::digest(&name), retry_at, &start.wakes) {
            member.look_up(vec![flight]);
        }
    }
}

impl Request {
    fn is_met_by(&self, answer: &Answer, start: &CallStart) -> bool {
        if answer.fresh_for == Some(0) {
            // Those who waited for a load share its outcome, however short its life.
            return !answer.is_provisional && answer.age < millis(start.instant - self.flight.issued);
        }
        // A refresh wants something newer than its own copy, by more than the clocks' rounding.
        self.own_copy.is_none_or(|stored_at| start.now.saturating_sub(answer.age) > stored_at + 1)
    }
}
