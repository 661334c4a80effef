//! A table or a view, from the text that SHOW CREATE TABLE gives for it.

use std::fmt;

use super::lexer::{Token, qualified_name, split_token, tokens};
use crate::mysql::MySql;
use crate::mysql::types::Declared;
use crate::sql::Driver;

const CHECK_OPTIONS: &[&str] = &[" WITH CASCADED CHECK OPTION", " WITH LOCAL CHECK OPTION"];

/// A table's full name, in lower case where the server ignores case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct TableId {
    pub schema: String,
    pub name: String,
}

impl TableId {
    pub fn new(schema: &str, name: &str, folds_case: bool) -> Self {
        let fold = |name: &str| if folds_case { name.to_lowercase() } else { name.into() };
        Self { schema: fold(schema), name: fold(name) }
    }
}

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", MySql::SYNTAX.quote(&self.schema), MySql::SYNTAX.quote(&self.name))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Table {
    pub columns: Vec<Column>,
    pub indexes: Vec<Index>,
    /// Only the foreign keys with an action that changes this table's rows.
    pub foreign_keys: Vec<ForeignKey>,
    pub engine: String,
    /// MariaDB logs a delete from such a table as an update.
    pub is_versioned: bool,
    /// Whether MariaDB keeps columns of its own after the listed ones.
    pub has_hidden_columns: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Column {
    /// In lower case, as are all names of columns here.
    pub name: String,
    pub declared: Declared,
    pub is_nullable: bool,
    pub is_primary: bool,
    pub is_virtual: bool,
    pub is_invisible: bool,
    /// The columns that a generated column's expression names.
    pub inputs: Vec<String>,
}

