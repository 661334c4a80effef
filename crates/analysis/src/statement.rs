//! The SQL to analyse, and how a key's parts reach it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// MySQL and MariaDB.
    MySql,
    Postgres,
}

impl Dialect {
    pub fn quote(self, name: &str) -> String {
        match self {
            Self::MySql => format!("`{}`", name.replace('`', "``")),
            Self::Postgres => format!("\"{}\"", name.replace('"', "\"\"")),
        }
    }
}

/// The query that loads one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    pub dialect: Dialect,
    /// One query with the dialect's markers: `?`, or `$1`, `$2` and so on.
    pub sql: String,
    /// The names of the key's placeholders, in order.
    pub placeholders: Vec<String>,
    /// One for each marker, in order.
    pub parameters: Vec<Parameter>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// Its position in [`Statement::placeholders`].
    pub placeholder: usize,
    pub binding: Binding,
}

/// Which key text the loader sends for a parameter, and as what. That decides how many spellings reach one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    /// Only an integer's one spelling, as a number.
    Integer,
    /// Any text or bytes, as they are.
    Text,
    /// Only a UUID in lower case with dashes, as text or as the database's UUID type.
    Uuid,
    /// Only a UUID in lower case with dashes, as its 16 bytes.
    UuidBytes,
    /// Only the one spelling of a value of the compared column's type, such as a date.
    Typed,
    /// A table source's key: a row answers only the key that its column spells, byte for byte.
    Spelled,
    /// A table source's UUID key, which its column holds as 16 bytes or spells.
    SpelledUuid,
}
