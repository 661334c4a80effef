//! Writes. Each makes its room first, and changes nothing if there is none.

use std::ops::Range;

use super::Locked;
use crate::bloom::Filter;
use crate::budget::{Charge, OutOfMemory, Purpose, heap_size};
use crate::changes::{Cause, Change};
use crate::contents::Contents;
use crate::evict::{Access, Usage};
use crate::key::Key;
use crate::object::{LongText, Object};
use crate::pieces::Numbered;
use crate::shard::WriteOptions;
use crate::table::{Body, Layout, Spilled};

impl WriteOptions {
    pub(super) fn with_deadline(deadline: Option<u64>) -> Self {
        Self {
            deadline,
            provisional: false,
            cause: Cause::Invalidation,
            is_use: true,
            kind: None,
            slowness: 0,
            takes_over: false,
        }
    }
}

impl Locked<'_> {
    /// Stores text in place of whatever the key held.
    #[inline(always)]
    pub fn put(&mut self, key: &Key, text: &[u8], deadline: Option<u64>) -> Result<(), OutOfMemory> {
        let now = self.now;
        let is_within_limit = self.store.budget.has_room_for(0);
        if is_within_limit && self.shard(key).overwrite(key, text, deadline, now) {
            self.schedule_sweep(key, deadline);
            return Ok(());
        }
        self.put_slow(key, text, deadline)
    }

    #[inline(never)]
    fn put_slow(&mut self, key: &Key, text: &[u8], deadline: Option<u64>) -> Result<(), OutOfMemory> {
        self.write_text(key, text, WriteOptions::with_deadline(deadline))
    }

    /// Makes room for several texts at once. After it, no write through this lock is refused.
    pub fn admit<'k>(
        &mut self,
        texts: impl IntoIterator<Item = (&'k Key<'k>, usize)>,
    ) -> Result<(), OutOfMemory> {
        let cost = |(key, len): (&Key, usize)| heap_size(len.saturating_add(key.bytes.len() + 32));
        let bytes = texts.into_iter().map(cost).fold(0, usize::saturating_add);
        self.make_room(None, 0, |_| Some(bytes))?;
        self.admitted = true;
        Ok(())
    }

    /// Extends the key's text with zeros to at least `len`, and lets `edit` change it. A missing key
    /// starts empty, and the deadline stays.
    pub fn edit_text(
        &mut self,
        key: &Key,
        len: usize,
        edit: impl FnOnce(&mut [u8]),
    ) -> Result<(), OutOfMemory> {
        self.edit_text_within(key, len, [LongText::ALL], edit)
    }

    /// As [`edit_text`](Self::edit_text), for an edit that changes only these bytes. A running snapshot then need not
    /// have the rest first.
    pub fn edit_text_within(
        &mut self,
        key: &Key,
        len: usize,
        changed: impl IntoIterator<Item = Range<usize>>,
        edit: impl FnOnce(&mut [u8]),
    ) -> Result<(), OutOfMemory> {
        let entry = self.peek(key);
        let deadline = entry.and_then(|entry| entry.deadline());
        let provisional = entry.is_some_and(|entry| entry.is_provisional());
        let options = WriteOptions { provisional, ..WriteOptions::with_deadline(deadline) };
        let text = entry.and_then(|entry| entry.text()).unwrap_or_default();
        let len = len.max(text.len());
        let object = entry.and_then(|entry| entry.object());
        let has_room = matches!(object, Some(Object::Text(text)) if text.can_hold(len));
        if !Layout::new(key.bytes, Some(len), true, true).spilled {
            let mut text = text.into_owned();
            text.resize(len, 0);
            edit(&mut text);
            return self.write_text(key, &text, options);
        }
        if !has_room {
            // The old text stays until it is copied, so it earns no credit.
            let reserved = self.room_for_object(key, heap_size(len), deadline, 0)?;
            let budget = &self.store.budget;
            let text = self.peek(key).and_then(|entry| entry.text()).unwrap_or_default();
            let text = LongText::new(&text, len, budget);
            drop(reserved);
            // The edit below is what counts as a use.
            self.write(key, Body::Spilled(Object::Text(text)), WriteOptions { is_use: false, ..options });
        }
        self.edit_object(key, |object| {
            if let Object::Text(text) = object {
                changed.into_iter().for_each(|bytes| text.preserve(bytes));
                edit(text.extend_to(len));
            }
        });
        Ok(())
    }

    /// Stores the filter that `make` builds, once there is room for its `bytes`.
    pub fn put_filter<E: From<OutOfMemory>>(
        &mut self,
        key: &Key,
        bytes: usize,
        make: impl FnOnce() -> Result<Filter, E>,
    ) -> Result<(), E> {
        let reserved = self.room_for_object(key, bytes, None, 0)?;
        let filter = Box::new(make()?);
        drop(reserved);
        self.write(key, Body::Spilled(Object::Filter(filter)), WriteOptions::with_deadline(None));
        Ok(())
    }

    /// Stores a filter that is built already, in place of whatever the key held.
    pub fn put_built_filter(
        &mut self,
        key: &Key,
        filter: Filter,
        deadline: Option<u64>,
    ) -> Result<(), OutOfMemory> {
        let credit = self.freeable_bytes(key);
        drop(self.room_for_object(key, filter.memory(), deadline, credit)?);
        self.write(
            key,
            Body::Spilled(Object::Filter(Box::new(filter))),
            WriteOptions::with_deadline(deadline),
        );
        Ok(())
    }

    /// Changes what eviction knows of a fresh key's use.
    pub fn edit_usage(&mut self, key: &Key, edit: impl FnOnce(Usage) -> Usage) {
        let now = self.now;
        let shard = self.shard(key);
        if let Some(handle) = shard.find_fresh(key, now) {
            shard.spaces[key.space].values.with_usage(handle, |entry| edit(entry.usage()));
        }
    }

    /// Changes the key's filter, if it holds one. To grow it, [`reserve`](Self::reserve) first.
    pub fn edit_filter<T>(&mut self, key: &Key, edit: impl FnOnce(&mut Filter) -> T) -> Option<T> {
        self.edit_object(
            key,
            |object| if let Object::Filter(filter) = object { Some(edit(filter)) } else { None },
        )?
    }

    /// Makes room for `key` to grow by `bytes`, and holds it until the charge is dropped.
    pub fn reserve(&mut self, key: &Key, bytes: usize) -> Result<Charge, OutOfMemory> {
        self.make_room(Some(key), 0, |_| Some(bytes))?;
        Ok(self.store.budget.charge(Purpose::Pending, bytes))
    }

    /// Gives a fresh key a new deadline or none, and says whether there was such a key.
    pub fn set_deadline(&mut self, key: &Key, mut deadline: Option<u64>) -> Result<bool, OutOfMemory> {
        let now = self.now;
        let shard = self.shard(key);
        let Some(handle) = shard.find_fresh(key, now) else { return Ok(false) };
        let old = shard.spaces[key.space].values.get(handle).meta();
        if old.provisional {
            deadline = old.deadline.min(deadline.or(old.deadline));
        }
        match (old.deadline, deadline) {
            (None, None) => {}
            (Some(_), Some(deadline)) => shard.spaces[key.space].values.set_deadline(handle, deadline),
            _ => return self.relocate(key, key, deadline, Cause::Lifetime).map(|()| true),
        }
        shard.touch(key.space, handle, Access::Write, now);
        shard.sample_edit(key, handle, now);
        let source = shard.spaces[key.space].source.as_mut();
        shard.changes.key_changed(source, key, Cause::Lifetime, Some(Change::Written));
        self.schedule_sweep(key, deadline);
        Ok(true)
    }

    /// Moves a fresh value, with its deadline, over whatever `to` held. Says whether there was one.
    pub fn rename(&mut self, from: &Key, to: &Key) -> Result<bool, OutOfMemory> {
        let Some(deadline) = self.peek(from).map(|entry| entry.deadline()) else { return Ok(false) };
        if (from.space, from.bytes) == (to.space, to.bytes) {
            return Ok(true);
        }
        self.relocate(from, to, deadline, Cause::Invalidation)?;
        let now = self.now;
        let shard = self.shard(from);
        shard.sample_removal(from, true, now);
        let source = shard.spaces[from.space].source.as_mut();
        shard.changes.key_changed(source, from, Cause::Invalidation, Some(Change::Removed));
        Ok(true)
    }

    /// Copies a fresh value, with its deadline, over whatever `to` held. Says whether there was one.
    pub fn copy(&mut self, from: &Key, to: &Key) -> Result<bool, OutOfMemory> {
        let is_loaded = self.shard(to).open(to.space).is_loaded();
        let Some(entry) = self.peek(from) else { return Ok(false) };
        let options = WriteOptions { kind: entry.kind(), ..WriteOptions::with_deadline(entry.deadline()) };
        let len = entry.contents().map(Contents::len);
        let layout = Layout::new(to.bytes, len, options.deadline.is_some(), is_loaded);
        let object_bytes = len.map(heap_size).or(entry.object().map(Object::memory)).unwrap_or(0);
        let bytes = if layout.spilled { object_bytes + Spilled::overhead(to.bytes) } else { 0 };
        self.make_room(Some(from), 0, |locked| Some(locked.growth(to, layout)? + bytes))?;
        let reserved = self.store.budget.charge(Purpose::Pending, bytes);
        let budget = &self.store.budget;
        let entry = self.peek(from).expect("the original was spared");
        let (text, object) = match (entry.object(), entry.bytes().unwrap_or_default()) {
            (Some(Object::Filter(filter)), _) => (Vec::new(), Some(Object::Filter(filter.clone()))),
            (Some(Object::Large(large)), _) => (Vec::new(), Some(Object::Large(large.duplicate()))),
            (_, text) if layout.spilled => {
                (Vec::new(), Some(Object::Text(LongText::new(&text, text.len(), budget))))
            }
            (_, text) => (text.into_owned(), None),
        };
        drop(reserved);
        self.write(to, object.map_or(Body::Packed(&text), Body::Spilled), options);
        Ok(true)
    }

    #[inline]
    pub(super) fn write_text(
        &mut self,
        key: &Key,
        text: &[u8],
        options: WriteOptions,
    ) -> Result<(), OutOfMemory> {
        let now = self.now;
        let budget = &self.store.budget;
        let shard = self.shard(key);
        let found = shard.find(key, now).map(|(handle, _)| handle);
        let space = &shard.spaces[key.space];
        let layout = Layout::new(key.bytes, Some(text.len()), options.deadline.is_some(), space.is_loaded());
        if layout.spilled {
            return self.write_long_text(key, text, options);
        }
        if space.values.growth(found, layout).is_some_and(|bytes| budget.has_room_for(bytes)) {
            shard.write(key, found, None, Body::Packed(text), options, now);
            self.schedule_sweep(key, options.deadline);
            return Ok(());
        }
        let credit = found.map_or(0, |handle| space.values.get(handle).freeable_bytes());
        if found.is_none()
            && let slot @ Some(_) = self.take_victims_slot(key, layout)
        {
            let options = WriteOptions { takes_over: true, ..options };
            self.shard(key).write(key, slot, None, Body::Packed(text), options, now);
            self.schedule_sweep(key, options.deadline);
        } else {
            self.make_room(Some(key), credit, |locked| locked.growth(key, layout))?;
            self.write(key, Body::Packed(text), options);
        }
        Ok(())
    }

    fn write_long_text(&mut self, key: &Key, text: &[u8], options: WriteOptions) -> Result<(), OutOfMemory> {
        let now = self.now;
        let store = self.store;
        let budget = &store.budget;
        let credit = self.freeable_bytes(key);
        let mut reserved = self.room_for_object(key, heap_size(text.len()), options.deadline, credit)?;
        // The old value goes first, so that the two are never resident together.
        let shard = self.shard(key);
        let mut usage = None;
        if let Some((handle, _)) = shard.find(key, now) {
            let table = &mut shard.spaces[key.space].values;
            usage = Some(table.get(handle).usage());
            table.discard(key.hash, handle);
        }
        reserved.set(heap_size(text.len()));
        store.free_garbage_over_limit();
        let body = Body::Spilled(Object::Text(LongText::new(text, text.len(), budget)));
        drop(reserved);
        shard.write(key, None, usage, body, options, now);
        self.schedule_sweep(key, options.deadline);
        Ok(())
    }

    /// Moves a fresh entry to another key or size class. A full store must still let keys be given a
    /// deadline, so this may use the budget's slack.
    fn relocate(
        &mut self,
        from: &Key,
        to: &Key,
        deadline: Option<u64>,
        cause: Cause,
    ) -> Result<(), OutOfMemory> {
        let now = self.now;
        let budget = &self.store.budget;
        let is_loaded = self.shard(to).open(to.space).is_loaded();
        let entry = self.peek(from).expect("the entry is fresh");
        let text_len = entry.contents().map(Contents::len);
        let is_packed = entry.object().is_none();
        let layout = Layout::new(to.bytes, text_len, deadline.is_some(), is_loaded);
        let bytes = match text_len {
            _ if !layout.spilled => 0,
            Some(len) if is_packed => heap_size(len) + Spilled::overhead(to.bytes),
            _ => Spilled::overhead(to.bytes).saturating_sub(Spilled::overhead(from.bytes)),
        };
        let need = |locked: &mut Self| Some(locked.growth(to, layout)? + bytes);
        if self.make_room(Some(from), 0, need).is_err() {
            need(self).filter(|&bytes| bytes == 0 || budget.has_slack_for(bytes)).ok_or(OutOfMemory)?;
        }
        let shard = self.shard(from);
        let handle = shard.find_fresh(from, now).expect("the entry was spared");
        let table = &mut shard.spaces[from.space].values;
        let entry = table.get(handle);
        let usage = entry.usage();
        let kind = entry.kind();
        let slowness = entry.slowness();
        let text = entry.bytes().filter(|_| is_packed || !layout.spilled).unwrap_or_default().into_owned();
        let body = match table.remove(from.hash, handle) {
            _ if !layout.spilled => Body::Packed(&text),
            Some(object) => Body::Spilled(object),
            None => Body::Spilled(Object::Text(LongText::new(&text, text.len(), budget))),
        };
        self.schedule_sweep(to, body.first_part_deadline());
        let shard = self.shard(to);
        let replacing = shard.find(to, now).map(|(handle, _)| handle);
        shard.write(
            to,
            replacing,
            Some(usage),
            body,
            WriteOptions { kind, slowness, cause, ..WriteOptions::with_deadline(deadline) },
            now,
        );
        self.schedule_sweep(to, deadline);
        Ok(())
    }

    pub(super) fn room_for_object(
        &mut self,
        key: &Key,
        bytes: usize,
        deadline: Option<u64>,
        credit: usize,
    ) -> Result<Charge, OutOfMemory> {
        let layout =
            Layout::new(key.bytes, None, deadline.is_some(), self.shard(key).open(key.space).is_loaded());
        let bytes = bytes.saturating_add(Spilled::overhead(key.bytes));
        self.make_room(Some(key), credit, |locked| locked.growth(key, layout)?.checked_add(bytes))?;
        // Held while the object is built, so that another thread does not count on the same room, and
        // dropped before it is stored, so that it never counts twice.
        Ok(self.store.budget.charge(Purpose::Pending, bytes.saturating_sub(credit)))
    }

    fn edit_object<T>(&mut self, key: &Key, edit: impl FnOnce(&mut Object) -> T) -> Option<T> {
        self.edit_object_if(key, |object| (edit(object), true))
    }

    /// `edit` also says whether it changed anything.
    pub(super) fn edit_object_if<T>(
        &mut self,
        key: &Key,
        edit: impl FnOnce(&mut Object) -> (T, bool),
    ) -> Option<T> {
        let now = self.now;
        let shard = self.shard(key);
        let handle = shard.find_fresh(key, now)?;
        shard.touch(key.space, handle, Access::Write, now);
        let space = &mut shard.spaces[key.space];
        let ((result, has_changed), first_part) =
            space.values.edit_object(handle, |object| (edit(object), object.first_part_deadline()))?;
        if has_changed {
            shard.changes.key_changed(space.source.as_mut(), key, Cause::Invalidation, Some(Change::Written));
        }
        shard.sample_edit(key, handle, now);
        self.schedule_sweep(key, first_part);
        Some(result)
    }

    pub(super) fn write(&mut self, key: &Key, body: Body, options: WriteOptions) {
        let now = self.now;
        self.schedule_sweep(key, body.first_part_deadline());
        let shard = self.shard(key);
        let replacing = shard.find(key, now).map(|(handle, _)| handle);
        shard.write(key, replacing, None, body, options, now);
        self.schedule_sweep(key, options.deadline);
        if replacing.is_some() {
            self.store.free_garbage_over_limit();
        }
    }

    fn growth(&mut self, key: &Key, layout: Layout) -> Option<usize> {
        let table = &self.shard(key).open(key.space).values;
        table.growth(table.find(key).map(|(handle, _)| handle), layout)
    }

    pub(super) fn freeable_bytes(&mut self, key: &Key) -> usize {
        self.shard(key).open(key.space).values.find(key).map_or(0, |(_, entry)| entry.freeable_bytes())
    }
}
