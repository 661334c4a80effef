//! Work on whole spaces, for a lock from [`Store::lock_all`](crate::Store::lock_all).

use std::ops::AddAssign;

use super::Locked;
use crate::evict::sample;
use crate::key::SpaceId;
use crate::space::Space;
use crate::store::MOST_SHARDS;
use crate::table::Entry;

/// A cursor is `| bucket | place among the spaces | shard |`, and stays below 2^53 for JavaScript's sake.
const SHARD_BITS: u32 = MOST_SHARDS.ilog2();
const SPACE_BITS: u32 = 16;

/// What some spaces hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Census {
    /// Fresh keys.
    pub keys: usize,
    /// Those of them that have a deadline.
    pub expiring: usize,
    /// Values past their deadline that are still resident.
    pub stale: usize,
    pub notes: usize,
    pub tickets: usize,
    pub memory: usize,
    pub hits: u64,
}

/// Counts since the start, or since they were reset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    pub hits: u64,
    /// Of clients' own keys. A source counts its misses by what became of them.
    pub misses: u64,
    pub expired: u64,
    pub evicted: u64,
}

/// Flushed entries. Dropping this frees them, which takes a while and needs no lock.
#[derive(Default)]
#[must_use = "drop it once the lock is released"]
pub struct Flushed(pub(crate) Vec<Space>);

impl Flushed {
    pub fn memory(&self) -> usize {
        self.0.iter().flat_map(Space::tables).map(|table| table.memory()).sum()
    }
}

impl AddAssign for Flushed {
    fn add_assign(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}

impl Locked<'_> {
    pub fn census(&self, spaces: &[SpaceId]) -> Census {
        let mut census = Census::default();
        for space in self.parts_of(spaces) {
            let expiring = space.values.fresh_timed_len(self.now);
            census.keys += space.values.len_of(false) + expiring;
            census.expiring += expiring;
            census.stale += space.values.len_of(true) - expiring;
            census.notes += space.loads.as_ref().map_or(0, |loads| loads.notes.fresh_timed_len(self.now));
            census.tickets += space.loads.as_ref().map_or(0, |loads| loads.tickets.len());
            census.memory += space.tables().map(|table| table.memory()).sum::<usize>();
            census.hits += space.hits;
        }
        let latest = self.guards.iter().map(|shard| shard.latest_hits);
        census.hits += latest.filter(|(space, _)| spaces.contains(space)).map(|(_, hits)| hits).sum::<u64>();
        census
    }

