//! The ends of a range, and the ranks that lie between them.

use std::ops::Range;

use tidewall_resp::parse_double_loosely;
use tidewall_types::sorted_set::SortedSetView;

use crate::exec::call::integer;
use crate::exec::fail::Fail;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum By {
    Rank,
    Score,
    Name,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Min,
    Max,
}

/// A point between members.
#[derive(Clone, Copy)]
pub(super) enum Cut<T> {
    Start,
    Before(T),
    After(T),
    End,
}

#[derive(Clone, Copy)]
pub(super) enum Bounds<'a> {
    /// Both are included, and count from the end if they are negative.
    Ranks(i64, i64),
    Scores(Cut<f64>, Cut<f64>),
    Names(Cut<&'a [u8]>, Cut<&'a [u8]>),
}

impl<'a> Bounds<'a> {
    #[inline]
    pub(super) fn parse(by: By, min: &'a [u8], max: &'a [u8]) -> Result<Self, Fail> {
        Ok(match by {
            By::Rank => Self::Ranks(integer(min)?, integer(max)?),
            By::Score => Self::Scores(score_cut(min, Side::Min)?, score_cut(max, Side::Max)?),
            By::Name => Self::Names(name_cut(min, Side::Min)?, name_cut(max, Side::Max)?),
        })
    }

    #[inline]
    pub(super) fn ranks(self, set: SortedSetView) -> Range<usize> {
        let len = set.len();
        let [start, end] = match self {
            Self::Ranks(first, last) => {
                let position = |index: i64| if index < 0 { index + len as i64 } else { index };
                [position(first), position(last).saturating_add(1)]
                    .map(|rank| rank.clamp(0, len as i64) as usize)
            }
            Self::Scores(min, max) => [min, max].map(|cut| match cut {
                Cut::Start => 0,
                Cut::Before(bound) => set.count_scores(|score| score < bound),
                Cut::After(bound) => set.count_scores(|score| score <= bound),
                Cut::End => len,
            }),
            Self::Names(min, max) => [min, max].map(|cut| match cut {
                Cut::Start => 0,
                Cut::Before(bound) => set.count_members(|member| member < bound),
                Cut::After(bound) => set.count_members(|member| member <= bound),
                Cut::End => len,
            }),
        };
        start..end.max(start)
    }
}

fn score_cut(text: &[u8], side: Side) -> Result<Cut<f64>, Fail> {
    let excluded = text.strip_prefix(b"(");
    let score = parse_double_loosely(excluded.unwrap_or(text));
    let score = score.ok_or(Fail::fixed("ERR min or max is not a float"))?;
    let cuts_before = excluded.is_some() == (side == Side::Max);
    Ok(match (score, cuts_before) {
        (f64::NEG_INFINITY, true) => Cut::Start,
        (f64::INFINITY, false) => Cut::End,
        (score, true) => Cut::Before(score),
        (score, false) => Cut::After(score),
    })
}

fn name_cut(text: &[u8], side: Side) -> Result<Cut<&[u8]>, Fail> {
    match (text, side) {
        (b"-", _) => Ok(Cut::Start),
        (b"+", _) => Ok(Cut::End),
        ([b'[', name @ ..], Side::Min) | ([b'(', name @ ..], Side::Max) => Ok(Cut::Before(name)),
        ([b'[' | b'(', name @ ..], _) => Ok(Cut::After(name)),
        _ => Err(Fail::fixed("ERR min or max not valid string range item")),
    }
}
