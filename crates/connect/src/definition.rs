//! How a source's values are fetched and rendered, as the user declared it.

use std::collections::BTreeMap;

use tidewall_shield::{Pattern, PlaceholderKind, TracedTable};

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Definition {
    pub key: Pattern,
    pub fetch: Fetch,
    pub format: Format,
    /// By name, the columns whose values take another form than their type gives them.
    pub render: BTreeMap<String, Render>,
    /// SQL listing the keys to warm, in place of every key.
    pub warm_query: Option<String>,
    /// For an origin that follows changes: rules beside the derived ones, for tables that the SQL does not show.
    pub invalidated_by: Vec<Rule>,
    /// For an origin that follows changes: tables and stored functions that are left to the source's `ttl`.
    pub ignore_changes: Vec<String>,
}

/// A table whose changes invalidate a source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rule {
    pub table: String,
    /// The key that a row affects; placeholders name the table's columns. `None` is every key.
    pub key: Option<Pattern>,
}

impl Rule {
    pub fn new(table: impl Into<String>, key: Option<Pattern>) -> Self {
        Self { table: table.into(), key }
    }

    /// Refuses a `key` that would invalidate none of the source's.
    pub(crate) fn verify(&self, source_key: &Pattern) -> Result<(), DefinitionError> {
        let Some(key) = &self.key else { return Ok(()) };
        let parts = key.placeholders().iter().map(|placeholder| match placeholder.kind() {
            PlaceholderKind::Uuid => &[0; 16][..],
            _ => b"1",
        });
        let mut sample = Vec::new();
        key.spell(&parts.collect::<Vec<_>>(), &mut sample);
        let wildcards = |pattern: &Pattern| pattern.to_string().matches('*').count();
        let (problem, remedy) = if wildcards(key) > wildcards(source_key) {
            (
                format!("`*` is no wildcard in `{key}`"),
                "remove the rule if the SQL shows its table, and otherwise its `key`",
            )
        } else if !source_key.matches(&sample) {
            (format!("`{key}` spells no key of `{source_key}`"), "give both the same literal text and kinds")
        } else {
            return Ok(());
        };
        Err(DefinitionError::new("invalidated-by", problem, remedy))
    }
}

impl Definition {
    pub fn new(key: Pattern, fetch: Fetch) -> Self {
        Self {
            key,
            fetch,
            format: Format::default(),
            render: BTreeMap::new(),
            warm_query: None,
            invalidated_by: Vec::new(),
            ignore_changes: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fetch {
    /// The key's placeholders name columns that identify one row.
    Table { table: String, columns: Columns, condition: Option<String> },
    /// SQL with `{name}` placeholders.
    Query { query: String, keys_query: Option<String> },
    /// An HTTP path with `{name}` placeholders.
    Path(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Columns {
    All,
    Named(Vec<String>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// The row as an object.
    #[default]
    Json,
    /// Every row, as an array that may be empty.
    JsonRows,
    /// One column, raw. NULL is absent.
    Value,
    /// The row as a hash, with a field for each column that is not NULL.
    Hash,
}

/// A form for a column's values. NULL stays as it is, and an array's elements each take the form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Render {
    /// A number, a boolean or JSON becomes a string that holds its text.
    String,
    /// Text is nested as JSON. A key fails if its text is not JSON.
    Json,
}

impl Render {
    /// As the file has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Json => "json",
        }
    }
}

/// A setting that cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{setting}: {problem}; {remedy}")]
#[non_exhaustive]
pub struct DefinitionError {
    /// The setting's name in the file, such as `url` or `keys-query`.
    pub setting: &'static str,
    pub problem: String,
    pub remedy: String,
}

impl DefinitionError {
    pub(crate) fn new(setting: &'static str, problem: impl ToString, remedy: impl ToString) -> Self {
        Self { setting, problem: problem.to_string(), remedy: remedy.to_string() }
    }
}

/// What [`Connector::inspect`](crate::Connector::inspect) finds of a source that would work.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inspection {
    pub warnings: Vec<Warning>,
    /// How the changes of each table reach the source, if its origin follows them.
    pub tables: Vec<TracedTable>,
    /// Why each key takes a request of its own. `None` if keys share statements, for as long as that is faster.
    pub unbatched_because: Option<String>,
}

/// A setting that works, but at a risk.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Warning {
    /// The setting's name in the file.
    pub setting: &'static str,
    /// The risk and its remedy.
    pub message: String,
}

impl Warning {
    pub(crate) fn new(setting: &'static str, message: impl ToString) -> Self {
        Self { setting, message: message.to_string() }
    }

    pub(crate) fn unused_placeholder(setting: &'static str, name: &str) -> Self {
        let risk = "so endless different keys load the same value";
        Self::new(setting, format!("{{{name}}} is never used, {risk}; use it, or remove it from the key"))
    }
}

/// The position in `key` of the placeholder that `{inside}` refers to. A kind, as in `id:int`, is ignored.
pub(crate) fn find_placeholder(
    key: &Pattern,
    inside: &str,
    setting: &'static str,
) -> Result<usize, DefinitionError> {
    let name = inside.split(':').next().unwrap_or(inside);
    key.placeholders().iter().position(|placeholder| placeholder.name() == name).ok_or_else(|| {
        let problem = format!("{{{name}}} is not a placeholder of the key `{key}`");
        DefinitionError::new(setting, problem, "use the same name in both")
    })
}
