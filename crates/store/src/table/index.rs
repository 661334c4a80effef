//! From a key's hash to its entry's handle.
//!
//! Linear hashing (Litwin, 1980): the index grows and shrinks one bucket index a time, so it never
//! stalls, never holds two tables, and costs the same bytes a key at every size. A bucket is one
//! cache line, filled from the front:
//!
//! ```text
//! | 12 one-byte tags, 0 if unused | link to an overflow bucket 4 | 12 handles of 4 |
//! ```

use smallvec::SmallVec;

use super::entry::read_u32;
use super::sizes::Run;
use super::slab::Handle;
use crate::cpu::{Line, positions_of};
use crate::pages::{Block, PAGE};

const BUCKET: usize = 64;
const SLOTS: usize = 12;
const BUCKETS: Run = Run::of_slots(BUCKET);
/// Keys a bucket at which the index grows, and at which it shrinks.
const SPLIT_LOAD: usize = 6;
const MERGE_LOAD: usize = 4;
pub(super) const BYTES_PER_KEY: usize = BUCKET.div_ceil(SPLIT_LOAD);

pub(super) type Bucket = [u8; BUCKET];

/// What a bucket's slot holds for one key.
#[derive(Clone, Copy)]
struct Item {
    tag: u8,
    handle: Handle,
}

#[inline(always)]
fn tag_of(hash: u64) -> u8 {
    // 0 marks an unused slot.
    ((hash >> 56) as u8).max(1)
}

/// The slots whose tag is `tag`.
#[inline(always)]
fn matching(bucket: &Bucket, tag: u8) -> impl Iterator<Item = usize> + use<> {
    let mut slots = positions_of(tag, bucket.first_chunk().expect("16 bytes")) & ((1 << SLOTS) - 1);
    std::iter::from_fn(move || {
        let slot = (slots != 0).then(|| slots.trailing_zeros() as usize)?;
        slots &= slots - 1;
        Some(slot)
    })
}

#[inline]
fn used(bucket: &Bucket) -> usize {
    matching(bucket, 0).next().unwrap_or(SLOTS)
}

#[inline(always)]
fn handle_at(bucket: &Bucket, slot: usize) -> Handle {
    Handle(read_u32(bucket, 16 + 4 * slot))
}

#[inline]
fn set_slot(bucket: &mut Bucket, slot: usize, item: Item) {
    bucket[slot] = item.tag;
    bucket[16 + 4 * slot..][..4].copy_from_slice(&item.handle.0.to_le_bytes());
}

#[inline(always)]
fn link(bucket: &Bucket) -> Option<BucketId> {
    (read_u32(bucket, SLOTS) as usize).checked_sub(1).map(BucketId::Overflow)
}

fn set_link(bucket: &mut Bucket, overflow: Option<usize>) {
    bucket[SLOTS..16].copy_from_slice(&overflow.map_or(0, |index| index as u32 + 1).to_le_bytes());
}

#[derive(Default)]
struct Buckets {
    blocks: Vec<Block>,
    len: usize,
}

impl Buckets {
    #[inline(always)]
    fn get(&self, index: usize) -> &Bucket {
        &self.blocks[index / BUCKETS.per_page].as_chunks().0[index % BUCKETS.per_page]
    }

    #[inline]
    fn get_mut(&mut self, index: usize) -> &mut Bucket {
        &mut self.blocks[index / BUCKETS.per_page].as_chunks_mut().0[index % BUCKETS.per_page]
    }

    fn push(&mut self) -> usize {
        self.set_len(self.len + 1);
        self.get_mut(self.len - 1).fill(0);
        self.len - 1
    }

    fn set_len(&mut self, len: usize) {
        self.len = len;
        self.blocks.resize_with(len.div_ceil(BUCKETS.per_page), || Block::EMPTY);
        if let Some(last) = self.blocks.last_mut()
            && let Some(bytes) = BUCKETS.refit(len, last.len())
        {
            last.resize(bytes);
        }
    }

    #[inline]
    fn growth(&self) -> usize {
        BUCKETS.growth(self.len, self.blocks.last().map_or(0, |last| last.len()))
    }

