//! Finds a shard's next victim by sampling, in constant time.

use fastrand::Rng;
use smallvec::SmallVec;

use super::{Evictor, Usage, Victims};
use crate::changes::{Cause, Change};
use crate::key::{Key, SpaceId};
use crate::policy::Order;
use crate::shard::{Shard, Spaces};
use crate::table::Handle;

/// Fewer entries than this stay in the processor's cache, and gain nothing from being sampled early.
const MIN_TO_LOOK_AHEAD: usize = 4096;

pub(crate) type Candidates = SmallVec<[Candidate; 16]>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Candidate {
    pub space: SpaceId,
    pub handle: Handle,
}

/// A space's entries with or without a deadline. They are stored apart, so that the volatile policies
/// never sample a key that they must spare.
#[derive(Clone, Copy)]
pub(crate) struct Partition {
    pub space: SpaceId,
    pub timed: bool,
    pub len: usize,
}

/// Picks `count` entries, one from each equal stretch of the partitions, and starts loading them.
pub(crate) fn sample(spaces: &Spaces, partitions: &[Partition], count: usize, rng: &mut Rng) -> Candidates {
    let total: usize = partitions.iter().map(|partition| partition.len).sum();
    let count = count.min(total);
    let mut picked = SmallVec::new();
    let Some(stretch) = total.checked_div(count) else { return picked };
    let mut partitions = partitions.iter();
    let mut passed = 0;
    let mut start = 0;
    let mut partition = Partition { space: SpaceId(0), timed: false, len: 0 };
    let mut table = None;
    for number in 0..count {
        let len = stretch + usize::from(number < total % count);
        let position = start + ((u128::from(rng.u64(..)) * len as u128) >> 64) as usize;
        start += len;
        while position >= passed + partition.len {
            passed += partition.len;
            partition = *partitions.next().expect("the position is below the total");
            table = Some(&spaces[partition.space].values);
        }
        let table = table.expect("a partition was reached");
        let handle = table.nth(partition.timed, position - passed);
        table.prefetch_header(handle);
        picked.push(Candidate { space: partition.space, handle });
    }
    picked
}

/// The three candidates with the lowest score so far, the lowest first.
struct Shortlist([(u64, Option<Candidate>); 3]);

impl Shortlist {
    #[inline(always)]
    fn admits(&self, score: u64) -> bool {
        score < self.0[2].0
    }

    fn insert(&mut self, score: u64, candidate: Candidate) {
        if self.0.iter().all(|&(_, placed)| placed != Some(candidate)) {
            self.0[2] = (score, Some(candidate));
            for rank in [2, 1] {
                if self.0[rank].0 < self.0[rank - 1].0 {
                    self.0.swap(rank, rank - 1);
                }
            }
        }
    }
}

impl Shard {
    /// The partitions that hold entries, and pass `wanted`, which is told whether they are a source's and timed.
    pub(crate) fn partitions(
        &self,
        wanted: impl Fn(SpaceId, bool, bool) -> bool,
    ) -> SmallVec<[Partition; 4]> {
        let mut partitions = SmallVec::new();
        for (id, space) in self.spaces.iter() {
            for timed in [false, true] {
                let len = space.values.len_of(timed);
                if len > 0 && wanted(id, space.is_loaded(), timed) {
                    partitions.push(Partition { space: id, timed, len });
                }
            }
        }
        partitions
    }

    /// The bytes of the entries that the policy may evict.
    pub(crate) fn evictable_memory(&self, victims: Victims) -> usize {
        let partitions = self.partitions(|_, loaded, timed| self.may_evict(victims, loaded, timed));
        partitions
            .iter()
            .map(|partition| self.spaces[partition.space].values.memory_of(partition.timed))
            .sum()
    }

    fn may_evict(&self, victims: Victims, loaded: bool, timed: bool) -> bool {
        self.evictor.tuning.policy.may_evict(loaded, timed) && (loaded || victims == Victims::Any)
    }

    /// Evicts one entry other than `spared`, if the policy allows any.
    pub(crate) fn evict_one(&mut self, victims: Victims, now: u64, spared: Option<&Key>) -> bool {
        let policy = self.evictor.tuning.policy;
        let mut orders = [policy.order(false, true), Order::Adaptive];
        let partitions_of = |order| {
            self.partitions(|_, loaded, timed| {
                self.may_evict(victims, loaded, timed) && policy.order(loaded, timed) == order
            })
        };
        let mut partitions = [partitions_of(orders[0]), SmallVec::new()];
        if orders[0] != orders[1] {
            // Entries under different orders cannot be compared, so each order gives way by its share.
            partitions[1] = partitions_of(orders[1]);
            let [first, second] = partitions
                .each_ref()
                .map(|partitions| partitions.iter().map(|partition| partition.len).sum::<usize>());
            if second > 0 && self.evictor.rng.usize(..first + second) >= first {
                orders.swap(0, 1);
                partitions.swap(0, 1);
            }
        }
        orders
            .into_iter()
            .zip(&partitions)
            .any(|(order, partitions)| self.evict_from(order, partitions, now, spared))
    }

