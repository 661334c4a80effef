//! A statement reduced to the equalities that rows must satisfy.
//!
//! Each reading of a table is an [`Occurrence`] with a variable for each column. Its context says: if adding or
//! removing one row here changes a key's result, then rows of the other occurrences exist that satisfy these facts
//! together with it. To leave a fact out is always safe.

use std::ops::Range;
use std::rc::Rc;

use crate::catalog::{Comparison, Name, Table};
use crate::rules::{Encoding, Fold};

/// A position in [`Model::variables`].
pub(crate) type Var = usize;

pub(crate) struct Variable<'c> {
    pub comparison: &'c Comparison,
    pub origin: Origin,
}

pub(crate) enum Origin {
    Column {
        occurrence: usize,
        column: usize,
    },
    /// An output of a query, with the variables that it is computed from.
    Output(Vec<Var>),
    /// Stands for the presence of an occurrence's rows, so that one which no output needs can be told.
    Rows,
}

pub(crate) struct Occurrence<'c> {
    pub table: &'c Table,
    /// Its columns' variables follow this one, in order.
    pub rows: Var,
    pub context: Vec<Fact>,
    pub can_add_keys: bool,
}

impl Occurrence<'_> {
    pub fn var(&self, column: usize) -> Var {
        self.rows + 1 + column
    }
}

pub(crate) struct Model<'c> {
    pub variables: Vec<Variable<'c>>,
    pub occurrences: Vec<Occurrence<'c>>,
    /// For each variable, whether the result depends on it.
    pub is_live: Vec<bool>,
    /// What is true if the result has a row.
    pub holds: Fact,
    pub views: Vec<Name>,
    pub opaque_functions: Vec<Name>,
    pub is_unsteady: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Fact {
    /// Nothing is known.
    True,
    All(Rc<[Fact]>),
    Any(Rc<[Fact]>),
    /// Neither is NULL, and they are equal.
    Equal(Var, Var),
    /// An output is a copy of another variable, NULL or not.
    Copy {
        output: Var,
        source: Var,
    },
    /// The variable is not NULL, and matches a placeholder.
    Key(Match),
    /// It holds if any of these variables is not NULL, as for the optional side of an outer join.
    IfPresent(Range<Var>, Rc<Fact>),
    /// An equality on the variable that cannot be used, and why.
    Incomparable(Var, Rc<str>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Match {
    pub var: Var,
    pub placeholder: usize,
    pub encoding: Encoding,
    /// For any variable that equals `var`. `None` if no fold is known.
    pub fold: Option<Fold>,
    /// Whether `var` itself spells the key exactly.
    pub is_spelled: bool,
}

impl Fact {
    pub fn all(facts: impl IntoIterator<Item = Self>) -> Self {
        let mut facts: Vec<_> = facts.into_iter().filter(|fact| !fact.is_trivial()).collect();
        match facts.len() {
            0 => Self::True,
            1 => facts.remove(0),
            _ => Self::All(facts.into()),
        }
    }

    pub fn any(mut facts: Vec<Self>) -> Self {
        if facts.is_empty() || facts.iter().any(Self::is_trivial) {
            Self::True
        } else if facts.len() == 1 {
            facts.remove(0)
        } else {
            Self::Any(facts.into())
        }
    }

    pub fn if_present(vars: Range<Var>, fact: Self) -> Self {
        if fact.is_trivial() { Self::True } else { Self::IfPresent(vars, Rc::new(fact)) }
    }

    pub fn is_trivial(&self) -> bool {
        matches!(self, Self::True)
    }
}
