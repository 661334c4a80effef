//! What a database must provide.

use std::sync::Arc;
use std::time::Duration;

use tidewall_analysis::Dialect;
use tidewall_shield::{Allowance, LoadError, NoRoom};

use super::{Catalog, Cell, Column, Describe, KeyType, PagedLayout, Param, Syntax, TableSource, Template};
use crate::destination::Instance;
use crate::{DefinitionError, MAX_VALUE_LEN};

/// The most of one row that a driver buffers: the largest value, its key and the framing.
pub(crate) const MAX_ROW_LEN: usize = MAX_VALUE_LEN + (64 << 10);

/// The most keys in one statement.
pub(crate) const BATCH_LIMIT: usize = 500;

pub(crate) trait Driver: Send + Sync + 'static {
    type Session: Session;
    /// Identifies a session to `cancel`.
    type Handle: Send + Sync;
    const SYNTAX: &'static Syntax;
    /// `None` if its SQL is not analysed.
    const DIALECT: Option<Dialect> = None;
    /// Lists the user's tables: the schema, the name, and 1 if the name alone finds the table.
    const TABLES: &'static str;
    /// Whether a query's result shows that its parameters have changed type.
    const REPORTS_PARAMETER_TYPES: bool = false;

    fn connect(&self) -> impl Future<Output = Result<Self::Session, Fault>> + Send;

    /// Makes a session that [fits](Session::fits_allowance) the allowance.
    fn connect_within(
        &self,
        _allowance: &Allowance,
    ) -> impl Future<Output = Result<Self::Session, Fault>> + Send {
        self.connect()
    }

    fn handle(session: &Self::Session) -> Self::Handle;

    /// Asks the database to stop whatever the session is running, without using the pool. It must stop nothing
    /// else, whichever server the address leads to by now.
    fn cancel(&self, handle: &Self::Handle) -> impl Future<Output = Result<(), Fault>> + Send;
}

/// One connection.
pub(crate) trait Session: Catalog + Describe + Send + 'static {
    /// What the driver needs to run a plan and to read its rows.
    type Layout: PagedLayout + Send + Sync + 'static;
    /// How many statements it usually takes to plan one.
    const STATEMENTS_TO_PLAN: u32 = 2;

    /// Tells a database that can enforce a time limit by itself how long statements may take.
    fn set_timeout(&mut self, timeout: Duration) -> impl Future<Output = Result<(), Fault>> + Send;

    /// Text that differs between databases with different data, a copy and its original too.
    fn identity(&mut self) -> impl Future<Output = Result<String, Fault>> + Send;

    /// The server that it has reached, for a database that has servers.
    fn instance(&mut self) -> impl Future<Output = Result<Option<Instance>, Fault>> + Send {
        async { Ok(None) }
    }

    fn is_replica(&mut self) -> impl Future<Output = Result<bool, Fault>> + Send {
        async { Ok(false) }
    }

    /// Plans a lookup with one parameter for each key column, whose rows start with those columns.
    fn plan_table(
        &mut self,
        table: &TableSource,
    ) -> impl Future<Output = Result<Plan<Self::Layout>, Fault>> + Send;

    /// Plans a query with one parameter for each of its slots, without running it.
    fn plan_query(
        &mut self,
        query: &Template,
    ) -> impl Future<Output = Result<Plan<Self::Layout>, Fault>> + Send;

    /// Plans the statements that give, for several keys, what `single` gives for each. The query is known to depend
    /// on its keys and the data alone.
    fn plan_batches(
        &mut self,
        _query: &Template,
        _single: &Plan<Self::Layout>,
    ) -> impl Future<Output = Result<BatchPlans<Self::Layout>, Fault>> + Send {
        async { Ok(Err("this database has no statement for it".into())) }
    }

    /// Runs one statement for some keys, whose parameters follow each other. A query's own plan takes exactly one key.
    fn run<S: RowSink>(
        &mut self,
        plan: Arc<Plan<Self::Layout>>,
        params: Vec<Param>,
        sink: S,
    ) -> impl Future<Output = Result<S, Fault>> + Send;

    /// Whether its limit on a row's length is the one for this allowance.
    fn fits_allowance(&self, _allowance: &Allowance) -> bool {
        true
    }

    /// Whether its last statement was abandoned over a row that a larger allowance would let it read.
    fn outgrew_buffers(&self) -> bool {
        false
    }

    /// The longest row that its buffers have grown for since the last call.
    fn take_longest_row(&mut self) -> usize {
        0
    }

    /// Closes the connection without reading the rest of a result.
    fn abort(self)
    where
        Self: Sized,
    {
    }
}

