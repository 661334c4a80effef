//! One shard's part of a database or a source.

use std::any::Any;
use std::sync::Arc;

use hashbrown::HashTable;

use crate::budget::{Budget, Purpose};
use crate::key::{Hasher, Key};
use crate::table::Table;

/// A load under way. While it is its key's ticket, readers may join it and its result may be stored.
pub trait Ticket: Any + Send + Sync {
    fn key(&self) -> &[u8];
}

/// Whose keys a space holds. A `grace` is how many milliseconds stale copies stay.
#[derive(Clone, Copy)]
pub(crate) enum SpaceKind {
    Database,
    /// Values that an origin can give again.
    Loaded {
        grace: u64,
    },
    /// Clients' own values, which have tickets and negative entries all the same.
    Leased {
        grace: u64,
    },
}

pub(crate) struct Space {
    pub kind: SpaceKind,
    pub values: Table,
    pub hits: u64,
    pub misses: u64,
    /// Present for a source.
    pub source: Option<SourceState>,
}

/// What a source's keys have besides their values.
pub(crate) struct SourceState {
    /// False for a leased source, whose keys have no stamps.
    pub has_origin: bool,
    /// Remembered nulls and failures.
    pub negative_entries: Table,
    /// No remembered failure has a later deadline.
    pub failures_until: u64,
    pub tickets: HashTable<(u64, Arc<dyn Ticket>)>,
}

impl Space {
    pub(crate) fn new(budget: &Arc<Budget>, hasher: Hasher, kind: SpaceKind) -> Self {
        let (purpose, grace) = match kind {
            SpaceKind::Database => (None, None),
            SpaceKind::Loaded { grace } => (Some(Purpose::Loaded), Some(grace)),
            SpaceKind::Leased { grace } => (None, Some(grace)),
        };
        let values = Table::new(budget, hasher, purpose, grace.unwrap_or(0));
        let source = grace.map(|_| SourceState {
            has_origin: matches!(kind, SpaceKind::Loaded { .. }),
            negative_entries: Table::new(budget, hasher, Some(Purpose::NegativeEntries), 0),
            failures_until: 0,
            tickets: HashTable::new(),
        });
        Self { kind, values, hits: 0, misses: 0, source }
    }

    #[inline]
    pub(crate) fn is_loaded(&self) -> bool {
        matches!(self.kind, SpaceKind::Loaded { .. })
    }

    /// A source counts its own misses, by what became of them.
    pub(crate) fn client_misses(&self) -> u64 {
        if self.is_loaded() { 0 } else { self.misses }
    }

    pub(crate) fn next_due(&self) -> u64 {
        self.tables().map(Table::next_due).fold(self.values.next_part_due(), u64::min)
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = &Table> {
        std::iter::once(&self.values).chain(self.source.as_ref().map(|source| &source.negative_entries))
    }
}

impl SourceState {
    /// Counts the negative entries that have a cause. They are short-lived, so few others are looked at.
    pub(crate) fn failures(&self, now: u64) -> usize {
        if now > self.failures_until {
            return 0;
        }
        self.negative_entries.count_due(self.failures_until.saturating_add(1), |entry| {
            entry.is_fresh(now) && entry.text().is_some_and(|cause| !cause.is_empty())
        })
    }

    pub(crate) fn ticket(&self, key: &Key) -> Option<&Arc<dyn Ticket>> {
        self.tickets.find(key.hash, |(_, ticket)| ticket.key() == key.bytes).map(|(_, ticket)| ticket)
    }

    /// Removes the key's ticket if it passes `wanted`.
    pub(crate) fn take_ticket(&mut self, key: &Key, wanted: impl Fn(&dyn Ticket) -> bool) -> bool {
        let found = self.tickets.find_entry(key.hash, |(_, held)| held.key() == key.bytes && wanted(&**held));
        let taken = found.map(|entry| entry.remove().0).is_ok();
        if self.tickets.is_empty() && self.tickets.capacity() > 64 {
            self.tickets = HashTable::new();
        }
        taken
    }

    pub(crate) fn remove_negative_entry(&mut self, key: &Key) {
        if let Some((handle, _)) = self.negative_entries.find(key) {
            self.negative_entries.remove(key.hash, handle);
        }
    }
}
