//! The statement for a user's query.

use std::iter;
use std::ops::Range;

use mysql_async::{Conn, Value};

use super::catalog::columns_of;
use super::decoder::Shape;
use super::instant::{self, Test};
use super::{Layout, describe, instant_columns, value};
use crate::mysql::MySql;
use crate::mysql::types::Declared;
use crate::sql::{Driver, Fault, KeyType, Outline, Param, Plan, SET_OPERATORS, TableName, Template, Token};

const OPERATORS: &[&str] = &["=", "<=>", "<", "<=", ">", ">=", "<>", "!="];
/// What may stand before and after a whole comparison.
const OPENERS: &[&str] = &["WHERE", "ON", "HAVING", "WHEN", "AND", "OR", "NOT", "(", ","];
const CLOSERS: &[&str] = &["AND", "OR", "THEN", ","];

pub(crate) struct Query {
    sql: String,
    operands: Vec<Operand>,
    pub(super) shape: Shape,
}

struct Operand {
    /// The type of the column that it is compared with.
    column_type: Option<KeyType>,
    /// For a TIMESTAMP column: which bytes of the SQL to replace, and by what, if the key is a time in UTC.
    in_utc: Option<(Range<usize>, Test)>,
}

impl Query {
    pub(super) fn statement(&self, params: Vec<Param>) -> (String, Vec<Value>) {
        let mut sql = String::with_capacity(self.sql.len());
        let mut copied = 0;
        let mut values = Vec::new();
        for (operand, param) in self.operands.iter().zip(params) {
            if let (Some((place, test)), Param::Text(text)) = (&operand.in_utc, &param)
                && let Some(seconds) = instant::parameter(text)
            {
                sql.extend([&self.sql[copied..place.start], &test.sql]);
                copied = place.end;
                values.extend(iter::repeat_n(seconds, test.parameters));
            } else {
                values.push(value(param, operand.column_type));
            }
        }
        (sql + &self.sql[copied..], values)
    }
}

pub(crate) async fn plan_query(conn: &mut Conn, query: &Template) -> Result<Plan<Layout>, Fault> {
    let (columns, kinds) = describe(conn, &query.sql).await?;
    let mut known = Vec::new();
    for table in query.tables.iter().filter(|_| !query.slots.is_empty()) {
        known.push(match columns_of(conn, &table.name).await {
            Ok(columns) => columns,
            Err(fault @ Fault::Lost(_)) => return Err(fault),
            // The query is valid, so this name is one of its common table expressions.
            Err(_) => Vec::new(),
        });
    }
    let mut parameters = Vec::new();
    let mut column_types = Vec::new();
    let mut witnesses = Vec::new();
    for slot in &query.slots {
        let compared = query.compared_columns(slot, &known);
        let declared = || compared.iter().map(|compared| compared.column_type);
        let parameter = agreed(declared().map(|declared| declared.parameter(slot.kind)));
        parameters.push(parameter.unwrap_or_else(|| slot.by_itself(KeyType::Text)));
        column_types.push(agreed(declared().map(Declared::key_type)).flatten());
        // A common table expression may hide the table, and lack the column.
        let is_hidden =
            |name: &TableName| query.tables.iter().any(|table| table.may_be_local && table.name == *name);
        for compared in compared.iter().filter(|compared| !is_hidden(&compared.table)) {
            let column = MySql::SYNTAX.quote(compared.column);
            witnesses
                .push(format!("(SELECT {column} FROM {} WHERE FALSE)", compared.table.quoted(MySql::SYNTAX)));
        }
    }
    witnesses.sort();
    witnesses.dedup();

    let instants: Vec<_> = instant_columns(&columns, &kinds).collect();
    let is_instant: Vec<_> =
        column_types.iter().map(|found| matches!(found, Some(KeyType::Instant(_)))).collect();
    let sql = with_extras(&outline(&query.sql), &instants, witnesses);
    let mut shape = Shape { kinds, extras: Vec::new() };
    if sql != query.sql {
        let (_, mut kinds) = describe(conn, &sql).await?;
        shape.extras = kinds.split_off(columns.len().min(kinds.len()));
        shape.kinds = kinds;
    }
    let sql = without_between(&outline(&sql), &is_instant);
    let final_outline = outline(&sql);
    let operands = markers(&final_outline).zip(column_types).zip(is_instant).map(
        |((marker, column_type), is_instant)| Operand {
            column_type,
            in_utc: is_instant.then(|| in_utc(&final_outline, marker)),
        },
    );
    let operands = operands.collect();
    Ok(Plan { parameters, columns, layout: Layout::Query(Query { sql, operands, shape }) })
}

