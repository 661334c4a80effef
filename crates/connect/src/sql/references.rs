//! The tables and functions that some SQL names.

use super::lexer::Token;
use super::{Outline, TableName};

/// Keywords that give the time, or a sample.
const VOLATILE_KEYWORDS: &[&str] = &[
    "CURRENT_DATE",
    "CURRENT_TIME",
    "CURRENT_TIMESTAMP",
    "LOCALTIME",
    "LOCALTIMESTAMP",
    "SYSDATE",
    "SYSTEM_TIME",
    "TABLESAMPLE",
    "UTC_DATE",
    "UTC_TIME",
    "UTC_TIMESTAMP",
];
/// Built-in functions that take arguments, and depend on more than those.
const VOLATILE_FUNCTIONS: &[&str] = &[
    "AGE",
    "CURRENT_SETTING",
    "CURTIME",
    "GET_LOCK",
    "IS_FREE_LOCK",
    "IS_USED_LOCK",
    "LASTVAL",
    "LOAD_FILE",
    "NEXTVAL",
    "NOW",
    "RAND",
    "RANDOMBLOB",
    "RANDOM_BYTES",
];
/// Those of the above, and of the functions without arguments, that give the time at which the statement began.
const STATEMENT_TIMES: &[&str] = &[
    "AGE",
    "CURDATE",
    "CURRENT_DATE",
    "CURRENT_TIME",
    "CURRENT_TIMESTAMP",
    "CURTIME",
    "LOCALTIME",
    "LOCALTIMESTAMP",
    "NOW",
    "UNIX_TIMESTAMP",
    "UTC_DATE",
    "UTC_TIME",
    "UTC_TIMESTAMP",
];
/// Functions that are called for their effect, whatever they give.
const EFFECTS: &[&str] = &[
    "BENCHMARK",
    "LAST_INSERT_ID",
    "PG_SLEEP",
    "PG_SLEEP_FOR",
    "PG_SLEEP_UNTIL",
    "RELEASE_LOCK",
    "SETVAL",
    "SLEEP",
];
/// Text that PostgreSQL or SQLite reads as a time that moves.
const RELATIVE_TIMES: &[&str] = &["now", "today", "tomorrow", "yesterday", "subsec", "subsecond"];

/// A table that a query reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TableUse {
    pub name: TableName,
    pub alias: Option<String>,
    /// Whether a common table expression has this name.
    pub may_be_local: bool,
}

impl Outline<'_> {
    pub fn tables(&self) -> Vec<TableUse> {
        self.table_positions().into_iter().filter_map(|start| self.table(start)).collect()
    }

    fn table(&self, start: usize) -> Option<TableUse> {
        let span = self.dotted_name(start).filter(|span| !self.is(span.end, &["("]))?;
        let name = self.name(span.end - 1)?;
        let schema = if span.len() > 1 { self.name(span.end - 3) } else { None };
        // A keyword taken for an alias does no harm, as no column is qualified with it.
        let alias = self.name(span.end + usize::from(self.is(span.end, &["AS"])));
        let may_be_local = schema.is_none() && (self.is(start, &["DUAL"]) || self.defines(&name));
        Some(TableUse { name: TableName { schema, name }, alias, may_be_local })
    }

    fn defines(&self, name: &str) -> bool {
        let mut listed = self.all().filter(|&position| self.follows(position, &["WITH", "RECURSIVE", ","]));
        listed.any(|position| {
            let next = position + 1;
            let after_columns = if self.is(next, &["("]) { self.inside(next).end + 1 } else { next };
            self.name(position).is_some_and(|own| own.eq_ignore_ascii_case(name))
                && self.is(after_columns, &["AS"])
                && self.is(after_columns + 1, &["(", "MATERIALIZED", "NOT"])
        })
    }

    /// Every name that a bracket follows, so some keywords too.
    pub fn functions(&self) -> Vec<String> {
        let calls = self.all().filter(|&position| self.is(position + 1, &["("]));
        calls.filter_map(|position| self.name(position)).collect()
    }

    pub fn mentions(&self, name: &str) -> bool {
        self.all().any(|position| self.name(position).is_some_and(|own| own.eq_ignore_ascii_case(name)))
    }

    /// The first thing of the database's own whose value can change while no row does.
    pub fn volatile_token(&self) -> Option<&str> {
        let position = self.all().find(|&position| self.is_volatile(position))?;
        Some(self.text(position..position + 1))
    }

    /// The first thing of the database's own that has an effect, or may give two values within one statement.
    pub fn token_that_acts_per_call(&self) -> Option<&str> {
        let acts = |&position: &usize| {
            let is_steady =
                self.is(position, STATEMENT_TIMES) || matches!(self.tokens[position], Token::String(_));
            (self.is_volatile(position) && !is_steady)
                || (self.is(position, EFFECTS) && self.is(position + 1, &["("]))
                || (self.is(position, &["NEXT", "PREVIOUS"]) && self.is(position + 1, &["VALUE"]))
        };
        let position = self.all().find(acts)?;
        Some(self.text(position..position + 1))
    }

    fn is_volatile(&self, position: usize) -> bool {
        let is_call = self.is(position + 1, &["("]);
        match &self.tokens[position] {
            Token::Word(_) if self.is(position, VOLATILE_KEYWORDS) => true,
            Token::Word(word) if is_call => {
                let arguments = self.inside(position + 1);
                let is_window = self.is(position, &["OVER"]) || self.is(arguments.end + 1, &["OVER"]);
                // Without a time, as in UNIX_TIMESTAMP() or strftime('%s'), a function takes the present.
                let lacks_time = self.items(arguments).len() <= usize::from(self.is(position, &["STRFTIME"]));
                self.is(position, VOLATILE_FUNCTIONS)
                    || (word.starts_with("pg_") && !word.starts_with("pg_sleep"))
                    || (lacks_time && !is_window && !self.is(position, &["PI"]))
            }
            // This is how MySQL shows a stored function in a view, also one that the user cannot see.
            Token::QuotedName(_) if is_call => !self.syntax.dollars,
            // SQLite takes an unknown name in double quotes for a string.
            Token::QuotedName(text) => is_relative_time(text),
            Token::String(text) => text.split(|c: char| !c.is_alphabetic()).any(is_relative_time),
            // A variable of MySQL's.
            Token::Symbol("@") => !self.syntax.dollars,
            _ => false,
        }
    }
}

fn is_relative_time(word: &str) -> bool {
    RELATIVE_TIMES.iter().any(|time| time.eq_ignore_ascii_case(word))
}
