//! Work on whole spaces, for a lock from [`Store::lock_all`](crate::Store::lock_all).

use std::ops::AddAssign;

use super::Locked;
use crate::evict::sample;
use crate::key::SpaceId;
use crate::space::Space;
use crate::store::MAX_SHARDS;
use crate::table::{Entry, Table};

/// A cursor is `| bucket | position among the spaces | shard |`, and stays below 2^53 for JavaScript's sake.
const SHARD_BITS: u32 = MAX_SHARDS.ilog2();
const SPACE_BITS: u32 = 16;

/// What some spaces hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Census {
    /// Fresh keys.
    pub keys: usize,
    /// Those of them that have a deadline.
    pub expiring: usize,
    /// Keys with parts that have deadlines.
    pub with_timed_parts: usize,
    /// Values past their deadline that are still resident.
    pub stale: usize,
    pub negative_entries: usize,
    /// Those of them that are failures.
    pub failures: usize,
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
    pub expired_parts: u64,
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

    /// The values, fresh or not. It leaves out those that a snapshot is still reading.
    pub fn values(&self) -> impl Iterator<Item = Entry<'_>> {
        self.0.iter().flat_map(|space| space.values.entries())
    }
}

impl AddAssign for Flushed {
    fn add_assign(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}

impl Locked<'_> {
    pub fn census(&self, spaces: &[SpaceId]) -> Census {
        self.debug_assert_holds_all();
        let mut census = Census::default();
        for space in self.parts_of(spaces) {
            let expiring = space.values.fresh_timed_len(self.now);
            census.keys += space.values.len_of(false) + expiring;
            census.expiring += expiring;
            census.with_timed_parts += space.values.len_with_timed_parts();
            space.values.each_lapsed(self.now, |entry| {
                census.with_timed_parts -= 1;
                if entry.is_fresh(self.now) {
                    census.keys -= 1;
                    census.expiring -= usize::from(entry.deadline().is_some());
                }
            });
            census.stale += space.values.len_of(true) - expiring;
            census.negative_entries +=
                space.source.as_ref().map_or(0, |source| source.negative_entries.fresh_timed_len(self.now));
            census.failures += space.source.as_ref().map_or(0, |source| source.failures(self.now));
            census.tickets += space.source.as_ref().map_or(0, |source| source.tickets.len());
            census.memory += space.tables().map(|table| table.memory()).sum::<usize>();
            census.hits += space.hits;
        }
        let latest = self.guards.iter().map(|shard| shard.latest_hits);
        census.hits += latest.filter(|(space, _)| spaces.contains(space)).map(|(_, hits)| hits).sum::<u64>();
        census
    }

    /// How many values, negative entries and tickets the spaces have, with those that expired and are not yet reclaimed.
    pub fn resident(&self, spaces: &[SpaceId]) -> usize {
        self.debug_assert_holds_all();
        let tickets = |space: &Space| space.source.as_ref().map_or(0, |source| source.tickets.len());
        self.parts_of(spaces)
            .map(|space| space.tables().map(Table::len).sum::<usize>() + tickets(space))
            .sum()
    }

    pub fn stats(&self) -> Stats {
        self.debug_assert_holds_all();
        let mut stats = Stats::default();
        for shard in &self.guards {
            stats.expired += shard.stats.expired;
            stats.expired_parts += shard.stats.expired_parts;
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
        self.debug_assert_holds_all();
        for shard in &mut self.guards {
            shard.stats = Stats::default();
            shard.latest_hits.1 = 0;
            for (_, space) in shard.spaces.iter_mut() {
                space.hits = 0;
                space.misses = 0;
            }
        }
    }

    /// Every fresh entry.
    pub fn entries(&self, spaces: &[SpaceId]) -> impl Iterator<Item = Entry<'_>> {
        self.debug_assert_holds_all();
        self.parts_of(spaces)
            .flat_map(|space| space.values.entries())
            .filter(|entry| entry.is_visible(self.now))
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
        self.debug_assert_holds_all();
        let mut shard = cursor as usize % MAX_SHARDS;
        let mut space_index = (cursor >> SHARD_BITS) as usize % (1 << SPACE_BITS);
        let mut bucket = cursor >> (SHARD_BITS + SPACE_BITS);
        let mut seen = 0;
        while let (Some(&id), Some(guard)) = (spaces.get(space_index), self.guards.get(shard)) {
            if let Some(space) = guard.spaces.get(id).filter(|space| space.values.len() > 0) {
                if seen >= count.max(1) {
                    return (bucket << SPACE_BITS | space_index as u64) << SHARD_BITS | shard as u64;
                }
                bucket = space.values.scan(bucket, |entry| {
                    seen += 1;
                    if entry.is_visible(self.now) {
                        visit(entry);
                    }
                });
            } else {
                bucket = 0;
            }
            if bucket == 0 {
                shard = (shard + 1) % self.guards.len();
                space_index += usize::from(shard == 0);
            }
        }
        0
    }

