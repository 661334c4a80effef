//! MySQL and MariaDB, over prepared statements.

mod changes;
mod describe;
mod dial;
mod error;
mod identity;
mod kill;
mod plan;
mod profile;
mod session;
mod statements;
mod timestamp;
mod types;
mod url;

use std::sync::Arc;

use mysql_async::Conn;
use tidewall_shield::Allowance;

use self::dial::Dialer;
use self::kill::SessionLock;
use self::session::MySqlSession;
use crate::destination::Destination;
use crate::follow::ChangeLog;
use crate::remote::{CurrentPassword, Drivers, Endpoint, RemoteDriver};
use crate::sql::{Driver, Fault, MAX_ROW_LEN, Syntax};
use crate::{DefinitionError, OriginOptions};

#[derive(Clone)]
pub(crate) struct MySql(Arc<Dialer>);

impl MySql {
    async fn open_connection(&self) -> Result<Conn, Fault> {
        self.0.connect(MAX_ROW_LEN).await
    }
}

impl RemoteDriver for MySql {
    const SCHEME: &'static str = "mysql://";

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

impl Driver for MySql {
    type Session = MySqlSession;
    type Handle = (Endpoint, SessionLock);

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
        MySqlSession::start(self.0.connect(row_limit.len).await?, row_limit).await
    }

    fn handle(session: &MySqlSession) -> Self::Handle {
        (dial::endpoint_of(session.conn.opts()), session.session_lock)
    }

    async fn cancel(&self, (endpoint, session_lock): &Self::Handle) -> Result<(), Fault> {
        session_lock.kill_query(&mut self.0.connect_to(endpoint, MAX_ROW_LEN).await?).await
    }
}
