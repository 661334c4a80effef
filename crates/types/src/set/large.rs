//! The large form: a table whose values are empty.

use std::ops::Range;

use tidewall_store::pieces::{Numbered, Piece, Unrecorded};

use crate::members::Table;

#[derive(Clone, Default)]
pub(super) struct Large {
    pub table: Table,
    pub unrecorded: Unrecorded,
}

impl Large {
    pub(super) fn remove_at(&mut self, position: usize) {
        // The last member fills the gap.
        for moved in [position, self.table.len() - 1] {
            self.preserve(moved..moved + 1);
        }
        self.table.remove_at(position);
    }
}

impl Numbered for Large {
    fn unrecorded(&self) -> &Unrecorded {
        &self.unrecorded
    }

    fn record_block(&mut self, block: Range<usize>) {
        let mut members = block.clone().map(|position| self.table.get(position).0);
        self.unrecorded.record_block(block, Piece::Items(&mut members));
    }
}

impl Drop for Large {
    fn drop(&mut self) {
        self.preserve(Self::ALL);
    }
}