    /// A fresh entry chosen at random; with `timed_only`, one that has a deadline.
    pub fn random_entry(&self, spaces: &[SpaceId], timed_only: bool) -> Option<Entry<'_>> {
        self.debug_assert_holds_all();
        let wanted = |id, _, timed: bool| spaces.contains(&id) && (timed || !timed_only);
        let partitions: Vec<_> = self.guards.iter().map(|shard| shard.partitions(wanted)).collect();
        let lens: Vec<usize> = partitions
            .iter()
            .map(|partitions| partitions.iter().map(|partition| partition.len).sum())
            .collect();
        let total = lens.iter().sum::<usize>();
        let mut rng = fastrand::Rng::new();
        let mut draw = || {
            let mut position = rng.choice(0..total)?;
            let mut shard = 0;
            while position >= lens[shard] {
                position -= lens[shard];
                shard += 1;
            }
            let spaces = &self.guards[shard].spaces;
            let picked = sample(spaces, &partitions[shard], 1, &mut rng)[0];
            Some(spaces[picked.space].values.get(picked.handle)).filter(|entry| entry.is_visible(self.now))
        };
        // Where nearly all have expired, drawing may never find the few that have not.
        (0..32)
            .find_map(|_| draw())
            .or_else(|| self.entries(spaces).find(|entry| !timed_only || entry.deadline().is_some()))
    }

    /// Empties the spaces and voids their tickets, in a time that does not depend on their size.
    pub fn flush(&mut self, spaces: &[SpaceId]) -> Flushed {
        self.debug_assert_holds_all();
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
        self.store.changes.spaces_changed(spaces);
        flushed
    }

    /// Exchanges the keys of two databases.
    pub fn swap(&mut self, first: SpaceId, second: SpaceId) {
        self.debug_assert_holds_all();
        self.store.changes.spaces_changed(&[first, second]);
        for shard in &mut self.guards {
            shard.count_hits_in(first);
            let taken = shard.spaces.slot_mut(first).take();
            let taken = std::mem::replace(shard.spaces.slot_mut(second), taken);
            if first != second {
                *shard.spaces.slot_mut(first) = taken;
            }
        }
    }

    /// Exchanges the values of two sources that have the same grace. Their negative entries and tickets stay.
    /// The observer is not told, because the caller flushes one of the two under the same lock.
    pub fn swap_values(&mut self, first: SpaceId, second: SpaceId) {
        self.debug_assert_holds_all();
        self.store.changes.invalidations.count_space(first);
        self.store.changes.invalidations.count_space(second);
        for shard in &mut self.guards {
            let mut taken = shard.spaces.slot_mut(first).take().expect("a source's space exists");
            std::mem::swap(&mut taken.values, &mut shard.spaces[second].values);
            *shard.spaces.slot_mut(first) = Some(taken);
        }
    }

    /// With some of the shards, work on a whole space would silently leave out the keys of the others.
    fn debug_assert_holds_all(&self) {
        debug_assert!(self.held == self.store.all_shards(), "work on whole spaces needs `lock_all`");
    }

    fn parts_of(&self, spaces: &[SpaceId]) -> impl Iterator<Item = &Space> {
        self.guards.iter().flat_map(|shard| spaces.iter().filter_map(|&id| shard.spaces.get(id)))
    }
}
