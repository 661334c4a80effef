//! Finding the end of the values that are not decoded.

use std::io::Read;

use crate::codes::fields;
use crate::error::{Error, Result};
use crate::input::Input;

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
