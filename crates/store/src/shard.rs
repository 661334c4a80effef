//! A slice of the keyspace: a single-threaded state machine, with the store's lock around it.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use crate::budget::Budget;
use crate::changes::{Cause, Change, Changes};
use crate::collection::Kind;
use crate::evict::{Access, Candidate, Evictor, Usage};
use crate::key::{Hasher, Key, SpaceId};
use crate::locked::Stats;
use crate::space::{SourceState, Space, SpaceKind};
use crate::table::{Body, Entry, ExpiredParts, Handle, Meta, NEVER, Table};

/// A database's space is made when it is first used.
#[derive(Default)]
pub(crate) struct Spaces(Vec<Option<Box<Space>>>);

impl Spaces {
    #[inline(always)]
    pub(crate) fn get(&self, id: SpaceId) -> Option<&Space> {
        self.0.get(usize::from(id.0))?.as_deref()
    }

    #[inline(always)]
    fn get_mut(&mut self, id: SpaceId) -> Option<&mut Space> {
        self.0.get_mut(usize::from(id.0))?.as_deref_mut()
    }

    pub(crate) fn slot_mut(&mut self, id: SpaceId) -> &mut Option<Box<Space>> {
        let index = usize::from(id.0);
        if index >= self.0.len() {
            self.0.resize_with(index + 1, || None);
        }
        &mut self.0[index]
    }

    fn remove(&mut self, id: SpaceId) -> Option<Space> {
        let space = self.0.get_mut(usize::from(id.0))?.take()?;
        while self.0.last().is_some_and(Option::is_none) {
            self.0.pop();
        }
        Some(*space)
    }