pub(crate) trait RowSink: Send + 'static {
    fn take(&mut self, row: &[Cell<'_>]) -> impl Future<Output = Result<(), Fault>> + Send;

    /// The memory that the driver may take for this sink's rows.
    fn allowance(&self) -> Allowance {
        Allowance::unlimited()
    }
}

/// A statement as the database understood it at one time.
#[derive(Clone)]
pub(crate) struct Plan<Layout> {
    pub parameters: Vec<Parameter>,
    pub columns: Vec<Column>,
    pub layout: Layout,
}

/// A statement for several keys of a query. Before the plan's columns, each row has its key's position among them.
pub(crate) struct BatchPlan<Layout> {
    pub plan: Arc<Plan<Layout>>,
    pub most_keys: usize,
}

/// At least one, the fastest first, or why there is none.
pub(crate) type BatchPlans<Layout> = Result<Vec<BatchPlan<Layout>>, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Parameter {
    pub key_type: KeyType,
    /// Whether different texts are sure to be different values.
    pub is_exact: bool,
}

impl Parameter {
    pub fn exact(key_type: KeyType) -> Self {
        Self { key_type, is_exact: true }
    }

    pub fn loose(key_type: KeyType) -> Self {
        Self { key_type, is_exact: false }
    }
}

/// Why a statement gave no result, told apart by what should happen next.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("cannot connect: {0}")]
    Unreachable(String),
    /// The server, the database or the user has all the connections that it may have.
    #[error("cannot connect: {0}")]
    TooManyConnections(String),
    /// A new connection may work.
    #[error("the connection was lost: {0}")]
    Lost(String),
    #[error("timed out after {0:?}")]
    TimedOut(Duration),
    /// The server ended the statement, usually by a time limit of its own.
    #[error("{0}")]
    StatementLimit(String),
    /// The database is in trouble, or will not serve this user.
    #[error("{0}")]
    Origin(String),
    /// The result is not what the plan expects.
    #[error("the schema changed while the query ran")]
    Stale,
    /// The database found the statement wrong, which an old plan can cause.
    #[error("{0}")]
    Rejected(String),
    /// Some value, of a key or of a row, broke the statement.
    #[error("{0}")]
    Data(String),
    /// Some key is not a value of its parameter's type.
    #[error("{0}")]
    InvalidParameter(String),
    /// Some key's rows are too large or too many, and the rest of the result was left unread.
    #[error("{0}")]
    Abandoned(String),
    /// One of the three above, in a batch of several keys. The shield will halve it.
    #[error("{0}")]
    BrokenBatch(String),
    /// A [`BatchPlan`] ran to its end, and its rows show that it may not answer as the query does.
    #[error("{0}")]
    Inexact(String),
    /// A query's keys were not answered together. The shield will try at most `keys` of them at a time.
    #[error("{cause}")]
    Regroup { keys: usize, cause: String },
    /// The result was left unread, and the shield will try its keys again.
    #[error(transparent)]
    NoRoom(#[from] NoRoom),
    #[error(transparent)]
    Definition(#[from] DefinitionError),
}

impl From<Fault> for LoadError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Unreachable(_) => Self::unreachable(fault),
            Fault::TooManyConnections(_) => Self::too_many_connections(fault),
            Fault::TimedOut(_) | Fault::StatementLimit(_) => Self::timed_out(fault),
            Fault::BrokenBatch(_) | Fault::Inexact(_) => Self::bad_key(fault),
            Fault::Regroup { keys, .. } => Self::regroup(fault, keys),
            // A lock or a missing privilege may be one table's or every table's, and one query may end its connection.
            Fault::Lost(_) | Fault::Origin(_) | Fault::NoRoom(_) => Self::new(fault),
            Fault::Stale
            | Fault::Rejected(_)
            | Fault::Data(_)
            | Fault::InvalidParameter(_)
            | Fault::Abandoned(_)
            | Fault::Definition(_) => Self::of_source(fault),
        }
    }
}
