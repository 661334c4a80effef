//! Whole queries: WITH, set operations, ORDER BY and LIMIT.

use sqlparser::ast::{
    Expr, LimitClause, OrderByExpr, OrderByKind, Query, SetExpr, SetOperator, SetQuantifier, Values,
};

use super::scope::{Env, Field, Frame, Label, Scope};
use super::{Lowering, Result, Rows, unsupported};
use crate::catalog::Comparison;
use crate::facts::{Fact, Origin};

impl Lowering<'_> {
    pub(super) fn query(&mut self, query: &Query, env: &Env) -> Result<Rows> {
        let Query {
            with,
            body,
            order_by,
            limit_clause,
            fetch,
            locks,
            for_clause: None,
            settings: None,
            format_clause: None,
            pipe_operators,
        } = query
        else {
            return Err(unsupported("a clause of this query"));
        };
        if !pipe_operators.is_empty() {
            return Err(unsupported("pipe operators"));
        }
        self.is_unsteady |= locks.iter().any(|lock| lock.nonblock.is_some());
        let env = match with {
            Some(with) => env.push(Frame::With { with, defined: with.cte_tables.len() }),
            None => *env,
        };
        let order = match order_by.as_ref().map(|order| &order.kind) {
            None => &[][..],
            Some(OrderByKind::Expressions(order)) => order,
            Some(OrderByKind::All(_)) => return Err(unsupported("ORDER BY ALL")),
        };
        let mut rows = self.nested(|this| this.body(body, order, &env))?;

        let (limit, offset) = match limit_clause {
            None => (None, None),
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(limit), Some(offset)),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(LimitClause::LimitOffset { .. }) => return Err(unsupported("LIMIT BY")),
        };
        let quantity = fetch.as_ref().and_then(|fetch| fetch.quantity.as_ref());
        self.expressions(limit.into_iter().chain(offset).chain(quantity), &env)?;
        if offset.is_some() {
            rows.idle.clear();
        }
        if limit_clause.is_some() || fetch.is_some() { self.limit(rows) } else { Ok(rows) }
    }

    /// Any row may push another past a limit. So the outputs become new variables, which the contexts inside do not
    /// know.
    fn limit(&mut self, mut rows: Rows) -> Result<Rows> {
        let mut facts = vec![rows.holds];
        for field in &mut rows.fields {
            let source = field.var;
            field.var = self.variable(self.comparison(source), Origin::Output(vec![source]))?;
            facts.push(Fact::Copy { output: field.var, source });
        }
        Ok(Rows { holds: Fact::all(facts), ..rows })
    }

    fn body(&mut self, body: &SetExpr, order: &[OrderByExpr], env: &Env) -> Result<Rows> {
        let rows = match body {
            SetExpr::Select(select) => return self.select(select, order, env),
            SetExpr::Query(query) => self.query(query, env)?,
            SetExpr::SetOperation { .. } => self.set_operation(body, env)?,
            SetExpr::Values(values) => self.values(values, env)?,
            SetExpr::Table(_) => return Err(unsupported("TABLE as a query; write SELECT * FROM")),
            _ => return Err(unsupported("a statement that writes")),
        };
        if !order.is_empty() {
            self.mention(&rows.fields)?;
            // Inside parentheses there may be columns that hide those of an outer query.
            let scope = Scope { ranges: Vec::new(), fields: rows.fields.clone() };
            let barrier = env.push(Frame::Barrier);
            self.ordering(order, &barrier.push(Frame::Columns(&scope)))?;
        }
        Ok(rows)
    }

    /// A row of UNION, INTERSECT or EXCEPT equals a row of some branch, and a branch's row bears only on equal rows.
    fn set_operation(&mut self, body: &SetExpr, env: &Env) -> Result<Rows> {
        let mut operands = Vec::new();
        let mut compares_rows = false;
        let mut rest = body;
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = rest {
            if !matches!(set_quantifier, SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None) {
                return Err(unsupported("a set operation BY NAME"));
            }
            compares_rows |= (*op, *set_quantifier) != (SetOperator::Union, SetQuantifier::All);
            operands.push(&**right);
            rest = left;
        }
        operands.push(rest);

        let mut branches = Vec::new();
        for operand in operands.into_iter().rev() {
            let first = self.occurrences.len();
            let rows = self.nested(|this| this.body(operand, &[], env))?;
            branches.push((rows, first..self.occurrences.len()));
        }
        let mut fields = branches[0].0.fields.clone();
        let is_aligned =
            branches.iter().all(|(rows, _)| rows.fields.len() == fields.len() && rows.is_counted());
        if compares_rows || !is_aligned {
            branches.iter().try_for_each(|(rows, _)| self.mention(&rows.fields))?;
        }
        if !is_aligned {
            return self.seal(fields);
        }
        for (position, field) in fields.iter_mut().enumerate() {
            let sources: Vec<_> = branches.iter().map(|(rows, _)| rows.fields[position].var).collect();
            let comparison = self.comparison(field.var);
            let is_uniform = sources.iter().all(|&source| self.comparison(source) == comparison);
            field.is_nullable = branches.iter().any(|(rows, _)| rows.fields[position].is_nullable);
            field.var = self.variable(
                if is_uniform { comparison } else { &Comparison::Other },
                Origin::Output(sources),
            )?;
        }
        let mut alternatives = Vec::new();
        for (rows, occurrences) in branches {
            let comparable = fields
                .iter()
                .zip(&rows.fields)
                .filter(|(own, _)| *self.comparison(own.var) != Comparison::Other);
            let copies =
                Fact::all(comparable.map(|(own, source)| Fact::Copy { output: own.var, source: source.var }));
            self.assume(occurrences, &copies);
            alternatives.push(Fact::all([copies, rows.holds]));
        }
        Ok(Rows { fields, holds: Fact::any(alternatives), idle: Vec::new() })
    }

    fn values(&mut self, values: &Values, env: &Env) -> Result<Rows> {
        let cells = values.rows.iter().flat_map(|row| &row.content);
        self.expressions(cells.collect::<Vec<&Expr>>(), env)?;
        let width = values.rows.first().map_or(0, |row| row.content.len());
        self.seal(vec![Field::new(Label::Unnamed, 0); width])
    }

    /// Rows with these labels, of which nothing else is known. The caller has mentioned what they come from.
    pub(super) fn seal(&mut self, fields: Vec<Field>) -> Result<Rows> {
        let sealed = fields.into_iter().map(|field| Ok(Field::new(field.label, self.opaque(Vec::new())?)));
        Ok(Rows { fields: sealed.collect::<Result<_>>()?, holds: Fact::True, idle: Vec::new() })
    }
}

impl Rows {
    /// Whether each field is one column, so that positions mean something.
    pub(super) fn is_counted(&self) -> bool {
        self.fields.iter().all(|field| field.label != Label::Several)
    }
}
