//! Every way in which a command can wait.
//!
//! A handler never waits itself. It changes nothing, and returns a [`Wait`]. The session releases the locks, waits
//! without blocking its thread, and then runs the command again or sends the reply that the wait gave.

use std::pin::Pin;
use std::sync::Arc;

use tidewall_resp::Output;
use tidewall_shield::internal::{Barrier, LeaseWait};

use crate::exec::connection::Connection;
use crate::exec::preload::PreloadedValues;
use crate::state::blocked::BlockedClient;
use crate::state::server::Server;

pub(crate) type Waiting<'s> = Pin<Box<dyn Future<Output = Resume> + Send + 's>>;

type Start = Box<dyn for<'s> FnOnce(&'s Server, &mut Connection<'s>) -> Waiting<'s> + Send>;

pub(crate) enum Wait {
    /// Some of its keys must be loaded from their origins.
    Loads,
    /// It reads strict sources, whose barriers it must pass first.
    Barriers(Vec<Arc<Barrier>>),
    /// It is TW.SYNC, for one origin or for all.
    Sync(Option<String>),
    /// Another client holds the lease on its key.
    Lease(LeaseWait),
    /// It is a command such as BLPOP, and its keys are empty.
    Blocked(Box<BlockedClient>),
    /// It must not run before the shared Redis has answered the client's earlier commands.
    EarlierReplies,
    /// A reload has changed the routes, so it must be parsed again.
    NewRoutes,
    /// Anything else, such as a pause or a save. See [`Wait::until`].
    Event(Start),
}

/// What the shared Redis said, when a command had to ask it something first.
pub(crate) enum Answer {
    /// The node has learned those of the scripts whose texts it had.
    Script,
    /// The code of the library that has a function, or an error.
    Library(Result<Option<Vec<u8>>, String>),
    /// The function has a guarded twin, if it exists. An error says why not.
    Guarded(Result<(), String>),
    /// The error that came in place of the description of an unknown command.
    Unavailable(String),
}

/// What follows a wait.
pub(crate) enum Resume {
    /// The command runs again.
    Again,
    /// It runs again, and finds this in its connection.
    Answered(Answer),
    /// It runs again, with these answers.
    Preloaded(Box<PreloadedValues>),
    /// It is done, and this is its reply on the wire.
    Reply(Vec<u8>),
    /// This is a part of a long reply. The wait goes on once the client has taken most of it.
    Part { bytes: Vec<u8>, rest: Waiting<'static> },
    /// As [`Reply`](Self::Reply), and the connection then closes.
    Last(Vec<u8>),
}

impl Wait {
    /// The session calls `start` as soon as the handler has returned, with no lock held, and awaits its result.
    pub(crate) fn until(
        start: impl for<'s> FnOnce(&'s Server, &mut Connection<'s>) -> Waiting<'s> + Send + 'static,
    ) -> Self {
        Self::Event(Box::new(start))
    }

    /// As [`until`](Self::until), for a future that borrows nothing.
    pub(crate) fn on(event: impl Future<Output = Resume> + Send + 'static) -> Self {
        Self::until(|_, _| Box::pin(event))
    }
}

impl Resume {
    pub(crate) fn ok() -> Self {
        Self::Reply(b"+OK\r\n".into())
    }

    pub(crate) fn error(text: &str) -> Self {
        let mut out = Output::default();
        out.error(text);
        Self::Reply(out.take_bytes())
    }
}
