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
    /// Each set of columns that identifies a row: the primary key, and then the others, shortest first.
    pub unique_keys: Vec<UniqueKey>,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// The name of its type, if that has no form in JSON.
    pub unrenderable: Option<String>,
}

#[derive(Clone, Debug)]
pub struct UniqueKey {
    pub is_primary: bool,
    /// The columns, or why they cannot be part of a key.
    pub parts: Result<Vec<KeyPart>, String>,
}

#[derive(Clone, Debug)]
pub struct KeyPart {
    pub column: String,
    /// The narrowest kind of placeholder that its type suggests.
    pub kind: PlaceholderKind,
    /// Whether only its values can tell if that kind is right.
    pub is_guess: bool,
}