/// An index other than a full-text or spatial one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Index {
    /// In order. An expression is `None`.
    pub parts: Vec<Option<String>>,
    pub is_primary: bool,
    pub is_unique: bool,
    /// Whether the server would use it to find rows.
    pub is_usable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ForeignKey {
    pub columns: Vec<String>,
    pub parent: TableId,
    pub parent_columns: Vec<String>,
    pub on_delete: Action,
    pub on_update: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Action {
    Restrict,
    Cascade,
    SetNull,
    SetDefault,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct View {
    pub query: String,
    /// Empty if the query's own names hold.
    pub columns: Vec<String>,
}

impl Table {
    /// `columns` come from SHOW COLUMNS, which has their collations.
    pub fn parse(definition: &str, mut columns: Vec<Column>, id: &TableId, folds_case: bool) -> Self {
        let tokens: Vec<_> = tokens(definition, true).collect();
        let (items, options) = list(&tokens).unwrap_or_default();
        for item in &items {
            if let [Token::QuotedName(name), rest @ ..] = item
                && let Some(expression) = after(rest, &["GENERATED", "ALWAYS", "AS"])
                && let Some(column) = columns.iter_mut().find(|column| column.name == name.to_lowercase())
            {
                column.inputs = expression.iter().filter_map(quoted_name).collect();
            }
        }
        let engine = after(options, &["ENGINE"]).and_then(|rest| rest.get(1)?.name()).unwrap_or_default();
        let is_versioned = after(options, &["WITH", "SYSTEM", "VERSIONING"]).is_some();
        Self {
            columns,
            indexes: items.iter().filter_map(|item| index(item, engine)).collect(),
            foreign_keys: items.iter().filter_map(|item| foreign_key(item, id, folds_case)).collect(),
            engine: engine.into(),
            is_versioned,
            has_hidden_columns: is_versioned || after(&tokens, &["USING", "HASH"]).is_some(),
        }
    }

    pub fn position(&self, column: &str) -> Option<usize> {
        let column = column.to_lowercase();
        self.columns.iter().position(|known| known.name == column)
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        Some(&self.columns[self.position(name)?])
    }

    /// Adds the columns that the generated ones among `names` are computed from, through any number of steps.
    pub fn with_inputs(&self, mut names: Vec<String>) -> Vec<String> {
        let mut next = 0;
        while let Some(name) = names.get(next) {
            for input in self.column(name).into_iter().flat_map(|column| &column.inputs) {
                if self.position(input).is_some() && !names.contains(input) {
                    names.push(input.clone());
                }
            }
            next += 1;
        }
        names
    }

    /// Whether no two rows can agree on all of these columns.
    pub fn is_unique(&self, columns: &[String]) -> bool {
        let is_given = |part: &Option<String>| part.as_ref().is_some_and(|name| columns.contains(name));
        self.indexes.iter().any(|index| index.is_unique && index.parts.iter().all(is_given))
    }
}

impl Column {
    pub fn charset(&self) -> Option<&str> {
        self.declared.collation.as_ref()?.split('_').next()
    }
}

impl View {
    /// Reads `CREATE ... VIEW name [(columns)] AS query`.
    pub fn parse(mut definition: &str) -> Option<Self> {
        let mut heading = Vec::new();
        while !heading.last().is_some_and(|token: &Token| token.is("AS")) {
            let (token, rest) = split_token(definition, true)?;
            heading.push(token);
            definition = rest;
        }
        let names = list(&heading).unwrap_or_default().0.concat();
        let query =
            CHECK_OPTIONS.iter().find_map(|option| definition.strip_suffix(option)).unwrap_or(definition);
        Some(Self {
            query: query.trim().into(),
            columns: names.iter().filter_map(Token::name).map(String::from).collect(),
        })
    }
}

fn index(item: &[Token], engine: &str) -> Option<Index> {
    let kind = item.first().filter(|kind| kind.is_any(&["PRIMARY", "UNIQUE", "KEY"]))?;
    let (parts, options) = list(item)?;
    // MariaDB keeps a long unique key as a hash, which it does not search.
    let is_long_hash =
        kind.is("UNIQUE") && after(options, &["USING", "HASH"]).is_some() && engine != "MEMORY";
    Some(Index {
        parts: parts.iter().map(|part| quoted_name(part.first()?)).collect(),
        is_primary: kind.is("PRIMARY"),
        is_unique: !kind.is("KEY"),
        is_usable: !is_long_hash && !options.iter().any(|option| option.is_any(&["IGNORED", "INVISIBLE"])),
    })
}

/// Reads `FOREIGN KEY (columns) REFERENCES parent (columns) ON ...`, unless it changes no rows.
fn foreign_key(item: &[Token], child: &TableId, folds_case: bool) -> Option<ForeignKey> {
    let (columns, rest) = list(after(item, &["FOREIGN", "KEY"])?)?;
    let (schema, name, rest) = qualified_name(after(rest, &["REFERENCES"])?)?;
    let (parent_columns, clauses) = list(rest)?;
    let action = |event| match after(clauses, &["ON", event]) {
        Some([word, ..]) if word.is("CASCADE") => Action::Cascade,
        Some([word, value, ..]) if word.is("SET") && value.is("NULL") => Action::SetNull,
        Some([word, ..]) if word.is("SET") => Action::SetDefault,
        _ => Action::Restrict,
    };
    let names =
        |items: Vec<&[Token]>| items.concat().iter().filter_map(Token::name).map(str::to_lowercase).collect();
    let key = ForeignKey {
        columns: names(columns),
        parent: TableId::new(schema.unwrap_or(&child.schema), name, folds_case),
        parent_columns: names(parent_columns),
        on_delete: action("DELETE"),
        on_update: action("UPDATE"),
    };
    ([key.on_delete, key.on_update] != [Action::Restrict; 2]).then_some(key)
}

fn quoted_name(token: &Token) -> Option<String> {
    match token {
        Token::QuotedName(name) => Some(name.to_lowercase()),
        _ => None,
    }
}

type Tokens<'t, 'a> = &'t [Token<'a>];

/// The items of the first list in parentheses, and what follows it.
fn list<'t, 'a>(tokens: Tokens<'t, 'a>) -> Option<(Vec<Tokens<'t, 'a>>, Tokens<'t, 'a>)> {
    let mut start = 1 + tokens.iter().position(|token| *token == Token::Symbol('('))?;
    let mut items = Vec::new();
    let mut depth = 0;
    for (position, token) in tokens.iter().enumerate().skip(start) {
        match (token, depth) {
            (Token::Symbol(')'), 0) => {
                items.push(&tokens[start..position]);
                return Some((items, &tokens[position + 1..]));
            }
            (Token::Symbol(','), 0) => {
                items.push(&tokens[start..position]);
                start = position + 1;
            }
            (Token::Symbol('('), _) => depth += 1,
            (Token::Symbol(')'), _) => depth -= 1,
            _ => {}
        }
    }
    None
}

/// What follows the first occurrence of the keywords.
fn after<'t, 'a>(tokens: Tokens<'t, 'a>, keywords: &[&str]) -> Option<Tokens<'t, 'a>> {
    let is_phrase = |window: &[Token]| window.iter().zip(keywords).all(|(token, keyword)| token.is(keyword));
    Some(&tokens[tokens.windows(keywords.len()).position(is_phrase)? + keywords.len()..])
}
