//! Statements for MySQL. Planning uses SHOW and PREPARE, so it runs no SELECT.

mod decoder;

use std::iter;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row, Value};

pub(super) use self::decoder::Decoder;
use super::MySql;
use super::session::MySqlSession;
use super::types::{Declared, Kind};
use crate::DefinitionError;
use crate::sql::{
    Catalog, Column, Driver, Fault, Index, KeyType, Param, Parameter, Plan, TableName, TableSource, Template,
};

/// Undoes server defaults that would shift times, pin an old snapshot, cut a listing short, or pad keys.
pub(super) const SET_UP: &str = "SET NAMES utf8mb4, time_zone = '+00:00', autocommit = 1, \
                                 sql_select_limit = 18446744073709551615, \
                                 sql_mode = REPLACE(@@sql_mode, 'PAD_CHAR_TO_FULL_LENGTH', '')";

pub(crate) enum Layout {
    Table(Lookup),
    Query(String),
}

pub(crate) struct Lookup {
    table: TableSource,
    /// How each key column is selected.
    selected: Vec<String>,
    /// What each key column is compared with: an expression of one parameter.
    operands: Vec<String>,
    pub key_kinds: Vec<Kind>,
}

impl Lookup {
    fn sql(&self, keys: usize) -> String {
        let columns = self.table.quoted_keys();
        let filter = match (columns.as_slice(), self.operands.as_slice()) {
            ([column], [operand]) => format!("{column} IN ({})", vec![operand.as_str(); keys].join(", ")),
            // A list of rows does not always use the index.
            _ => {
                let tests: Vec<_> =
                    iter::zip(&columns, &self.operands).map(|(c, o)| format!("{c} = {o}")).collect();
                vec![tests.join(" AND "); keys].join(" OR ")
            }
        };
        self.table.select(&self.selected, &filter)
    }
}

pub(super) async fn plan_table(conn: &mut Conn, table: &TableSource) -> Result<Plan<Layout>, Fault> {
    let declared = columns_of(conn, &table.name).await.map_err(|fault| match fault {
        Fault::Rejected(cause) => {
            DefinitionError::new("table", cause, "name a table or view that exists").into()
        }
        other => other,
    })?;
    let mut lookup =
        Lookup { table: table.clone(), selected: Vec::new(), operands: Vec::new(), key_kinds: Vec::new() };
    let mut parameters = Vec::new();
    for ((name, declared), column) in
        iter::zip(table.pick(&declared, str::eq_ignore_ascii_case)?, table.quoted_keys())
    {
        let key_type =
            declared.key_type().ok_or_else(|| TableSource::unfit_key(name, &declared.type_name))?;
        let (selected, operand) = match (key_type, &declared.collation) {
            // CONVERT turns what the character set lacks into `?`, where comparing would be an error.
            // Selecting with the collation is an error once the column's character set has changed.
            (KeyType::Text, Some(collation)) => {
                let charset = collation.split('_').next().unwrap_or(collation);
                // Without the inner one, MySQL gives the parameter itself that character set, and refuses it.
                let operand =
                    format!("CONVERT(CONVERT(? USING utf8mb4) USING {charset}) COLLATE {collation}");
                (format!("{column} COLLATE {collation}"), operand)
            }
            (KeyType::Binary, _) => (column, "CAST(? AS BINARY)".into()),
            (KeyType::Instant, _) => (column, "CAST(REPLACE(?, 'Z', '') AS DATETIME(6))".into()),
            _ => (column, "?".into()),
        };
        parameters.push(Parameter::exact(key_type));
        lookup.selected.push(selected);
        lookup.operands.push(operand);
    }
    let (columns, kinds) = describe(conn, &lookup.sql(1)).await?;
    lookup.key_kinds = kinds[..parameters.len()].to_vec();
    Ok(Plan { parameters, columns, layout: Layout::Table(lookup) })
}

