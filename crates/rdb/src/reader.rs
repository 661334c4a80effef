//! A snapshot file, a record at a time.

use std::io::Read;

use crate::codes::opcodes::*;
use crate::codes::{Dialect, ModuleId};
use crate::error::{Error, Result, ensure};
use crate::input::Input;
use crate::skip;
use crate::value::Value;

const FIRST_WITH_CHECKSUM: u32 = 5;

/// The checksum comes last, so nothing is known to be sound until [`Record::End`].
pub struct Reader<R> {
    input: Input<R>,
    version: u32,
    db: u64,
    /// For the next key.
    deadline: Option<i64>,
}

pub enum Record<'a, R> {
    /// The deadline is in Unix milliseconds.
    Key {
        db: u64,
        name: Vec<u8>,
        deadline: Option<i64>,
        value: Value<'a, R>,
    },
    /// A field that readers may ignore.
    Aux {
        name: Vec<u8>,
        value: Vec<u8>,
    },
    /// The code of a library of functions.
    Library(Vec<u8>),
    /// Something other than a key was passed over. This says what.
    Unsupported(String),
    End,
}

impl<R: Read> Reader<R> {
    /// Reads the header of a file of `len` bytes. `source` should be buffered.
    pub fn new(source: R, len: u64) -> Result<Self> {
        let mut input = Input::new(source, len);
        let header = input.array::<9>()?;
        let digits = header.strip_prefix(b"REDIS").or(header.strip_prefix(b"VALKEY"));
        let digits = digits.filter(|digits| digits.iter().all(u8::is_ascii_digit)).ok_or(Error::NotRdb)?;
        let version = digits.iter().fold(0, |version, digit| 10 * version + u32::from(digit - b'0'));
        input.dialect = Dialect::of_version(version).ok_or(Error::Version(version))?;
        Ok(Self { input, version, db: 0, deadline: None })
    }

    /// From now on a longer string is [`Error::TooLarge`].
    pub fn limit_strings(&mut self, longest: usize) {
        self.input.longest = longest;
    }

    /// The bytes that are left to read.
    pub fn remaining(&self) -> u64 {
        self.input.remaining
    }

    pub fn next_record(&mut self) -> Result<Record<'_, R>> {
        let input = &mut self.input;
        loop {
            match input.byte()? {
                SELECT => self.db = input.length()?,
                DEADLINE_MILLIS => self.deadline = Some(i64::from_le_bytes(input.array()?)),
                DEADLINE_SECONDS => {
                    self.deadline = Some(1000 * i64::from(i32::from_le_bytes(input.array()?)))
                }
                DATABASE_SIZES => input.skip_lengths(2)?,
                SLOT_SIZES => input.skip_lengths(3)?,
                IDLE => input.skip_lengths(1)?,
                FREQUENCY => input.skip(1)?,
                AUX => return Ok(Record::Aux { name: input.string()?, value: input.string()? }),
                FUNCTION_1 => return early_function(input).map(Record::Unsupported),
                FUNCTION_2 => return input.string().map(Record::Library),
                MODULE_AUX => return module_data(input).map(Record::Unsupported),
                KEY_METADATA_OR_SLOT_IMPORT => return metadata_or_import(input).map(Record::Unsupported),
                END => return finish(input, self.version).map(|()| Record::End),
                code => {
                    Value::<R>::check_type(code, input.dialect)?;
                    let name = input.string()?;
                    let deadline = self.deadline.take();
                    return Ok(Record::Key { db: self.db, name, deadline, value: Value::open(input, code)? });
                }
            }
        }
    }
}

fn finish(input: &mut Input<impl Read>, version: u32) -> Result<()> {
    let computed = input.checksum();
    // Zero is written under `rdbchecksum no`.
    if version >= FIRST_WITH_CHECKSUM && ![computed, 0].contains(&u64::from_le_bytes(input.array()?)) {
        return Err(Error::Checksum);
    }
    ensure(input.remaining == 0, "more follows its end")
}

/// A name, an engine, perhaps a description, and code.
fn early_function(input: &mut Input<impl Read>) -> Result<String> {
    let name = input.string()?;
    input.skip_strings(1)?;
    let has_description = input.length()? != 0;
    input.skip_strings(1 + usize::from(has_description))?;
    Ok(format!("the function library '{}' in an early format", name[..name.len().min(128)].escape_ascii()))
}

fn module_data(input: &mut Input<impl Read>) -> Result<String> {
    let id = ModuleId(input.length()?);
    skip::module_fields(input)?;
    Ok(format!("data of the module type '{id}'"))
}

fn metadata_or_import(input: &mut Input<impl Read>) -> Result<String> {
    if input.dialect == Dialect::Valkey {
        input.skip_strings(1)?;
        input.repeat(|slots| slots.skip_lengths(2))?;
        return Ok("an unfinished import of cluster slots".into());
    }
    input.repeat(|class| class.skip(4).and_then(|()| skip::module_fields(class)))?;
    Ok("a module's metadata on a key".into())
}
