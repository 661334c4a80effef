//! A table source, and the SQL for it that is the same in every dialect.

use tidewall_shield::PlaceholderKind;

use super::Syntax;
use crate::table_name::TableName;
use crate::{Columns, DefinitionError};

impl TableName {
    pub fn quoted(&self, syntax: &Syntax) -> String {
        self.schema.iter().chain([&self.name]).map(|part| syntax.quote(part)).collect::<Vec<_>>().join(".")
    }
}

#[derive(Clone, Debug)]
pub(crate) struct TableSource {
    pub syntax: &'static Syntax,
    pub name: TableName,
    /// One for each placeholder, in the key's order.
    pub key_columns: Vec<String>,
    pub key_kinds: Vec<PlaceholderKind>,
    pub columns: Columns,
    pub condition: Option<String>,
}

impl TableSource {
    pub fn quoted_keys(&self) -> Vec<String> {
        self.key_columns.iter().map(|name| self.syntax.quote(name)).collect()
    }

    /// Selects `keys` and then the value's columns, from the rows that pass `filter` and the condition.
    pub fn select(&self, keys: &[String], filter: &str) -> String {
        self.select_with(keys, &[], filter)
    }

    /// The same, with `extras` after the value's columns.
    pub fn select_with(&self, keys: &[String], extras: &[String], filter: &str) -> String {
        let values = match &self.columns {
            Columns::All => vec![format!("{}.*", self.syntax.quote(&self.name.name))],
            Columns::Named(names) => names.iter().map(|name| self.syntax.quote(name)).collect(),
        };
        self.select_only(&[keys, &values, extras].concat(), filter)
    }

    pub fn select_keys(&self) -> String {
        self.select_only(&self.quoted_keys(), "1 = 1")
    }

    fn select_only(&self, columns: &[String], filter: &str) -> String {
        let condition = self.condition.as_ref().map(|sql| format!("({sql}) AND ")).unwrap_or_default();
        format!(
            "SELECT {} FROM {} WHERE {condition}({filter})",
            columns.join(", "),
            self.name.quoted(self.syntax)
        )
    }

    /// Finds the key's columns and then the value's in `all`. `names_equal` compares names as the database does.
    pub fn pick<'a, C>(
        &self,
        all: &'a [(String, C)],
        names_equal: fn(&str, &str) -> bool,
    ) -> Result<Vec<&'a (String, C)>, DefinitionError> {
        let find = |setting, wanted: &String| {
            all.iter().find(|(name, _)| names_equal(name, wanted)).ok_or_else(|| {
                let names: Vec<_> = all.iter().map(|(name, _)| name.as_str()).collect();
                let problem = format!("the table `{}` has no column `{wanted}`", self.name);
                DefinitionError::new(setting, problem, format!("name one of {}", names.join(", ")))
            })
        };
        let keys = self.key_columns.iter().map(|name| find("key", name));
        match &self.columns {
            Columns::All => keys.chain(all.iter().map(Ok)).collect(),
            Columns::Named(names) => keys.chain(names.iter().map(|name| find("columns", name))).collect(),
        }
    }

    pub fn unsupported_key_type(column: &str, type_name: &str) -> DefinitionError {
        let problem = format!("the column `{column}` is of type {type_name}, which no key can spell exactly");
        DefinitionError::new("key", problem, "use another column, or write a `query`")
    }
}

pub(crate) struct Index {
    /// In order. An expression has an empty name.
    pub columns: Vec<String>,
    pub is_primary: bool,
    pub is_unique: bool,
    pub is_partial: bool,
}
