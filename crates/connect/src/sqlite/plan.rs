//! Statements for SQLite, whose columns may each hold any of its five types.

use rusqlite::{Connection, Error, OptionalExtension, Row};
use tidewall_shield::PlaceholderKind;

use super::Sqlite;
use super::session::{SqliteSession, fault};
use super::value::{CANDIDATES, Value, candidates, value};
use crate::DefinitionError;
use crate::sql::{
    Catalog, Cell, Column, Driver, Fault, Index, KeyType, PagedLayout, Param, Parameter, Plan, Relation,
    TableName, TableSource, Template, Usage, hex,
};

#[derive(Clone)]
pub(crate) enum Layout {
    Table(TableSource),
    Query(Query),
}

#[derive(Clone)]
pub(crate) struct Query {
    sql: String,
    operands: Vec<Operand>,
    /// The result does not show a new type in a column that is only compared with.
    schema_version: i64,
}

/// How one of a query's parameters is bound.
#[derive(Clone)]
struct Operand {
    /// What the compared column's declaration suggests.
    preferred: KeyType,
    /// For each column that it may be compared with, SQL that finds the values which a key could stand for.
    probes: Vec<String>,
}

pub(super) fn plan_table(connection: &Connection, table: TableSource) -> Result<Plan<Layout>, Fault> {
    refresh_schema(connection)?;
    let known = columns_of(connection, &table.name).map_err(|error| match fault(error) {
        Fault::Rejected(cause) => {
            let cause = match cause.strip_prefix("no such table: ") {
                Some(name) => format!("{name} does not exist"),
                None => cause,
            };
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
    let schema_version = schema_version(connection)?;
    let columns = describe(connection, &query.sql)?;
    // The query is valid, so a name that is no table is one of its common table expressions.
    let known: Vec<_> =
        query.tables.iter().map(|t| columns_of(connection, &t.name).unwrap_or_default()).collect();
    let mut parameters = Vec::new();
    let mut operands = Vec::new();
    for slot in &query.slots {
        let preferred = match (query.compared_type(slot, &known), &slot.usage) {
            (Some(parameter), _) => *parameter,
            // With no affinity to convert it, a number equals only a number.
            (None, Usage::Column { .. } | Usage::Expression) => slot.default_parameter(KeyType::Any),
            (None, _) => slot.default_parameter(KeyType::Text),
        };
        let probes = query.compared_columns(slot, &known).into_iter().map(|compared| {
            let table = compared.table.quoted(Sqlite::SYNTAX);
            let column = Sqlite::SYNTAX.quote(compared.column);
            format!("SELECT {column} FROM {table} WHERE {column} = ? LIMIT 1")
        });
        let operand = Operand { preferred: preferred.key_type, probes: probes.collect() };
        // Whatever its declaration, a column may hold any key.
        let key_type = if operand.probes.is_empty() { operand.preferred } else { KeyType::Any };
        parameters.push(Parameter { key_type, ..preferred });
        operands.push(operand);
    }
    Ok(Plan {
        parameters,
        columns,
        layout: Layout::Query(Query { sql: query.sql, operands, schema_version }),
    })
}

impl Operand {
    fn value(&self, connection: &Connection, param: Param) -> Result<Value, Fault> {
        let Param::Binary(part) = param else { return Ok(value(param)) };
        let preferred = match self.preferred {
            KeyType::Any => candidates(part.clone()).into_iter().find(|candidate| *candidate != Value::Null),
            key_type => key_type.bind(&part).map(value),
        };
        // An integer column converts whatever else would be formatted as an integer.
        if preferred.is_none() || self.preferred != KeyType::Signed {
            for candidate in candidates(part).into_iter().filter(|candidate| *candidate != Value::Null) {
                if self.is_stored(connection, &candidate).map_err(fault)? {
                    return Ok(candidate);
                }
            }
        }
        preferred.ok_or_else(|| Fault::InvalidParameter("the column holds no such value".into()))
    }

    /// The value is read back, since an affinity finds 7 for `007`.
    fn is_stored(&self, connection: &Connection, wanted: &Value) -> Result<bool, Error> {
        for probe in &self.probes {
            let mut statement = connection.prepare_cached(probe)?;
            let is_wanted = |row: &Row| Ok(row.get_ref(0)? == wanted.borrowed());
            if statement.query_row([wanted], is_wanted).optional()? == Some(true) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The SQL and its values.
pub(super) fn statement(
    connection: &Connection,
    plan: &Plan<Layout>,
    params: Vec<Param>,
) -> Result<(String, Vec<Value>), Fault> {
    let table = match &plan.layout {
        Layout::Table(table) => table,
        Layout::Query(query) => {
            if !query.operands.is_empty() && schema_version(connection)? != query.schema_version {
                return Err(Fault::Stale);
            }
            let values =
                query.operands.iter().zip(params).map(|(operand, param)| operand.value(connection, param));
            return Ok((query.sql.clone(), values.collect::<Result<_, _>>()?));
        }
    };
    let markers = |count: usize| vec!["?"; count * CANDIDATES].join(",");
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
        Param::Binary(part) => candidates(part),
        other => unreachable!("a key of any type is bound as bytes, not as {other:?}"),
    });
    Ok((table.select(&columns, &filter), values.collect()))
}

impl PagedLayout for Layout {
    const COMPARES_ROWS: bool = true;

    fn sql_mut(&mut self) -> Option<&mut String> {
        if let Self::Query(query) = self { Some(&mut query.sql) } else { None }
    }

    /// Values of all types have one order.
    fn order_of(&self, _column: usize) -> Option<String> {
        Some(String::new())
    }

    fn literal(&self, _column: usize, cell: &Cell) -> Option<String> {
        match cell {
            Cell::Int(number) => Some(number.to_string()),
            Cell::Double(number) if number.is_finite() => Some(format!("{number:e}")),
            Cell::Text(text) if !text.contains(&0) => {
                Some(format!("'{}'", str::from_utf8(text).ok()?.replace('\'', "''")))
            }
            Cell::Binary(bytes) => Some(format!("X'{}'", hex(bytes))),
            _ => None,
        }
    }
}

impl Catalog for SqliteSession {
    async fn indexes(&mut self, table: &TableName) -> Result<Vec<Index>, Fault> {
        let table = table.clone();
        self.with(move |connection| indexes(connection, &table).map_err(fault)).await
    }

    async fn relation(&mut self, name: &TableName) -> Result<Relation, Fault> {
        const SQL: &str = "SELECT CASE type WHEN 'view' THEN sql END FROM sqlite_schema
                           WHERE name = ? COLLATE NOCASE AND type IN ('table', 'view')";
        let name = name.name.clone();
        let found = self
            .with(|connection| connection.query_row(SQL, [name], |row| row.get(0)).optional().map_err(fault));
        Ok(match found.await? {
            None => Relation::Unknown,
            Some(None) => Relation::Table { volatile_columns: Vec::new() },
            Some(Some(definition)) => Relation::View(definition),
        })
    }

    async fn column_types(&mut self, name: &TableName) -> Result<String, Fault> {
        const SQL: &str = "SELECT coalesce(max(sql), '') FROM sqlite_schema WHERE name = ? COLLATE NOCASE";
        let name = name.name.clone();
        self.with(|connection| connection.query_row(SQL, [name], |row| row.get(0)).map_err(fault)).await
    }

    async fn declared_kind(
        &mut self,
        table: &TableName,
        column: &str,
    ) -> Result<Option<PlaceholderKind>, Fault> {
        const SQL: &str = "SELECT upper(type) FROM pragma_table_xinfo(?, ?) WHERE name = ?";
        let params = (table.name.clone(), table.schema.clone(), column.to_owned());
        let declared: String = self
            .with(|connection| connection.query_row(SQL, params, |row| row.get(0)).map_err(fault))
            .await?;
        Ok(match declared.as_str() {
            "UUID" | "GUID" | "BINARY(16)" => Some(PlaceholderKind::Uuid),
            _ => declared.contains("INT").then_some(PlaceholderKind::Int),
        })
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

fn schema_version(connection: &Connection) -> Result<i64, Fault> {
    let mut statement = connection.prepare_cached("PRAGMA schema_version").map_err(fault)?;
    statement.query_row([], |row| row.get(0)).map_err(fault)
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
