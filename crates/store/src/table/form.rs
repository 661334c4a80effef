//! Whether a source's entry is coded, and with which of its table's dictionaries.
//!
//! Entries of one form have size classes of their own. So the compactor finds its work without a search, and a table
//! sees from its classes when a dictionary has no entry left.

use std::sync::Arc;

use crate::compact::Dictionary;

/// One is in use and one is being replaced. The rest are for a table that was set aside half way through.
const PLACES: usize = 4;

/// 0 for a new entry. Then two for each place of a dictionary: coded with it, and left plain by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Form(pub(super) u8);

impl Form {
    /// As it was written. The compactor has not seen it.
    pub(crate) const NEW: Self = Self(0);

    pub(super) fn coded(place: usize) -> Self {
        Self(2 * place as u8 + 1)
    }

    pub(super) fn left_plain(place: usize) -> Self {
        Self(2 * place as u8 + 2)
    }

    /// The place of the dictionary that the compactor last tried on the entry.
    pub(super) fn place(self) -> Option<usize> {
        self.0.checked_sub(1).map(|form| usize::from(form / 2))
    }
}

pub(super) struct Dictionaries([Option<Arc<Dictionary>>; PLACES]);

/// For looking at a slot's header alone.
pub(super) static NO_DICTIONARIES: Dictionaries = Dictionaries::NONE;

impl Dictionaries {
    pub(super) const NONE: Self = Self([const { None }; PLACES]);

    /// The one that entries of this form are coded with, if they are coded.
    #[inline(always)]
    pub(super) fn of(&self, form: Form) -> Option<&Dictionary> {
        let place = &self.0[usize::from(form.0 / 2) % PLACES];
        (form.0 % 2 == 1).then(|| place.as_deref().expect("a table keeps the dictionaries of its entries"))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    pub(super) fn has(&self, place: usize) -> bool {
        self.0[place].is_some()
    }

    pub(super) fn place_of(&self, dictionary: &Arc<Dictionary>) -> Option<usize> {
        self.0.iter().position(|held| held.as_ref().is_some_and(|held| Arc::ptr_eq(held, dictionary)))
    }

    /// Gives the dictionary's place, or `None` if it had none and none is free.
    pub(super) fn hold(&mut self, dictionary: &Arc<Dictionary>) -> Option<usize> {
        self.place_of(dictionary).or_else(|| {
            let place = self.0.iter().position(Option::is_none)?;
            self.0[place] = Some(Arc::clone(dictionary));
            Some(place)
        })
    }

    pub(super) fn retain(&mut self, is_used: impl Fn(usize) -> bool) {
        for (place, held) in self.0.iter_mut().enumerate() {
            held.take_if(|_| !is_used(place));
        }
    }
}
