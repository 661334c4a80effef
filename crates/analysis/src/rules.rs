//! What the analysis gives: for each table, how a changed row leads to keys.

use std::fmt;

use crate::catalog::{Name, Table};
use crate::lookup::Lookup;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Analysis {
    /// One for each table, however often the statement reads it.
    pub tables: Vec<TableRules>,
    /// The views that were inlined, by the catalog's names. DDL on one calls for a new analysis.
    pub views: Vec<Name>,
    /// The stored functions and the like that may read tables, which `tables` then lacks.
    pub opaque_functions: Vec<Name>,
    /// Whether the result may differ with no change to a table, as by the time or by chance.
    pub is_unsteady: bool,
    pub keys_query: Option<KeysQuery>,
}

impl Analysis {
    /// The most tables that one lookup joins, or 0 if there is no lookup.
    pub fn lookup_depth(&self) -> usize {
        let routes =
            self.tables.iter().flat_map(|table| &table.traces).filter_map(|trace| match &trace.route {
                Route::Lookup(lookup) => Some(lookup.hops.len()),
                _ => None,
            });
        routes.max().unwrap_or(0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableRules {
    pub table: Table,
    /// Apply every one to each changed row. A self join, a UNION or an OR gives several.
    pub traces: Vec<Trace>,
}

/// One way in which a table's rows bear on keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    /// Skip an UPDATE whose images agree on all of these columns. They are sorted, and include the route's.
    pub mentioned: Vec<usize>,
    /// If not, a change never gives a row to a key that had none, so the gate need not hear of it.
    pub can_add_keys: bool,
    /// Follow it from the row's old image and from its new one. An image with NULL in a column of the route bears
    /// on no key.
    pub route: Route,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// The row's own columns give these placeholders: at least one, each once, in the key's order. Unless they are
    /// all of the key's and each is [`Fold::Exact`], they name a group.
    Direct(Vec<KeyPart>),
    Lookup(Lookup),
    WholeSource(Untraced),
}

/// A column that gives a placeholder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyPart {
    pub placeholder: usize,
    pub column: usize,
    pub encoding: Encoding,
    /// Every key whose part folds to the same as the encoded value is meant.
    pub fold: Fold,
}

/// How a column's key text, which for a binary column is its bytes, becomes a key's part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Encoding {
    Plain,
    /// As hexadecimal digits in lower case.
    Hex,
    /// 16 bytes as a UUID.
    Uuid,
    /// 16 bytes from `UUID_TO_BIN(x, 1)` as a UUID.
    SwappedUuid,
}

impl Encoding {
    /// `None` if no key leads to this value.
    pub fn encode(self, value: &[u8]) -> Option<Vec<u8>> {
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let fields = match self {
            Self::Plain => return Some(value.into()),
            Self::Hex => return Some(hex(value).into_bytes()),
            Self::Uuid => [0..4, 4..6, 6..8, 8..10, 10..16],
            Self::SwappedUuid => [4..8, 2..4, 0..2, 8..10, 10..16],
        };
        (value.len() == 16).then(|| fields.map(|field| hex(&value[field])).join("-").into_bytes())
    }
}

/// Which differences between two texts a comparison may ignore. Up to `Collation`, each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fold {
    Exact,
    /// Spaces at the end.
    Padding,
    /// Whatever `lower()` or `upper()` removes, in any locale.
    Case,
    /// Accents, expansions and ignorable characters.
    Collation,
    /// Only for hexadecimal text: case, leading zeros, and all that is not a digit.
    Hex,
}

/// Why a change empties the source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Untraced {
    pub cause: Cause,
    /// A clause for people, such as "no index on `orders` starts with `product_id`".
    pub reason: String,
    /// The one SQL statement that would mend it, without a semicolon.
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// No chain of equalities leads from the table to a placeholder.
    Unanchored,
    /// A lookup would have to scan a table.
    NoIndex,
    /// An equality compares different types or collations, or one with no known fold.
    Incomparable,
}

impl fmt::Display for Untraced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

/// A listing that holds every key that has a row, and perhaps more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeysQuery {
    /// It has one column for each placeholder, in order and named after it. Each is the part's plain key text.
    pub sql: String,
    /// The one table that it reads, as a position in [`Analysis::tables`]. A gate that is built from `sql` need hear
    /// only of this table's changes, and must hear of them whatever [`Trace::can_add_keys`] says.
    pub table: usize,
}
