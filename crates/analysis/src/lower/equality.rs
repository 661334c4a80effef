//! What an equality says, given the types of its sides.

use super::Lowering;
use super::scope::Field;
use crate::catalog::Comparison;
use crate::facts::{Fact, Match, Origin, Var};
use crate::rules::{Encoding, Fold};
use crate::statement::{Binding, Dialect, Parameter};

/// What is known of an expression's value.
#[derive(Clone)]
pub(super) enum Term {
    Unknown,
    Column(Field),
    /// `lower()` or `upper()` of a text column.
    CasedColumn(Var),
    Parameter(Parameter),
    /// `lower()` or `upper()` of a parameter.
    CasedParameter(Parameter),
    /// `REPLACE(parameter, '-', '')`.
    Undashed(Parameter),
    /// The bytes that a parameter spells, as by UNHEX or UUID_TO_BIN.
    Decoded(Parameter, Encoding),
}

impl Term {
    pub fn into_field(self) -> Option<Field> {
        match self {
            Self::Column(field) => Some(field),
            _ => None,
        }
    }

    fn var(&self) -> Option<Var> {
        match self {
            Self::Column(field) => Some(field.var),
            Self::CasedColumn(var) => Some(*var),
            _ => None,
        }
    }

    fn parameter(&self) -> Option<Parameter> {
        match self {
            Self::Parameter(parameter) | Self::CasedParameter(parameter) | Self::Decoded(parameter, _) => {
                Some(*parameter)
            }
            _ => None,
        }
    }
}

impl From<Option<Field>> for Term {
    fn from(field: Option<Field>) -> Self {
        field.map_or(Self::Unknown, Self::Column)
    }
}

impl Lowering<'_> {
    /// What holds if `left = right` is true.
    pub(super) fn equal(&self, left: &Term, right: &Term) -> Fact {
        match (left, right) {
            (Term::Column(left), Term::Column(right)) => self.equal_columns(left.var, right.var),
            _ => self
                .equal_to_key(left, right)
                .or_else(|| self.equal_to_key(right, left))
                .unwrap_or(Fact::True),
        }
    }

    fn equal_columns(&self, left: Var, right: Var) -> Fact {
        let comparison = self.comparison(left);
        if comparison == self.comparison(right) && *comparison != Comparison::Other {
            return Fact::Equal(left, right);
        }
        let (Some(left_name), Some(right_name)) = (self.describe(left), self.describe(right)) else {
            return Fact::True;
        };
        let reason = format!("{left_name} and {right_name} are not of one traceable type and collation");
        Fact::all([left, right].map(|var| Fact::Incomparable(var, reason.as_str().into())))
    }

    fn equal_to_key(&self, column: &Term, key: &Term) -> Option<Fact> {
        let var = column.var()?;
        let Parameter { placeholder, binding } = key.parameter()?;
        let comparison = self.comparison(var);
        let is_cased = matches!(column, Term::CasedColumn(_)) || matches!(key, Term::CasedParameter(_));
        let is_spelled = matches!(binding, Binding::Spelled | Binding::SpelledUuid)
            && matches!((column, key), (Term::Column(_), Term::Parameter(_)))
            && matches!(self.variables[var].origin, Origin::Column { .. });
        let (encoding, fold) = match key {
            Term::Decoded(_, encoding) => decoded(comparison, binding, *encoding),
            _ => plain(comparison, binding, self.dialect()),
        };
        let fold = match comparison {
            _ if !is_cased => fold,
            Comparison::Text { .. } => fold.map(|fold| fold.max(Fold::Case)),
            _ => None,
        };
        let matched = Fact::Key(Match { var, placeholder, encoding, fold, is_spelled });
        if fold.is_some() {
            return Some(matched);
        }
        let name = self.statement.placeholders.get(placeholder)?;
        let column = self.describe(var)?;
        let reason = match comparison {
            Comparison::Integer => {
                format!("any text may match {column}; write the key's part as {{{name}:int}}")
            }
            _ => format!("the spellings of {{{name}}} that match a value of {column} are not known"),
        };
        Some(Fact::all([matched, Fact::Incomparable(var, reason.into())]))
    }

    /// The table's column that a variable is or repeats.
    fn describe(&self, mut var: Var) -> Option<String> {
        loop {
            match &self.variables[var].origin {
                Origin::Column { occurrence, column } => {
                    let table = self.occurrences[*occurrence].table;
                    return Some(format!("`{}.{}`", table.name.name, table.columns[*column].name));
                }
                Origin::Output(sources) if *self.comparison(var) != Comparison::Other => {
                    var = *sources.first()?
                }
                _ => return None,
            }
        }
    }
}

/// How a value becomes the key that is bound as it is, and which other keys match it too.
fn plain(comparison: &Comparison, binding: Binding, dialect: Dialect) -> (Encoding, Option<Fold>) {
    use Binding::*;
    let exact = Some(Fold::Exact);
    let fold = match (comparison, binding) {
        (Comparison::Binary, UuidBytes | SpelledUuid) => return (Encoding::Uuid, exact),
        (Comparison::Binary, Text | Uuid | Typed | Spelled) => exact,
        (Comparison::Integer, Integer | Typed | Spelled) => exact,
        (Comparison::Uuid, Uuid | Typed | Spelled | SpelledUuid) => exact,
        (Comparison::Uuid, Text) => Some(Fold::Hex),
        (Comparison::Exact(_), Typed | Spelled) => exact,
        // MySQL compares text with a number as numbers, so '07' and '7 up' equal 7.
        (Comparison::Text { .. }, Integer) if dialect == Dialect::MySql => None,
        (Comparison::Text { .. }, UuidBytes) => None,
        (Comparison::Text { fold, .. }, _) => *fold,
        _ => None,
    };
    (Encoding::Plain, fold)
}

fn decoded(comparison: &Comparison, binding: Binding, encoding: Encoding) -> (Encoding, Option<Fold>) {
    let fold = match (comparison, binding) {
        (Comparison::Binary, Binding::Uuid) if encoding != Encoding::Hex => Some(Fold::Exact),
        (Comparison::Binary, Binding::Uuid | Binding::Text) => Some(Fold::Hex),
        _ => None,
    };
    (encoding, fold)
}
