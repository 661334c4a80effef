//! What commands know and may change about their connection.

use std::pin::Pin;
use std::sync::Arc;

use tidewall_resp::Protocol;
use tidewall_shield::Route;
use tidewall_store::{Key, SpaceId};

use crate::access::ClientAccess;
use crate::commands::Transaction;
use crate::commands::scripts::ScriptFlags;
use crate::diagnostics::ClientDiagnostics;
use crate::events::ClientEvents;
use crate::exec::atomic::{Admission, Pinned};
use crate::exec::fail::Fail;
use crate::forward::Relay;
use crate::session::leasing::Leasing;
use crate::state::clients::Client;
use crate::state::server::Server;

pub(crate) struct Connection<'s> {
    pub client: Arc<Client>,
    pub db: usize,
    pub space: SpaceId,
    pub protocol: Protocol,
    pub authenticated: bool,
    pub closing: bool,
    /// Answers that were loaded for later commands may now be out of date.
    pub has_invalidated: bool,
    /// The running command has changed a source's key, which a fleet's other nodes must hear of.
    pub has_changed_source: bool,
    /// Present on a node of a fleet.
    pub relay: Option<Box<Relay<'s>>>,
    pub leasing: Leasing,
    pub transaction: Transaction,
    /// Present while a transaction or a script runs.
    pub pinned: Option<Pinned>,
    /// What was loaded for the transaction or script that is about to run again.
    pub preloaded: Option<Box<Pinned>>,
    /// Meaningful while a transaction or a script runs.
    pub admission: Admission,
    /// Present if the running command was called by a script.
    pub script: Option<ScriptFlags>,
    pub suspension: Option<Suspension<'s>>,
    pub access: ClientAccess,
    pub events: ClientEvents,
    pub diagnostics: ClientDiagnostics,
}

/// A command that is waiting for something other than its own keys' loads.
pub(crate) enum Suspension<'s> {
    Waiting(Pin<Box<dyn Future<Output = Resume> + Send + 's>>),
    Over(Resume),
}

pub(crate) enum Resume {
    /// The command runs again.
    Again,
    /// It runs again, with these answers.
    Preloaded(Box<Pinned>),
    /// It is done, and this is its reply on the wire.
    Reply(Vec<u8>),
}

impl<'s> Connection<'s> {
    pub(crate) fn new(server: &'s Server, client: Arc<Client>) -> Self {
        Self {
            relay: Relay::new(server, &client),
            client,
            db: 0,
            space: server.shield.store().database(0).expect("a store has a database"),
            protocol: Protocol::Resp2,
            authenticated: !server.has_password(),
            closing: false,
            has_invalidated: false,
            has_changed_source: false,
            leasing: Leasing::default(),
            transaction: Transaction::default(),
            pinned: None,
            preloaded: None,
            admission: Admission::default(),
            script: None,
            suspension: None,
            access: ClientAccess::new(server),
            events: ClientEvents::default(),
            diagnostics: ClientDiagnostics::default(),
        }
    }

    /// Whether a transaction or a script is running, so that nothing may wait.
    #[inline]
    pub(crate) fn is_atomic(&self) -> bool {
        self.pinned.is_some()
    }

    /// Hashes a key of the chosen database, and finds the source whose pattern it matches.
    #[inline(always)]
    pub(crate) fn locate<'k>(&self, server: &'s Server, name: &'k [u8]) -> (Key<'k>, Option<&'s Route>) {
        let route = server.shield.route(self.db, name);
        (server.shield.store().key(route.map_or(self.space, Route::space), name), route)
    }

    /// Pauses the connection until `wait` ends. The handler returns the result as its error, having changed
    /// nothing. Never call it while [atomic](Self::is_atomic).
    pub(crate) fn suspend(&mut self, wait: impl Future<Output = Resume> + Send + 's) -> Fail {
        self.suspension = Some(Suspension::Waiting(Box::pin(wait)));
        Fail::Waits
    }

    /// As [`suspend`](Self::suspend), for a command that is to be parsed and run again at once.
    #[cold]
    pub(crate) fn run_again(&mut self) -> Fail {
        self.suspension = Some(Suspension::Over(Resume::Again));
        Fail::Waits
    }
}

impl Suspension<'_> {
    /// It is safe to cancel.
    pub(crate) async fn wait(&mut self) {
        if let Self::Waiting(wait) = self {
            *self = Self::Over(wait.await);
        }
    }
}
