//! Finding the end of the values that are not decoded.

use std::io::Read;

use crate::codes::fields;
use crate::codes::types::*;
use crate::error::{Error, Result};
use crate::input::Input;

const TIME: u64 = 8;
const STREAM_ID: u64 = 16;

pub(crate) fn module_fields(input: &mut Input<impl Read>) -> Result<()> {
    loop {
        match input.length()? {
            fields::END => return Ok(()),
            fields::SIGNED | fields::UNSIGNED => input.skip_lengths(1)?,
            fields::FLOAT => input.skip(4)?,
            fields::DOUBLE => input.skip(8)?,
            fields::STRING => input.skip_strings(1)?,
            _ => return Err(Error::Damaged("a module's data has an unknown field")),
        }
    }
}

pub(crate) fn stream(input: &mut Input<impl Read>, code: u8) -> Result<()> {
    input.repeat(|node| node.skip_strings(2))?;
    // Its length and last id; later also its first id, its last deleted id, and how many were ever added.
    input.skip_lengths(if code >= STREAM_2 { 8 } else { 3 })?;
    input.repeat(|group| consumer_group(group, code))?;
    if code >= STREAM_4 {
        // What it remembers of producers' messages: two settings, their ids, and two counters.
        input.skip_lengths(2)?;
        input.repeat(|producer| {
            producer.skip_strings(1)?;
            producer.repeat(|message| message.skip_strings(1).and_then(|()| message.skip_lengths(2)))
        })?;
        input.skip_lengths(2)?;
    }
    Ok(())
}

fn consumer_group(input: &mut Input<impl Read>, code: u8) -> Result<()> {
    input.skip_strings(1)?;
    input.skip_lengths(if code >= STREAM_2 { 3 } else { 2 })?;
    input.repeat(|pending| pending.skip(STREAM_ID + TIME).and_then(|()| pending.skip_lengths(1)))?;
    input.repeat(|consumer| {
        consumer.skip_strings(1)?;
        consumer.skip(if code >= STREAM_3 { 2 * TIME } else { TIME })?;
        consumer.repeat(|pending| pending.skip(STREAM_ID))
    })?;
    if code >= STREAM_5 {
        input.repeat(|released| released.skip(STREAM_ID))?;
    }
    Ok(())
}

pub(crate) fn array(input: &mut Input<impl Read>) -> Result<()> {
    let count = input.length()?;
    let has_cursor = input.length()? != 0;
    input.skip_lengths(has_cursor.into())?;
    (0..count).try_for_each(|_| {
        input.skip_lengths(1)?;
        match input.length()? {
            0 | 3 => input.skip_strings(1),
            1 | 2 => input.skip(8),
            _ => Err(Error::Damaged("an array has an element of an unknown kind")),
        }
    })
}
