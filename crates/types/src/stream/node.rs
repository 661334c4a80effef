//! Neighbouring entries in one allocation, with one copy of the field names that they share.
//!
//! ```text
//! | size of the names | number of names | names | entry | entry | ...
//! entry: | size of the body, OWN_NAMES, DELETED | ms - base.ms | seq - base.seq, or seq at a later ms | body |
//! body:  | values |  or, with OWN_NAMES,  | number of fields | name | value | name | value | ...
//! ```
//!
//! Numbers are in LEB128. A deleted entry keeps its bytes until the whole node goes.

use std::iter::from_fn;

use tidewall_store::heap_size;

use super::id::Id;
use super::item::{Item, Items, number_size, read_number, write_number};

const DELETED: u8 = 0b01;
const OWN_NAMES: u64 = 0b10;
const FLAG_BITS: u32 = 2;
/// Up to this size a node's allocation doubles. Past it, it grows by a quarter at most.
pub(super) const SMALL_NODE: usize = 4096;
/// Shorter entries leave little of any allocation unused.
const LONG_ENTRY: usize = 64;

pub struct Node {
    /// The ID of the first entry that it was given.
    pub(super) base: Id,
    bytes: Vec<u8>,
    len: u32,
    /// With those that were deleted.
    added: u32,
}

/// Where an entry's field names are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Names {
    /// They are its node's, and its items are values.
    Shared,
    /// Its items are names and values in turn.
    Own,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub id: Id,
    /// The node's, after their number, unless it has its own.
    shared_names: Option<&'a [u8]>,
    body: &'a [u8],
}

/// An entry that may have been deleted.
struct Record<'a> {
    entry: Entry<'a>,
    is_deleted: bool,
    /// Where it begins in the node.
    offset: usize,
}

/// An entry that is about to be written.
pub(super) struct Draft<I> {
    id: Id,
    names: Names,
    items: I,
    item_count: u64,
    body_size: usize,
}

impl<'a, I: Iterator<Item = Item<'a>> + Clone> Draft<I> {
    #[inline]
    pub(super) fn new(id: Id, names: Names, items: I) -> Self {
        let (item_count, size) = measure(items.clone());
        let body_size = size + if names == Names::Own { number_size(item_count / 2) } else { 0 };
        Self { id, names, items, item_count, body_size }
    }

    #[inline]
    fn header(&self, base: Id) -> [u64; 3] {
        let head =
            (self.body_size as u64) << FLAG_BITS | if self.names == Names::Own { OWN_NAMES } else { 0 };
        let ms = self.id.ms - base.ms;
        [head, ms, if ms == 0 { self.id.seq - base.seq } else { self.id.seq }]
    }

    #[inline]
    fn size(&self, base: Id) -> usize {
        self.header(base).into_iter().map(number_size).sum::<usize>() + self.body_size
    }
}

/// The number of items, and their bytes.
#[inline]
fn measure<'a>(items: impl Iterator<Item = Item<'a>>) -> (u64, usize) {
    items.fold((0, 0), |(count, size), item| (count + 1, size + item.size()))
}

impl Clone for Node {
    /// Keeps the capacity, which the log has counted.
    fn clone(&self) -> Self {
        let mut copy = Self { bytes: Vec::with_capacity(self.bytes.capacity()), ..*self };
        copy.bytes.extend_from_slice(&self.bytes);
        copy
    }
}

