//! The query with `column IN (...)` in the place of `column = ?`.
//!
//! Where each result row comes from joined rows alone, this gives every key's rows, and the column tells whose they
//! are. The server may join and sort them otherwise than for one key, though. So the result counts only if ORDER BY
//! has decided the order of each key's rows, which [`RowKeys`](super::RowKeys) sees from their values.

use std::sync::Arc;

use mysql_async::{Column, Conn};
use tidewall_analysis::is_mysql_scalar;

use super::columns::is_float;
use crate::mysql::plan::query::Query;
use crate::mysql::plan::{is_one_select, outline};
use crate::mysql::statements::columns_of;
use crate::mysql::types::Kind;
use crate::sql::{Fault, KeyType, Outline, Span, Template, Token};

/// What a bracket may follow, besides the name of a function.
const BEFORE_BRACKET: &[&str] = &[
    "AND", "BETWEEN", "BINARY", "BY", "CASE", "CAST", "CONVERT", "DATETIME", "DECIMAL", "ELSE", "EXTRACT",
    "FROM", "IN", "INDEX", "JOIN", "KEY", "LIKE", "NOT", "ON", "OR", "SELECT", "THEN", "USING", "WHEN",
    "WHERE",
];
/// The server sorts by only the start of a longer value.
const LONGEST_SORTED_BYTES: u32 = 64;

#[derive(Clone)]
pub(super) struct InList {
    /// The SQL on each side of the list.
    before: String,
    after: String,
    /// The result's columns that are in ORDER BY, and whose values tie only if they are the same.
    pub order: Vec<usize>,
    pub is_flat: bool,
}

/// The parts of a query that has this form.
struct Clauses {
    from: usize,
    /// The condition on the key, and its column.
    equality: Span,
    column: Span,
    /// Without ASC and DESC.
    order: Vec<Span>,
}

impl InList {
    /// Also gives the statement's columns. `own` are the query's.
    pub async fn plan(
        conn: &mut Conn,
        template: &Template,
        query: &Query,
        operands: &[Option<KeyType>],
        own: &[Column],
    ) -> Result<Option<(Self, Arc<[Column]>)>, Fault> {
        let is_integer = matches!(operands, [Some(KeyType::Signed | KeyType::Unsigned)]);
        if !is_integer || !is_plain_join(&template.sql) {
            return Ok(None);
        }
        let Some(mut list) = Self::new(query, own) else { return Ok(None) };
        let columns = match columns_of(conn, &list.sql(2)).await.map_err(Fault::from) {
            Err(Fault::Rejected(_)) => return Ok(None),
            outcome => outcome?,
        };
        if !columns.last().is_some_and(|key| Kind::of(key) == Kind::Number && !is_float(key)) {
            return Ok(None);
        }
        list.order.retain(|&column| columns.get(column).is_some_and(ties_only_with_itself));
        Ok(Some((list, columns)))
    }

    fn new(query: &Query, own: &[Column]) -> Option<Self> {
        let sql = outline(&query.sql);
        let clauses = Clauses::of(&sql)?;
        let mut added = Vec::new();
        let mut order = Vec::new();
        for term in clauses.order {
            if let Some(column) = selected_column(&sql, term.clone(), own) {
                order.push(column);
            } else if sql.dotted_name(term.start) == Some(term.clone()) {
                order.push(own.len() + query.result_types.extras.len() + added.len());
                added.push(sql.text(term));
            }
        }
        let column = sql.text(clauses.column);
        added.push(column);
        let added = added.iter().enumerate().map(|(number, name)| format!(", {name} AS tidewall_{number}"));
        let from = sql.byte_range(clauses.from..clauses.from + 1).start;
        let equality = sql.byte_range(clauses.equality);
        let before = format!(
            "{}{} {} {column} IN (",
            &query.sql[..from],
            added.collect::<String>(),
            &query.sql[from..equality.start]
        );
        Some(Self {
            before,
            after: format!(") {}", &query.sql[equality.end..]),
            order,
            is_flat: query.is_flat,
        })
    }

    pub fn sql(&self, keys: usize) -> String {
        format!("{}{}{}", self.before, vec!["?"; keys].join(", "), self.after)
    }
}

impl Clauses {
    /// `None` unless it has SELECT, FROM, WHERE, perhaps ORDER BY, and no other clause.
    fn of(sql: &Outline) -> Option<Self> {
        let from = sql.table_clause_of(0)?;
        let filter = Some(sql.clause(from + 1).end).filter(|&end| sql.is(end, &["WHERE"]))?;
        let filter = sql.clause(filter + 1);
        let mut order = Vec::new();
        if filter.end < sql.tokens.len() {
            let terms = sql.is(filter.end, &["ORDER"]).then(|| sql.clause(filter.end + 2))?;
            if terms.end < sql.tokens.len() {
                return None;
            }
            let without_direction =
                |term: Span| term.start..term.end - usize::from(sql.is(term.end - 1, &["ASC", "DESC"]));
            order = sql.items(terms).into_iter().map(without_direction).collect();
        }
        let with_column = |equality: Span| Some((equality.clone(), compared_column(sql, equality)?));
        let (equality, column) = sql.conjuncts(filter).into_iter().find_map(with_column)?;
        Some(Self { from, equality, column, order })
    }
}

/// The column, if the condition is `column = ?` or `? = column`.
fn compared_column(sql: &Outline, condition: Span) -> Option<Span> {
    let is_marker = |position: usize| matches!(sql.tokens[position], Token::Marker(_));
    let Span { start, end } = condition;
    let column = match end - start {
        0..3 => return None,
        _ if is_marker(start) && sql.is(start + 1, &["="]) => start + 2..end,
        _ if is_marker(end - 1) && sql.is(end - 2, &["="]) => start..end - 2,
        _ => return None,
    };
    (sql.dotted_name(column.start)? == column).then_some(column)
}

/// Whether no part of a result row can depend on other rows of the result.
fn is_plain_join(sql: &str) -> bool {
    let tokens = outline(sql);
    let is_plain = |position: usize| match tokens.name(position) {
        Some(name) if tokens.is(position + 1, &["("]) => {
            tokens.is(position, BEFORE_BRACKET) || is_mysql_scalar(&name)
        }
        _ => true,
    };
    let merges_rows = |position| tokens.is(position, &["DISTINCT", "DISTINCTROW", "OVER", "ROWNUM"]);
    is_one_select(sql)
        && tokens.is(0, &["SELECT"])
        && tokens.all().all(is_plain)
        && !tokens.all().any(merges_rows)
}

/// The column that a term of ORDER BY gives the number or the name of. Such a name goes before a table's column.
fn selected_column(sql: &Outline, term: Span, own: &[Column]) -> Option<usize> {
    match &sql.tokens[term.clone()] {
        [Token::Number(digits)] => digits.parse::<usize>().ok()?.checked_sub(1),
        [_] => {
            let name = sql.name(term.start)?.to_lowercase();
            own.iter().position(|column| column.name_str().to_lowercase() == name)
        }
        _ => None,
    }
}

/// Different texts can tie under a collation.
fn ties_only_with_itself(column: &Column) -> bool {
    match Kind::of(column) {
        Kind::Number | Kind::Decimal | Kind::Bits | Kind::Date | Kind::DateTime | Kind::Instant => true,
        Kind::Binary => column.column_length() <= LONGEST_SORTED_BYTES,
        _ => false,
    }
}