    fn evict_from(&mut self, order: Order, partitions: &[Partition], now: u64, spared: Option<&Key>) -> bool {
        let is_ranked = !matches!(order, Order::Random | Order::Deadline);
        // At least two, since one may be the key that is being written.
        let count = if is_ranked { self.evictor.tuning.samples.max(2) } else { 2 };
        let resident = partitions.iter().map(|partition| partition.len).sum();
        let looks_ahead = is_ranked && resident >= MIN_TO_LOOK_AHEAD;
        let mut shortlist = Shortlist([(u64::MAX, None); 3]);
        let rank = |shard: &Self, shortlist: &mut Shortlist, candidates: &[Candidate]| {
            shard.rank(shortlist, candidates, (order, partitions), now, spared);
        };
        if looks_ahead && self.evictor.ahead.0 == order {
            rank(self, &mut shortlist, &self.evictor.ahead.1);
        }
        if shortlist.0[0].1.is_none() {
            let mut candidates = sample(&self.spaces, partitions, count, &mut self.evictor.rng);
            match order {
                Order::Random => self.evictor.rng.shuffle(&mut candidates),
                Order::Deadline => {
                    candidates.extend(partitions.iter().filter_map(|&Partition { space, .. }| {
                        self.spaces[space].values.due_first().map(|(_, handle)| Candidate { space, handle })
                    }))
                }
                _ => {}
            }
            rank(self, &mut shortlist, &candidates);
        }
        if is_ranked {
            let [second, third] = self.evictor.runners_up;
            let carried =
                SmallVec::<[_; 3]>::from_iter([second, third, self.evictor.newest].into_iter().flatten());
            rank(self, &mut shortlist, &carried);
        }
        let [(_, Some(victim)), (_, second), (_, third)] = shortlist.0 else { return false };
        self.evictor.runners_up = [second, third];

        let table = &mut self.spaces[victim.space].values;
        let hash = table.hash_of(victim.handle);
        let usage = table.get(victim.handle).usage();
        if let Some([line]) = table.bucket_line(hash) {
            line.prefetch();
        }
        if looks_ahead {
            self.evictor.ahead = (order, sample(&self.spaces, partitions, count, &mut self.evictor.rng));
        }
        let space = &mut self.spaces[victim.space];
        let key = Key { bytes: space.values.get(victim.handle).key(), hash, space: victim.space };
        self.changes.key_changed(space.source.as_mut(), &key, Cause::Lifetime, Some(Change::Evicted));
        space.values.discard(hash, victim.handle);
        if order == Order::Adaptive {
            self.evictor.adaptive.evicted(hash, usage, resident);
        }
        self.stats.evicted += 1;
        true
    }

    /// Removals may have outdated a candidate, which then names another entry or none.
    #[inline(never)]
    fn rank(
        &self,
        shortlist: &mut Shortlist,
        candidates: &[Candidate],
        (order, partitions): (Order, &[Partition]),
        now: u64,
        spared: Option<&Key>,
    ) {
        for &candidate @ Candidate { space, handle } in candidates {
            let Some(entry) = self.spaces.get(space).and_then(|space| space.values.try_get(handle)) else {
                continue;
            };
            let score = self.evictor.score(order, entry.usage(), entry.memory(), entry.deadline(), now);
            if shortlist.admits(score)
                && partitions.iter().any(|partition| {
                    partition.space == space && partition.timed == entry.deadline().is_some()
                })
                && !spared.is_some_and(|key| key.space == space && key.is(entry.key()))
            {
                shortlist.insert(score, candidate);
            }
        }
    }

    /// Advances the adaptive policy's logical time, if enough requests have passed.
    #[inline]
    pub(crate) fn tick_if_due(&mut self) {
        if self.evictor.adaptive.is_tick_due() {
            self.tick();
        }
    }

    #[cold]
    fn tick(&mut self) {
        let policy = self.evictor.tuning.policy;
        let partitions = self.partitions(|_, loaded, timed| policy.order(loaded, timed) == Order::Adaptive);
        let resident = partitions.iter().map(|partition| partition.len).sum();
        let wanted = self.evictor.adaptive.samples_wanted(resident);
        let samples = sample(&self.spaces, &partitions, wanted, &mut self.evictor.rng);
        let usage = |sample: &Candidate| self.spaces[sample.space].values.get(sample.handle).usage();
        let samples: SmallVec<[Usage; 64]> = samples.iter().map(usage).collect();
        self.evictor.adaptive.tick(resident, &samples, &mut self.evictor.rng);
    }
}

impl Evictor {
    /// The entry with the lowest score goes first.
    #[inline(always)]
    pub(crate) fn score(
        &self,
        order: Order,
        usage: Usage,
        bytes: usize,
        deadline: Option<u64>,
        now: u64,
    ) -> u64 {
        /// Above any idle time.
        const FOREVER: u64 = (1 << 40) - 1;
        match order {
            Order::Random => 0,
            Order::Recency | Order::Modification => FOREVER - usage.idle(now),
            Order::Frequency => {
                u64::from(usage.frequency(now, &self.tuning)) << 40 | (FOREVER - usage.idle(now))
            }
            Order::Deadline => deadline.unwrap_or(u64::MAX).min(u64::MAX - 1),
            // Floats that are not negative are in the order of their bits.
            Order::Adaptive => self.adaptive.score(usage, bytes).to_bits().into(),
        }
    }
}
