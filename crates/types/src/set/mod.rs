//! Sets. A small one lists in the order that its members came, or in ascending order if they are integers.

pub(crate) mod integers;
mod large;
mod small;

use std::sync::Weak;

use tidewall_store::pieces::{Numbered, PieceRecorder, Unrecorded};
use tidewall_store::{Collection, Kind, heap_size};

use self::large::Large;
use self::small::Small;
use crate::members::{Either, Form, Table};

/// Redis's `set-max-intset-entries`.
pub const MOST_PACKED_INTEGERS: usize = 512;
/// Redis's `set-max-listpack-entries`.
pub const MOST_PACKED_MEMBERS: usize = 128;
/// Redis's `set-max-listpack-value`.
pub const LONGEST_PACKED_MEMBER: usize = 64;

#[derive(Clone)]
pub struct Set(Form<Vec<u8>, Large>);

#[derive(Clone, Copy)]
pub struct SetView<'a>(Form<Small<'a>, &'a Table>);

impl Default for Set {
    fn default() -> Self {
        Self::from_packed(Vec::new())
    }
}

impl Set {
    /// Says whether the member is new.
    #[inline]
    pub fn insert(&mut self, member: &[u8]) -> bool {
        let bytes = match &mut self.0 {
            Form::Large(large) => return large.table.insert(member, &[]),
            Form::Packed(bytes) => bytes,
        };
        if let Some(is_new) = small::insert(bytes, member) {
            return is_new;
        }
        let mut table = Table::default();
        for member in self.view().iter().chain([member]) {
            table.insert(member, &[]);
        }
        self.0 = Form::Large(Large { table, unrecorded: Unrecorded::NONE });
        true
    }

    /// Says whether it had the member.
    pub fn remove(&mut self, member: &[u8]) -> bool {
        let Some(position) = self.view().position(member) else { return false };
        self.remove_at(position);
        true
    }

    /// Removes the member at a position of [`SetView::iter`].
    pub fn remove_at(&mut self, position: usize) {
        match &mut self.0 {
            Form::Packed(bytes) => small::remove_at(bytes, position),
            Form::Large(large) => large.remove_at(position),
        }
    }
}

impl<'a> SetView<'a> {
    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            Form::Packed(small) => small.len(),
            Form::Large(table) => table.len(),
        }
    }

    pub fn is_empty(self) -> bool {
        self.iter().next().is_none()
    }

    #[inline]
    pub fn contains(self, member: &[u8]) -> bool {
        self.position(member).is_some()
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = &'a [u8]> + Clone {
        match self.0 {
            Form::Packed(small) => Either::Left(small.iter()),
            Form::Large(table) => Either::Right(table.iter().map(|(member, _)| member)),
        }
    }

    /// Finds the member at any position of [`iter`](Self::iter) in constant time. While a member stays in a
    /// set that is not packed, its position never rises.
    pub fn by_position(self) -> impl Fn(usize) -> &'a [u8] {
        let is_run = matches!(self.0, Form::Packed(Small::Texts(_)));
        let texts = if is_run { self.iter().collect() } else { Vec::new() };
        move |position| match self.0 {
            Form::Packed(Small::Texts(_)) => texts[position],
            Form::Packed(Small::Integers(integers)) => integers.get(position),
            Form::Large(table) => table.get(position).0,
        }
    }

    pub fn is_packed(self) -> bool {
        matches!(self.0, Form::Packed(_))
    }

    /// Redis's name for this form.
    pub fn encoding(self) -> &'static str {
        match self.0 {
            Form::Packed(Small::Integers(_)) => "intset",
            Form::Packed(Small::Texts(_)) => "listpack",
            Form::Large(_) => "hashtable",
        }
    }

    #[inline]
    fn position(self, member: &[u8]) -> Option<usize> {
        match self.0 {
            Form::Packed(small) => small.search(member).ok(),
            Form::Large(table) => table.position(member),
        }
    }
}

impl Collection for Set {
    const KIND: Kind = Kind::Set;
    type View<'a> = SetView<'a>;

    #[inline]
    fn from_packed(bytes: Vec<u8>) -> Self {
        Self(Form::Packed(bytes))
    }

    #[inline]
    fn packed(&self) -> Option<&[u8]> {
        if let Form::Packed(bytes) = &self.0 { Some(bytes) } else { None }
    }

    #[inline]
    fn view(&self) -> SetView<'_> {
        match &self.0 {
            Form::Packed(bytes) => Self::view_packed(bytes),
            Form::Large(large) => SetView(Form::Large(&large.table)),
        }
    }

    #[inline]
    fn view_packed(bytes: &[u8]) -> SetView<'_> {
        SetView(Form::Packed(Small::of(bytes)))
    }

    #[inline]
    fn is_empty(&self) -> bool {
        match &self.0 {
            Form::Packed(bytes) => bytes.is_empty(),
            Form::Large(large) => large.table.len() == 0,
        }
    }

    #[inline]
    fn memory(&self) -> usize {
        match &self.0 {
            Form::Packed(bytes) => heap_size(bytes.capacity()),
            Form::Large(large) => large.table.memory(),
        }
    }

    fn begin_capture(&mut self, recorder: &Weak<dyn PieceRecorder>) {
        if let Form::Large(large) = &mut self.0 {
            large.unrecorded = Unrecorded::numbered(recorder, large.table.len(), large.table.memory());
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
