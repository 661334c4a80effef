//! Calls of functions, aggregates and window functions.

use sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, ObjectName, Value,
    WindowFrameBound, WindowSpec, WindowType,
};

use super::equality::Term;
use super::expression::bare;
use super::scope::Env;
use super::{Lowering, Result, Stop, unsupported};
use crate::builtins;
use crate::catalog::{Comparison, Function, FunctionBody, FunctionKind, Need};
use crate::facts::Var;
use crate::rules::Encoding;
use crate::statement::{Binding, Dialect, Parameter};

/// The first argument of these is a keyword of MySQL's.
const TAKE_A_UNIT: &[&str] = &["get_format", "timestampadd", "timestampdiff"];

pub(super) struct Callee {
    kind: FunctionKind,
    /// Its name in lower case, if it is the database's own.
    builtin: Option<String>,
}

impl Lowering<'_> {
    /// Looks a function up, and notes what it depends on.
    pub(super) fn function(&mut self, written: &ObjectName, arguments: usize, env: &Env) -> Result<Callee> {
        let mut name = self.catalog_name(written, env)?;
        let lowered = name.name.to_ascii_lowercase();
        let is_bare = matches!(self.parts(written)?.as_slice(), [only] if only.quote_style.is_none());
        // It may be a native function. MySQL prints a stored one in a view with quotes.
        name.schema.take_if(|_| is_bare);
        let known = match self.dialect() {
            _ if !is_bare => None,
            Dialect::MySql => builtins::mysql(&lowered, arguments),
            Dialect::Postgres => builtins::postgres_grammar(&lowered),
        };
        let Function { kind, mut body } = known
            .or_else(|| self.catalog.functions.get(&name).copied())
            .ok_or_else(|| Stop::Needs(Need::Function(name.clone())))?;
        if body == FunctionBody::BuiltIn && self.dialect() == Dialect::Postgres {
            body = builtins::postgres_body(&lowered, arguments);
        }
        self.is_unsteady |= body >= FunctionBody::Unsteady;
        if body == FunctionBody::MayReadTables {
            self.opaque_functions.push(name);
        }
        Ok(Callee { kind, builtin: (body == FunctionBody::BuiltIn).then_some(lowered) })
    }

    pub(super) fn call(&mut self, call: &ast::Function, env: &Env) -> Result<Term> {
        if call.parameters != FunctionArguments::None {
            return Err(unsupported("a function with two lists of arguments"));
        }
        let first_use = self.uses.len();
        let mut args = listed(call);
        let callee = self.function(&call.name, args.len(), env)?;
        let builtin = callee.builtin.as_deref().unwrap_or_default();
        if self.dialect() == Dialect::MySql && TAKE_A_UNIT.contains(&builtin) {
            args = args.get(1..).unwrap_or_default();
        }
        let terms = self.arguments(args, env)?;
        match &call.args {
            FunctionArguments::None => {}
            FunctionArguments::Subquery(query) => {
                let rows = self.query(query, env)?;
                self.mention(&rows.fields)?;
            }
            FunctionArguments::List(list) => {
                list.clauses.iter().try_for_each(|clause| self.clause(clause, env))?
            }
        }
        self.ordering(&call.within_group, env)?;
        self.expressions(call.filter.as_deref(), env)?;
        match (&call.over, callee.kind) {
            (Some(WindowType::WindowSpec(window)), _) => self.window(window, env)?,
            (Some(WindowType::NamedWindow(_)), _) | (None, FunctionKind::Scalar) => {}
            (None, FunctionKind::Aggregate) => self.aggregate(first_use)?,
            (None, FunctionKind::Set) => {
                self.blocks.iter_mut().rev().take(1).for_each(|b| b.has_set_function = true)
            }
        }
        Ok(self.result(builtin, &terms, args))
    }

    pub(super) fn arguments(&mut self, args: &[FunctionArg], env: &Env) -> Result<Vec<Term>> {
        let mut terms = Vec::new();
        for arg in args {
            let value = match arg {
                FunctionArg::Unnamed(value) => value,
                FunctionArg::Named { arg, operator: ast::FunctionArgOperator::RightArrow, .. }
                | FunctionArg::ExprNamed { arg, operator: ast::FunctionArgOperator::RightArrow, .. }
                | FunctionArg::Named { arg, operator: ast::FunctionArgOperator::Assignment, .. } => arg,
                _ => return Err(unsupported("this way to name an argument")),
            };
            terms.push(match value {
                FunctionArgExpr::Expr(expr) => self.expression(expr, env)?,
                FunctionArgExpr::QualifiedWildcard(name) => {
                    self.whole_row(name, env).map(|()| Term::Unknown)?
                }
                FunctionArgExpr::Wildcard => Term::Unknown,
                FunctionArgExpr::WildcardWithOptions(_) => return Err(unsupported("options after `*`")),
            });
        }
        Ok(terms)
    }

    fn clause(&mut self, clause: &FunctionArgumentClause, env: &Env) -> Result<()> {
        use FunctionArgumentClause::*;
        match clause {
            OrderBy(order) => self.ordering(order, env),
            Limit(count) => self.expressions([count], env),
            IgnoreOrRespectNulls(_) | Separator(_) | JsonNullClause(_) | JsonReturningClause(_) => Ok(()),
            _ => Err(unsupported("a clause among these arguments")),
        }
    }

    /// An aggregate over an outer query's columns alone belongs to that query.
    fn aggregate(&mut self, first_use: usize) -> Result<()> {
        self.compare(self.uses.len() - first_use)?;
        let Some(own) = self.blocks.last().map(|block| block.from.clone()) else { return Ok(()) };
        let uses = &self.uses[first_use..];
        let is_outer = uses.iter().any(|&var| var < own.start) && !uses.iter().any(|var| own.contains(var));
        let owners = if is_outer { self.blocks.len() } else { 1 };
        self.blocks.iter_mut().rev().take(owners).for_each(|block| block.is_aggregated = true);
        Ok(())
    }

    pub(super) fn window(&mut self, window: &WindowSpec, env: &Env) -> Result<()> {
        let mut partition = Vec::new();
        for expr in &window.partition_by {
            partition.extend(self.expression(expr, env)?.into_field().map(|field| field.var));
        }
        // One that extends a named window has that window's partitions.
        if let (None, Some(block)) = (&window.window_name, self.blocks.last_mut()) {
            block.partitions.push(partition);
        }
        self.ordering(&window.order_by, env)?;
        let bounds =
            window.window_frame.iter().flat_map(|frame| [Some(&frame.start_bound), frame.end_bound.as_ref()]);
        let offsets = bounds.flatten().filter_map(|bound| match bound {
            WindowFrameBound::CurrentRow => None,
            WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset) => offset.as_deref(),
        });
        self.expressions(offsets, env)
    }

    /// The few calls that an equality can see through.
    fn result(&self, builtin: &str, terms: &[Term], args: &[FunctionArg]) -> Term {
        let is_mysql = self.dialect() == Dialect::MySql;
        let literal = |position: usize| match args.get(position).and_then(unnamed).map(bare) {
            Some(Expr::Value(value)) => Some(&value.value),
            _ => None,
        };
        let is_text =
            |position, wanted| matches!(literal(position), Some(Value::SingleQuotedString(s)) if s == wanted);
        match (builtin, terms) {
            ("lower" | "upper" | "lcase" | "ucase", [term]) => match term {
                Term::Column(field) if matches!(self.comparison(field.var), Comparison::Text { .. }) => {
                    Term::CasedColumn(field.var)
                }
                Term::Parameter(parameter) => Term::CasedParameter(*parameter),
                _ => Term::Unknown,
            },
            ("replace", [Term::Parameter(parameter), _, _]) if is_text(1, "-") && is_text(2, "") => {
                Term::Undashed(*parameter)
            }
            ("unhex", [Term::Parameter(parameter)]) if is_mysql => Term::Decoded(*parameter, Encoding::Hex),
            ("unhex", [Term::Undashed(parameter)]) if is_mysql => {
                Term::Decoded(*parameter, undashed(parameter))
            }
            ("uuid_to_bin", [Term::Parameter(parameter), swap @ ..]) if is_mysql => {
                match (swap, literal(1)) {
                    ([], _) | ([_], Some(Value::Boolean(false))) => Term::Decoded(*parameter, Encoding::Uuid),
                    ([_], Some(Value::Boolean(true))) => Term::Decoded(*parameter, Encoding::SwappedUuid),
                    ([_], Some(Value::Number(n, _))) if n == "0" => Term::Decoded(*parameter, Encoding::Uuid),
                    ([_], Some(Value::Number(n, _))) if n == "1" => {
                        Term::Decoded(*parameter, Encoding::SwappedUuid)
                    }
                    _ => Term::Unknown,
                }
            }
            _ => Term::Unknown,
        }
    }

    /// The column of this block whose MIN or MAX `expr` is. `expr` has been lowered.
    pub(super) fn extreme_of(&mut self, expr: &Expr, env: &Env) -> Result<Option<Var>> {
        let Expr::Function(call @ ast::Function { over: None, .. }) = bare(expr) else { return Ok(None) };
        let [arg] = listed(call) else { return Ok(None) };
        let Some(column @ (Expr::Identifier(_) | Expr::CompoundIdentifier(_))) = unnamed(arg) else {
            return Ok(None);
        };
        if !matches!(self.function(&call.name, 1, env)?.builtin.as_deref(), Some("min" | "max")) {
            return Ok(None);
        }
        let var = self.expression(column, env)?.into_field().map(|field| field.var);
        // The MIN of another type, such as an ENUM, may be of a different type.
        let var =
            var.filter(|&var| matches!(self.comparison(var), Comparison::Integer | Comparison::Exact(_)));
        Ok(var.filter(|var| self.block().from.contains(var)))
    }
}

/// Only a key that is known to be a UUID has 16 bytes.
fn undashed(parameter: &Parameter) -> Encoding {
    if parameter.binding == Binding::Uuid { Encoding::Uuid } else { Encoding::Hex }
}

fn listed(call: &ast::Function) -> &[FunctionArg] {
    match &call.args {
        FunctionArguments::List(list) => &list.args,
        _ => &[],
    }
}

fn unnamed(arg: &FunctionArg) -> Option<&Expr> {
    match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    }
}
