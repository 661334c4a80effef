//! What the server says of tables and functions.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, Row};
use tidewall_shield::PlaceholderKind;

use crate::mysql::MySql;
use crate::mysql::changes::ReaderApart;
use crate::mysql::session::MySqlSession;
use crate::mysql::statements::with_literals;
use crate::mysql::types::Declared;
use crate::sql::{Catalog, CatalogReader, Driver, Fault, Index, Relation, TableName};

const SKIPPED_FOR_CONCURRENT_DDL: u16 = 1684;
/// The definition is empty for a user without SHOW VIEW.
const VIEW: &str = "SELECT view_definition FROM information_schema.views
                    WHERE table_schema = COALESCE(?, DATABASE()) AND table_name = ?";

impl Catalog for MySqlSession {
    async fn indexes(&mut self, table: &TableName) -> Result<Vec<Index>, Fault> {
        let mut indexes = Vec::<Index>::new();
        for row in
            self.conn.query::<Row, _>(format!("SHOW INDEX FROM {}", table.quoted(MySql::SYNTAX))).await?
        {
            let column = text(&row, "Column_name").unwrap_or_default();
            match indexes.last_mut() {
                Some(index) if text(&row, "Seq_in_index").as_deref() != Some("1") => {
                    index.columns.push(column)
                }
                _ => {
                    let is_unique = text(&row, "Non_unique").as_deref() == Some("0");
                    let is_primary = text(&row, "Key_name").as_deref() == Some("PRIMARY");
                    indexes.push(Index { columns: vec![column], is_primary, is_unique, is_partial: false });
                }
            }
        }
        Ok(indexes)
    }

    async fn relation(&mut self, name: &TableName) -> Result<Relation, Fault> {
        if let Some(definition) = view_definition(&mut self.conn, name).await? {
            return Ok(if definition.is_empty() { Relation::Unknown } else { Relation::View(definition) });
        }
        let columns =
            match show_columns(&mut self.conn, &name.quoted(MySql::SYNTAX)).await.map_err(Fault::from) {
                Ok(columns) => columns,
                Err(fault @ Fault::Lost(_)) => return Err(fault),
                Err(_) => return Ok(Relation::Unknown),
            };
        // MariaDB lets a virtual column use the time, unless it is indexed.
        let is_volatile = |row: &&Row| {
            text(row, "Extra").is_some_and(|extra| extra.contains("VIRTUAL"))
                && text(row, "Key").is_none_or(|key| key.is_empty())
        };
        let volatile_columns =
            columns.iter().filter(is_volatile).filter_map(|row| text(row, "Field")).collect();
        Ok(Relation::Table { volatile_columns })
    }

    async fn column_types(&mut self, name: &TableName) -> Result<String, Fault> {
        match show_table(&mut self.conn, name).await.map(|shown| shown.columns) {
            Ok(columns) => Ok(format!("{columns:?}")),
            Err(Fault::Rejected(_) | Fault::Origin(_)) => Ok(String::new()),
            Err(fault) => Err(fault),
        }
    }

    fn reader(&mut self) -> Option<Box<dyn CatalogReader + '_>> {
        Some(Box::new(ReaderApart::beside(&self.conn)))
    }

    /// Any stored function counts: nothing checks DETERMINISTIC, and a server with a binlog makes authors say it.
    async fn volatile_function(&mut self, names: &[String]) -> Result<Option<String>, Fault> {
        let stored: Vec<Row> = self.conn.query("SHOW FUNCTION STATUS").await?;
        let mut stored = stored.iter().filter_map(|row| text(row, "Name"));
        Ok(stored.find(|stored| names.iter().any(|name| name.eq_ignore_ascii_case(stored))))
    }

    async fn declared_kind(
        &mut self,
        table: &TableName,
        column: &str,
    ) -> Result<Option<PlaceholderKind>, Fault> {
        let columns = show_table(&mut self.conn, table).await?.columns;
        Ok(columns
            .iter()
            .find(|(name, _)| name == column)
            .and_then(|(_, declared)| declared.placeholder_kind()))
    }
}

/// `None` unless it is a view.
async fn view_definition(conn: &mut Conn, name: &TableName) -> Result<Option<String>, Fault> {
    let view: Option<Option<String>> = conn
        .query_first(with_literals(VIEW, &[name.schema.clone().into(), name.name.clone().into()]))
        .await?;
    Ok(view.map(Option::unwrap_or_default))
}

pub(super) struct ShownTable {
    pub columns: Vec<(String, Declared)>,
    pub is_view: bool,
}

pub(super) async fn show_table(conn: &mut Conn, table: &TableName) -> Result<ShownTable, Fault> {
    let column = |row| {
        let declared = Declared { type_name: text(row, "Type")?, collation: text(row, "Collation") };
        Some((text(row, "Field")?, declared))
    };
    let rows = show_columns(conn, &table.quoted(MySql::SYNTAX)).await?;
    // SHOW COLUMNS gives no key to any column of a view, which spares most tables a query.
    let has_key = rows.iter().any(|row| text(row, "Key").is_some_and(|key| !key.is_empty()));
    let is_view = !has_key && view_definition(conn, table).await?.is_some();
    Ok(ShownTable { columns: rows.iter().filter_map(column).collect(), is_view })
}

/// MySQL fails SHOW COLUMNS while DDL has the table locked, where a SELECT waits. So one is used to wait.
pub(crate) async fn show_columns(conn: &mut Conn, quoted_table: &str) -> Result<Vec<Row>, Error> {
    loop {
        match conn.query(format!("SHOW FULL COLUMNS FROM {quoted_table}")).await {
            Err(Error::Server(error)) if error.code == SKIPPED_FOR_CONCURRENT_DDL => {
                conn.query_drop(format!("SELECT 1 FROM {quoted_table} LIMIT 0")).await?;
            }
            outcome => return outcome,
        }
    }
}

pub(crate) fn text(row: &Row, column: &str) -> Option<String> {
    row.get_opt(column)?.ok()
}
