//! What a first configuration needs to know of a table.

use mysql_async::Row;
use mysql_async::prelude::Queryable;

use super::MySql;
use super::plan::text;
use super::session::MySqlSession;
use super::statements::with_literals;
use crate::schema::Content;
use crate::sql::{Describe, Driver, Fault, TableName};

const FOREIGN_KEYS: &str = "
SELECT constraint_name, column_name FROM information_schema.key_column_usage
WHERE table_schema = COALESCE(?, DATABASE()) AND table_name = ? AND referenced_table_name IS NOT NULL
ORDER BY constraint_name, ordinal_position";

impl Describe for MySqlSession {
    async fn foreign_keys(&mut self, table: &TableName) -> Result<Vec<Vec<String>>, Fault> {
        let sql = with_literals(FOREIGN_KEYS, &[table.schema.clone().into(), table.name.clone().into()]);
        let parts: Vec<(String, String)> = self.conn.query(sql).await?;
        let keys = parts.chunk_by(|(first, _), (second, _)| first == second);
        Ok(keys.map(|key| key.iter().map(|(_, column)| column.clone()).collect()).collect())
    }

    async fn contents(&mut self, table: &TableName) -> Result<Vec<(String, Content)>, Fault> {
        let name = table.quoted(MySql::SYNTAX);
        let columns: Vec<Row> = self.conn.query(format!("SHOW COLUMNS FROM {name}")).await?;
        // The catalog may hide constraints from a user who has only SELECT. SHOW does not.
        let shown: Option<Row> = match self.conn.query_first(format!("SHOW CREATE TABLE {name}")).await {
            Err(mysql_async::Error::Server(_)) => None,
            outcome => outcome?,
        };
        let definition = shown.and_then(|row| text(&row, "Create Table")).unwrap_or_default();
        let content = |row: &Row| {
            let column = text(row, "Field")?;
            let type_name = text(row, "Type")?;
            if type_name.starts_with("bigint") {
                return Some((column, Content::BigInteger));
            }
            let is_json_text = type_name != "json" && is_checked_as_json(&column, &definition);
            is_json_text.then_some((column, Content::CheckedJson))
        };
        Ok(columns.iter().filter_map(content).collect())
    }
}

/// MariaDB's JSON is LONGTEXT with this constraint. The quotes depend on `sql_mode`.
fn is_checked_as_json(column: &str, definition: &str) -> bool {
    let quoted = [MySql::SYNTAX.quote(column), format!("\"{}\"", column.replace('"', "\"\""))];
    quoted.iter().any(|name| definition.contains(&format!("CHECK (json_valid({name}))")))
}
