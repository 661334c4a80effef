//! Where a command's keys are among its arguments.

use std::ops::Range;

use tidewall_resp::parse_integer;

use crate::Args;

/// Evenly spaced keys come first, then any in the range that `more` finds, at the same spacing.
#[derive(Clone, Copy)]
pub struct Keys {
    pub first: u8,
    /// If negative, it counts from the end.
    pub last: i8,
    pub step: u8,
    pub more: Option<FindKeys>,
}

type FindKeys = fn(Args) -> Range<usize>;

pub const NONE: Keys = Keys::span(1, 0);
pub const ONE: Keys = Keys::span(1, 1);
pub const TWO: Keys = Keys::span(1, 2);
pub const ALL: Keys = Keys::span(1, -1);
pub const PAIRS: Keys = Keys { step: 2, ..ALL };
/// A count, and that many keys with a value each.
pub const COUNTED_PAIRS: Keys = Keys { step: 2, ..NONE }.and(counted::<1, 2>);
pub const AFTER_SUBCOMMAND: Keys = Keys::span(2, 2);

impl Keys {
    pub const fn span(first: u8, last: i8) -> Self {
        Self { first, last, step: 1, more: None }
    }

    pub const fn and(self, more: FindKeys) -> Self {
        Self { more: Some(more), ..self }
    }

    /// Also the keys that follow a count at `POSITION`. A count that is wrong gives none.
    pub const fn and_counted<const POSITION: usize>(self) -> Self {
        self.and(counted::<POSITION, 1>)
    }

    #[inline(always)]
    pub(crate) fn positions(self, args: Args) -> KeyPositions {
        let Self { first, last, step, more } = self;
        let end =
            if last < 0 { (args.len() + 1).wrapping_add_signed(last.into()) } else { last as usize + 1 };
        KeyPositions {
            spaced: first.into()..end,
            step: step.into(),
            more: more.map_or(0..0, |more| more(args)),
        }
    }
}

fn counted<const POSITION: usize, const STEP: usize>(args: Args) -> Range<usize> {
    let start = POSITION + 1;
    let count = parse_integer(args[POSITION]).and_then(|count| usize::try_from(count).ok());
    start..start + STEP * count.filter(|&count| count <= (args.len() - start) / STEP).unwrap_or(0)
}

pub struct KeyPositions {
    spaced: Range<usize>,
    step: usize,
    more: Range<usize>,
}

impl Iterator for KeyPositions {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        if self.spaced.is_empty() {
            return self.more.next().inspect(|_| self.more.start += self.step - 1);
        }
        self.spaced.start += self.step;
        Some(self.spaced.start - self.step)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.spaced.len().div_ceil(self.step) + self.more.len().div_ceil(self.step);
        (len, Some(len))
    }
}

impl ExactSizeIterator for KeyPositions {}
