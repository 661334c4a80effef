//! Hashes whose fields have deadlines, in Unix milliseconds.
//!
//! | Type | Layout | No deadline is |
//! |---|---|---|
//! | 22 in Valkey | count, then field, value, deadline 8 | -1 |
//! | 22 | count, then deadline as a length, field, value | 0 |
//! | 24 | earliest 8, then as 22, with each deadline counted from the millisecond before the earliest | 0 |
//! | 23 | a listpack of field, value, deadline | 0 |
//! | 25 | earliest 8, then as 23 | 0 |

use std::io::{self, Read, Write};

use crate::codes::Dialect;
use crate::codes::types::*;
use crate::compact::listpack;
use crate::error::{Error, Result, ensure};
use crate::input::Input;
use crate::writer::{Head, ValueWriter, Writer};

const BAD_DEADLINE: Error = Error::Damaged("a field's deadline is out of range");

pub(crate) fn read(
    input: &mut Input<impl Read>,
    code: u8,
    mut each: impl FnMut(&[u8], &[u8], Option<u64>) -> Result<()>,
) -> Result<()> {
    let earliest = if code >= TIMED_HASH_2 { u64::from_le_bytes(input.array()?) } else { 1 };
    if matches!(code, TIMED_HASH_LISTPACK_1 | TIMED_HASH_LISTPACK_2) {
        return read_listpack(&input.string()?, each);
    }
    let mut field = Vec::new();
    let mut value = Vec::new();
    input.repeat(|input| {
        let offset = if input.dialect == Dialect::Redis { input.length()?.checked_sub(1) } else { None };
        input.string_into(&mut field)?;
        input.string_into(&mut value)?;
        let deadline = match input.dialect {
            Dialect::Redis => offset.map(|offset| earliest.checked_add(offset).ok_or(BAD_DEADLINE)),
            Dialect::Valkey => match i64::from_le_bytes(input.array()?) {
                -1 => None,
                deadline => Some(deadline.try_into().map_err(|_| BAD_DEADLINE)),
            },
        };
        each(&field, &value, deadline.transpose()?)
    })
}

fn read_listpack(bytes: &[u8], mut each: impl FnMut(&[u8], &[u8], Option<u64>) -> Result<()>) -> Result<()> {
    let mut pair = [Vec::new(), Vec::new()];
    let mut filled = 0;
    listpack(bytes, &mut |item| {
        if let Some(part) = pair.get_mut(filled) {
            item.clone_into(part);
            filled += 1;
            return Ok(());
        }
        filled = 0;
        let deadline = str::from_utf8(item).ok().and_then(|digits| digits.parse::<u64>().ok());
        each(&pair[0], &pair[1], Some(deadline.ok_or(BAD_DEADLINE)?).filter(|&deadline| deadline > 0))
    })?;
    ensure(filled == 0, "the last field of a hash lacks its deadline")
}

impl<W: Write> ValueWriter<'_, W> {
    /// A hash in which some fields have deadlines, as Redis 7.4 and later read it.
    pub fn timed_hash<'f>(
        self,
        fields: impl Iterator<Item = ((&'f [u8], &'f [u8]), Option<u64>)> + Clone,
    ) -> io::Result<()> {
        let earliest = fields.clone().filter_map(|(_, deadline)| deadline).min().unwrap_or(0);
        let writer = self.head(Head::TimedHash { len: fields.clone().count(), earliest })?;
        for ((field, value), deadline) in fields {
            writer.timed_field(earliest, field, value, deadline)?;
        }
        Ok(())
    }
}

impl<W: Write> Writer<W> {
    /// An element of a hash whose head has this `earliest`.
    pub fn timed_field(
        &mut self,
        earliest: u64,
        field: &[u8],
        value: &[u8],
        deadline: Option<u64>,
    ) -> io::Result<()> {
        self.length(deadline.map_or(0, |deadline| (deadline - earliest).saturating_add(1)))?;
        self.field(field, value)
    }
}
