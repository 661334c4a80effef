//! What follows from a change to a key: its ticket is voided, its stamp is counted and the observer is told.
//!
//! Every change to one key goes through [`Changes::key_changed`], and every change to whole spaces through
//! [`Changes::spaces_changed`].

use std::sync::{Arc, OnceLock};

use crate::key::{Key, SpaceId};
use crate::lock_rules::InCallback;
use crate::sizing::Sizing;
use crate::space::SourceState;
use crate::stamp::Invalidations;
use crate::store::Store;
use crate::sync::atomic::AtomicUsize;
use crate::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    Created,
    /// The value or its deadline changed.
    Written,
    /// It was deleted or, if it is a source's, invalidated whether or not it had a value.
    Removed,
    Expired,
    /// Parts of its collection expired.
    PartsExpired,
    /// They were its last, so it is gone. This follows [`PartsExpired`](Self::PartsExpired).
    Lapsed,
    Evicted,
    /// Nothing was left of a source's key, and changes to its row may go unreported from now on.
    Forgotten,
}

/// Why a key changed. It decides what becomes of a source's ticket, negative entry and stamp.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cause {
    /// A write or a deletion. An answer that was read before it is out of date, so all three go.
    Invalidation,
    /// A load's result, whose ticket has been taken already. It replaces the negative entry.
    Load,
    /// A new deadline, expiry or eviction. These say nothing of the row, so a load that is under way stays valid.
    Lifetime,
}

/// It is called under the lock of the key's shard, so it must be quick. Of the store it may use only
/// [`Store::database_of`].
pub trait Observer: Send + Sync {
    fn key_changed(&self, space: SpaceId, key: &[u8], change: Change);

    /// Any key of the space may have changed.
    fn space_changed(&self, space: SpaceId);

    /// Whether somebody waits to hear of the key's next change, so that it must not be [forgotten](Change::Forgotten).
    fn is_watched(&self, _space: SpaceId, _key: &[u8]) -> bool {
        false
    }
}

/// Shared by a store and all of its shards.
#[derive(Default)]
pub(crate) struct Changes {
    observer: OnceLock<Arc<dyn Observer>>,
    interests: AtomicUsize,
    pub invalidations: Invalidations,
    pub sizing: Sizing,
}

/// The observer hears of changes while one of these lives.
pub struct Interest(Arc<Changes>);

impl Changes {
    /// Called under the lock of the key's shard. `source` is that of the key's space, and `change` is `None` if no
    /// reader could see a difference.
    #[inline(always)]
    pub(crate) fn key_changed(
        &self,
        source: Option<&mut SourceState>,
        key: &Key,
        cause: Cause,
        change: Option<Change>,
    ) {
        if let Some(source) = source {
            match cause {
                Cause::Invalidation => {
                    source.take_ticket(key, |_| true);
                    source.remove_negative_entry(key);
                    if source.has_origin {
                        self.invalidations.count_key(key);
                    }
                }
                Cause::Load => source.remove_negative_entry(key),
                Cause::Lifetime if change == Some(Change::Expired) => self.sizing.note_expiry(key),
                Cause::Lifetime => {}
            }
        }
        if let Some(change) = change
            && let Some(observer) = self.observer()
        {
            let _callback = InCallback::enter();
            observer.key_changed(key.space, key.bytes, change);
        }
    }

    /// Tickets need no voiding here: they leave with the tables that were flushed or removed.
    pub(crate) fn spaces_changed(&self, spaces: &[SpaceId]) {
        self.sizing.spaces_changed(spaces);
        for &space in spaces {
            self.invalidations.count_space(space);
            if let Some(observer) = self.observer() {
                let _callback = InCallback::enter();
                observer.space_changed(space);
            }
        }
    }

    pub(crate) fn is_watched(&self, key: &Key) -> bool {
        let _callback = InCallback::enter();
        self.observer().is_some_and(|observer| observer.is_watched(key.space, key.bytes))
    }

    #[inline(always)]
    pub(crate) fn observer(&self) -> Option<&dyn Observer> {
        if self.interests.load(Relaxed) == 0 { None } else { self.observer.get().map(|observer| &**observer) }
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        self.0.interests.fetch_sub(1, Relaxed);
    }
}

impl Store {
    /// Sets the store's observer, and says whether it had none.
    pub fn set_observer(&self, observer: Arc<dyn Observer>) -> bool {
        self.changes.observer.set(observer).is_ok()
    }

    /// A change is reported if it is made under a lock taken after this, and after any that the caller takes.
    pub fn interest(&self) -> Interest {
        self.changes.interests.fetch_add(1, Relaxed);
        Interest(Arc::clone(&self.changes))
    }
}
