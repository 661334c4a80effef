//! A map from keys to packed entries: a slab, its index and its deadlines, kept in step.

mod capture;
mod entry;
mod expiry;
mod form;
mod index;
mod lifetimes;
mod parts;
mod sizes;
mod slab;

use std::collections::BTreeSet;
use std::sync::Arc;

use smallvec::SmallVec;

use self::capture::Capture;
pub use self::entry::Entry;
pub(crate) use self::entry::{Body, LONGEST_PACKED_KEY, Layout, Meta, Spilled};
pub(crate) use self::expiry::NEVER;
use self::index::{Index, Rehash};
pub(crate) use self::parts::ExpiredParts;
use self::parts::TimedParts;
pub(crate) use self::slab::Handle;
use self::slab::Slab;
pub(crate) use self::slab::recoding::PackedCounts;
pub use self::slab::sampling::SampledEntry;
use crate::budget::{Budget, Charge, Purpose};
use crate::cpu::Line;
use crate::evict::Usage;
use crate::key::{Hasher, Key};
use crate::object::Object;

pub(crate) struct Table {
    index: Index,
    slab: Slab,
    hasher: Hasher,
    /// How many milliseconds past its deadline an entry stays as a stale copy.
    pub grace: u64,
    /// The time that a source's typical key takes to load, once that is known.
    pub load_seconds: Option<f32>,
    /// Stale copies that a sweep has marked, so that counting fresh keys need not visit them.
    marked_stale: usize,
    parts: TimedParts,
    overhead: Charge,
    /// Present until a running snapshot has all of the table.
    capture: Option<Box<Capture>>,
    /// The keys whose values that snapshot may still need [pieces](crate::pieces) of.
    unfinished: BTreeSet<Box<[u8]>>,
}

struct Keys<'a>(&'a Slab, &'a Hasher);

impl Rehash for Keys<'_> {
    #[inline]
    fn rehash(&self, handle: Handle) -> u64 {
        self.1.hash(self.0.get(handle).key())
    }

    #[inline]
    fn prefetch(&self, handle: Handle) {
        self.0.prefetch(handle);
    }
}

/// The bucket at which the search for a hash begins.
#[derive(Clone, Copy)]
pub(crate) struct Home<'a> {
    table: &'a Table,
    bucket: &'a index::Bucket,
}

impl Home<'_> {
    #[inline(always)]
    pub(crate) fn line(self) -> Line {
        Line::of(self.bucket)
    }

    /// Those of the entry that seems to have the hash, or else of the next bucket.
    #[inline(always)]
    pub(crate) fn entry_lines(self, hash: u64) -> Option<[Line; 3]> {
        Some(match self.table.index.guess(self.bucket, hash)? {
            Ok(handle) => self.table.slab.lines(handle),
            Err(overflow) => [overflow; 3],
        })
    }
}

impl Table {
    /// With no `purpose`, the table holds clients' own keys.
    pub(crate) fn new(budget: &Arc<Budget>, hasher: Hasher, purpose: Option<Purpose>, grace: u64) -> Self {
        Self {
            index: Index::default(),
            slab: Slab::new(budget, purpose.map_or([Purpose::Lasting, Purpose::Expiring], |one| [one; 2])),
            hasher,
            grace,
            load_seconds: None,
            marked_stale: 0,
            parts: TimedParts::default(),
            overhead: budget.charge(purpose.unwrap_or(Purpose::Index), 0),
            capture: None,
            unfinished: BTreeSet::new(),
        }
    }

    /// Entries with or without a deadline, fresh or not.
    #[inline]
    pub(crate) fn len_of(&self, timed: bool) -> usize {
        self.slab.len(timed)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.slab.len(false) + self.slab.len(true)
    }

    pub(crate) fn memory_of(&self, timed: bool) -> usize {
        self.slab.memory(timed)
    }

    pub(crate) fn memory(&self) -> usize {
        self.slab.memory(false) + self.slab.memory(true) + self.overhead.bytes()
    }

    /// Fresh entries that have a deadline. It visits only those that a sweep has yet to reach.
    pub(crate) fn fresh_timed_len(&self, now: u64) -> usize {
        let unswept = self.count_due(now, |entry| !entry.is_marked_stale() && !entry.is_fresh(now));
        self.len_of(true) - self.marked_stale - unswept
    }

    /// Counts the wanted entries in the groups that may hold one due before `time`.
    pub(crate) fn count_due(&self, time: u64, wanted: impl Fn(&Entry) -> bool) -> usize {
        let mut count = 0;
        self.slab.expiry.each_due(time, &mut |page, group| {
            let entries = self.slab.group(page, group).map(|handle| self.get(handle));
            count += entries.filter(&wanted).count();
        });
        count
    }

