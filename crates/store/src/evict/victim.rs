//! Evicting one entry of a shard: the best victim of the last scan, or a challenger that the scan could not know.

use smallvec::SmallVec;

use super::sample::{Candidate, sample, total_len};
use super::scan::Victim;
use super::{Usage, Victims};
use crate::changes::{Cause, Change};
use crate::key::Key;
use crate::policy::{Order, Policy};
use crate::shard::{Shard, Spaces};
use crate::table::{Entry, Handle, Layout, NEVER};

/// What one eviction may take.
#[derive(Clone, Copy)]
struct Eligible<'a> {
    policy: Policy,
    victims: Victims,
    spared: Option<&'a Key<'a>>,
}

impl Eligible<'_> {
    /// The order of such entries, if they may be evicted.
    #[inline(always)]
    fn order(self, loaded: bool, timed: bool) -> Option<Order> {
        let is_allowed = self.policy.may_evict(loaded, timed) && (loaded || self.victims == Victims::Any);
        is_allowed.then(|| self.policy.order(loaded, timed))
    }

    /// The entry that the candidate names by now, if it may be evicted in this order.
    #[inline(always)]
    fn entry(self, spaces: &Spaces, candidate: Candidate, order: Order) -> Option<Entry<'_>> {
        let space = spaces.get(candidate.space)?;
        let entry = space.values.try_get(candidate.handle)?;
        let is_spared = self.spared.is_some_and(|key| key.space == candidate.space && key.is(entry.key()));
        let is_in_order = self.order(space.is_loaded(), entry.deadline().is_some()) == Some(order);
        (is_in_order && !is_spared).then_some(entry)
    }
}

impl Shard {
    /// The bytes of the entries that the policy may evict.
    pub(crate) fn evictable_memory(&self, victims: Victims) -> usize {
        let eligible = Eligible { policy: self.evictor.tuning.policy, victims, spared: None };
        let partitions = self.partitions(|_, loaded, timed| eligible.order(loaded, timed).is_some());
        partitions
            .iter()
            .map(|partition| self.spaces[partition.space].values.memory_of(partition.timed))
            .sum()
    }

    /// Evicts one entry other than `spared`, if the policy allows any.
    pub(crate) fn evict_one(&mut self, victims: Victims, now: u64, spared: Option<&Key>) -> bool {
        let Some(victim) = self.next_victim(victims, now, spared) else { return false };
        let hash = self.record_eviction(victim);
        self.spaces[victim.space].values.discard(hash, victim.handle);
        true
    }

    /// Evicts the next victim only if its slot suits a new key, which must then be [written](Self::write) there.
    #[inline]
    pub(crate) fn evict_in_place(
        &mut self,
        key: &Key,
        layout: Layout,
        victims: Victims,
        now: u64,
    ) -> Option<Handle> {
        let victim = self.next_victim(victims, now, None)?;
        if victim.space != key.space || !self.spaces[key.space].values.can_hand_over(victim.handle, layout) {
            return None;
        }
        let hash = self.record_eviction(victim);
        self.spaces[key.space].values.hand_over(victim.handle, hash, key.hash);
        Some(victim.handle)
    }

    /// Does all of an eviction but for the removal, and gives the victim's hash.
    #[inline]
    fn record_eviction(&mut self, victim: Candidate) -> u64 {
        let space = &mut self.spaces[victim.space];
        let hash = space.values.hash_of(victim.handle);
        let entry = space.values.get(victim.handle);
        let key = Key { bytes: entry.key(), hash, space: victim.space };
        self.changes.key_changed(space.source.as_mut(), &key, Cause::Lifetime, Some(Change::Evicted));
        let scan = &mut self.evictor.scan;
        scan.evictions_left -= 1;
        scan.victims.pop_if(|best| best.candidate == victim);
        if scan.order == Order::Adaptive {
            self.evictor.adaptive.evicted(hash, entry.usage(), scan.resident);
        }
        self.stats.evicted += 1;
        hash
    }

    #[inline]
    fn next_victim(&mut self, victims: Victims, now: u64, spared: Option<&Key>) -> Option<Candidate> {
        let eligible = Eligible { policy: self.evictor.tuning.policy, victims, spared };
        self.best_victim(eligible, now).or_else(|| self.scan_for_victim(eligible, now))
    }

    #[inline(never)]
    fn scan_for_victim(&mut self, eligible: Eligible, now: u64) -> Option<Candidate> {
        let partitions_in =
            |order| self.partitions(|_, loaded, timed| eligible.order(loaded, timed) == Some(order));
        let own_order = eligible.policy.order(false, true);
        let mut choices = [(own_order, partitions_in(own_order)), (Order::Adaptive, SmallVec::new())];
        if own_order != Order::Adaptive && !eligible.policy.evicts_any_key() {
            // Entries under different orders cannot be compared, so each order gives way by its share.
            choices[1].1 = partitions_in(Order::Adaptive);
            let [first, second] = choices.each_ref().map(|(_, partitions)| total_len(partitions));
            if second > 0 && self.evictor.rng.usize(..first + second) >= first {
                choices.swap(0, 1);
            }
        }
        choices.iter().filter(|(_, partitions)| !partitions.is_empty()).find_map(|(order, partitions)| {
            self.scan(*order, partitions, now);
            self.best_victim(eligible, now)
        })
    }

    /// `None` if it is time for another scan.
    #[inline]
    fn best_victim(&mut self, eligible: Eligible, now: u64) -> Option<Candidate> {
        let order = self.evictor.scan.order;
        if self.evictor.scan.evictions_left == 0 {
            return None;
        }
        let challenger = self.challenger(eligible);
        let (best, entry) = loop {
            let &Victim { candidate, usage } = self.evictor.scan.victims.last()?;
            match eligible.entry(&self.spaces, candidate, order) {
                Some(entry) if entry.usage() == usage => break (candidate, entry),
                _ => self.evictor.scan.victims.pop(),
            };
        };
        let mut score = |candidate: Candidate, entry: Entry| {
            let relative_cost = self.evictor.mean_cost.relative_cost(&self.spaces[candidate.space].values);
            self.evictor.score_entry(order, &entry, relative_cost, now)
        };
        if let Some(challenger) = challenger
            && let Some(its_entry) = eligible.entry(&self.spaces, challenger, order)
            && score(challenger, its_entry) < score(best, entry)
        {
            return Some(challenger);
        }
        Some(best)
    }

    #[inline]
    fn challenger(&mut self, eligible: Eligible) -> Option<Candidate> {
        match self.evictor.scan.order {
            Order::Random => None,
            Order::Deadline => self.due_first(eligible),
            _ => self.evictor.newest,
        }
    }

    fn due_first(&mut self, eligible: Eligible) -> Option<Candidate> {
        let mut earliest = NEVER;
        let mut first = None;
        for (id, space) in self.spaces.iter_mut() {
            if space.values.next_due() < earliest
                && eligible.order(space.is_loaded(), true).is_some()
                && let Some((due, handle)) = space.values.due_first()
                && due < earliest
            {
                earliest = due;
                first = Some(Candidate { space: id, handle });
            }
        }
        first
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
        let resident = total_len(&partitions);
        let wanted = self.evictor.adaptive.samples_wanted(resident);
        let samples = sample(&self.spaces, &partitions, wanted, &mut self.evictor.rng);
        let usage = |sample: &Candidate| self.spaces[sample.space].values.get(sample.handle).usage();
        let samples: SmallVec<[Usage; 64]> = samples.iter().map(usage).collect();
        self.evictor.adaptive.tick(resident, &samples, &mut self.evictor.rng);
    }
}
