//! Hashes, whose fields may have deadlines. A deadline is the last Unix millisecond in which its field is there.

mod large;
mod queue;
mod small;
#[cfg(test)]
mod tests;

use std::sync::Weak;

use tidewall_store::packed::Items;
use tidewall_store::pieces::{Numbered, PieceRecorder, Unrecorded};
use tidewall_store::{Collection, Kind};

use self::large::Large;
use self::queue::Queue;
use self::small::{Small, pairs};
use crate::members::{Either, Form, is_same};

/// Redis's `hash-max-listpack-entries`.
pub const MOST_PACKED_FIELDS: usize = 512;
/// Redis's `hash-max-listpack-value`.
pub const LONGEST_PACKED_ITEM: usize = 64;
/// The latest deadline that Redis lets a field have.
pub const LATEST_DEADLINE: u64 = (1 << 46) - 1;

/// A field and its value.
pub type Pair<'a> = (&'a [u8], &'a [u8]);

#[derive(Clone)]
pub struct Hash(Form<Small, Large>);

/// A small hash is viewed as its run and its deadlines.
#[derive(Clone, Copy)]
pub struct HashView<'a>(Form<(&'a [u8], &'a [u64]), &'a Large>);

impl Default for Hash {
    fn default() -> Self {
        Self::from_packed(Vec::new())
    }
}

impl Hash {
    /// Stores a field with no deadline, and says whether it is new.
    #[inline]
    pub fn insert(&mut self, field: &[u8], value: &[u8]) -> bool {
        self.insert_until(field, value, None)
    }

    /// Says whether the field is new.
    #[inline]
    pub fn insert_until(&mut self, field: &[u8], value: &[u8], deadline: Option<u64>) -> bool {
        let (position, is_new) = self.put(field, value);
        self.set_deadline_at(position, deadline);
        is_new
    }

    /// Stores a field, which keeps any deadline that it has.
    #[inline]
    pub fn update(&mut self, field: &[u8], value: &[u8]) {
        self.put(field, value);
    }

    /// Does nothing if it lacks the field.
    pub fn set_deadline(&mut self, field: &[u8], deadline: Option<u64>) {
        if let Some(position) = self.view().position(field) {
            self.set_deadline_at(position, deadline);
        }
    }

    /// Says whether it had the field.
    pub fn remove(&mut self, field: &[u8]) -> bool {
        match &mut self.0 {
            Form::Packed(small) => small.remove(field),
            Form::Large(large) => {
                large.table.position(field).map(|position| large.remove_at(position)).is_some()
            }
        }
    }

    /// Gives the field's position, and whether it is new.
    #[inline]
    fn put(&mut self, field: &[u8], value: &[u8]) -> (usize, bool) {
        match &mut self.0 {
            Form::Large(large) => large.put(field, value),
            Form::Packed(small) => small.put(field, value).unwrap_or_else(|| self.grow_and_put(field, value)),
        }
    }

    #[cold]
    fn grow_and_put(&mut self, field: &[u8], value: &[u8]) -> (usize, bool) {
        let mut large = Large::default();
        for ((field, value), deadline) in self.view().with_deadlines() {
            let (position, _) = large.table.put(field, value);
            large.set_deadline_at(position, deadline);
        }
        let placed = large.table.put(field, value);
        self.0 = Form::Large(large);
        placed
    }

    #[inline]
    fn set_deadline_at(&mut self, position: usize, deadline: Option<u64>) {
        match &mut self.0 {
            Form::Packed(small) => small.set_deadline_at(position, deadline),
            Form::Large(large) => large.set_deadline_at(position, deadline),
        }
    }
}

