//! Values that live on the heap: text too long to pack, and every other type.

use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;

use crate::bloom::{Filter, Places};
use crate::budget::{Budget, Charge, Purpose, heap_size};
use crate::collection::{Kind, Large};
use crate::contents::Contents;
use crate::pieces::{Numbered, Piece, PieceRecorder, Unrecorded};

/// From this size a collection, which may be thousands of allocations, is freed in the background.
const SLOW_COLLECTION: usize = 128 << 10;
/// The same for a value in one or a few allocations, whose pages must still go back to the system.
const SLOW_BLOCK: usize = 8 << 20;

/// What a key holds.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    Text(Contents<'a>),
    Filter(&'a Filter),
    /// [`Entry::view`](crate::Entry::view) reads it.
    Collection(Kind),
}

pub(crate) enum Object {
    /// Also a packed collection that is too long for a slot.
    Text(LongText),
    Large(Box<dyn Large>),
    Filter(Box<Filter>),
}

impl Object {
    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        if let Self::Text(text) = self { Some(&text.shared.bytes) } else { None }
    }

    /// Whether a reader would keep the memory alive after the key lets go.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self, Self::Text(text) if Arc::strong_count(&text.shared) > 1)
    }

    pub(crate) fn is_slow_to_free(&self) -> bool {
        match self {
            Self::Large(large) => large.memory() >= SLOW_COLLECTION,
            // What a snapshot still needs of it is recorded when it is dropped.
            _ if self.is_being_captured() => true,
            Self::Text(_) | Self::Filter(_) => self.memory() >= SLOW_BLOCK && !self.is_shared(),
        }
    }

    pub(crate) fn begin_capture(&mut self, recorder: &Weak<dyn PieceRecorder>) {
        match self {
            Self::Text(text) => {
                let len = text.shared.bytes.len();
                text.unrecorded = Unrecorded::numbered(recorder, len, len);
            }
            Self::Large(large) => large.begin_capture(recorder),
            Self::Filter(filter) => filter.begin_capture(recorder),
        }
    }

    pub(crate) fn advance_capture(&mut self) {
        match self {
            Self::Text(text) => text.record_next(),
            Self::Large(large) => large.advance_capture(),
            Self::Filter(filter) => Places(filter).record_next(),
        }
    }

    pub(crate) fn is_being_captured(&self) -> bool {
        match self {
            Self::Text(text) => text.unrecorded.is_awaited(),
            Self::Large(large) => large.is_being_captured(),
            Self::Filter(filter) => filter.is_being_captured(),
        }
    }

    #[inline]
    pub(crate) fn first_part_deadline(&self) -> Option<u64> {
        if let Self::Large(large) = self { large.first_deadline() } else { None }
    }

    pub(crate) fn memory(&self) -> usize {
        match self {
            Self::Text(text) => text.shared.bytes.capacity(),
            Self::Large(large) => large.memory(),
            Self::Filter(filter) => filter.memory(),
        }
    }
}

/// Text that readers share, so that it is written to sockets without a copy and outside the lock.
pub(crate) struct LongText {
    shared: Arc<Shared>,
    budget: Arc<Budget>,
    unrecorded: Unrecorded,
}

struct Shared {
    bytes: Vec<u8>,
    /// Set when the key lets go of text that a slow reader still holds.
    left_to_readers: OnceLock<Charge>,
}

struct Reader(Arc<Shared>);

impl AsRef<[u8]> for Reader {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes
    }
}

impl LongText {
    /// Starts with `text`, and has room to grow to `len`.
    pub(crate) fn new(text: &[u8], len: usize, budget: &Arc<Budget>) -> Self {
        let mut bytes = Vec::with_capacity(heap_size(len));
        bytes.extend_from_slice(text);
        let shared = Arc::new(Shared { bytes, left_to_readers: OnceLock::new() });
        Self { shared, budget: budget.clone(), unrecorded: Unrecorded::NONE }
    }

    pub(crate) fn share(&self) -> Bytes {
        Bytes::from_owner(Reader(Arc::clone(&self.shared)))
    }

    /// Whether the text can be changed in place and grow to `len`.
    pub(crate) fn can_hold(&self, len: usize) -> bool {
        Arc::strong_count(&self.shared) == 1 && len <= self.shared.bytes.capacity()
    }

    /// Extends text that [can hold](Self::can_hold) `len` with zeros.
    pub(crate) fn extend_to(&mut self, len: usize) -> &mut [u8] {
        let bytes = &mut Arc::get_mut(&mut self.shared).expect("no reader shares the text").bytes;
        bytes.resize(len, 0);
        bytes
    }
}

impl Numbered for LongText {
    fn unrecorded(&self) -> &Unrecorded {
        &self.unrecorded
    }

    fn record_block(&mut self, block: Range<usize>) {
        self.unrecorded.record_block(block.clone(), Piece::Text(&self.shared.bytes[block]));
    }
}

impl Drop for LongText {
    fn drop(&mut self) {
        self.preserve(Self::ALL);
        if Arc::strong_count(&self.shared) > 1 {
            let charge = || self.budget.charge(Purpose::Clients, self.shared.bytes.capacity());
            self.shared.left_to_readers.get_or_init(charge);
        }
    }
}
