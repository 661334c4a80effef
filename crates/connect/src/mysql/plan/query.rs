//! The statement for a user's query.

use std::iter;
use std::ops::Range;

use mysql_async::{Conn, Value};

use super::catalog::show_table;
use super::comparison::{in_utc, markers, without_between};
use super::decoder::ResultTypes;
use super::instant::{self, Expression, Passage};
use super::repeated_hour::merges_hours;
use super::{
    Description, Layout, allow_impossible_dates, converted_parameter, describe, is_impossible_date,
    is_one_select, outline, value,
};
use crate::mysql::MySql;
use crate::mysql::types::Declared;
use crate::sql::{Driver, Fault, KeyType, Outline, Param, Plan, SET_OPERATORS, TableName, Template};

#[derive(Clone)]
pub(crate) struct Query {
    pub(super) sql: String,
    /// For each column, as [`PagedLayout::order_of`](crate::sql::PagedLayout::order_of) gives it.
    pub(super) orders: Vec<Option<String>>,
    operands: Vec<Operand>,
    /// How values reach its comparisons.
    passage: Passage,
    pub(super) result_types: ResultTypes,
    /// It has no nested query, and reads no view.
    pub(super) is_flat: bool,
    pub(super) reads_view: bool,
    /// The subqueries in its select list that only show a type.
    pub(super) type_probes: Vec<String>,
}

#[derive(Clone)]
struct Operand {
    /// The type of the column that it is compared with.
    column_type: Option<KeyType>,
    rewrite: Option<Rewrite>,
}

/// SQL that takes the place of some bytes, for keys that a plain parameter would not serve: a time in UTC
/// beside a TIMESTAMP, or text that the column's character set may lack.
#[derive(Clone)]
struct Rewrite {
    bytes: Range<usize>,
    expression: Expression,
}

impl Operand {
    /// The rewrite that this key needs, and the value for its parameters.
    fn rewrite_for(&self, param: &Param) -> Option<(&Rewrite, Value)> {
        let (Some(rewrite), Param::Text(text)) = (&self.rewrite, param) else { return None };
        match self.column_type? {
            KeyType::Instant(_) => Some((rewrite, instant::parameter(text)?)),
            _ => (!text.is_ascii()).then(|| (rewrite, text.into())),
        }
    }
}

impl Query {
    /// The type of the column that each parameter is compared with, unless some key needs other SQL, or a second look.
    pub(super) fn plain_operands(&self) -> Option<Vec<Option<KeyType>>> {
        let is_plain = self.result_types.passage == Passage::Direct
            && self.operands.iter().all(|operand| operand.rewrite.is_none());
        is_plain.then(|| self.operands.iter().map(|operand| operand.column_type).collect())
    }

    pub(super) fn loosely_compared(&self, params: &[Param]) -> Vec<Value> {
        if self.passage == Passage::Direct {
            return Vec::new();
        }
        iter::zip(&self.operands, params)
            .filter(|(operand, _)| matches!(operand.column_type, Some(KeyType::Instant(_))))
            .filter_map(|(operand, param)| Some(operand.rewrite_for(param)?.1))
            .collect()
    }

    pub(super) fn statement(&self, params: Vec<Param>) -> (String, Vec<Value>) {
        let has_impossible_date = iter::zip(&self.operands, &params)
            .any(|(operand, param)| is_impossible_date(param, operand.column_type));
        let mut sql = String::with_capacity(self.sql.len());
        let mut copied = 0;
        let mut values = Vec::new();
        for (operand, param) in self.operands.iter().zip(params) {
            if let Some((Rewrite { bytes, expression }, value)) = operand.rewrite_for(&param) {
                sql.extend([&self.sql[copied..bytes.start], &expression.sql]);
                copied = bytes.end;
                values.extend(iter::repeat_n(value, expression.parameters));
            } else {
                values.push(value(param, operand.column_type));
            }
        }
        sql.push_str(&self.sql[copied..]);
        (if has_impossible_date { allow_impossible_dates(&sql) } else { sql }, values)
    }
}

/// The columns of each of a query's tables.
type TableColumns = Vec<Vec<(String, Declared)>>;

