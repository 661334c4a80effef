//! Redis's four layouts of small collections. Each is one string, walked here as a flat run of items.

use crate::error::{Error, Result, ensure};
use crate::listpack::{Element, Listpack};

pub(crate) type Each<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;
pub(crate) type Layout = fn(&[u8], Each) -> Result<()>;

pub(crate) const END: u8 = 0xff;
/// In a header, it says that there are too many items to count.
pub(crate) const UNCOUNTED: u64 = 0xffff;

/// What is left of a layout, and what to call its damage.
#[derive(Clone)]
pub(crate) struct Cursor<'a>(pub &'a [u8], pub &'static str);

impl<'a> Cursor<'a> {
    pub(crate) fn take(&mut self, len: u64) -> Result<&'a [u8]> {
        let len = usize::try_from(len).unwrap_or(usize::MAX);
        self.0.split_off(..len).ok_or(Error::Damaged(self.1))
    }

    pub(crate) fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    /// A little-endian number of one to eight bytes.
    pub(crate) fn unsigned(&mut self, width: u64) -> Result<u64> {
        Ok(self.take(width)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    pub(crate) fn signed(&mut self, width: u64) -> Result<i64> {
        Ok(sign_extended(self.unsigned(width)?, 8 * width))
    }

    pub(crate) fn check(&self, condition: bool) -> Result<()> {
        ensure(condition, self.1)
    }

    pub(crate) fn is_at_end(&self) -> bool {
        self.0 == [END]
    }
}

pub(crate) fn sign_extended(number: u64, bits: u64) -> i64 {
    (number << (64 - bits)) as i64 >> (64 - bits)
}

fn give_integer(number: i64, each: Each) -> Result<()> {
    each(itoa::Buffer::new().format(number).as_bytes())
}

/// `| width 4 | count 4 | integers, ascending |`
pub(crate) fn intset(bytes: &[u8], each: Each) -> Result<()> {
    let mut rest = Cursor(bytes, "an intset is malformed");
    let width = rest.unsigned(4)?;
    let count = rest.unsigned(4)?;
    rest.check(matches!(width, 2 | 4 | 8) && width * count == rest.0.len() as u64)?;
    let mut previous = None;
    (0..count).try_for_each(|_| {
        let number = rest.signed(width)?;
        rest.check(previous.replace(number) < Some(number))?;
        give_integer(number, each)
    })
}

/// `| count 1 | length, field, length, padding's length 1, value, padding | ... | END |`
pub(crate) fn zipmap(bytes: &[u8], each: Each) -> Result<()> {
    const LONG: u8 = 254;
    let length = |rest: &mut Cursor| match rest.byte()? {
        END => Err(Error::Damaged(rest.1)),
        LONG => rest.unsigned(4),
        short => Ok(short.into()),
    };
    let mut rest = Cursor(bytes, "a zipmap is malformed");
    let announced = rest.byte()?;
    let mut count = 0;
    while !rest.is_at_end() {
        let len = length(&mut rest)?;
        each(rest.take(len)?)?;
        let len = length(&mut rest)?;
        let padding = rest.byte()?;
        each(rest.take(len)?)?;
        rest.take(padding.into())?;
        count += 1;
    }
    rest.check(announced >= LONG || usize::from(announced) == count)
}

/// `| size 4 | last item's offset 4 | count 2 | previous item's size, encoding, data | ... | END |`
pub(crate) fn ziplist(bytes: &[u8], each: Each) -> Result<()> {
    let mut rest = Cursor(bytes, "a ziplist is malformed");
    let size = rest.unsigned(4)?;
    let tail = rest.unsigned(4)?;
    let announced = rest.unsigned(2)?;
    rest.check(size == bytes.len() as u64)?;
    let offset = |rest: &Cursor| size - rest.0.len() as u64;
    let mut count = 0;
    let mut last = offset(&rest);
    while !rest.is_at_end() {
        let start = offset(&rest);
        let previous_size = match rest.byte()? {
            END => return Err(Error::Damaged(rest.1)),
            254 => rest.unsigned(4)?,
            short => short.into(),
        };
        rest.check(previous_size == start - last)?;
        match rest.byte()? {
            first @ ..0xc0 => {
                let (high, more) = [(first, 0), (first & 0x3f, 1), (0, 4)][usize::from(first >> 6)];
                let len = rest.take(more)?.iter().fold(high.into(), |len, &byte| len << 8 | u64::from(byte));
                each(rest.take(len)?)
            }
            0xfe => give_integer(rest.signed(1)?, each),
            0xc0 => give_integer(rest.signed(2)?, each),
            0xf0 => give_integer(rest.signed(3)?, each),
            0xd0 => give_integer(rest.signed(4)?, each),
            0xe0 => give_integer(rest.signed(8)?, each),
            small @ 0xf1..=0xfd => give_integer((small - 0xf1).into(), each),
            _ => Err(Error::Damaged(rest.1)),
        }?;
        count += 1;
        last = start;
    }
    rest.check(tail == last && [count, UNCOUNTED].contains(&announced))
}

pub(crate) fn listpack(bytes: &[u8], each: Each) -> Result<()> {
    let mut listpack = Listpack::open(bytes)?;
    while let Some(element) = listpack.next_element()? {
        match element {
            Element::Text(text) => each(text)?,
            Element::Integer(number) => give_integer(number, each)?,
        }
    }
    Ok(())
}
