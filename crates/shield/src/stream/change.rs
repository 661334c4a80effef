//! What can change in a source, and who says so.

use std::time::Duration;

use tidewall_store::{Flushed, Key, Locked};

#[derive(Clone, Copy)]
pub(crate) enum Change<'a> {
    /// The key's row may have changed or be new, so all that is known of the key is dropped.
    Invalidate(&'a Key<'a>),
    /// As `Invalidate`, but the caller replaces the value itself, under the same lock.
    Write(&'a Key<'a>),
    /// The caller gives the key's value this deadline, under the same lock.
    Deadline(&'a Key<'a>, Option<u64>),
    /// Any row may have changed. Every shard must be locked.
    Flush(Rows),
}

/// Whether rows may exist that the gate was not told of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rows {
    Known,
    MayBeNew,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// A client of this node, so the other nodes must be told.
    Client,
    /// It came through the source's inbox.
    Received(Channel),
    /// A reload removed the source from this node.
    Reload,
}

/// A way of learning about changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Channel {
    /// The origin's change log.
    Feed,
    /// The other nodes.
    Fleet,
}

/// What a change took out of memory.
#[derive(Default)]
pub(crate) struct Removed {
    /// Whether the invalidated key had a fresh value.
    pub had_value: bool,
    /// To be freed outside of the locks.
    pub flushed: Flushed,
}

/// A source, as its stream knows it.
pub(crate) trait ChangeSink {
    fn apply(&self, locked: &mut Locked, change: Change, cause: Cause) -> Removed;

    /// How long the origin may go on giving a row as it was before a change.
    fn settle(&self) -> Duration;

    /// Whether its feed can pass barriers.
    fn has_barrier(&self) -> bool;
}
