//! MySQL and MariaDB, over prepared statements.

pub(crate) mod changes;
mod error;
mod identity;
mod kill;
mod plan;
mod profile;
mod session;
mod timestamp;
mod types;
mod url;

use std::sync::atomic::{AtomicBool, Ordering};

use mysql_async::{Conn, DriverError, Error, Opts, OptsBuilder};
use tidewall_shield::Allowance;

use self::kill::SessionLock;
use self::session::MySqlSession;
use self::url::Target;
use crate::sql::{Driver, Fault, MAX_ROW_LEN, Syntax};
use crate::{DefinitionError, OriginOptions};

pub(crate) struct MySql {
    target: Target,
    /// Set once the server has offered no TLS. It avoids a failed handshake for each connection, which the server
    /// would count against this host.
    lacks_tls: AtomicBool,
}

impl MySql {
    pub fn new(options: &OriginOptions) -> Result<Self, DefinitionError> {
        crate::tls::provider();
        Ok(Self { target: Target::parse(options)?, lacks_tls: AtomicBool::new(false) })
    }

    async fn open_connection(&self) -> Result<Conn, Fault> {
        self.open_with_max_packet(MAX_ROW_LEN).await
    }

    async fn open_with_max_packet(&self, max_packet_len: usize) -> Result<Conn, Fault> {
        let connect = |opts: &Opts| {
            Conn::new(OptsBuilder::from_opts(opts.clone()).max_allowed_packet(Some(max_packet_len)))
        };
        let unreachable = |error| Fault::Unreachable(error::cause(&error));
        if let Some(plain) = &self.target.without_tls {
            if !self.lacks_tls.load(Ordering::Relaxed) {
                match connect(&self.target.preferred).await {
                    Err(Error::Driver(DriverError::NoClientSslFlagFromServer)) => {}
                    outcome => return outcome.map_err(unreachable),
                }
            }
            let outcome = connect(plain).await;
            self.lacks_tls.store(outcome.is_ok(), Ordering::Relaxed);
            return outcome.map_err(unreachable);
        }
        connect(&self.target.preferred).await.map_err(unreachable)
    }
}

impl Driver for MySql {
    type Session = MySqlSession;
    type Handle = SessionLock;

    const DIALECT: Option<tidewall_analysis::Dialect> = Some(tidewall_analysis::Dialect::MySql);
    const TABLES: &'static str = "
        SELECT table_schema, table_name, DATABASE() IS NOT NULL FROM information_schema.tables
        WHERE table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')
          AND (table_schema = DATABASE()
               OR DATABASE() IS NULL AND table_schema NOT IN ('mysql', 'performance_schema', 'sys'))";
    const SYNTAX: &'static Syntax = &Syntax {
        name_quote: '`',
        name_openers: "`",
        string_quotes: "'\"",
        backslash_escapes: true,
        hash_comments: true,
        nested_comments: false,
        dollars: false,
        folds_to_lower_case: false,
    };

    async fn connect(&self) -> Result<MySqlSession, Fault> {
        self.connect_within(&Allowance::unlimited()).await
    }

    async fn connect_within(&self, allowance: &Allowance) -> Result<MySqlSession, Fault> {
        let row_limit = session::row_limit(allowance);
        MySqlSession::start(self.open_with_max_packet(row_limit.len).await?, row_limit).await
    }

    fn handle(session: &MySqlSession) -> SessionLock {
        session.session_lock
    }

    async fn cancel(&self, session_lock: &SessionLock) -> Result<(), Fault> {
        session_lock.kill_query(&mut self.open_connection().await?).await
    }
}
