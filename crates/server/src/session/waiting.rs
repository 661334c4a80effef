//! The wait that the request at the start of a session's input is in.

use std::sync::Arc;

use tidewall_shield::internal::{Barrier, LeaseWait};
use tidewall_shield::{Shield, SyncError};

use crate::exec::wait::{Resume, Waiting};
use crate::state::blocked::BlockedClient;
use crate::state::server::Server;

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

impl<'s> Suspended<'s> {
    pub(super) fn at_barriers(barriers: &[Arc<Barrier>]) -> Self {
        let passes: Vec<_> = barriers.iter().map(|barrier| barrier.pass()).collect();
        Self::Event(Box::pin(async move {
            for pass in passes {
                pass.await;
            }
            Resume::Again
        }))
    }

    pub(super) fn in_sync(shield: &'s Shield, origin: Option<String>) -> Self {
        Self::Event(Box::pin(async move {
            match shield.sync(origin.as_deref()).await {
                Ok(()) => Resume::ok(),
                Err(SyncError::Origin(cause)) => Resume::error(&format!("ORIGINDOWN {cause}")),
                Err(unknown @ SyncError::UnknownOrigin(_)) => Resume::error(&format!("ERR {unknown}")),
                Err(refusal) => Resume::error(&format!("ERR {refusal}; TW.SYNC needs follow-changes = true")),
            }
        }))
    }

    /// It is safe to cancel.
    pub(super) async fn wait(&mut self, server: &Server) {
        match self {
            Self::Lease(lease) => lease.wait().await,
            Self::Blocked { client, .. } => *self = Self::Over(Resume::Reply(client.reply(server).await)),
            Self::Event(waiting) => *self = Self::Over(waiting.await),
            Self::Over(_) => {}
        }
    }
}
