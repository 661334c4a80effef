//! Any expression: the columns that it mentions, its subqueries, and whether it is a plain column or parameter.

use std::slice;

use sqlparser::ast::{
    AccessExpr, BinaryOperator, DataType, Expr, Ident, InTarget, ObjectName, Subscript, Value,
};

use super::equality::Term;
use super::scope::Env;
use super::{Lowering, Result, Stop, unsupported};
use crate::builtins;
use crate::catalog::Comparison;
use crate::facts::Origin;
use crate::parse::UNKNOWN_OPERATOR;
use crate::refusal::Refusal;
use crate::statement::{Binding, Dialect};

/// An expression without its parentheses.
pub(super) fn bare(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

impl Lowering<'_> {
    pub(super) fn expressions<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e Expr>,
        env: &Env,
    ) -> Result<()> {
        exprs.into_iter().try_for_each(|expr| self.expression(expr, env).map(drop))
    }

    pub(super) fn expression(&mut self, expr: &Expr, env: &Env) -> Result<Term> {
        self.nested(|this| match bare(expr) {
            Expr::Identifier(name) => this.column(slice::from_ref(name), env).map(Term::from),
            Expr::CompoundIdentifier(parts) => this.column(parts, env).map(Term::from),
            Expr::Value(value) => this.value(&value.value, env),
            Expr::Cast { expr, data_type, .. } => {
                let term = this.expression(expr, env)?;
                Ok(if this.keeps_equality(&term, data_type) { term } else { Term::Unknown })
            }
            Expr::Function(call) => this.call(call, env),
            other => this.operation(other, env).map(|()| Term::Unknown),
        })
    }

    fn operation(&mut self, expr: &Expr, env: &Env) -> Result<()> {
        let operands: Vec<&Expr> = match expr {
            _ if self.may_be_column(expr) => {
                return Err(unsupported(
                    "whether a word before a value is a type or a column; quote the column",
                ));
            }
            Expr::Prefixed { prefix, .. } => return self.possible_column(prefix.clone(), env),
            Expr::BinaryOp { .. } => chain(expr)?,
            Expr::IsFalse(expr)
            | Expr::IsNotFalse(expr)
            | Expr::IsTrue(expr)
            | Expr::IsNotTrue(expr)
            | Expr::IsNull(expr)
            | Expr::IsNotNull(expr)
            | Expr::IsUnknown(expr)
            | Expr::IsNotUnknown(expr)
            | Expr::IsJson { expr, .. }
            | Expr::IsNormalized { expr, .. }
            | Expr::UnaryOp { expr, .. }
            | Expr::Extract { expr, .. }
            | Expr::Ceil { expr, .. }
            | Expr::Floor { expr, .. }
            | Expr::Collate { expr, .. } => vec![expr],
            Expr::IsDistinctFrom(left, right)
            | Expr::IsNotDistinctFrom(left, right)
            | Expr::RLike { expr: left, pattern: right, .. }
            | Expr::AnyOp { left, right, .. }
            | Expr::AllOp { left, right, .. }
            | Expr::AtTimeZone { timestamp: left, time_zone: right }
            | Expr::Position { expr: left, r#in: right } => vec![left, right],
            Expr::Between { expr, low, high, .. } => vec![expr, low, high],
            Expr::Like { expr, pattern, escape_char, .. }
            | Expr::ILike { expr, pattern, escape_char, .. }
            | Expr::SimilarTo { expr, pattern, escape_char, .. } => {
                with_optional([expr, pattern], [escape_char])
            }
            Expr::Substring { expr, substring_from, substring_for, .. } => {
                with_optional([expr], [substring_from, substring_for])
            }
            Expr::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                with_optional([expr, overlay_what, overlay_from], [overlay_for])
            }
            Expr::Trim { expr, trim_what, trim_characters, .. } => with_optional([expr], [trim_what])
                .into_iter()
                .chain(trim_characters.iter().flatten())
                .collect(),
            Expr::Convert { expr, styles, .. } => styles.iter().chain([&**expr]).collect(),
            Expr::Case { operand, conditions, else_result, .. } => {
                let arms = conditions.iter().flat_map(|arm| [&arm.condition, &arm.result]);
                with_optional([], [operand, else_result]).into_iter().chain(arms).collect()
            }
            Expr::In { expr, target: InTarget::List(list), .. } => list.iter().chain([&**expr]).collect(),
            Expr::Tuple(items) => items.iter().collect(),
            Expr::Array(array) => array.elem.iter().collect(),
            Expr::Interval(interval) => vec![&interval.value],
            Expr::MemberOf(member) => vec![&member.value, &member.array],
            Expr::TypedString(typed) => return self.value(&typed.value.value, env).map(drop),
            Expr::In { expr, target: InTarget::Subquery(query), .. } => {
                return self.membership(expr, query, env);
            }
            Expr::Exists { subquery, .. } => return self.query(subquery, env).map(drop),
            Expr::Subquery(query) => {
                let rows = self.query(query, env)?;
                return self.mention(&rows.fields);
            }
            Expr::QualifiedWildcard(name, _) => return self.whole_row(name, env),
            Expr::CompoundFieldAccess { root, access_chain } => return self.access(root, access_chain, env),
            Expr::MatchAgainst { columns, .. } => return self.full_text(columns, env),
            _ => return Err(unsupported("an expression of this kind")),
        };
        self.expressions(operands, env)
    }

    fn value(&mut self, value: &Value, env: &Env) -> Result<Term> {
        match value {
            Value::Placeholder(marker) if marker != UNKNOWN_OPERATOR => {
                let number = marker.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok());
                let parameter =
                    number.and_then(|number| self.statement.parameters.get(number.wrapping_sub(1)));
                let parameter =
                    parameter.filter(|known| known.placeholder < self.statement.placeholders.len());
                return parameter
                    .map(|parameter| Term::Parameter(*parameter))
                    .ok_or_else(|| unsupported(format!("what fills the parameter `{marker}`")));
            }
            // Under ANSI_QUOTES it is a column's name.
            Value::DoubleQuotedString(text) => self.possible_column(Ident::with_quote('"', text), env)?,
            Value::SingleQuotedString(text) if self.dialect() == Dialect::Postgres => {
                self.is_unsteady |= builtins::is_relative_time(text);
            }
            _ => {}
        }
        Ok(Term::Unknown)
    }

    /// Mentions the column of this name, if there is one.
    fn possible_column(&mut self, name: Ident, env: &Env) -> Result<()> {
        match self.column(&[name], env) {
            Ok(_) | Err(Stop::Refused(Refusal::UnknownColumn(_))) => Ok(()),
            Err(stop) => Err(stop),
        }
    }

    /// The parser takes a column that is named like a type for a literal's type, as in `SELECT date "Day"`.
    fn may_be_column(&self, expr: &Expr) -> bool {
        let is_mysql = self.dialect() == Dialect::MySql;
        let is_string = |value: &Value| {
            matches!(
                value,
                Value::SingleQuotedString(_) | Value::EscapedStringLiteral(_) | Value::DollarQuotedString(_)
            )
        };
        match expr {
            Expr::TypedString(typed) if is_mysql => {
                !matches!(typed.data_type, DataType::Date | DataType::Time(..) | DataType::Timestamp(..))
            }
            Expr::TypedString(typed) => !is_string(&typed.value.value),
            Expr::Interval(interval) if !is_mysql => {
                let mut literal = &*interval.value;
                while let Expr::Cast { expr, .. } = literal {
                    literal = expr;
                }
                !matches!(literal, Expr::Value(value) if is_string(&value.value))
            }
            _ => false,
        }
    }

    /// Whether values that are equal after a cast were so before, and are spelled as before.
    fn keeps_equality(&self, term: &Term, target: &DataType) -> bool {
        use DataType::*;
        let to_text = matches!(target, Text | Varchar(None) | CharacterVarying(None));
        let to_integer =
            matches!(target, SmallInt(_) | Int(_) | Integer(_) | BigInt(_) | Int2(_) | Int4(_) | Int8(_));
        // MySQL's casts clamp numbers and change collations.
        self.dialect() == Dialect::Postgres
            && match term {
                Term::Column(field) => match self.comparison(field.var) {
                    Comparison::Text { .. } => to_text,
                    Comparison::Integer => to_integer,
                    _ => false,
                },
                Term::Parameter(parameter) => match parameter.binding {
                    Binding::Text => to_text,
                    Binding::Integer => to_integer,
                    Binding::Uuid => to_text || *target == Uuid,
                    _ => false,
                },
                Term::CasedColumn(_) | Term::CasedParameter(_) => to_text,
                _ => false,
            }
    }

    pub(super) fn whole_row(&mut self, name: &ObjectName, env: &Env) -> Result<()> {
        let ranges = self.ranges(&self.parts(name)?, env)?;
        self.mention(&ranges.first().ok_or_else(|| Refusal::UnknownColumn(format!("{name}.*")))?.fields)
    }

    /// Subscripts and fields, as in `t.tags[1]` and `(t.address).city`.
    fn access(&mut self, root: &Expr, chain: &[AccessExpr], env: &Env) -> Result<()> {
        let name = |access: &AccessExpr| match access {
            AccessExpr::Dot(Expr::Identifier(name)) => Some(name.clone()),
            _ => None,
        };
        match root {
            Expr::Identifier(first) => {
                let parts: Vec<_> = [first.clone()].into_iter().chain(chain.iter().map_while(name)).collect();
                self.column(&parts, env)?;
            }
            _ => drop(self.expression(root, env)?),
        }
        chain.iter().try_for_each(|access| match access {
            AccessExpr::Dot(Expr::Identifier(_)) => Ok(()),
            AccessExpr::Dot(_) => Err(unsupported("a call after a period")),
            AccessExpr::Subscript(Subscript::Index { index }) => self.expressions([index], env),
            AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride }) => {
                self.expressions([lower_bound, upper_bound, stride].into_iter().flatten(), env)
            }
        })
    }

    /// A row's relevance depends on the words of all rows, so MATCH reads its table once more, whole.
    fn full_text(&mut self, columns: &[ObjectName], env: &Env) -> Result<()> {
        for name in columns {
            let origin = self.column(&self.parts(name)?, env)?.map(|field| &self.variables[field.var].origin);
            let Some(&Origin::Column { occurrence, column }) = origin else {
                return Err(unsupported("MATCH on a column of a view or a derived table"));
            };
            let rows = self.table(self.occurrences[occurrence].table)?;
            self.uses.push(rows.fields[column].var);
        }
        Ok(())
    }
}

fn with_optional<'e, const N: usize, const M: usize>(
    required: [&'e Expr; N],
    optional: [&'e Option<Box<Expr>>; M],
) -> Vec<&'e Expr> {
    required.into_iter().chain(optional.into_iter().filter_map(Option::as_deref)).collect()
}

/// The operands of a chain of binary operators, which may be too long for recursion.
fn chain(mut expr: &Expr) -> Result<Vec<&Expr>> {
    let mut operands = Vec::new();
    while let Expr::BinaryOp { left, op, right } = expr {
        let is_known = match op {
            BinaryOperator::Assignment => false,
            BinaryOperator::Custom(symbol) => builtins::is_postgres_operator(symbol),
            BinaryOperator::PGCustomBinaryOperator(parts) => parts.first().is_some_and(|s| s == "pg_catalog"),
            _ => true,
        };
        if !is_known {
            return Err(unsupported(format!("the operator `{op}`")));
        }
        operands.push(&**right);
        expr = left;
    }
    operands.push(expr);
    operands.reverse();
    Ok(operands)
}
