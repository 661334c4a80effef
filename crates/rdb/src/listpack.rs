//! Redis's present layout of small collections, which also holds the nodes of streams.
//!
//! `| size 4 | count 2 | encoding, data, their size in 7-bit groups | ... | END |`

use std::io;

use crate::compact::{Cursor, END, UNCOUNTED, sign_extended};
use crate::error::{Error, Result};

const HEADER: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element<'a> {
    Text(&'a [u8]),
    Integer(i64),
}

/// A walk over a listpack, which checks each element that it passes.
#[derive(Clone)]
pub(crate) struct Listpack<'a> {
    rest: Cursor<'a>,
    announced: u64,
    count: u64,
}

impl<'a> Listpack<'a> {
    pub(crate) fn open(bytes: &'a [u8]) -> Result<Self> {
        let mut rest = Cursor(bytes, "a listpack is malformed");
        let size = rest.unsigned(4)?;
        let announced = rest.unsigned(2)?;
        rest.check(size == bytes.len() as u64)?;
        Ok(Self { rest, announced, count: 0 })
    }

    pub(crate) fn next_element(&mut self) -> Result<Option<Element<'a>>> {
        let rest = &mut self.rest;
        if rest.is_at_end() {
            return rest.check([self.count, UNCOUNTED].contains(&self.announced)).map(|()| None);
        }
        let before = rest.0.len();
        let element = match u64::from(rest.byte()?) {
            small @ ..0x80 => Element::Integer(small as i64),
            first @ 0x80..0xc0 => Element::Text(rest.take(first & 0x3f)?),
            first @ 0xc0..0xe0 => Element::Integer(sign_extended(first << 8 | rest.unsigned(1)?, 13)),
            first @ 0xe0..=0xf0 => {
                let len =
                    if first == 0xf0 { rest.unsigned(4)? } else { (first & 0xf) << 8 | rest.unsigned(1)? };
                Element::Text(rest.take(len)?)
            }
            first @ 0xf1..=0xf4 => Element::Integer(rest.signed([2, 3, 4, 8][first as usize - 0xf1])?),
            _ => return Err(Error::Damaged(rest.1)),
        };
        // The first group has its top bit clear and the others have it set. It may be a leading zero.
        let size = (before - rest.0.len()) as u64;
        let mut echoed = rest.unsigned(1)?;
        for _ in 0..4 {
            if echoed < size {
                echoed = echoed << 7 | rest.unsigned(1)? ^ 0x80;
            }
        }
        rest.check(echoed == size)?;
        self.count += 1;
        Ok(Some(element))
    }
}

/// Builds one listpack after another in the same buffer.
#[derive(Default)]
pub(crate) struct ListpackBuilder {
    bytes: Vec<u8>,
    count: u64,
}

impl ListpackBuilder {
    pub(crate) fn begin(&mut self) {
        self.bytes.clear();
        self.bytes.resize(HEADER, 0);
        self.count = 0;
    }

    pub(crate) fn push(&mut self, element: Element) {
        let bytes = &mut self.bytes;
        let start = bytes.len();
        match element {
            Element::Integer(small @ 0..0x80) => bytes.push(small as u8),
            Element::Integer(number @ -0x1000..0x1000) => {
                bytes.extend((0xc000 | number as u16 & 0x1fff).to_be_bytes());
            }
            Element::Integer(number) => {
                let fits = |&(_, width): &(u8, u64)| sign_extended(number as u64, 8 * width) == number;
                let (code, width) =
                    [(0xf1, 2), (0xf2, 3), (0xf3, 4)].into_iter().find(fits).unwrap_or((0xf4, 8));
                bytes.push(code);
                bytes.extend(&number.to_le_bytes()[..width as usize]);
            }
            Element::Text(text) => {
                match text.len() {
                    len @ ..0x40 => bytes.push(0x80 | len as u8),
                    len @ ..0x1000 => bytes.extend((0xe000 | len as u16).to_be_bytes()),
                    len => bytes.extend([0xf0].into_iter().chain((len as u32).to_le_bytes())),
                }
                bytes.extend_from_slice(text);
            }
        }
        // Redis 7.4 expects a group more where the size fills its last one, and no layout suits both it and later releases.
        let size = bytes.len() - start;
        let groups = size.ilog2() as usize / 7 + 1;
        let group =
            |index: usize| (size >> (7 * index)) as u8 & 0x7f | if index + 1 < groups { 0x80 } else { 0 };
        bytes.extend((0..groups).rev().map(group));
        self.count += 1;
    }

    pub(crate) fn finish(&mut self) -> io::Result<&[u8]> {
        self.bytes.push(END);
        let size =
            u32::try_from(self.bytes.len()).map_err(|_| io::Error::other("a listpack would pass 4 GiB"))?;
        self.bytes[..4].copy_from_slice(&size.to_le_bytes());
        self.bytes[4..HEADER].copy_from_slice(&(self.count.min(UNCOUNTED) as u16).to_le_bytes());
        Ok(&self.bytes)
    }
}