pub(crate) async fn plan_query(conn: &mut Conn, query: &Template) -> Result<Plan<Layout>, Fault> {
    let description = describe(conn, &query.sql).await?;
    let mut table_columns = TableColumns::new();
    let mut reads_view = false;
    let needs_tables = !query.slots.is_empty() || !description.instants.is_empty();
    for table in query.tables.iter().filter(|_| needs_tables) {
        table_columns.push(match show_table(conn, &table.name).await {
            Ok(shown) => {
                reads_view |= shown.is_view;
                shown.columns
            }
            Err(fault @ Fault::Lost(_)) => return Err(fault),
            // The query is valid, so this name is one of its common table expressions.
            Err(_) => Vec::new(),
        });
    }
    let mut parameters = Vec::new();
    let mut column_types = Vec::new();
    for slot in &query.slots {
        let compared = query.compared_columns(slot, &table_columns);
        let declared = || compared.iter().map(|compared| compared.column_type);
        let parameter = unanimous(declared().map(|declared| declared.parameter(slot.kind)));
        parameters.push(parameter.unwrap_or_else(|| slot.default_parameter(KeyType::Text)));
        column_types.push(unanimous(declared().map(Declared::key_type)).flatten());
    }

    let is_instant: Vec<_> =
        column_types.iter().map(|found| matches!(found, Some(KeyType::Instant(_)))).collect();
    let has_instants = is_instant.contains(&true) || !description.instants.is_empty();
    let passages = if has_instants { Passages::of(conn, query, reads_view).await? } else { Passages::DIRECT };
    let type_probes = type_probes(query, &table_columns);
    let (sql, result_types) = add_extras(conn, query, &description, &type_probes, passages).await?;
    let sql = without_between(&outline(&sql), &is_instant);
    let tokens = outline(&sql);
    let mut operands = Vec::new();
    for (index, marker) in markers(&tokens).enumerate() {
        let rewrite = if is_instant[index] {
            let (bytes, expression) = in_utc(&tokens, marker);
            Some(Rewrite { bytes, expression })
        } else {
            let bytes = tokens.byte_range(marker..marker + 1);
            text_or_null(query, index, &table_columns).map(|expression| Rewrite { bytes, expression })
        };
        operands.push(Operand { column_type: column_types[index], rewrite });
    }
    Ok(Plan {
        parameters,
        columns: description.columns,
        layout: Layout::Query(Query {
            sql,
            orders: description.orders,
            operands,
            passage: passages.from_tables,
            result_types,
            is_flat: is_one_select(&query.sql) && !reads_view,
            reads_view,
            type_probes,
        }),
    })
}

#[derive(Clone, Copy)]
struct Passages {
    /// Of the columns of what a query selects from.
    from_tables: Passage,
    /// Of those of the whole query, as a derived table.
    wrapped: Passage,
}

impl Passages {
    const DIRECT: Self = Self { from_tables: Passage::Direct, wrapped: Passage::Direct };

    async fn of(conn: &mut Conn, query: &Template, reads_view: bool) -> Result<Self, Fault> {
        if !merges_hours(conn).await? {
            return Ok(Self::DIRECT);
        }
        let is_derived = reads_view || has_derived_table(&outline(&query.sql));
        let from_tables = if is_derived { Passage::ThroughLocalTime } else { Passage::Direct };
        Ok(Self { from_tables, wrapped: Passage::ThroughLocalTime })
    }
}

/// A common table expression counts, and so may a subquery in a list.
pub(super) fn has_derived_table(sql: &Outline) -> bool {
    let openers = ["FROM", "JOIN", "STRAIGHT_JOIN", "LATERAL", "AS", ",", "("];
    sql.all().any(|position| {
        sql.is(position, &["("]) && sql.follows(position, &openers) && sql.starts_query(position + 1)
    })
}

fn unanimous<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    values.next().filter(|first| values.all(|other| other == *first))
}

/// Text that a column's character set lacks fails the statement, which means absent. That is wrong where the
/// placeholder has a further use, as in `name = {x} OR title = {x}`. There such text becomes NULL.
fn text_or_null(query: &Template, index: usize, table_columns: &TableColumns) -> Option<Expression> {
    let slot = &query.slots[index];
    let declared = query.compared_type(slot, table_columns)?;
    let mut uses = query.slots.iter().filter(|other| other.part == slot.part);
    let collation = declared.collation.as_ref().filter(|collation| !collation.starts_with("utf8mb4"))?;
    uses.any(|other| query.compared_type(other, table_columns) != Some(declared)).then(|| {
        let converted = converted_parameter(collation);
        let is_whole = format!(
            "CAST(CONVERT({converted} USING utf8mb4) AS BINARY) = CAST(CONVERT(? USING utf8mb4) AS BINARY)"
        );
        Expression { sql: format!("IF({is_whole}, {converted}, NULL)"), parameters: 3 }
    })
}

