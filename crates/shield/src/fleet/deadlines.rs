//! Sharing a deadline that a client gave to a value, as by EXPIRE or GETEX.
//!
//! The value is not sent: another node may have invalidated it a moment ago, and it must not come back. The tier's
//! own record gets the deadline, under its lock, if it holds the same value.

use bytes::Bytes;

use super::entry::{Answer, Entry, Stamp};
use super::{Fleet, LINK_TIMEOUT};
use crate::api::{Owner, Record, Slot, TierError};

/// A key's name in the tier, with what this node holds of it.
pub(super) struct Deadline {
    pub name: Bytes,
    pub stamp: Stamp,
    pub held: Answer,
}

impl Fleet {
    /// Says which of the records took their deadline.
    pub(super) async fn share_deadlines(
        &self,
        variant: u64,
        deadlines: &[Deadline],
    ) -> Result<Vec<bool>, TierError> {
        let names: Vec<_> = deadlines.iter().map(|deadline| deadline.name.clone()).collect();
        let owner = Owner::random();
        let locking = self.tier.lock(&names, variant, owner, self.options.lock_ttl);
        let slots = self.ask(names.len(), LINK_TIMEOUT, locking).await?;
        let records: Vec<_> =
            deadlines.iter().zip(&slots).map(|(deadline, slot)| deadline.apply_to(slot)).collect();
        let were_alike: Vec<_> = records.iter().map(Option::is_some).collect();
        let locks = names.into_iter().zip(records).collect();
        let were_held = self.release(locks, variant, owner, LINK_TIMEOUT).await?;
        Ok(were_alike.into_iter().zip(were_held).map(|(was_alike, was_held)| was_alike && was_held).collect())
    }
}

impl Deadline {
    fn apply_to(&self, slot: &Slot) -> Option<Record> {
        let shared = Entry::read(slot.record.as_ref(), self.stamp).answer?;
        let is_alike = shared.value == self.held.value && !shared.is_provisional;
        is_alike.then(|| Answer { fresh_for: self.held.fresh_for, ..shared }.into_record(self.stamp))
    }
}
