//! What the caller has read from the database's catalog.

use std::collections::HashMap;
use std::fmt;

use crate::rules::Fold;
use crate::statement::Dialect;

/// The name of a relation or function, without quotes. PostgreSQL's bare names are in lower case already.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name {
    /// `None` stands for the connection's database or search path.
    pub schema: Option<String>,
    pub name: String,
}

impl Name {
    pub fn quoted(&self, dialect: Dialect) -> String {
        match &self.schema {
            Some(schema) => format!("{}.{}", dialect.quote(schema), dialect.quote(&self.name)),
            None => dialect.quote(&self.name),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// An entry that the catalog lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    Relation(Name),
    Function(Name),
}

/// Each entry stands under the name that its [`Need`] gave.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    pub relations: HashMap<Name, Relation>,
    pub functions: HashMap<Name, Function>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Relation {
    Table(Table),
    View(View),
    /// It is missing, hidden, or of a kind that has no log. The text says so, with the remedy.
    Unavailable(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    /// Its schema and name as the catalog has them, so that two ways to write it give one table.
    pub name: Name,
    /// Invisible columns too. Rules name a column by its position here.
    pub columns: Vec<Column>,
    /// Positions in `columns`. Empty if there is none.
    pub primary_key: Vec<usize>,
    /// The leading plain columns of each other index that can find equal values in all rows: not a partial,
    /// invalid, invisible or full-text one.
    pub indexes: Vec<Vec<usize>>,
    /// The USING expression of each row security policy that applies to the loader's SELECT.
    pub policies: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub comparison: Comparison,
    pub is_nullable: bool,
    /// A generated column whose value the log may lack, such as a virtual one. It leads to no key, and to mention
    /// it is to mention every column of its table.
    pub is_virtual: bool,
    /// MySQL's INVISIBLE: `*` and NATURAL JOIN leave it out.
    pub is_invisible: bool,
}

/// How `=` compares a column's values. Only columns of equal kinds link tables.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// Of any width or sign.
    Integer,
    Text {
        /// Equal for two columns only if they compare alike. On MySQL it is the collation. On PostgreSQL it is
        /// `text` for text and varchar with any deterministic collation, else `bpchar`, `citext` or the collation.
        collation: String,
        /// At least as coarse as the collation. `None` if no such fold is known: it then links, but gives no key.
        fold: Option<Fold>,
    },
    /// BINARY, VARBINARY, BLOB and bytea.
    Binary,
    Uuid,
    /// A type, named here, whose equal values have one key text: a date, a boolean, an enum of PostgreSQL.
    Exact(String),
    /// A type, named here, whose equal values may be spelled differently, as decimals are. It links, but gives no key.
    Inexact(String),
    /// It neither links nor gives a key: floats, JSON, arrays, and whatever the feed cannot format.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    /// Its schema and name as the catalog has them.
    pub name: Name,
    /// Its query, as the database prints it.
    pub sql: String,
    /// Its columns' names. If empty, they are those of the query.
    pub columns: Vec<String>,
    /// The schema of the bare names in `sql`: the view's own on MySQL, and `None` on PostgreSQL, which prints a
    /// view for the search path of the session that asks.
    pub default_schema: Option<String>,
}

/// All functions of one name. Where overloads differ, give the last variant that any of them has.
///
/// MySQL's usual built-in functions are never asked for. There, a name that is no stored function which the account
/// can see is [`FunctionBody::MayReadTables`] too, since it may be a hidden or a loadable one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    pub kind: FunctionKind,
    pub body: FunctionBody,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FunctionKind {
    Scalar,
    /// It may give several rows, or none.
    Set,
    /// An aggregate or a window function.
    Aggregate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FunctionBody {
    /// It is in `pg_catalog`. The analysis knows which of those read tables or the clock.
    BuiltIn,
    /// It depends on its arguments alone: IMMUTABLE, or an aggregate over such functions.
    Pure,
    /// It reads no table, but may depend on the time or on chance.
    Unsteady,
    MayReadTables,
}
