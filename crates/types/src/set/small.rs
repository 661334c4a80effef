//! The packed forms of a set. The first byte is the width of its [`Integers`], or [`TEXTS`].

use tidewall_store::packed::{self, Items};

use super::integers::{self, Integers, is_integer};
use super::{LONGEST_PACKED_MEMBER, MOST_PACKED_INTEGERS, MOST_PACKED_MEMBERS};
use crate::members::{Either, is_same};

/// A run of members follows, in the order that they came.
const TEXTS: u8 = 0;

#[derive(Clone, Copy)]
pub(super) enum Small<'a> {
    Integers(Integers<'a>),
    Texts(&'a [u8]),
}

impl<'a> Small<'a> {
    #[inline]
    pub(super) fn of(bytes: &'a [u8]) -> Self {
        match bytes {
            [] => Self::Integers(Integers { width: 1, cells: &[] }),
            [TEXTS, run @ ..] => Self::Texts(run),
            [width, cells @ ..] => Self::Integers(Integers { width: usize::from(*width), cells }),
        }
    }

    #[inline]
    pub(super) fn len(self) -> usize {
        match self {
            Self::Integers(integers) => integers.len(),
            Self::Texts(run) => Items::new(run).count(),
        }
    }

    #[inline]
    pub(super) fn iter(self) -> impl Iterator<Item = &'a [u8]> + Clone {
        match self {
            Self::Integers(integers) => Either::Left(integers.iter()),
            Self::Texts(run) => Either::Right(Items::new(run)),
        }
    }

    /// The member's position, or else where it would go.
    #[inline]
    pub(super) fn search(self, member: &[u8]) -> Result<usize, usize> {
        match self {
            Self::Integers(integers) => integers.search(member),
            Self::Texts(run) => {
                let mut position = 0;
                for item in Items::new(run) {
                    if is_same(item, member) {
                        return Ok(position);
                    }
                    position += 1;
                }
                Err(position)
            }
        }
    }
}

/// Says whether the member is new, or gives `None` if the set is too large to stay packed with it.
#[inline]
pub(super) fn insert(bytes: &mut Vec<u8>, member: &[u8]) -> Option<bool> {
    let small = Small::of(bytes);
    let Err(position) = small.search(member) else { return Some(false) };
    match small {
        Small::Integers(integers) if is_integer(member) => {
            if integers.len() >= MOST_PACKED_INTEGERS {
                return None;
            }
            let width = integers.width.max(member.len());
            if width > integers.width || bytes.is_empty() {
                let mut widened = vec![width as u8];
                for integer in integers.iter() {
                    integers::push(&mut widened, width, integer);
                }
                *bytes = widened;
            }
            integers::push(bytes, width, member);
            bytes[1 + position * width..].rotate_right(width);
        }
        _ if member.len() > LONGEST_PACKED_MEMBER => return None,
        Small::Integers(integers) if integers.len() < MOST_PACKED_MEMBERS => {
            let mut texts = vec![TEXTS];
            for member in integers.iter().chain([member]) {
                packed::push(&mut texts, member);
            }
            *bytes = texts;
        }
        Small::Texts(_) if position < MOST_PACKED_MEMBERS => packed::push(bytes, member),
        _ => return None,
    }
    Some(true)
}

pub(super) fn remove_at(bytes: &mut Vec<u8>, position: usize) {
    let (from, to) = match Small::of(bytes) {
        Small::Integers(Integers { width, .. }) => (position * width, (position + 1) * width),
        Small::Texts(run) => {
            let mut items = Items::new(run);
            items.by_ref().take(position).for_each(drop);
            let from = items.offset();
            items.next();
            (from, items.offset())
        }
    };
    bytes.drain(1 + from..1 + to);
    if bytes.len() == 1 {
        bytes.clear();
    }
}
