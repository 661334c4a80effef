//! The answer that was loaded for one key of a command that had to wait.

use bytes::Bytes;
use tidewall_shield::ReadError;
use tidewall_shield::internal::Waiter;
use tidewall_store::{Key, Stamp, Store};

#[derive(Default)]
pub(crate) enum Pin {
    /// Memory had an answer, or the key has no source.
    #[default]
    Unneeded,
    /// With the key's stamp from before the load, if an invalidation is to outdate the answer.
    Waiting(Waiter, Option<Stamp>),
    Answered(Result<Option<Bytes>, ReadError>, Option<Stamp>),
    /// The command's values did not fit in memory together.
    Refused,
    /// A wait for a lease is over. This is the answer if the key still has no value.
    Released(Option<Bytes>),
}

impl Pin {
    /// A failure says nothing of the row, so no invalidation outdates it.
    #[inline]
    pub(crate) fn is_outdated(&self, store: &Store, key: &Key) -> bool {
        matches!(self, Self::Answered(Ok(_), Some(stamp)) if *stamp != store.stamp(key))
    }

    pub(crate) fn ignore_invalidations(&mut self) {
        if let Self::Waiting(_, stamp) | Self::Answered(_, stamp) = self {
            *stamp = None;
        }
    }
}
