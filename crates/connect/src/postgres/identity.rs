//! Telling one database's data from another's, with no privilege.

use tokio_postgres::Client;

use super::instance::INSTANCE;
use crate::sql::Fault;

/// A pooler may map the URL's names to others.
const SESSION: &str = "current_database(), current_user, current_schemas(false)";

/// It names the running server, since all that is on disk is the same in a copy.
pub(super) async fn read(client: &Client) -> Result<String, Fault> {
    let sql = format!("SELECT concat_ws(' ', {INSTANCE}, {SESSION})");
    Ok(client.query_typed_one(&sql, &[]).await?.try_get(0)?)
}
