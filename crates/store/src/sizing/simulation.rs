//! One miniature cache. It holds no keys or values, and leaves every judgement to an [`Evictor`] of its own.

use std::sync::Arc;

use fastrand::Rng;
use smallvec::SmallVec;

use super::record::{Facts, NOWHERE, Record};
use crate::budget::{Budget, Purpose};
use crate::evict::{Access, Adaptive, Evictor, Usage, weight_of};
use crate::policy::{Order, Tuning};
use crate::table::NEVER;

/// Expired residents are looked for at most once for each such share of the residents that is stored.
const SWEEPS_PER_TURNOVER: usize = 16;
const HISTORY_BYTES_PER_KEY: usize = 8;

#[derive(Clone, Copy)]
struct Resident {
    /// Its own, since each size loads a key at other times.
    deadline: u64,
    usage: Usage,
    record: u16,
}

pub(super) struct Simulation {
    /// Which of a record's places is this simulation's.
    number: usize,
    evictor: Evictor,
    residents: Vec<Resident>,
    /// The bytes of clients' residents, and of sources'.
    bytes: [usize; 2],
    pub room: usize,
    /// No resident is past its deadline and its grace until after this.
    next_due: u64,
    stores_since_sweep: usize,
}

impl Simulation {
    pub(super) fn new(number: usize, budget: &Arc<Budget>, tuning: Tuning) -> Self {
        let adaptive = Adaptive::new(Arc::default(), 1, budget.charge(Purpose::Doctor, 0));
        Self {
            number,
            evictor: Evictor::new(tuning, adaptive, Rng::with_seed(number as u64)),
            residents: Vec::new(),
            bytes: [0; 2],
            room: 0,
            next_due: NEVER,
            stores_since_sweep: 0,
        }
    }

    pub(super) fn tune(&mut self, tuning: Tuning) {
        if tuning.limit != self.evictor.tuning.limit {
            self.evictor.adaptive.forget();
        }
        self.evictor.tuning = tuning;
    }

    pub(super) fn len(&self) -> usize {
        self.residents.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes[0] + self.bytes[1]
    }

    pub(super) fn is_nearly_full(&self) -> bool {
        self.bytes() >= self.room - self.room / 8
    }

    /// Besides the policy's history, which has a charge of its own.
    pub(super) fn memory(&self) -> usize {
        self.residents.capacity() * size_of::<Resident>()
    }

    /// An estimate.
    pub(super) fn history_memory(&self) -> usize {
        if self.is_nearly_full() { HISTORY_BYTES_PER_KEY * self.len() } else { 0 }
    }

    /// Says whether it is a hit.
    pub(super) fn read(&mut self, record: &Record, now: u64) -> bool {
        let is_hit = self.is_fresh(record, now);
        if is_hit {
            self.record_use(record, Access::Read, now);
        }
        is_hit
    }

    pub(super) fn is_fresh(&self, record: &Record, now: u64) -> bool {
        self.resident(record).is_some_and(|resident| now <= resident.deadline)
    }

    pub(super) fn holds(&self, record: &Record) -> bool {
        self.resident(record).is_some()
    }

    /// The key must be resident.
    pub(super) fn record_use(&mut self, record: &Record, access: Access, now: u64) {
        self.tick_if_due();
        let place = usize::from(record.places[self.number]);
        let order = self.order(record, self.residents[place].deadline);
        let usage = &mut self.residents[place].usage;
        *usage = self.evictor.next_use(order, *usage, access, now);
    }

    /// Makes the key resident until `deadline`. Room is made afterwards, by [`shrink`](Self::shrink).
    pub(super) fn store(&mut self, records: &mut [Record], number: usize, deadline: u64, now: u64) {
        let record = &mut records[number];
        self.next_due = self.next_due.min(deadline.saturating_add(record.facts.grace.into()));
        self.stores_since_sweep += 1;
        if let Some(resident) = self.residents.get_mut(usize::from(record.places[self.number])) {
            resident.deadline = deadline;
            return;
        }
        self.tick_if_due();
        let usage = self.evictor.first_use(self.order(record, deadline), record.mixed_hash(), now);
        record.places[self.number] = self.residents.len() as u16;
        super::sample::push(&mut self.residents, Resident { deadline, usage, record: number as u16 });
        *self.bytes_of(record.facts) += record.facts.bytes as usize;
    }

    /// Call it before the record gets these facts.
    pub(super) fn resize(&mut self, record: &Record, facts: Facts) {
        if self.holds(record) {
            *self.bytes_of(record.facts) -= record.facts.bytes as usize;
            *self.bytes_of(facts) += facts.bytes as usize;
        }
    }