impl<'a> HashView<'a> {
    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            Form::Packed((run, _)) => Items::new(run).count() / 2,
            Form::Large(large) => large.table.len(),
        }
    }

    pub fn is_empty(self) -> bool {
        self.iter().next().is_none()
    }

    #[inline]
    pub fn get(self, field: &[u8]) -> Option<&'a [u8]> {
        match self.0 {
            Form::Packed((run, _)) => {
                pairs(run).find(|(name, _)| is_same(name, field)).map(|(_, value)| value)
            }
            Form::Large(large) => large.table.position(field).map(|position| large.table.get(position).1),
        }
    }

    /// As [`get`](Self::get), for a hash that may still have expired fields.
    pub fn get_fresh(self, field: &[u8], now: u64) -> Option<&'a [u8]> {
        let has_expired =
            self.has_deadlines() && self.deadline(field)?.is_some_and(|deadline| deadline < now);
        self.get(field).filter(|_| !has_expired)
    }

    /// If it has the field, that field's deadline.
    pub fn deadline(self, field: &[u8]) -> Option<Option<u64>> {
        self.position(field).map(|position| self.deadline_at(position))
    }

    pub fn has_deadlines(self) -> bool {
        match self.0 {
            Form::Packed((_, deadlines)) => !deadlines.is_empty(),
            Form::Large(large) => large.queue.is_some(),
        }
    }

    /// About how much it may grow when this many fields are given deadlines.
    pub fn growth_for_deadlines(self, fields: usize) -> usize {
        let uncovered = match self.0 {
            Form::Packed(_) => 0,
            Form::Large(large) => {
                large.table.len() - large.queue.as_ref().map_or(0, |queue| queue.positions())
            }
        };
        fields * Queue::BYTES_PER_DEADLINE + uncovered * Queue::BYTES_PER_POSITION
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Pair<'a>> + Clone {
        match self.0 {
            Form::Packed((run, _)) => Either::Left(pairs(run)),
            Form::Large(large) => Either::Right(large.table.iter()),
        }
    }

    pub fn with_deadlines(self) -> impl Iterator<Item = (Pair<'a>, Option<u64>)> + Clone {
        self.iter().enumerate().map(move |(position, pair)| (pair, self.deadline_at(position)))
    }

    /// Finds the pair at any position of [`iter`](Self::iter) in constant time. While a field stays in the
    /// hash, its position never rises.
    pub fn by_position(self) -> impl Fn(usize) -> Pair<'a> {
        let form = match self.0 {
            Form::Packed((run, _)) => Form::Packed(pairs(run).collect::<Vec<_>>()),
            Form::Large(large) => Form::Large(&large.table),
        };
        move |position| match &form {
            Form::Packed(pairs) => pairs[position],
            Form::Large(table) => table.get(position),
        }
    }

    pub fn is_packed(self) -> bool {
        matches!(self.0, Form::Packed(_))
    }

    /// Redis's name for this form.
    pub fn encoding(self) -> &'static str {
        match self.0 {
            Form::Packed((_, [])) => "listpack",
            Form::Packed(_) => "listpackex",
            Form::Large(_) => "hashtable",
        }
    }

    fn position(self, field: &[u8]) -> Option<usize> {
        match self.0 {
            Form::Packed((run, _)) => small::position(run, field),
            Form::Large(large) => large.table.position(field),
        }
    }

    fn deadline_at(self, position: usize) -> Option<u64> {
        match self.0 {
            Form::Packed((_, deadlines)) => small::deadline_at(deadlines, position),
            Form::Large(large) => large.deadline_at(position),
        }
    }
}

impl Collection for Hash {
    const KIND: Kind = Kind::Hash;
    type View<'a> = HashView<'a>;

    #[inline]
    fn from_packed(bytes: Vec<u8>) -> Self {
        Self(Form::Packed(Small::new(bytes)))
    }

    #[inline]
    fn packed(&self) -> Option<&[u8]> {
        match &self.0 {
            Form::Packed(small) if small.deadlines.is_empty() => Some(&small.run),
            _ => None,
        }
    }

    #[inline]
    fn view(&self) -> HashView<'_> {
        HashView(match &self.0 {
            Form::Packed(small) => Form::Packed((&small.run, &small.deadlines)),
            Form::Large(large) => Form::Large(large),
        })
    }

    #[inline]
    fn view_packed(bytes: &[u8]) -> HashView<'_> {
        HashView(Form::Packed((bytes, &[])))
    }

    #[inline]
    fn is_empty(&self) -> bool {
        match &self.0 {
            Form::Packed(small) => small.run.is_empty(),
            Form::Large(large) => large.table.len() == 0,
        }
    }

    #[inline]
    fn memory(&self) -> usize {
        match &self.0 {
            Form::Packed(small) => small.memory(),
            Form::Large(large) => large.memory(),
        }
    }

    #[inline]
    fn first_deadline(&self) -> Option<u64> {
        match &self.0 {
            Form::Packed(small) => small.first_deadline(),
            Form::Large(large) => large.first().map(|(deadline, _)| deadline),
        }
    }

    fn lapsed_len(&self, now: u64) -> Option<usize> {
        self.first_deadline().filter(|&deadline| deadline < now)?;
        match &self.0 {
            Form::Packed(small) => small.lapsed_len(now),
            Form::Large(large) => large.lapsed_len(now),
        }
    }

    fn remove_expired(&mut self, now: u64, most: usize) -> usize {
        match &mut self.0 {
            Form::Packed(small) => small.remove_expired(now),
            Form::Large(large) => large.remove_expired(now, most),
        }
    }

    /// A small form that has deadlines is not [`packed`](Self::packed), but has no pieces either.
    fn has_pieces(&self) -> bool {
        matches!(self.0, Form::Large(_))
    }

    fn begin_capture(&mut self, recorder: &Weak<dyn PieceRecorder>) {
        if let Form::Large(large) = &mut self.0 {
            large.unrecorded = Unrecorded::numbered(recorder, large.table.len(), large.memory());
        }
    }

    fn advance_capture(&mut self) {
        if let Form::Large(large) = &mut self.0 {
            large.record_next();
        }
    }

    fn is_being_captured(&self) -> bool {
        matches!(&self.0, Form::Large(large) if large.unrecorded.is_awaited())
    }
}
