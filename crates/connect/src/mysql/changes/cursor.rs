//! Reads the binlog's numbers off the front of a slice. Running out of bytes gives `None`.

pub(super) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn number(&mut self, len: usize) -> Option<u64> {
        self.take(len).map(little_endian)
    }

    /// A length-encoded integer.
    pub fn packed(&mut self) -> Option<usize> {
        let number = match self.byte()? {
            252 => self.number(2)?,
            253 => self.number(3)?,
            254 => self.number(8)?,
            small => small.into(),
        };
        number.try_into().ok()
    }

    /// Bytes that follow their own length, which takes `prefix` bytes.
    pub fn prefixed(&mut self, prefix: usize) -> Option<&'a [u8]> {
        let len = self.number(prefix)?;
        self.take(len.try_into().ok()?)
    }
}

pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

pub(super) fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
