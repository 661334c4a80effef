//! A query's locks: taken when it can begin, kept alive while it runs, and released with what it found.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::Instant;

use super::entry::{Answer, Entry, Failure, Stamp};
use super::groups::GroupTokens;
use super::locks::Locks;
use super::lookup::{LOOKUP, SharedLoader};
use super::member::Access;
use super::watchdog::Watchdog;
use super::{Counter, Member};
use crate::api::Record;
use crate::origin::{Flight, KeyLocks, Outcome, Retention};
use crate::runtime::millis;

struct LoadLocks {
    member: Arc<Member>,
    locks: Locks,
    watchdog: Watchdog,
    /// In the order of the locks.
    keys: Vec<LockedKey>,
    asked_at: Instant,
}

struct LockedKey {
    /// The position of its flight in the query.
    position: usize,
    /// The answer that a failure must leave in the tier.
    earlier: Option<Answer>,
    /// Without one its outcome is not shared.
    stamp: Option<Stamp>,
}

impl SharedLoader {
    /// Locks the keys of claimed flights, and leaves in `flights` those that still need the query. The others
    /// have been answered meanwhile, or go back to waiting.
    pub(crate) async fn lock_keys(self, flights: &mut Vec<Arc<Flight>>) -> Option<Box<dyn KeyLocks>> {
        let member = &self.member;
        let Member { fleet, lane, .. } = &**member;
        let access = member.access(&fleet.progress.borrow());
        let stamp = match access {
            Access::Open(stamp) if flights.iter().any(|flight| flight.is_shared()) => stamp,
            Access::Open(_) | Access::Closed => return None,
            Access::Soon => {
                let sent_back: Vec<_> = flights.extract_if(.., |flight| flight.is_shared()).collect();
                for flight in &sent_back {
                    lane.restore_place(flight);
                }
                member.look_up(sent_back);
                return None;
            }
        };
        let shared: Vec<_> = flights.iter().filter(|flight| flight.is_shared()).cloned().collect();
        let names = self.names_of(&shared);
        let mut tokens = GroupTokens::new(member, shared.iter().map(|flight| flight.key.as_bytes()));
        let requests = self.requests(shared, &names).await;
        tokens.obtain(stamp, member.call_timeout()).await;
        let start = self.start_call();
        let (mut locks, slots) =
            Locks::take(fleet, names, stamp.fingerprint, member.call_timeout()).await.ok()?;

        flights.retain(|flight| !flight.is_shared());
        let mut hits = Vec::new();
        let mut keys = Vec::new();
        let mut needed = Vec::new();
        for (index, (request, slot)) in requests.into_iter().zip(slots).enumerate() {
            let entry = tokens.entry_in(&slot, index, stamp);
            if let Some(hit) = self.accept(&request, &entry, &start) {
                hits.push(hit);
            } else if slot.locked_for.is_some() {
                lane.restore_place(&request.flight);
                self.wait_for_lock(request, &slot, &start);
            } else {
                // This node may not have been told yet of the change that the key is settling from.
                let settling_for = slot.settling_for.max(tokens.settling_for(index));
                if !settling_for.is_zero() {
                    request.flight.mark_suspect(lane.space().now() + millis(settling_for));
                }
                keys.push(LockedKey {
                    position: flights.len(),
                    earlier: entry.answer,
                    stamp: tokens.stamp_of(index, stamp),
                });
                needed.push(request.name);
                flights.push(request.flight);
            }
        }
        if !hits.is_empty() {
            // Storing them may wait for the store, and the locks that were taken would lapse meanwhile.
            let loader = self.clone();
            tokio::spawn(fleet.health.watch(LOOKUP, async move { loader.complete(hits).await }));
        }
        locks.keep_only(needed);
        fleet.counters.add(Counter::LocksTaken, keys.len());
        if keys.is_empty() {
            return None;
        }
        let watchdog = locks.watch(Some(Instant::now() + lane.limits().timeout));
        let member = Arc::clone(member);
        Some(Box::new(LoadLocks { member, locks, watchdog, keys, asked_at: start.instant }))
    }
}

#[async_trait]
impl KeyLocks for LoadLocks {
    async fn release(self: Box<Self>, outcomes: &[Outcome], retentions: &mut [Retention], now: u64) {
        let Self { member, locks, watchdog, keys, asked_at } = *self;
        let elapsed = millis(asked_at.elapsed());
        let fingerprint = member.fingerprint();
        let mut positions = Vec::new();
        let mut records = Vec::new();
        for LockedKey { position, earlier, stamp } in keys {
            let outcome = &outcomes[position];
            let earlier = earlier.map(|answer| answer.older_by(elapsed));
            let is_too_long = outcome.value_len().is_some_and(|len| len > member.longest_shared());
            positions.push(position);
            // The query may have found that the origin's address leads to other data by now.
            let stamp = stamp.filter(|stamp| Some(stamp.fingerprint) == fingerprint);
            records.push(if is_too_long {
                None
            } else {
                stamp.and_then(|stamp| record(outcome, retentions[position], earlier, stamp, now))
            });
        }
        // A tier that is full may refuse the records. Memory then keeps them, or the origin would get every read.
        let were_held = locks.release(records, member.call_timeout()).await;
        let were_held = were_held.unwrap_or_else(|_| vec![!watchdog.is_lost(); positions.len()]);
        for (position, _) in positions.into_iter().zip(were_held).filter(|(_, was_held)| !was_held) {
            member.fleet.counters.add(Counter::LocksLost, 1);
            if matches!(outcomes[position], Outcome::Found(_) | Outcome::Absent) {
                retentions[position] = Retention::Discard;
            }
        }
    }
}

fn record(
    outcome: &Outcome,
    retention: Retention,
    earlier: Option<Answer>,
    stamp: Stamp,
    now: u64,
) -> Option<Record> {
    let Retention::Until { deadline, is_provisional } = retention else { return None };
    let fresh_for = deadline.map(|deadline| deadline.saturating_sub(now));
    let answer = |value| Answer { is_provisional, ..Answer::new(value, fresh_for) }.into_record(stamp);
    match outcome {
        Outcome::Found(value) => Some(answer(Some(value.clone()))),
        Outcome::Absent => Some(answer(None)),
        Outcome::Failed(cause) | Outcome::Refused(cause) => {
            let is_alone = matches!(outcome, Outcome::Refused(_));
            let failure = Failure { cause: Arc::clone(cause), is_alone, remembered_for: fresh_for? };
            Some(Entry { answer: earlier, failure: Some(failure) }.to_record(stamp))
        }
        Outcome::Shed => None,
    }
}
