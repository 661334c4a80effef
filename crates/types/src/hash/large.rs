//! The large form: a table, and the deadlines of those of its fields that have one.

use std::ops::Range;

use tidewall_store::heap_size;
use tidewall_store::pieces::{Numbered, Piece, Unrecorded};

use super::queue::Queue;
use crate::members::Table;

#[derive(Clone, Default)]
pub(super) struct Large {
    pub table: Table,
    /// Never empty.
    pub queue: Option<Box<Queue>>,
    pub unrecorded: Unrecorded,
}

impl Large {
    #[inline]
    pub(super) fn memory(&self) -> usize {
        let of_queue = |queue: &Queue| heap_size(size_of::<Queue>()) + queue.memory();
        self.table.memory() + self.queue.as_deref().map_or(0, of_queue)
    }

    #[inline]
    pub(super) fn first(&self) -> Option<(u64, usize)> {
        self.queue.as_ref()?.first()
    }

    pub(super) fn deadline_at(&self, position: usize) -> Option<u64> {
        self.queue.as_ref()?.get(position)
    }

    /// Gives the field's position, and whether it is new.
    #[inline]
    pub(super) fn put(&mut self, field: &[u8], value: &[u8]) -> (usize, bool) {
        if !self.unrecorded.is_empty()
            && let Some(position) = self.table.position(field)
        {
            self.preserve(position..position + 1);
        }
        self.table.put(field, value)
    }

    #[inline]
    pub(super) fn set_deadline_at(&mut self, position: usize, deadline: Option<u64>) {
        self.preserve(position..position + 1);
        match deadline {
            Some(deadline) => self.queue.get_or_insert_default().set(position, deadline),
            None => self.shorten_queue(|queue| queue.clear(position)),
        }
    }

    pub(super) fn remove_at(&mut self, position: usize) {
        let last = self.table.len() - 1;
        // The last field fills the gap.
        for moved in [position, last] {
            self.preserve(moved..moved + 1);
        }
        self.table.remove_at(position);
        self.shorten_queue(|queue| queue.swap_remove(position, last));
    }

    pub(super) fn remove_expired(&mut self, now: u64, most: usize) -> usize {
        let mut removed = 0;
        while removed < most
            && let Some((_, position)) = self.first().filter(|&(deadline, _)| deadline < now)
        {
            self.remove_at(position);
            removed += 1;
        }
        removed
    }

    pub(super) fn lapsed_len(&self, now: u64) -> Option<usize> {
        let queue = self.queue.as_ref()?;
        (queue.len() == self.table.len() && queue.are_all_before(now)).then(|| queue.len())
    }

    #[inline]
    fn shorten_queue(&mut self, shorten: impl FnOnce(&mut Queue)) {
        if let Some(queue) = &mut self.queue {
            shorten(queue);
            if queue.len() == 0 {
                self.queue = None;
            }
        }
    }
}

impl Numbered for Large {
    fn unrecorded(&self) -> &Unrecorded {
        &self.unrecorded
    }

    fn record_block(&mut self, block: Range<usize>) {
        let deadline = |position| self.queue.as_ref()?.get(position);
        let mut fields = block.clone().map(|position| (self.table.get(position), deadline(position)));
        self.unrecorded.record_block(block, Piece::Fields(&mut fields));
    }
}

impl Drop for Large {
    fn drop(&mut self) {
        self.preserve(Self::ALL);
    }
}
