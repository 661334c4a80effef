//! Which server a connection has reached.

use tokio_postgres::Client;

use crate::destination::Instance;
use crate::sql::Fault;

/// A standby shares all other marks with its primary. The start time has microseconds.
pub(super) const INSTANCE: &str =
    "extract(epoch FROM pg_postmaster_start_time())::text || ':' || current_setting('port')";

pub(super) async fn read(client: &Client) -> Result<Instance, Fault> {
    let row = client.query_typed_one(&format!("SELECT {INSTANCE}"), &[]).await?;
    Ok(Instance(row.try_get(0)?))
}

pub(super) async fn is_standby(client: &Client) -> Result<bool, Fault> {
    Ok(client.query_typed_one("SELECT pg_is_in_recovery()", &[]).await?.try_get(0)?)
}
