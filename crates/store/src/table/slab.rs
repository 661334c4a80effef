//! Entries packed into pages by size class.
//!
//! A class has no holes: its last entry moves into the place of a removed one. So memory follows the
//! data when value sizes shift, with no defragmenter, and any position is a fair sample.

mod neighbours;
pub(super) mod recoding;
pub(super) mod sampling;

use std::sync::Arc;

use super::entry::{self, Body, Entry, Layout, Meta, Spilled};
use super::expiry::{ExpiryIndex, GROUP, NEVER};
use super::form::{Dictionaries, Form};
use super::sizes::{CLASSES, Run, size_class};
use crate::budget::{Budget, Charge, Purpose};
use crate::cpu::Line;
use crate::evict::Usage;
use crate::object::Object;
use crate::pages::Block;

const SLOT_BITS: u32 = 12;
const MAX_PAGES: usize = 1 << (32 - SLOT_BITS);

/// A page and a slot. It names another entry, or none, after any removal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Handle(pub(super) u32);

impl Handle {
    #[inline]
    fn new(page: usize, slot: usize) -> Self {
        Self((page << SLOT_BITS | slot) as u32)
    }

    #[inline(always)]
    pub(super) fn page(self) -> usize {
        (self.0 >> SLOT_BITS) as usize
    }

    #[inline(always)]
    pub(super) fn slot(self) -> usize {
        (self.0 & ((1 << SLOT_BITS) - 1)) as usize
    }
}

struct Page {
    block: Block,
    slot_size: u16,
    class: u16,
    /// The position in its class of the page's first slot.
    first: u32,
}

struct Class {
    run: Run,
    timed: bool,
    form: Form,
    /// Its place in `class_indexes`.
    kind: u16,
    len: usize,
    pages: Vec<u32>,
    /// In a class of spilled entries, one for each position.
    spilled: Vec<Spilled>,
}

impl Class {
    #[inline]
    fn handle(&self, position: usize) -> Handle {
        Handle::new(self.pages[position / self.run.per_page] as usize, position % self.run.per_page)
    }
}

pub(super) struct Slab {
    pages: Vec<Page>,
    free_pages: Vec<u32>,
    classes: Vec<Class>,
    /// For each kind of class, one more than its index in `classes`, or 0.
    class_indexes: Vec<u16>,
    pub expiry: ExpiryIndex,
    /// Entries and their bytes, without and with a deadline.
    lens: [usize; 2],
    charges: [Charge; 2],
    dictionaries: Dictionaries,
}

#[inline]
fn class_kind(layout: Layout) -> usize {
    // No packed entry is short enough for size class 0.
    let size_class = if layout.spilled { 0 } else { size_class(layout.len) };
    2 * (usize::from(layout.form.0) * CLASSES + size_class) + usize::from(layout.timed)
}

impl Slab {
    pub(super) fn new(budget: &Arc<Budget>, purposes: [Purpose; 2]) -> Self {
        Self {
            pages: Vec::new(),
            free_pages: Vec::new(),
            classes: Vec::new(),
            class_indexes: Vec::new(),
            expiry: ExpiryIndex::default(),
            lens: [0; 2],
            charges: purposes.map(|purpose| budget.charge(purpose, 0)),
            dictionaries: Dictionaries::NONE,
        }
    }

    #[inline]
    pub(super) fn len(&self, timed: bool) -> usize {
        self.lens[usize::from(timed)]
    }

    #[inline]
    pub(super) fn memory(&self, timed: bool) -> usize {
        self.charges[usize::from(timed)].bytes()
    }

    /// The bytes of the slab's own lists.
    #[inline]
    pub(super) fn overhead(&self) -> usize {
        self.pages.capacity() * (size_of::<Page>() + 8)
            + self.classes.capacity() * size_of::<Class>()
            + self.class_indexes.capacity() * 2
            + self.expiry.memory()
    }