/// Subqueries that select each compared column and return no row. Their types in the result reveal a change to a
/// column that the query only compares with.
fn type_probes(query: &Template, table_columns: &TableColumns) -> Vec<String> {
    // A common table expression may hide the table, and lack the column.
    let is_hidden =
        |name: &TableName| query.tables.iter().any(|table| table.may_be_local && table.name == *name);
    let compared = query.slots.iter().flat_map(|slot| query.compared_columns(slot, table_columns));
    let type_probes = compared.filter(|compared| !is_hidden(&compared.table)).map(|compared| {
        let column = MySql::SYNTAX.quote(compared.column);
        format!("(SELECT {column} FROM {} WHERE FALSE)", compared.table.quoted(MySql::SYNTAX))
    });
    let mut type_probes: Vec<_> = type_probes.collect();
    type_probes.sort();
    type_probes.dedup();
    type_probes
}

/// Adds to the result what makes each TIMESTAMP exact, and then `type_probes`.
async fn add_extras(
    conn: &mut Conn,
    query: &Template,
    description: &Description,
    type_probes: &[String],
    passages: Passages,
) -> Result<(String, ResultTypes), Fault> {
    if description.instants.is_empty() && type_probes.is_empty() {
        let kinds = description.kinds.clone();
        return Ok((query.sql.clone(), ResultTypes { kinds, extras: Vec::new(), passage: Passage::Direct }));
    }
    let extras = |columns: Vec<String>, passage| {
        [&instant::extras(&columns, passage), type_probes].concat().join(", ")
    };
    let width = description.columns.len();
    // MySQL passes a derived table's TIMESTAMP through local time, so the table's own column comes first.
    let origins = description.instants.iter().map(|instant| instant.origin.clone()).collect::<Option<_>>();
    let extend = |origins| extend_select_list(&outline(&query.sql), &extras(origins, passages.from_tables));
    if let Some(sql) = origins.and_then(extend) {
        match result_types_of(conn, &sql, width, passages.from_tables).await {
            Err(Fault::Rejected(_)) => {}
            result_types => return Ok((sql, result_types?)),
        }
    }
    let names = description.instants.iter().map(|instant| format!("q.{}", instant.name)).collect();
    let sql = wrap(&outline(&query.sql), &extras(names, passages.wrapped));
    let result_types = result_types_of(conn, &sql, width, passages.wrapped).await?;
    Ok((sql, result_types))
}

async fn result_types_of(
    conn: &mut Conn,
    sql: &str,
    width: usize,
    passage: Passage,
) -> Result<ResultTypes, Fault> {
    let kinds = describe(conn, sql).await?.kinds;
    let (own, extras) = kinds.split_at_checked(width).ok_or(Fault::Stale)?;
    Ok(ResultTypes { kinds: own.into(), extras: extras.into(), passage })
}

/// `None` unless the query is one SELECT from some table.
pub(super) fn extend_select_list(sql: &Outline, extras: &str) -> Option<String> {
    let select = sql.level(0).find(|&position| sql.is(position, &["SELECT"]))?;
    let from = sql.table_clause_of(select)?;
    let is_alone = !sql.level(0).any(|position| sql.is(position, SET_OPERATORS));
    is_alone.then(|| sql.replace([(from..from + 1, format!(", {extras} FROM"))]))
}

fn wrap(sql: &Outline, extras: &str) -> String {
    format!("SELECT q.*, {extras} FROM ({}) AS q", keeping_order(sql))
}

/// The query for use as a derived table, whose order the server keeps only if it has a LIMIT.
pub(crate) fn keeping_order(sql: &Outline) -> String {
    match sql.level(0).find(|&position| sql.is(position, &["ORDER"])).map(|order| sql.clause(order)) {
        Some(order) if !sql.is(order.end, &["LIMIT", "OFFSET", "FETCH"]) => {
            sql.replace([(order.clone(), format!("{} LIMIT {}", sql.text(order), u64::MAX))])
        }
        _ => sql.sql.into(),
    }
}
