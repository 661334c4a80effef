//! Derives from a query's SQL which changed rows bear on which keys. It does no I/O.
//!
//! Call [`analyse`] with an empty [`Catalog`], add what it [needs](Outcome::Needs), and call it again until it is
//! done. What it does not understand is [`Route::WholeSource`] or a [`Refusal`].

mod builtins;
mod catalog;
mod closure;
mod facts;
mod graph;
mod limits;
mod lookup;
mod lower;
mod parse;
mod refusal;
mod rules;
mod statement;
mod trace;

use std::{panic, thread};

pub use builtins::is_mysql_scalar;
pub use catalog::{
    Catalog, Column, Comparison, Function, FunctionBody, FunctionKind, Name, Need, Relation, Table, View,
};
pub use lookup::{Hop, Lookup};
use lower::Stop;
pub use refusal::Refusal;
pub use rules::{Analysis, Cause, Encoding, Fold, KeyPart, KeysQuery, Route, TableRules, Trace, Untraced};
pub use statement::{Binding, Dialect, Parameter, Statement};

/// How far [`analyse`] got with the catalog that it was given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done(Analysis),
    /// Add this to the catalog, and call again.
    Needs(Need),
}

/// Derives the rules of one statement.
pub fn analyse(statement: &Statement, catalog: &Catalog) -> Result<Outcome, Refusal> {
    let work = || match lower::lower(statement, catalog) {
        Ok(model) => Ok(Outcome::Done(trace::trace(&model, statement))),
        Err(Stop::Needs(need)) => Ok(Outcome::Needs(need)),
        Err(Stop::Refused(refusal)) => Err(refusal),
    };
    // The parser recurses, so it gets a stack of a known size in place of the caller's.
    thread::scope(|scope| {
        let worker = thread::Builder::new().name("analysis".into()).stack_size(limits::STACK_BYTES);
        let worker =
            worker.spawn_scoped(scope, work).map_err(|error| Refusal::NoThread(error.to_string()))?;
        worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}