pub(super) async fn plan_query(conn: &mut Conn, query: &Template) -> Result<Plan<Layout>, Fault> {
    let (columns, _) = describe(conn, &query.sql).await?;
    let mut known = Vec::new();
    for table in query.tables.iter().filter(|_| !query.slots.is_empty()) {
        known.push(match columns_of(conn, &table.name).await {
            Ok(columns) => columns.into_iter().map(|(name, declared)| (name, declared.parameter())).collect(),
            Err(fault @ Fault::Lost(_)) => return Err(fault),
            // The query is valid, so this name is one of its common table expressions.
            Err(_) => Vec::new(),
        });
    }
    let parameters = query.slots.iter().map(|slot| {
        query.compared_type(slot, &known).copied().unwrap_or_else(|| slot.by_itself(KeyType::Text))
    });
    Ok(Plan { parameters: parameters.collect(), columns, layout: Layout::Query(query.sql.clone()) })
}

/// The SQL and its values.
pub(super) fn statement(layout: &Layout, mut params: Vec<Param>) -> (String, Vec<Value>) {
    let sql = match layout {
        Layout::Query(sql) => sql.clone(),
        Layout::Table(lookup) => {
            // Repeating a key up to a power of two keeps a table to ten prepared statements.
            let width = lookup.operands.len();
            let keys = (params.len() / width).next_power_of_two();
            while params.len() < keys * width {
                params.extend_from_within(..width);
            }
            lookup.sql(keys)
        }
    };
    let values = params.into_iter().map(|param| match param {
        Param::Signed(number) => Value::Int(number),
        Param::Unsigned(number) => Value::UInt(number),
        Param::Text(text) => Value::Bytes(text.into_bytes()),
        Param::Binary(bytes) => Value::Bytes(bytes),
    });
    (sql, values.collect())
}

impl Catalog for MySqlSession {
    async fn indexes(&mut self, table: &TableName) -> Result<Vec<Index>, Fault> {
        indexes(&mut self.conn, table).await
    }
}

async fn indexes(conn: &mut Conn, table: &TableName) -> Result<Vec<Index>, Fault> {
    let mut indexes = Vec::<Index>::new();
    for row in conn.query::<Row, _>(format!("SHOW INDEX FROM {}", table.quoted(MySql::SYNTAX))).await? {
        let column = text(&row, "Column_name").unwrap_or_default();
        match indexes.last_mut() {
            Some(index) if text(&row, "Seq_in_index").as_deref() != Some("1") => index.columns.push(column),
            _ => {
                let is_unique = text(&row, "Non_unique").as_deref() == Some("0");
                let is_primary = text(&row, "Key_name").as_deref() == Some("PRIMARY");
                indexes.push(Index { columns: vec![column], is_primary, is_unique, is_partial: false });
            }
        }
    }
    Ok(indexes)
}

async fn columns_of(conn: &mut Conn, table: &TableName) -> Result<Vec<(String, Declared)>, Fault> {
    let rows: Vec<Row> =
        conn.query(format!("SHOW FULL COLUMNS FROM {}", table.quoted(MySql::SYNTAX))).await?;
    let column = |row| {
        let declared = Declared { type_name: text(row, "Type")?, collation: text(row, "Collation") };
        Some((text(row, "Field")?, declared))
    };
    Ok(rows.iter().filter_map(column).collect())
}

pub(super) fn text(row: &Row, column: &str) -> Option<String> {
    row.get_opt(column)?.ok()
}

async fn describe(conn: &mut Conn, sql: &str) -> Result<(Vec<Column>, Vec<Kind>), Fault> {
    // The comment keeps it apart from cached statements, whose columns may be out of date.
    let statement = conn.prep(format!("/* describe */ {sql}")).await?;
    let columns = statement.columns();
    conn.close(statement).await?;
    let described = columns.iter().map(|column| {
        let kind = Kind::of(column);
        let unrenderable = if let Kind::Unrenderable(name) = kind { Some(name.into()) } else { None };
        (Column { name: column.name_str().into_owned(), unrenderable }, kind)
    });
    Ok(described.unzip())
}
