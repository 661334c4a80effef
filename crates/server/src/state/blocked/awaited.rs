//! What a blocked command waits for.

use tidewall_store::{Entry, Kind};
use tidewall_types::stream::{Id, Stream};

pub(crate) enum Awaited {
    /// A collection of this kind, which is never empty.
    Collection(Kind),
    /// For each key, a stream with entries after this ID.
    EntriesAfter(Vec<Id>),
    /// Entries that the consumer group of this name has not been given. The loss of the group ends the wait too.
    EntriesFor(Vec<u8>),
}

impl Awaited {
    /// Whether a key that holds `entry` ends the wait. `indexes` are where it is among the command's keys.
    pub(super) fn is_met(&self, entry: Option<Entry>, mut indexes: impl Iterator<Item = usize>) -> bool {
        let stream = || entry?.view::<Stream>().ok();
        let has_entries_after = |stream: &Stream, id| stream.log.iter_after(id).next().is_some();
        match self {
            Self::Collection(kind) => entry.and_then(|entry| entry.kind()) == Some(*kind),
            Self::EntriesAfter(ids) => {
                stream().is_some_and(|stream| indexes.any(|index| has_entries_after(stream, ids[index])))
            }
            Self::EntriesFor(name) => stream().is_none_or(|stream| {
                stream.group(name).is_none_or(|group| has_entries_after(stream, group.last_delivered))
            }),
        }
    }

    pub(super) fn ends_with_key(&self) -> bool {
        matches!(self, Self::EntriesFor(_))
    }
}
