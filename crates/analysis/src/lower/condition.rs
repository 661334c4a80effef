//! The conditions of WHERE and ON, where NULL counts as false.

use std::ops::Range;

use sqlparser::ast::{BinaryOperator, Expr, InTarget, Query, Value};

use super::equality::Term;
use super::expression::bare;
use super::scope::Env;
use super::{Lowering, Result, Rows};
use crate::facts::Fact;
use crate::parse::UNKNOWN_OPERATOR;

impl Lowering<'_> {
    /// What holds if the condition is true.
    pub(super) fn condition(&mut self, condition: &Expr, env: &Env) -> Result<Fact> {
        self.nested(|this| match bare(condition) {
            Expr::BinaryOp { op: BinaryOperator::And, .. } => {
                let mut parts = Vec::new();
                for operand in operands(condition, &BinaryOperator::And) {
                    let first = this.occurrences.len();
                    parts.push((this.condition(operand, env)?, first..this.occurrences.len()));
                }
                Ok(this.conjunction(parts))
            }
            Expr::BinaryOp { op: BinaryOperator::Or, .. } => {
                let operands = operands(condition, &BinaryOperator::Or);
                if operands.iter().any(|operand| is_unknown_operator(operand)) {
                    return this.expressions(operands, env).map(|()| Fact::True);
                }
                let alternatives = operands.into_iter().map(|operand| this.condition(operand, env));
                Ok(Fact::any(alternatives.collect::<Result<_>>()?))
            }
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => this.among(left, [&**right], env),
            Expr::In { expr, target: InTarget::List(list), negated: false, .. } => {
                this.among(expr, list, env)
            }
            Expr::In { expr, target: InTarget::Subquery(query), negated: false, .. } => {
                this.semi_join(expr, query, env)
            }
            Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => match bare(right) {
                Expr::Array(array) => this.among(left, &array.elem, env),
                Expr::Subquery(query) => this.semi_join(left, query, env),
                _ => this.expression(condition, env).map(|_| Fact::True),
            },
            Expr::Exists { subquery, negated: false } => Ok(this.query(subquery, env)?.holds),
            Expr::IsTrue(inner) => this.condition(inner, env),
            other => this.expression(other, env).map(|_| Fact::True),
        })
    }

    /// Joins parts that must all hold. The occurrences in each may assume the others.
    pub(super) fn conjunction(&mut self, mut parts: Vec<(Fact, Range<usize>)>) -> Fact {
        parts.retain(|(fact, occurrences)| !fact.is_trivial() || !occurrences.is_empty());
        for (position, (_, occurrences)) in parts.iter().enumerate().filter(|(_, part)| !part.1.is_empty()) {
            let others = parts.iter().enumerate().filter(|&(other, _)| other != position);
            self.assume(occurrences.clone(), &Fact::all(others.map(|(_, (fact, _))| fact.clone())));
        }
        Fact::all(parts.into_iter().map(|(fact, _)| fact))
    }

    /// `left` equals one of `candidates`. Each may be a row.
    fn among<'e>(
        &mut self,
        left: &Expr,
        candidates: impl IntoIterator<Item = &'e Expr>,
        env: &Env,
    ) -> Result<Fact> {
        let (left, left_holds) = self.row(left, env)?;
        let mut alternatives = Vec::new();
        for candidate in candidates {
            let (right, right_holds) = self.row(candidate, env)?;
            alternatives.push(Fact::all([self.equal_rows(&left, &right), right_holds]));
        }
        Ok(Fact::all([left_holds, Fact::any(alternatives)]))
    }

    /// The terms of an operand of `=`, and what holds if they are not NULL.
    fn row(&mut self, expr: &Expr, env: &Env) -> Result<(Vec<Term>, Fact)> {
        let Expr::Subquery(query) = bare(expr) else { return Ok((self.terms_of(expr, env)?, Fact::True)) };
        let rows = self.query(query, env)?;
        Ok((self.terms_of_rows(&rows)?, rows.holds))
    }

    fn terms_of(&mut self, expr: &Expr, env: &Env) -> Result<Vec<Term>> {
        match bare(expr) {
            Expr::Tuple(items) => items.iter().map(|item| self.expression(item, env)).collect(),
            other => Ok(vec![self.expression(other, env)?]),
        }
    }

    fn terms_of_rows(&mut self, rows: &Rows) -> Result<Vec<Term>> {
        self.mention(&rows.fields)?;
        let fields = rows.fields.iter().filter(|_| rows.is_counted());
        Ok(fields.map(|field| Term::Column(field.clone())).collect())
    }

    fn equal_rows(&self, left: &[Term], right: &[Term]) -> Fact {
        if left.len() != right.len() {
            return Fact::True;
        }
        Fact::all(left.iter().zip(right).map(|(left, right)| self.equal(left, right)))
    }

    /// `left IN (query)` as a condition. Only the subquery's rows that equal `left` matter.
    fn semi_join(&mut self, left: &Expr, query: &Query, env: &Env) -> Result<Fact> {
        let left = self.terms_of(left, env)?;
        let first = self.occurrences.len();
        let rows = self.query(query, env)?;
        let right = self.terms_of_rows(&rows)?;
        let equal = self.equal_rows(&left, &right);
        self.assume_since(first, &equal);
        Ok(Fact::all([equal, rows.holds]))
    }

    /// `left IN (query)` where NULL and false may differ, as under NOT. If either side can be NULL, a row that is not
    /// equal matters too.
    pub(super) fn membership(&mut self, left: &Expr, query: &Query, env: &Env) -> Result<()> {
        let left = self.terms_of(left, env)?;
        let first = self.occurrences.len();
        let rows = self.query(query, env)?;
        let right = self.terms_of_rows(&rows)?;
        // An outer query's grouping may have made any of its columns NULL.
        let own = self.blocks.last().map_or(0..0, |block| block.from.clone());
        let is_own = |term: &Term| matches!(term, Term::Column(field) if own.contains(&field.var));
        let is_set = |term: &Term| matches!(term, Term::Column(field) if !field.is_nullable);
        let is_known = |term: &Term| matches!(term, Term::Parameter(_)) || is_own(term) && is_set(term);
        if left.iter().all(is_known) && right.iter().all(is_set) {
            let occurrences = first..self.occurrences.len();
            let equal = self.equal_rows(&left, &right);
            match self.blocks.last_mut().filter(|block| !block.is_filtering) {
                Some(block) => block.unless_total.push((occurrences, equal)),
                None => self.assume(occurrences, &equal),
            }
        }
        Ok(())
    }
}

/// The operands of a chain of one operator, in order. A chain may be too long for recursion.
fn operands<'e>(chain: &'e Expr, operator: &BinaryOperator) -> Vec<&'e Expr> {
    let mut operands = Vec::new();
    let mut pending = vec![chain];
    while let Some(expr) = pending.pop() {
        match bare(expr) {
            Expr::BinaryOp { left, op, right } if op == operator => pending.extend([&**right, &**left]),
            other => operands.push(other),
        }
    }
    operands
}

fn is_unknown_operator(expr: &Expr) -> bool {
    matches!(expr, Expr::Value(value) if matches!(&value.value, Value::Placeholder(text) if text == UNKNOWN_OPERATOR))
}
