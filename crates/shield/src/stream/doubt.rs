//! Reasons to distrust memory although every channel is up. Values are set aside as if one were lost, and changes
//! go on reaching them, so they come back without a flush.

use super::Stream;

#[derive(Clone, Copy)]
pub(crate) enum Doubt {
    /// The feed is further behind than `max-lag`.
    Lag,
    /// A strict read has gone ahead that no barrier has vouched for.
    Barrier,
}

/// Whether other nodes' barriers can reach this one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FleetLink {
    /// They can, or there is no fleet.
    Up,
    /// They cannot, but the node can pass its own.
    Lost,
    /// They cannot, and the feed is lost or in doubt too.
    LostWithFeed,
}

impl Stream {
    #[inline]
    pub(crate) fn fleet_link(&self) -> FleetLink {
        if self.is_trusted() { FleetLink::Up } else { self.inbox.lock().fleet_link(self.space.now()) }
    }

    pub(crate) fn has_doubt(&self, doubt: Doubt) -> bool {
        self.inbox.lock().has_doubt(doubt)
    }

    /// Says whether it is new.
    pub(crate) fn raise_doubt(&self, doubt: Doubt) -> bool {
        let is_new = !self.has_doubt(doubt);
        if is_new {
            self.update_inbox(|inbox, now| inbox.set_doubt(doubt, true, now));
        }
        is_new
    }

    /// Says whether there was one.
    pub(crate) fn clear_doubt(&self, doubt: Doubt) -> bool {
        let had_doubt = self.has_doubt(doubt);
        if had_doubt {
            self.update_inbox(|inbox, now| inbox.set_doubt(doubt, false, now));
        }
        had_doubt
    }

    /// Whether the feed is up, and not too far behind.
    pub(crate) fn is_keeping_up(&self) -> bool {
        self.is_followed() && !self.has_doubt(Doubt::Lag)
    }

    /// Whether the source is no longer declared.
    pub(crate) fn is_closed(&self) -> bool {
        self.inbox.lock().is_closed()
    }
}
