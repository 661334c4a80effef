//! Groups: the keys of a source that a changed row bears on together, though it spells none of them.

/// Which spellings of a placeholder count as one. Folding more together than the database does costs loads, and
/// folding less leaves keys stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Fold {
    /// Only the same bytes.
    Exact,
    /// UTF-8 text, whatever its case, accents, width, spaces and punctuation.
    Text,
    /// Hexadecimal digits, whatever their case, their leading zeros and what lies between them.
    Hex,
}

/// A way to divide a source's keys into groups: by some of their placeholders, each with a fold.
///
/// By `user` alone, `orders:7:1` and `orders:7:2` are in one group. With [`Fold::Text`], so are `login:bob` and
/// `login:BOB`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Grouping {
    parts: Vec<(usize, Fold)>,
}

impl Grouping {
    /// Each part is a place in [`Pattern::placeholders`](crate::Pattern::placeholders), with its fold.
    pub fn new(parts: impl IntoIterator<Item = (usize, Fold)>) -> Self {
        Self { parts: parts.into_iter().collect() }
    }

    pub fn parts(&self) -> &[(usize, Fold)] {
        &self.parts
    }
}
