//! The wait that the request at the start of a session's input is in.

use tidewall_shield::internal::LeaseWait;

use crate::exec::wait::{Resume, Waiting};

/// A request that waits for its keys' loads has none of these: see [`PendingLoads`](super::pending_loads::PendingLoads).
pub(super) enum Suspended<'s> {
    Lease(LeaseWait),
    /// In a command such as BLPOP.
    Blocked(Waiting<'s>),
    Event(Waiting<'s>),
    Over(Resume),
}

impl Suspended<'_> {
    /// It is safe to cancel.
    pub(super) async fn wait(&mut self) {
        match self {
            Self::Lease(lease) => lease.wait().await,
            Self::Blocked(waiting) | Self::Event(waiting) => *self = Self::Over(waiting.await),
            Self::Over(_) => {}
        }
    }
}
