//! Members in the order of their scores, and of their bytes where scores are equal. No score may be NaN.

mod chunked;
mod large;
mod members;
mod packed;
#[cfg(test)]
mod tests;
mod tree;
mod view;

use std::ops::Range;
use std::sync::Weak;

use tidewall_store::pieces::{Numbered, PieceRecorder, Unrecorded};
use tidewall_store::{Collection, Kind, heap_size};

use self::large::Large;
use self::packed::Packed;
pub use self::view::{Iter, SortedSetView};
use crate::members::Form;

/// Redis's default `zset-max-listpack-entries`.
pub const MOST_PACKED_MEMBERS: usize = 128;
/// Redis's default `zset-max-listpack-value`.
pub const LONGEST_PACKED_MEMBER: usize = 64;
/// Each change copies a packed set whole.
const MOST_PACKED_BYTES: usize = 8 << 10;

/// A member and its score.
pub type Scored<'a> = (&'a [u8], f64);

/// As in Redis, a set that has become large stays so.
#[derive(Clone)]
pub struct SortedSet(Form<Vec<u8>, Large>);

impl Default for SortedSet {
    fn default() -> Self {
        Self(Form::Packed(Vec::new()))
    }
}

impl SortedSet {
    /// About the most bytes that adding a member takes, on average.
    #[inline]
    pub fn growth(member: &[u8]) -> usize {
        72 + member.len() + member.len() / 4
    }

    /// Adds a member or changes its score, and gives the score that it had.
    pub fn insert(&mut self, member: &[u8], score: f64) -> Option<f64> {
        self.update(member, |_| Some(score))
    }

    /// As [`insert`](Self::insert), with the score that `decide` makes of the old one. `None` changes nothing.
    #[inline]
    pub fn update(&mut self, member: &[u8], decide: impl FnOnce(Option<f64>) -> Option<f64>) -> Option<f64> {
        let bytes = match &mut self.0 {
            Form::Packed(bytes) => bytes,
            Form::Large(set) => return set.update(member, decide),
        };
        let found = Packed::new(bytes).rank(member);
        let old = found.map(|(_, score)| score);
        let Some(score) = decide(old).filter(|&score| Some(score) != old) else { return old };
        if let Some((rank, _)) = found {
            packed::remove(bytes, rank..rank + 1);
        }
        if Packed::new(bytes).len() < MOST_PACKED_MEMBERS
            && member.len() <= LONGEST_PACKED_MEMBER
            && bytes.len() + packed::size_of_member(member) <= MOST_PACKED_BYTES
        {
            packed::insert(bytes, member, score);
        } else {
            self.0 = Form::Large(self.view().iter().chain([(member, score)]).collect());
        }
        old
    }

    /// Says whether it was a member.
    pub fn remove(&mut self, member: &[u8]) -> bool {
        match &mut self.0 {
            Form::Large(set) => set.remove(member),
            Form::Packed(bytes) => {
                let Some((rank, _)) = Packed::new(bytes).rank(member) else { return false };
                packed::remove(bytes, rank..rank + 1);
                true
            }
        }
    }

    /// Removes the members of these ranks, which must exist.
    pub fn remove_range(&mut self, ranks: Range<usize>) {
        match &mut self.0 {
            _ if ranks.is_empty() => {}
            Form::Packed(bytes) => packed::remove(bytes, ranks),
            Form::Large(set) => set.remove_range(ranks),
        }
    }
}

impl<'a> FromIterator<Scored<'a>> for SortedSet {
    fn from_iter<I: IntoIterator<Item = Scored<'a>>>(members: I) -> Self {
        let mut set = Self::default();
        for (member, score) in members {
            set.insert(member, score);
        }
        set
    }
}

impl Collection for SortedSet {
    const KIND: Kind = Kind::SortedSet;
    type View<'a> = SortedSetView<'a>;

    #[inline]
    fn from_packed(bytes: Vec<u8>) -> Self {
        Self(Form::Packed(bytes))
    }

    #[inline]
    fn packed(&self) -> Option<&[u8]> {
        if let Form::Packed(bytes) = &self.0 { Some(bytes) } else { None }
    }

    #[inline]
    fn view(&self) -> SortedSetView<'_> {
        match &self.0 {
            Form::Packed(bytes) => Self::view_packed(bytes),
            Form::Large(set) => SortedSetView(Form::Large(set)),
        }
    }

    #[inline]
    fn view_packed(bytes: &[u8]) -> SortedSetView<'_> {
        SortedSetView(Form::Packed(Packed::new(bytes)))
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.view().is_empty()
    }

    #[inline]
    fn memory(&self) -> usize {
        match &self.0 {
            Form::Packed(bytes) => heap_size(bytes.capacity()),
            Form::Large(set) => set.memory(),
        }
    }

    fn begin_capture(&mut self, recorder: &Weak<dyn PieceRecorder>) {
        if let Form::Large(large) = &mut self.0 {
            large.unrecorded = Unrecorded::numbered(recorder, large.len(), large.memory());
        }
    }

    fn advance_capture(&mut self) {
        if let Form::Large(large) = &mut self.0 {
            large.record_next();
        }
    }

    fn is_being_captured(&self) -> bool {
        matches!(&self.0, Form::Large(large) if large.unrecorded.is_awaited())
    }
}
