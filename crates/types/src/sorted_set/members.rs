//! The members of a large set, numbered without gaps and indexed by name.
//!
//! The index is a linear hash table with as many buckets as members. Each insertion splits one bucket and each
//! removal joins two, so it never stops to rehash.

use std::hash::{BuildHasher, Hasher, RandomState};

use tidewall_store::heap_size;

use super::chunked::Chunked;

pub(super) type Id = u32;

const END: Id = Id::MAX;
const LONGEST_INLINE: usize = 22;

#[derive(Clone, Default)]
pub(super) struct Members {
    slots: Chunked<Slot>,
    /// The first member of each bucket.
    heads: Chunked<Id>,
    hasher: RandomState,
    boxed_bytes: usize,
}

#[derive(Clone)]
struct Slot {
    name: Name,
    score: f64,
    hash: u32,
    next: Id,
}

#[derive(Clone)]
enum Name {
    Inline(u8, [u8; LONGEST_INLINE]),
    Boxed(Box<[u8]>),
}

impl Name {
    fn new(name: &[u8]) -> Self {
        let mut inline = [0; LONGEST_INLINE];
        let Some(start) = inline.get_mut(..name.len()) else { return Self::Boxed(name.into()) };
        start.copy_from_slice(name);
        Self::Inline(name.len() as u8, inline)
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline(len, bytes) => &bytes[..usize::from(*len)],
            Self::Boxed(bytes) => bytes,
        }
    }

    fn memory(&self) -> usize {
        if let Self::Boxed(bytes) = self { heap_size(bytes.len()) } else { 0 }
    }
}

impl Members {
    #[inline]
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub fn name(&self, id: Id) -> &[u8] {
        self.slots[id].name.bytes()
    }

    #[inline]
    pub fn score(&self, id: Id) -> f64 {
        self.slots[id].score
    }

    pub fn set_score(&mut self, id: Id, score: f64) {
        self.slots[id].score = score;
    }

    /// A member's number or, if it is absent, the hash to [push](Self::push) it with.
    #[inline]
    pub fn find(&self, name: &[u8]) -> Result<Id, u32> {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(name);
        let hash = hasher.finish() as u32;
        let mut id = if self.len() == 0 { END } else { self.heads[self.bucket(hash)] };
        while id != END {
            let slot = &self.slots[id];
            if slot.hash == hash && slot.name.bytes() == name {
                return Ok(id);
            }
            id = slot.next;
        }
        Err(hash)
    }

    pub fn push(&mut self, name: &[u8], hash: u32, score: f64) -> Id {
        let id = self.len() as Id;
        let name = Name::new(name);
        self.boxed_bytes += name.memory();
        self.slots.push(Slot { name, score, hash, next: END });
        self.heads.push(END);
        if let Some(top_bit) = id.checked_ilog2() {
            let split = std::mem::replace(&mut self.heads[id ^ (1 << top_bit)], END);
            self.link_chain(split);
        }
        self.link_chain(id);
        id
    }

    /// Removes a member. The last one takes its number.
    pub fn swap_remove(&mut self, id: Id) {
        let last = self.len() as Id - 1;
        let next = self.slots[id].next;
        *self.link_to(id) = next;
        if id != last {
            *self.link_to(last) = id;
        }
        let mut removed = self.slots.pop().expect("it has a member");
        if id != last {
            std::mem::swap(&mut removed, &mut self.slots[id]);
        }
        self.boxed_bytes -= removed.name.memory();
        let joined = self.heads.pop().expect("each member has a bucket");
        self.link_chain(joined);
    }

    pub fn memory(&self) -> usize {
        self.slots.memory() + self.heads.memory() + self.boxed_bytes
    }

    #[inline]
    fn bucket(&self, hash: u32) -> u32 {
        let buckets = self.heads.len();
        let mask = (buckets.next_power_of_two() - 1) as u32;
        if ((hash & mask) as usize) < buckets { hash & mask } else { hash & (mask >> 1) }
    }

    /// Puts each member of a loose chain into its bucket.
    fn link_chain(&mut self, mut id: Id) {
        while id != END {
            let bucket = self.bucket(self.slots[id].hash);
            let head = std::mem::replace(&mut self.heads[bucket], id);
            id = std::mem::replace(&mut self.slots[id].next, head);
        }
    }

    /// The link that points to a member.
    fn link_to(&mut self, id: Id) -> &mut Id {
        let bucket = self.bucket(self.slots[id].hash);
        let mut before = self.heads[bucket];
        if before == id {
            return &mut self.heads[bucket];
        }
        while self.slots[before].next != id {
            before = self.slots[before].next;
        }
        &mut self.slots[before].next
    }
}
