//! What a server is, and whether one is the standby of another.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Row};

use super::pgoutput::Lsn;
use crate::DefinitionError;
use crate::destination::Instance;
use crate::follow::{Relation, Server};
use crate::postgres::Postgres;
use crate::postgres::instance::INSTANCE;
use crate::postgres::named::NamedStatements;
use crate::postgres::session::PostgresSession;
use crate::sql::{Driver, Fault};

pub(super) const IS_READ_ONLY: &str = "current_setting('transaction_read_only')::bool";
pub(super) const REPLAYED: &str = "
SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() - '0/0' END::int8";

const PROFILE: &str = "
pg_backend_pid() AS process, current_database()::text AS database, pg_is_in_recovery() AS is_standby,
current_setting('server_version_num')::int AS version, current_setting('wal_block_size')::int8 AS page_len,
pg_size_bytes(current_setting('wal_segment_size')) AS segment_len";

const READ_ONLY_SOURCE: &str = "
SELECT source IN ('user', 'database user', 'client', 'session') FROM pg_settings
WHERE name = 'default_transaction_read_only'";

/// Only a privileged role sees which timeline a standby receives.
const STANDBY_HISTORY: &str = "
SELECT system_identifier, (SELECT received_tli FROM pg_stat_wal_receiver WHERE received_tli > 0),
       greatest((pg_control_recovery()).min_recovery_end_timeline, (pg_control_checkpoint()).timeline_id)
FROM pg_control_system()";
const PRIMARY_HISTORY: &str = "
SELECT system_identifier, ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int,
       (pg_current_wal_insert_lsn() - '0/0')::int8
FROM pg_control_system()";

/// Nothing but a cancel request can end it early.
const SLEEP: &str = "SET LOCAL statement_timeout = 0; SELECT pg_sleep(1)";
/// A cancel request that comes before its statement has begun is ignored.
const CANCEL_AFTER: Duration = Duration::from_millis(10);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Visit {
    session: PostgresSession,
    named: Option<NamedStatements>,
    instance: Instance,
    database: String,
    is_standby: bool,
    is_read_only: bool,
    /// Whether that is a setting of Tidewall's own role or URL, which says nothing of the server.
    pub is_read_only_by_choice: bool,
    pub version: i32,
    pub page_len: Lsn,
    pub segment_len: Lsn,
}

impl Server for Visit {
    type Driver = Postgres;

    async fn visit(driver: &Postgres) -> Result<Self, Fault> {
        let session = driver.connect().await?;
        let client = &session.client;
        let sql = format!("SELECT {INSTANCE} AS instance, {IS_READ_ONLY} AS is_read_only, {PROFILE}");
        let row = client.query_typed_one(&sql, &[]).await?;
        let is_read_only = row.get("is_read_only");
        let is_read_only_by_choice =
            is_read_only && client.query_typed_one(READ_ONLY_SOURCE, &[]).await?.get(0);
        let named = NamedStatements::if_direct(client, row.get("process")).await;
        Ok(Self {
            session,
            named,
            instance: Instance(row.get("instance")),
            database: row.get("database"),
            is_standby: row.get("is_standby"),
            is_read_only,
            is_read_only_by_choice,
            version: row.get("version"),
            page_len: row.get::<_, i64>("page_len").cast_unsigned(),
            segment_len: row.get::<_, i64>("segment_len").cast_unsigned(),
        })
    }

    fn instance(&self) -> &Instance {
        &self.instance
    }

    fn was_primary(&self) -> bool {
        !self.is_standby && (!self.is_read_only || self.is_read_only_by_choice)
    }

    async fn is_writable(&mut self) -> Result<bool, Fault> {
        let row = self.client().query_typed_one(&format!("SELECT {IS_READ_ONLY}"), &[]).await?;
        Ok(!row.get::<_, bool>(0) || self.is_read_only_by_choice)
    }

    /// A full server still takes cancel requests, and only this one knows this session's key.
    async fn is_reached_by(&self, driver: &Postgres) -> bool {
        let cancel = async {
            // The sleep is sent right behind this, so the request can hit none of the connection's other questions.
            self.client().batch_execute("").await?;
            sleep(CANCEL_AFTER).await;
            driver.0.cancel_by_name(&self.session.canceller).await
        };
        let both = async { tokio::join!(biased; cancel, self.client().batch_execute(SLEEP)) };
        let outcome = timeout(CANCEL_TIMEOUT, both).await;
        matches!(outcome, Ok((_, Err(error))) if error.code() == Some(&SqlState::QUERY_CANCELED))
    }
}

impl Visit {
    pub fn client(&self) -> &Client {
        &self.session.client
    }

    /// For a question that is asked again and again.
    pub async fn ask(&self, sql: &str) -> Result<Row, Fault> {
        let client = self.client();
        Ok(match &self.named {
            Some(named) => client.query_one(&named.prepare(client, sql, &[]).await?, &[]).await?,
            None => client.query_typed_one(sql, &[]).await?,
        })
    }

    pub fn verify_primary(&self) -> Result<(), DefinitionError> {
        if self.is_standby {
            let remedy = "set changes-url to its primary";
            return Err(DefinitionError::new("follow-changes", "the server is a standby", remedy));
        }
        Ok(())
    }

    /// How this server, which answers loads, stands to the primary whose log is followed.
    pub async fn relation_to(&self, log: &Self) -> Result<Relation, Fault> {
        if self.database != log.database {
            let problem = format!("it names the database `{}`, and url `{}`", log.database, self.database);
            return Err(DefinitionError::new("changes-url", problem, "name the same in both").into());
        }
        if self.instance == log.instance {
            return Ok(Relation::OneServer);
        }
        if !self.is_standby {
            return Err(unrelated("both are primaries"));
        }
        match self.verify_standby_of(log).await {
            Ok(()) => Ok(Relation::LoadsFromReplica),
            Err(Fault::Rejected(cause) | Fault::Origin(cause) | Fault::Data(cause)) => {
                Ok(Relation::Unknown(DefinitionError::new(
                    "url",
                    format!("it is a standby whose position cannot be read: {cause}"),
                    "point it at the primary, or set settle above the standby's lag",
                )))
            }
            Err(fault) => Err(fault),
        }
    }

    async fn verify_standby_of(&self, primary: &Self) -> Result<(), Fault> {
        // The standby is asked first, so a true one cannot be ahead.
        let replayed: Option<i64> = self.client().query_typed_one(REPLAYED, &[]).await?.get(0);
        let replayed = replayed.ok_or_else(|| Fault::Origin("it replays no log".into()))?;
        let own = self.client().query_typed_one(STANDBY_HISTORY, &[]).await?;
        let theirs = primary.client().query_typed_one(PRIMARY_HISTORY, &[]).await?;
        let timeline: i32 = theirs.get(1);
        let receives_another = own.get::<_, Option<i32>>(1).is_some_and(|received| received != timeline);
        if own.get::<_, i64>(0) != theirs.get::<_, i64>(0) {
            Err(unrelated("their system identifiers differ"))
        } else if receives_another || own.get::<_, i32>(2) > timeline {
            Err(unrelated("they are on different timelines"))
        } else if replayed > theirs.get(2) {
            Err(unrelated("the standby is ahead of it"))
        } else {
            Ok(())
        }
    }
}

fn unrelated(reason: &str) -> Fault {
    let problem = format!("it leads neither to the server behind url nor to its primary: {reason}");
    DefinitionError::new("changes-url", problem, "point it at the server that is written to").into()
}
