//! A hash table whose members lie side by side, so that they can be found by position and chosen at random.
//!
//! The index is Litwin's linear hashing with a bucket for each member: an insertion splits one bucket and
//! a removal merges two, so nothing is ever rehashed at once. A removal fills its gap with the last member,
//! and nothing else moves one. So a member's position never rises, and a scan from the last position
//! downwards misses none that stays.

use std::hash::{BuildHasher, Hasher, RandomState};

use super::chunks::Chunks;
use super::member::Member;

pub(super) const BYTES_PER_MEMBER: usize = size_of::<Slot>() + size_of::<Link>();

/// A position in `slots`, or [`END`].
type Link = u32;
const END: Link = Link::MAX;

#[derive(Clone)]
struct Slot {
    member: Member,
    hash: u32,
    next: Link,
}

#[derive(Clone, Default)]
pub(crate) struct Table {
    slots: Chunks<Slot>,
    /// The first link of each bucket's chain.
    buckets: Chunks<Link>,
    boxed_memory: usize,
    hasher: RandomState,
}

impl Table {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub(crate) fn memory(&self) -> usize {
        self.slots.memory() + self.buckets.memory() + self.boxed_memory
    }

    #[inline]
    pub(crate) fn get(&self, position: usize) -> (&[u8], &[u8]) {
        self.slots[position].member.pair()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
        self.slots.iter().map(|slot| slot.member.pair())
    }

    #[inline]
    pub(crate) fn position(&self, name: &[u8]) -> Option<usize> {
        self.find(self.hash(name), name)
    }

    /// Says whether the name is new. If not, its value is replaced.
    #[inline]
    pub(crate) fn insert(&mut self, name: &[u8], value: &[u8]) -> bool {
        self.put(name, value).1
    }

    /// As [`insert`](Self::insert), and gives the member's position first.
    #[inline]
    pub(crate) fn put(&mut self, name: &[u8], value: &[u8]) -> (usize, bool) {
        let hash = self.hash(name);
        if let Some(position) = self.find(hash, name) {
            let member = &mut self.slots[position].member;
            self.boxed_memory -= member.memory();
            member.set_value(value);
            self.boxed_memory += member.memory();
            return (position, false);
        }
        let member = Member::new(name, value);
        let position = self.len();
        assert!(position < END as usize, "a hash or set has fewer than 2^32 members");
        self.boxed_memory += member.memory();
        self.slots.push(Slot { member, hash, next: END });
        self.add_bucket();
        self.link(position as Link);
        (position, true)
    }

    pub(crate) fn remove_at(&mut self, position: usize) {
        let last = self.len() - 1;
        let next = self.slots[position].next;
        *self.link_to(position) = next;
        if position != last {
            *self.link_to(last) = position as Link;
        }
        let mut slot = self.slots.pop().expect("there is a member at the position");
        if position != last {
            std::mem::swap(&mut slot, &mut self.slots[position]);
        }
        self.boxed_memory -= slot.member.memory();
        let chain = self.buckets.pop().expect("there is a bucket for each member");
        self.link_chain(chain);
    }

    #[inline]
    fn hash(&self, name: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(name);
        hasher.finish() as u32
    }

    /// The low bits of the hash, less the highest of them if that bucket does not exist yet.
    #[inline]
    fn bucket_of(&self, hash: u32) -> usize {
        let count = self.buckets.len();
        let mask = count.next_power_of_two() - 1;
        let bucket = hash as usize & mask;
        if bucket < count { bucket } else { bucket & mask >> 1 }
    }

    #[inline]
    fn find(&self, hash: u32, name: &[u8]) -> Option<usize> {
        let mut link = if self.len() == 0 { END } else { self.buckets[self.bucket_of(hash)] };
        while link != END {
            let slot = &self.slots[link as usize];
            if slot.hash == hash && slot.member.pair().0 == name {
                return Some(link as usize);
            }
            link = slot.next;
        }
        None
    }

    /// Splits the bucket that has held the new one's members until now.
    #[inline]
    fn add_bucket(&mut self) {
        let new = self.buckets.len();
        self.buckets.push(END);
        if let Some(highest_bit) = new.checked_ilog2() {
            let shared = std::mem::replace(&mut self.buckets[new ^ 1 << highest_bit], END);
            self.link_chain(shared);
        }
    }

    /// Puts a slot at the head of its bucket, and gives the link that it had.
    #[inline]
    fn link(&mut self, link: Link) -> Link {
        let bucket = self.bucket_of(self.slots[link as usize].hash);
        let head = std::mem::replace(&mut self.buckets[bucket], link);
        std::mem::replace(&mut self.slots[link as usize].next, head)
    }

    #[inline]
    fn link_chain(&mut self, mut link: Link) {
        while link != END {
            link = self.link(link);
        }
    }

    fn link_to(&mut self, position: usize) -> &mut Link {
        let bucket = self.bucket_of(self.slots[position].hash);
        let mut before = self.buckets[bucket] as usize;
        if before == position {
            return &mut self.buckets[bucket];
        }
        while self.slots[before].next as usize != position {
            before = self.slots[before].next as usize;
        }
        &mut self.slots[before].next
    }
}
