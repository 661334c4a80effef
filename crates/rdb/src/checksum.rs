//! The checksum that ends a file or a payload.

use std::io::{Result, Seek, SeekFrom, Write};

use crc::{Digest, Table};

use crate::codes::{CRC, LOWEST_VERSION, header};

/// Sums what passes through it.
pub struct Checksummed<W> {
    out: W,
    digest: Digest<'static, u64, Table<16>>,
}

impl<W: Write> Checksummed<W> {
    pub fn new(out: W) -> Self {
        Self { out, digest: CRC.digest() }
    }

    /// Appends the checksum of all that was written, which ends a payload.
    pub fn write_checksum(&mut self) -> Result<()> {
        self.out.write_all(&self.digest.clone().finalize().to_le_bytes())
    }

    pub(crate) fn into_inner(self) -> W {
        self.out
    }
}

impl<W: Write + Seek> Checksummed<W> {
    /// Ends a file. Its `version` is known only now, so this also rewrites the header.
    pub fn end_file(&mut self, version: u16) -> Result<()> {
        let written = header(LOWEST_VERSION);
        let wanted = header(version);
        let body_len = self.out.stream_position()? - written.len() as u64;
        // This CRC is linear, so the headers' difference can be carried to the end without reading the body.
        let difference = after_zeros(CRC.checksum(&written) ^ CRC.checksum(&wanted), body_len);
        self.out.write_all(&(self.digest.clone().finalize() ^ difference).to_le_bytes())?;
        self.out.seek(SeekFrom::Start(0))?;
        self.out.write_all(&wanted)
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

/// What `checksum` becomes after `count` bytes of zeros. Each byte multiplies it by x to the 8th.
fn after_zeros(mut checksum: u64, mut count: u64) -> u64 {
    let mut factor = 1 << (63 - 8);
    while count > 0 {
        if count % 2 == 1 {
            checksum = multiply(checksum, factor);
        }
        factor = multiply(factor, factor);
        count /= 2;
    }
    checksum
}

/// The product of two polynomials, modulo the CRC's. The top bit is the constant term.
fn multiply(left: u64, mut right: u64) -> u64 {
    let modulus = CRC.algorithm.poly.reverse_bits();
    let mut product = 0;
    for bit in (0..64).rev() {
        product ^= right * ((left >> bit) & 1);
        right = (right >> 1) ^ (modulus * (right & 1));
    }
    product
}
