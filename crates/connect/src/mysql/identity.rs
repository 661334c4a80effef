//! Telling one server's data from another's, with no privilege.

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use crate::destination::Instance;
use crate::sql::Fault;

const ATTEMPTS: usize = 3;

/// It names the running server, since all that is on disk is the same in a copy, `server_uuid` too.
pub(super) async fn read(conn: &mut Conn, instance: &Instance) -> Result<String, Fault> {
    Ok(format!("{} {}", instance.0, start_time(conn).await?))
}

/// In Unix seconds. It is exact if the clock and the uptime are read within one second.
async fn start_time(conn: &mut Conn) -> Result<u64, Fault> {
    for _ in 0..ATTEMPTS {
        let clock: Option<(String, f64)> = conn.query_first("SHOW VARIABLES LIKE 'timestamp'").await?;
        let now = clock.map_or(0, |(_, seconds)| seconds as u64);
        let uptime =
            format!("SHOW GLOBAL STATUS WHERE Variable_name = 'Uptime' AND UNIX_TIMESTAMP() = {now}");
        if let Some((_, uptime)) = conn.query_first::<(String, u64), _>(uptime).await? {
            return Ok(now.saturating_sub(uptime));
        }
    }
    Err(Fault::Origin("the server's start time cannot be read".into()))
}
