//! Runs a statement without preparing it, and gives the values that a prepared one would.
//!
//! A parameter becomes a number or a hexadecimal literal, so no byte of a key is ever read as SQL.

use std::sync::Arc;

use mysql_async::consts::ColumnType::*;
use mysql_async::prelude::Queryable;
use mysql_async::{Column, Conn, Error, QueryResult, TextProtocol, Value};

use crate::mysql::MySql;
use crate::mysql::plan::{keeping_order, outline};
use crate::sql::{Driver, Fault, Outline, Token, hex};

pub(crate) struct TextRows<'a> {
    result: QueryResult<'a, 'static, TextProtocol>,
    pub(super) columns: Arc<[Column]>,
}

impl TextRows<'_> {
    pub(super) async fn next(&mut self) -> Result<Option<Vec<Value>>, Fault> {
        let Some(row) = self.result.next().await? else { return Ok(None) };
        let values = row.unwrap().into_iter().zip(self.columns.iter());
        let values: Option<_> = values.map(|(value, column)| typed(value, column)).collect();
        values.map(Some).ok_or_else(|| Fault::Data("the server sent a value that is not of its type".into()))
    }
}

pub(super) async fn run<'a>(
    conn: &'a mut Conn,
    sql: &str,
    values: &[Value],
    has_floats: bool,
) -> Result<TextRows<'a>, Fault> {
    let filled = with_literals(&with_stable_names(sql), values);
    if has_floats {
        let columns = columns_of(conn, &filled).await?;
        let result = conn.query_iter(with_exact_floats(&filled, &columns)).await?;
        return Ok(TextRows { result, columns });
    }
    let result = conn.query_iter(filled).await?;
    let columns = result.columns().unwrap_or_default();
    if columns.iter().any(is_float) {
        return Err(Fault::Stale);
    }
    Ok(TextRows { result, columns })
}

/// Runs the query for no rows.
pub(super) async fn columns_of(conn: &mut Conn, sql: &str) -> Result<Arc<[Column]>, Error> {
    let named = with_stable_names(sql);
    let sql = outline(&named);
    let is_last_clause = |&position: &usize| {
        let is_pair = |first, second| sql.is(position, first) && sql.is(position + 1, second);
        let is_keyword = sql.is(position, &["LIMIT", "FETCH"])
            || is_pair(&["FOR"], &["UPDATE", "SHARE"])
            || is_pair(&["LOCK"], &["IN"])
            || (sql.is(position, &["OFFSET"]) && sql.is(position + 2, &["ROW", "ROWS"]));
        is_keyword && !sql.follows(position, &["."])
    };
    let end = sql.level(0).find(is_last_clause).unwrap_or(sql.tokens.len());
    let unlimited = outline(sql.text(0..end));
    let stand_in = |marker: usize| {
        let is_count = unlimited.follows(marker, &["LIMIT", "OFFSET"])
            || (marker >= 3 && unlimited.is(marker - 3, &["LIMIT"]));
        (marker..marker + 1, if is_count { "0" } else { "NULL" }.into())
    };
    let filled = unlimited.replace(markers(&unlimited).map(stand_in));
    let result = conn.query_iter(format!("{filled} LIMIT 0")).await?;
    let columns = result.columns().unwrap_or_default();
    result.drop_result().await?;
    Ok(columns)
}

/// The SQL with a value in the place of each marker.
pub(crate) fn with_literals(sql: &str, values: &[Value]) -> String {
    let sql = outline(sql);
    sql.replace(markers(&sql).zip(values).map(|(marker, value)| (marker..marker + 1, literal(value))))
}

pub(crate) fn text_literal(text: &str) -> String {
    format!("_utf8mb4 X'{}'", hex(text.as_bytes()))
}

fn literal(value: &Value) -> String {
    match value {
        Value::Bytes(bytes) => {
            str::from_utf8(bytes).map_or_else(|_| format!("X'{}'", hex(bytes)), text_literal)
        }
        // Without an exponent it would be a DECIMAL.
        Value::Double(number) => format!("{number:e}"),
        other => other.as_sql(false),
    }
}

fn markers<'a>(sql: &'a Outline) -> impl Iterator<Item = usize> + 'a {
    sql.all().filter(|&position| matches!(sql.tokens[position], Token::Marker(_)))
}

/// A column without an alias is named by its text, which would otherwise hold a parameter's value.
fn with_stable_names(sql: &str) -> String {
    let sql = outline(sql);
    let mut edits = Vec::new();
    if let Some(select) = sql.level(0).find(|&position| sql.is(position, &["SELECT"])) {
        let first = select + 1 + usize::from(sql.is(select + 1, &["DISTINCT", "ALL"]));
        for item in sql.items(first..sql.clause(select).end) {
            let last = item.end - 1;
            let may_have_alias = sql.name(last).is_some() && !sql.is(last, &["END", "NULL"]);
            if markers(&sql).any(|marker| item.contains(&marker)) && !may_have_alias {
                let text = sql.text(item.clone());
                edits.push((item, format!("{text} AS {}", MySql::SYNTAX.quote(text))));
            }
        }
    }
    sql.replace(edits)
}

/// The server prints six digits of a FLOAT, and all of a DOUBLE.
fn with_exact_floats(sql: &str, columns: &[Column]) -> String {
    let names: Vec<_> = (0..columns.len()).map(|position| format!("c{position}")).collect();
    let select = |(name, column): (&String, &Column)| {
        if is_float(column) { format!("{name} + 0e0") } else { name.clone() }
    };
    let selected: Vec<_> = names.iter().zip(columns).map(select).collect();
    format!(
        "WITH tidewall_rows ({}) AS ({}) SELECT {} FROM tidewall_rows",
        names.join(", "),
        keeping_order(&outline(sql)),
        selected.join(", ")
    )
}

fn is_float(column: &Column) -> bool {
    column.column_type() == MYSQL_TYPE_FLOAT
}

/// `None` if the text is malformed.
fn typed(value: Value, column: &Column) -> Option<Value> {
    let Value::Bytes(bytes) = &value else { return Some(value) };
    let text = || str::from_utf8(bytes).ok();
    Some(match column.column_type() {
        MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_LONGLONG
        | MYSQL_TYPE_YEAR => {
            let text = text()?;
            text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::UInt)).ok()?
        }
        MYSQL_TYPE_FLOAT => Value::Float(text()?.parse::<f64>().ok()? as f32),
        MYSQL_TYPE_DOUBLE => Value::Double(text()?.parse().ok()?),
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE | MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => {
            let ([year, month, day, hours, minutes, seconds], micros) = fields(text()?)?;
            Value::Date(year, month as u8, day as u8, hours as u8, minutes as u8, seconds as u8, micros)
        }
        MYSQL_TYPE_TIME => {
            let text = text()?;
            let ([hours, minutes, seconds], micros) = fields(text.trim_start_matches('-'))?;
            let days = u32::from(hours / 24);
            Value::Time(text.starts_with('-'), days, (hours % 24) as u8, minutes as u8, seconds as u8, micros)
        }
        _ => value,
    })
}

/// The numbers of a date or a time, with zeros for those that it lacks, and its microseconds.
fn fields<const N: usize>(text: &str) -> Option<([u16; N], u32)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let mut fields = [0; N];
    for (field, digits) in fields.iter_mut().zip(whole.split(['-', ' ', ':'])) {
        *field = digits.parse().ok()?;
    }
    Some((fields, format!("{fraction:0<6}").parse().ok()?))
}
