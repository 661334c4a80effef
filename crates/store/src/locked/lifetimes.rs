//! Changing how long a source's entries live, while they stay in place. Every shard must be locked.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Locked;
use crate::key::SpaceId;
use crate::sources::millis;
use crate::space::{Space, SpaceKind};
use crate::table::Entry;

impl Locked<'_> {
    /// Sets how long stale copies stay. A shorter time takes a pass over the values.
    pub fn set_grace(&mut self, space: SpaceId, grace: Duration) {
        let grace = millis(grace);
        self.retime(space, |part| {
            part.kind = SpaceKind::Loaded { grace };
            if grace < std::mem::replace(&mut part.values.grace, grace) {
                part.values.cap_deadlines(|_| u64::MAX);
            }
        });
    }

    /// Has each value and stale copy end no later than `latest` says. It voids the tickets, since those loads may
    /// have their deadlines already.
    pub fn cap_values(&mut self, space: SpaceId, mut latest: impl FnMut(Entry) -> u64) {
        self.retime(space, |part| {
            part.values.cap_deadlines(&mut latest);
            part.values.give_deadlines(space, &mut latest);
            if let Some(source) = &mut part.source {
                source.tickets.clear();
            }
        });
        // Clients that track keys were counting on the old deadlines.
        self.store.changes.spaces_changed(&[space]);
    }

    /// As [`cap_values`](Self::cap_values), for nulls and failures.
    pub fn cap_negative_entries(&mut self, space: SpaceId, mut latest: impl FnMut(Entry) -> u64) {
        self.retime(space, |part| {
            if let Some(source) = &mut part.source {
                source.negative_entries.cap_deadlines(&mut latest);
                source.tickets.clear();
            }
        });
        self.store.changes.spaces_changed(&[space]);
    }

    fn retime(&mut self, space: SpaceId, mut change: impl FnMut(&mut Space)) {
        debug_assert!(self.held == self.store.all_shards(), "work on whole spaces needs `lock_all`");
        for (shard, next_sweep) in self.guards.iter_mut().zip(&self.store.next_sweeps) {
            debug_assert!(shard.spaces[space].is_loaded());
            change(&mut shard.spaces[space]);
            next_sweep.fetch_min(shard.next_due(), Relaxed);
        }
    }
}
