//! Entries whose collections have parts with deadlines.
//!
//! Their earliest deadlines go in an [`ExpiryIndex`] of their own, which covers only the pages that have any. So such
//! an entry stays in its size class, and no volatile policy takes it for a key with a TTL.

use super::expiry::{ExpiryIndex, GROUP, NEVER};
use super::{Entry, Handle, Table};
use crate::object::Object;

/// About how many parts one visit to a group removes. The rest stay due.
const PARTS_PER_VISIT: usize = 256;

#[derive(Default)]
pub(super) struct TimedParts {
    pub expiry: ExpiryIndex,
    /// How many entries have such parts.
    pub entries: usize,
}

/// What became of an entry that had expired parts.
#[derive(Clone, Copy)]
pub(crate) struct ExpiredParts {
    pub count: usize,
    /// They were all that it had, and the caller must remove it.
    pub has_lapsed: bool,
}

impl Table {
    /// No part needs a sweep until after this moment.
    #[inline]
    pub(crate) fn next_part_due(&self) -> u64 {
        self.parts.expiry.earliest()
    }

    /// Entries whose parts have deadlines, lapsed or not.
    pub(crate) fn len_with_timed_parts(&self) -> usize {
        self.parts.entries
    }

    /// Visits the entries that have lapsed, and that a sweep has yet to reach.
    pub(crate) fn each_lapsed(&self, now: u64, mut visit: impl FnMut(Entry)) {
        self.parts.expiry.each_due(now, &mut |page, group| {
            let entries = self.slab.group(page, group).map(|handle| self.get(handle));
            entries.filter(|entry| entry.lapsed_len(now).is_some()).for_each(&mut visit);
        });
    }

    /// Removes an entry's expired parts, and may stop after `most`.
    pub(crate) fn expire_parts(&mut self, handle: Handle, now: u64, most: usize) -> ExpiredParts {
        let removed = self.edit_object(handle, |object| match object {
            Object::Large(large) => large.remove_expired(now, most),
            Object::Text(_) | Object::Filter(_) => (0, false),
        });
        let (count, has_lapsed) = removed.unwrap_or_default();
        ExpiredParts { count, has_lapsed }
    }

    /// Sweeps the group whose parts are due first. `expired` is told of each entry that lost some, with its hash.
    pub(crate) fn sweep_parts(&mut self, now: u64, mut expired: impl FnMut(Entry, u64, ExpiredParts)) {
        let Some((page, group)) = self.parts.expiry.earliest_group() else { return };
        let mut removed = 0;
        // Backwards, so that no removal moves an entry that is still to be visited.
        for handle in self.slab.group(page, group).rev() {
            if removed < PARTS_PER_VISIT && self.get(handle).has_expired_parts(now) {
                let hash = self.hash_of(handle);
                let parts = self.expire_parts(handle, now, PARTS_PER_VISIT);
                removed += parts.count;
                expired(self.get(handle), hash, parts);
                if parts.has_lapsed {
                    self.discard(hash, handle);
                }
            }
        }
        // The index is dropped with the last such entry.
        if self.parts.entries > 0 {
            let deadlines = self.slab.group(page, group).map(|handle| self.get(handle).first_part_deadline());
            let due = deadlines.flatten().min().unwrap_or(NEVER);
            self.parts.expiry.set(page, group, due);
        }
    }

    /// Follows a change to the entry at `handle`, from one whose first part was due `before`.
    #[inline]
    pub(super) fn follow_parts(&mut self, handle: Handle, before: Option<u64>, after: Option<u64>) {
        if before == after {
            return;
        }
        self.parts.entries =
            self.parts.entries + usize::from(after.is_some()) - usize::from(before.is_some());
        if self.parts.entries == 0 {
            self.parts = TimedParts::default();
        }
        self.schedule_parts(handle, after);
        self.charge_overhead();
    }

    #[inline]
    pub(super) fn schedule_parts(&mut self, handle: Handle, due: Option<u64>) {
        if let Some(due) = due {
            self.parts.expiry.lower_or_add(handle.page(), handle.slot(), due);
        }
    }

    pub(super) fn validate_parts(&self) {
        let mut entries = 0;
        for handle in self.slab.handles() {
            let Some(due) = self.get(handle).first_part_deadline() else { continue };
            let bound = self.parts.expiry.bound(handle.page(), handle.slot() / GROUP);
            assert!(self.next_part_due() <= bound && bound <= due, "a part's deadline would be missed");
            entries += 1;
        }
        assert_eq!(entries, self.parts.entries);
    }
}
