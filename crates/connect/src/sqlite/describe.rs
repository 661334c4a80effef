//! What a first configuration needs to know of a table.

use rusqlite::types::FromSql;
use rusqlite::{Connection, Error};

use super::session::{SqliteSession, fault};
use crate::schema::Content;
use crate::sql::{Describe, Fault, TableName};

const FOREIGN_KEYS: &str = "SELECT id, `from` FROM pragma_foreign_key_list(?, ?) ORDER BY id DESC, seq";
const TYPES: &str = "SELECT upper(type), name FROM pragma_table_xinfo(?, ?) ORDER BY cid";

impl Describe for SqliteSession {
    async fn foreign_keys(&mut self, table: &TableName) -> Result<Vec<Vec<String>>, Fault> {
        let table = table.clone();
        let parts =
            self.with(move |connection| pairs::<i64>(connection, FOREIGN_KEYS, &table).map_err(fault));
        let parts = parts.await?;
        let keys = parts.chunk_by(|(first, _), (second, _)| first == second);
        Ok(keys.map(|key| key.iter().map(|(_, column)| column.clone()).collect()).collect())
    }

    async fn contents(&mut self, table: &TableName) -> Result<Vec<(String, Content)>, Fault> {
        let table = table.clone();
        let types = self.with(move |connection| pairs::<String>(connection, TYPES, &table).map_err(fault));
        let content = |(declared, column): (String, String)| match declared.as_str() {
            "JSON" => Some((column, Content::UncheckedJson)),
            _ if declared.contains("BIG") || declared == "INT8" => Some((column, Content::BigInteger)),
            _ => None,
        };
        Ok(types.await?.into_iter().filter_map(content).collect())
    }
}

/// Something about a column of the table, and that column's name.
fn pairs<T: FromSql>(
    connection: &Connection,
    sql: &str,
    table: &TableName,
) -> Result<Vec<(T, String)>, Error> {
    let mut statement = connection.prepare(sql)?;
    statement.query_map((&table.name, &table.schema), |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
}