    pub fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        for shard in &self.guards {
            stats.expired += shard.stats.expired;
            stats.evicted += shard.stats.evicted;
            stats.hits += shard.stats.hits + shard.latest_hits.1;
            stats.misses += shard.stats.misses;
            for (_, space) in shard.spaces.iter() {
                stats.hits += space.hits;
                stats.misses += space.client_misses();
            }
        }
        stats
    }

    pub fn reset_stats(&mut self) {
        for shard in &mut self.guards {
            shard.stats = Stats::default();
            shard.latest_hits.1 = 0;
            shard.spaces.iter_mut().for_each(|(_, space)| (space.hits, space.misses) = (0, 0));
        }
    }

    /// Every fresh entry.
    pub fn entries(&self, spaces: &[SpaceId]) -> impl Iterator<Item = Entry<'_>> {
        self.parts_of(spaces)
            .flat_map(|space| space.values.entries())
            .filter(|entry| entry.is_fresh(self.now))
    }

    /// Visits the fresh ones among about `count` entries, and gives the next cursor. Start with 0, which
    /// also marks the end. A key that is present throughout is visited, rarely twice.
    pub fn scan<'s>(
        &'s self,
        spaces: &[SpaceId],
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(Entry<'s>),
    ) -> u64 {
        let mut shard = cursor as usize % MOST_SHARDS;
        let mut place = (cursor >> SHARD_BITS) as usize % (1 << SPACE_BITS);
        let mut bucket = cursor >> (SHARD_BITS + SPACE_BITS);
        let mut seen = 0;
        while let (Some(&id), Some(guard)) = (spaces.get(place), self.guards.get(shard)) {
            if let Some(space) = guard.spaces.get(id).filter(|space| space.values.len() > 0) {
                if seen >= count.max(1) {
                    return (bucket << SPACE_BITS | place as u64) << SHARD_BITS | shard as u64;
                }
                bucket = space.values.scan(bucket, |entry| {
                    seen += 1;
                    if entry.is_fresh(self.now) {
                        visit(entry);
                    }
                });
            } else {
                bucket = 0;
            }
            if bucket == 0 {
                shard = (shard + 1) % self.guards.len();
                place += usize::from(shard == 0);
            }
        }
        0
    }

    /// A fresh entry chosen at random; with `timed_only`, one that has a deadline.
    pub fn random_entry(&self, spaces: &[SpaceId], timed_only: bool) -> Option<Entry<'_>> {
        let wanted = |id, _, timed: bool| spaces.contains(&id) && (timed || !timed_only);
        let piles: Vec<_> = self.guards.iter().map(|shard| shard.piles(wanted)).collect();
        let lens: Vec<usize> = piles.iter().map(|piles| piles.iter().map(|pile| pile.len).sum()).collect();
        let total = lens.iter().sum::<usize>();
        let mut rng = fastrand::Rng::new();
        let mut draw = || {
            let mut position = rng.choice(0..total)?;
            let shard = lens
                .iter()
                .position(|&len| position.checked_sub(len).map(|rest| position = rest).is_none())?;
            let spaces = &self.guards[shard].spaces;
            let picked = sample(spaces, &piles[shard], 1, &mut rng)[0];
            Some(spaces[picked.space].values.get(picked.handle)).filter(|entry| entry.is_fresh(self.now))
        };
        // Where nearly all have expired, drawing may never find the few that have not.
        (0..32)
            .find_map(|_| draw())
            .or_else(|| self.entries(spaces).find(|at| !timed_only || at.deadline().is_some()))
    }

    /// Empties the spaces and voids their tickets, in a time that does not depend on their size.
    pub fn flush(&mut self, spaces: &[SpaceId]) -> Flushed {
        let mut flushed = Flushed::default();
        for shard in &mut self.guards {
            for &id in spaces {
                let Some(old) = shard.spaces.get(id) else { continue };
                let mut empty = shard.new_space(old.kind);
                empty.hits = old.hits;
                empty.misses = old.misses;
                let mut old = std::mem::replace(&mut shard.spaces[id], empty);
                shard.keep_for_snapshot(&mut old);
                flushed.0.push(old);
            }
            shard.forget_history_if_empty();
        }
        for &space in spaces {
            self.store.invalidations.count_space(space);
        }
        self.store.observation.report_all(spaces);
        flushed
    }

    /// Exchanges the keys of two databases.
    pub fn swap(&mut self, first: SpaceId, second: SpaceId) {
        self.store.observation.report_all(&[first, second]);
        for shard in &mut self.guards {
            shard.count_hits_in(first);
            let taken = shard.spaces.place(first).take();
            let taken = std::mem::replace(shard.spaces.place(second), taken);
            if first != second {
                *shard.spaces.place(first) = taken;
            }
        }
    }

    /// Exchanges the values of two sources that have the same grace. Their notes and tickets stay.
    pub fn swap_values(&mut self, first: SpaceId, second: SpaceId) {
        self.store.invalidations.count_space(first);
        self.store.invalidations.count_space(second);
        for shard in &mut self.guards {
            let mut taken = shard.spaces.place(first).take().expect("a source's space exists");
            std::mem::swap(&mut taken.values, &mut shard.spaces[second].values);
            *shard.spaces.place(first) = Some(taken);
        }
    }

    fn parts_of(&self, spaces: &[SpaceId]) -> impl Iterator<Item = &Space> {
        self.guards.iter().flat_map(|shard| spaces.iter().filter_map(|&id| shard.spaces.get(id)))
    }
}
