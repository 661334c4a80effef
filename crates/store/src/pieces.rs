//! A large value's part in a snapshot. It is recorded in *pieces*, so that no lock is held for all of it.
//!
//! Each of its elements has a *place*, such as its position at the snapshot's instant. A piece is a run of places, and
//! is recorded once: before the first change to any of them, when the walk reaches it, or when the value is dropped.
//! So what has not been recorded is still as it was, and nothing is copied.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Weak;

/// About how much of a value's memory one piece covers.
pub const PIECE_BYTES: usize = 32 << 10;

/// A hash's field and value, and its deadline.
pub type Field<'a> = ((&'a [u8], &'a [u8]), Option<u64>);

pub enum Piece<'a, 'i> {
    Text(&'a [u8]),
    /// What [`Filter::dump`](crate::bloom::Filter::dump) would give.
    Chunk(u64, &'a [u8]),
    /// Of a list or a set.
    Items(&'i mut dyn Iterator<Item = &'a [u8]>),
    Fields(&'i mut dyn Iterator<Item = Field<'a>>),
    Scored(&'i mut dyn Iterator<Item = (&'a [u8], f64)>),
    /// Of a type that the store does not know.
    Other(&'a dyn Any),
}

/// Takes one value's pieces, in any order and from any thread. It must not use the store.
pub trait PieceRecorder: Send + Sync {
    /// A value that has several runs of elements, as a stream does, numbers them as `section`s.
    fn record(&self, section: usize, places: RangeInclusive<u128>, piece: Piece);

    /// Some pieces will never come.
    fn lose(&self);
}

/// The places of one section that the running snapshot has yet to record. A copy of a value is in no snapshot, so a
/// clone has none.
#[derive(Default)]
pub struct Unrecorded(Option<Box<Gaps>>);

struct Gaps {
    /// It is gone if the snapshot was given up.
    recorder: Weak<dyn PieceRecorder>,
    section: usize,
    /// How many places a block has.
    block: usize,
    /// The first place of each gap by its last.
    firsts: BTreeMap<u128, u128>,
}

impl Unrecorded {
    pub const NONE: Self = Self(None);

    pub fn new(recorder: &Weak<dyn PieceRecorder>, section: usize, places: RangeInclusive<u128>) -> Self {
        let firsts = [(*places.end(), *places.start())].into();
        Self(Some(Box::new(Gaps { recorder: recorder.clone(), section, block: 1, firsts })))
    }

    /// For a [`Numbered`] value, with `len` elements in `memory` bytes.
    pub fn numbered(recorder: &Weak<dyn PieceRecorder>, len: usize, memory: usize) -> Self {
        let Some(last) = len.checked_sub(1) else { return Self::NONE };
        let block = len.div_ceil(memory.div_ceil(PIECE_BYTES).max(1));
        let firsts = [(last as u128, 0)].into();
        Self(Some(Box::new(Gaps { recorder: recorder.clone(), section: 0, block, firsts })))
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether it has places, and their snapshot has not been given up.
    #[inline]
    pub fn is_awaited(&self) -> bool {
        self.0.as_ref().is_some_and(|gaps| gaps.recorder.strong_count() > 0)
    }

    /// The whole of the first gap that has any of these places.
    pub fn gap_in(&self, places: RangeInclusive<u128>) -> Option<RangeInclusive<u128>> {
        let (&last, &first) = self.0.as_ref()?.firsts.range(places.start()..).next()?;
        (first <= *places.end()).then_some(first..=last)
    }

    /// What is left of the first block in which any of these positions is unrecorded.
    fn block_in(&self, positions: &Range<usize>) -> Option<Range<usize>> {
        let gap = self.gap_in(positions.start as u128..=positions.clone().next_back()? as u128)?;
        let block = self.0.as_ref()?.block;
        let start = positions.start.max(*gap.start() as usize) / block * block;
        Some(start.max(*gap.start() as usize)..(start + block).min(*gap.end() as usize + 1))
    }

    /// The places must lie in one gap.
    pub fn record(&mut self, places: RangeInclusive<u128>, piece: Piece) {
        let gap = self.gap_in(places.clone()).expect("the places are unrecorded");
        let gaps = self.0.as_mut().expect("there is a gap");
        gaps.firsts.remove(gap.end());
        if gap.start() < places.start() {
            gaps.firsts.insert(places.start() - 1, *gap.start());
        }
        if places.end() < gap.end() {
            gaps.firsts.insert(*gap.end(), places.end() + 1);
        }
        match gaps.recorder.upgrade() {
            Some(recorder) => recorder.record(gaps.section, places, piece),
            None => gaps.firsts.clear(),
        }
        if gaps.firsts.is_empty() {
            self.0 = None;
        }
    }

    pub fn record_block(&mut self, block: Range<usize>, piece: Piece) {
        self.record(block.start as u128..=block.end as u128 - 1, piece);
    }
}

impl Drop for Gaps {
    /// A save that fails is better than a file that lacks a part.
    fn drop(&mut self) {
        if let Some(recorder) = self.recorder.upgrade().filter(|_| !self.firsts.is_empty()) {
            recorder.lose();
        }
    }
}

impl Clone for Unrecorded {
    fn clone(&self) -> Self {
        Self::NONE
    }
}

/// It is no part of a value's contents.
impl PartialEq for Unrecorded {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl UnwindSafe for Unrecorded {}
impl RefUnwindSafe for Unrecorded {}

/// A value whose places are positions from 0, and whose pieces are blocks of equally many.
pub trait Numbered {
    const ALL: Range<usize> = 0..usize::MAX;

    fn unrecorded(&self) -> &Unrecorded;

    /// Records this block, or at least its start.
    fn record_block(&mut self, block: Range<usize>);

    /// Must come before any change at these positions. With [`ALL`](Self::ALL), it must come before a drop.
    #[inline(always)]
    fn preserve(&mut self, positions: Range<usize>) {
        while !self.unrecorded().is_empty() && self.record_first_in(&positions) {}
    }

    /// A step of the walk.
    fn record_next(&mut self) {
        self.record_first_in(&Self::ALL);
    }

    /// Says whether any of these was unrecorded.
    #[cold]
    fn record_first_in(&mut self, positions: &Range<usize>) -> bool {
        self.unrecorded().block_in(positions).map(|block| self.record_block(block)).is_some()
    }
}
