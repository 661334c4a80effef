//! The definitions of the watched tables, and of the tables whose changes can cascade to them.
//!
//! It is read with SHOW, which needs no privilege beyond SELECT and does not wait behind a queued ALTER.

use std::collections::BTreeMap;
use std::fmt;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, Row};

use super::lexer::{Token, qualified_name, tokens};
use crate::mysql::MySql;
use crate::mysql::plan::text;
use crate::mysql::types::Declared;
use crate::sql::Driver;

/// Error codes: unknown database, invalid database name, invalid table name, unknown table.
const MISSING: &[u16] = &[1049, 1102, 1103, 1146];
const DENIED: &[u16] = &[1044, 1142, 1143];
/// Engines whose rows are stored elsewhere, so that changes are not logged under the table's name.
const INDIRECT_ENGINES: &[&str] = &["MRG_MyISAM", "FEDERATED", "CONNECT", "SPIDER"];

/// A table's full name, in lower case where the server ignores case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct TableId {
    pub schema: String,
    pub name: String,
}

impl TableId {
    pub fn new(schema: &str, name: &str, folds_case: bool) -> Self {
        let fold = |name: &str| if folds_case { name.to_lowercase() } else { name.into() };
        Self { schema: fold(schema), name: fold(name) }
    }
}

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", MySql::SYNTAX.quote(&self.schema), MySql::SYNTAX.quote(&self.name))
    }
}

pub(super) type Tables = BTreeMap<TableId, Result<Table, Unsupported>>;

/// Why a table cannot be followed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Unsupported {
    Missing,
    Denied,
    View,
    Engine(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Table {
    pub columns: Vec<Column>,
    /// Only the foreign keys with an action that changes this table's rows.
    pub foreign_keys: Vec<ForeignKey>,
    /// MariaDB logs a delete from such a table as an update.
    pub is_versioned: bool,
    /// Whether MariaDB keeps columns of its own after the listed ones.
    pub has_hidden_columns: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Column {
    /// In lower case, as are all names of columns here.
    pub name: String,
    pub declared: Declared,
    pub is_primary: bool,
    pub is_virtual: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ForeignKey {
    pub columns: Vec<String>,
    pub parent: TableId,
    pub parent_columns: Vec<String>,
    pub on_delete: Action,
    pub on_update: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Restrict,
    Cascade,
    /// SET NULL or SET DEFAULT.
    Overwrite,
}

impl Table {
    pub fn position(&self, column: &str) -> Option<usize> {
        let column = column.to_lowercase();
        self.columns.iter().position(|known| known.name == column)
    }
}

impl Column {
    pub fn charset(&self) -> Option<&str> {
        self.declared.collation.as_ref()?.split('_').next()
    }
}

pub(super) async fn read(
    conn: &mut Conn,
    mut wanted: Vec<TableId>,
    folds_case: bool,
) -> Result<Tables, Error> {
    let mut catalog = Tables::new();
    while let Some(id) = wanted.pop() {
        if catalog.contains_key(&id) {
            continue;
        }
        let table = match describe(conn, &id, folds_case).await {
            Err(Error::Server(error)) if MISSING.contains(&error.code) => Err(Unsupported::Missing),
            Err(Error::Server(error)) if DENIED.contains(&error.code) => Err(Unsupported::Denied),
            outcome => outcome?,
        };
        wanted.extend(table.iter().flat_map(|table| &table.foreign_keys).map(|key| key.parent.clone()));
        catalog.insert(id, table);
    }
    Ok(catalog)
}

async fn describe(
    conn: &mut Conn,
    id: &TableId,
    folds_case: bool,
) -> Result<Result<Table, Unsupported>, Error> {
    let definition: Option<Row> = match conn.query_first(format!("SHOW CREATE TABLE {id}")).await {
        Err(Error::Server(error)) if error.message.starts_with("SHOW VIEW") => None,
        outcome => outcome?,
    };
    let Some(definition) = definition.and_then(|row| row.get::<Vec<u8>, _>("Create Table")) else {
        return Ok(Err(Unsupported::View));
    };
    let definition = String::from_utf8_lossy(&definition);
    let tokens: Vec<_> = tokens(&definition, true).collect();
    if let Some([_, Token::Word(engine), ..]) = after(&tokens, &["ENGINE"]).next()
        && INDIRECT_ENGINES.contains(engine)
    {
        return Ok(Err(Unsupported::Engine(engine.to_string())));
    }
    let columns: Vec<Row> = conn.query(format!("SHOW FULL COLUMNS FROM {id}")).await?;
    let foreign_keys =
        after(&tokens, &["FOREIGN", "KEY"]).filter_map(|rest| foreign_key(rest, id, folds_case));
    let is_versioned = after(&tokens, &["WITH", "SYSTEM", "VERSIONING"]).next().is_some();
    Ok(Ok(Table {
        columns: columns.iter().map(column).collect(),
        foreign_keys: foreign_keys.collect(),
        is_versioned,
        has_hidden_columns: is_versioned || after(&tokens, &["USING", "HASH"]).next().is_some(),
    }))
}

fn column(row: &Row) -> Column {
    let field = |name| text(row, name).unwrap_or_default();
    Column {
        name: field("Field").to_lowercase(),
        declared: Declared { type_name: field("Type"), collation: text(row, "Collation") },
        is_primary: field("Key") == "PRI",
        is_virtual: field("Extra").contains("VIRTUAL"),
    }
}

/// Reads `(columns) REFERENCES parent (columns) ON ...`, unless it changes no rows.
fn foreign_key(tokens: &[Token], child: &TableId, folds_case: bool) -> Option<ForeignKey> {
    let (columns, rest) = column_list(tokens)?;
    let (schema, name, rest) = qualified_name(after(rest, &["REFERENCES"]).next()?)?;
    let (parent_columns, rest) = column_list(rest)?;
    let clauses = rest.split(|token| matches!(token, Token::Symbol(_))).next()?;
    let action = |event| match after(clauses, &["ON", event]).next() {
        Some([word, ..]) if word.is("CASCADE") => Action::Cascade,
        Some([word, ..]) if word.is("SET") => Action::Overwrite,
        _ => Action::Restrict,
    };
    let on_delete = action("DELETE");
    let on_update = action("UPDATE");
    let parent = TableId::new(schema.unwrap_or(&child.schema), name, folds_case);
    ([on_delete, on_update] != [Action::Restrict; 2]).then_some(ForeignKey {
        columns,
        parent,
        parent_columns,
        on_delete,
        on_update,
    })
}

fn column_list<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<(Vec<String>, &'t [Token<'a>])> {
    let end = tokens.iter().position(|token| *token == Token::Symbol(')'))?;
    Some((tokens[..end].iter().filter_map(Token::name).map(str::to_lowercase).collect(), &tokens[end + 1..]))
}

/// What follows each occurrence of the keywords.
fn after<'t, 'a>(tokens: &'t [Token<'a>], keywords: &[&str]) -> impl Iterator<Item = &'t [Token<'a>]> {
    let is_phrase =
        |window: &[Token]| window.iter().zip(keywords.iter()).all(|(token, keyword)| token.is(keyword));
    let windows = tokens.windows(keywords.len()).enumerate();
    windows
        .filter(move |(_, window)| is_phrase(window))
        .map(|(start, window)| &tokens[start + window.len()..])
}
