//! Why a source's key had no value.
//!
//! A sample would say nothing of one hot key that keeps being invalidated. But such a key is read again soon, so the
//! latest expiries and invalidations of all keys are noted as well. Evicted keys are cold and many, and need no note.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::key::Key;

const NOTES: usize = 8192;
const CAUSE_MASK: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MissCause {
    /// The key has not been in memory, or not for too long to be remembered.
    FirstRead,
    /// Its value, or its null, had run out.
    Expired,
    /// With enough memory it would have been a hit.
    Evicted,
    Invalidated,
}

impl MissCause {
    pub const ALL: [Self; 4] = [Self::FirstRead, Self::Expired, Self::Evicted, Self::Invalidated];

    pub fn name(self) -> &'static str {
        match self {
            Self::FirstRead => "first_read",
            Self::Expired => "expired",
            Self::Evicted => "evicted",
            Self::Invalidated => "invalidated",
        }
    }
}

/// What is known of a miss's cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attribution {
    /// The key has a note, or a stale copy.
    Noted(MissCause),
    /// It has neither, but is in the sample. So it stands for those that are [`Unknown`](Self::Unknown).
    Sampled(MissCause),
    Unknown,
}

/// A fingerprint above a cause, newer over older. A key's note changes only under its shard's lock.
pub(super) struct Notes(Box<[AtomicU32]>);

impl Default for Notes {
    fn default() -> Self {
        Self(std::iter::repeat_with(AtomicU32::default).take(NOTES).collect())
    }
}

impl Notes {
    pub(super) fn get(&self, key: &Key) -> Option<MissCause> {
        let (slot, fingerprint) = self.slot(key);
        let note = slot.load(Relaxed);
        (note & !CAUSE_MASK == fingerprint).then_some(MissCause::ALL[(note & CAUSE_MASK) as usize])
    }

    pub(super) fn set(&self, key: &Key, cause: MissCause) {
        let (slot, fingerprint) = self.slot(key);
        slot.store(fingerprint | cause as u32, Relaxed);
    }

    pub(super) fn clear(&self, key: &Key) {
        if self.get(key).is_some() {
            self.slot(key).0.store(0, Relaxed);
        }
    }

    fn slot(&self, key: &Key) -> (&AtomicU32, u32) {
        let index = (key.hash as usize).wrapping_add(key.space.0.into()) % NOTES;
        (&self.0[index], (key.hash >> 32) as u32 & !CAUSE_MASK | 1 << 31)
    }
}
