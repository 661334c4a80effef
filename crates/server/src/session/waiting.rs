//! The wait that the request at the start of a session's input is in.

use tidewall_shield::internal::LeaseWait;

use crate::exec::wait::{Resume, Waiting};
use crate::state::blocked::BlockedClient;

/// A request that waits for its keys' loads has none of these: see [`PendingLoads`](super::pending_loads::PendingLoads).
pub(super) enum Suspended<'s> {
    Lease(LeaseWait),
    /// In a command such as BLPOP.
    Blocked {
        client: Box<BlockedClient>,
        request_len: usize,
    },
    Event(Waiting<'s>),
    Over(Resume),
}

impl Suspended<'_> {
    /// It is safe to cancel.
    pub(super) async fn wait(&mut self) {
        match self {
            Self::Lease(lease) => lease.wait().await,
            Self::Blocked { client, .. } => *self = Self::Over(Resume::Reply(client.reply().await)),
            Self::Event(waiting) => *self = Self::Over(waiting.await),
            Self::Over(_) => {}
        }
    }
}
