//! Hashes. A small one is its fields and values in turn, in the order that they came.

use std::ops::Range;

use tidewall_store::packed::{self, Items};
use tidewall_store::{Collection, Kind, heap_size};

use crate::members::{Either, Form, MOST_PACKED_BYTES, Table, is_same};

/// Redis's `hash-max-listpack-entries`.
pub const MOST_PACKED_FIELDS: usize = 512;
/// Redis's `hash-max-listpack-value`.
pub const LONGEST_PACKED_ITEM: usize = 64;

/// A field and its value.
pub type Pair<'a> = (&'a [u8], &'a [u8]);

#[derive(Clone)]
pub struct Hash(Form<Vec<u8>, Table>);

#[derive(Clone, Copy)]
pub struct HashView<'a>(Form<&'a [u8], &'a Table>);

impl Default for Hash {
    fn default() -> Self {
        Self::from_packed(Vec::new())
    }
}

impl Hash {
    /// Says whether the field is new.
    #[inline]
    pub fn insert(&mut self, field: &[u8], value: &[u8]) -> bool {
        let run = match &mut self.0 {
            Form::Large(table) => return table.insert(field, value),
            Form::Packed(run) => run,
        };
        if field.len().max(value.len()) <= LONGEST_PACKED_ITEM {
            let found = find(run, field);
            let most_added = field.len() + value.len() + 2;
            match found {
                Ok(span) if span.value.len() == value.len() + 1 => {
                    run[span.value][1..].copy_from_slice(value);
                    return false;
                }
                _ if run.len() + most_added > MOST_PACKED_BYTES => {}
                Ok(span) => {
                    packed::splice(run, span.value, &[value]);
                    return false;
                }
                Err(fields) if fields >= MOST_PACKED_FIELDS => {}
                Err(_) => {
                    packed::push(run, field);
                    packed::push(run, value);
                    return true;
                }
            }
        }
        let mut table = Table::default();
        for (field, value) in pairs(run) {
            table.insert(field, value);
        }
        let is_new = table.insert(field, value);
        self.0 = Form::Large(table);
        is_new
    }

    /// Says whether it had the field.
    pub fn remove(&mut self, field: &[u8]) -> bool {
        match &mut self.0 {
            Form::Packed(run) => {
                let Ok(span) = find(run, field) else { return false };
                run.drain(span.field..span.value.end);
            }
            Form::Large(table) => {
                let Some(position) = table.position(field) else { return false };
                table.remove_at(position);
            }
        }
        true
    }
}

impl<'a> HashView<'a> {
    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            Form::Packed(run) => Items::new(run).count() / 2,
            Form::Large(table) => table.len(),
        }
    }

    pub fn is_empty(self) -> bool {
        self.iter().next().is_none()
    }

    #[inline]
    pub fn get(self, field: &[u8]) -> Option<&'a [u8]> {
        match self.0 {
            Form::Packed(run) => pairs(run).find(|(name, _)| is_same(name, field)).map(|(_, value)| value),
            Form::Large(table) => table.position(field).map(|position| table.get(position).1),
        }
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Pair<'a>> + Clone {
        match self.0 {
            Form::Packed(run) => Either::Left(pairs(run)),
            Form::Large(table) => Either::Right(table.iter()),
        }
    }

    /// Finds the pair at any position of [`iter`](Self::iter) in constant time. While a field stays in the
    /// hash, its position never rises.
    pub fn by_position(self) -> impl Fn(usize) -> Pair<'a> {
        let form = match self.0 {
            Form::Packed(run) => Form::Packed(pairs(run).collect::<Vec<_>>()),
            Form::Large(table) => Form::Large(table),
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
        if self.is_packed() { "listpack" } else { "hashtable" }
    }
}

impl Collection for Hash {
    const KIND: Kind = Kind::Hash;
    type View<'a> = HashView<'a>;

    #[inline]
    fn from_packed(bytes: Vec<u8>) -> Self {
        Self(Form::Packed(bytes))
    }

    #[inline]
    fn packed(&self) -> Option<&[u8]> {
        if let Form::Packed(run) = &self.0 { Some(run) } else { None }
    }

    #[inline]
    fn view(&self) -> HashView<'_> {
        HashView(match &self.0 {
            Form::Packed(run) => Form::Packed(run),
            Form::Large(table) => Form::Large(table),
        })
    }

    #[inline]
    fn view_packed(bytes: &[u8]) -> HashView<'_> {
        HashView(Form::Packed(bytes))
    }

    #[inline]
    fn is_empty(&self) -> bool {
        match &self.0 {
            Form::Packed(run) => run.is_empty(),
            Form::Large(table) => table.len() == 0,
        }
    }

    #[inline]
    fn memory(&self) -> usize {
        match &self.0 {
            Form::Packed(run) => heap_size(run.capacity()),
            Form::Large(table) => table.memory(),
        }
    }
}

/// Where a pair lies in a run, with the lengths that lead its items.
struct Span {
    field: usize,
    value: Range<usize>,
}

/// A field's span, or else how many fields there are.
#[inline]
fn find(run: &[u8], wanted: &[u8]) -> Result<Span, usize> {
    let mut items = Items::new(run);
    let mut passed = 0_usize;
    loop {
        let field = items.offset();
        let is_wanted = is_same(items.next().ok_or(passed)?, wanted);
        let value = items.offset();
        items.next().ok_or(passed)?;
        if is_wanted {
            return Ok(Span { field, value: value..items.offset() });
        }
        passed += 1;
    }
}

#[inline]
fn pairs(run: &[u8]) -> impl Iterator<Item = Pair<'_>> + Clone {
    let mut items = Items::new(run);
    std::iter::from_fn(move || Some((items.next()?, items.next()?)))
}
