//! Where the store tells the sample and the notes what happens to keys.

use super::Sizing;
use super::causes::{Attribution, MissCause};
use super::record::Facts;
use super::sample::Storing;
use crate::changes::Cause;
use crate::key::{Key, SpaceId};
use crate::shard::Shard;
use crate::table::Handle;

impl Sizing {
    /// For a source's key whose value has expired, or whose null is going to.
    #[inline]
    pub(crate) fn note_expiry(&self, key: &Key) {
        if let Some(notes) = self.notes.get() {
            notes.set(key, MissCause::Expired);
        }
    }

    pub(crate) fn spaces_changed(&self, spaces: &[SpaceId]) {
        if let Some(sample) = &mut *self.sample.lock() {
            sample.invalidate_spaces(spaces);
        }
    }
}

/// The key's space must have been opened.
impl Shard {
    #[inline(always)]
    pub(crate) fn is_sampled(&self, key: &Key) -> bool {
        self.changes.sizing.samples(key, self.spaces[key.space].source.is_some())
    }

    #[inline(always)]
    pub(crate) fn sample_read(&self, key: &Key, found: Option<Handle>, now: u64) {
        if self.is_sampled(key) {
            self.replay_read(key, found, now);
        }
    }

    #[cold]
    #[inline(never)]
    fn replay_read(&self, key: &Key, found: Option<Handle>, now: u64) {
        let space = &self.spaces[key.space];
        let sizing = &self.changes.sizing;
        match found.map(|handle| space.values.get(handle)) {
            // Most of a source's misses begin no load. It tells of those that do, through `explain_miss`.
            None if space.source.is_some() => {}
            None => drop(sizing.replay(key, now, |sample| sample.miss(key, now))),
            Some(entry) => {
                if self.evictor.tuning.policy.may_evict(space.is_loaded(), entry.deadline().is_some()) {
                    sizing.replay(key, now, |sample| sample.hit(key, Facts::of(&entry, space), now));
                }
            }
        }
    }

    /// For a client's change to an entry that stays in its place.
    #[inline(always)]
    pub(crate) fn sample_edit(&self, key: &Key, handle: Handle, now: u64) {
        if self.is_sampled(key) {
            self.replay_store(key, handle, Storing::Write, now);
        }
    }

    #[inline(always)]
    pub(crate) fn sample_write(&self, key: &Key, handle: Handle, cause: Cause, is_new: bool, now: u64) {
        if self.spaces[key.space].source.is_some()
            && let Some(notes) = self.changes.sizing.notes.get()
        {
            notes.clear(key);
        }
        if self.is_sampled(key) {
            let storing = match cause {
                Cause::Load if is_new => Storing::Load,
                Cause::Load => Storing::Refresh,
                Cause::Invalidation | Cause::Lifetime => Storing::Write,
            };
            self.replay_store(key, handle, storing, now);
        }
    }

    #[cold]
    #[inline(never)]
    fn replay_store(&self, key: &Key, handle: Handle, storing: Storing, now: u64) {
        let space = &self.spaces[key.space];
        let facts = Facts::of(&space.values.get(handle), space);
        self.changes.sizing.replay(key, now, |sample| sample.store(key, facts, storing, now));
    }

    /// For an entry whose size or cost has changed, with no use of it.
    pub(crate) fn sample_again(&self, key: &Key, now: u64) {
        let space = &self.spaces[key.space];
        if self.is_sampled(key)
            && let Some((_, entry)) = space.values.find(key)
        {
            self.changes.sizing.replay(key, now, |sample| sample.revise(key, Facts::of(&entry, space)));
        }
    }

    /// A key that has no value here may still have one at a larger size.
    #[inline]
    pub(crate) fn sample_removal(&self, key: &Key, had_value: bool, now: u64) {
        let sizing = &self.changes.sizing;
        if self.spaces[key.space].source.is_some()
            && let Some(notes) = sizing.notes.get()
            && (had_value || notes.get(key).is_some())
        {
            notes.set(key, MissCause::Invalidated);
        }
        if self.is_sampled(key) {
            sizing.replay(key, now, |sample| sample.invalidate(key));
        }
    }

    pub(crate) fn explain_miss(&mut self, key: &Key, now: u64) -> Attribution {
        let has_stale_copy = self.find(key, now).is_some();
        let sizing = &self.changes.sizing;
        let replay = || sizing.replay(key, now, |sample| sample.miss(key, now));
        let sampled = self.is_sampled(key).then(replay).flatten();
        let noted = if has_stale_copy {
            Some(MissCause::Expired)
        } else {
            sizing.notes.get().and_then(|notes| notes.get(key))
        };
        noted.map(Attribution::Noted).or(sampled.map(Attribution::Sampled)).unwrap_or(Attribution::Unknown)
    }
}
