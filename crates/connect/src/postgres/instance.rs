//! Which server a connection has reached.

use tokio_postgres::Client;

use crate::destination::Instance;
use crate::sql::Fault;

/// A standby shares all other marks with its primary. The start time has microseconds.
pub(super) const INSTANCE: &str =
    "extract(epoch FROM pg_postmaster_start_time())::text || ':' || current_setting('port')";

/// Also gives the id of the server's process that answered.
pub(super) async fn read(client: &Client) -> Result<(Instance, i32), Fault> {
    let row = client.query_typed_one(&format!("SELECT {INSTANCE}, pg_backend_pid()"), &[]).await?;
    Ok((Instance(row.try_get(0)?), row.try_get(1)?))
}

pub(super) async fn is_standby(client: &Client) -> Result<bool, Fault> {
    Ok(client.query_typed_one("SELECT pg_is_in_recovery()", &[]).await?.try_get(0)?)
}
