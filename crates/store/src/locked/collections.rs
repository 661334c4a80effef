//! Changing and storing collections, in whichever form they are.

use std::any::Any;

use super::Locked;
use crate::budget::OutOfMemory;
use crate::collection::{Collection, EditError, Large, WrongType};
use crate::key::Key;
use crate::object::Object;
use crate::shard::WriteOptions;
use crate::table::Body;

impl Locked<'_> {
    /// Lets `edit` change the key's collection, or an empty one if it has none. `edit` gives its result and
    /// whether it changed anything. A collection that is left empty is removed, and the deadline stays.
    ///
    /// `growth` is about how many bytes the edit may add, and is refused beforehand if there is no room for
    /// it. With 0 nothing is refused, so a full store can still be emptied.
    #[inline]
    pub fn edit<C: Collection, T>(
        &mut self,
        key: &Key,
        growth: usize,
        edit: impl FnOnce(&mut C) -> (T, bool),
    ) -> Result<T, EditError> {
        if growth > 0 && !self.store.budget.has_room_for(growth) {
            self.peek(key).map(|entry| entry.with_view::<C, _>(|_| ())).transpose()?;
            self.make_room(Some(key), 0, |_| Some(growth))?;
        }
        let (mut collection, deadline) = match self.peek(key) {
            None => (C::default(), None),
            Some(entry) if entry.kind() != Some(C::KIND) => return Err(WrongType.into()),
            Some(entry) => {
                let Some(packed) = entry.contents() else { return Ok(self.edit_large(key, edit)) };
                let mut bytes = Vec::with_capacity(packed.len() + growth.min(1024));
                packed.append_to(&mut bytes);
                (C::from_packed(bytes), entry.deadline())
            }
        };
        let (result, has_changed) = edit(&mut collection);
        if has_changed {
            // The change is made, so it is stored whatever happens; upkeep makes up for a page too many.
            if self.put_collection_ref(key, &mut collection, deadline).is_err() {
                let was_admitted = std::mem::replace(&mut self.admitted, true);
                let stored = self.put_collection_ref(key, &mut collection, deadline);
                self.admitted = was_admitted;
                stored?;
            }
        }
        Ok(result)
    }

    /// Makes room for growth that a full store needs in order to be emptied, so it may use the budget's slack.
    #[inline]
    pub fn make_room_within_slack(&mut self, key: &Key, growth: usize) -> Result<(), OutOfMemory> {
        let fits = growth == 0
            || self.make_room(Some(key), 0, |_| Some(growth)).is_ok()
            || self.store.budget.has_slack_for(growth);
        if fits { Ok(()) } else { Err(OutOfMemory) }
    }

    /// Stores a collection in place of whatever the key held. An empty one removes the key.
    pub fn put_collection<C: Collection>(
        &mut self,
        key: &Key,
        mut collection: C,
        deadline: Option<u64>,
    ) -> Result<(), OutOfMemory> {
        self.put_collection_ref(key, &mut collection, deadline)
    }

    /// Takes a large collection out of `collection`, but only if it is stored.
    #[inline]
    fn put_collection_ref<C: Collection>(
        &mut self,
        key: &Key,
        collection: &mut C,
        deadline: Option<u64>,
    ) -> Result<(), OutOfMemory> {
        let options = WriteOptions { kind: Some(C::KIND), ..WriteOptions::with_deadline(deadline) };
        if collection.is_empty() {
            self.remove(key);
        } else if let Some(packed) = collection.packed() {
            self.write_text(key, packed, options)?;
        } else {
            let credit = self.freeable_bytes(key);
            drop(self.room_for_object(key, Large::memory(collection), deadline, credit)?);
            self.write(key, Body::Spilled(Object::Large(Box::new(std::mem::take(collection)))), options);
        }
        Ok(())
    }

    fn edit_large<C: Collection, T>(&mut self, key: &Key, edit: impl FnOnce(&mut C) -> (T, bool)) -> T {
        let edited = self.edit_object_if(key, |object| {
            let Object::Large(large) = object else { unreachable!("a collection without bytes is large") };
            let collection: &mut C =
                (&mut **large as &mut dyn Any).downcast_mut().expect("its kind is its type");
            let (result, has_changed) = edit(collection);
            let is_small = collection.is_empty() || collection.packed().is_some();
            ((result, is_small.then(|| collection.clone())), has_changed)
        });
        let (result, small) = edited.expect("the key is fresh");
        if let Some(small) = small {
            let deadline = self.peek(key).and_then(|entry| entry.deadline());
            // Without room for a slot it stays where it is, which works as well.
            let _ = self.put_collection(key, small, deadline);
        }
        result
    }
}
