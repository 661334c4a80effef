//! Statements for MySQL. Planning uses SHOW and PREPARE, so it runs no SELECT.

mod catalog;
mod decoder;
mod instant;
mod lookup;
mod query;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};

pub(super) use self::catalog::text;
pub(super) use self::decoder::Decoder;
pub(super) use self::instant::{ZERO_INSTANT, spell_instant};
use self::lookup::Lookup;
pub(super) use self::lookup::plan_table;
use self::query::Query;
pub(super) use self::query::plan_query;
use super::MySql;
use super::types::Kind;
use crate::sql::{Column, Driver, Fault, KeyType, Param};

/// Undoes server defaults that would pin an old snapshot, cut a listing short, or pad keys.
pub(super) const SET_UP: &str = "SET NAMES utf8mb4, autocommit = 1, sql_select_limit = 18446744073709551615, \
                                 sql_mode = REPLACE(@@sql_mode, 'PAD_CHAR_TO_FULL_LENGTH', '')";

pub(crate) enum Layout {
    Table(Lookup),
    Query(Query),
}

/// The SQL and its values.
pub(super) fn statement(layout: &Layout, params: Vec<Param>) -> (String, Vec<Value>) {
    match layout {
        Layout::Table(lookup) => lookup.statement(params),
        Layout::Query(query) => query.statement(params),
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

/// The quoted names of a result's TIMESTAMP columns.
fn instant_columns(columns: &[Column], kinds: &[Kind]) -> impl Iterator<Item = String> {
    let instants = columns.iter().zip(kinds).filter(|(_, kind)| **kind == Kind::Instant);
    instants.map(|(column, _)| MySql::SYNTAX.quote(&column.name))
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
