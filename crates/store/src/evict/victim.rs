//! Finds a shard's next victim by sampling, in constant time.

use fastrand::Rng;
use smallvec::SmallVec;

use super::{Usage, Victims};
use crate::cpu::Line;
use crate::key::{Key, SpaceId};
use crate::observe::Change;
use crate::policy::Order;
use crate::shard::{Shard, Spaces};
use crate::table::{Entry, Handle};

/// Fewer entries than this stay in the processor's cache, and gain nothing from being sampled early.
const LEAST_TO_LOOK_AHEAD: usize = 4096;

pub(crate) type Candidates = SmallVec<[Candidate; 16]>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Candidate {
    pub space: SpaceId,
    pub handle: Handle,
}

/// A space's entries with or without a deadline. They are stored apart, so that the volatile policies
/// never sample a key that they must spare.
#[derive(Clone, Copy)]
pub(crate) struct Pile {
    pub space: SpaceId,
    pub timed: bool,
    pub len: usize,
}

/// Picks `count` entries, one from each equal stretch of the piles, and starts loading them.
pub(crate) fn sample(spaces: &Spaces, piles: &[Pile], count: usize, rng: &mut Rng) -> Candidates {
    let total: usize = piles.iter().map(|pile| pile.len).sum();
    let count = count.min(total);
    let mut picked = SmallVec::new();
    let Some(stretch) = total.checked_div(count) else { return picked };
    let mut piles = piles.iter();
    let mut passed = 0;
    let mut start = 0;
    let mut pile = Pile { space: SpaceId(0), timed: false, len: 0 };
    let mut table = None;
    for number in 0..count {
        let len = stretch + usize::from(number < total % count);
        let position = start + ((u128::from(rng.u64(..)) * len as u128) >> 64) as usize;
        start += len;
        while position >= passed + pile.len {
            passed += pile.len;
            pile = *piles.next().expect("the position is below the total");
            table = Some(&spaces[pile.space].values);
        }
        let table = table.expect("a pile was reached");
        let handle = table.nth(pile.timed, position - passed);
        table.prefetch_header(handle);
        picked.push(Candidate { space: pile.space, handle });
    }
    picked
}

/// The three candidates of least worth so far, the least first.
struct Podium([(u64, Option<Candidate>); 3]);

impl Podium {
    #[inline(always)]
    fn admits(&self, worth: u64) -> bool {
        worth < self.0[2].0
    }

    fn place(&mut self, worth: u64, candidate: Candidate) {
        if self.0.iter().all(|&(_, placed)| placed != Some(candidate)) {
            self.0[2] = (worth, Some(candidate));
            for at in [2, 1] {
                if self.0[at].0 < self.0[at - 1].0 {
                    self.0.swap(at, at - 1);
                }
            }
        }
    }
}

impl Shard {
    /// The piles that hold entries, and pass `wanted`, which is told whether they are a source's and timed.
    pub(crate) fn piles(&self, wanted: impl Fn(SpaceId, bool, bool) -> bool) -> SmallVec<[Pile; 4]> {
        let mut piles = SmallVec::new();
        for (id, space) in self.spaces.iter() {
            for timed in [false, true] {
                let len = space.values.len_of(timed);
                if len > 0 && wanted(id, space.is_loaded(), timed) {
                    piles.push(Pile { space: id, timed, len });
                }
            }
        }
        piles
    }

    /// The bytes of the entries that the policy may evict.
    pub(crate) fn evictable_memory(&self, victims: Victims) -> usize {
        let piles = self.piles(|_, loaded, timed| self.may_evict(victims, loaded, timed));
        piles.iter().map(|pile| self.spaces[pile.space].values.memory_of(pile.timed)).sum()
    }

    fn may_evict(&self, victims: Victims, loaded: bool, timed: bool) -> bool {
        self.evictor.tuning.policy.may_evict(loaded, timed) && (loaded || victims == Victims::Any)
    }

    /// Evicts one entry other than `spared`, if the policy allows any.
    pub(crate) fn evict_one(&mut self, victims: Victims, now: u64, spared: Option<&Key>) -> bool {
        let policy = self.evictor.tuning.policy;
        let mut orders = [policy.order(false, true), Order::Adaptive];
        let piles_of = |order| {
            self.piles(|_, loaded, timed| {
                self.may_evict(victims, loaded, timed) && policy.order(loaded, timed) == order
            })
        };
        let mut piles = [piles_of(orders[0]), SmallVec::new()];
        if orders[0] != orders[1] {
            // Entries under different orders cannot be compared, so each order gives way by its share.
            piles[1] = piles_of(orders[1]);
            let [first, second] =
                piles.each_ref().map(|piles| piles.iter().map(|pile| pile.len).sum::<usize>());
            if second > 0 && self.evictor.rng.usize(..first + second) >= first {
                orders.swap(0, 1);
                piles.swap(0, 1);
            }
        }
        orders.into_iter().zip(&piles).any(|(order, piles)| self.evict_from(order, piles, now, spared))
    }

