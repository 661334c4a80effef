//! A value's bytes, which may be [coded](crate::Compactor). The coded form never leaves this type.

use std::borrow::Cow;
use std::cell::Cell;

use crate::compact::{Dictionary, decoded_len};

thread_local! {
    static DECODED: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A text or a packed collection, not yet read.
#[derive(Clone, Copy, Default)]
pub struct Contents<'a> {
    stored: &'a [u8],
    /// Present if `stored` is coded.
    dictionary: Option<&'a Dictionary>,
}

impl<'a> Contents<'a> {
    #[inline(always)]
    pub(crate) fn new(stored: &'a [u8], dictionary: Option<&'a Dictionary>) -> Self {
        Self { stored, dictionary }
    }

    /// The length of the value itself. It decodes nothing.
    #[inline(always)]
    pub fn len(self) -> usize {
        if self.dictionary.is_some() { decoded_len(self.stored) } else { self.stored.len() }
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The value, if it is stored as it is.
    #[inline(always)]
    pub fn plain(self) -> Option<&'a [u8]> {
        self.dictionary.is_none().then_some(self.stored)
    }

    /// The value. It allocates if that is coded.
    #[inline(always)]
    pub fn read(self) -> Cow<'a, [u8]> {
        self.plain().map_or_else(|| Cow::Owned(self.to_vec()), Cow::Borrowed)
    }

    /// Lends the value to `take`, without allocating.
    #[inline(always)]
    pub fn with<T>(self, take: impl FnOnce(&[u8]) -> T) -> T {
        let Some(dictionary) = self.dictionary else { return take(self.stored) };
        let mut buffer = DECODED.take();
        buffer.clear();
        dictionary.decode(self.stored, &mut buffer);
        let taken = take(&buffer);
        DECODED.set(buffer);
        taken
    }

    #[inline(always)]
    pub fn append_to(self, buffer: &mut Vec<u8>) {
        match self.dictionary {
            Some(dictionary) => dictionary.decode(self.stored, buffer),
            None => buffer.extend_from_slice(self.stored),
        }
    }

    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.append_to(&mut bytes);
        bytes
    }
}