    /// How many ids a walk over them visits.
    pub(crate) fn ids(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (SpaceId, &Space)> {
        self.0.iter().enumerate().filter_map(|(id, space)| Some((SpaceId(id as u16), space.as_deref()?)))
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (SpaceId, &mut Space)> {
        let spaces = self.0.iter_mut().enumerate();
        spaces.filter_map(|(id, space)| Some((SpaceId(id as u16), space.as_deref_mut()?)))
    }
}

impl Index<SpaceId> for Spaces {
    type Output = Space;

    #[inline(always)]
    fn index(&self, id: SpaceId) -> &Space {
        self.get(id).expect("the space was opened")
    }
}

impl IndexMut<SpaceId> for Spaces {
    #[inline(always)]
    fn index_mut(&mut self, id: SpaceId) -> &mut Space {
        self.get_mut(id).expect("the space was opened")
    }
}

#[repr(C)]
pub(crate) struct Shard {
    /// The hits in the space that was read last, which its own count lacks. They come first so as to share the lock's
    /// cache line: a count anywhere else would be a second line for cores to pass back and forth.
    pub latest_hits: (SpaceId, u64),
    pub spaces: Spaces,
    /// Tables that were flushed before the running snapshot had all of them.
    pub flushed: Vec<Table>,
    pub evictor: Evictor,
    /// Expiries and evictions, and the hits and misses of spaces that have been removed.
    pub stats: Stats,
    pub changes: Arc<Changes>,
    /// How many keys have come into the spaces of sources with an origin.
    source_keys_added: u64,
    budget: Arc<Budget>,
    hasher: Hasher,
}

/// What a write says about its entry's lifetime and use.
#[derive(Clone, Copy)]
pub(crate) struct WriteOptions {
    pub deadline: Option<u64>,
    pub provisional: bool,
    pub cause: Cause,
    /// Whether eviction counts the write as a use. A reload in the background does not show that anybody wants the key.
    pub is_use: bool,
    /// What the bytes are, if they are not text.
    pub kind: Option<Kind>,
    /// See [`Cost`](crate::Cost).
    pub slowness: u8,
    /// The slot that it replaces was a victim's, and not its own.
    pub takes_over: bool,
}

impl Shard {
    pub(crate) fn new(budget: &Arc<Budget>, hasher: Hasher, evictor: Evictor, changes: Arc<Changes>) -> Self {
        Self {
            latest_hits: (SpaceId(0), 0),
            spaces: Spaces::default(),
            flushed: Vec::new(),
            evictor,
            stats: Stats::default(),
            changes,
            source_keys_added: 0,
            budget: budget.clone(),
            hasher,
        }
    }

    pub(crate) fn new_space(&self, kind: SpaceKind) -> Space {
        Space::new(&self.budget, self.hasher, kind)
    }

    #[inline(always)]
    pub(crate) fn open(&mut self, id: SpaceId) -> &mut Space {
        if self.spaces.get(id).is_none() {
            self.open_database(id);
        }
        &mut self.spaces[id]
    }

    #[cold]
    fn open_database(&mut self, id: SpaceId) {
        *self.spaces.slot_mut(id) = Some(Box::new(self.new_space(SpaceKind::Database)));
    }

    /// The values of a source with an origin, if the space is still one's.
    pub(crate) fn loaded_values(&mut self, id: SpaceId) -> Option<&mut Table> {
        self.spaces.get_mut(id).filter(|space| space.is_loaded()).map(|space| &mut space.values)
    }

    /// Takes a space out for good. Eviction's candidates may still name it, but they are checked before each use.
    pub(crate) fn remove_space(&mut self, id: SpaceId) -> Option<Space> {
        // Otherwise its latest hits would go to the next space with this id.
        self.count_hits_in(SpaceId(0));
        let mut space = self.spaces.remove(id)?;
        self.stats.hits += space.hits;
        self.stats.misses += space.client_misses();
        self.keep_for_snapshot(&mut space);
        self.forget_history_if_empty();
        Some(space)
    }

    /// Takes the values out of a space that is to be freed, if the running snapshot still needs them.
    pub(crate) fn keep_for_snapshot(&mut self, space: &mut Space) {
        if space.values.is_being_captured() {
            let empty = self.new_space(space.kind).values;
            self.flushed.push(std::mem::replace(&mut space.values, empty));
        }
    }

    /// The key's fresh entry or stale copy. One that is past both is removed, and so are a fresh one's expired parts.
    #[inline(always)]
    pub(crate) fn find(&mut self, key: &Key, now: u64) -> Option<(Handle, bool)> {
        let table = &mut self.open(key.space).values;
        let (handle, entry) = table.find(key)?;
        if entry.is_fresh(now) {
            if entry.has_expired_parts(now) {
                return self.expire_parts(key, handle, now).then_some((handle, true));
            }
            return Some((handle, true));
        }
        if !entry.is_dead(now, table.grace) {
            return Some((handle, false));
        }
        self.expire(key, handle);
        None
    }

    #[cold]
    fn expire(&mut self, key: &Key, handle: Handle) {
        let space = &mut self.spaces[key.space];
        // A stale copy was reported when a sweep marked it.
        let change = (!space.values.get(handle).is_marked_stale()).then_some(Change::Expired);
        self.changes.key_changed(space.source.as_mut(), key, Cause::Lifetime, change);
        space.values.discard(key.hash, handle);
        self.stats.expired += 1;
        self.forget_history_if_empty();
    }

    /// Says whether the key is left.
    #[cold]
    #[inline(never)]
    fn expire_parts(&mut self, key: &Key, handle: Handle, now: u64) -> bool {
        let space = &mut self.spaces[key.space];
        let parts = match space.values.get(handle).lapsed_len(now) {
            Some(count) => ExpiredParts { count, has_lapsed: true },
            None => space.values.expire_parts(handle, now, usize::MAX),
        };
        self.stats.expired_parts += parts.count as u64;
        report_expired_parts(&self.changes, space.source.as_mut(), key, parts);
        if parts.has_lapsed {
            space.values.discard(key.hash, handle);
            self.forget_history_if_empty();
        }
        !parts.has_lapsed
    }

    /// Only evictions resize the history, so an empty shard would otherwise hold it for good.
    pub(crate) fn forget_history_if_empty(&mut self) {
        if self.spaces.iter().all(|(_, space)| space.values.len() == 0) {
            self.evictor.adaptive.forget();
        }
    }

    #[inline(always)]
    pub(crate) fn find_fresh(&mut self, key: &Key, now: u64) -> Option<Handle> {
        self.find(key, now).and_then(|(handle, is_fresh)| is_fresh.then_some(handle))
    }

    /// The key's fresh entry. Counts as a use, and as a hit or a miss.
    #[inline(always)]
    pub(crate) fn read(&mut self, key: &Key, now: u64) -> Option<Entry<'_>> {
        self.tick_if_due();
        if self.latest_hits.0 != key.space {
            self.count_hits_in(key.space);
        }
        let space = match self.spaces.get(key.space) {
            Some(space) if !self.is_sampled(key) => space,
            _ => return self.read_unusual(key, now),
        };
        // With nothing written between finding a usual entry and using it, the compiler finds its slot only once.
        match space.values.find(key) {
            Some((handle, entry)) if entry.is_fresh(now) && entry.object().is_none() => {
                Some(self.hit(key, handle, now))
            }
            Some(_) => self.read_unusual(key, now),
            None => self.miss(key),
        }
    }

    #[inline(never)]
    fn read_unusual(&mut self, key: &Key, now: u64) -> Option<Entry<'_>> {
        let found = self.find_fresh(key, now);
        self.sample_read(key, found, now);
        match found {
            Some(handle) => Some(self.hit(key, handle, now)),
            None => self.miss(key),
        }
    }

