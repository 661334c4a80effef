//! One SELECT, with its grouping, windows and DISTINCT.

use std::collections::HashSet;
use std::ops::Range;

use sqlparser::ast::{
    Distinct, Expr, GroupByExpr, NamedWindowExpr, OrderByExpr, Select, SelectFlavor, SelectItem,
    SelectItemQualifiedWildcardKind, Value, WildcardAdditionalOptions,
};

use super::expression::bare;
use super::join::OptionalSide;
use super::scope::{Env, Field, Frame, Label, Output, Scope};
use super::{Block, Lowering, Result, Rows, Stop, unsupported};
use crate::catalog::Comparison;
use crate::facts::{Fact, Origin, Var};
use crate::refusal::Refusal;
use crate::statement::Dialect;

/// How a SELECT's rows come from those of its FROM clause.
enum Grouping {
    None,
    /// Each comes from at least one, and all of those agree on these columns.
    By(HashSet<Var>),
    /// One may come from none, as a count's or a ROLLUP's total does.
    Total,
}

impl Lowering<'_> {
    pub(super) fn select(&mut self, select: &Select, order: &[OrderByExpr], env: &Env) -> Result<Rows> {
        check_clauses(select)?;
        let first = self.occurrences.len();
        let first_use = self.uses.len();
        let first_var = self.variables.len();
        self.blocks.push(Block { from: first_var..usize::MAX, is_filtering: true, ..Block::default() });

        let from = self.from(&select.from, env)?;
        let from_vars = first_var..self.variables.len();
        let env = env.push(Frame::Columns(&from.scope));
        let after_from = self.occurrences.len();
        self.block().from = from_vars.clone();
        let filter = match &select.selection {
            Some(condition) => self.condition(condition, &env)?,
            None => Fact::True,
        };
        self.assume(first..after_from, &filter);
        self.assume_since(after_from, &from.holds);
        self.block().is_filtering = false;
        let mut idle = self.idle_sides(&from.optional, first_use)?;

        let after_where = self.occurrences.len();
        let mut extreme = None;
        let outputs = self.outputs(&select.projection, &from.scope, &env, &mut extreme)?;
        let grouping = self.later_clauses(select, order, &outputs, &env)?;
        let block = self.blocks.pop().expect("it was pushed above");
        let has_rollup = matches!(grouping, Grouping::Total);
        let grouping = match grouping {
            Grouping::None if block.is_aggregated || select.having.is_some() => Grouping::Total,
            grouping => grouping,
        };

        if !matches!(grouping, Grouping::Total) {
            block.unless_total.iter().for_each(|(occurrences, fact)| self.assume(occurrences.clone(), fact));
        }

        let filtered = Fact::all([from.holds, filter]);
        let mut holds = vec![match grouping {
            Grouping::Total => Fact::if_present(from_vars.clone(), filtered),
            _ => filtered,
        }];
        self.assume_since(after_where, &holds[0]);
        // One row has the least or greatest value. Another such output may be of another row.
        holds.extend(extreme.filter(|_| !has_rollup));

        let mut fields = Vec::new();
        let mut passed = Vec::new();
        for Output { mut field, source } in outputs {
            if let Some(source) = source.filter(|source| self.is_kept(source.var, &grouping)) {
                let copy = Fact::Copy { output: field.var, source: source.var };
                if block.partitions.iter().all(|partition| partition.contains(&source.var)) {
                    passed.push(copy.clone());
                }
                holds.push(copy);
                field.is_nullable = source.is_nullable || !from_vars.contains(&source.var);
            }
            fields.push(field);
        }
        self.assume_since(first, &Fact::all(passed));
        if block.has_set_function || select.distinct == Some(Distinct::Distinct) {
            self.mention(&fields)?;
        }
        idle.push(after_where..self.occurrences.len());
        if block.has_set_function || select.having.is_some() {
            idle.clear();
        }
        Ok(Rows { fields, holds: Fact::all(holds), idle })
    }

    pub(super) fn block(&mut self) -> &mut Block {
        self.blocks.last_mut().expect("a SELECT is being lowered")
    }

    /// Whether a column has one value in each group.
    fn is_kept(&self, var: Var, grouping: &Grouping) -> bool {
        let grouped = match grouping {
            Grouping::None => return true,
            Grouping::Total => return false,
            Grouping::By(grouped) => grouped,
        };
        let Origin::Column { occurrence, .. } = self.variables[var].origin else {
            return grouped.contains(&var);
        };
        let occurrence = &self.occurrences[occurrence];
        let key = &occurrence.table.primary_key;
        grouped.contains(&var)
            || !key.is_empty() && key.iter().all(|&column| grouped.contains(&occurrence.var(column)))
    }

    /// `extreme` receives what holds of the first MIN or MAX of a column.
    fn outputs(
        &mut self,
        items: &[SelectItem],
        scope: &Scope,
        env: &Env,
        extreme: &mut Option<Fact>,
    ) -> Result<Vec<Output>> {
        let mut outputs = Vec::new();
        for item in items {
            let (expr, label) = match item {
                SelectItem::UnnamedExpr(expr) => (expr, self.implicit_label(expr)),
                SelectItem::ExprWithAlias { expr, alias } => (expr, self.label(alias)),
                SelectItem::Wildcard(options) => {
                    self.expand(&scope.fields, options, &mut outputs)?;
                    continue;
                }
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                    let ranges = self.ranges(&self.parts(name)?, env)?;
                    let range = ranges.first().ok_or_else(|| Refusal::UnknownColumn(format!("{name}.*")))?;
                    self.expand(&range.fields, options, &mut outputs)?;
                    continue;
                }
                _ => return Err(unsupported("an item of this select list")),
            };
            let first_use = self.uses.len();
            let env = self.with_aliases(env, &outputs);
            let source = self.expression(expr, &env)?.into_field();
            let extreme_of = if extreme.is_none() { self.extreme_of(expr, &env)? } else { None };
            let like = extreme_of.or(source.as_ref().map(|source| source.var));
            let comparison = like.map_or(&Comparison::Other, |var| self.comparison(var));
            let sources = self.uses.split_off(first_use);
            let output = self.variable(comparison, Origin::Output(sources))?;
            if let Some(source) = extreme_of {
                *extreme = Some(Fact::Copy { output, source });
            }
            outputs.push(Output { field: Field::new(label, output), source });
        }
        Ok(outputs)
    }

    fn expand(
        &mut self,
        fields: &[Field],
        options: &WildcardAdditionalOptions,
        outputs: &mut Vec<Output>,
    ) -> Result<()> {
        if *options != WildcardAdditionalOptions::default() {
            return Err(unsupported("options after `*`"));
        }
        for source in fields.iter().filter(|field| !field.is_invisible) {
            let var = self.variable(self.comparison(source.var), Origin::Output(vec![source.var]))?;
            outputs
                .push(Output { field: Field::new(source.label.clone(), var), source: Some(source.clone()) });
        }
        Ok(())
    }

    fn implicit_label(&self, expr: &Expr) -> Label {
        match bare(expr) {
            Expr::Identifier(name) => self.label(name),
            Expr::CompoundIdentifier(parts) => parts.last().map_or(Label::Unnamed, |name| self.label(name)),
            // It is `t.*` in parentheses, which PostgreSQL expands.
            Expr::QualifiedWildcard(..) => Label::Several,
            _ => Label::Unnamed,
        }
    }

    fn with_aliases<'a>(&self, env: &'a Env<'a>, outputs: &'a [Output]) -> Env<'a> {
        if self.dialect() == Dialect::MySql { env.push(Frame::Aliases(outputs)) } else { *env }
    }

    /// The clauses that may refer to outputs.
    fn later_clauses(
        &mut self,
        select: &Select,
        order: &[OrderByExpr],
        outputs: &[Output],
        env: &Env,
    ) -> Result<Grouping> {
        let GroupByExpr::Expressions(grouped, modifiers) = &select.group_by else {
            return Err(unsupported("GROUP BY ALL"));
        };
        let columns = self.keys(grouped, outputs, env)?;
        let has_sets = grouped.iter().any(|expr| match bare(expr) {
            Expr::Function(call) => {
                ["rollup", "cube"].contains(&call.name.to_string().to_lowercase().as_str())
            }
            other => {
                matches!(other, Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_) | Expr::Tuple(_))
            }
        });
        if let Some(Distinct::On(distinct)) = &select.distinct {
            let partition = self.keys(distinct, outputs, env)?;
            self.block().partitions.push(partition);
        }
        check_ordering(order)?;
        self.keys(order.iter().map(|item| &item.expr), outputs, env)?;
        let env = self.with_aliases(env, outputs);
        self.expressions(&select.having, &env)?;
        for definition in &select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = &definition.1 {
                self.window(window, &env)?;
            }
        }
        Ok(if has_sets || !modifiers.is_empty() {
            Grouping::Total
        } else if grouped.is_empty() {
            Grouping::None
        } else {
            Grouping::By(columns.into_iter().collect())
        })
    }

    /// Lowers the items of GROUP BY, ORDER BY or DISTINCT ON, and gives those that are plain columns.
    fn keys<'e>(
        &mut self,
        items: impl IntoIterator<Item = &'e Expr>,
        outputs: &[Output],
        env: &Env,
    ) -> Result<Vec<Var>> {
        let mut columns = Vec::new();
        for item in items {
            self.compare(outputs.len())?;
            columns.extend(self.key(item, outputs, env)?);
        }
        Ok(columns)
    }

    fn key(&mut self, item: &Expr, outputs: &[Output], env: &Env) -> Result<Option<Var>> {
        let source = |output: &Output| output.source.as_ref().map(|source| source.var);
        match bare(item) {
            Expr::Value(value) => {
                if let Value::Number(digits, _) = &value.value
                    && outputs.iter().all(|output| output.field.label != Label::Several)
                    && let Some(output) =
                        digits.parse().ok().and_then(|n: usize| outputs.get(n.wrapping_sub(1)))
                {
                    self.uses.push(output.field.var);
                    // In parentheses, a number may be a mere constant.
                    return Ok(source(output).filter(|_| matches!(item, Expr::Value(_))));
                }
                // MySQL may take a parameter for a position.
                self.uses.extend(outputs.iter().map(|output| output.field.var));
                self.spend(outputs.len())?;
                self.expression(item, env).map(|_| None)
            }
            Expr::Identifier(name) => {
                // The clauses and the databases differ in whether an output or a column goes first.
                let label = self.label(name);
                let mut meant: Vec<_> = outputs.iter().filter(|output| output.field.label == label).collect();
                let is_named = !meant.is_empty();
                if !is_named && self.dialect() == Dialect::Postgres {
                    meant.extend(outputs.iter().filter(|output| output.field.name().is_none()));
                }
                self.uses.extend(meant.iter().map(|output| output.field.var));
                self.spend(meant.len())?;
                let mut meanings: Vec<_> = meant.iter().map(|output| source(output)).collect();
                match self.column(std::slice::from_ref(name), env) {
                    Ok(column) => meanings.push(column.map(|field| field.var)),
                    Err(Stop::Refused(Refusal::UnknownColumn(_))) if !meant.is_empty() => {}
                    Err(stop) => return Err(stop),
                }
                Ok(meanings[0].filter(|_| meanings.iter().all(|meaning| *meaning == meanings[0])))
            }
            Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => {
                self.nested(|this| this.keys(sets.iter().flatten(), outputs, env)).map(|_| None)
            }
            Expr::Tuple(items) => self.nested(|this| this.keys(items, outputs, env)).map(|_| None),
            _ => {
                let env = self.with_aliases(env, outputs);
                Ok(self.expression(item, &env)?.into_field().map(|field| field.var))
            }
        }
    }

    pub(super) fn ordering(&mut self, order: &[OrderByExpr], env: &Env) -> Result<()> {
        check_ordering(order)?;
        self.expressions(order.iter().map(|item| &item.expr), env)
    }

    /// The occurrences of those optional sides whose columns no filter reads, unless of another such side.
    fn idle_sides(&mut self, sides: &[OptionalSide], first_use: usize) -> Result<Vec<Range<usize>>> {
        let mut is_ignored = vec![false; self.uses.len() - first_use];
        let mut idle = Vec::new();
        for side in sides.iter().rev() {
            self.compare(is_ignored.len())?;
            let is_read = (first_use..self.uses.len()).any(|position| {
                !is_ignored[position - first_use]
                    && !side.uses.contains(&position)
                    && side.vars.contains(&self.uses[position])
            });
            if !is_read {
                is_ignored[side.uses.start - first_use..side.uses.end - first_use].fill(true);
                idle.push(side.occurrences.clone());
            }
        }
        Ok(idle)
    }
}