fn agreed<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    values.next().filter(|first| values.all(|other| other == *first))
}

fn outline(sql: &str) -> Outline<'_> {
    Outline::parse(sql, MySql::SYNTAX).expect("a template's SQL has been parsed before")
}

fn markers(sql: &Outline) -> impl Iterator<Item = usize> {
    sql.all().filter(|&position| matches!(sql.tokens[position], Token::Marker(_)))
}

/// Adds the seconds of each of `instants`, and `witnesses`: empty columns whose types show when a column that
/// is only compared with has changed.
fn with_extras(sql: &Outline, instants: &[String], witnesses: Vec<String>) -> String {
    let seconds = instants.iter().map(|column| instant::seconds_of(&format!("q.{column}")));
    let extras = seconds.chain(witnesses).collect::<Vec<_>>().join(", ");
    if extras.is_empty() {
        return sql.sql.into();
    }
    let find = |keywords| sql.level(0).find(|&position| sql.is(position, keywords));
    if let Some(from) = find(&["SELECT"]).and_then(|select| sql.table_clause_of(select))
        && instants.is_empty()
        && find(SET_OPERATORS).is_none()
    {
        return sql.replace([(from..from + 1, format!(", {extras} FROM"))]);
    }
    // The server keeps a derived table's order only if it has a LIMIT.
    let inner = match find(&["ORDER"]).map(|order| sql.clause(order)) {
        Some(order) if !sql.is(order.end, &["LIMIT", "OFFSET", "FETCH"]) => {
            sql.replace([(order.clone(), format!("{} LIMIT {}", sql.text(order), u64::MAX))])
        }
        _ => sql.sql.into(),
    };
    format!("SELECT q.*, {extras} FROM ({inner}) AS q")
}

/// The span of the column whose name ends just before `end`, if a comparison starts with it.
fn leading_column(sql: &Outline, end: usize) -> Option<Range<usize>> {
    let starts = (end.saturating_sub(5)..end).filter(|&start| sql.follows(start, OPENERS));
    starts.filter_map(|start| sql.dotted_name(start)).find(|name| name.end == end)
}

fn ends_comparison(sql: &Outline, end: usize) -> bool {
    sql.is(end, CLOSERS) || sql.clause(end - 1).end == end
}

/// Writes `column BETWEEN a AND b` as two comparisons, where a bound is compared with a TIMESTAMP.
fn without_between(sql: &Outline, is_instant: &[bool]) -> String {
    let instants: Vec<_> =
        markers(sql).zip(is_instant).filter_map(|(marker, is)| is.then_some(marker)).collect();
    let edits = sql.all().filter(|&position| sql.is(position, &["BETWEEN"])).filter_map(|between| {
        let column = leading_column(sql, between)?;
        let (low, high) = (between + 1, between + 3);
        let is_plain =
            sql.is(between + 2, &["AND"]) && high < sql.tokens.len() && ends_comparison(sql, high + 1);
        (is_plain && (instants.contains(&low) || instants.contains(&high))).then(|| {
            let name = sql.text(column.clone());
            let text =
                format!("({name} >= {} AND {name} <= {})", sql.text(low..low + 1), sql.text(high..high + 1));
            (column.start..high + 1, text)
        })
    });
    sql.replace(edits)
}

/// The exact comparison for a marker, or in any other expression the instant's local time.
fn in_utc(sql: &Outline, marker: usize) -> (Range<usize>, Test) {
    let operator = |position: usize| sql.text(position..position + 1);
    if sql.follows(marker, OPERATORS)
        && let Some(column) = leading_column(sql, marker - 1)
    {
        let test = Test::comparison(sql.text(column.clone()), operator(marker - 1));
        return (sql.place(column.start..marker + 1), test);
    }
    if sql.is(marker + 1, OPERATORS)
        && let Some(column) = sql.dotted_name(marker + 2).filter(|column| ends_comparison(sql, column.end))
    {
        let mirrored = match operator(marker + 1) {
            "<" => ">",
            "<=" => ">=",
            ">" => "<",
            ">=" => "<=",
            symmetric => symmetric,
        };
        return (sql.place(marker..column.end), Test::comparison(sql.text(column.clone()), mirrored));
    }
    (sql.place(marker..marker + 1), Test::local_time())
}
