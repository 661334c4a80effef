//! The sampled keys, and what each event in the store does to them in every simulation.

mod rate;

use std::sync::Arc;

use hashbrown::HashTable;

use self::rate::Work;
use super::EVERY_KEY;
use super::causes::MissCause;
use super::curve::{PRESENT, SCALES, Simulated};
use super::record::{Facts, Record, State};
use super::simulation::Simulation;
use crate::budget::{Budget, Charge, Purpose};
use crate::evict::Access;
use crate::key::{Key, SpaceId};
use crate::policy::{Policy, Tuning};
use crate::table::NEVER;

/// Which keys are simulated.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Scope {
    /// With no limit, no policy evicts clients' keys.
    pub policy: Policy,
}

impl Scope {
    pub(super) fn evicts_clients_keys(self) -> bool {
        self.policy != Policy::NoEviction
    }

    fn covers(self, facts: Facts) -> bool {
        self.policy.may_evict(facts.is_loaded, facts.deadline != NEVER)
    }
}

/// Why a value was stored.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Storing {
    Write,
    /// A load of a key that had no value.
    Load,
    /// A load of one that had, which would not have happened where the key was evicted.
    Refresh,
}

pub(super) struct Sample {
    scope: Scope,
    threshold: u64,
    /// Oldest first.
    records: Vec<Record>,
    index: HashTable<u16>,
    simulations: Vec<Simulation>,
    /// By space. All of a source's entries follow when its time changes.
    load_seconds: Vec<f32>,
    /// The hash of the last event's key, if that was a hit.
    last_hit: Option<u64>,
    counts: Simulated,
    /// The bytes of sampled entries for each byte of the limit that is left for entries.
    room_per_byte: f64,
    work: Work,
    budget: Arc<Budget>,
    charge: Charge,
}

/// Grows by an eighth, where doubling would waste up to half of the sample's memory.
pub(super) fn push<T>(items: &mut Vec<T>, item: T) {
    if items.len() == items.capacity() {
        items.reserve_exact(items.len() / 8 + 16);
    }
    items.push(item);
}

impl Sample {
    pub(super) fn new(budget: &Arc<Budget>, scope: Scope, tuning: Tuning, now: u64) -> Self {
        Self {
            scope,
            threshold: EVERY_KEY,
            records: Vec::new(),
            index: HashTable::new(),
            simulations: (0..SCALES.len()).map(|number| Simulation::new(number, budget, tuning)).collect(),
            load_seconds: Vec::new(),
            last_hit: None,
            counts: Simulated::default(),
            room_per_byte: 1.0,
            work: Work::new(now),
            budget: Arc::clone(budget),
            charge: budget.charge(Purpose::Doctor, 0),
        }
    }

    pub(super) fn scope(&self) -> Scope {
        self.scope
    }

    pub(super) fn threshold(&self) -> u64 {
        self.threshold
    }

    pub(super) fn hit(&mut self, key: &Key, facts: Facts, now: u64) {
        // A very hot key would be nearly all of the sample's reads, and so race the adaptive policy's logical time.
        if self.last_hit.replace(key.hash) == Some(key.hash) {
            return;
        }
        let Some(number) = self.find(key) else { return self.store(key, facts, Storing::Load, now) };
        if !self.update(number, facts) {
            return;
        }
        let weight = self.weight();
        for (simulation, misses) in self.simulations.iter_mut().zip(&mut self.counts.misses) {
            if !simulation.read(&self.records[number], now) {
                *misses += weight;
                let deadline = self.records[number].deadline_from(now);
                simulation.store(&mut self.records, number, deadline, now);
            }
        }
    }

    /// A key that has no record would miss at every size, so it is not counted.
    pub(super) fn miss(&mut self, key: &Key, now: u64) -> MissCause {
        self.last_hit = None;
        let Some(number) = self.find(key) else { return MissCause::FirstRead };
        let weight = self.weight();
        let record = &mut self.records[number];
        if record.is_simulated() {
            for (simulation, misses) in self.simulations.iter_mut().zip(&mut self.counts.misses) {
                if !simulation.read(record, now) {
                    *misses += weight;
                }
            }
        }
        if record.state == State::Stored {
            record.state = State::Missed;
        }
        record.cause(now)
    }

    pub(super) fn store(&mut self, key: &Key, facts: Facts, storing: Storing, now: u64) {
        self.last_hit = None;
        let number = match self.find(key) {
            Some(number) => number,
            None if facts.is_sources || self.scope.covers(facts) => self.add(Record::new(key, facts, now)),
            None => return,
        };
        let follows_miss = self.records[number].state == State::Missed;
        let is_covered = self.update(number, facts);
        self.records[number].begin_life(now);
        if !is_covered {
            return;
        }
        for simulation in &mut self.simulations {
            let record = &self.records[number];
            if follows_miss && simulation.is_fresh(record, now) {
                continue;
            }
            match (storing, simulation.holds(record)) {
                (Storing::Refresh, false) if !follows_miss => continue,
                (Storing::Write, true) => simulation.record_use(record, Access::Write, now),
                _ => {}
            }
            simulation.store(&mut self.records, number, facts.deadline, now);
        }
    }

