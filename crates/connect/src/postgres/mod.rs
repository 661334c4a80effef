//! PostgreSQL, directly or through a transaction pooler.
//!
//! Each statement is unnamed, and no setting outlasts its transaction, so any server connection will do.

mod cancel;
mod catalog;
pub(crate) mod changes;
mod error;
mod identity;
mod inspect;
mod instance;
mod parameters;
mod plan;
mod record;
mod session;
mod socket;
mod throttle;
mod tls;
mod types;
mod untyped;
mod url;

use tidewall_analysis::Dialect;
use tokio_postgres_rustls::MakeRustlsConnect;

use self::cancel::Canceller;
use self::session::PostgresSession;
use self::url::Target;
use crate::sql::{Driver, Fault, Syntax};
use crate::{DefinitionError, OriginOptions};

pub(crate) struct Postgres {
    target: Target,
}

impl Postgres {
    pub fn new(options: &OriginOptions) -> Result<Self, DefinitionError> {
        Ok(Self { target: Target::parse(options)? })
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
        // Certificates are read for each connection, so that renewed ones take effect.
        let tls = MakeRustlsConnect::new(self.target.tls.load().map_err(Fault::Unreachable)?);
        let mut cause = String::new();
        for host in &self.target.hosts {
            let endpoints = match host.resolve().await {
                Ok(endpoints) => endpoints,
                Err(error) => {
                    cause = error.to_string();
                    continue;
                }
            };
            for endpoint in endpoints {
                match PostgresSession::connect(&self.target.config_for(&endpoint), endpoint, tls.clone())
                    .await
                {
                    Ok(session) => return Ok(session),
                    Err(error) => cause = error,
                }
            }
        }
        Err(Fault::Unreachable(cause))
    }

    fn handle(session: &PostgresSession) -> Canceller {
        session.canceller.clone()
    }

    async fn cancel(&self, canceller: &Canceller) -> Result<(), Fault> {
        canceller.cancel().await
    }
}
