//! PostgreSQL, directly or through a transaction pooler.
//!
//! Behind a pooler each statement is unnamed, and no setting outlasts its transaction, so any server connection will do.

mod cancel;
mod catalog;
mod changes;
mod describe;
mod dial;
mod error;
mod handover;
mod identity;
mod inspect;
mod instance;
mod named;
mod passfile;
mod plan;
mod record;
mod session;
mod socket;
mod throttle;
mod types;
mod untyped;
mod url;

use std::sync::Arc;

use tidewall_analysis::Dialect;

use self::cancel::Canceller;
use self::dial::Dialer;
use self::session::PostgresSession;
use crate::destination::Destination;
use crate::follow::ChangeLog;
use crate::remote::{CurrentPassword, Drivers, RemoteDriver};
use crate::sql::{Driver, Fault, Syntax};
use crate::{DefinitionError, OriginOptions};

#[derive(Clone)]
pub(crate) struct Postgres(Arc<Dialer>);

impl RemoteDriver for Postgres {
    const SCHEME: &'static str = "postgres://";

    fn new(options: &OriginOptions) -> Result<Self, DefinitionError> {
        Ok(Self(Arc::new(Dialer::new(options)?)))
    }

    fn password(&self) -> &CurrentPassword {
        &self.0.password
    }

    fn open_log(
        drivers: Drivers<Self>,
        options: &OriginOptions,
        destination: Arc<Destination>,
    ) -> Result<Arc<dyn ChangeLog>, DefinitionError> {
        changes::open(drivers, options, destination)
    }
}

impl Driver for Postgres {
    type Session = PostgresSession;
    type Handle = Canceller;

    const REPORTS_PARAMETER_TYPES: bool = true;
    const DIALECT: Option<Dialect> = Some(Dialect::Postgres);
    const TABLES: &'static str = catalog::TABLES;
    const SYNTAX: &'static Syntax = &Syntax {
        name_quote: '"',
        name_openers: "\"",
        string_quotes: "'",
        backslash_escapes: false,
        hash_comments: false,
        nested_comments: true,
        dollars: true,
        folds_to_lower_case: true,
    };

    async fn connect(&self) -> Result<PostgresSession, Fault> {
        self.0.connect().await
    }

    fn handle(session: &PostgresSession) -> Canceller {
        session.canceller.clone()
    }

    async fn cancel(&self, canceller: &Canceller) -> Result<(), Fault> {
        canceller.cancel().await
    }
}
