//! Statements for several keys of a query. MariaDB has no LATERAL, so there are two:
//!
//! - [One IN list](in_list), for a plain join on one integer. The server plans it once.
//! - [A UNION ALL of copies](copies), for nearly any query. The server plans each copy, so this saves less.
//!
//! The last column of either tells whose a row is.

mod columns;
mod copies;
mod in_list;

use std::collections::HashMap;
use std::sync::Arc;

use mysql_async::{Column, Conn, Value};

use self::columns::{altered_column, changed_column};
use self::copies::Copies;
use self::in_list::InList;
use super::decoder::ResultTypes;
use super::query::Query;
use super::{Layout, is_impossible_date, is_mysql, value};
use crate::mysql::statements::columns_of;
use crate::mysql::types::Kind;
use crate::sql::{BATCH_LIMIT, BatchPlan, BatchPlans, Fault, KeyType, Param, Plan, Template};

#[derive(Clone)]
pub(crate) struct QueryBatch {
    form: Form,
    /// For each parameter of a key, the type of the column that it is compared with.
    operands: Vec<Option<KeyType>>,
    pub(super) result_types: ResultTypes,
}

#[derive(Clone)]
enum Form {
    InList(InList),
    Copies(Copies),
}

impl QueryBatch {
    pub(super) fn is_reusable(&self) -> bool {
        matches!(&self.form, Form::InList(list) if list.is_flat)
    }

    pub(super) fn statement(&self, mut params: Vec<Param>) -> Result<(String, Vec<Value>), Fault> {
        let operands = || self.operands.iter().copied().cycle();
        if params.iter().zip(operands()).any(|(param, operand)| is_impossible_date(param, operand)) {
            return Err(Fault::Data("a date that does not exist needs a statement of its own".into()));
        }
        let sql = match &self.form {
            Form::InList(list) => {
                // As for a table, a repeated key keeps the prepared statements few.
                params.resize(params.len().next_power_of_two(), params[0].clone());
                list.sql(params.len())
            }
            Form::Copies(copies) => copies.sql(params.len() / self.operands.len()),
        };
        Ok((sql, params.into_iter().zip(operands()).map(|(param, operand)| value(param, operand)).collect()))
    }
}

pub(crate) async fn plan_batches(
    conn: &mut Conn,
    template: &Template,
    single: &Plan<Layout>,
) -> Result<BatchPlans<Layout>, Fault> {
    let Layout::Query(query) = &single.layout else { unreachable!("it is a query's plan") };
    let Some(operands) = query.plain_operands() else {
        return Ok(Err("a TIMESTAMP or a character set in it needs care for each key".into()));
    };
    if ["/*!", "/*M!", "/*+"].iter().any(|opener| template.sql.contains(opener)) {
        return Ok(Err("it has a hint, or a comment that the server runs".into()));
    }
    let own = &*columns_of(conn, &template.sql).await?;
    if own.len() != single.columns.len() {
        return Err(Fault::Stale);
    }
    if let Some(column) = altered_column(own, template, query, is_mysql(conn).await?) {
        return Ok(Err(format!("the server may round or pad `{}` in a batch", column.name_str())));
    }
    let plan_of = |form, columns: &[Column], most_keys| {
        let extras = columns[own.len()..].iter().map(Kind::of).collect();
        let result_types = ResultTypes { extras, ..query.result_types.clone() };
        let layout = Layout::QueryBatch(QueryBatch { form, operands: operands.clone(), result_types });
        BatchPlan { plan: Arc::new(Plan { layout, ..single.clone() }), most_keys }
    };

    let mut plans = Vec::new();
    if let Some((list, columns)) = InList::plan(conn, template, query, &operands, own).await?
        && changed_column(own, &columns).is_none()
    {
        plans.push(plan_of(Form::InList(list), &columns, BATCH_LIMIT));
    }
    match plan_copies(conn, template, query, own).await? {
        Ok((copies, columns)) => {
            let most_keys = copies.most_keys;
            plans.push(plan_of(Form::Copies(copies), &columns, most_keys));
        }
        Err(reason) if plans.is_empty() => return Ok(Err(reason)),
        Err(_) => {}
    }
    Ok(Ok(plans))
}

/// Also gives the statement's columns. The inner error says why there is none.
async fn plan_copies(
    conn: &mut Conn,
    template: &Template,
    query: &Query,
    own: &[Column],
) -> Result<Result<(Copies, Arc<[Column]>), String>, Fault> {
    let copies = match Copies::new(template, query) {
        Ok(copies) => copies,
        Err(reason) => return Ok(Err(reason.into())),
    };
    let columns = columns_of(conn, &copies.sql(2)).await?;
    Ok(match changed_column(own, &columns) {
        Some(column) => Err(format!("a UNION would change the type of `{}`", column.name_str())),
        None => Ok((copies, columns)),
    })
}

/// Tells whose each row of a batch's result is.
pub(crate) struct RowKeys<'a> {
    /// From what the last column holds.
    positions: HashMap<i128, usize>,
    /// The columns that show whether ORDER BY decides between two rows, if the batch's own order could differ.
    order: Option<&'a [usize]>,
    /// What those held in each key's last row.
    last_rows: Vec<Option<Vec<Value>>>,
    has_ties: bool,
}

impl<'a> RowKeys<'a> {
    /// `None` unless the layout is a batch's.
    pub fn of(layout: &'a Layout, params: &[Param]) -> Option<Self> {
        let Layout::QueryBatch(batch) = layout else { return None };
        let keys = params.len() / batch.operands.len();
        let (positions, order) = match &batch.form {
            Form::InList(list) => {
                let numbers = params.iter().map(|param| match *param {
                    Param::Signed(number) => i128::from(number),
                    Param::Unsigned(number) => i128::from(number),
                    _ => unreachable!("an IN list is of integers"),
                });
                (numbers.zip(0..).collect(), Some(&list.order[..]))
            }
            Form::Copies(_) => ((0..).zip(0..keys).collect(), None),
        };
        Some(Self { positions, order, last_rows: vec![None; keys], has_ties: false })
    }

    pub fn position(&mut self, row: &[Value]) -> Result<usize, Fault> {
        let number = match row.last() {
            Some(&Value::Int(number)) => i128::from(number),
            Some(&Value::UInt(number)) => i128::from(number),
            _ => return Err(Fault::Stale),
        };
        let position = *self.positions.get(&number).ok_or(Fault::Stale)?;
        if let Some(order) = self.order {
            let values = order.iter().map(|&column| &row[column]);
            let last = &mut self.last_rows[position];
            self.has_ties |= last.as_ref().is_some_and(|last| last.iter().eq(values.clone()));
            let last = last.get_or_insert_default();
            last.clear();
            last.extend(values.cloned());
        }
        Ok(position)
    }

    pub fn finish(self) -> Result<(), Fault> {
        let reason = "the order of a key's rows is left open; end ORDER BY with a unique number";
        if self.has_ties { Err(Fault::Inexact(reason.into())) } else { Ok(()) }
    }
}