fn check_ordering(order: &[OrderByExpr]) -> Result<()> {
    if order.iter().any(|item| item.with_fill.is_some()) { Err(unsupported("WITH FILL")) } else { Ok(()) }
}

/// Names every field, so that a clause which a later parser adds cannot pass unseen.
fn check_clauses(select: &Select) -> Result<()> {
    let Select {
        select_token: _,
        optimizer_hints: _,
        distinct: _,
        select_modifiers: _,
        top,
        top_before_distinct: _,
        projection: _,
        exclude,
        into,
        from: _,
        lateral_views,
        prewhere,
        selection: _,
        connect_by,
        group_by: _,
        cluster_by,
        distribute_by,
        sort_by,
        having: _,
        named_window: _,
        qualify,
        window_before_qualify: _,
        value_table_mode,
        flavor,
    } = select;
    let is_plain = top.is_none()
        && exclude.is_none()
        && into.is_none()
        && lateral_views.is_empty()
        && prewhere.is_none()
        && connect_by.is_empty()
        && cluster_by.is_empty()
        && distribute_by.is_empty()
        && sort_by.is_empty()
        && qualify.is_none()
        && value_table_mode.is_none()
        && *flavor == SelectFlavor::Standard;
    if is_plain { Ok(()) } else { Err(unsupported("a clause of this SELECT")) }
}
