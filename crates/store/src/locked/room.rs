//! Making room under the memory limit.
//!
//! Room is made before a write, for the blocks that it would really allocate. Garbage and expired keys go first,
//! wherever they are. Shards that are not held are only ever tried, so no cycle of waits can form.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Locked;
use crate::budget::{OutOfMemory, Purpose};
use crate::evict::Victims;
use crate::key::Key;
use crate::pages::PAGE;
use crate::policy::Policy;
use crate::shard::Shard;
use crate::table::{Handle, Layout};

/// How long to wait for a shard that is not held, when nothing else can give way.
const SHARD_TIMEOUT: Duration = Duration::from_millis(5);
/// Victims are taken from one shard this many times in a row, so that they add up to whole pages.
const VICTIMS_PER_SHARD: usize = 256;
/// At least this many small writes evict in their own shard before one weighs it against another.
const WRITES_PER_WEIGHING: usize = 15;

impl Locked<'_> {
    /// Frees memory until `need` fits. `need` is asked again after each step, since a victim often leaves
    /// just the slot that was wanted. `key` is never evicted, and the write will free `credit` bytes of it.
    #[inline]
    pub(crate) fn make_room(
        &mut self,
        key: Option<&Key>,
        credit: usize,
        need: impl Fn(&mut Self) -> Option<usize>,
    ) -> Result<(), OutOfMemory> {
        let net =
            |locked: &mut Self| need(locked).map(|bytes| bytes.saturating_sub(credit)).ok_or(OutOfMemory);
        let bytes = net(self)?;
        let budget = &self.store.budget;
        if budget.has_room_for(bytes) || self.admitted && budget.has_slack_for(bytes) {
            return Ok(());
        }
        // Admitted writes are never refused, but a long run of them must still evict.
        let freed = self.free_until(key, bytes, &net);
        if self.admitted { Ok(()) } else { freed }
    }

    /// The usual way of a full cache: a new key takes the slot of the next victim, if that is of its kind. Then no
    /// entry moves, and the memory that is held stays the same.
    #[inline]
    pub(super) fn take_victims_slot(&mut self, key: &Key, layout: Layout) -> Option<Handle> {
        let now = self.now;
        let is_alone = self.store.shards.len() == 1;
        let evictor = &self.shard(key).evictor;
        evictor.adaptive.prefetch(key.hash);
        let policy = evictor.tuning.policy;
        let must_weigh = !is_alone && evictor.until_weighing == 0;
        if must_weigh
            || self.admitted
            || !self.store.budget.has_room_for(0)
            || self.sweep_anywhere(Duration::ZERO)
        {
            return None;
        }
        let victims = self.victims(policy);
        let shard = self.shard(key);
        let slot = shard.evict_in_place(key, layout, victims, now)?;
        shard.evictor.until_weighing = shard.evictor.until_weighing.saturating_sub(1);
        Some(slot)
    }

    fn free_until(
        &mut self,
        key: Option<&Key>,
        mut bytes: usize,
        need: &dyn Fn(&mut Self) -> Result<usize, OutOfMemory>,
    ) -> Result<(), OutOfMemory> {
        let budget = &*self.store.budget;
        let limit = budget.ceiling().unwrap_or(usize::MAX);
        if bytes > limit {
            return Err(OutOfMemory);
        }
        // Far above a newly lowered limit, each write frees one page more than it needs, and upkeep does the rest.
        let ceiling = limit.max(budget.claimed().saturating_sub(PAGE));
        let fits = |bytes: usize| budget.claimed().saturating_add(bytes) <= ceiling;
        while !fits(bytes) && self.sweep_anywhere(Duration::ZERO) {
            bytes = need(self)?;
        }
        while !budget.has_room_for(bytes) && self.unevictable(key).saturating_add(bytes) > limit {
            // Expired keys are no reason to refuse, even those in a shard that is busy.
            if !self.sweep_anywhere(SHARD_TIMEOUT) {
                return Err(OutOfMemory);
            }
            bytes = need(self)?;
        }
        let policy = self.any_policy();
        let mut shard = self.choose_shard(self.victims(policy), key, bytes);
        for evicted in 1.. {
            if fits(bytes) {
                break;
            }
            let victims = self.victims(policy);
            if evicted % VICTIMS_PER_SHARD == 0 || bytes > 2 * PAGE {
                shard = self.choose_shard(victims, key, bytes);
            }
            let mut next = self.evict_near(victims, shard, key);
            // What sources hold may be on its way out after a flush, and a client's write cannot wait for that.
            if next.is_none() && victims == Victims::SourcesOnly && self.is_clients_own(key) {
                next = self.evict_near(Victims::Any, shard, key);
            }
            match next {
                Some(next) => shard = next,
                // The forecast is off by a few blocks at most, and to refuse now would waste the victims.
                None if budget.has_slack_for(bytes) => break,
                None => return Err(OutOfMemory),
            }
            bytes = need(self)?;
        }
        Ok(())
    }

    /// Under a volatile policy, clients' keys with a TTL are often locks and sessions. They give way only while
    /// sources, whose entries can be loaded again, hold less than a quarter of the limit.
    fn victims(&self, policy: Policy) -> Victims {
        let budget = &self.store.budget;
        let sources_hold_plenty =
            || budget.limit().is_some_and(|limit| budget.held(Purpose::Loaded) >= limit / 4);
        if policy.is_volatile() && sources_hold_plenty() { Victims::SourcesOnly } else { Victims::Any }
    }

    fn is_clients_own(&mut self, key: Option<&Key>) -> bool {
        key.is_some_and(|key| !self.shard(key).open(key.space).is_loaded())
    }

    /// Takes one step toward holding at most `target`, and says whether another is needed and possible.
    pub(crate) fn shed_excess(&mut self, target: usize) -> bool {
        let budget = &*self.store.budget;
        if budget.claimed() <= target {
            return false;
        }
        if self.sweep_anywhere(Duration::ZERO) {
            return budget.claimed() > target;
        }
        let policy = self.any_policy();
        let mut shard = self.choose_shard(self.victims(policy), None, 0);
        for _ in 0..VICTIMS_PER_SHARD {
            match self.evict_near(self.victims(policy), shard, None) {
                Some(next) if budget.claimed() > target => shard = next,
                _ => return false,
            }
        }
        true
    }

    /// Frees what it may until at most `target` is held.
    pub(crate) fn free_down_to(&mut self, target: usize) {
        while self.shed_excess(target) {}
    }

    /// Takes one step toward the sources' share of a machine with no limit, and says whether another is needed
    /// and possible.
    pub(crate) fn keep_sources_within_machine(&mut self, spared: Option<&Key>) -> bool {
        let budget = &*self.store.budget;
        if !budget.sources_would_outgrow_machine(0) {
            return false;
        }
        let mut shard = self.choose_shard(Victims::SourcesOnly, spared, 0);
        for _ in 0..VICTIMS_PER_SHARD {
            match self.evict_near(Victims::SourcesOnly, shard, spared) {
                Some(next) if budget.sources_would_outgrow_machine(0) => shard = next,
                _ => return false,
            }
        }
        true
    }

    /// What cannot be evicted. Expired keys are reclaimed first, if they would keep `bytes` more from fitting.
    pub(crate) fn unevictable_after_sweep(&mut self, bytes: usize) -> usize {
        let limit = self.store.budget.limit().unwrap_or(usize::MAX);
        while self.unevictable(None).saturating_add(bytes) > limit && self.sweep_anywhere(SHARD_TIMEOUT) {}
        self.unevictable(None)
    }

    /// What would still be held after evicting all that the policy allows, but for `key`.
    fn unevictable(&mut self, key: Option<&Key>) -> usize {
        let now = self.now;
        let (policy, spared) = match key {
            None => (self.any_policy(), 0),
            Some(key) => {
                let shard = self.shard(key);
                let policy = shard.evictor.tuning.policy;
                let found = shard.find(key, now);
                let space = &shard.spaces[key.space];
                let entry = found.map(|(handle, _)| space.values.get(handle));
                let entry =
                    entry.filter(|entry| policy.may_evict(space.is_loaded(), entry.deadline().is_some()));
                (policy, entry.map_or(0, |entry| entry.object().map_or(0, |_| entry.memory())))
            }
        };
        let budget = &self.store.budget;
        budget.claimed().saturating_sub(budget.evictable(policy)) + spared
    }

    fn any_policy(&self) -> Policy {
        self.guards.first().map_or_else(|| self.store.tuning().policy, |shard| shard.evictor.tuning.policy)
    }

    /// Reclaims some garbage that is in the way, or some expired keys, if any shard within reach has them.
    fn sweep_anywhere(&mut self, timeout: Duration) -> bool {
        let store = self.store;
        if store.clear_garbage_from_way() {
            return true;
        }
        let now = self.now;
        let mut due_shards = store.next_sweeps.iter().enumerate().filter(|(_, due)| due.load(Relaxed) < now);
        due_shards.any(|(index, due)| {
            let sweep = |shard: &mut Shard| {
                shard.sweep(now, 1);
                due.store(shard.next_due(), Relaxed);
            };
            self.with_shard(index, timeout, sweep).is_some()
        })
    }

    /// A small write evicts beside itself, where a victim leaves it a slot. Now and then, and for
    /// anything large, the heavier of two shards gives way, which keeps them level.
    fn choose_shard(&mut self, victims: Victims, key: Option<&Key>, bytes: usize) -> usize {
        let count @ 2.. = self.store.shards.len() else { return 0 };
        let small_write = key.filter(|_| bytes <= 2 * PAGE);
        if let Some(key) = small_write {
            let shard = self.shard(key);
            if shard.evictor.until_weighing > 0 {
                shard.evictor.until_weighing -= 1;
                return self.store.shard_of(key);
            }
            // Weighing a shard visits all of its spaces, so it is rarer where they are many.
            shard.evictor.until_weighing = shard.spaces.ids().max(WRITES_PER_WEIGHING);
        }
        let own = small_write.map(|key| self.store.shard_of(key));
        let mut draw =
            || key.map_or_else(|| fastrand::usize(..count), |key| self.shard(key).evictor.rng.usize(..count));
        let first = own.unwrap_or_else(&mut draw);
        let other = draw();
        let mut weight =
            |index| self.with_shard(index, Duration::ZERO, |shard| shard.evictable_memory(victims));
        let first_weight = weight(first).unwrap_or(0);
        let other_weight = weight(other).unwrap_or(0);
        let margin = if own.is_some() { first_weight / 16 + 2 * PAGE } else { 0 };
        if other_weight > first_weight + margin { other } else { first }
    }

    /// Evicts from `first` or else from the next shard that can, and says which that was. An earlier victim that is
    /// still in the way is freed instead.
    fn evict_near(&mut self, victims: Victims, first: usize, spared: Option<&Key>) -> Option<usize> {
        if self.store.clear_garbage_from_way() {
            return Some(first);
        }
        let count = self.store.shards.len();
        let now = self.now;
        [Duration::ZERO, SHARD_TIMEOUT].into_iter().find_map(|timeout| {
            let mut shards = (first..first + count).map(|index| index & (count - 1));
            shards.find(|&index| {
                self.with_shard(index, timeout, |shard| shard.evict_one(victims, now, spared)) == Some(true)
            })
        })
    }

    fn with_shard<T>(
        &mut self,
        index: usize,
        timeout: Duration,
        act: impl FnOnce(&mut Shard) -> T,
    ) -> Option<T> {
        let store = self.store;
        let lock = &self.store.shards[index];
        let holds_none = self.held == 0;
        match self.held_shard(index) {
            Some(shard) => Some(act(shard)),
            None if holds_none => Some(act(&mut store.lock_shard(index))),
            None if timeout.is_zero() => Some(act(&mut *lock.try_lock()?)),
            None => Some(act(&mut *lock.try_lock_for(timeout)?)),
        }
    }
}
