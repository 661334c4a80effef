//! What a database says of its tables, for writing a first configuration.

use tidewall_shield::PlaceholderKind;

/// A table that the user may read.
#[derive(Clone, Debug)]
pub struct ListedTable {
    pub schema: String,
    pub name: String,
    /// Whether its name alone finds it.
    pub is_in_default_schema: bool,
}

impl ListedTable {
    /// As the `table` setting takes it, where the first dot ends a schema's name.
    pub fn setting(&self) -> String {
        if self.is_in_default_schema && !self.name.contains('.') {
            self.name.clone()
        } else {
            format!("{}.{}", self.schema, self.name)
        }
    }
}

#[derive(Clone, Debug)]
pub struct Table {
    pub columns: Vec<Column>,
    /// The primary key, the other unique keys from the shortest on, and the foreign keys. No two have the same columns.
    pub keys: Vec<Key>,
    /// The columns that `render` may suit.
    pub contents: Vec<(String, Content)>,
}

/// What a column's declaration says that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Integers of 64 bits.
    BigInteger,
    /// Text that the database has verified to be JSON.
    CheckedJson,
    /// Text that is meant to be JSON.
    UncheckedJson,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// The name of its type, if that has no form in JSON.
    pub unrenderable: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Key {
    pub kind: KeyKind,
    pub columns: Vec<String>,
    /// The columns, or why they cannot be part of a key.
    pub parts: Result<Vec<KeyPart>, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    Primary,
    Unique,
    Foreign,
}

#[derive(Clone, Debug)]
pub struct KeyPart {
    pub column: String,
    /// The narrowest kind of placeholder that its type suggests.
    pub kind: PlaceholderKind,
    /// Whether only its values can tell if that kind is right.
    pub is_guess: bool,
}

/// What an administrator must do before the changes of some tables can be followed.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// In order, and each on one line. They may be run again.
    pub statements: Vec<String>,
    /// The database to run them in, where that matters.
    pub database: Option<String>,
    /// What is left to do after them.
    pub by_hand: Option<String>,
    /// The tables whose changes are never in the log.
    pub unlogged: Vec<String>,
}
