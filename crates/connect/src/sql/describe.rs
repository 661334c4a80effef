//! Asks the database for its tables, and for one table's columns and keys.

use std::collections::{BTreeSet, HashSet};
use std::iter;
use std::sync::Arc;

use tidewall_shield::PlaceholderKind;

use super::{Catalog, Cell, Driver, Fault, KeyType, RowSink, Session, TableName, TableSource, Template};
use crate::Columns;
use crate::schema::{Content, Key, KeyKind, KeyPart, ListedTable, Table};

/// What only a first configuration asks of a database.
pub(crate) trait Describe {
    /// The table's own columns in each.
    fn foreign_keys(
        &mut self,
        table: &TableName,
    ) -> impl Future<Output = Result<Vec<Vec<String>>, Fault>> + Send;

    fn contents(
        &mut self,
        table: &TableName,
    ) -> impl Future<Output = Result<Vec<(String, Content)>, Fault>> + Send;
}

pub(super) async fn tables<D: Driver>(session: &mut D::Session) -> Result<Vec<ListedTable>, Fault> {
    let plan = session.plan_query(&plain(D::TABLES.into())).await?;
    let TableList(mut tables) = session.run(Arc::new(plan), Vec::new(), TableList(Vec::new())).await?;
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

    let unique = indexes
        .into_iter()
        .map(|index| (if index.is_primary { KeyKind::Primary } else { KeyKind::Unique }, index.columns));
    let mut found: Vec<_> = unique.collect();
    found.extend(session.foreign_keys(&name).await?.into_iter().map(|columns| (KeyKind::Foreign, columns)));
    let mut seen = HashSet::new();
    found.retain(|(_, columns)| seen.insert(BTreeSet::from_iter(columns.clone())));

    let mut keys = Vec::new();
    for (kind, key_columns) in found {
        let source = TableSource {
            syntax: D::SYNTAX,
            name: name.clone(),
            key_columns: key_columns.clone(),
            key_kinds: vec![PlaceholderKind::Rest; key_columns.len()],
            columns: Columns::Named(key_columns[..1].to_vec()),
            condition: None,
        };
        let parts = match session.plan_table(&source).await {
            Ok(plan) => {
                let mut parts = Vec::new();
                for (column, parameter) in iter::zip(key_columns.clone(), plan.parameters) {
                    let declared = session.declared_kind(&name, &column).await?;
                    parts.push(key_part(column, parameter.key_type, declared));
                }
                Ok(parts)
            }
            Err(Fault::Definition(error)) => Err(error.problem),
            Err(fault) => return Err(fault),
        };
        keys.push(Key { kind, columns: key_columns, parts });
    }
    let contents = session.contents(&name).await?;
    Ok(Table { columns, keys, contents })
}

fn key_part(column: String, key_type: KeyType, declared: Option<PlaceholderKind>) -> KeyPart {
    let by_type = match key_type {
        KeyType::Signed | KeyType::Unsigned | KeyType::Unsigned32 | KeyType::Year => PlaceholderKind::Int,
        KeyType::Uuid => PlaceholderKind::Uuid,
        KeyType::Address | KeyType::Binary => PlaceholderKind::Rest,
        _ if key_type.example().is_some_and(|example| example.contains(':')) => PlaceholderKind::Rest,
        _ => PlaceholderKind::Text,
    };
    let is_guess = match key_type {
        KeyType::Text | KeyType::TextWithoutNul | KeyType::Latin1WithoutNul | KeyType::Any => true,
        KeyType::Binary => declared.is_none(),
        _ => false,
    };
    KeyPart { column, kind: declared.unwrap_or(by_type), is_guess }
}

fn plain(sql: String) -> Template {
    Template { setting: "table", sql, slots: Vec::new(), tables: Vec::new() }
}

struct TableList(Vec<ListedTable>);

impl RowSink for TableList {
    async fn take(&mut self, row: &[Cell<'_>]) -> Result<(), Fault> {
        let text =
            |column: usize| String::from_utf8_lossy(&row[column].key_text().unwrap_or_default()).into_owned();
        self.0.push(ListedTable { schema: text(0), name: text(1), is_in_default_schema: text(2) == "1" });
        Ok(())
    }
}
