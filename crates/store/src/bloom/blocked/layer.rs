//! One array of blocks, and where an item's bits lie in it.
//!
//! Dumps depend on these positions: changing them needs a new version in `docs/formats.md`.

use std::collections::TryReserveError;

use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::cpu::Line;

pub(super) const BLOCK_BYTES: usize = 64;
pub(super) const BLOCK_BITS: usize = BLOCK_BYTES * 8;
const POSITION_BITS: u32 = BLOCK_BITS.ilog2();
const POSITIONS_PER_WORD: u32 = u64::BITS / POSITION_BITS;

#[derive(Clone, Copy, PartialEq)]
#[repr(align(64))]
pub(super) struct Block(pub [u8; BLOCK_BYTES]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Geometry {
    pub capacity: u64,
    pub blocks: u32,
    /// Blocks that each item visits.
    pub visits: u16,
    /// Bits that it sets at each visit.
    pub bits: u16,
}

impl Geometry {
    pub fn bytes(self) -> u64 {
        u64::from(self.blocks) * BLOCK_BYTES as u64
    }
}

/// An item's hash, which unrolls into as many random words as a layer needs.
///
/// All 128 bits take part, or collisions alone would exceed the lowest error rates.
#[derive(Clone, Copy)]
pub(super) struct ItemHash {
    state: u64,
    step: u64,
}

impl ItemHash {
    #[inline]
    pub fn new(item: &[u8], seed: u64) -> Self {
        let hash = xxh3_128_with_seed(item, seed);
        Self { state: hash as u64, step: (hash >> 64) as u64 | 1 }
    }

    /// A step of SplitMix64.
    #[inline]
    fn next_word(&mut self) -> u64 {
        self.state = self.state.wrapping_add(self.step);
        let word = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ (word >> 31)
    }

    #[inline]
    fn next_block(&mut self, blocks: u32) -> usize {
        ((u128::from(self.next_word()) * u128::from(blocks)) >> u64::BITS) as usize
    }

    /// Gives the positions of the next `count` bits of a block.
    #[inline(always)]
    fn next_bits(&mut self, count: u16, mut each: impl FnMut(usize)) {
        let mut left = u32::from(count);
        while left > 0 {
            let mut word = self.next_word();
            for _ in 0..left.min(POSITIONS_PER_WORD) {
                each(word as usize % BLOCK_BITS);
                word >>= POSITION_BITS;
            }
            left = left.saturating_sub(POSITIONS_PER_WORD);
        }
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct Layer {
    pub geometry: Geometry,
    pub len: u64,
    pub blocks: Vec<Block>,
}

impl Layer {
    pub fn new(geometry: Geometry, len: u64) -> Result<Self, TryReserveError> {
        let mut blocks = Vec::new();
        blocks.try_reserve_exact(geometry.blocks as usize)?;
        blocks.resize(geometry.blocks as usize, Block([0; BLOCK_BYTES]));
        Ok(Self { geometry, len, blocks })
    }

    pub fn has_room(&self) -> bool {
        self.len < self.geometry.capacity
    }

    #[inline]
    pub fn contains(&self, mut hash: ItemHash) -> bool {
        (0..self.geometry.visits).all(|_| {
            let Block(bytes) = &self.blocks[hash.next_block(self.geometry.blocks)];
            // Each bit is a coin toss, so gathering them beats branching on them.
            let words = bytes.as_chunks().0;
            let mut are_set = 1;
            hash.next_bits(self.geometry.bits, |bit| {
                are_set &= u64::from_le_bytes(words[bit / 64]) >> (bit % 64)
            });
            are_set == 1
        })
    }

    /// Starts loading the first block that the item visits, where most absent ones are found out.
    #[inline]
    pub fn prefetch(&self, mut hash: ItemHash) {
        Line::of(&self.blocks[hash.next_block(self.geometry.blocks)].0[0]).prefetch();
    }

    /// The blocks that [`insert`](Self::insert) changes.
    pub fn visits(&self, mut hash: ItemHash) -> impl Iterator<Item = usize> {
        (0..self.geometry.visits).map(move |_| {
            let block = hash.next_block(self.geometry.blocks);
            hash.next_bits(self.geometry.bits, |_| ());
            block
        })
    }

    pub fn insert(&mut self, mut hash: ItemHash) {
        for _ in 0..self.geometry.visits {
            let Block(bytes) = &mut self.blocks[hash.next_block(self.geometry.blocks)];
            hash.next_bits(self.geometry.bits, |bit| bytes[bit / 8] |= 1 << (bit % 8));
        }
        self.len += 1;
    }
}
