//! A table's part in [compaction](crate::Compactor): finding the entries to code, and changing their form.

use std::sync::Arc;

use super::super::form::Form;
use super::super::{Body, Entry, Handle, Layout, Table};
use super::{Class, Slab};
use crate::compact::Dictionary;
use crate::key::Key;

/// Counts of the entries whose values are in their slots, which are the ones that can be coded.
#[derive(Clone, Copy, Default)]
pub(crate) struct PackedCounts {
    pub entries: usize,
    pub bytes: usize,
    /// The bytes of those that the dictionary in question has not been tried on.
    pub untried_bytes: usize,
    /// The bytes of those that none has been tried on.
    pub new_bytes: usize,
}

impl std::ops::AddAssign for PackedCounts {
    fn add_assign(&mut self, other: Self) {
        self.entries += other.entries;
        self.bytes += other.bytes;
        self.untried_bytes += other.untried_bytes;
        self.new_bytes += other.new_bytes;
    }
}

impl Class {
    /// `place` is the dictionary's, if the table has it.
    fn is_untried(&self, place: Option<usize>) -> bool {
        place.is_none() || self.form.place() != place
    }
}

impl Slab {
    fn packed_classes(&self) -> impl Iterator<Item = &Class> {
        self.classes.iter().filter(|class| class.spilled.is_empty())
    }

    /// Recoding empties whole classes, which eviction would go on stepping over.
    fn remove_empty_classes(&mut self) {
        while let Some(index) = self.classes.iter().rposition(|class| class.len == 0) {
            let removed = self.classes.swap_remove(index);
            self.class_indexes[usize::from(removed.kind)] = 0;
            let Some(moved) = self.classes.get(index) else { continue };
            self.class_indexes[usize::from(moved.kind)] = index as u16 + 1;
            for &page in &moved.pages {
                self.pages[page as usize].class = index as u16;
            }
        }
    }
}

impl Table {
    pub(crate) fn count_packed(&self, dictionary: Option<&Arc<Dictionary>>) -> PackedCounts {
        let place = dictionary.and_then(|dictionary| self.slab.dictionaries.place_of(dictionary));
        let mut counts = PackedCounts::default();
        for class in self.slab.packed_classes() {
            let bytes = class.len * class.run.slot_size;
            counts.entries += class.len;
            counts.bytes += bytes;
            counts.untried_bytes += if class.is_untried(place) { bytes } else { 0 };
            counts.new_bytes += if class.form == Form::NEW { bytes } else { 0 };
        }
        counts
    }

    /// Each class's last come first, because removing those moves no other entry.
    pub(crate) fn untried(&self, dictionary: &Arc<Dictionary>) -> impl Iterator<Item = Entry<'_>> {
        let place = self.slab.dictionaries.place_of(dictionary);
        let classes = self.slab.packed_classes().filter(move |class| class.is_untried(place));
        classes.flat_map(|class| (0..class.len).rev().map(|position| self.get(class.handle(position))))
    }

    /// The form of an entry that `dictionary` has coded or left plain. The table holds the dictionary until
    /// [`release_unused`](Self::release_unused), or gives `None` if it has too many.
    pub(crate) fn form_for(&mut self, dictionary: &Arc<Dictionary>, is_coded: bool) -> Option<Form> {
        let place = self.slab.dictionaries.hold(dictionary)?;
        Some(if is_coded { Form::coded(place) } else { Form::left_plain(place) })
    }

    /// The bytes that [`recode`](Self::recode) may add, or `None` if the table is full.
    pub(crate) fn growth_to_recode(&self, handle: Handle, form: Form, stored: &[u8]) -> Option<usize> {
        let entry = self.get(handle);
        self.growth(Some(handle), Layout::of(entry.key(), &Body::Recoded(form, stored), &entry.meta()))
    }

    /// Stores the entry's value in another form. Nothing else about it changes.
    pub(crate) fn recode(&mut self, key: &Key, handle: Handle, form: Form, stored: &[u8]) {
        let entry = self.get(handle);
        let meta = entry.meta();
        let was_marked_stale = entry.is_marked_stale();
        let handle = self.write(key, Some(handle), Body::Recoded(form, stored), &meta);
        if was_marked_stale {
            self.slab.mark_stale(handle);
            self.marked_stale += 1;
        }
    }

    /// Lets go of the dictionaries that no entry needs.
    pub(crate) fn release_unused(&mut self) {
        let slab = &mut self.slab;
        if slab.dictionaries.is_empty() {
            return;
        }
        slab.remove_empty_classes();
        slab.dictionaries.retain(|place| slab.classes.iter().any(|class| class.form.place() == Some(place)));
    }
}