    fn evict_from(&mut self, order: Order, piles: &[Pile], now: u64, spared: Option<&Key>) -> bool {
        let is_ranked = !matches!(order, Order::Random | Order::Deadline);
        // At least two, since one may be the key that is being written.
        let count = if is_ranked { self.evictor.tuning.samples.max(2) } else { 2 };
        let resident = piles.iter().map(|pile| pile.len).sum();
        let looks_ahead = is_ranked && resident >= LEAST_TO_LOOK_AHEAD;
        let mut podium = Podium([(u64::MAX, None); 3]);
        let rank = |shard: &Self, podium: &mut Podium, candidates: &[Candidate]| {
            shard.rank(podium, candidates, (order, piles), now, spared);
        };
        if looks_ahead && self.evictor.ahead.0 == order {
            rank(self, &mut podium, &self.evictor.ahead.1);
        }
        if podium.0[0].1.is_none() {
            let mut candidates = sample(&self.spaces, piles, count, &mut self.evictor.rng);
            match order {
                Order::Random => self.evictor.rng.shuffle(&mut candidates),
                Order::Deadline => candidates.extend(piles.iter().filter_map(|&Pile { space, .. }| {
                    self.spaces[space].values.due_first().map(|(_, handle)| Candidate { space, handle })
                })),
                _ => {}
            }
            rank(self, &mut podium, &candidates);
        }
        if is_ranked {
            let [second, third] = self.evictor.runners_up;
            let carried =
                SmallVec::<[_; 3]>::from_iter([second, third, self.evictor.newcomer].into_iter().flatten());
            rank(self, &mut podium, &carried);
        }
        let [(_, Some(victim)), (_, second), (_, third)] = podium.0 else { return false };
        self.evictor.runners_up = [second, third];

        let table = &mut self.spaces[victim.space].values;
        let hash = table.hash_of(victim.handle);
        let usage = table.get(victim.handle).usage();
        table.bucket_line(hash).into_iter().flatten().for_each(Line::prefetch);
        if looks_ahead {
            self.evictor.ahead = (order, sample(&self.spaces, piles, count, &mut self.evictor.rng));
        }
        let table = &mut self.spaces[victim.space].values;
        self.observation.report(victim.space, table.get(victim.handle).key(), Change::Evicted);
        table.remove(hash, victim.handle);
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
        podium: &mut Podium,
        candidates: &[Candidate],
        (order, piles): (Order, &[Pile]),
        now: u64,
        spared: Option<&Key>,
    ) {
        for &candidate @ Candidate { space, handle } in candidates {
            let Some(entry) = self.spaces.get(space).and_then(|space| space.values.try_get(handle)) else {
                continue;
            };
            let worth = self.worth(order, &entry, now);
            if podium.admits(worth)
                && piles.iter().any(|pile| pile.space == space && pile.timed == entry.deadline().is_some())
                && !spared.is_some_and(|key| key.space == space && key.is(entry.key()))
            {
                podium.place(worth, candidate);
            }
        }
    }

    /// The entry of least worth goes first.
    #[inline(always)]
    fn worth(&self, order: Order, entry: &Entry, now: u64) -> u64 {
        /// Above any idle time.
        const FOR_EVER: u64 = (1 << 40) - 1;
        let usage = entry.usage();
        match order {
            Order::Random => 0,
            Order::Recency | Order::Modification => FOR_EVER - usage.idle(now),
            Order::Frequency => {
                u64::from(usage.frequency(now, &self.evictor.tuning)) << 40 | (FOR_EVER - usage.idle(now))
            }
            Order::Deadline => entry.deadline().unwrap_or(u64::MAX).min(u64::MAX - 1),
            // Floats that are not negative are in the order of their bits.
            Order::Adaptive => self.evictor.adaptive.score(usage, entry.memory()).to_bits().into(),
        }
    }

    /// Advances the adaptive policy's logical time, if enough requests have passed.
    #[inline]
    pub(crate) fn keep_time(&mut self) {
        if self.evictor.adaptive.is_tick_due() {
            self.tick();
        }
    }

    #[cold]
    fn tick(&mut self) {
        let policy = self.evictor.tuning.policy;
        let piles = self.piles(|_, loaded, timed| policy.order(loaded, timed) == Order::Adaptive);
        let resident = piles.iter().map(|pile| pile.len).sum();
        let wanted = self.evictor.adaptive.samples_wanted(resident);
        let samples = sample(&self.spaces, &piles, wanted, &mut self.evictor.rng);
        let usage = |at: &Candidate| self.spaces[at.space].values.get(at.handle).usage();
        let samples: SmallVec<[Usage; 64]> = samples.iter().map(usage).collect();
        self.evictor.adaptive.tick(resident, &samples, &mut self.evictor.rng);
    }
}
