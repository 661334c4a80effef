//! Statements for MySQL. Planning uses SHOW, PREPARE and the catalog, so it reads no row.

mod batch;
mod catalog;
mod comparison;
mod decoder;
mod instant;
mod lookup;
mod pages;
mod query;
mod repeated_hour;

use mysql_async::{Conn, Value};

use self::batch::QueryBatch;
pub(super) use self::batch::{RowKeys, plan_batches};
pub(super) use self::catalog::{show_columns, text};
pub(super) use self::decoder::Decoder;

use self::decoder::ResultTypes;
use self::lookup::Lookup;
pub(super) use self::lookup::plan_table;
use self::query::Query;
pub(super) use self::query::{keeping_order, plan_query};
pub(super) use self::repeated_hour::{HeldRows, refuse_twins};
use super::MySql;
use super::statements;
use super::types::Kind;
use crate::sql::{Column, Date, Driver, Fault, KeyType, Outline, Param};

/// Undoes server defaults that would pin an old snapshot, cut a listing short, or pad keys.
pub(super) const SET_UP: &str = "SET NAMES utf8mb4, autocommit = 1, sql_select_limit = 18446744073709551615, \
                                 sql_mode = REPLACE(@@sql_mode, 'PAD_CHAR_TO_FULL_LENGTH', '')";

#[derive(Clone)]
pub(crate) enum Layout {
    Table(Lookup),
    Query(Query),
    QueryBatch(QueryBatch),
}

impl Layout {
    /// Whether its prepared statement may run again. MariaDB's optimiser rewrites nested queries in the first run,
    /// and later runs of some then fail, or give wrong rows. A view is a nested query too.
    pub(super) fn is_reusable(&self) -> bool {
        match self {
            Self::Table(lookup) => lookup.is_flat,
            Self::Query(query) => query.is_flat,
            Self::QueryBatch(batch) => batch.is_reusable(),
        }
    }

    fn result_types(&self) -> &ResultTypes {
        match self {
            Self::Table(lookup) => &lookup.result_types,
            Self::Query(query) => &query.result_types,
            Self::QueryBatch(batch) => &batch.result_types,
        }
    }

    pub(super) fn has_floats(&self) -> bool {
        let types = self.result_types();
        types.kinds.iter().chain(&types.extras).any(|kind| *kind == Kind::Float)
    }
}

/// The SQL and its values.
pub(super) fn statement(layout: &Layout, params: Vec<Param>) -> Result<(String, Vec<Value>), Fault> {
    match layout {
        Layout::Table(lookup) => Ok(lookup.statement(params)),
        Layout::Query(query) => Ok(query.statement(params)),
        Layout::QueryBatch(batch) => batch.statement(params),
    }
}

/// As [`statement`], to tell apart the instants that it has merged.
fn statement_in_utc(layout: &Layout, params: Vec<Param>) -> (String, Vec<Value>) {
    let (sql, values) = match layout {
        Layout::Table(lookup) => lookup.statement_in_utc(params),
        Layout::Query(query) => query.statement(params),
        Layout::QueryBatch(_) => unreachable!("a query whose instants may merge is not batched"),
    };
    (with_hint(&sql, "SET_VAR(time_zone = '+00:00')"), values)
}

/// The instants of a key that are compared with values which have passed through local time.
pub(super) fn loosely_compared(layout: &Layout, params: &[Param]) -> Vec<Value> {
    match layout {
        Layout::Table(_) | Layout::QueryBatch(_) => Vec::new(),
        Layout::Query(query) => query.loosely_compared(params),
    }
}

/// The value to compare with a column of that type.
fn value(param: Param, column_type: Option<KeyType>) -> Value {
    match param {
        Param::Signed(number) => Value::Int(number),
        Param::Unsigned(number) => Value::UInt(number),
        Param::Binary(bytes) => Value::Bytes(bytes),
        // The server compares a FLOAT as a DOUBLE, and 0.1 is not the same in both.
        Param::Text(text) => match (column_type, text.parse::<f32>()) {
            (Some(KeyType::Single), Ok(number)) if number.is_finite() => Value::Double(number.into()),
            _ => Value::Bytes(text.into_bytes()),
        },
    }
}

