//! A query's locks: taken when it can begin, kept alive while it runs, and released with what it found.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use super::{Access, Source};
use crate::clock::millis;
use crate::fleet::entry::{Answer, Entry, Failure, Stamp};
use crate::fleet::locks::Locks;
use crate::fleet::watchdog::Watchdog;
use crate::fleet::{Record, Tally};
use crate::flight::{Flight, Outcome};
use crate::source::Keep;

pub(crate) struct Turn {
    locks: Locks,
    watchdog: Watchdog,
    stamp: Stamp,
    /// For each lock, the place of its flight in the query, and the answer that a failure must leave in place.
    held: Vec<(usize, Option<Answer>)>,
    asked_at: Instant,
}

impl Source {
    /// Locks the keys of claimed flights, and leaves in `flights` those that still need the query. The others
    /// have been answered meanwhile, or go back to waiting.
    pub(crate) async fn take_turn(self: &Arc<Self>, flights: &mut Vec<Arc<Flight>>) -> Option<Turn> {
        let fleet = &self.shared.as_ref()?.fleet;
        let is_shared = |flight: &Arc<Flight>| flight.is_shared.load(Relaxed);
        let access = self.access(&fleet.progress.borrow());
        let stamp = match access {
            Access::Open(stamp) if flights.iter().any(is_shared) => stamp,
            Access::Open(_) | Access::Closed => return None,
            Access::Soon => {
                let sent_back: Vec<_> = flights.extract_if(.., |flight| is_shared(flight)).collect();
                sent_back.iter().for_each(|flight| self.origin.readmit(self.lane, flight));
                self.look_up(sent_back);
                return None;
            }
        };
        let contenders: Vec<_> = flights.iter().filter(|flight| is_shared(flight)).cloned().collect();
        let names: Vec<_> = contenders.iter().map(|flight| self.name_of(flight)).collect();
        let copies = self.own_copies(&contenders).await;
        let asked = self.about_to_ask();
        let (mut locks, slots) =
            Locks::take(fleet, names.clone(), stamp.fingerprint, self.patience()).await.ok()?;

        flights.retain(|flight| !is_shared(flight));
        let mut answered = Vec::new();
        let (mut held, mut needed) = (Vec::new(), Vec::new());
        for (((flight, name), slot), copy) in contenders.into_iter().zip(names).zip(slots).zip(copies) {
            let entry = Entry::read(slot.record.as_ref(), stamp);
            match (self.accept(&flight, copy, &entry, &asked), slot.locked_for) {
                (Some(answer), _) => answered.push((flight, answer)),
                (None, Some(_)) => {
                    self.origin.readmit(self.lane, &flight);
                    self.wait_for_lock(flight, &name, &slot, &asked);
                }
                (None, None) => {
                    // This node may not have heard yet of the change that the key is settling from.
                    if !slot.settling_for.is_zero() {
                        flight.suspect_until.store(self.clock.now() + millis(slot.settling_for), Relaxed);
                    }
                    held.push((flights.len(), entry.answer));
                    needed.push(name);
                    flights.push(flight);
                }
            }
        }
        if !answered.is_empty() {
            // Landing may wait for the store, and the locks that were taken would lapse meanwhile.
            let source = Arc::clone(self);
            let landing = async move { source.land_answered(answered).await };
            tokio::spawn(self.health.watch("a lookup in the shared tier", landing));
        }
        locks.keep_only(needed);
        fleet.counters.add(Tally::LocksTaken, held.len());
        (!held.is_empty()).then(|| {
            let watchdog = locks.watch(Some(Instant::now() + self.origin.limits().timeout));
            Turn { locks, watchdog, stamp, held, asked_at: asked.at }
        })
    }

    /// Shares the outcomes, releases the locks, and says what memory may keep of each.
    pub(crate) async fn end_turn(
        &self,
        turn: Turn,
        flights: &[Arc<Flight>],
        outcomes: &[Outcome],
    ) -> Vec<Keep> {
        let Turn { locks, watchdog, stamp, held, asked_at } = turn;
        let (now, elapsed) = (self.clock.now(), millis(asked_at.elapsed()));
        let mut keeps: Vec<_> =
            flights.iter().zip(outcomes).map(|(it, outcome)| self.keep(it, outcome, now)).collect();
        let (places, records): (Vec<_>, Vec<_>) = held
            .into_iter()
            .map(|(at, earlier)| {
                let earlier = earlier.map(|answer| answer.older_by(elapsed));
                let is_too_long =
                    matches!(&outcomes[at], Outcome::Found(it) if it.len() > self.longest_shared());
                (at, if is_too_long { None } else { record(&outcomes[at], keeps[at], earlier, stamp, now) })
            })
            .unzip();
        // A tier that is full may refuse the records. Memory then keeps them, or the origin would get every read.
        let were_held = locks.release(records, self.patience()).await;
        let were_held = were_held.unwrap_or_else(|_| vec![!watchdog.is_lost(); places.len()]);
        for (at, _) in places.into_iter().zip(were_held).filter(|(_, was_held)| !was_held) {
            self.shared().fleet.counters.add(Tally::LocksLost, 1);
            if matches!(outcomes[at], Outcome::Found(_) | Outcome::Absent) {
                keeps[at] = Keep::Nothing;
            }
        }
        keeps
    }
}

fn record(outcome: &Outcome, keep: Keep, earlier: Option<Answer>, stamp: Stamp, now: u64) -> Option<Record> {
    let Keep::Until { deadline, is_provisional } = keep else { return None };
    let fresh_for = deadline.map(|deadline| deadline.saturating_sub(now));
    let answer = |value| Answer { value, fresh_for, age: 0, is_provisional }.into_record(stamp);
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
