//! Derives from a query's SQL which changed rows bear on which keys. It does no I/O.
//!
//! Call [`analyse`] with an empty [`Catalog`], add what it [needs](Outcome::Needs), and call it again until it is
//! done. What it does not understand is [`Route::WholeSource`] or a [`Refusal`].

mod catalog;
mod lookup;
mod refusal;
mod rules;
mod statement;

pub use catalog::{
    Catalog, Column, Comparison, Function, FunctionBody, FunctionKind, Name, Need, Relation, Table, View,
};
pub use lookup::{Hop, Lookup};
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
pub fn analyse(_statement: &Statement, _catalog: &Catalog) -> Result<Outcome, Refusal> {
    Err(Refusal::Unsupported("this statement".into()))
}
