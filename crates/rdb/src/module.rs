//! A module's value, as the typed fields that the module wrote it in.

use std::io::{self, Read, Write};

use crate::codes::{ModuleId, fields, types};
use crate::error::{Result, ensure};
use crate::input::Input;
use crate::writer::{ValueWriter, Writer};

#[must_use = "the value must be read to its end"]
pub struct ModuleReader<'a, R>(pub(crate) &'a mut Input<R>);

impl<R: Read> ModuleReader<'_, R> {
    pub fn unsigned(&mut self) -> Result<u64> {
        self.expect(fields::UNSIGNED)?;
        self.0.length()
    }

    pub fn double(&mut self) -> Result<f64> {
        self.expect(fields::DOUBLE)?;
        self.0.array().map(f64::from_le_bytes)
    }

    pub fn text(&mut self) -> Result<Vec<u8>> {
        self.expect(fields::STRING)?;
        self.0.string()
    }

    pub fn end(mut self) -> Result<()> {
        self.expect(fields::END)
    }

    fn expect(&mut self, field: u64) -> Result<()> {
        ensure(self.0.length()? == field, "a module's value has an unexpected field")
    }
}

#[must_use = "the value must be ended"]
pub struct ModuleWriter<'a, W>(&'a mut Writer<W>);

impl<'a, W: Write> ValueWriter<'a, W> {
    pub fn module_fields(self, id: ModuleId) -> io::Result<ModuleWriter<'a, W>> {
        let writer = self.begin(types::MODULE)?;
        writer.length(id.0)?;
        Ok(ModuleWriter(writer))
    }

    /// A module's value that is made of strings alone.
    pub fn module(self, id: ModuleId, strings: impl Iterator<Item: AsRef<[u8]>>) -> io::Result<()> {
        let mut fields = self.module_fields(id)?;
        for text in strings {
            fields.text(text.as_ref())?;
        }
        fields.end()
    }
}

impl<W: Write> ModuleWriter<'_, W> {
    pub fn unsigned(&mut self, number: u64) -> io::Result<()> {
        self.0.length(fields::UNSIGNED)?;
        self.0.length(number)
    }

    pub fn double(&mut self, number: f64) -> io::Result<()> {
        self.0.length(fields::DOUBLE)?;
        self.0.out.write_all(&number.to_le_bytes())
    }

    pub fn text(&mut self, text: &[u8]) -> io::Result<()> {
        self.0.length(fields::STRING)?;
        self.0.string(text)
    }

    pub fn end(self) -> io::Result<()> {
        self.0.length(fields::END)
    }
}
