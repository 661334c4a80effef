//! Integers in ascending order, as text in cells of one width. So they allow a binary search, and are listed
//! without being formatted.

use std::cmp::Ordering;

const PADDING: u8 = b' ';

/// Takes only a 64-bit integer that is spelled as printing it would.
#[inline]
pub(crate) fn parse_integer(text: &[u8]) -> Option<i64> {
    let is_plain = text.len() <= 20 && matches!(text, b"0" | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]);
    str::from_utf8(Some(text).filter(|_| is_plain)?).ok()?.parse().ok()
}

#[inline]
pub(super) fn is_integer(text: &[u8]) -> bool {
    parse_integer(text).is_some()
}

#[derive(Clone, Copy)]
pub(super) struct Integers<'a> {
    pub width: usize,
    pub cells: &'a [u8],
}

impl<'a> Integers<'a> {
    #[inline]
    pub(super) fn len(self) -> usize {
        self.cells.len() / self.width
    }

    #[inline]
    pub(super) fn get(self, position: usize) -> &'a [u8] {
        self.cells[position * self.width..][..self.width].trim_ascii_start()
    }

    pub(super) fn iter(self) -> impl Iterator<Item = &'a [u8]> + Clone {
        self.cells.chunks_exact(self.width).map(<[u8]>::trim_ascii_start)
    }

    /// The text's position, or else where it belongs if it is an integer.
    #[inline]
    pub(super) fn search(self, text: &[u8]) -> Result<usize, usize> {
        let mut low = 0;
        let mut high = self.len();
        while low < high {
            let middle = low.midpoint(high);
            match compare(self.get(middle), text) {
                Ordering::Less => low = middle + 1,
                Ordering::Equal => return Ok(middle),
                Ordering::Greater => high = middle,
            }
        }
        Err(low)
    }
}

/// Appends a cell, which the integer must fit.
pub(super) fn push(cells: &mut Vec<u8>, width: usize, integer: &[u8]) {
    cells.resize(cells.len() + width - integer.len(), PADDING);
    cells.extend_from_slice(integer);
}

#[inline]
fn compare(left: &[u8], right: &[u8]) -> Ordering {
    let magnitude = left.len().cmp(&right.len()).then_with(|| left.iter().cmp(right));
    match (left.starts_with(b"-"), right.starts_with(b"-")) {
        (false, false) => magnitude,
        (true, true) => magnitude.reverse(),
        (true, false) => Ordering::Less,
        (false, true) => Ordering::Greater,
    }
}
