//! Telling one database's data from another's, with no privilege.

use tokio_postgres::Client;

use crate::sql::Fault;

/// A pooler may map the URL's names to others.
const SESSION: &str = "current_database(), current_user, current_schemas(false)";
/// A standby has its primary's identifier and timeline. A restored backup has a timeline of its own.
const CLUSTER: &str = "(SELECT system_identifier FROM pg_control_system()), \
                       CASE WHEN pg_is_in_recovery() \
                       THEN (SELECT lpad(to_hex(timeline_id), 8, '0') FROM pg_control_checkpoint()) \
                       ELSE lower(left(pg_walfile_name(pg_current_wal_lsn()), 8)) END";
/// For hosts that withhold those functions.
const PROCESS: &str = "inet_server_addr(), extract(epoch FROM pg_postmaster_start_time())";

pub(super) async fn read(client: &Client) -> Result<String, Fault> {
    match describe(client, CLUSTER).await {
        Err(Fault::Origin(_) | Fault::Rejected(_)) => describe(client, PROCESS).await,
        described => described,
    }
}

async fn describe(client: &Client, server: &str) -> Result<String, Fault> {
    let sql = format!("SELECT concat_ws(' ', {server}, {SESSION})");
    Ok(client.query_typed_one(&sql, &[]).await?.try_get(0)?)
}