    #[inline(always)]
    pub(crate) fn find(&self, key: &Key) -> Option<(Handle, Entry<'_>)> {
        self.index.find(
            key.hash,
            #[inline(always)]
            |handle| {
                let entry = self.slab.get(handle);
                key.is(entry.key()).then_some((handle, entry))
            },
        )
    }

    #[inline(always)]
    pub(crate) fn get(&self, handle: Handle) -> Entry<'_> {
        self.slab.get(handle)
    }

    /// For a handle that removals may have outdated.
    #[inline(always)]
    pub(crate) fn try_get(&self, handle: Handle) -> Option<Entry<'_>> {
        if self.slab.holds(handle) { Some(self.get(handle)) } else { None }
    }

    #[inline(always)]
    pub(crate) fn nth(&self, timed: bool, position: usize) -> Handle {
        self.slab.nth(timed, position)
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.slab.handles().map(|handle| self.get(handle))
    }

    /// Visits a few entries, and gives the next cursor, or 0 at the end.
    pub(crate) fn scan<'a>(&'a self, cursor: u64, mut visit: impl FnMut(Entry<'a>)) -> u64 {
        self.index.scan(cursor, |handle| visit(self.get(handle)))
    }

    #[inline(always)]
    pub(crate) fn bucket_line(&self, hash: u64) -> Option<[Line; 1]> {
        Some([self.home(hash)?.line()])
    }

    #[inline(always)]
    pub(crate) fn entry_lines(&self, hash: u64) -> Option<[Line; 3]> {
        self.home(hash)?.entry_lines(hash)
    }

    #[inline(always)]
    pub(crate) fn home(&self, hash: u64) -> Option<Home<'_>> {
        Some(Home { table: self, bucket: self.index.home_bucket(hash)? })
    }

    pub(crate) fn hash_of(&self, handle: Handle) -> u64 {
        Keys(&self.slab, &self.hasher).rehash(handle)
    }

    /// Gives an entry, after setting its usage to what `usage` makes of it.
    #[inline(always)]
    pub(crate) fn with_usage(&mut self, handle: Handle, usage: impl FnOnce(Entry) -> Usage) -> Entry<'_> {
        self.slab.with_usage(handle, usage)
    }

    /// The entry must be fresh, and [able to take](Entry::can_take) the text.
    #[inline(always)]
    pub(crate) fn replace_text(
        &mut self,
        hash: u64,
        handle: Handle,
        text: &[u8],
        deadline: Option<u64>,
        usage: Usage,
    ) {
        self.preserve(hash);
        self.slab.replace_text(handle, text, deadline, usage);
    }

    /// The entry must be fresh and have a deadline already.
    pub(crate) fn set_deadline(&mut self, handle: Handle, deadline: u64) {
        self.preserve_entry(handle);
        self.slab.set_deadline(handle, deadline);
    }

    /// The entry must be a source's.
    pub(crate) fn set_slowness(&mut self, handle: Handle, slowness: u8) {
        self.slab.set_slowness(handle, slowness);
    }

    pub(crate) fn edit_object<T>(
        &mut self,
        handle: Handle,
        edit: impl FnOnce(&mut Object) -> T,
    ) -> Option<T> {
        self.preserve_entry(handle);
        let (result, before, after) = self.slab.edit_object(handle, |object| {
            let before = object.first_part_deadline();
            (edit(object), before, object.first_part_deadline())
        })?;
        self.follow_parts(handle, before, after);
        Some(result)
    }

    /// The bytes that a write may add besides its object, or `None` if the table is full.
    #[inline]
    pub(crate) fn growth(&self, replacing: Option<Handle>, layout: Layout) -> Option<usize> {
        match replacing {
            Some(handle) if self.slab.can_overwrite(handle, layout) => Some(0),
            Some(_) => self.slab.growth(layout),
            None => Some(self.slab.growth(layout)? + self.index.growth()),
        }
    }

    /// Stores an entry. `replacing` must be the key's handle if it has one.
    #[inline]
    pub(crate) fn write(&mut self, key: &Key, replacing: Option<Handle>, body: Body, meta: &Meta) -> Handle {
        self.preserve(key.hash);
        if let (Some(handle), Body::Packed(text)) = (replacing, &body)
            && self.slab.can_overwrite(handle, Layout::of(key.bytes, &body, meta))
        {
            self.marked_stale -= usize::from(self.get(handle).is_marked_stale());
            self.slab.overwrite(handle, key.bytes, text, meta);
            return handle;
        }
        if let Some(old) = replacing {
            let replaced = self.unlink(key.hash, old);
            self.overhead.budget().discard(replaced);
        }
        self.follow_capture(key.bytes, &body);
        let first_part = body.first_part_deadline();
        let handle = self.slab.push(key.bytes, body, meta);
        self.follow_parts(handle, None, first_part);
        self.index.insert(key.hash, handle, &Keys(&self.slab, &self.hasher));
        self.charge_overhead();
        handle
    }

    #[inline]
    pub(crate) fn remove(&mut self, hash: u64, handle: Handle) -> Option<Object> {
        self.preserve(hash);
        self.unlink(hash, handle)
    }

    /// As [`remove`](Self::remove), and a large value is freed in the background.
    #[inline]
    pub(crate) fn discard(&mut self, hash: u64, handle: Handle) {
        let object = self.remove(hash, handle);
        self.overhead.budget().discard(object);
    }

    /// Whether a new key of this layout can take the entry's slot, and so need no memory.
    #[inline]
    pub(crate) fn can_hand_over(&self, handle: Handle, layout: Layout) -> bool {
        self.slab.can_overwrite(handle, layout) && self.index.growth() == 0
    }

    /// Takes an entry's key out of the index, and enters a new key, which must then be written over it.
    #[inline]
    pub(crate) fn hand_over(&mut self, handle: Handle, old_hash: u64, new_hash: u64) {
        self.preserve(old_hash);
        self.preserve(new_hash);
        let keys = Keys(&self.slab, &self.hasher);
        self.index.remove(old_hash, handle, &keys);
        self.index.insert(new_hash, handle, &keys);
        self.charge_overhead();
    }

    fn unlink(&mut self, hash: u64, handle: Handle) -> Option<Object> {
        self.marked_stale -= usize::from(self.get(handle).is_marked_stale());
        self.index.remove(hash, handle, &Keys(&self.slab, &self.hasher));
        let (object, moved_from) = self.slab.remove(handle, self.grace);
        if let Some(from) = moved_from {
            self.index.repoint(self.hash_of(handle), from, handle);
        }
        if let Some(object) = &object {
            self.follow_parts(handle, object.first_part_deadline(), None);
            if moved_from.is_some() {
                self.schedule_parts(handle, self.get(handle).first_part_deadline());
            }
        }
        self.charge_overhead();
        object
    }

    /// No entry needs a sweep until after this moment.
    #[inline]
    pub(crate) fn next_due(&self) -> u64 {
        self.slab.expiry.earliest()
    }

    /// Sweeps the group of entries that is due first, and gives the number removed. `expired` is told
    /// of each key, with its hash, that is found to be no longer fresh.
    pub(crate) fn sweep_group(&mut self, now: u64, mut expired: impl FnMut(&[u8], u64)) -> usize {
        let Some((page, group)) = self.slab.expiry.earliest_group() else { return 0 };
        let mut dead = SmallVec::<[(u64, Handle); expiry::GROUP]>::new();
        // Backwards, so that no removal moves an entry that is still on the list.
        for handle in self.slab.group(page, group).rev() {
            let entry = self.get(handle);
            let has_just_expired = !entry.is_marked_stale() && !entry.is_fresh(now);
            let is_dead = entry.is_dead(now, self.grace);
            if !has_just_expired && !is_dead {
                continue;
            }
            let hash = self.hash_of(handle);
            if has_just_expired {
                expired(entry.key(), hash);
            }
            if is_dead {
                if let Some(bucket) = self.index.home_bucket(hash) {
                    Line::of(bucket).prefetch();
                }
                dead.push((hash, handle));
            } else {
                self.slab.mark_stale(handle);
                self.marked_stale += 1;
            }
        }
        for &(hash, handle) in &dead {
            self.discard(hash, handle);
        }
        self.slab.tighten(page, group, self.grace);
        dead.len()
    }

    /// The entry that is due first or, if many deadlines have moved, one that is due early.
    pub(crate) fn due_first(&mut self) -> Option<(u64, Handle)> {
        let mut first: Option<(u64, Handle)> = None;
        for tries in 0.. {
            let Some((page, group)) = self.slab.expiry.earliest_group() else { break };
            first = first
                .into_iter()
                .chain(self.slab.tighten(page, group, self.grace))
                .min_by_key(|&(due, _)| due);
            if first.is_some_and(|(due, _)| due <= self.next_due() || tries >= 8) {
                break;
            }
        }
        first
    }

    #[inline]
    fn charge_overhead(&mut self) {
        self.overhead.set(self.overhead_bytes());
    }

    #[inline]
    fn overhead_bytes(&self) -> usize {
        self.index.memory() + self.slab.overhead() + self.parts.expiry.memory()
    }

    pub(crate) fn validate(&self) {
        self.slab.validate(self.grace);
        assert_eq!(self.index.validate(&Keys(&self.slab, &self.hasher)), self.len());
        for handle in self.slab.handles() {
            let key = self.get(handle).key();
            let same_key = |found| (self.get(found).key() == key).then_some(found);
            assert_eq!(
                self.index.find(self.hash_of(handle), same_key),
                Some(handle),
                "a key is lost or doubled"
            );
        }
        assert_eq!(self.entries().filter(Entry::is_marked_stale).count(), self.marked_stale);
        assert_eq!(self.overhead.bytes(), self.overhead_bytes());
        self.validate_parts();
    }
}