    #[inline(always)]
    pub(super) fn get(&self, handle: Handle) -> Entry<'_> {
        let page = &self.pages[handle.page()];
        let size = usize::from(page.slot_size);
        let slot = &page.block[handle.slot() * size..][..size];
        let spilled = || &self.classes[usize::from(page.class)].spilled[page.first as usize + handle.slot()];
        Entry { slot, spilled: entry::is_spilled(slot).then(spilled), dictionaries: &self.dictionaries }
    }

    /// Whether a handle from before some removals still names an entry.
    #[inline(always)]
    pub(super) fn holds(&self, handle: Handle) -> bool {
        handle.slot() < self.used_slots(handle.page())
    }

    #[inline]
    pub(super) fn prefetch(&self, handle: Handle) {
        self.lines(handle).into_iter().for_each(Line::prefetch);
    }

    #[inline(always)]
    pub(super) fn lines(&self, handle: Handle) -> [Line; 3] {
        let page = &self.pages[handle.page()];
        let size = usize::from(page.slot_size);
        // The processor follows a longer value by itself.
        let start = Line::of(&page.block[handle.slot() * size]);
        let len = size.min(128);
        [start, start.after(len / 2), start.after(len - 1)]
    }

    #[inline(always)]
    pub(super) fn with_usage(&mut self, handle: Handle, usage: impl FnOnce(Entry) -> Usage) -> Entry<'_> {
        let page = &mut self.pages[handle.page()];
        let size = usize::from(page.slot_size);
        let slot = &mut page.block[handle.slot() * size..][..size];
        let spilled = || &self.classes[usize::from(page.class)].spilled[page.first as usize + handle.slot()];
        let spilled = entry::is_spilled(slot).then(spilled);
        let dictionaries = &self.dictionaries;
        entry::set_usage(slot, usage(Entry { slot, spilled, dictionaries }));
        Entry { slot, spilled, dictionaries }
    }

    #[inline(always)]
    pub(super) fn replace_text(&mut self, handle: Handle, text: &[u8], deadline: Option<u64>, usage: Usage) {
        let slot = self.slot_mut(handle);
        let old_deadline = Entry::of_slot(slot).deadline();
        entry::replace_text(slot, text);
        entry::set_usage(slot, usage);
        if let Some(deadline) = deadline {
            entry::set_deadline(slot, deadline);
            if Some(deadline) < old_deadline {
                self.expiry.lower(handle.page(), handle.slot(), deadline);
            }
        }
    }

    pub(super) fn set_deadline(&mut self, handle: Handle, deadline: u64) {
        entry::set_deadline(self.slot_mut(handle), deadline);
        self.expiry.lower(handle.page(), handle.slot(), deadline);
    }

    pub(super) fn mark_stale(&mut self, handle: Handle) {
        entry::mark_stale(self.slot_mut(handle));
    }

    pub(super) fn set_slowness(&mut self, handle: Handle, slowness: u8) {
        entry::set_slowness(self.slot_mut(handle), slowness);
    }

    /// Changes a spilled value in place, and charges the difference in size.
    pub(super) fn edit_object<T>(
        &mut self,
        handle: Handle,
        edit: impl FnOnce(&mut Object) -> T,
    ) -> Option<T> {
        let page = &self.pages[handle.page()];
        let class = &mut self.classes[usize::from(page.class)];
        let object = &mut class.spilled.get_mut(page.first as usize + handle.slot())?.object;
        let before = object.memory();
        let result = edit(object);
        self.charges[usize::from(class.timed)].exchange(before, object.memory());
        Some(result)
    }

    /// Whether packed text of this layout can take the entry's slot.
    #[inline]
    pub(super) fn can_overwrite(&self, handle: Handle, layout: Layout) -> bool {
        !layout.spilled && self.class_index_of(layout) == Some(usize::from(self.pages[handle.page()].class))
    }

    #[inline]
    pub(super) fn overwrite(&mut self, handle: Handle, key: &[u8], text: &[u8], meta: &Meta) {
        let old_deadline = self.get(handle).deadline();
        let was_marked_stale = self.get(handle).is_marked_stale();
        entry::write(self.slot_mut(handle), meta, Some((key, text)));
        if let Some(deadline) = meta.deadline.filter(|&new| was_marked_stale || Some(new) < old_deadline) {
            self.expiry.lower(handle.page(), handle.slot(), deadline);
        }
    }

    /// The bytes that a push may add, or `None` once handles have run out.
    #[inline]
    pub(super) fn growth(&self, layout: Layout) -> Option<usize> {
        let blocks = match self.class_index_of(layout).map(|class_index| &self.classes[class_index]) {
            None => {
                let lists = 2 * size_of::<Class>() * self.classes.len() + 2 * class_kind(layout);
                Self::run_for(layout).growth(0, 0) + lists + 1024
            }
            Some(class) => {
                let last = class.pages.last().map_or(0, |&page| self.pages[page as usize].block.len());
                class.run.growth(class.len, last)
            }
        };
        if blocks == 0 {
            return Some(0);
        }
        // The lists of pages double when they are full.
        let is_full = self.free_pages.is_empty() && self.pages.len() == self.pages.capacity();
        let lists = blocks / 64 + if is_full { 80 * self.pages.len().max(4) } else { 0 };
        (self.pages.len() < MAX_PAGES || !self.free_pages.is_empty()).then_some(blocks + lists)
    }

    pub(super) fn push(&mut self, key: &[u8], body: Body, meta: &Meta) -> Handle {
        let layout = Layout::of(key, &body, meta);
        let class_index = self.class_index_of(layout).unwrap_or_else(|| self.add_class(layout));
        let position = self.classes[class_index].len;
        self.set_class_len(class_index, position + 1);
        let handle = self.classes[class_index].handle(position);
        match body {
            Body::Packed(text) => entry::write(self.slot_mut(handle), meta, Some((key, text))),
            Body::Recoded(form, stored) => {
                entry::write(self.slot_mut(handle), meta, Some((key, stored)));
                entry::set_form(self.slot_mut(handle), form);
            }
            Body::Spilled(object) => {
                entry::write(self.slot_mut(handle), meta, None);
                let spilled = Spilled { key: key.into(), object };
                self.charges[usize::from(layout.timed)].exchange(0, spilled.memory());
                self.classes[class_index].spilled.push(spilled);
            }
        }
        if let Some(deadline) = meta.deadline {
            self.expiry.lower(handle.page(), handle.slot(), deadline);
        }
        self.lens[usize::from(layout.timed)] += 1;
        handle
    }

    /// Gives the removed entry's object, and the old handle of the entry that took its place.
    pub(super) fn remove(&mut self, handle: Handle, grace: u64) -> (Option<Object>, Option<Handle>) {
        let page = &self.pages[handle.page()];
        let class_index = usize::from(page.class);
        let position = page.first as usize + handle.slot();
        let class = &mut self.classes[class_index];
        let last = class.handle(class.len - 1);
        let timed = class.timed;
        let len = class.len;
        let spilled = (!class.spilled.is_empty()).then(|| class.spilled.swap_remove(position));
        if let Some(spilled) = &spilled {
            self.charges[usize::from(timed)].exchange(spilled.memory(), 0);
            class.spilled.shrink_to(2 * len);
        }
        if last != handle {
            self.copy_slot(last, handle);
            if timed {
                let due = self.get(handle).due(grace);
                self.expiry.lower(handle.page(), handle.slot(), due);
            }
        }
        self.set_class_len(class_index, len - 1);
        self.lens[usize::from(timed)] -= 1;
        if self.lens == [0, 0] {
            self.pages = Vec::new();
            self.free_pages = Vec::new();
            self.classes = Vec::new();
            self.class_indexes = Vec::new();
            self.expiry = ExpiryIndex::default();
        }
        (spilled.map(|spilled| spilled.object), (last != handle).then_some(last))
    }

    /// The entries of one group of a page.
    pub(super) fn group(&self, page: usize, group: usize) -> impl DoubleEndedIterator<Item = Handle> + use<> {
        let slots = group * GROUP..self.used_slots(page).min((group + 1) * GROUP);
        slots.map(move |slot| Handle::new(page, slot))
    }

    /// Makes a group's bound exact, and gives its first entry to be due.
    pub(super) fn tighten(&mut self, page: usize, group: usize, grace: u64) -> Option<(u64, Handle)> {
        // Once freed, the page may have gone to a class without deadlines, or the whole slab been reset.
        self.pages.get(page)?;
        let due_times = self.group(page, group).map(|handle| (self.get(handle).due(grace), handle));
        let first = due_times.min_by_key(|&(due, _)| due);
        self.expiry.set(page, group, first.map_or(NEVER, |(due, _)| due));
        first
    }

    /// The entry at a position among those with or without a deadline.
    #[inline(always)]
    pub(super) fn nth(&self, timed: bool, mut position: usize) -> Handle {
        for class in self.classes.iter().filter(|class| class.timed == timed) {
            match position.checked_sub(class.len) {
                None => return class.handle(position),
                Some(rest) => position = rest,
            }
        }
        unreachable!("the position is below the slab's length")
    }

    pub(super) fn handles(&self) -> impl Iterator<Item = Handle> {
        self.classes.iter().flat_map(|class| (0..class.len).map(|position| class.handle(position)))
    }

    #[inline(always)]
    fn used_slots(&self, page: usize) -> usize {
        self.pages.get(page).filter(|page| !page.block.is_empty()).map_or(0, |page| {
            let class = &self.classes[usize::from(page.class)];
            class.run.per_page.min(class.len - page.first as usize)
        })
    }

    #[inline(always)]
    fn slot_mut(&mut self, handle: Handle) -> &mut [u8] {
        let page = &mut self.pages[handle.page()];
        let size = usize::from(page.slot_size);
        &mut page.block[handle.slot() * size..][..size]
    }

    fn copy_slot(&mut self, from: Handle, to: Handle) {
        let size = usize::from(self.pages[to.page()].slot_size);
        let source = from.slot() * size..(from.slot() + 1) * size;
        match self.pages.get_disjoint_mut([from.page(), to.page()]) {
            Ok([from, into]) => into.block[to.slot() * size..][..size].copy_from_slice(&from.block[source]),
            Err(_) => self.pages[to.page()].block.copy_within(source, to.slot() * size),
        }
    }

    #[inline]
    fn class_index_of(&self, layout: Layout) -> Option<usize> {
        usize::from(*self.class_indexes.get(class_kind(layout))?).checked_sub(1)
    }

    fn run_for(layout: Layout) -> Run {
        Run::of_class(size_class(layout.len))
    }

    fn add_class(&mut self, layout: Layout) -> usize {
        let run = Self::run_for(layout);
        let Layout { timed, form, .. } = layout;
        let kind = class_kind(layout);
        self.classes.push(Class {
            run,
            timed,
            form,
            kind: kind as u16,
            len: 0,
            pages: Vec::new(),
            spilled: Vec::new(),
        });
        if let Some(missing) = (kind + 1).checked_sub(self.class_indexes.len()) {
            self.class_indexes.reserve_exact(missing);
            self.class_indexes.resize(kind + 1, 0);
        }
        self.class_indexes[kind] = self.classes.len() as u16;
        self.classes.len() - 1
    }

    /// Lengthens or shortens a class by one slot.
    #[inline]
    fn set_class_len(&mut self, class_index: usize, len: usize) {
        let class = &mut self.classes[class_index];
        let run = class.run;
        class.len = len;
        let capacity = class.pages.len() * run.per_page;
        if len > capacity {
            self.add_page(class_index, capacity);
        } else if len + run.per_page <= capacity {
            let emptied = class.pages.pop().expect("the class had a page");
            self.free_pages.push(emptied);
            return self.resize_page(emptied as usize, 0);
        }
        let last = *self.classes[class_index].pages.last().expect("the class has a page") as usize;
        if let Some(bytes) = run.refit(len, self.pages[last].block.len()) {
            self.resize_page(last, bytes);
        }
    }

    fn add_page(&mut self, class_index: usize, first: usize) {
        let slot_size = self.classes[class_index].run.slot_size as u16;
        let page = Page { block: Block::EMPTY, slot_size, class: class_index as u16, first: first as u32 };
        let number = self.free_pages.pop().unwrap_or(self.pages.len() as u32);
        match self.pages.get_mut(number as usize) {
            Some(free) => *free = page,
            None => self.pages.push(page),
        }
        self.classes[class_index].pages.push(number);
    }

    fn resize_page(&mut self, number: usize, bytes: usize) {
        let page = &mut self.pages[number];
        let class = &self.classes[usize::from(page.class)];
        self.charges[usize::from(class.timed)].exchange(page.block.len(), bytes);
        page.block.resize(bytes);
        self.expiry.resize_page(number, if class.timed { bytes / class.run.slot_size } else { 0 });
    }

    pub(super) fn validate(&self, grace: u64) {
        let mut lens = [0; 2];
        let mut bytes = [0; 2];
        for class in &self.classes {
            let side = usize::from(class.timed);
            lens[side] += class.len;
            bytes[side] +=
                class.pages.iter().map(|&page| self.pages[page as usize].block.len()).sum::<usize>();
            bytes[side] += class.spilled.iter().map(Spilled::memory).sum::<usize>();
            assert_eq!(
                class.pages.len(),
                class.len.div_ceil(class.run.per_page),
                "a class keeps an empty page"
            );
            for handle in (0..class.len).map(|position| class.handle(position)) {
                let entry = self.get(handle);
                let bound = self.expiry.bound(handle.page(), handle.slot() / GROUP);
                assert_eq!(entry.deadline().is_some(), class.timed);
                assert_eq!(entry.form(), class.form);
                assert!(class.form.place().is_none_or(|place| self.dictionaries.has(place)));
                assert!(
                    self.expiry.earliest() <= bound && bound <= entry.due(grace),
                    "a deadline would be missed"
                );
            }
        }
        assert_eq!((lens, bytes), (self.lens, [self.memory(false), self.memory(true)]));
    }
}
