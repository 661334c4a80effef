//! Reduces a statement to a [`Model`] in one pass, from the leaves up.
//!
//! Each construct gives what *holds* of every row that it puts out, and adds to the *context* of the occurrences
//! inside it what one of its input rows must satisfy to make a difference. Variables and occurrences are numbered as
//! they are met, so those of any construct form a range.

mod condition;
mod equality;
mod expression;
mod from;
mod function;
mod join;
mod names;
mod query;
mod scope;
mod select;

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use sqlparser::ast::{Cte, Query};

use self::scope::{Env, Field};
use crate::catalog::{Catalog, Comparison, Name, Need};
use crate::facts::{Fact, Model, Occurrence, Origin, Var, Variable};
use crate::limits;
use crate::parse::Reader;
use crate::refusal::Refusal;
use crate::statement::{Dialect, Statement};

pub(crate) enum Stop {
    Needs(Need),
    Refused(Refusal),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

type Result<T> = std::result::Result<T, Stop>;

fn unsupported(what: impl Into<String>) -> Stop {
    Refusal::Unsupported(what.into()).into()
}

/// The result of a query.
struct Rows {
    fields: Vec<Field>,
    holds: Fact,
    /// The occurrences that have no say in whether there is a row.
    idle: Vec<Range<usize>>,
}

/// What has been seen of a SELECT that is being lowered.
#[derive(Default)]
struct Block {
    /// The variables of its FROM clause, which are open-ended while that is lowered.
    from: Range<Var>,
    /// Whether the place is in its FROM or WHERE.
    is_filtering: bool,
    is_aggregated: bool,
    has_set_function: bool,
    /// For each window and DISTINCT ON, the columns that it keeps apart.
    partitions: Vec<Vec<Var>>,
    /// Additions to contexts that rely on its columns not being NULL, as they may be in a row of totals.
    unless_total: Vec<(Range<usize>, Fact)>,
}

/// A common table expression that is being inlined.
struct Expansion {
    cte: *const Cte,
    is_recursive: bool,
}

struct Lowering<'c> {
    statement: &'c Statement,
    catalog: &'c Catalog,
    reader: Reader,
    variables: Vec<Variable<'c>>,
    occurrences: Vec<Occurrence<'c>>,
    /// The variables mentioned so far. An output takes those of its expression; the result depends on the rest.
    uses: Vec<Var>,
    blocks: Vec<Block>,
    expansions: Vec<Expansion>,
    views: HashMap<&'c Name, Rc<Query>>,
    opaque_functions: Vec<Name>,
    is_unsteady: bool,
    depth: usize,
    terms: usize,
    comparisons: usize,
}

pub(crate) fn lower<'c>(statement: &'c Statement, catalog: &'c Catalog) -> Result<Model<'c>> {
    let mut lowering = Lowering {
        statement,
        catalog,
        reader: Reader::new(statement.dialect),
        variables: Vec::new(),
        occurrences: Vec::new(),
        uses: Vec::new(),
        blocks: Vec::new(),
        expansions: Vec::new(),
        views: HashMap::new(),
        opaque_functions: Vec::new(),
        is_unsteady: false,
        depth: 0,
        terms: 0,
        comparisons: 0,
    };
    let query = lowering.reader.query(&statement.sql)?;
    let rows = lowering.query(&query, &Env::root(None))?;
    lowering.mention(&rows.fields)?;
    Ok(lowering.finish(rows))
}

impl<'c> Lowering<'c> {
    fn finish(mut self, rows: Rows) -> Model<'c> {
        for occurrence in rows.idle.into_iter().flatten() {
            self.occurrences[occurrence].can_add_keys = false;
        }
        let mut is_live = vec![false; self.variables.len()];
        while let Some(var) = self.uses.pop() {
            if !std::mem::replace(&mut is_live[var], true)
                && let Origin::Output(sources) = &self.variables[var].origin
            {
                self.uses.extend(sources);
            }
        }
        let mut views: Vec<_> = self.views.into_keys().cloned().collect();
        views.sort();
        self.opaque_functions.sort();
        self.opaque_functions.dedup();
        Model {
            variables: self.variables,
            occurrences: self.occurrences,
            is_live,
            holds: rows.holds,
            views,
            opaque_functions: self.opaque_functions,
            is_unsteady: self.is_unsteady,
        }
    }

    fn dialect(&self) -> Dialect {
        self.statement.dialect
    }

    fn spend(&mut self, terms: usize) -> Result<()> {
        self.terms += terms;
        Ok(limits::TERMS.check(self.terms)?)
    }

    /// Runs one level of the recursion.
    fn nested<T>(&mut self, lower: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.spend(1)?;
        self.depth += 1;
        limits::DEPTH.check(self.depth)?;
        let lowered = lower(self);
        self.depth -= 1;
        lowered
    }

    fn variable(&mut self, comparison: &'c Comparison, origin: Origin) -> Result<Var> {
        self.spend(1)?;
        self.variables.push(Variable { comparison, origin });
        Ok(self.variables.len() - 1)
    }

    /// An output of which nothing is known but what it is computed from.
    fn opaque(&mut self, sources: Vec<Var>) -> Result<Var> {
        self.variable(&Comparison::Other, Origin::Output(sources))
    }

    fn comparison(&self, var: Var) -> &'c Comparison {
        self.variables[var].comparison
    }

    fn mention(&mut self, fields: &[Field]) -> Result<()> {
        self.uses.extend(fields.iter().map(|field| field.var));
        self.spend(fields.len())
    }

    fn assume(&mut self, occurrences: Range<usize>, fact: &Fact) {
        if !fact.is_trivial() {
            self.occurrences[occurrences]
                .iter_mut()
                .for_each(|occurrence| occurrence.context.push(fact.clone()));
        }
    }

    /// Adds to the context of the occurrences from `first` on.
    fn assume_since(&mut self, first: usize, fact: &Fact) {
        self.assume(first..self.occurrences.len(), fact);
    }
}
