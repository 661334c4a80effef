//! What a database must tell of its servers and their positions.

use std::time::Duration;

use tokio::time::Instant;

use crate::DefinitionError;
use crate::destination::Instance;
use crate::sql::{Driver, Fault};

/// A new connection, and what it found its server to be.
pub(crate) trait Server: Sized + Send + Sync + 'static {
    type Driver: Driver;

    fn visit(driver: &Self::Driver) -> impl Future<Output = Result<Self, Fault>> + Send;

    fn instance(&self) -> &Instance;

    /// Whether it took writes, and was no replica.
    fn was_primary(&self) -> bool;

    fn is_writable(&mut self) -> impl Future<Output = Result<bool, Fault>> + Send;

    /// Whether this server, which may be full, is shown to be the one that the driver's new connections come to. It
    /// bounds its own waits.
    fn is_reached_by(&self, driver: &Self::Driver) -> impl Future<Output = bool> + Send;
}

/// Connections to the server that answers loads and to the one whose log is followed, which are often the same.
///
/// Each method bounds its own waits. One that is dropped may leave the connections unusable.
pub(crate) trait Servers: Sized + Send + Sync + 'static {
    type Server: Server;
    /// A place in the followed log.
    type Position: Clone + Ord + Send + Sync;
    /// Tells a [`View`] which transaction is meant.
    type Commit: Clone + Send + Sync;
    type View: View<Self::Commit> + Send + Sync;

    /// Fails unless they are one server, or may be a primary and its replica. There is no `log` without a
    /// `changes-url`.
    fn relate(
        loads: Self::Server,
        log: Option<Self::Server>,
        timeout: Duration,
    ) -> impl Future<Output = Result<Self, Fault>> + Send;

    fn layout(&self) -> &Layout;

    /// The connections that it has kept.
    fn each(&self) -> impl Iterator<Item = &Self::Server>;

    /// Asks what loads see now. It is not called if the relation is unknown.
    fn view(&self) -> impl Future<Output = Result<Self::View, Fault>> + Send;

    /// Asks for a position that every acknowledged commit lies before.
    fn log_end(&self) -> impl Future<Output = Result<LogEnd<Self>, Fault>> + Send;

    /// Makes the server send its log as far as the end that it gave, if it might otherwise take its time.
    fn hurry(&self, _end: &Self::Position) -> impl Future<Output = Result<(), Fault>> + Send {
        async { Ok(()) }
    }

    /// Returns once the feed has noticed all DDL that was committed before the last [`log_end`](Self::log_end), if
    /// its log does not carry that.
    fn until_ddl_is_noticed(&self) -> impl Future<Output = Result<(), Fault>> + Send {
        async { Ok(()) }
    }

    /// Stands for all that queries on the log's server see now.
    fn latest_commit(&self) -> impl Future<Output = Result<Self::Commit, Fault>> + Send;

    /// Asks for a position that the stream can reach without being hurried.
    fn sample(&self) -> impl Future<Output = Result<Sample<Self::Position>, Fault>> + Send;
}

pub(crate) struct Layout {
    pub relation: Relation,
    /// Whether one of the servers is the one that is written to, and not a replica of a third.
    pub has_primary: bool,
}

pub(crate) enum Relation {
    OneServer,
    LoadsFromReplica,
    LogFromReplica,
    /// One may be a replica, but its position cannot be read. Only `settle` can make up for that.
    Unknown(DefinitionError),
}

pub(crate) struct LogEnd<S: Servers> {
    pub position: S::Position,
    /// If the same question gave one.
    pub view: Option<S::View>,
    /// It may then have been demoted, so that commits are acknowledged elsewhere.
    pub is_read_only: bool,
}

pub(crate) struct Sample<P> {
    pub position: P,
    /// All that the primary had committed by this time lies before the position.
    pub as_of: Instant,
}

/// What loads saw at one time.
pub(crate) trait View<Commit> {
    /// The view was asked for when the stream had brought the commit for `age`.
    fn shows(&self, commit: &Commit, age: Duration) -> Visibility;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Visibility {
    Visible,
    /// Nobody sees it, and its writer has not been answered. So nothing is stale yet.
    Uncommitted,
    /// Only `settle` can tell. It is reported at once, and again when it counts as visible.
    Unknown,
    /// Loads may not see it, though its writer may have been answered. That holds for later commits too.
    Behind,
}
