//! What the store asks of hashes, lists and sets, whose insides it does not know.
//!
//! A small collection is *packed*: one run of bytes, kept in a slot as text is. A large one is an object on
//! the heap. Each type decides when it changes form.
//!
//! A collection's *parts*, such as a hash's fields, may have deadlines of their own. It is then never packed. The store
//! removes expired parts before it gives out the entry, and a collection whose parts have all expired has *lapsed*.

use std::any::Any;
use std::sync::Weak;

use crate::pieces::PieceRecorder;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Hash = 1,
    List,
    Set,
    SortedSet,
    Stream,
}

impl Kind {
    pub(crate) fn from_bits(bits: u32) -> Option<Self> {
        [None, Some(Self::Hash), Some(Self::List), Some(Self::Set), Some(Self::SortedSet), Some(Self::Stream)]
            [bits as usize]
    }
}

/// A key holds a value of another type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the key holds another type of value")]
pub struct WrongType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EditError {
    #[error(transparent)]
    WrongType(#[from] WrongType),
    #[error(transparent)]
    OutOfMemory(#[from] crate::OutOfMemory),
}

/// A collection in either form. Its default is empty.
pub trait Collection: Any + Clone + Default + Send {
    const KIND: Kind;
    /// A way to read either form without copying it.
    type View<'a>: Copy;

    /// From bytes that [`packed`](Self::packed) gave.
    fn from_packed(bytes: Vec<u8>) -> Self;

    /// `None` in the large form.
    fn packed(&self) -> Option<&[u8]>;

    fn view(&self) -> Self::View<'_>;

    fn view_packed(bytes: &[u8]) -> Self::View<'_>;

    /// Whether its key is to be removed, which a stream's never is.
    fn is_empty(&self) -> bool;

    /// The bytes that it holds on the heap, as the allocator rounds them. It must take constant time.
    fn memory(&self) -> usize;

    /// The earliest deadline of a part. It must take constant time.
    #[inline]
    fn first_deadline(&self) -> Option<u64> {
        None
    }

    /// The number of parts, if every one has expired.
    fn lapsed_len(&self, _now: u64) -> Option<usize> {
        None
    }

    /// Removes expired parts, and gives their number. It may stop after `most`.
    fn remove_expired(&mut self, _now: u64, _most: usize) -> usize {
        0
    }

    /// Whether its present form can be [captured](Self::begin_capture). Otherwise a snapshot records it whole.
    fn has_pieces(&self) -> bool {
        self.packed().is_none()
    }

    /// Makes the large form give the recorder all of its [pieces](crate::pieces) as they are now.
    fn begin_capture(&mut self, recorder: &Weak<dyn PieceRecorder>);

    /// Records the next piece, or the next few small ones.
    fn advance_capture(&mut self);

    fn is_being_captured(&self) -> bool;
}

/// A large collection of any type.
pub(crate) trait Large: Any + Send {
    fn memory(&self) -> usize;

    fn duplicate(&self) -> Box<dyn Large>;

    fn first_deadline(&self) -> Option<u64>;

    fn lapsed_len(&self, now: u64) -> Option<usize>;

    /// Also says whether it is left empty.
    fn remove_expired(&mut self, now: u64, most: usize) -> (usize, bool);

    fn has_pieces(&self) -> bool;

    fn begin_capture(&mut self, recorder: &Weak<dyn PieceRecorder>);

    fn advance_capture(&mut self);

    fn is_being_captured(&self) -> bool;
}

impl<C: Collection> Large for C {
    fn memory(&self) -> usize {
        crate::heap_size(size_of::<C>()) + Collection::memory(self)
    }

    fn duplicate(&self) -> Box<dyn Large> {
        Box::new(self.clone())
    }

    fn first_deadline(&self) -> Option<u64> {
        Collection::first_deadline(self)
    }

    fn lapsed_len(&self, now: u64) -> Option<usize> {
        Collection::lapsed_len(self, now)
    }

    fn remove_expired(&mut self, now: u64, most: usize) -> (usize, bool) {
        (Collection::remove_expired(self, now, most), self.is_empty())
    }

    fn has_pieces(&self) -> bool {
        Collection::has_pieces(self)
    }

    fn begin_capture(&mut self, recorder: &Weak<dyn PieceRecorder>) {
        Collection::begin_capture(self, recorder);
    }

    fn advance_capture(&mut self) {
        Collection::advance_capture(self);
    }

    fn is_being_captured(&self) -> bool {
        Collection::is_being_captured(self)
    }
}
