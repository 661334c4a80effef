//! Asks the database for its tables, and for one table's columns and keys.

use std::iter;
use std::sync::Arc;

use super::{Catalog, Cell, Driver, Fault, KeyType, RowSink, Session, TableName, TableSource, Template};
use crate::Columns;
use crate::schema::{KeyPart, ListedTable, Table, UniqueKey};

pub(super) async fn tables<D: Driver>(session: &mut D::Session) -> Result<Vec<ListedTable>, Fault> {
    let plan = session.plan_query(&plain(D::TABLES.into())).await?;
    let Listed(mut tables) = session.run(Arc::new(plan), Vec::new(), Listed(Vec::new())).await?;
    tables.sort_by_cached_key(|table| (!table.is_in_default_schema, table.setting()));
    Ok(tables)
}

pub(super) async fn table<D: Driver>(session: &mut D::Session, name: TableName) -> Result<Table, Fault> {
    let everything = plain(format!("SELECT * FROM {}", name.quoted(D::SYNTAX)));
    let columns = session.plan_query(&everything).await?.columns;
    // This leaves out expressions, and what an application never sees, such as SQLite's rowid.
    let is_column = |name: &String| columns.iter().any(|column| column.name == *name);
    let mut indexes = session.indexes(&name).await?;
    indexes.retain(|index| index.is_unique && !index.is_partial && index.columns.iter().all(is_column));
    indexes.sort_by_key(|index| (!index.is_primary, index.columns.len()));

    let mut unique_keys = Vec::new();
    for index in indexes {
        let source = TableSource {
            syntax: D::SYNTAX,
            name: name.clone(),
            key_columns: index.columns.clone(),
            columns: Columns::Named(index.columns[..1].to_vec()),
            condition: None,
        };
        let parts = match session.plan_table(&source).await {
            Ok(plan) => Ok(iter::zip(index.columns, plan.parameters)
                .map(|(column, parameter)| {
                    let has_colons =
                        matches!(parameter.key_type, KeyType::DateTime | KeyType::Instant | KeyType::Address);
                    KeyPart { column, has_colons }
                })
                .collect()),
            Err(Fault::Definition(error)) => Err(error.problem),
            Err(fault) => return Err(fault),
        };
        unique_keys.push(UniqueKey { is_primary: index.is_primary, parts });
    }
    Ok(Table { columns, unique_keys })
}

fn plain(sql: String) -> Template {
    Template { setting: "table", sql, slots: Vec::new(), tables: Vec::new(), quoted_parts: Vec::new() }
}

struct Listed(Vec<ListedTable>);

impl RowSink for Listed {
    async fn take(&mut self, row: &[Cell<'_>]) -> Result<(), Fault> {
        let text = |at: usize| String::from_utf8_lossy(&row[at].spelling().unwrap_or_default()).into_owned();
        self.0.push(ListedTable { schema: text(0), name: text(1), is_in_default_schema: text(2) == "1" });
        Ok(())
    }
}
