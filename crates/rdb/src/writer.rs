//! Writing the lowest version that holds the data, uncompressed.

use std::io::{Result, Write};

use crate::checksum::Checksummed;
use crate::codes::{LOWEST_VERSION, first_version, header, opcodes, types};

/// Encodes a file's records, or a payload's value. Put a [`Checksummed`] beneath it.
pub struct Writer<W> {
    pub(crate) out: W,
    db: Option<u64>,
    version: u16,
}

/// A value that is about to be written. A collection's `len` must be the number of its elements.
#[must_use = "a key needs its value"]
pub struct ValueWriter<'a, W> {
    writer: &'a mut Writer<W>,
    name: Option<&'a [u8]>,
}

/// What comes before a value's elements, with their number.
#[derive(Clone, Copy)]
pub enum Head {
    /// Its elements are bare bytes.
    Text(usize),
    List(usize),
    Set(usize),
    Hash(usize),
    /// Some of its fields have deadlines, as Redis 7.4 and later read them.
    TimedHash {
        len: usize,
        earliest: u64,
    },
    SortedSet(usize),
}

impl<W: Write> Writer<W> {
    /// Begins a file.
    pub fn file(mut out: W) -> Result<Self> {
        out.write_all(&header(LOWEST_VERSION))?;
        Ok(Self::fragment(out))
    }

    /// Begins bytes that will be [copied into](Self::take_fragment) a file.
    pub fn fragment(out: W) -> Self {
        Self { out, db: None, version: LOWEST_VERSION }
    }

    /// Gives the output, for the records of a fragment that has this version.
    pub fn take_fragment(&mut self, version: u16) -> &mut W {
        self.db = None;
        self.version = self.version.max(version);
        &mut self.out
    }

    /// The lowest version that has all that was written so far. A file's goes to [`Checksummed::end_file`].
    pub fn version(&self) -> u16 {
        self.version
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

    /// The source code of a library of functions.
    pub fn library(&mut self, code: &[u8]) -> Result<()> {
        self.code(opcodes::FUNCTION_2)?;
        self.string(code)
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

    /// Begins a value or a record, and raises the version to one that has it.
    fn code(&mut self, code: u8) -> Result<()> {
        self.version = self.version.max(first_version(code));
        self.out.write_all(&[code])
    }

    pub(crate) fn length(&mut self, len: u64) -> Result<()> {
        let [a, b, c, d, e, f, g, h] = len.to_be_bytes();
        match len {
            ..0x40 => self.out.write_all(&[h]),
            0x40..0x4000 => self.out.write_all(&[0x40 | g, h]),
            0x4000..=0xffff_ffff => self.out.write_all(&[0x80, e, f, g, h]),
            _ => self.out.write_all(&[0x81, a, b, c, d, e, f, g, h]),
        }
    }

    /// Also an element of a list or a set.
    pub fn string(&mut self, text: &[u8]) -> Result<()> {
        self.length(text.len() as u64)?;
        self.out.write_all(text)
    }

    /// An element of a hash.
    pub fn field(&mut self, field: &[u8], value: &[u8]) -> Result<()> {
        self.string(field)?;
        self.string(value)
    }

    /// An element of a sorted set.
    pub fn scored(&mut self, member: &[u8], score: f64) -> Result<()> {
        self.string(member)?;
        self.out.write_all(&score.to_le_bytes())
    }
}

/// Writes what DUMP gives: the value that `write` chooses, a version and a checksum.
pub fn write_payload<W: Write>(
    out: W,
    write: impl FnOnce(ValueWriter<Checksummed<W>>) -> Result<()>,
) -> Result<W> {
    let mut writer = Writer::payload(out);
    write(ValueWriter { writer: &mut writer, name: None })?;
    writer.end_payload()
}

impl<W: Write> Writer<Checksummed<W>> {
    /// Begins a payload, such as FUNCTION DUMP's.
    pub fn payload(out: W) -> Self {
        Self::fragment(Checksummed::new(out))
    }

    pub fn end_payload(mut self) -> Result<W> {
        self.out.write_all(&self.version.to_le_bytes())?;
        self.out.write_checksum()?;
        Ok(self.out.into_inner())
    }
}

impl<'a, W: Write> ValueWriter<'a, W> {
    pub fn text(self, text: &[u8]) -> Result<()> {
        self.head(Head::Text(text.len()))?.out.write_all(text)
    }

    pub fn list(self, len: usize, items: impl Iterator<Item: AsRef<[u8]>>) -> Result<()> {
        self.collection(Head::List, len, items, |writer, item| writer.string(item.as_ref()))
    }

    pub fn set(self, len: usize, members: impl Iterator<Item: AsRef<[u8]>>) -> Result<()> {
        self.collection(Head::Set, len, members, |writer, member| writer.string(member.as_ref()))
    }

    pub fn hash(
        self,
        len: usize,
        pairs: impl Iterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
    ) -> Result<()> {
        self.collection(Head::Hash, len, pairs, |writer, (field, value)| {
            writer.field(field.as_ref(), value.as_ref())
        })
    }

    pub fn sorted_set(
        self,
        len: usize,
        members: impl Iterator<Item = (impl AsRef<[u8]>, f64)>,
    ) -> Result<()> {
        self.collection(Head::SortedSet, len, members, |writer, (member, score)| {
            writer.scored(member.as_ref(), score)
        })
    }

    /// Gives the writer, for the elements.
    pub fn head(self, head: Head) -> Result<&'a mut Writer<W>> {
        let (code, len) = match head {
            Head::Text(len) => (types::STRING, len),
            Head::List(len) => (types::LIST, len),
            Head::Set(len) => (types::SET, len),
            Head::Hash(len) => (types::HASH, len),
            Head::TimedHash { len, .. } => (types::TIMED_HASH_2, len),
            Head::SortedSet(len) => (types::SORTED_SET, len),
        };
        let writer = self.begin(code)?;
        if let Head::TimedHash { earliest, .. } = head {
            writer.out.write_all(&earliest.to_le_bytes())?;
        }
        writer.length(len as u64)?;
        Ok(writer)
    }

    fn collection<T>(
        self,
        head: fn(usize) -> Head,
        len: usize,
        mut elements: impl Iterator<Item = T>,
        write: impl Fn(&mut Writer<W>, T) -> Result<()>,
    ) -> Result<()> {
        let writer = self.head(head(len))?;
        let written = elements.try_fold(0, |count, element| write(writer, element).map(|()| count + 1))?;
        if written == len { Ok(()) } else { Err(std::io::Error::other("a collection misstates its length")) }
    }

    pub(crate) fn begin(self, code: u8) -> Result<&'a mut Writer<W>> {
        self.writer.code(code)?;
        self.name.map_or(Ok(()), |name| self.writer.string(name))?;
        Ok(self.writer)
    }
}
