//! Joins of every kind.

use std::ops::Range;

use sqlparser::ast::{JoinConstraint, JoinOperator, TableFactor, TableWithJoins};

use super::equality::Term;
use super::scope::{Env, Field, Frame, Label, Scope};
use super::{Lowering, Result, unsupported};
use crate::facts::{Fact, Var};
use crate::statement::Dialect;

/// A FROM clause, or a part of one.
pub(super) struct Joined {
    pub scope: Scope,
    pub holds: Fact,
    /// In the order in which they end.
    pub optional: Vec<OptionalSide>,
}

/// The right side of a LEFT JOIN, with its ON.
pub(super) struct OptionalSide {
    pub vars: Range<Var>,
    pub occurrences: Range<usize>,
    /// Positions in [`Lowering::uses`].
    pub uses: Range<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Inner,
    Left,
    Right,
    Full,
}

/// How far the lowering had got.
#[derive(Clone, Copy)]
struct Mark {
    vars: Var,
    occurrences: usize,
    uses: usize,
}

/// An operand of a join, and where it began.
struct Side {
    joined: Joined,
    start: Mark,
}

impl Lowering<'_> {
    fn mark(&self) -> Mark {
        Mark { vars: self.variables.len(), occurrences: self.occurrences.len(), uses: self.uses.len() }
    }

    pub(super) fn from(&mut self, items: &[TableWithJoins], env: &Env) -> Result<Joined> {
        let mut all = Joined { scope: Scope::default(), holds: Fact::True, optional: Vec::new() };
        let mut parts = Vec::new();
        for item in items {
            let first = self.occurrences.len();
            let next = self.joins(item, env, &env.push(Frame::Columns(&all.scope)))?;
            parts.push((next.holds, first..self.occurrences.len()));
            all.scope.ranges.extend(next.scope.ranges);
            all.scope.fields.extend(next.scope.fields);
            all.optional.extend(next.optional);
        }
        all.holds = self.conjunction(parts);
        Ok(all)
    }

    pub(super) fn joins(&mut self, item: &TableWithJoins, env: &Env, lateral: &Env) -> Result<Joined> {
        use JoinOperator as Op;
        let start = self.mark();
        let mut joined = self.factor(&item.relation, env, lateral)?;
        for join in &item.joins {
            let (kind, constraint) = match &join.join_operator {
                Op::Join(on) | Op::Inner(on) | Op::CrossJoin(on) => (Kind::Inner, on),
                Op::Left(on) | Op::LeftOuter(on) => (Kind::Left, on),
                Op::Right(on) | Op::RightOuter(on) => (Kind::Right, on),
                Op::FullOuter(on) => (Kind::Full, on),
                _ => return Err(unsupported("this kind of join")),
            };
            if kind != Kind::Inner && *constraint == JoinConstraint::None {
                return Err(unsupported("an outer join without a condition"));
            }
            let right = self.right_side(&join.relation, &joined.scope, env, lateral)?;
            joined = self.join(Side { joined, start }, right, kind, constraint, env)?;
        }
        Ok(joined)
    }

    fn right_side(&mut self, factor: &TableFactor, left: &Scope, env: &Env, lateral: &Env) -> Result<Side> {
        let start = self.mark();
        Ok(Side { joined: self.factor(factor, env, &lateral.push(Frame::Columns(left)))?, start })
    }

    fn join(
        &mut self,
        left: Side,
        right: Side,
        kind: Kind,
        constraint: &JoinConstraint,
        env: &Env,
    ) -> Result<Joined> {
        let end = self.mark();
        let left_vars = left.start.vars..right.start.vars;
        let right_vars = right.start.vars..end.vars;
        let left_occurrences = left.start.occurrences..right.start.occurrences;
        let right_start = right.start;
        let (mut left, mut right) = (left.joined, right.joined);
        self.compare(left.scope.fields.len() + right.scope.fields.len())?;

        let shared = self.shared_labels(constraint, &left.scope, &right.scope)?;
        let mut equalities = Vec::new();
        if let JoinConstraint::On(condition) = constraint {
            let scope = Scope {
                ranges: [&left.scope.ranges[..], &right.scope.ranges].concat(),
                fields: [&left.scope.fields[..], &right.scope.fields].concat(),
            };
            equalities.push(self.condition(condition, &env.push(Frame::Columns(&scope)))?);
        }
        let mut merged = Vec::new();
        for label in shared {
            let sides =
                [self.take_shared(&mut left.scope, &label)?, self.take_shared(&mut right.scope, &label)?];
            let [(left_position, left_field), (right_position, right_field)] = sides;
            equalities.push(self.equal(&Term::from(left_field.clone()), &Term::from(right_field.clone())));
            let position = if kind == Kind::Right { right_position } else { left_position };
            merged.push((position, self.merge(label, left_field, right_field, kind)?));
        }
        let on = Fact::all(equalities);

        // A row of an optional side matters only through the rows that it matches. A row of a preserved side matters
        // alone too, unless a filter above needs a column of the other side.
        let keeps_left = matches!(kind, Kind::Left | Kind::Full);
        let keeps_right = matches!(kind, Kind::Right | Kind::Full);
        let partner = |is_optional, vars, fact| if is_optional { Fact::if_present(vars, fact) } else { fact };
        let for_left = partner(keeps_left, right_vars.clone(), Fact::all([right.holds.clone(), on.clone()]));
        let for_right = partner(keeps_right, left_vars.clone(), Fact::all([left.holds.clone(), on]));
        self.assume(left_occurrences, &for_left);
        self.assume(right_start.occurrences..end.occurrences, &for_right);
        self.assume_since(end.occurrences, &Fact::all([left.holds.clone(), right.holds.clone()]));
        let holds = match kind {
            Kind::Inner | Kind::Left => Fact::all([left.holds, for_left]),
            Kind::Right => Fact::all([right.holds, for_right]),
            Kind::Full => Fact::all([
                Fact::if_present(left_vars, left.holds),
                Fact::if_present(right_vars.clone(), right.holds),
            ]),
        };

        let mut optional = left.optional;
        optional.extend(right.optional);
        if kind == Kind::Left {
            let occurrences = right_start.occurrences..self.occurrences.len();
            let vars = right_vars.start..self.variables.len();
            optional.push(OptionalSide { vars, occurrences, uses: right_start.uses..self.uses.len() });
        }
        if keeps_left {
            right.scope.make_nullable();
        }
        if keeps_right {
            left.scope.make_nullable();
        }
        Ok(Joined { scope: self.joined_scope(left.scope, right.scope, merged, kind), holds, optional })
    }

    /// The columns of USING or NATURAL.
    fn shared_labels(
        &mut self,
        constraint: &JoinConstraint,
        left: &Scope,
        right: &Scope,
    ) -> Result<Vec<Label>> {
        match constraint {
            JoinConstraint::On(_) | JoinConstraint::None => Ok(Vec::new()),
            JoinConstraint::Using(names) => {
                let label = |name| match self.parts(name)?.as_slice() {
                    [name] => Ok(self.label(name)),
                    _ => Err(unsupported("a qualified name in USING")),
                };
                names.iter().map(label).collect()
            }
            JoinConstraint::Natural => {
                self.compare(left.fields.len() * right.fields.len())?;
                if left.fields.iter().chain(&right.fields).any(|field| field.name().is_none()) {
                    return Err(unsupported("a NATURAL JOIN of columns without names"));
                }
                let labels = |scope: &Scope| -> Vec<Label> {
                    scope
                        .fields
                        .iter()
                        .filter(|field| !field.is_invisible)
                        .map(|field| field.label.clone())
                        .collect()
                };
                let right = labels(right);
                Ok(labels(left).into_iter().filter(|label| right.contains(label)).collect())
            }
            JoinConstraint::UsingAlias(..) => Err(unsupported("an alias after USING")),
        }
    }

    /// Hides a shared column from bare names, and gives it with its position in its side.
    fn take_shared(&mut self, scope: &mut Scope, label: &Label) -> Result<(usize, Option<Field>)> {
        self.compare(scope.fields.len())?;
        let positions: Vec<_> =
            (0..scope.fields.len()).filter(|&at| scope.fields[at].label == *label).collect();
        match positions[..] {
            [position] => {
                let field = scope.fields[position].clone();
                self.uses.push(field.var);
                // It stays until the join is built, so that the other positions hold.
                scope.fields[position].label = Label::Merged;
                Ok((position, Some(field)))
            }
            [] if scope.fields.iter().any(|field| field.label == Label::Several) => {
                self.mention(&scope.fields)?;
                Ok((0, None))
            }
            _ => Err(unsupported("which column USING or NATURAL means")),
        }
    }

    /// The one column that USING makes of two.
    fn merge(
        &mut self,
        label: Label,
        left: Option<Field>,
        right: Option<Field>,
        kind: Kind,
    ) -> Result<Field> {
        match (left, right) {
            (Some(left), Some(right))
                if kind != Kind::Full && self.comparison(left.var) == self.comparison(right.var) =>
            {
                if left.is_invisible || right.is_invisible {
                    return Err(unsupported("an invisible column in USING"));
                }
                Ok(if kind == Kind::Right { right } else { left })
            }
            _ => Ok(Field::new(label, self.opaque(Vec::new())?)),
        }
    }

    fn joined_scope(&self, left: Scope, right: Scope, mut merged: Vec<(usize, Field)>, kind: Kind) -> Scope {
        let mut sides = [left.fields, right.fields];
        // MySQL keeps the order of the first table, which in a RIGHT JOIN with shared columns is the right one.
        if self.dialect() == Dialect::MySql && !merged.is_empty() {
            merged.sort_by_key(|&(position, _)| position);
            if kind == Kind::Right {
                sides.reverse();
            }
        }
        let others = sides.into_iter().flatten().filter(|field| field.label != Label::Merged);
        Scope {
            ranges: left.ranges.into_iter().chain(right.ranges).collect(),
            fields: merged.into_iter().map(|(_, field)| field).chain(others).collect(),
        }
    }
}
