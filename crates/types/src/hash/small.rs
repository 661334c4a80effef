//! The small form: fields and values in turn, in the order that they came, and their deadlines beside them.

use std::ops::Range;

use tidewall_store::heap_size;
use tidewall_store::packed::{self, Items};

use super::{LONGEST_PACKED_ITEM, MOST_PACKED_FIELDS, Pair};
use crate::members::{MOST_PACKED_BYTES, is_same};

const NEVER: u64 = u64::MAX;

#[derive(Clone)]
pub(super) struct Small {
    pub run: Vec<u8>,
    /// By position, where those past the end have none. It is empty if no field has one.
    pub deadlines: Vec<u64>,
    first: u64,
}

/// Where a pair lies in a run, with the lengths that lead its items.
struct Span {
    position: usize,
    field: usize,
    value: Range<usize>,
}

impl Small {
    #[inline]
    pub(super) fn new(run: Vec<u8>) -> Self {
        Self { run, deadlines: Vec::new(), first: NEVER }
    }

    #[inline]
    pub(super) fn memory(&self) -> usize {
        heap_size(self.run.capacity()) + heap_size(size_of::<u64>() * self.deadlines.capacity())
    }

    #[inline]
    pub(super) fn first_deadline(&self) -> Option<u64> {
        (self.first != NEVER).then_some(self.first)
    }

    /// Gives the field's position and whether it is new, or nothing if the pair does not fit in this form.
    #[inline]
    pub(super) fn put(&mut self, field: &[u8], value: &[u8]) -> Option<(usize, bool)> {
        let run = &mut self.run;
        if field.len().max(value.len()) > LONGEST_PACKED_ITEM {
            return None;
        }
        let most_added = field.len() + value.len() + 2;
        match find(run, field) {
            Ok(span) if span.value.len() == value.len() + 1 => {
                run[span.value][1..].copy_from_slice(value);
                Some((span.position, false))
            }
            _ if run.len() + most_added > MOST_PACKED_BYTES => None,
            Ok(span) => {
                packed::splice(run, span.value, &[value]);
                Some((span.position, false))
            }
            Err(fields) if fields >= MOST_PACKED_FIELDS => None,
            Err(fields) => {
                packed::push(run, field);
                packed::push(run, value);
                Some((fields, true))
            }
        }
    }

    pub(super) fn remove(&mut self, field: &[u8]) -> bool {
        let Ok(span) = find(&self.run, field) else { return false };
        self.run.drain(span.field..span.value.end);
        if span.position < self.deadlines.len() {
            self.deadlines.remove(span.position);
            self.find_first();
        }
        true
    }

    #[inline]
    pub(super) fn set_deadline_at(&mut self, position: usize, deadline: Option<u64>) {
        if position >= self.deadlines.len() {
            if deadline.is_none() {
                return;
            }
            self.deadlines.resize(position + 1, NEVER);
        }
        let deadline = deadline.unwrap_or(NEVER);
        let old = std::mem::replace(&mut self.deadlines[position], deadline);
        if deadline <= self.first {
            self.first = deadline;
        } else if old == self.first {
            self.find_first();
        }
    }

    pub(super) fn remove_expired(&mut self, now: u64) -> usize {
        let mut kept = Vec::with_capacity(self.run.len());
        for (position, (field, value)) in pairs(&self.run).enumerate() {
            if deadline_at(&self.deadlines, position).is_none_or(|deadline| deadline >= now) {
                packed::push(&mut kept, field);
                packed::push(&mut kept, value);
            }
        }
        kept.shrink_to_fit();
        self.run = kept;
        let before = self.deadlines.len();
        self.deadlines.retain(|&deadline| deadline >= now);
        let removed = before - self.deadlines.len();
        self.find_first();
        removed
    }

    pub(super) fn lapsed_len(&self, now: u64) -> Option<usize> {
        let len = self.deadlines.len();
        let have_all_passed = len > 0 && self.deadlines.iter().all(|&deadline| deadline < now);
        (have_all_passed && pairs(&self.run).count() == len).then_some(len)
    }

    fn find_first(&mut self) {
        self.first = self.deadlines.iter().copied().min().unwrap_or(NEVER);
        if self.first == NEVER {
            self.deadlines = Vec::new();
        }
    }
}

#[inline]
pub(super) fn deadline_at(deadlines: &[u64], position: usize) -> Option<u64> {
    deadlines.get(position).copied().filter(|&deadline| deadline != NEVER)
}

#[inline]
pub(super) fn position(run: &[u8], field: &[u8]) -> Option<usize> {
    find(run, field).ok().map(|span| span.position)
}

/// A field's span, or else how many fields there are.
#[inline]
fn find(run: &[u8], wanted: &[u8]) -> Result<Span, usize> {
    let mut items = Items::new(run);
    let mut position = 0_usize;
    loop {
        let field = items.offset();
        let is_wanted = is_same(items.next().ok_or(position)?, wanted);
        let value = items.offset();
        items.next().ok_or(position)?;
        if is_wanted {
            return Ok(Span { position, field, value: value..items.offset() });
        }
        position += 1;
    }
}

#[inline]
pub(super) fn pairs(run: &[u8]) -> impl Iterator<Item = Pair<'_>> + Clone {
    let mut items = Items::new(run);
    std::iter::from_fn(move || Some((items.next()?, items.next()?)))
}
