//! Reading a sorted set in either form.

use std::ops::Range;

use super::Scored;
use super::large::{self, Large};
use super::packed::Packed;
use crate::members::Form;

/// Its default is empty.
#[derive(Clone, Copy)]
pub struct SortedSetView<'a>(pub(super) Form<Packed<'a>, &'a Large>);

/// Members with their scores, ascending.
#[derive(Clone)]
pub struct Iter<'a>(Form<Packed<'a>, large::Iter<'a>>);

impl Default for SortedSetView<'_> {
    fn default() -> Self {
        Self(Form::Packed(Packed::new(&[])))
    }
}

impl<'a> SortedSetView<'a> {
    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            Form::Packed(set) => set.len(),
            Form::Large(set) => set.len(),
        }
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Redis's name for the form.
    pub fn encoding(self) -> &'static str {
        match self.0 {
            Form::Packed(_) => "listpack",
            Form::Large(_) => "skiplist",
        }
    }

    pub fn score(self, member: &[u8]) -> Option<f64> {
        match self.0 {
            Form::Packed(set) => set.rank(member).map(|(_, score)| score),
            Form::Large(set) => set.score(member),
        }
    }

    /// How many members come before this one, and its score.
    pub fn rank(self, member: &[u8]) -> Option<(usize, f64)> {
        match self.0 {
            Form::Packed(set) => set.rank(member),
            Form::Large(set) => set.rank(member),
        }
    }

    /// How many scores pass a test that holds up to some score, and not beyond.
    #[inline]
    pub fn count_scores(self, is_before: impl Fn(f64) -> bool) -> usize {
        match self.0 {
            Form::Packed(set) => set.count_while(|(_, score)| is_before(score)),
            Form::Large(set) => set.count_scores(is_before),
        }
    }

    /// As [`count_scores`](Self::count_scores), for members. Unless all scores are equal, it is any rank.
    #[inline]
    pub fn count_members(self, is_before: impl Fn(&[u8]) -> bool) -> usize {
        match self.0 {
            Form::Packed(set) => set.count_while(|(member, _)| is_before(member)),
            Form::Large(set) => set.count_members(is_before),
        }
    }

    #[inline]
    pub fn iter(self) -> Iter<'a> {
        self.range(0..self.len())
    }

    /// The members of these ranks, which must exist.
    #[inline]
    pub fn range(self, ranks: Range<usize>) -> Iter<'a> {
        Iter(match self.0 {
            Form::Packed(set) => Form::Packed(set.range(ranks)),
            Form::Large(set) => Form::Large(set.range(ranks)),
        })
    }

    /// Members are numbered from 0 without gaps, in no useful order.
    pub fn numbered(self, number: usize) -> Scored<'a> {
        match self.0 {
            Form::Packed(set) => set.range(number..number + 1).next().expect("the range has one member"),
            Form::Large(set) => set.numbered(number),
        }
    }

    /// Visits up to `count` members, or all of a packed set, and gives the next cursor. 0 begins and ends a scan.
    ///
    /// The scan goes down the members' numbers, and a number can only fall, so a member that stays is not missed.
    pub fn scan(self, cursor: u64, count: usize, visit: impl FnMut(Scored<'a>)) -> u64 {
        let Form::Large(set) = self.0 else {
            self.iter().for_each(visit);
            return 0;
        };
        let end = if cursor == 0 { set.len() } else { cursor.min(set.len() as u64) as usize };
        let start = end.saturating_sub(count);
        (start..end).map(|number| set.numbered(number)).for_each(visit);
        start as u64
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = Scored<'a>;

    #[inline]
    fn next(&mut self) -> Option<Scored<'a>> {
        match &mut self.0 {
            Form::Packed(members) => members.next(),
            Form::Large(members) => members.next(),
        }
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = match &self.0 {
            Form::Packed(members) => members.len(),
            Form::Large(members) => members.len(),
        };
        (len, Some(len))
    }
}

impl DoubleEndedIterator for Iter<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        match &mut self.0 {
            Form::Packed(members) => members.next_back(),
            Form::Large(members) => members.next_back(),
        }
    }
}

impl ExactSizeIterator for Iter<'_> {}
