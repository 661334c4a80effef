//! Estimating what a store holds from a fixed number of its entries, one shard at a time.
//!
//! A size class knows how many entries it has and what each takes, so packed entries are drawn in
//! proportion to their memory without being read. Spilled entries differ in size, and must be weighed first.

use super::super::index::BYTES_PER_KEY;
use super::{Class, Entry, Slab};
use crate::budget::Purpose;
use crate::key::SpaceId;
use crate::shard::Shard;
use crate::store::Store;

/// Spilled entries that one call weighs. Where there are more, each call weighs a different part.
const MAX_WEIGHED: usize = 4096;
/// A class's last spilled entries are its newest, and every call weighs them.
const NEWEST: usize = 8;

/// An entry of a sample, fresh or not.
#[doc(hidden)]
pub struct SampledEntry<'a> {
    pub entry: Entry<'a>,
    pub space: SpaceId,
    /// Whether an origin gave it.
    pub is_loaded: bool,
    /// How many entries like it the store is estimated to have.
    pub stands_for: f64,
}

/// Lays entries end to end by weight, and draws one at random from each `step` of that line.
struct Sampler {
    step: f64,
    passed: f64,
    steps: f64,
    next: f64,
}

impl Sampler {
    fn new(step: f64) -> Self {
        Self { step, passed: 0.0, steps: 0.0, next: fastrand::f64() * step }
    }

    /// Gives `drawn` positions among `len` entries of equal weight, and how many entries each stands for.
    fn among(&mut self, len: usize, weight: f64, mut drawn: impl FnMut(usize, f64)) {
        if weight >= self.step {
            for position in 0..len {
                drawn(position, 1.0);
            }
            return;
        }
        let end = self.passed + len as f64 * weight;
        while self.next < end {
            drawn((((self.next - self.passed) / weight) as usize).min(len - 1), self.step / weight);
            self.steps += 1.0;
            self.next = (self.steps + fastrand::f64()) * self.step;
        }
        self.passed = end;
    }
}

#[derive(Clone, Copy)]
struct Stratum<'a> {
    space: SpaceId,
    is_loaded: bool,
    slab: &'a Slab,
    class: &'a Class,
}

impl<'a> Stratum<'a> {
    fn sampled_entry(self, position: usize, stands_for: f64) -> SampledEntry<'a> {
        let entry = self.slab.get(self.class.handle(position));
        SampledEntry { entry, space: self.space, is_loaded: self.is_loaded, stands_for }
    }
}

fn strata(shard: &Shard) -> impl Iterator<Item = Stratum<'_>> {
    shard.spaces.iter().flat_map(|(id, space)| {
        let slab = &space.values.slab;
        let is_loaded = space.is_loaded();
        slab.classes.iter().map(move |class| Stratum { space: id, is_loaded, slab, class })
    })
}

impl Store {
    /// Visits about `count` entries, each drawn in proportion to its memory. `round` should rise by one
    /// with each call. The caller must hold no lock, and `visit` runs under a shard's.
    #[doc(hidden)]
    pub fn sample_by_memory(&self, count: usize, round: usize, mut visit: impl FnMut(SampledEntry)) {
        let purposes = [Purpose::Lasting, Purpose::Expiring, Purpose::Index, Purpose::Loaded];
        for index in 0..self.shards.len() {
            let shard = self.lock_shard(index);
            let held: usize = purposes.iter().map(|&purpose| self.budget.held(purpose)).sum();
            let mut sampler = Sampler::new(held as f64 / count as f64);
            let spilled: usize = strata(&shard).map(|stratum| stratum.class.spilled.len()).sum();
            let stride = spilled.div_ceil(MAX_WEIGHED / self.shards.len()).max(1);
            for stratum in strata(&shard) {
                let Class { len, ref spilled, run, .. } = *stratum.class;
                let slot = run.slot_size + BYTES_PER_KEY;
                if spilled.is_empty() {
                    sampler.among(len, slot as f64, |position, represented| {
                        visit(stratum.sampled_entry(position, represented))
                    });
                    continue;
                }
                let older = len.saturating_sub(NEWEST);
                let this_round =
                    (round % stride..older).step_by(stride).map(|position| (position, stride as f64));
                for (position, share) in this_round.chain((older..len).map(|position| (position, 1.0))) {
                    let weight = (slot + spilled[position].memory()) as f64 * share;
                    sampler.among(1, weight, |_, represented| {
                        visit(stratum.sampled_entry(position, represented * share))
                    });
                }
            }
        }
    }

    /// As [`sample_by_memory`](Self::sample_by_memory), for the entries that have a deadline, all alike.
    #[doc(hidden)]
    pub fn sample_expiring(&self, count: usize, mut visit: impl FnMut(SampledEntry)) {
        for index in 0..self.shards.len() {
            let shard = self.lock_shard(index);
            let timed = || strata(&shard).filter(|stratum| stratum.class.timed);
            let len: usize = timed().map(|stratum| stratum.class.len).sum();
            let mut sampler = Sampler::new((len * self.shards.len()) as f64 / count as f64);
            for stratum in timed() {
                sampler.among(stratum.class.len, 1.0, |position, represented| {
                    visit(stratum.sampled_entry(position, represented))
                });
            }
        }
    }

    /// Whether remembered nulls have filled their allowance, so that each new one displaces another.
    #[doc(hidden)]
    pub fn are_negative_entries_full(&self) -> bool {
        self.budget.held(Purpose::NegativeEntries) >= self.budget.negative_allowance() / 4 * 3
    }
}
