//! What RESTORE takes: `| type | value | version 2 | checksum 8 |`. FUNCTION RESTORE takes any number of libraries in
//! place of the value.

use crate::codes::{CRC, Dialect, opcodes};
use crate::error::{Error, Result, ensure};
use crate::input::Input;
use crate::value::Value;

/// A payload whose version is known and whose checksum is right.
pub struct Payload<'a>(Input<&'a [u8]>);

impl<'a> Payload<'a> {
    /// A string in it that expands to more than `longest` is [`Error::TooLarge`].
    pub fn new(bytes: &'a [u8], longest: usize) -> Result<Self> {
        let (summed, &checksum) = bytes.split_last_chunk().ok_or(Error::CutShort)?;
        let (body, &version) = summed.split_last_chunk().ok_or(Error::CutShort)?;
        if CRC.checksum(summed) != u64::from_le_bytes(checksum) {
            return Err(Error::Checksum);
        }
        let version = u16::from_le_bytes(version).into();
        let mut input = Input::new(body, body.len() as u64);
        input.dialect = Dialect::of_version(version).ok_or(Error::Version(version))?;
        input.longest = longest;
        Ok(Self(input))
    }

    /// The code of the next library, in a payload of FUNCTION DUMP.
    pub fn next_library(&mut self) -> Result<Option<Vec<u8>>> {
        if self.0.remaining == 0 {
            return Ok(None);
        }
        match self.0.byte()? {
            opcodes::FUNCTION_2 => self.0.string().map(Some),
            opcodes::FUNCTION_1 => Err(Error::EarlyLibrary),
            other => Err(Error::UnknownType(other)),
        }
    }

    /// Gives the value to `read`, which must take all of it.
    pub fn read<T, E: From<Error>>(
        mut self,
        read: impl FnOnce(Value<&'a [u8]>) -> Result<T, E>,
    ) -> Result<T, E> {
        let code = self.0.byte()?;
        let value = read(Value::open(&mut self.0, code)?)?;
        ensure(self.0.remaining == 0, "more follows its value")?;
        Ok(value)
    }
}