    pub(super) fn remove(&mut self, records: &mut [Record], number: usize) {
        let record = &mut records[number];
        let place = std::mem::replace(&mut record.places[self.number], NOWHERE);
        if place == NOWHERE {
            return;
        }
        *self.bytes_of(record.facts) -= record.facts.bytes as usize;
        self.residents.swap_remove(place.into());
        if let Some(moved) = self.residents.get(usize::from(place)) {
            records[usize::from(moved.record)].places[self.number] = place;
        }
    }

    /// Follows records that have moved.
    pub(super) fn renumber(&mut self, records: &[Record]) {
        for (number, record) in records.iter().enumerate() {
            if let Some(resident) = self.residents.get_mut(usize::from(record.places[self.number])) {
                resident.record = number as u16;
            }
        }
        self.residents.shrink_to_fit();
    }

    /// Gets back within its room, and gives the number of evictions that it took.
    pub(super) fn shrink(&mut self, records: &mut [Record], load_seconds: &[f32], now: u64) -> u32 {
        if self.bytes() > self.room && self.stores_since_sweep >= self.len() / SWEEPS_PER_TURNOVER {
            self.sweep(records, now);
        }
        let mut evicted = 0;
        while self.bytes() > self.room {
            let Resident { deadline, usage, record } = self.victim(records, load_seconds, now);
            let victim = &records[usize::from(record)];
            if self.order(victim, deadline) == Order::Adaptive {
                self.evictor.adaptive.evicted(victim.mixed_hash(), usage, self.residents.len());
            }
            self.remove(records, record.into());
            evicted += 1;
        }
        evicted
    }

    /// Removes the residents that are past their deadline and their grace.
    pub(super) fn sweep(&mut self, records: &mut [Record], now: u64) {
        if now <= self.next_due {
            return;
        }
        self.next_due = NEVER;
        self.stores_since_sweep = 0;
        // Backwards, so that no removal moves a resident that is yet to be seen.
        for place in (0..self.residents.len()).rev() {
            let Resident { deadline, record, .. } = self.residents[place];
            let due = deadline.saturating_add(records[usize::from(record)].facts.grace.into());
            if due < now {
                self.remove(records, record.into());
            } else {
                self.next_due = self.next_due.min(due);
            }
        }
    }

    /// As in a shard, orders give way by their share, and a volatile policy takes sources' entries while they are many.
    fn victim(&mut self, records: &[Record], load_seconds: &[f32], now: u64) -> Resident {
        let tuning = self.evictor.tuning;
        let spares_clients = tuning.policy.is_volatile() && self.bytes[1] >= self.room / 4;
        let mut candidates: SmallVec<[Resident; 24]> = self.draw(tuning.samples.max(2)).collect();
        // The last that was stored, which a sample would seldom catch while it is new.
        candidates.extend(self.residents.last().copied());
        let record = |resident: &Resident| &records[usize::from(resident.record)];
        if spares_clients && candidates.iter().any(|resident| record(resident).facts.is_loaded) {
            candidates.retain(|resident| record(resident).facts.is_loaded);
        }
        let order_of = |resident: &Resident| {
            tuning.policy.order(record(resident).facts.is_loaded, resident.deadline != NEVER)
        };
        let order = order_of(&candidates[0]);
        // The candidates stand for all residents in the mean.
        let costs = candidates.iter().filter_map(|resident| record(resident).cost(load_seconds));
        let (count, total) = costs.fold((0.0, 0.0), |(count, total), cost| (count + 1.0, total + cost));
        let score = |resident: &Resident| {
            let deadline = || Some(resident.deadline).filter(|&deadline| deadline != NEVER);
            let bytes = record(resident).facts.bytes as usize;
            let weight =
                record(resident).cost(load_seconds).map_or(1.0, |cost| weight_of(cost * count / total));
            self.evictor.score(order, resident.usage, bytes, deadline, weight, now).to_bits()
        };
        let rivals = candidates.iter().copied().filter(|resident| order_of(resident) == order);
        rivals.min_by_key(score).expect("the first is of its own order")
    }

    fn draw(&mut self, count: usize) -> impl Iterator<Item = Resident> {
        (0..count).map(|_| self.residents[self.evictor.rng.usize(..self.residents.len())])
    }

    fn tick_if_due(&mut self) {
        if self.evictor.adaptive.is_tick_due() {
            let wanted = self.evictor.adaptive.samples_wanted(self.len());
            let samples: SmallVec<[Usage; 64]> = self.draw(wanted).map(|resident| resident.usage).collect();
            self.evictor.adaptive.tick(self.residents.len(), &samples, &mut self.evictor.rng);
        }
    }

    fn resident(&self, record: &Record) -> Option<&Resident> {
        self.residents.get(usize::from(record.places[self.number]))
    }

    fn order(&self, record: &Record, deadline: u64) -> Order {
        self.evictor.tuning.policy.order(record.facts.is_loaded, deadline != NEVER)
    }

    fn bytes_of(&mut self, facts: Facts) -> &mut usize {
        &mut self.bytes[usize::from(facts.is_loaded)]
    }
}