    #[inline]
    fn memory(&self) -> usize {
        self.blocks.last().map_or(0, |last| (self.blocks.len() - 1) * PAGE + last.len())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum BucketId {
    Home(usize),
    Overflow(usize),
}

/// Buckets keep no hashes, so methods that move keys are given a way to hash them again.
#[derive(Default)]
pub(super) struct Index {
    home: Buckets,
    overflow: Buckets,
    /// The fewest low bits that number every home bucket.
    mask: usize,
    len: usize,
}

impl Index {
    #[inline(always)]
    pub(super) fn find<T>(&self, hash: u64, mut check: impl FnMut(Handle) -> Option<T>) -> Option<T> {
        let mut bucket = self.home.get(self.home_of(hash)?);
        loop {
            for slot in matching(bucket, tag_of(hash)) {
                if let Some(found) = check(handle_at(bucket, slot)) {
                    return Some(found);
                }
            }
            bucket = self.bucket(link(bucket)?);
        }
    }

    /// It reads nothing of the bucket.
    #[inline(always)]
    pub(super) fn home_bucket(&self, hash: u64) -> Option<&Bucket> {
        Some(self.home.get(self.home_of(hash)?))
    }

    /// The likely handle for `hash` in its home bucket, or else where that bucket goes on. Never waits for a
    /// second line.
    #[inline(always)]
    pub(super) fn guess(&self, bucket: &Bucket, hash: u64) -> Option<Result<Handle, Line>> {
        Some(match matching(bucket, tag_of(hash)).next() {
            Some(slot) => Ok(handle_at(bucket, slot)),
            None => Err(Line::of(&self.bucket(link(bucket)?)[0])),
        })
    }

    pub(super) fn insert(&mut self, hash: u64, handle: Handle, keys: &impl Rehash) {
        if self.len >= SPLIT_LOAD * self.home.len {
            self.split(keys);
        }
        self.append(self.home_of(hash).expect("a bucket exists"), Item { tag: tag_of(hash), handle });
        self.len += 1;
    }

    pub(super) fn remove(&mut self, hash: u64, handle: Handle, keys: &impl Rehash) {
        let home = self.home_of(hash).expect("the key is indexed");
        let last = self.pop(home, keys).expect("the key is indexed");
        if last.handle != handle {
            self.overwrite(hash, handle, last);
        }
        self.len -= 1;
        if self.len == 0 {
            *self = Self::default();
        } else if self.len < MERGE_LOAD * (self.home.len - 1) {
            self.merge(keys);
        }
    }

    /// Follows an entry that moved.
    pub(super) fn repoint(&mut self, hash: u64, from: Handle, to: Handle) {
        self.overwrite(hash, from, Item { tag: tag_of(hash), handle: to });
    }

    /// Visits one bucket, and gives the next cursor, or 0 index the end. The cursor counts with its bits
    /// reversed, so a key that is present throughout is visited however the index grows or shrinks.
    pub(super) fn scan(&self, cursor: u64, visit: impl FnMut(Handle)) -> u64 {
        let Some(home) = self.home_of(cursor) else { return 0 };
        self.handles(home).for_each(visit);
        let mask = self.mask;
        let is_split = home | (mask ^ mask >> 1) < self.home.len;
        let mask = if is_split { mask } else { mask >> 1 } as u64;
        (cursor | !mask).reverse_bits().wrapping_add(1).reverse_bits()
    }

    pub(super) fn buckets(&self) -> usize {
        self.home.len
    }

    /// The bytes that the next insert may add.
    #[inline]
    pub(super) fn growth(&self) -> usize {
        let home = if self.len >= SPLIT_LOAD * self.home.len { self.home.growth() } else { 0 };
        home + if self.len >= SLOTS { self.overflow.growth() } else { 0 }
    }

    #[inline]
    pub(super) fn memory(&self) -> usize {
        self.home.memory() + self.overflow.memory()
    }

    fn set_home_len(&mut self, len: usize) {
        if len > self.home.len {
            self.home.push();
        } else {
            self.home.set_len(len);
        }
        self.mask = len.next_power_of_two() - 1;
    }

    #[inline(always)]
    fn home_of(&self, hash: u64) -> Option<usize> {
        let index = hash as usize & self.mask;
        (self.home.len > 0).then_some(if index < self.home.len { index } else { index & self.mask >> 1 })
    }

    #[inline(always)]
    fn bucket(&self, id: BucketId) -> &Bucket {
        match id {
            BucketId::Home(index) => self.home.get(index),
            BucketId::Overflow(index) => self.overflow.get(index),
        }
    }

    #[inline]
    fn bucket_mut(&mut self, id: BucketId) -> &mut Bucket {
        match id {
            BucketId::Home(index) => self.home.get_mut(index),
            BucketId::Overflow(index) => self.overflow.get_mut(index),
        }
    }

    #[inline]
    fn chain(&self, home: usize) -> impl Iterator<Item = BucketId> {
        std::iter::successors(Some(BucketId::Home(home)), |&id| link(self.bucket(id)))
    }

    fn handles(&self, home: usize) -> impl Iterator<Item = Handle> {
        let buckets = self.chain(home).map(|id| self.bucket(id));
        buckets.flat_map(|bucket| (0..used(bucket)).map(|slot| handle_at(bucket, slot)))
    }

    fn overwrite(&mut self, hash: u64, handle: Handle, with: Item) {
        let holds = |id: BucketId| {
            let bucket = self.bucket(id);
            matching(bucket, tag_of(hash))
                .find(|&slot| handle_at(bucket, slot) == handle)
                .map(|slot| (id, slot))
        };
        let found = self.home_of(hash).and_then(|home| self.chain(home).find_map(holds));
        let (id, slot) = found.expect("the key is indexed");
        set_slot(self.bucket_mut(id), slot, with);
    }

    fn append(&mut self, home: usize, item: Item) {
        let mut last = self.chain(home).last().expect("a chain has its home");
        if used(self.bucket(last)) == SLOTS {
            let added = self.overflow.push();
            set_link(self.bucket_mut(last), Some(added));
            last = BucketId::Overflow(added);
        }
        let bucket = self.bucket_mut(last);
        set_slot(bucket, used(bucket), item);
    }

    fn pop(&mut self, home: usize, keys: &impl Rehash) -> Option<Item> {
        let start = BucketId::Home(home);
        let (before, last) = self.chain(home).fold((start, start), |(_, before), id| (before, id));
        let bucket = self.bucket_mut(last);
        let slot = used(bucket).checked_sub(1)?;
        let item = Item { tag: std::mem::take(&mut bucket[slot]), handle: handle_at(bucket, slot) };
        if let (BucketId::Overflow(emptied), 0) = (last, slot) {
            set_link(self.bucket_mut(before), None);
            self.free_overflow(emptied, keys);
        }
        Some(item)
    }

    /// Moves the last overflow bucket into the hole, so that overflow pages can be freed.
    fn free_overflow(&mut self, hole: usize, keys: &impl Rehash) {
        let last = self.overflow.len - 1;
        if hole != last {
            let moved = *self.overflow.get(last);
            let home = self.home_of(keys.rehash(handle_at(&moved, 0))).expect("a bucket exists");
            let leads_to_last = |&id: &BucketId| link(self.bucket(id)) == Some(BucketId::Overflow(last));
            let before = self.chain(home).find(leads_to_last).expect("an overflow bucket is linked");
            set_link(self.bucket_mut(before), Some(hole));
            *self.overflow.get_mut(hole) = moved;
        }
        self.overflow.set_len(last);
    }

    fn drain(&mut self, home: usize, keys: &impl Rehash) -> SmallVec<[Item; 2 * SLOTS]> {
        std::iter::from_fn(|| self.pop(home, keys)).collect()
    }

    fn split(&mut self, keys: &impl Rehash) {
        let items = match self.home.len {
            0 => SmallVec::new(),
            added => self.drain(added - (1 << added.ilog2()), keys),
        };
        self.set_home_len(self.home.len + 1);
        for item in &items {
            keys.prefetch(item.handle);
        }
        for item in items {
            self.append(self.home_of(keys.rehash(item.handle)).expect("a bucket exists"), item);
        }
    }

    fn merge(&mut self, keys: &impl Rehash) {
        let last = self.home.len - 1;
        let items = self.drain(last, keys);
        self.set_home_len(last);
        for item in items {
            self.append(last - (1 << last.ilog2()), item);
        }
    }

    pub(super) fn validate(&self, keys: &impl Rehash) -> usize {
        let mut indexed = 0;
        let mut linked = 0;
        for home in 0..self.home.len {
            for id in self.chain(home) {
                let bucket = self.bucket(id);
                assert!(link(bucket).is_none() || used(bucket) == SLOTS, "a chain has a gap");
                assert!(id == BucketId::Home(home) || used(bucket) > 0, "an overflow bucket is empty");
                linked += usize::from(id != BucketId::Home(home));
            }
            for handle in self.handles(home) {
                assert_eq!(self.home_of(keys.rehash(handle)), Some(home), "a key is in the wrong bucket");
                indexed += 1;
            }
        }
        assert_eq!((indexed, linked), (self.len, self.overflow.len));
        indexed
    }
}

pub(super) trait Rehash {
    fn rehash(&self, handle: Handle) -> u64;
    fn prefetch(&self, handle: Handle);
}