impl Node {
    pub fn new<'a>(names: impl Iterator<Item = Item<'a>> + Clone, capacity: usize) -> Self {
        let (count, size) = measure(names.clone());
        let mut node = Self { base: Id::MIN, bytes: Vec::with_capacity(capacity), len: 0, added: 0 };
        let size = number_size(count) + size;
        node.reserve(number_size(size as u64) + size);
        write_number(&mut node.bytes, size as u64);
        write_number(&mut node.bytes, count);
        names.for_each(|name| name.write(&mut node.bytes));
        node
    }

    /// Adds an entry whose ID is greater than those of the others.
    pub fn push<'a>(&mut self, id: Id, names: Names, items: impl Iterator<Item = Item<'a>> + Clone) {
        self.push_within(Draft::new(id, names, items), usize::MAX);
    }

    /// Says whether it was added, which it is not if the node would pass `most_bytes`, or is best ended short of that.
    #[inline]
    pub(super) fn push_within<'a>(
        &mut self,
        draft: Draft<impl Iterator<Item = Item<'a>> + Clone>,
        most_bytes: usize,
    ) -> bool {
        if self.added == 0 {
            self.base = draft.id;
        }
        let size = draft.size(self.base);
        if self.bytes.len() + size > most_bytes || self.is_best_ended(size, most_bytes) {
            return false;
        }
        self.reserve(size);
        for number in draft.header(self.base) {
            write_number(&mut self.bytes, number);
        }
        if draft.names == Names::Own {
            write_number(&mut self.bytes, draft.item_count / 2);
        }
        draft.items.for_each(|item| item.write(&mut self.bytes));
        self.len += 1;
        self.added += 1;
        true
    }

    /// Whether it is nearly full, and fills its allocation better than it would with all the entries of `size` that fit.
    #[inline]
    fn is_best_ended(&self, size: usize, most_bytes: usize) -> bool {
        let len = self.bytes.len();
        if size < LONG_ENTRY || len < most_bytes / 3 * 2 || len + size <= heap_size(len) {
            return false;
        }
        let full = most_bytes - (most_bytes - len) % size;
        let cost = |len: usize| heap_size(len) + size_of::<Self>();
        cost(len) * full < cost(full) * len
    }

    #[inline]
    fn reserve(&mut self, more: usize) {
        let needed = self.bytes.len() + more;
        if needed > self.bytes.capacity() {
            let doubled = (2 * self.bytes.capacity()).min(SMALL_NODE);
            self.bytes.reserve_exact(heap_size(needed.max(doubled)) - self.bytes.len());
        }
    }

    /// Gives back the room that was kept for more entries.
    pub(super) fn seal(&mut self) {
        self.bytes.shrink_to(heap_size(self.bytes.len()));
    }

    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn added(&self) -> usize {
        self.added as usize
    }

    #[inline]
    pub fn memory(&self) -> usize {
        heap_size(self.bytes.capacity())
    }

    /// The shared names after their number, and the entries.
    #[inline]
    fn parts(&self) -> (&[u8], &[u8]) {
        let mut rest = self.bytes.as_slice();
        let size = read_number(&mut rest).expect("a node begins with its names");
        rest.split_at(size as usize)
    }

    #[inline]
    pub fn names(&self) -> Items<'_> {
        counted(self.parts().0).1
    }

    #[inline]
    pub(super) fn has_names<'a>(&self, mut names: impl Iterator<Item = Item<'a>>) -> bool {
        self.names().all(|known| names.next() == Some(known)) && names.next().is_none()
    }

    #[inline]
    fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let (names, mut rest) = self.parts();
        from_fn(move || {
            let offset = self.bytes.len() - rest.len();
            let head = read_number(&mut rest)?;
            let ms = read_number(&mut rest)?;
            let seq = read_number(&mut rest)?;
            let entry = Entry {
                id: Id { ms: self.base.ms + ms, seq: if ms == 0 { self.base.seq + seq } else { seq } },
                shared_names: (head & OWN_NAMES == 0).then_some(names),
                body: rest.split_off(..(head >> FLAG_BITS) as usize)?,
            };
            Some(Record { entry, is_deleted: head as u8 & DELETED != 0, offset })
        })
    }

    #[inline]
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.records().filter(|record| !record.is_deleted).map(|record| record.entry)
    }

    /// Whether all of its entries come before `id`, those that were deleted too.
    pub(super) fn ends_before(&self, id: Id) -> bool {
        self.records().all(|record| record.entry.id < id)
    }

    /// Deletes up to `most` entries from `start` to `end`, and gives their number.
    pub(super) fn delete(&mut self, start: Id, end: Id, most: usize) -> usize {
        let records = self.records().filter(|record| !record.is_deleted && record.entry.id >= start);
        let records = records.take_while(|record| record.entry.id <= end).take(most);
        let offsets: smallvec::SmallVec<[usize; 16]> = records.map(|record| record.offset).collect();
        for &offset in &offsets {
            self.bytes[offset] |= DELETED;
        }
        self.len -= offsets.len() as u32;
        offsets.len()
    }
}

/// Splits a number of fields from the items that follow it.
#[inline]
fn counted(mut bytes: &[u8]) -> (usize, Items<'_>) {
    let count = read_number(&mut bytes).expect("the items were written after their number");
    (count as usize, Items(bytes))
}

impl<'a> Entry<'a> {
    #[inline]
    pub fn field_count(self) -> usize {
        counted(self.shared_names.unwrap_or(self.body)).0
    }

    /// As they were given to [`Node::push`].
    #[inline]
    pub fn items(self) -> (Names, Items<'a>) {
        match self.shared_names {
            Some(_) => (Names::Shared, Items(self.body)),
            None => (Names::Own, counted(self.body).1),
        }
    }

    /// Each field's name and value.
    #[inline]
    pub fn fields(self) -> impl Iterator<Item = (Item<'a>, Item<'a>)> {
        let mut names = self.shared_names.map(|names| counted(names).1);
        let mut items = self.items().1;
        from_fn(move || Some((names.as_mut().unwrap_or(&mut items).next()?, items.next()?)))
    }

    /// The bytes of its names and values, as they are stored.
    #[inline]
    pub fn size(self) -> usize {
        self.shared_names.map_or(0, <[u8]>::len) + self.body.len()
    }
}
