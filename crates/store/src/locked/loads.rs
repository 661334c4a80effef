//! What a source's keys have besides a fresh value: stale copies, negative entries and tickets.
//!
//! A miss issues a ticket. Any write, removal or flush voids it, and a load's result lands only on a
//! live ticket. That is the whole of why an invalidated value never comes back.

use std::sync::Arc;

use super::Locked;
use crate::changes::{Cause, Change};
use crate::collection::Kind;
use crate::evict::{Access, Cost, Usage};
use crate::key::Key;
use crate::shard::WriteOptions;
use crate::sizing::Attribution;
use crate::space::{SourceState, Ticket};
use crate::table::{Body, Entry, LONGEST_PACKED_KEY, Layout, Meta};

/// Longer causes are cut.
const LONGEST_CAUSE: usize = 400;

/// A remembered answer that is not a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NegativeEntry<'a> {
    Null,
    /// With its cause, which is never empty.
    Failure(&'a [u8]),
}

/// What a finished load leaves behind.
#[derive(Clone, Copy, Debug)]
pub enum Fill<'a> {
    /// A provisional value goes at its deadline and leaves no stale copy. With a `kind`, `text` is a packed
    /// collection.
    Value { text: &'a [u8], kind: Option<Kind>, deadline: Option<u64>, provisional: bool },
    /// The row is gone. That is remembered until the deadline, if there is one.
    Null { deadline: Option<u64> },
    /// Any value or stale copy stays.
    Failure { cause: &'a [u8], deadline: u64 },
    /// The load was given up.
    Nothing,
}

impl Locked<'_> {
    /// The key's value, if it is past its deadline but within its source's grace. `is_use` keeps it resident.
    #[inline]
    pub fn stale(&mut self, key: &Key, is_use: bool) -> Option<Entry<'_>> {
        let now = self.now;
        let shard = self.shard(key);
        shard.spaces.get(key.space).filter(|space| space.values.grace > 0)?;
        match shard.find(key, now)? {
            (_, true) => None,
            (handle, false) if is_use => Some(shard.touch(key.space, handle, Access::Read, now)),
            (handle, false) => Some(shard.spaces[key.space].values.get(handle)),
        }
    }

    /// The key's negative entry, and its deadline.
    #[inline]
    pub fn negative_entry(&mut self, key: &Key) -> Option<(NegativeEntry<'_>, u64)> {
        let now = self.now;
        let (_, entry) =
            self.source(key).negative_entries.find(key).filter(|(_, entry)| entry.is_fresh(now))?;
        let cause = entry.text_contents()?.plain()?;
        Some((
            if cause.is_empty() { NegativeEntry::Null } else { NegativeEntry::Failure(cause) },
            entry.deadline()?,
        ))
    }

    /// The key's live ticket.
    pub fn ticket(&mut self, key: &Key) -> Option<&Arc<dyn Ticket>> {
        self.source(key).ticket(key)
    }

    /// Makes `ticket` the key's live one, voiding any other.
    pub fn issue(&mut self, key: &Key, ticket: Arc<dyn Ticket>) {
        let source = self.source(key);
        source.take_ticket(key, |_| true);
        source.tickets.insert_unique(key.hash, (key.hash, ticket), |(hash, _)| *hash);
    }

    /// Why a source's key has no fresh value. Call it once for each read that begins a load, since it is also how
    /// the [simulations](crate::sizing) hear of that read.
    pub fn explain_miss(&mut self, key: &Key) -> Attribution {
        let now = self.now;
        self.shard(key).explain_miss(key, now)
    }

    /// Stores a finished load, unless its ticket was voided. Says whether the ticket was still live.
    pub fn fill(&mut self, key: &Key, ticket: &dyn Ticket, fill: Fill) -> bool {
        if !self.source(key).take_ticket(key, |live| std::ptr::addr_eq(live, ticket)) {
            return false;
        }
        match fill {
            Fill::Value { text, kind, deadline, provisional } => {
                let options = WriteOptions {
                    provisional,
                    cause: Cause::Load,
                    is_use: false,
                    kind,
                    ..WriteOptions::with_deadline(deadline)
                };
                if self.write_text(key, text, options).is_err() {
                    // Whatever was there is now known to be out of date.
                    self.remove_for(key, Cause::Load);
                }
                self.keep_sources_within_machine(Some(key));
            }
            Fill::Null { deadline } => {
                self.remove_for(key, Cause::Load);
                self.store.changes.sizing.note_expiry(key);
                if let Some(deadline) = deadline {
                    self.write_negative_entry(key, b"", deadline);
                }
            }
            Fill::Failure { cause, deadline } => {
                let cause =
                    if cause.is_empty() { b"failed" } else { &cause[..cause.len().min(LONGEST_CAUSE)] };
                self.write_negative_entry(key, cause, deadline);
            }
            Fill::Nothing => {}
        }
        true
    }

    /// Tells eviction what it takes to load a source's key again, and with it the source's other keys.
    pub fn set_cost(&mut self, key: &Key, cost: Cost) {
        let space = self.shard(key).open(key.space);
        debug_assert!(space.is_loaded() && cost.seconds > 0.0);
        space.values.load_seconds = Some(cost.seconds);
        if cost.slowness > 0
            && let Some((handle, _)) = space.values.find(key)
        {
            space.values.set_slowness(handle, cost.slowness);
            self.sample_again(key);
        }
    }

    /// Whether a source's key has a value, a stale copy, a negative entry or a ticket.
    pub fn is_resident(&mut self, key: &Key) -> bool {
        let now = self.now;
        self.shard(key).find(key, now).is_some()
            || self.negative_entry(key).is_some()
            || self.ticket(key).is_some()
    }

    /// Invalidates what is kept outside the store of a source's key, unless it is resident or watched. Says whether
    /// it did.
    pub fn forget(&mut self, key: &Key) -> bool {
        let changes = &self.store.changes;
        if self.is_resident(key) || changes.is_watched(key) {
            return false;
        }
        changes.key_changed(Some(self.source(key)), key, Cause::Invalidation, Some(Change::Forgotten));
        true
    }

    /// Whether the observer is being told of changes.
    #[inline]
    pub fn is_observed(&self) -> bool {
        self.store.changes.observer().is_some()
    }

    /// Negative entries only ever displace other negative entries.
    fn write_negative_entry(&mut self, key: &Key, text: &[u8], deadline: u64) {
        let now = self.now;
        let share = self.store.negative_share();
        self.source(key).remove_negative_entry(key);
        if key.bytes.len() > LONGEST_PACKED_KEY {
            return;
        }
        let layout = Layout::new(key.bytes, Some(text.len()), true, false);
        // Bounded, because after the limit is lowered it is upkeep that catches up.
        for _ in 0..4096 {
            let growth = self.source(key).negative_entries.growth(None, layout);
            if growth.is_some_and(|bytes| bytes == 0 || self.shard(key).negative_memory() + bytes <= share) {
                let meta = Meta {
                    usage: Usage::recent(now),
                    deadline: Some(deadline),
                    stored_at: None,
                    slowness: 0,
                    provisional: false,
                    kind: None,
                };
                let source = self.source(key);
                source.negative_entries.write(key, None, Body::Packed(text), &meta);
                if !text.is_empty() {
                    source.failures_until = source.failures_until.max(deadline);
                }
                return self.schedule_sweep(key, Some(deadline));
            }
            if !self.shard(key).evict_negative_entry() {
                return;
            }
        }
    }

    #[inline]
    fn source(&mut self, key: &Key) -> &mut SourceState {
        self.shard(key).open(key.space).source.as_mut().expect("the key is a source's")
    }
}
