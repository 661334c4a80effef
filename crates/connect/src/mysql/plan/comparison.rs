//! Finds the comparison that a query's parameter stands in, so that one with a TIMESTAMP can be made exact.

use std::ops::Range;

use super::instant::Expression;
use crate::sql::{Outline, Token};

const OPERATORS: &[&str] = &["=", "<=>", "<", "<=", ">", ">=", "<>", "!="];
/// What may stand before and after a whole comparison.
const OPENERS: &[&str] = &["WHERE", "ON", "HAVING", "WHEN", "AND", "OR", "NOT", "(", ","];
const CLOSERS: &[&str] = &["AND", "OR", "THEN", ","];

pub(super) fn markers(sql: &Outline) -> impl Iterator<Item = usize> {
    sql.all().filter(|&position| matches!(sql.tokens[position], Token::Marker(_)))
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
pub(super) fn without_between(sql: &Outline, is_instant: &[bool]) -> String {
    let instants: Vec<_> =
        markers(sql).zip(is_instant).filter_map(|(marker, is)| is.then_some(marker)).collect();
    let edits = sql.all().filter(|&position| sql.is(position, &["BETWEEN"])).filter_map(|between| {
        let column = leading_column(sql, between)?;
        let low = between + 1;
        let high = between + 3;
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
pub(super) fn in_utc(sql: &Outline, marker: usize) -> (Range<usize>, Expression) {
    let operator = |position: usize| sql.text(position..position + 1);
    if sql.follows(marker, OPERATORS)
        && let Some(column) = leading_column(sql, marker - 1)
    {
        let expression = Expression::comparison(sql.text(column.clone()), operator(marker - 1));
        return (sql.byte_range(column.start..marker + 1), expression);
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
        return (
            sql.byte_range(marker..column.end),
            Expression::comparison(sql.text(column.clone()), mirrored),
        );
    }
    (sql.byte_range(marker..marker + 1), Expression::local_time())
}