    pub(super) fn revise(&mut self, key: &Key, facts: Facts) {
        if let Some(number) = self.find(key) {
            self.update(number, facts);
        }
    }

    pub(super) fn invalidate(&mut self, key: &Key) {
        if let Some(number) = self.find(key) {
            self.invalidate_record(number);
        }
    }

    pub(super) fn invalidate_spaces(&mut self, spaces: &[SpaceId]) {
        for number in 0..self.records.len() {
            if spaces.contains(&self.records[number].space) {
                self.invalidate_record(number);
            }
        }
    }

    /// Makes room in each simulation. Says whether the threshold has changed.
    pub(super) fn end_event(&mut self, now: u64) -> bool {
        let mut evictions = 0;
        for index in 0..SCALES.len() {
            let evicted = self.simulations[index].shrink(&mut self.records, &self.load_seconds, now);
            evictions += evicted;
            if index == PRESENT {
                self.counts.evictions += evicted as f32 * self.weight();
            }
        }
        self.keep_within_means(evictions, now)
    }

    pub(super) fn take_counts(&mut self, tuning: Tuning, now: u64) -> Simulated {
        let size = self.size_to_simulate();
        // Counts at another size would say nothing of this one.
        let counts = std::mem::replace(&mut self.counts, Simulated { size, ..Simulated::default() });
        let counts = if counts.size == size { counts } else { self.counts };
        for simulation in &mut self.simulations {
            simulation.tune(tuning);
            simulation.sweep(&mut self.records, now);
        }
        self.adapt(now);
        let largest = &self.simulations[SCALES.len() - 1];
        let unevictable = self.counts.unevictable;
        let working_set = unevictable + (largest.bytes() as f64 / self.room_per_byte) as usize;
        Simulated {
            unevictable,
            working_set: (!largest.is_nearly_full()).then_some(working_set),
            has_clients_keys: self.scope.evicts_clients_keys(),
            rate: self.weight().recip(),
            ..counts
        }
    }

    /// With no limit it follows the memory in use, in steps that are rare, since each starts the curve afresh.
    fn size_to_simulate(&self) -> usize {
        let most = self.budget.source_limit();
        if let Some(limit) = self.budget.limit().filter(|&limit| most == Some(limit)) {
            return limit;
        }
        let wanted = self.budget.used().max(1 << 20).next_power_of_two().min(most.unwrap_or(usize::MAX));
        let size = self.counts.size;
        if (size / 2..=size + size / 8).contains(&wanted) { size } else { wanted }
    }

    /// Gives each simulation the room that entries would have at its size.
    fn fit_rooms(&mut self, now: u64) {
        let (unevictable, share) = self.budget.room_for_entries(self.scope.policy);
        self.counts.unevictable = unevictable;
        self.room_per_byte = share / f64::from(self.weight());
        for (simulation, scale) in self.simulations.iter_mut().zip(SCALES) {
            let left = self.counts.size as f64 * scale - unevictable as f64;
            simulation.room = (left * self.room_per_byte) as usize;
            simulation.shrink(&mut self.records, &self.load_seconds, now);
        }
    }

    /// How many keys each sampled one stands for.
    fn weight(&self) -> f32 {
        EVERY_KEY as f32 / self.threshold as f32
    }

    fn find(&self, key: &Key) -> Option<usize> {
        let is_key = |&number: &u16| {
            let record = &self.records[usize::from(number)];
            (record.hash, record.space) == (key.hash, key.space)
        };
        self.index.find(key.hash, is_key).map(|&number| number.into())
    }

    fn add(&mut self, record: Record) -> usize {
        push(&mut self.records, record);
        self.enter_in_index(self.records.len() - 1);
        self.records.len() - 1
    }

    fn enter_in_index(&mut self, number: usize) {
        let hash_of = |&number: &u16| self.records[usize::from(number)].hash;
        self.index.insert_unique(self.records[number].hash, number as u16, hash_of);
    }

    /// Says whether the policy may evict the key, as it now is.
    fn update(&mut self, number: usize, mut facts: Facts) -> bool {
        if self.threshold < EVERY_KEY {
            // The rooms are scaled down and values are not, so one large value could empty a simulation.
            facts.bytes = (facts.bytes as usize).min(self.simulations[PRESENT].room / 16).max(1) as u32;
        }
        if facts.is_loaded {
            let space = usize::from(self.records[number].space.0);
            self.load_seconds.resize(self.load_seconds.len().max(space + 1), 0.0);
            self.load_seconds[space] = facts.load_seconds;
        }
        let is_covered = self.scope.covers(facts);
        if !is_covered {
            self.remove_from_simulations(number);
        }
        let record = &mut self.records[number];
        if (record.facts.bytes, record.facts.is_loaded) != (facts.bytes, facts.is_loaded) {
            self.simulations.iter_mut().for_each(|simulation| simulation.resize(record, facts));
        }
        record.facts = facts;
        record.state = State::Stored;
        is_covered
    }

    fn invalidate_record(&mut self, number: usize) {
        self.last_hit = None;
        self.remove_from_simulations(number);
        self.records[number].state = State::Invalidated;
    }

    fn remove_from_simulations(&mut self, number: usize) {
        for simulation in &mut self.simulations {
            simulation.remove(&mut self.records, number);
        }
    }
}
