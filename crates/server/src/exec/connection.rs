//! What commands know and may change about their connection.

use std::sync::Arc;

use tidewall_persist::Contents;
use tidewall_resp::Protocol;
use tidewall_shield::internal::{LeaseReader, Route, RouteTable};
use tidewall_store::{Key, SpaceId};
use tidewall_upstream::Relay;

use crate::exec::access::ClientAccess;
use crate::exec::atomic::AtomicRun;
use crate::exec::call::Call;
use crate::exec::fail::Done;
use crate::exec::hooks::diagnostics::Sampler;
use crate::exec::hooks::replies::ReplyMode;
use crate::exec::hooks::strict::PassedBarriers;
use crate::exec::hooks::tracking::ClientTracking;
use crate::exec::preload::PreloadedValues;
use crate::exec::transaction::Transaction;
use crate::exec::wait::Answer;
use crate::state::clients::Client;
use crate::state::diagnostics::monitor::Monitoring;
use crate::state::observed::Observed;
use crate::state::scripts::ScriptFlags;
use crate::state::server::Server;

pub(crate) struct Connection<'s> {
    pub client: Arc<Client>,
    pub db: usize,
    pub space: SpaceId,
    pub protocol: Protocol,
    pub authenticated: bool,
    pub closing: bool,
    pub access: ClientAccess,
    pub transaction: Transaction,
    /// Present while a transaction or a script runs.
    pub atomic: Option<AtomicRun>,
    /// What was loaded for the transaction or script that is about to run again.
    pub preloaded: Option<Box<PreloadedValues>>,
    pub barriers: PassedBarriers,
    /// Present if the running command was called by a script.
    pub script: Option<ScriptFlags>,

    /// The running command has changed a source's key, which a fleet's other nodes must hear of.
    pub has_changed_source: bool,
    /// In a fleet, the digests of those keys.
    pub changed_keys: Vec<u64>,
    /// See [`LeaseReader::has_locked`].
    pub has_locked: bool,
    /// Both are present on a node of a fleet.
    pub relay: Option<Box<Relay<'s>>>,
    pub forwarder: Option<&'static Forwarder>,
    /// Present while the command that waited for it runs again.
    pub answer: Option<Answer>,

    pub is_subscribed: bool,
    pub tracking: ClientTracking,
    pub registration: Option<Registration>,
    pub reply_mode: ReplyMode,
    /// The number of the pause in which MULTI last came.
    pub multi_in_pause: u64,
    pub monitoring: Option<Monitoring>,
    pub sampler: Sampler,
    pub sync: SyncOptions,
}

/// What REPLCONF has said.
#[derive(Default)]
pub(crate) struct SyncOptions {
    /// Only a replica names a port.
    pub has_port: bool,
    pub wants_only_snapshot: bool,
    pub contents: Contents,
}

/// Forwarding is a higher layer, so the session passes its entry points down.
pub(crate) struct Forwarder {
    /// Stands in for the handler of every command but a read of one source key.
    pub handle: fn(&mut Call) -> Done,
    /// Checks a command that is about to be queued in a transaction.
    pub check_queued: fn(&mut Call) -> Done,
}

/// Ends a client's subscriptions and tracking when its connection goes.
pub(crate) struct Registration {
    observed: Arc<Observed>,
    client: u64,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.observed.events.channels.remove_all(self.client);
        self.observed.events.tracking.remove(self.client);
    }
}

impl<'s> Connection<'s> {
    /// As on a lone node.
    pub(crate) fn new(server: &'s Server, client: Arc<Client>) -> Self {
        Self {
            client,
            db: 0,
            space: server.shield.store().database(0).expect("a store has a database"),
            protocol: Protocol::Resp2,
            authenticated: !server.has_password(),
            closing: false,
            access: ClientAccess::new(server),
            transaction: Transaction::default(),
            atomic: None,
            preloaded: None,
            barriers: PassedBarriers::default(),
            script: None,
            has_changed_source: false,
            changed_keys: Vec::new(),
            has_locked: false,
            relay: None,
            forwarder: None,
            answer: None,
            is_subscribed: false,
            tracking: ClientTracking::default(),
            registration: None,
            reply_mode: ReplyMode::On,
            multi_in_pause: 0,
            monitoring: None,
            sampler: Sampler::default(),
            sync: SyncOptions::default(),
        }
    }

    /// Whether a transaction or a script is running, so that nothing may wait.
    #[inline]
    pub(crate) fn is_atomic(&self) -> bool {
        self.atomic.is_some()
    }

    #[inline]
    pub(crate) fn is_authenticated(&self, server: &Server) -> bool {
        self.authenticated || !server.has_password()
    }

    /// In RESP2 a subscriber could not tell other commands' replies from messages, so it may send only a few.
    #[inline]
    pub(crate) fn is_in_subscriber_mode(&self) -> bool {
        self.is_subscribed && self.protocol == Protocol::Resp2
    }

    pub(crate) fn begin_leased_read(&mut self) -> LeaseReader {
        LeaseReader {
            connection: self.client.id,
            writes: self.client.writes(),
            has_locked: std::mem::take(&mut self.has_locked),
            has_waited: false,
        }
    }

    /// The digests of the keys that the running command has changed, if it has changed a source at all.
    #[inline]
    pub(crate) fn take_source_changes(&mut self) -> Option<Vec<u64>> {
        std::mem::take(&mut self.has_changed_source).then(|| std::mem::take(&mut self.changed_keys))
    }

    /// Call it before the client subscribes or begins to track keys.
    pub(crate) fn register(&mut self, server: &Server) {
        let client = self.client.id;
        self.registration
            .get_or_insert_with(|| Registration { observed: Arc::clone(&server.observed), client });
    }

    /// Hashes a key of the chosen database, and finds the source whose pattern it matches.
    #[inline]
    pub(crate) fn locate<'r, 'k>(
        &self,
        server: &Server,
        routes: &'r RouteTable,
        name: &'k [u8],
    ) -> (Key<'k>, Option<&'r Route>) {
        let route = routes.route(self.db, name);
        (server.shield.store().key(route.map_or(self.space, Route::space), name), route)
    }
}
