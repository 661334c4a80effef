//! What an administrator must do before the binlog can be followed.

use futures_util::StreamExt;
use mysql_async::Row;
use mysql_async::prelude::Queryable;

use super::position::Position;
use super::server::{self, Account, AtEnd, SET_UP};
use super::visit::{end_in, log_status_sql};
use crate::mysql::MySql;
use crate::mysql::profile::Profile;
use crate::schema::Setup;
use crate::sql::Fault;

const SETTINGS: &str = "SELECT @@global.log_bin = 1, @@global.binlog_format = 'ROW'";

pub(super) async fn read(server: &MySql) -> Result<Setup, Fault> {
    let mut conn = server.open_connection().await?;
    conn.query_drop(SET_UP).await?;
    let profile = Profile::read(&mut conn).await?;
    let account = Account::read(&mut conn, &profile).await?;
    let (is_logging, logs_rows): (bool, bool) = conn.query_first(SETTINGS).await?.unwrap_or_default();
    let status_sql = log_status_sql(&conn, &profile);
    let status = conn.query_first::<Row, _>(status_sql).await;
    conn.disconnect().await?;

    // Privileges can come from roles, so they are tried. A server tests them before it looks for its log.
    let attempt = async {
        let status = status.map_err(|error| account.explain(error))?;
        let end = end_in(status.as_ref()).unwrap_or(Position { file: String::new(), offset: 4 });
        let mut stream = server::stream(server, &account, &end, AtEnd::Stop).await?;
        stream.next().await.transpose().map(drop).map_err(|error| account.explain(error))
    };
    let mut setup = Setup::default();
    if let Err(Fault::Definition(_)) = attempt.await {
        setup.statements.push(format!("{};", account.grant()));
    }
    if !is_logging {
        let options = "log_bin, binlog_format = ROW and server_id = 1";
        setup.by_hand = Some(format!("put {options} under [mysqld] in the server's options, and restart it"));
    } else if !logs_rows {
        setup.statements.push("SET GLOBAL binlog_format = 'ROW';".into());
        let step = "put binlog_format = ROW in the server's options too, and reconnect the applications";
        setup.by_hand = Some(step.into());
    }
    Ok(setup)
}