    #[inline(always)]
    fn hit(&mut self, key: &Key, handle: Handle, now: u64) -> Entry<'_> {
        let entry = self.evictor.record_use(&mut self.spaces[key.space], handle, Access::Read, now);
        self.latest_hits.1 += 1;
        entry
    }

    #[inline(always)]
    fn miss(&mut self, key: &Key) -> Option<Entry<'_>> {
        self.spaces[key.space].misses += 1;
        None
    }

    #[cold]
    pub(crate) fn count_hits_in(&mut self, space: SpaceId) {
        let (earlier, hits) = std::mem::replace(&mut self.latest_hits, (space, 0));
        if let Some(earlier) = self.spaces.get_mut(earlier) {
            earlier.hits += hits;
        }
    }

    pub(crate) fn touch(&mut self, space: SpaceId, handle: Handle, access: Access, now: u64) -> Entry<'_> {
        self.tick_if_due();
        self.evictor.record_use(&mut self.spaces[space], handle, access, now)
    }

    /// Replaces a client's fresh text in its slot, which needs no room. Says whether the slot suited.
    #[inline(always)]
    pub(crate) fn overwrite(&mut self, key: &Key, text: &[u8], deadline: Option<u64>, now: u64) -> bool {
        self.tick_if_due();
        let space = self.spaces.get_mut(key.space).filter(|space| space.source.is_none());
        let Some(Space { values, .. }) = space else { return false };
        let Some((handle, entry)) = values.find(key) else { return false };
        if !entry.is_fresh(now) || !entry.can_take(text.len(), deadline.is_some()) {
            return false;
        }
        let order = self.evictor.tuning.policy.order(false, deadline.is_some());
        let usage = self.evictor.next_use(order, entry.usage(), Access::Write, now);
        values.replace_text(key.hash, handle, text, deadline, usage);
        self.changes.key_changed(None, key, Cause::Invalidation, Some(Change::Written));
        self.sample_edit(key, handle, now);
        true
    }

    /// Stores an entry for which there is room. `slot` is what [`find`](Self::find) gave, and
    /// `before` is the usage to carry on from.
    #[inline]
    pub(crate) fn write(
        &mut self,
        key: &Key,
        slot: Option<Handle>,
        before: Option<Usage>,
        body: Body,
        options: WriteOptions,
        now: u64,
    ) {
        self.tick_if_due();
        let replacing = slot.filter(|_| !options.takes_over);
        let space = &mut self.spaces[key.space];
        let order = self.evictor.tuning.policy.order(space.is_loaded(), options.deadline.is_some());
        let usage = match before.or_else(|| replacing.map(|handle| space.values.get(handle).usage())) {
            None => self.evictor.first_use(order, key.hash, now),
            Some(usage) if options.is_use => self.evictor.next_use(order, usage, Access::Write, now),
            Some(usage) => usage,
        };
        let stored_at = space.is_loaded().then_some(now);
        let meta = Meta {
            usage,
            deadline: options.deadline,
            stored_at,
            slowness: options.slowness,
            provisional: options.provisional,
            kind: options.kind,
        };
        let handle = space.values.write(key, slot, body, &meta);
        let is_new = before.is_none() && replacing.is_none();
        self.source_keys_added += u64::from(is_new && space.is_loaded());
        let change = if !is_new {
            Some(Change::Written)
        } else if options.cause == Cause::Load && space.is_loaded() {
            // A first load changes nothing that a reader could have seen.
            None
        } else {
            Some(Change::Created)
        };
        self.changes.key_changed(space.source.as_mut(), key, options.cause, change);
        self.sample_write(key, handle, options.cause, is_new, now);
        if replacing.is_none() {
            self.evictor.newest = Some(Candidate { space: key.space, handle });
        }
    }

    /// Each key that was added and is not resident has left, whichever way it went.
    pub(crate) fn source_key_changes(&self) -> u64 {
        let loaded = self.spaces.iter().filter(|(_, space)| space.is_loaded());
        let resident: usize = loaded.map(|(_, space)| space.values.len()).sum();
        self.source_keys_added + self.source_keys_added.saturating_sub(resident as u64)
    }

    pub(crate) fn next_due(&self) -> u64 {
        self.spaces.iter().map(|(_, space)| space.next_due()).min().unwrap_or(NEVER)
    }

    /// Reclaims what has expired in up to `groups` groups of 32 entries.
    pub(crate) fn sweep(&mut self, now: u64, mut groups: usize) {
        for (id, space) in self.spaces.iter_mut() {
            while groups > 0 && space.values.next_due() < now {
                let removed = space.values.sweep_group(now, |bytes, hash| {
                    let key = Key { bytes, hash, space: id };
                    self.changes.key_changed(
                        space.source.as_mut(),
                        &key,
                        Cause::Lifetime,
                        Some(Change::Expired),
                    );
                });
                self.stats.expired += removed as u64;
                groups -= 1;
            }
            while groups > 0 && space.values.next_part_due() < now {
                space.values.sweep_parts(now, |entry, hash, parts| {
                    // Readers have already seen the end of a key that is kept as a stale copy.
                    if entry.is_fresh(now) {
                        let key = Key { bytes: entry.key(), hash, space: id };
                        self.stats.expired_parts += parts.count as u64;
                        report_expired_parts(&self.changes, space.source.as_mut(), &key, parts);
                    }
                });
                groups -= 1;
            }
            let Some(source) = &mut space.source else { continue };
            while groups > 0 && source.negative_entries.next_due() < now {
                source.negative_entries.sweep_group(now, |_, _| ());
                groups -= 1;
            }
        }
        self.forget_history_if_empty();
    }

    pub(crate) fn negative_memory(&self) -> usize {
        self.spaces
            .iter()
            .filter_map(|(_, space)| space.source.as_ref())
            .map(|source| source.negative_entries.memory())
            .sum()
    }

    /// Forgets the negative entry nearest its end, from the source that has the most.
    pub(crate) fn evict_negative_entry(&mut self) -> bool {
        let tables = self
            .spaces
            .iter_mut()
            .filter_map(|(_, space)| space.source.as_mut())
            .map(|source| &mut source.negative_entries);
        let Some(negative_entries) = tables
            .filter(|negative_entries| negative_entries.len() > 0)
            .max_by_key(|negative_entries| negative_entries.memory())
        else {
            return false;
        };
        // Negative entries that never end are never due.
        let handle =
            negative_entries.due_first().map_or_else(|| negative_entries.nth(true, 0), |(_, handle)| handle);
        negative_entries.remove(negative_entries.hash_of(handle), handle);
        true
    }
}

fn report_expired_parts(
    changes: &Changes,
    mut source: Option<&mut SourceState>,
    key: &Key,
    parts: ExpiredParts,
) {
    changes.key_changed(source.as_deref_mut(), key, Cause::Lifetime, Some(Change::PartsExpired));
    if parts.has_lapsed {
        changes.key_changed(source, key, Cause::Lifetime, Some(Change::Lapsed));
    }
}
