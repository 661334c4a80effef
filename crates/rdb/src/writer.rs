//! Writing version 9, in plain encodings only.

use std::io::{Result, Write};

use crc::{Digest, Table};

use crate::codes::{CRC, ModuleId, WRITTEN_VERSION, fields, opcodes, types};

/// Encodes a file's records, or a payload's value. Put a [`Checksummed`] beneath it.
pub struct Writer<W> {
    out: W,
    db: Option<u64>,
}

/// A value that is about to be written. A collection's `len` must be the number of its elements.
#[must_use = "a key needs its value"]
pub struct ValueWriter<'a, W> {
    writer: &'a mut Writer<W>,
    name: Option<&'a [u8]>,
}

impl<W: Write> Writer<W> {
    /// Begins a file.
    pub fn file(mut out: W) -> Result<Self> {
        write!(out, "REDIS{WRITTEN_VERSION:04}")?;
        Ok(Self { out, db: None })
    }

    pub fn get_mut(&mut self) -> &mut W {
        &mut self.out
    }

    /// A field that Redis and Valkey ignore unless they know its name. Its value is all of `parts`.
    pub fn aux(&mut self, name: &str, parts: &[&[u8]]) -> Result<()> {
        self.out.write_all(&[opcodes::AUX])?;
        self.string(name.as_bytes())?;
        self.length(parts.iter().map(|part| part.len() as u64).sum())?;
        parts.iter().try_for_each(|part| self.out.write_all(part))
    }

    /// Keys may come in any order. The deadline is in Unix milliseconds.
    pub fn key<'a>(
        &'a mut self,
        db: u64,
        name: &'a [u8],
        deadline: Option<u64>,
    ) -> Result<ValueWriter<'a, W>> {
        if self.db.replace(db) != Some(db) {
            self.out.write_all(&[opcodes::SELECT])?;
            self.length(db)?;
        }
        if let Some(deadline) = deadline {
            self.out.write_all(&[opcodes::DEADLINE_MILLIS])?;
            self.out.write_all(&deadline.min(i64::MAX as u64).to_le_bytes())?;
        }
        Ok(ValueWriter { writer: self, name: Some(name) })
    }

    /// Ends a file, but for its checksum.
    pub fn end(&mut self) -> Result<()> {
        self.out.write_all(&[opcodes::END])
    }

    fn length(&mut self, len: u64) -> Result<()> {
        let [a, b, c, d, e, f, g, h] = len.to_be_bytes();
        match len {
            ..0x40 => self.out.write_all(&[h]),
            0x40..0x4000 => self.out.write_all(&[0x40 | g, h]),
            0x4000..=0xffff_ffff => self.out.write_all(&[0x80, e, f, g, h]),
            _ => self.out.write_all(&[0x81, a, b, c, d, e, f, g, h]),
        }
    }

    fn string(&mut self, text: &[u8]) -> Result<()> {
        self.length(text.len() as u64)?;
        self.out.write_all(text)
    }
}

/// Writes what DUMP gives: the value that `write` chooses, a version and a checksum.
pub fn write_payload<W: Write>(
    out: W,
    write: impl FnOnce(ValueWriter<Checksummed<W>>) -> Result<()>,
) -> Result<W> {
    let mut writer = Writer { out: Checksummed::new(out), db: None };
    write(ValueWriter { writer: &mut writer, name: None })?;
    writer.out.write_all(&WRITTEN_VERSION.to_le_bytes())?;
    writer.out.write_checksum()?;
    Ok(writer.out.out)
}

impl<'a, W: Write> ValueWriter<'a, W> {
    pub fn text(self, text: &[u8]) -> Result<()> {
        self.begin(types::STRING)?.string(text)
    }

    pub fn list(self, len: usize, items: impl Iterator<Item: AsRef<[u8]>>) -> Result<()> {
        self.collection(types::LIST, len, items, |writer, item| writer.string(item.as_ref()))
    }

    pub fn set(self, len: usize, members: impl Iterator<Item: AsRef<[u8]>>) -> Result<()> {
        self.collection(types::SET, len, members, |writer, member| writer.string(member.as_ref()))
    }

    pub fn hash(
        self,
        len: usize,
        pairs: impl Iterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
    ) -> Result<()> {
        self.collection(types::HASH, len, pairs, |writer, (field, value)| {
            writer.string(field.as_ref())?;
            writer.string(value.as_ref())
        })
    }

    pub fn sorted_set(
        self,
        len: usize,
        members: impl Iterator<Item = (impl AsRef<[u8]>, f64)>,
    ) -> Result<()> {
        self.collection(types::SORTED_SET, len, members, |writer, (member, score)| {
            writer.string(member.as_ref())?;
            writer.out.write_all(&score.to_le_bytes())
        })
    }

    /// A module's value, made of strings.
    pub fn module(self, id: ModuleId, strings: impl Iterator<Item: AsRef<[u8]>>) -> Result<()> {
        let writer = self.begin(types::MODULE)?;
        writer.length(id.0)?;
        for text in strings {
            writer.length(fields::STRING)?;
            writer.string(text.as_ref())?;
        }
        writer.length(fields::END)
    }

    fn collection<T>(
        self,
        code: u8,
        len: usize,
        mut elements: impl Iterator<Item = T>,
        write: impl Fn(&mut Writer<W>, T) -> Result<()>,
    ) -> Result<()> {
        let writer = self.begin(code)?;
        writer.length(len as u64)?;
        let written = elements.try_fold(0, |count, element| write(writer, element).map(|()| count + 1))?;
        if written == len { Ok(()) } else { Err(std::io::Error::other("a collection misstates its length")) }
    }

    fn begin(self, code: u8) -> Result<&'a mut Writer<W>> {
        self.writer.out.write_all(&[code])?;
        self.name.map_or(Ok(()), |name| self.writer.string(name))?;
        Ok(self.writer)
    }
}

/// Sums what passes through it.
pub struct Checksummed<W> {
    out: W,
    digest: Digest<'static, u64, Table<16>>,
}

impl<W: Write> Checksummed<W> {
    pub fn new(out: W) -> Self {
        Self { out, digest: CRC.digest() }
    }

    /// Appends the checksum of all that was written, which ends a file or a payload.
    pub fn write_checksum(&mut self) -> Result<()> {
        self.out.write_all(&self.digest.clone().finalize().to_le_bytes())
    }
}

impl<W: Write> Write for Checksummed<W> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let written = self.out.write(bytes)?;
        self.digest.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> Result<()> {
        self.out.flush()
    }
}
