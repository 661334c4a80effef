//! The large form: a table, and the deadlines of those of its fields that have one.

use tidewall_store::heap_size;

use super::queue::Queue;
use crate::members::Table;

#[derive(Clone, Default)]
pub(super) struct Large {
    pub table: Table,
    /// Never empty.
    pub queue: Option<Box<Queue>>,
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

    #[inline]
    pub(super) fn set_deadline_at(&mut self, position: usize, deadline: Option<u64>) {
        match deadline {
            Some(deadline) => self.queue.get_or_insert_default().set(position, deadline),
            None => self.shorten_queue(|queue| queue.clear(position)),
        }
    }

    pub(super) fn remove_at(&mut self, position: usize) {
        self.table.remove_at(position);
        let last = self.table.len();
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
