//! The table that is read, and an application's pool of connections to it.

use std::sync::Mutex;

use anyhow::Result;
use mysql_async::prelude::Queryable;
use tidewall_testkit::{Database, Engine, MariaDb, Postgres};
use tokio::sync::Semaphore;
use tokio_postgres::NoTls;
use tokio_postgres::types::ToSql;

use super::{CONNECTIONS, KEYS_AT_A_TIME, ROWS};
use crate::load::{FIRST_ID, VALUE};

/// Starts a database whose table fits in its memory.
pub fn start(engine: Engine) -> Database {
    let first = FIRST_ID;
    let last = FIRST_ID + ROWS - 1;
    let (database, ids) = match engine {
        Engine::MariaDb => (Database::MariaDb(MariaDb::start()), format!("seq_{first}_to_{last}")),
        // Counting statements would tax the side that sends more of them.
        Engine::Postgres => (
            Database::Postgres(Postgres::start_with(&["pg_stat_statements.track=none"], None)),
            format!("generate_series({first}, {last}) AS seq"),
        ),
    };
    let len = VALUE.len();
    database.sql("CREATE TABLE items (id BIGINT PRIMARY KEY, value VARCHAR(100) NOT NULL)");
    database.sql(&format!("INSERT INTO items SELECT seq, LPAD(CONCAT(seq), {len}, 'v') FROM {ids}"));
    database.sql(if engine == Engine::MariaDb { "ANALYZE TABLE items" } else { "VACUUM ANALYZE items" });
    database
}

/// Whether this is the value of that row.
pub fn is_right(id: i64, value: &str) -> bool {
    value.len() == VALUE.len() && value.trim_start_matches('v').parse() == Ok(id)
}

#[derive(Clone, Copy)]
pub enum Queries {
    OneForEachMiss,
    OneForAllMisses,
}

pub struct Pool {
    idle: Mutex<Vec<Connection>>,
    permits: Semaphore,
}

/// With its statements for one row and for [`KEYS_AT_A_TIME`].
enum Connection {
    MySql(mysql_async::Conn, [mysql_async::Statement; 2]),
    Postgres(tokio_postgres::Client, [tokio_postgres::Statement; 2]),
}

impl Pool {
    pub async fn connect(engine: Engine, url: &str) -> Result<Self> {
        let mut idle = Vec::new();
        for _ in 0..CONNECTIONS {
            idle.push(Connection::open(engine, url).await?);
        }
        Ok(Self { idle: idle.into(), permits: Semaphore::new(CONNECTIONS) })
    }

    /// Gives each row's id and value. It takes a connection once for them all, and never resets one.
    pub async fn select(&self, ids: &[i64], queries: Queries) -> Result<Vec<(i64, String)>> {
        let _permit = self.permits.acquire().await?;
        let idle = || self.idle.lock().expect("nothing panics under it");
        let mut connection = idle().pop().ok_or_else(|| anyhow::anyhow!("a connection has failed"))?;
        let mut rows = Vec::new();
        for ids in ids.chunks(if matches!(queries, Queries::OneForEachMiss) { 1 } else { KEYS_AT_A_TIME }) {
            rows.extend(connection.select(ids).await?);
        }
        idle().push(connection);
        Ok(rows)
    }
}

impl Connection {
    async fn open(engine: Engine, url: &str) -> Result<Self> {
        let mark = |index| if engine == Engine::MariaDb { "?".into() } else { format!("${index}") };
        let marks = Vec::<String>::from_iter((1..=KEYS_AT_A_TIME).map(mark));
        let [one, many] = [format!("= {}", marks[0]), format!("IN ({})", marks.join(", "))]
            .map(|condition| format!("SELECT id, value FROM items WHERE id {condition}"));
        if engine == Engine::MariaDb {
            let options = mysql_async::OptsBuilder::from_opts(mysql_async::Opts::from_url(url)?);
            let mut connection = mysql_async::Conn::new(options.prefer_socket(false)).await?;
            let statements = [connection.prep(one).await?, connection.prep(many).await?];
            return Ok(Self::MySql(connection, statements));
        }
        let (client, socket) = tokio_postgres::connect(url, NoTls).await?;
        tokio::spawn(socket);
        let statements = [client.prepare(&one).await?, client.prepare(&many).await?];
        Ok(Self::Postgres(client, statements))
    }

    async fn select(&mut self, ids: &[i64]) -> Result<Vec<(i64, String)>> {
        let which = usize::from(ids.len() > 1);
        Ok(match self {
            Self::MySql(connection, statements) => connection.exec(&statements[which], ids.to_vec()).await?,
            Self::Postgres(client, statements) => {
                let ids = Vec::from_iter(ids.iter().map(|id| id as &(dyn ToSql + Sync)));
                let rows = client.query(&statements[which], &ids).await?;
                rows.iter().map(|row| (row.get(0), row.get(1))).collect()
            }
        })
    }
}
