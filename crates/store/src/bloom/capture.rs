//! A large filter's [pieces](crate::pieces) in a snapshot. They are short chunks of its dump, and a place is a cursor.

use std::ops::Range;
use std::sync::Weak;

use super::{Filter, Layout};
use crate::pieces::{Numbered, Piece, PieceRecorder, Unrecorded};

/// The filter is public, and the trait is not for its users.
pub(crate) struct Places<'a>(pub &'a mut Filter);

impl Filter {
    pub(crate) fn begin_capture(&mut self, recorder: &Weak<dyn PieceRecorder>) {
        let places = match &self.layout {
            Layout::Blocked(filter) => filter.places(),
            Layout::Imported(filter) => filter.places(),
        };
        self.unrecorded = Unrecorded::numbered(recorder, places as usize, self.memory());
    }

    pub(crate) fn is_being_captured(&self) -> bool {
        self.unrecorded.is_awaited()
    }

    #[cold]
    pub(super) fn preserve_item(&mut self, item: &[u8]) {
        let places = match &self.layout {
            Layout::Blocked(filter) => filter.places_of(item),
            Layout::Imported(filter) => filter.places_of(item),
        };
        for place in places {
            Places(self).preserve(place..place + 1);
        }
    }

    pub(super) fn preserve_chunk(&mut self, cursor: u64, chunk: &[u8]) {
        let end = cursor.saturating_sub(1);
        let start = end.saturating_sub(self.cursor_step(chunk));
        Places(self).preserve(start as usize..end as usize);
    }
}

impl Numbered for Places<'_> {
    fn unrecorded(&self) -> &Unrecorded {
        &self.0.unrecorded
    }

    /// A chunk ends with its layer.
    fn record_block(&mut self, block: Range<usize>) {
        let start = block.start as u64;
        let dumped = match &self.0.layout {
            Layout::Blocked(filter) => filter.chunk_at(start, block.len()),
            Layout::Imported(filter) => filter.chunk_at(start, block.len()),
        };
        let (cursor, chunk) = dumped.expect("a filter loses no place");
        self.0.unrecorded.record_block(block.start..cursor as usize - 1, Piece::Chunk(cursor, &chunk));
    }
}

impl Drop for Filter {
    fn drop(&mut self) {
        Places(self).preserve(Places::ALL);
    }
}
