//! A connection that asks a server for its positions.

use std::time::Duration;

use futures_util::FutureExt;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::position::Position;
use super::server::{Account, SET_UP};
use crate::DefinitionError;
use crate::destination::Instance;
use crate::follow::Server;
use crate::mysql::MySql;
use crate::mysql::profile::{Profile, Replication};
use crate::sql::Fault;

const REFUSALS: &str =
    "SHOW GLOBAL STATUS WHERE Variable_name IN ('Aborted_connects', 'Connection_errors_max_connections')";
/// More than a balancer's health checks would add to those counts in the same moment.
const KNOCKS: u64 = 3;
/// A server counts a refusal only after it has sent it.
const COUNTING_PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(5), Duration::from_millis(50)];

pub(crate) struct Visit {
    /// Taken out for each question, and lost with one that is cut off.
    conn: Mutex<Option<Conn>>,
    instance: Instance,
    pub(super) profile: Profile,
    /// As it was when connecting.
    pub(super) replication: Replication,
    pub(super) account: Account,
    pub(super) log_status_sql: &'static str,
    replica_status_sql: &'static str,
    /// For each question.
    pub(super) timeout: Duration,
}

impl Server for Visit {
    type Driver = MySql;

    async fn visit(driver: &MySql) -> Result<Self, Fault> {
        let mut conn = driver.open_connection().await?;
        conn.query_drop(SET_UP).await?;
        let profile = Profile::read(&mut conn).await?;
        Ok(Self {
            instance: profile.instance(),
            replication: profile.replication(&mut conn).await?,
            account: Account::read(&mut conn, &profile).await?,
            log_status_sql: log_status_sql(&conn, &profile),
            replica_status_sql: profile.replica_status_sql(&conn),
            timeout: Duration::MAX,
            profile,
            conn: Mutex::new(Some(conn)),
        })
    }

    fn instance(&self) -> &Instance {
        &self.instance
    }

    fn was_primary(&self) -> bool {
        !self.replication.is_replica() && !self.profile.is_read_only()
    }

    async fn is_writable(&mut self) -> Result<bool, Fault> {
        let rows =
            self.ask("SHOW GLOBAL VARIABLES WHERE Variable_name = 'read_only' AND Value = 'OFF'").await?;
        Ok(!rows.is_empty())
    }

    /// A refusal does not name its server, but that server counts it.
    async fn is_reached_by(&self, driver: &MySql) -> bool {
        let Ok(before) = self.refusals().await else { return false };
        for _ in 0..KNOCKS {
            match timeout(self.timeout, Self::visit(driver)).await {
                Ok(Ok(other)) => return other.instance == self.instance,
                Ok(Err(Fault::TooManyConnections(_))) => {}
                _ => return false,
            }
        }
        for pause in COUNTING_PAUSES {
            sleep(pause).await;
            let after = self.refusals().await.unwrap_or_default();
            if before.iter().zip(after).any(|(before, after)| after >= before + KNOCKS) {
                return true;
            }
        }
        false
    }
}

impl Visit {
    async fn refusals(&self) -> Result<Vec<u64>, Fault> {
        Ok(self.ask(REFUSALS).await?.iter().filter_map(|row| row.get_opt(1)?.ok()).collect())
    }

    /// The rows of all the statements.
    pub(super) async fn ask(&self, statements: &str) -> Result<Vec<Row>, Fault> {
        let mut slot = self.conn.lock().await;
        let mut conn =
            slot.take().ok_or_else(|| Fault::Lost("an earlier question went unanswered".into()))?;
        let asking = async {
            let mut result = conn.query_iter(statements).await?;
            let mut rows = Vec::new();
            while !result.is_empty() {
                rows.append(&mut result.collect().await?);
            }
            Ok(rows)
        };
        let outcome = timeout(self.timeout, asking).await.map_err(|_| Fault::TimedOut(self.timeout))?;
        *slot = Some(conn);
        outcome.map_err(|error| self.account.explain(error))
    }

    pub(super) async fn log_end(&self) -> Result<Position, Fault> {
        end_in(self.ask(self.log_status_sql).await?.first())
    }

    pub(super) async fn channels(&self) -> Result<Vec<Row>, Fault> {
        self.ask(self.replica_status_sql).await
    }

    /// The channels that it had when connecting, as far as they could be read.
    pub(super) fn known_channels(&self) -> &[Row] {
        match &self.replication {
            Replication::Channels(rows) => rows,
            Replication::Denied { .. } => &[],
        }
    }
}

impl Drop for Visit {
    /// The server logs a warning for each connection that is merely dropped.
    fn drop(&mut self) {
        if let Some(conn) = self.conn.get_mut().take() {
            let _unfinished = conn.disconnect().now_or_never();
        }
    }
}

pub(super) fn log_status_sql(conn: &Conn, profile: &Profile) -> &'static str {
    let is_renamed = !profile.is_mariadb() && conn.server_version() >= (8, 2, 0);
    if is_renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" }
}

/// From the row of the log's status.
pub(super) fn end_in(status: Option<&Row>) -> Result<Position, Fault> {
    status.and_then(|row| Position::in_row(row, "File", "Position")).ok_or_else(binlog_off)
}

pub(super) fn binlog_off() -> Fault {
    let remedy = "set log_bin, binlog_format = ROW and a server_id in the server's options, and restart it";
    DefinitionError::new("follow-changes", "the binlog is off (log_bin)", remedy).into()
}
