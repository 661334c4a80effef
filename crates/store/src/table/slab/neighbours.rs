//! Reading entries that follow one another in a page, which eviction's scan does by the hundred.

use super::super::Table;
use super::{Entry, Handle};
use crate::cpu::Line;

impl Handle {
    /// A filler for lists, which may name any entry or none.
    pub(crate) const FILLER: Self = Self(0);
}

impl Table {
    /// How many entries its page has from `first` on.
    #[inline]
    pub(crate) fn left_in_page(&self, first: Handle) -> usize {
        self.slab.used_slots(first.page()) - first.slot()
    }

    /// Starts loading the headers of `len` entries from `first` on.
    #[inline]
    pub(crate) fn prefetch_headers(&self, first: Handle, len: usize) {
        let page = &self.slab.pages[first.page()];
        let size = usize::from(page.slot_size);
        let start = Line::of(&page.block[first.slot() * size]);
        for number in 0..len {
            start.after(number * size).prefetch();
        }
    }

    /// The page must have `len` entries from `first` on.
    #[inline(always)]
    pub(crate) fn neighbours(&self, first: Handle, len: usize) -> impl Iterator<Item = (Handle, Entry<'_>)> {
        let page = &self.slab.pages[first.page()];
        let size = usize::from(page.slot_size);
        let slots = page.block[first.slot() * size..][..len * size].chunks_exact(size);
        let spilled = &self.slab.classes[usize::from(page.class)].spilled;
        let dictionaries = &self.slab.dictionaries;
        let position = page.first as usize + first.slot();
        slots.enumerate().map(move |(number, slot)| {
            (
                Handle(first.0 + number as u32),
                Entry { slot, spilled: spilled.get(position + number), dictionaries },
            )
        })
    }
}
