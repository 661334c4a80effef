//! Statements for SQLite, whose columns may each hold any of its five types.

use rusqlite::types::Value;
use rusqlite::{Connection, Error};

use super::Sqlite;
use super::session::{SqliteSession, fault};
use crate::DefinitionError;
use crate::sql::{
    Catalog, Cell, Column, Driver, Fault, Index, KeyType, Param, Parameter, Plan, TableName, TableSource,
    Template, Usage,
};

pub(crate) enum Layout {
    Table(TableSource),
    Query(String),
}

pub(super) fn plan_table(connection: &Connection, table: TableSource) -> Result<Plan<Layout>, Fault> {
    refresh_schema(connection)?;
    let known = columns_of(connection, &table.name).map_err(|error| match fault(error) {
        Fault::Rejected(cause) => {
            DefinitionError::new("table", cause, "name a table or view of this file").into()
        }
        other => other,
    })?;
    table.pick(&known, str::eq_ignore_ascii_case)?;
    let columns = describe(connection, &table.select(&table.quoted_keys(), "1 = 1"))?;
    let parameters = vec![Parameter::exact(KeyType::Any); table.key_columns.len()];
    Ok(Plan { parameters, columns, layout: Layout::Table(table) })
}

pub(super) fn plan_query(connection: &Connection, query: Template) -> Result<Plan<Layout>, Fault> {
    refresh_schema(connection)?;
    let columns = describe(connection, &query.sql)?;
    // The query is valid, so a name that is no table is one of its common table expressions.
    let known: Vec<_> =
        query.tables.iter().map(|t| columns_of(connection, &t.name).unwrap_or_default()).collect();
    let parameters = query.slots.iter().map(|slot| match (query.compared_type(slot, &known), &slot.usage) {
        (Some(parameter), _) => *parameter,
        // With no affinity to convert it, a number equals only a number.
        (None, Usage::Column { .. } | Usage::Expression) => slot.by_itself(KeyType::Any),
        (None, _) => slot.by_itself(KeyType::Text),
    });
    Ok(Plan { parameters: parameters.collect(), columns, layout: Layout::Query(query.sql) })
}

/// The SQL and its values.
pub(super) fn statement(
    _: &Connection,
    plan: &Plan<Layout>,
    params: Vec<Param>,
) -> Result<(String, Vec<Value>), Fault> {
    let table = match &plan.layout {
        Layout::Table(table) => table,
        Layout::Query(sql) => {
            let values = params.into_iter().zip(&plan.parameters).map(|(param, parameter)| match param {
                Param::Binary(part) if parameter.key_type == KeyType::Any => readings(part)
                    .into_iter()
                    .find(|value| *value != Value::Null)
                    .expect("it reads as a blob"),
                other => value(other),
            });
            return Ok((sql.clone(), values.collect()));
        }
    };
    let markers = |count: usize| vec!["?"; count * READINGS].join(",");
    let columns = table.quoted_keys();
    let keys = params.len() / columns.len();
    let filter = match columns.as_slice() {
        [column] => format!("{column} IN ({})", markers(keys)),
        _ => {
            let tests: Vec<_> =
                columns.iter().map(|column| format!("{column} IN ({})", markers(1))).collect();
            vec![tests.join(" AND "); keys].join(" OR ")
        }
    };
    let values = params.into_iter().flat_map(|param| match param {
        Param::Binary(part) => readings(part),
        other => unreachable!("a key of any type is bound as bytes, not as {other:?}"),
    });
    Ok((table.select(&columns, &filter), values.collect()))
}

const READINGS: usize = 3;

/// The number, the text and the blob that are spelled `part`. NULL stands in where there is none.
fn readings(part: Vec<u8>) -> [Value; READINGS] {
    let real = str::from_utf8(&part).ok().and_then(|text| text.parse().ok());
    let real = real.filter(|&real| Cell::Double(real).spelling().as_ref() == Some(&part)).map(Value::Real);
    let number = KeyType::Signed.bind(&part).map(value).or(real);
    let text = KeyType::Text.bind(&part).map(value);
    [number.unwrap_or(Value::Null), text.unwrap_or(Value::Null), Value::Blob(part)]
}

