//! Folding the spellings that a database takes for equal into one.

mod text;

use std::borrow::Cow;

use smallvec::{SmallVec, smallvec};

/// Part of every group's name. It changes with any fold, so that nodes which fold differently share no entries.
pub(super) const FOLD_VERSION: u8 = 1;

/// Which spellings of a placeholder count as one. Folding more together than the database does costs loads, and
/// folding less leaves keys stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Fold {
    /// Only the same bytes.
    Exact,
    /// UTF-8 text, whatever its case, accents, width, spaces and punctuation. It covers `lower()` and `upper()`, and
    /// MySQL's and MariaDB's collations that are for no one language, with `latin1_swedish_ci`.
    Text,
    /// Hexadecimal digits, whatever their case, their leading zeros and what lies between them.
    Hex,
}

impl Fold {
    /// The folded forms of `text`. Texts that the database takes for equal have one in common. There are several,
    /// four at most, only where collations disagree.
    #[doc(hidden)]
    pub fn forms(self, text: &[u8]) -> SmallVec<[Cow<'_, [u8]>; 1]> {
        match self {
            Self::Exact => smallvec![Cow::Borrowed(text)],
            Self::Text => text::forms(text).into_iter().map(|form| Cow::Owned(form.into_bytes())).collect(),
            Self::Hex => {
                let digits = text.iter().filter(|byte| byte.is_ascii_hexdigit()).map(u8::to_ascii_lowercase);
                smallvec![Cow::Owned(digits.skip_while(|&digit| digit == b'0').collect())]
            }
        }
    }
}
