//! Typed values, and the bytes that they are kept as.

use std::error::Error;
use std::fmt;
use std::ops::Deref;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::finite;
use crate::source::ValueRef;

/// A longer value is copied to the heap. Every answer is moved a few times, which a larger array would slow.
const SHORT_VALUE: usize = 112;

/// What a cache holds. Values are kept as bytes, so that the memory limit is exact and processes can share them.
///
/// Every serde type is kept as JSON, and [`Raw`] as it is. For another encoding, implement this on a type
/// that does not implement [`Serialize`].
pub trait CacheValue: Sized + Send + 'static {
    fn encode(&self) -> Result<Raw, Box<dyn Error + Send + Sync>>;

    fn decode(bytes: Raw) -> Result<Self, Box<dyn Error + Send + Sync>>;
}

impl<T: Serialize + DeserializeOwned + Send + 'static> CacheValue for T {
    fn encode(&self) -> Result<Raw, Box<dyn Error + Send + Sync>> {
        let json = serde_json::to_string(self)?;
        // NaN and the infinities are written as null, which an `Option` would read back as `None`.
        if json.contains("null") {
            finite::check(self)?;
        }
        Ok(json.into())
    }

    #[inline]
    fn decode(bytes: Raw) -> Result<Self, Box<dyn Error + Send + Sync>> {
        // Checking the whole text once is quicker than checking each string in it.
        Ok(serde_json::from_str(str::from_utf8(&bytes)?)?)
    }
}

impl CacheValue for Raw {
    fn encode(&self) -> Result<Raw, Box<dyn Error + Send + Sync>> {
        Ok(self.clone())
    }

    #[inline(always)]
    fn decode(bytes: Raw) -> Result<Self, Box<dyn Error + Send + Sync>> {
        Ok(bytes)
    }
}

/// A value's bytes, as they are stored. It holds no lock, and derefs to `[u8]`.
///
/// A hit copies a value of up to 112 bytes without allocating, and shares one above 16 KiB without copying.
#[derive(Clone)]
pub struct Raw(Storage);

/// In whole words: a move that straddles what was just written must wait for it.
#[derive(Clone)]
#[repr(u64)]
enum Storage {
    Inline { len: usize, bytes: [u8; SHORT_VALUE] },
    Heap(Bytes),
}

impl Raw {
    #[inline(always)]
    pub(super) fn of(value: ValueRef) -> Self {
        let entry = match value {
            ValueRef::Stored(entry) => entry,
            ValueRef::Empty(bytes) => return bytes[..].into(),
        };
        let contents = entry.contents().unwrap_or_default();
        match entry.shared_text() {
            Some(shared) => shared.into(),
            None => contents.with(|bytes| bytes.into()),
        }
    }
}

impl Deref for Raw {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Storage::Inline { len, bytes } => &bytes[..*len],
            Storage::Heap(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Raw {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<&[u8]> for Raw {
    #[inline(always)]
    fn from(value: &[u8]) -> Self {
        if value.len() > SHORT_VALUE {
            return Bytes::copy_from_slice(value).into();
        }
        let mut bytes = [0; SHORT_VALUE];
        bytes[..value.len()].copy_from_slice(value);
        Self(Storage::Inline { len: value.len(), bytes })
    }
}

impl From<&str> for Raw {
    fn from(value: &str) -> Self {
        value.as_bytes().into()
    }
}

impl From<Bytes> for Raw {
    #[inline(always)]
    fn from(value: Bytes) -> Self {
        Self(Storage::Heap(value))
    }
}

impl From<Vec<u8>> for Raw {
    fn from(value: Vec<u8>) -> Self {
        Bytes::from(value).into()
    }
}

impl From<String> for Raw {
    fn from(value: String) -> Self {
        Bytes::from(value).into()
    }
}

impl From<Raw> for Bytes {
    fn from(value: Raw) -> Self {
        match value.0 {
            Storage::Inline { .. } => Self::copy_from_slice(&value),
            Storage::Heap(bytes) => bytes,
        }
    }
}

impl PartialEq for Raw {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Raw {}

impl fmt::Debug for Raw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.escape_ascii())
    }
}
