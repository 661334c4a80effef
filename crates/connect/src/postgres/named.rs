//! Named statements, which spare the server planning each load and each barrier.
//!
//! Only a connection that has a server process to itself can keep them. The server greets a client with the id of that
//! process, for cancel requests, and a pooler makes an id up. So the two agree only where no pooler is between.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, duplex};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, RowStream, Statement};

use super::handover::{Closing, Handover, erased};
use super::plan::Bound;
use crate::sql::Fault;

/// Each takes some of the server's memory. A connection that has more begins again.
const MOST_KEPT: usize = 64;
const CANCEL_REQUEST_LEN: usize = 16;

/// Those of one connection.
pub(super) struct NamedStatements(Mutex<HashMap<String, Statement>>);

impl NamedStatements {
    /// `None` unless the connection is to `process` itself.
    pub async fn if_direct(client: &Client, process: i32) -> Option<Self> {
        (greeted_as(client).await == Some(process)).then(|| Self(Mutex::default()))
    }

    pub async fn run(&self, client: &Client, sql: &str, values: Vec<Bound>) -> Result<RowStream, Fault> {
        let (values, types): (Vec<_>, Vec<Type>) = values.into_iter().unzip();
        Ok(client.query_raw(&self.prepare(client, sql, &types).await?, values).await?)
    }

    pub async fn prepare(&self, client: &Client, sql: &str, types: &[Type]) -> Result<Statement, Fault> {
        if let Some(known) = self.0.lock().get(sql) {
            return Ok(known.clone());
        }
        let statement = client.prepare_typed(sql, types).await?;
        let mut kept = self.0.lock();
        if kept.len() >= MOST_KEPT {
            kept.clear();
        }
        kept.insert(sql.into(), statement.clone());
        Ok(statement)
    }
}

/// The driver shows the id only in a cancel request, so one is written to memory.
async fn greeted_as(client: &Client) -> Option<i32> {
    let (writer, mut reader) = duplex(CANCEL_REQUEST_LEN);
    erased(client.cancel_token().cancel_query_raw(writer, Handover(None, Closing::AtOnce))).await.ok()?;
    let _length_and_code = reader.read_u64().await.ok()?;
    reader.read_i32().await.ok()
}
