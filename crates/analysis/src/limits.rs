//! Bounds on what is analysed, so that any input takes little time, memory and stack.

use crate::refusal::Refusal;

#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub most: usize,
    what: &'static str,
}

/// Of the statement, and of each view.
pub(crate) const BYTES: Limit = Limit { most: 256 << 10, what: "bytes of SQL" };
/// Of the statement and all of its views together.
pub(crate) const TOKENS: Limit = Limit { most: 50_000, what: "tokens" };
/// MySQL prints a view of 61 tables, its most, with a level for each.
pub(crate) const NESTING: Limit = Limit { most: 100, what: "levels of nesting" };
/// The parser may read the inside of these twice, which doubles its work with each level.
pub(crate) const BACKTRACKING: Limit = Limit { most: 1_000_000, what: "steps of parsing" };
pub(crate) const DEPTH: Limit = Limit { most: 400, what: "levels of nesting with its views inlined" };
pub(crate) const TABLES: Limit = Limit { most: 256, what: "tables with its views inlined" };
pub(crate) const TERMS: Limit = Limit { most: 100_000, what: "terms and columns with its views inlined" };
pub(crate) const COMPARISONS: Limit = Limit { most: 20_000_000, what: "steps of name resolution" };

/// Enough for [`NESTING`] in a debug build, whose parser has very large frames. Only what is used is resident.
pub(crate) const STACK_BYTES: usize = 128 << 20;

impl Limit {
    pub fn check(self, count: usize) -> Result<(), Refusal> {
        if count > self.most { Err(self.refusal()) } else { Ok(()) }
    }

    pub fn refusal(self) -> Refusal {
        Refusal::TooLarge { what: self.what, limit: self.most }
    }
}
