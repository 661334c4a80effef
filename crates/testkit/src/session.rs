//! A blocking SQL connection that stays open, for transactions and for many statements a second.

use std::error::Error;
use std::time::Duration;

use mysql_async::prelude::Queryable;
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{NoTls, SimpleQueryMessage};

use crate::Rows;

const TIMEOUT: Duration = Duration::from_secs(30);

/// An error is given as text. Whatever stalls for 30 seconds fails.
pub struct Session {
    connection: Connection,
    runtime: Runtime,
}

enum Connection {
    MySql(mysql_async::Conn),
    Postgres(tokio_postgres::Client),
}

impl Session {
    /// Takes a `mysql://` or a `postgres://` URL.
    pub fn connect(url: &str) -> Result<Self, String> {
        let runtime = Builder::new_current_thread().enable_all().build().expect("a runtime");
        let connection = finish(&runtime, async {
            if url.starts_with("mysql:") {
                let options = mysql_async::OptsBuilder::from_opts(mysql_async::Opts::from_url(url)?);
                return Ok(Connection::MySql(mysql_async::Conn::new(options.prefer_socket(false)).await?));
            }
            let (client, socket) = tokio_postgres::connect(url, NoTls).await?;
            tokio::spawn(socket);
            Ok(Connection::Postgres(client))
        })?;
        Ok(Self { connection, runtime })
    }

    /// Runs one statement.
    pub fn try_sql(&mut self, statement: &str) -> Result<Rows, String> {
        let cell = |text: Option<&str>| text.unwrap_or("NULL").to_owned();
        finish(&self.runtime, async {
            Ok(match &mut self.connection {
                Connection::MySql(connection) => {
                    let rows: Vec<mysql_async::Row> = connection.query(statement).await?;
                    let text = |value| cell(mysql_async::from_value::<Option<String>>(value).as_deref());
                    rows.into_iter().map(|row| row.unwrap().into_iter().map(text).collect()).collect()
                }
                Connection::Postgres(client) => {
                    let cells = |message| match message {
                        SimpleQueryMessage::Row(row) => {
                            Some((0..row.len()).map(|column| cell(row.get(column))).collect())
                        }
                        _ => None,
                    };
                    client.simple_query(statement).await?.into_iter().filter_map(cells).collect()
                }
            })
        })
    }
}

fn finish<T>(runtime: &Runtime, work: impl Future<Output = Result<T, Box<dyn Error>>>) -> Result<T, String> {
    let outcome = runtime.block_on(async { tokio::time::timeout(TIMEOUT, work).await? });
    outcome.map_err(|error| error.source().map_or(error.to_string(), |cause| format!("{error}: {cause}")))
}
