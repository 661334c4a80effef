//! The replication slot. It is temporary, so it ends with its connection and holds no log after that.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use tokio::time::timeout;
use tokio_postgres::types::Type;

use super::connection::{Connection, ConnectionError};
use super::control::{ControlConnection, with_timeout};
use crate::sql::Fault;

/// The two timeouts end the walsender, and so the slot, when Tidewall is frozen. During a large transaction, the
/// walsender answers only every half `wal_sender_timeout`. That must be shorter than the silence after which the
/// shield gives up on a feed.
const SENDER_SETTINGS: &str = "
SET wal_sender_timeout = '4s'; SET idle_session_timeout = '10s'; SET lock_timeout = 0; SET statement_timeout = 0";

/// Without it, a walsender that waits for a transaction would not notice that Tidewall is gone.
const CHECK_CLIENT_CONNECTION: &str = "SET client_connection_check_interval = '1s'";

const TERMINATE_WALSENDER: &str =
    "SELECT pg_terminate_backend(active_pid, 2000) FROM pg_replication_slots WHERE slot_name = $1::name";
const BLOCKERS: &str =
    "SELECT pg_blocking_pids(active_pid) FROM pg_replication_slots WHERE slot_name = $1::name";

/// A feed uses one name for life, so it can never hold two slots.
pub(super) struct Slot {
    pub name: String,
}

impl Slot {
    pub fn with_new_name() -> Self {
        Self { name: format!("tidewall_{:016x}", RandomState::new().hash_one(())) }
    }

    /// Terminates the walsender of the previous connection, which may not have noticed yet that it is dead.
    pub async fn release(&self, control: &ControlConnection<'_>) -> Result<(), Fault> {
        control.query(TERMINATE_WALSENDER, &[(&self.name, Type::TEXT)]).await.map(drop)
    }

    pub async fn begin_creating(
        &self,
        walsender: &mut Connection,
        step_timeout: Duration,
    ) -> Result<(), Fault> {
        with_timeout(step_timeout, async {
            match walsender.run(CHECK_CLIENT_CONNECTION).await {
                // A server on Windows does not support this setting.
                Err(ConnectionError::Server { .. }) => walsender.until_ready().await?,
                outcome => outcome?,
            }
            // This also starts the timer of that check, which a replication command would not.
            walsender.run(SENDER_SETTINGS).await?;
            let create = format!("CREATE_REPLICATION_SLOT {} TEMPORARY LOGICAL pgoutput", self.name);
            Ok::<_, ConnectionError>(walsender.begin(&format!("{create} NOEXPORT_SNAPSHOT")).await?)
        })
        .await
    }

    /// Waits up to `limit` for the slot. Returns `None` once it exists, and otherwise the reason for the delay.
    pub async fn wait_until_created(
        &self,
        walsender: &mut Connection,
        control: &ControlConnection<'_>,
        limit: Duration,
    ) -> Result<Option<String>, Fault> {
        if let Ok(created) = timeout(limit, walsender.until_ready()).await {
            return Ok(created.map(|()| None)?);
        }
        let rows = control.query(BLOCKERS, &[(&self.name, Type::TEXT)]).await?;
        let slot = rows.first().ok_or_else(|| Fault::Lost("the slot was not created".into()))?;
        let blocker = match slot.get::<_, Option<Vec<i32>>>(0).unwrap_or_default().first() {
            Some(0) => ", such as a prepared one in pg_prepared_xacts".into(),
            Some(process) => format!(", such as that of process {process}"),
            None => String::new(),
        };
        Ok(Some(format!("creating the replication slot waits for open write transactions to end{blocker}")))
    }
}
