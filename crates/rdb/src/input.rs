//! Lengths and strings. Nothing is allocated for a length that the rest of the input is too short for.

use std::io::{self, Read};

use crc::{Digest, Table};

use crate::codes::{CRC, Dialect};
use crate::error::{Error, Result, ensure};

/// Three bytes of LZF stand for at most 264.
const MOST_EXPANSION: u64 = 88;
/// The LZF library counts in 32 signed bits.
const LONGEST_EXPANDED: u64 = i32::MAX as u64;

pub(crate) struct Input<R> {
    source: R,
    pub remaining: u64,
    /// The most that one string may take.
    pub longest: usize,
    pub dialect: Dialect,
    digest: Digest<'static, u64, Table<16>>,
}

enum Prefix {
    Length(u64),
    Integer(i32),
    Compressed,
}

impl<R: Read> Input<R> {
    pub(crate) fn new(source: R, len: u64) -> Self {
        Self { source, remaining: len, longest: usize::MAX, dialect: Dialect::Redis, digest: CRC.digest() }
    }

    /// Of all that has been read.
    pub(crate) fn checksum(&self) -> u64 {
        self.digest.clone().finalize()
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    pub(crate) fn byte(&mut self) -> Result<u8> {
        Ok(self.array::<1>()?[0])
    }

    pub(crate) fn length(&mut self) -> Result<u64> {
        match self.prefix()? {
            Prefix::Length(len) => Ok(len),
            _ => Err(Error::Damaged("a string stands where a length should")),
        }
    }

    /// Reads a count, and calls `each` that many times. Each call must read something.
    pub(crate) fn repeat(&mut self, mut each: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let count = self.length()?;
        self.check_remaining(count)?;
        (0..count).try_for_each(|_| each(self))
    }

    /// Reads a string in any encoding, in place of what `text` held.
    pub(crate) fn string_into(&mut self, text: &mut Vec<u8>) -> Result<()> {
        match self.prefix()? {
            Prefix::Length(len) => self.bytes_into(len, text),
            Prefix::Integer(number) => {
                text.clear();
                text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
                Ok(())
            }
            Prefix::Compressed => {
                let stored = self.length()?;
                let len = self.length()?;
                self.bytes_into(stored, text)?;
                ensure(
                    len <= LONGEST_EXPANDED.min(stored * MOST_EXPANSION),
                    "a compressed string is too long",
                )?;
                let expanded = lzf::decompress(text, self.afford(len)?).ok();
                let expanded = expanded.filter(|expanded| expanded.len() as u64 == len);
                *text = expanded.ok_or(Error::Damaged("a compressed string does not expand"))?;
                Ok(())
            }
        }
    }

    pub(crate) fn string(&mut self) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        self.string_into(&mut text)?;
        Ok(text)
    }

    pub(crate) fn bytes_into(&mut self, len: u64, bytes: &mut Vec<u8>) -> Result<()> {
        self.check_remaining(len)?;
        let len = self.afford(len)?;
        bytes.clear();
        bytes.try_reserve_exact(len).map_err(|_| Error::TooLarge)?;
        bytes.resize(len, 0);
        self.fill(bytes)
    }

    pub(crate) fn skip(&mut self, len: u64) -> Result<()> {
        self.check_remaining(len)?;
        let mut discarded = [0; 1024];
        for offset in (0..len).step_by(discarded.len()) {
            self.fill(&mut discarded[..(len - offset).min(1024) as usize])?;
        }
        Ok(())
    }

    pub(crate) fn skip_lengths(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| self.length().map(drop))
    }

    pub(crate) fn skip_strings(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| match self.prefix()? {
            Prefix::Length(len) => self.skip(len),
            Prefix::Integer(_) => Ok(()),
            Prefix::Compressed => {
                let stored = self.length()?;
                self.skip_lengths(1)?;
                self.skip(stored)
            }
        })
    }

    fn prefix(&mut self) -> Result<Prefix> {
        Ok(match self.byte()? {
            first @ ..0x40 => Prefix::Length(first.into()),
            first @ 0x40..0x80 => Prefix::Length(u16::from_be_bytes([first & 0x3f, self.byte()?]).into()),
            0x80 => Prefix::Length(u32::from_be_bytes(self.array()?).into()),
            0x81 => Prefix::Length(u64::from_be_bytes(self.array()?)),
            0xc0 => Prefix::Integer(i8::from_le_bytes(self.array()?).into()),
            0xc1 => Prefix::Integer(i16::from_le_bytes(self.array()?).into()),
            0xc2 => Prefix::Integer(i32::from_le_bytes(self.array()?)),
            0xc3 => Prefix::Compressed,
            _ => return Err(Error::Damaged("a length has an unknown encoding")),
        })
    }

    fn afford(&self, len: u64) -> Result<usize> {
        usize::try_from(len).ok().filter(|&len| len <= self.longest).ok_or(Error::TooLarge)
    }

    fn check_remaining(&self, len: u64) -> Result<()> {
        if len <= self.remaining { Ok(()) } else { Err(Error::CutShort) }
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.check_remaining(bytes.len() as u64)?;
        self.source.read_exact(bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => Error::CutShort,
            _ => error.into(),
        })?;
        self.remaining -= bytes.len() as u64;
        self.digest.update(bytes);
        Ok(())
    }
}
