//! Why a statement has no rules at all.

use std::error::Error;
use std::fmt;

use crate::catalog::Name;

/// The tables that the statement reads are not known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The parser's message.
    Syntax(String),
    /// A construct that the analysis does not know.
    Unsupported(String),
    /// A name that leads to no column.
    UnknownColumn(String),
    /// A relation that is [`Unavailable`](crate::Relation::Unavailable), with the catalog's text.
    Unavailable(Name, String),
    /// It has more than `limit` of `what`.
    TooLarge { what: &'static str, limit: usize },
    /// The refusal of a view's own query.
    InView(Name, Box<Refusal>),
    /// The system's reason why the analysis could not start its thread.
    NoThread(String),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Syntax(message) => write!(f, "its SQL cannot be parsed: {message}"),
            Self::Unsupported(what) => write!(f, "the analysis does not know {what}"),
            Self::UnknownColumn(name) => write!(f, "the analysis cannot tell which column `{name}` is"),
            Self::Unavailable(name, why) => write!(f, "`{name}` cannot be inspected: {why}"),
            Self::TooLarge { what, limit } => write!(f, "it has more than {limit} {what}"),
            Self::InView(view, refusal) => write!(f, "in the view `{view}`, {refusal}"),
            Self::NoThread(why) => write!(f, "the analysis could not start: {why}"),
        }
    }
}

impl Error for Refusal {}
