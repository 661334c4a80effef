//! A name and its value in one allocation, or in none if they are short.

use tidewall_store::heap_size;

const MOST_INLINE: usize = 21;

#[derive(Clone)]
pub(super) enum Member {
    Inline {
        name_len: u8,
        len: u8,
        bytes: [u8; MOST_INLINE],
    },
    /// The name's length is little-endian, in the bytes that alignment would waste.
    Boxed {
        name_len: [u8; 7],
        bytes: Box<[u8]>,
    },
}

impl Member {
    #[inline]
    pub(super) fn new(name: &[u8], value: &[u8]) -> Self {
        let len = name.len() + value.len();
        if len > MOST_INLINE {
            let [name_len @ .., _] = (name.len() as u64).to_le_bytes();
            return Self::Boxed { name_len, bytes: [name, value].concat().into() };
        }
        let mut bytes = [0; MOST_INLINE];
        bytes[..name.len()].copy_from_slice(name);
        bytes[name.len()..len].copy_from_slice(value);
        Self::Inline { name_len: name.len() as u8, len: len as u8, bytes }
    }

    #[inline]
    pub(super) fn pair(&self) -> (&[u8], &[u8]) {
        match self {
            Self::Inline { name_len, len, bytes } => {
                bytes[..usize::from(*len)].split_at(usize::from(*name_len))
            }
            Self::Boxed { name_len, bytes } => {
                let mut widened = [0; 8];
                widened[..7].copy_from_slice(name_len);
                bytes.split_at(u64::from_le_bytes(widened) as usize)
            }
        }
    }

    #[inline]
    pub(super) fn set_value(&mut self, value: &[u8]) {
        let (name, old) = self.pair();
        let from = name.len();
        let to = name.len() + old.len();
        if old.len() != value.len() {
            *self = Self::new(name, value);
            return;
        }
        match self {
            Self::Inline { bytes, .. } => bytes[from..to].copy_from_slice(value),
            Self::Boxed { bytes, .. } => bytes[from..to].copy_from_slice(value),
        }
    }

    #[inline]
    pub(super) fn memory(&self) -> usize {
        match self {
            Self::Inline { .. } => 0,
            Self::Boxed { bytes, .. } => heap_size(bytes.len()),
        }
    }

    /// The heap that a name and value of `len` bytes together would take.
    #[inline]
    pub(super) fn memory_for(len: usize) -> usize {
        if len > MOST_INLINE { heap_size(len) } else { 0 }
    }
}
