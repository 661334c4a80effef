//! Field names and values as a node stores them.
//!
//! Each begins with a number in LEB128, whose low bits say what it is.
//!
//! | Low bits | The other bits | Then |
//! |---|---|---|
//! | `0` | A length | The text |
//! | `01` | An integer, zigzagged | |
//! | `11` | | An integer in eight bytes |

use crate::set::integers::parse_integer;

const SHORT_INTEGER: u64 = 0b01;
const LONG_INTEGER: u64 = 0b11;

/// A field's name or value. Text that spells an integer is kept as one, which takes less room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    Text(&'a [u8]),
    Integer(i64),
}

impl<'a> Item<'a> {
    #[inline]
    pub fn new(text: &'a [u8]) -> Self {
        parse_integer(text).map_or(Self::Text(text), Self::Integer)
    }

    /// Gives `take` the text that it was made from.
    #[inline]
    pub fn spell<T>(self, take: impl FnOnce(&[u8]) -> T) -> T {
        match self {
            Self::Text(text) => take(text),
            Self::Integer(integer) => take(itoa::Buffer::new().format(integer).as_bytes()),
        }
    }

    #[inline]
    fn head(self) -> u64 {
        match self {
            Self::Text(text) => (text.len() as u64) << 1,
            Self::Integer(integer) => {
                let zigzag = (integer << 1 ^ integer >> 63) as u64;
                zigzag.checked_mul(4).map_or(LONG_INTEGER, |shifted| shifted | SHORT_INTEGER)
            }
        }
    }

    /// The bytes that [`write`](Self::write) appends.
    #[inline]
    pub(super) fn size(self) -> usize {
        match (self, self.head()) {
            (Self::Text(text), head) => number_size(head) + text.len(),
            (Self::Integer(_), LONG_INTEGER) => 1 + size_of::<i64>(),
            (Self::Integer(_), head) => number_size(head),
        }
    }

    #[inline]
    pub(super) fn write(self, bytes: &mut Vec<u8>) {
        let head = self.head();
        write_number(bytes, head);
        match self {
            Self::Text(text) => bytes.extend_from_slice(text),
            Self::Integer(integer) if head == LONG_INTEGER => bytes.extend(integer.to_le_bytes()),
            Self::Integer(_) => {}
        }
    }
}

/// Items that were written one after another.
#[derive(Clone, Copy)]
pub struct Items<'a>(pub(super) &'a [u8]);

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    #[inline]
    fn next(&mut self) -> Option<Item<'a>> {
        let head = read_number(&mut self.0)?;
        if head & 1 == 0 {
            return self.0.split_off(..(head >> 1) as usize).map(Item::Text);
        }
        if head == LONG_INTEGER {
            let (&bytes, rest) = self.0.split_first_chunk()?;
            self.0 = rest;
            return Some(Item::Integer(i64::from_le_bytes(bytes)));
        }
        let zigzag = (head >> 2) as i64;
        Some(Item::Integer(zigzag >> 1 ^ -(zigzag & 1)))
    }
}

#[inline]
pub(super) fn number_size(number: u64) -> usize {
    (number | 1).ilog2() as usize / 7 + 1
}

#[inline]
pub(super) fn write_number(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

#[inline]
pub(super) fn read_number(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    let mut shift = 0;
    loop {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
        shift += 7;
    }
}
