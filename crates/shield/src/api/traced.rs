//! How a feed leads from a changed row to a source's keys, and why it sometimes cannot.

/// How the changes of one table reach a source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TracedTable {
    pub table: String,
    pub tracing: Tracing,
}

impl TracedTable {
    pub fn new(table: impl Into<String>, tracing: Tracing) -> Self {
        Self { table: table.into(), tracing }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tracing {
    /// A changed row gives its keys, or their group.
    ByKey,
    /// A query finds the keys that a changed row bears on.
    ByLookup,
    /// A change invalidates the source. `mend` is the statement that would avoid that, if there is one.
    WholeSource { reason: String, mend: Option<String> },
    /// The source's settings say to pass over its changes.
    Ignored,
}

impl Tracing {
    /// Its name in reports and metrics.
    pub fn name(&self) -> &'static str {
        match self {
            Self::ByKey => "key",
            Self::ByLookup => "lookup",
            Self::WholeSource { .. } => "source",
            Self::Ignored => "ignored",
        }
    }
}

/// Why a feed invalidated a whole source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FlushCause {
    /// No rule leads from the table's rows to keys.
    Untraced,
    /// The log left out a column that a rule needs, or gave a value that cannot be read.
    RowImage,
    /// A foreign key changed rows that the log leaves out.
    Cascade,
    Truncate,
    /// DDL, a table swap, or any other difference in the catalogue.
    Schema,
    /// The log has a statement in place of its rows.
    Statement,
    /// More rows or keys changed than are worth tracing.
    TooMany,
    /// A lookup failed, or could not begin in time.
    LookupFailed,
    /// The stream came back, and may have missed changes.
    Gap,
    /// The feed gave no cause.
    Other,
}

impl FlushCause {
    pub const ALL: &[Self] = &[
        Self::Untraced,
        Self::RowImage,
        Self::Cascade,
        Self::Truncate,
        Self::Schema,
        Self::Statement,
        Self::TooMany,
        Self::LookupFailed,
        Self::Gap,
        Self::Other,
    ];

    /// Its name in reports and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Untraced => "untraced",
            Self::RowImage => "row_image",
            Self::Cascade => "cascade",
            Self::Truncate => "truncate",
            Self::Schema => "schema",
            Self::Statement => "statement",
            Self::TooMany => "too_many",
            Self::LookupFailed => "lookup_failed",
            Self::Gap => "gap",
            Self::Other => "other",
        }
    }
}

/// A change that cannot be traced to keys, for [`Changes::flush`](crate::Changes::flush).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Flush {
    pub cause: FlushCause,
    /// The table that changed, if one is known.
    pub table: Option<String>,
    /// Whether a key may have a value now that had none. That opens the gate until it is rebuilt.
    pub may_add_keys: bool,
}

impl Flush {
    /// It names no table, and may add keys.
    pub fn new(cause: FlushCause) -> Self {
        Self { cause, table: None, may_add_keys: true }
    }

    pub fn of_table(self, table: impl ToString) -> Self {
        Self { table: Some(table.to_string()), ..self }
    }

    /// Every key that was absent is still absent, so the gate stays closed.
    pub fn adding_no_keys(self) -> Self {
        Self { may_add_keys: false, ..self }
    }
}

/// How many flushes each cause has had.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FlushCounts([u64; FlushCause::ALL.len()]);

impl FlushCounts {
    pub fn of(&self, cause: FlushCause) -> u64 {
        self.0[cause as usize]
    }

    pub(crate) fn add(&mut self, cause: FlushCause) {
        self.0[cause as usize] += 1;
    }
}