/// A parameter as text of that collation, with `?` for what its character set lacks.
fn converted_parameter(collation: &str) -> String {
    let charset = collation.split('_').next().unwrap_or(collation);
    // Without the inner one, MySQL gives the parameter itself that character set, and refuses it.
    format!("CONVERT(CONVERT(? USING utf8mb4) USING {charset}) COLLATE `{collation}`")
}

/// Whether it is a day that its month lacks, which a table holds if its writer allowed that.
fn is_impossible_date(param: &Param, column_type: Option<KeyType>) -> bool {
    let (Param::Text(text), Some(KeyType::Date(_) | KeyType::DateTime(_))) = (param, column_type) else {
        return false;
    };
    text.get(..10).and_then(Date::parse).is_some_and(|date| date.month > 0 && date.day > 28 && !date.exists())
}

/// MySQL would match no row to such a date. MariaDB does, and ignores the hint.
fn allow_impossible_dates(sql: &str) -> String {
    with_hint(sql, "SET_VAR(sql_mode = 'ALLOW_INVALID_DATES')")
}

/// The server reads only the first comment of hints, so one that is there already gains this hint.
fn with_hint(sql: &str, hint: &str) -> String {
    let tokens = outline(sql);
    let Some(select) = tokens.level(0).find(|&position| tokens.is(position, &["SELECT"])) else {
        return sql.into();
    };
    let (before, after) = sql.split_at(tokens.byte_range(select..select + 1).end);
    match after.trim_start().strip_prefix("/*+") {
        Some(rest) => format!("{before} /*+ {hint} {rest}"),
        None => format!("{before} /*+ {hint} */{after}"),
    }
}

/// MariaDB flags it as binary, also behind a view. On MySQL it lacks a column's name, or a schema.
async fn is_computed_bit(conn: &mut Conn, column: &mysql_async::Column) -> Result<bool, Fault> {
    let is_flagged = column.flags().contains(mysql_async::consts::ColumnFlags::BINARY_FLAG);
    if is_flagged || column.org_name_ref().is_empty() {
        return Ok(true);
    }
    // On MariaDB a table's own column loses its schema too, by passing through a temporary table.
    Ok(column.schema_ref().is_empty() && (column.org_table_ref().is_empty() || is_mysql(conn).await?))
}

async fn is_mysql(conn: &mut Conn) -> Result<bool, Fault> {
    // Only MariaDB reads this comment.
    Ok(statements::columns_of(conn, "SELECT 1 /*M! , 2 */ FROM DUAL").await?.len() == 1)
}

/// Whether it is one SELECT with no query inside it.
fn is_one_select(sql: &str) -> bool {
    let sql = outline(sql);
    sql.all().filter(|&position| sql.starts_query(position)).count() == 1
}

pub(super) fn outline(sql: &str) -> Outline<'_> {
    Outline::parse(sql, MySql::SYNTAX).expect("a template's SQL has been parsed before")
}

/// A statement's result.
#[derive(Default)]
struct Description {
    columns: Vec<Column>,
    kinds: Vec<Kind>,
    orders: Vec<Option<String>>,
    instants: Vec<InstantColumn>,
}

/// A TIMESTAMP in a result. Both names are quoted.
struct InstantColumn {
    name: String,
    /// The table's column that it shows, unless it is computed.
    origin: Option<String>,
}

async fn describe(conn: &mut Conn, sql: &str) -> Result<Description, Fault> {
    let columns = statements::columns_of(conn, sql).await?;
    let quote = |name: &str| MySql::SYNTAX.quote(name);
    let mut description = Description::default();
    for column in columns.iter() {
        let kind = Kind::of(column);
        let name = column.name_str().into_owned();
        if kind == Kind::Instant {
            let table = column.table_str();
            let original = column.org_name_str();
            let origin = (!table.is_empty() && !original.is_empty())
                .then(|| format!("{}.{}", quote(&table), quote(&original)));
            description.instants.push(InstantColumn { name: quote(&name), origin });
        }
        let unrenderable = match kind {
            Kind::Unrenderable(name) => Some(name.into()),
            // It may come as its bits or as decimal digits, and nothing says which.
            Kind::Bits if is_computed_bit(conn, column).await? => Some("computed BIT".into()),
            _ => None,
        };
        description.columns.push(Column { name, unrenderable });
        description.kinds.push(kind);
        description.orders.push(pages::order_of(column));
    }
    Ok(description)
}
