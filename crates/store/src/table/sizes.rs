//! Size classes, and how a run of equal slots grows and shrinks.

use super::entry::LONGEST_SLOT;
use crate::budget::heap_size;
use crate::pages::PAGE;

const SHORTEST_SLOT: usize = 16;
/// Classes are 8 bytes apart up to here, and a sixteenth of a doubling apart after it.
const FINE_UP_TO: usize = 512;
pub(super) const CLASSES: usize = size_class(LONGEST_SLOT) + 1;

#[inline]
pub(super) const fn size_class(len: usize) -> usize {
    if len <= FINE_UP_TO {
        return if len < SHORTEST_SLOT { SHORTEST_SLOT / 8 } else { len.div_ceil(8) };
    }
    let doubling = (len - 1).ilog2();
    let step = (len - (1 << doubling)).div_ceil(1 << (doubling - 4));
    FINE_UP_TO / 8 + (doubling - FINE_UP_TO.ilog2()) as usize * 16 + step
}

/// Equal slots laid over blocks. Every block but the last is a whole page.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub slot_size: usize,
    pub per_page: usize,
}

impl Run {
    pub(super) const fn of_slots(slot_size: usize) -> Self {
        Self { slot_size, per_page: PAGE / slot_size }
    }

    pub(super) fn of_class(class: usize) -> Self {
        Self::of_slots(match class.checked_sub(FINE_UP_TO / 8) {
            None => class * 8,
            Some(coarse) => (FINE_UP_TO << (coarse / 16)) / 16 * (16 + coarse % 16),
        })
    }

    /// The length to give the last block of a run of `len` slots, if `current` does not hold them or
    /// wastes too much. Short runs end in a short block, or part-filled pages would use up a small limit.
    #[inline]
    pub(super) fn refit(self, len: usize, current: usize) -> Option<usize> {
        if current == PAGE && len >= 8 * self.per_page {
            return None;
        }
        let in_last = (len - 1) % self.per_page + 1;
        let spare = len / 8;
        let block_for = |slots: usize| match slots < self.per_page {
            true => heap_size(slots * self.slot_size).min(PAGE),
            false => PAGE,
        };
        let fits = (in_last * self.slot_size..=block_for(in_last + 2 * spare + 1)).contains(&current);
        (!fits).then(|| block_for(in_last + spare))
    }

    /// The bytes that one more slot would add to a run of `len`, whose last block has `last_block` bytes.
    #[inline]
    pub(super) fn growth(self, len: usize, last_block: usize) -> usize {
        let current = if len.is_multiple_of(self.per_page) { 0 } else { last_block };
        self.refit(len + 1, current).map_or(0, |block| block.saturating_sub(current))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_gets_the_smallest_class_that_holds_it() {
        for len in SHORTEST_SLOT + 1..=LONGEST_SLOT {
            let class = size_class(len);
            assert!(Run::of_class(class).slot_size >= len, "{len}");
            assert!(Run::of_class(class - 1).slot_size < len, "{len}");
        }
    }

    #[test]
    fn a_run_wastes_a_bounded_share_as_it_grows() {
        for run in [16, 88, 1024, 10_240].map(Run::of_slots) {
            let mut last_block = 0;
            for len in 1..20 * run.per_page {
                let current = if (len - 1).is_multiple_of(run.per_page) { 0 } else { last_block };
                last_block = run.refit(len, current).unwrap_or(current);
                let held = (len - 1) / run.per_page * PAGE + last_block;
                assert!((len * run.slot_size..=len * run.slot_size * 3 / 2).contains(&held), "{len}");
            }
        }
    }
}