fn value(param: Param) -> Value {
    match param {
        Param::Signed(number) => Value::Integer(number),
        Param::Unsigned(number) => Value::Text(number.to_string()),
        Param::Text(text) => Value::Text(text),
        Param::Binary(bytes) => Value::Blob(bytes),
    }
}

impl Catalog for SqliteSession {
    async fn indexes(&mut self, table: &TableName) -> Result<Vec<Index>, Fault> {
        let table = table.clone();
        self.with(move |connection| indexes(connection, &table).map_err(fault)).await
    }
}

fn indexes(connection: &Connection, table: &TableName) -> Result<Vec<Index>, Error> {
    let names = |sql, of: &str| -> Result<Vec<String>, Error> {
        connection.prepare(sql)?.query_map((of, &table.schema), |row| row.get(0))?.collect()
    };
    // An INTEGER PRIMARY KEY is the rowid, which is not listed as an index.
    let primary = names("SELECT name FROM pragma_table_info(?, ?) WHERE pk > 0 ORDER BY pk", &table.name)?;
    let unlisted = [(primary, true), (vec!["rowid".into()], false)].into_iter();
    let mut indexes: Vec<_> = (unlisted.filter(|(columns, _)| !columns.is_empty()))
        .map(|(columns, is_primary)| Index { columns, is_primary, is_unique: true, is_partial: false })
        .collect();
    let mut listed = connection.prepare("SELECT name, `unique`, partial FROM pragma_index_list(?, ?)")?;
    let mut rows = listed.query((&table.name, &table.schema))?;
    while let Some(row) = rows.next()? {
        let name: String = row.get(0)?;
        let columns = names("SELECT coalesce(name, '') FROM pragma_index_info(?, ?) ORDER BY seqno", &name)?;
        indexes.push(Index { columns, is_primary: false, is_unique: row.get(1)?, is_partial: row.get(2)? });
    }
    Ok(indexes)
}

/// Preparing uses the schema as this connection last saw it. Only running a statement rereads it.
fn refresh_schema(connection: &Connection) -> Result<(), Fault> {
    connection.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(())).map_err(fault)
}

fn describe(connection: &Connection, sql: &str) -> Result<Vec<Column>, Fault> {
    let statement = connection.prepare(sql).map_err(fault)?;
    Ok(statement.column_names().map(|name| Column { name: name.into(), unrenderable: None }).collect())
}

/// Each column's name, and how to bind what is compared with it.
fn columns_of(connection: &Connection, table: &TableName) -> Result<Vec<(String, Parameter)>, Error> {
    let statement = connection.prepare(&format!("SELECT * FROM {}", table.quoted(Sqlite::SYNTAX)))?;
    // A column's collation is not exposed, but the statement that created its table is.
    let collates = connection
        .prepare("SELECT 1 FROM sqlite_schema WHERE name = ? COLLATE NOCASE AND sql LIKE '%COLLATE%'")?
        .exists([&table.name])?;
    let parameter = |declared: &str| {
        let has = |words: &[&str]| words.iter().any(|word| declared.to_ascii_uppercase().contains(word));
        match declared {
            _ if has(&["INT"]) => Parameter::exact(KeyType::Signed),
            _ if has(&["CHAR", "CLOB", "TEXT"]) => Parameter { key_type: KeyType::Text, is_exact: !collates },
            _ if has(&["BLOB"]) => Parameter::exact(KeyType::Binary),
            _ => Parameter::loose(KeyType::Any),
        }
    };
    let declared =
        statement.columns().map(|c| (c.name().to_owned(), parameter(c.decl_type().unwrap_or_default())));
    Ok(declared.chain([("rowid".into(), Parameter::exact(KeyType::Signed))]).collect())
}
