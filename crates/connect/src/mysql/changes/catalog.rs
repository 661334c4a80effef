//! The definitions of the tables and views that sources read, and of the tables whose changes can cascade to them.
//!
//! It is read with SHOW, which needs no privilege beyond SELECT and SHOW VIEW, and does not wait behind a queued ALTER.

use std::collections::BTreeMap;
use std::fmt;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, Row};

use super::table::{Column, Table, TableId, View};
use crate::mysql::plan::{show_columns, text};
use crate::mysql::types::Declared;

/// Error codes: unknown database, invalid database name, invalid table name, unknown table.
const MISSING: &[u16] = &[1049, 1102, 1103, 1146];
const DENIED: &[u16] = &[1044, 1142, 1143];
/// Error codes: no right to a view's tables, an invalid view, no right to its function, and a definer that is gone.
const BROKEN_VIEW: &[u16] = &[1345, 1356, 1370, 1449];
/// Their tables show the server's own state.
const UNLOGGED_SCHEMAS: &[&str] = &["information_schema", "performance_schema"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Catalog(BTreeMap<TableId, Entry>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Entry {
    Table(Table),
    View(View),
    Unavailable(Unavailable),
}

/// Why a table or view cannot be followed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Unavailable {
    Missing,
    Denied,
    HiddenView,
    /// With the server's message.
    BrokenView(String),
    ServerState,
}

impl Catalog {
    pub fn get(&self, id: &TableId) -> Option<&Entry> {
        self.0.get(id)
    }

    pub fn table(&self, id: &TableId) -> Option<&Table> {
        match self.0.get(id)? {
            Entry::Table(table) => Some(table),
            _ => None,
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = &TableId> {
        self.0.keys()
    }

    pub fn tables(&self) -> impl Iterator<Item = (&TableId, &Table)> {
        self.ids().filter_map(|id| Some((id, self.table(id)?)))
    }

    /// Reads a relation and every table that can cascade to it, unless it has them.
    pub async fn read(&mut self, conn: &mut Conn, id: &TableId, folds_case: bool) -> Result<(), Error> {
        let mut wanted = vec![id.clone()];
        while let Some(id) = wanted.pop() {
            if self.0.contains_key(&id) {
                continue;
            }
            let entry = match describe(conn, &id, folds_case).await {
                Ok(entry) => entry,
                Err(error) => Entry::Unavailable(Unavailable::from_error(error)?),
            };
            if let Entry::Table(table) = &entry {
                wanted.extend(table.foreign_keys.iter().map(|key| key.parent.clone()));
            }
            self.0.insert(id, entry);
        }
        Ok(())
    }
}

impl Unavailable {
    /// Gives back an error that says nothing of the table.
    fn from_error(error: Error) -> Result<Self, Error> {
        match error {
            Error::Server(error) if MISSING.contains(&error.code) => Ok(Self::Missing),
            Error::Server(error) if DENIED.contains(&error.code) && error.message.contains("SHOW VIEW") => {
                Ok(Self::HiddenView)
            }
            Error::Server(error) if DENIED.contains(&error.code) => Ok(Self::Denied),
            Error::Server(error) if BROKEN_VIEW.contains(&error.code) => Ok(Self::BrokenView(error.message)),
            other => Err(other),
        }
    }

    pub fn problem(&self, id: &TableId, account: impl fmt::Display) -> String {
        match self {
            Self::Missing => format!("the table {id} does not exist"),
            Self::Denied => format!("{account} may not inspect the table {id}"),
            Self::HiddenView => format!("{account} may not read the definition of the view {id}"),
            Self::BrokenView(message) => format!("the view {id} cannot be read: {message}"),
            Self::ServerState => format!("{id} shows the server's state, which the binlog does not"),
        }
    }

    pub fn remedy(&self, id: &TableId, account: impl fmt::Display) -> String {
        match self {
            Self::Missing => "create it, or correct its name".into(),
            Self::Denied => format!("run: GRANT SELECT ON {id} TO {account}"),
            Self::HiddenView => format!("run: GRANT SELECT, SHOW VIEW ON {id} TO {account}"),
            Self::BrokenView(_) => format!("mend the view, or grant {account} SELECT on its tables"),
            Self::ServerState => "name it in `ignore-changes`, to leave it to `ttl`".into(),
        }
    }
}

async fn describe(conn: &mut Conn, id: &TableId, folds_case: bool) -> Result<Entry, Error> {
    if UNLOGGED_SCHEMAS.iter().any(|schema| id.schema.eq_ignore_ascii_case(schema)) {
        return Ok(Entry::Unavailable(Unavailable::ServerState));
    }
    let shown: Option<Row> = conn.query_first(format!("SHOW CREATE TABLE {id}")).await?;
    // A literal in the definition need not be UTF-8.
    let definition = |heading| {
        let bytes: Vec<u8> = shown.as_ref()?.get_opt(heading)?.ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    let Some(definition) = definition("Create Table") else {
        let view = definition("Create View").and_then(|definition| View::parse(&definition));
        return Ok(view.map_or(Entry::Unavailable(Unavailable::HiddenView), Entry::View));
    };
    let columns = show_columns(conn, &id.to_string()).await?;
    Ok(Entry::Table(Table::parse(&definition, columns.iter().map(column).collect(), id, folds_case)))
}

fn column(row: &Row) -> Column {
    let field = |name| text(row, name).unwrap_or_default();
    Column {
        name: field("Field").to_lowercase(),
        declared: Declared { type_name: field("Type"), collation: text(row, "Collation") },
        is_nullable: field("Null") != "NO",
        is_primary: field("Key") == "PRI",
        is_virtual: field("Extra").contains("VIRTUAL"),
        is_invisible: field("Extra").contains("INVISIBLE"),
        inputs: Vec::new(),
    }
}
