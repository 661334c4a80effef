//! How the rows of one table lead to the keys of one source.

use std::sync::Arc;

use tidewall_analysis::Encoding;
use tidewall_shield::{Flush, FlushCause, Grouping, Pattern, Tracing};

use super::route::Operation;
use crate::sql::{Finder, Parts};
use crate::table_name::TableName;

/// One rule for one table. A table that a query reads twice has a watch for each.
#[derive(Clone)]
pub(crate) struct Watch {
    /// An index into [`Subscription::sources`](super::Subscription::sources).
    pub source: usize,
    /// The setting that leads to the table.
    pub setting: &'static str,
    pub table: TableName,
    /// The columns that the source's values depend on. `None` is all of them.
    pub mentioned: Option<Vec<String>>,
    /// The columns whose values the target takes, in its order.
    pub columns: Vec<String>,
    pub target: Target,
    /// How each column's key text becomes a key's part. Those past its end stay as they are.
    pub encodings: Vec<Encoding>,
    pub new_keys: NewKeys,
    /// Why some of the table's changes will flush the source in spite of the target. It is only reported.
    pub caveat: Option<Untraced>,
}

/// Which changes can give a value to a key that had none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum NewKeys {
    Never,
    FromNewRows,
    /// From a row that goes, too, as under NOT EXISTS.
    FromAnyChange,
}

/// What the values of a watch's columns stand for.
#[derive(Clone)]
pub(crate) enum Target {
    Key(Pattern),
    Group(Arc<Grouping>),
    Link(Arc<Link>),
    /// Every key. It takes no columns.
    Source(Untraced),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Untraced {
    pub reason: String,
    /// The statement that would let the rows be traced.
    pub mend: Option<String>,
}

/// A chain of equalities from a changed row to rows that give keys.
pub(crate) struct Link {
    pub source: usize,
    /// The table whose row changed.
    pub table: TableName,
    pub first_hop: Hop,
    /// How many tables the lookup reads.
    pub depth: usize,
    pub finder: Box<dyn Finder>,
    /// What each row that is found stands for: a key or a group.
    pub found: Target,
}

/// The columns that equal those of the watch, in their order.
pub(crate) struct Hop {
    pub table: TableName,
    pub columns: Vec<String>,
}

impl Watch {
    /// A rule that a setting spells out. The placeholders of `key` name the table's columns.
    pub fn declared(source: usize, setting: &'static str, table: TableName, key: Option<&Pattern>) -> Self {
        let placeholders = key.into_iter().flat_map(Pattern::placeholders);
        let target = match key {
            Some(key) => Target::Key(key.clone()),
            None => Target::Source(Untraced { reason: format!("`{setting}` gives it no `key`"), mend: None }),
        };
        Self {
            source,
            setting,
            table,
            mentioned: None,
            columns: placeholders.map(|placeholder| placeholder.name().into()).collect(),
            target,
            encodings: Vec::new(),
            new_keys: NewKeys::FromAnyChange,
            caveat: None,
        }
    }

    /// The same watch, for a log that cannot give its columns.
    pub fn untraced(&self, reason: impl ToString, mend: Option<String>) -> Self {
        let target = Target::Source(Untraced { reason: reason.to_string(), mend });
        Self { columns: Vec::new(), encodings: Vec::new(), target, ..self.clone() }
    }

    pub fn key(&self) -> Option<&Pattern> {
        match &self.target {
            Target::Key(pattern) => Some(pattern),
            _ => None,
        }
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(String::as_str)
    }

    /// The flush for a change to the table that cannot be traced.
    pub fn flush(&self, cause: FlushCause, operation: Operation) -> Flush {
        let flush = Flush::new(cause).of_table(&self.table);
        match (self.new_keys, operation) {
            (NewKeys::Never, _) | (NewKeys::FromNewRows, Operation::Delete) => flush.adding_no_keys(),
            _ => flush,
        }
    }

    pub(super) fn grouping(&self) -> Option<&Grouping> {
        let target = match &self.target {
            Target::Link(link) => &link.found,
            direct => direct,
        };
        match target {
            Target::Group(grouping) => Some(grouping),
            _ => None,
        }
    }

    pub(super) fn tracing(&self) -> Tracing {
        match (&self.target, &self.caveat) {
            (Target::Source(Untraced { reason, mend }), _) | (_, Some(Untraced { reason, mend })) => {
                Tracing::WholeSource { reason: reason.clone(), mend: mend.clone() }
            }
            (Target::Key(_) | Target::Group(_), None) => Tracing::ByKey,
            (Target::Link(_), None) => Tracing::ByLookup,
        }
    }
}

/// `None` if no key leads to these values.
pub(crate) fn encode(mut parts: Parts, encodings: &[Encoding]) -> Option<Parts> {
    for (part, encoding) in parts.iter_mut().zip(encodings) {
        if *encoding != Encoding::Plain {
            *part = encoding.encode(part)?;
        }
    }
    Some(parts)
}
