//! What a node of a fleet keeps for forwarding, and how a client's relay reaches the server.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tidewall_shield::TierError;
use tidewall_shield::internal::SharedLeases;
use tidewall_spec::Spec;
use tidewall_store::Budget;
use tidewall_upstream::{Address, BoxFuture, Relay, SharedRedis, error_reply};
use tokio::sync::broadcast;

use crate::state::clients::Client;
use crate::state::known_scripts::KnownScripts;
use crate::state::server::Server;

pub type UnsentHook = Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

pub(crate) struct Fleet {
    pub redis: Arc<SharedRedis>,
    pub leases: SharedLeases,
    pub note_unsent: UnsentHook,
    pub scripts: Mutex<KnownScripts>,
    /// In lower case, the functions whose libraries had the guard when last seen.
    pub guarded_functions: Mutex<HashSet<Vec<u8>>>,
    /// The messages that nodes send only to hear them come back.
    pub echoes: broadcast::Sender<Vec<u8>>,
}

impl Fleet {
    pub fn new(redis: Arc<SharedRedis>, leases: SharedLeases, note_unsent: UnsentHook) -> Self {
        let echoes = broadcast::Sender::new(256);
        Self {
            redis,
            leases,
            note_unsent,
            scripts: Mutex::default(),
            guarded_functions: Mutex::default(),
            echoes,
        }
    }
}

impl Server {
    pub(crate) fn fleet(&self) -> &Fleet {
        self.fleet.get().expect("the node is in a fleet")
    }

    /// Gives nothing on a lone node.
    pub(crate) fn new_relay(&self, client: &Arc<Client>) -> Option<Box<Relay<'_>>> {
        let redis = &self.fleet.get()?.redis;
        Some(Box::new(Relay::new(redis, RelayedClient { server: self, client: Arc::clone(client) })))
    }
}

/// Waits until the other nodes have been told of the changes to sources so far. The error is a reply.
pub(crate) async fn published(server: &Server) -> Result<(), Vec<u8>> {
    let Err(cause) = server.shield.changes_sent().await else { return Ok(()) };
    if let Some(fleet) = server.fleet.get() {
        (fleet.note_unsent)().await;
    }
    Err(unpublished(cause))
}

/// Follows [`published`], and fails if one of these keys is on a shard that is down. The error is a reply.
pub(crate) fn check_delivered(server: &Server, changed_keys: &[u64]) -> Result<(), Vec<u8>> {
    server.shield.check_delivered(changed_keys).map_err(unpublished)
}

fn unpublished(cause: TierError) -> Vec<u8> {
    error_reply(&format!(
        "BACKENDDOWN the change was made on this node, and the others are yet to hear; send it again: {cause}"
    ))
}

struct RelayedClient<'s> {
    server: &'s Server,
    client: Arc<Client>,
}

impl<'s> tidewall_upstream::Client<'s> for RelayedClient<'s> {
    fn budget(&self) -> &Arc<Budget> {
        self.server.budget()
    }

    fn max_buffer_bytes(&self) -> usize {
        self.server.clients_share()
    }

    fn make_room(&self, bytes: usize) -> bool {
        self.server.make_buffer_room(&self.client, bytes).is_ok()
    }

    fn set_relayed_bytes(&self, bytes: usize) {
        self.client.relayed_bytes.store(bytes, Relaxed);
    }

    fn set_blocked(&self, blocked: Option<(Address, i64)>) {
        self.client.note_blocked(blocked);
    }

    fn invalidate(&self, keys: Option<&[&[u8]]>) {
        self.server.observed.events.tracking.pass_on(self.client.id, keys);
    }

    fn count_error(&self, command: Option<&'static Spec>, error: &str) {
        self.server.diagnostics.tally.count_failure(command, error);
    }

    fn published(&self) -> BoxFuture<'s, Result<(), Vec<u8>>> {
        Box::pin(published(self.server))
    }

    fn check_delivered(&self, changed_keys: &[u64]) -> Result<(), Vec<u8>> {
        check_delivered(self.server, changed_keys)
    }
}
