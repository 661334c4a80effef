//! The categories that ACL rules name, as in `+@read`.

use crate::{ADMIN, BLOCKS, DANGEROUS, FAST, Flags, READ, WRITE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    Keyspace,
    Read,
    Write,
    Set,
    SortedSet,
    List,
    Hash,
    String,
    Bitmap,
    HyperLogLog,
    Geo,
    Stream,
    PubSub,
    Admin,
    Fast,
    Slow,
    Blocking,
    Dangerous,
    Connection,
    Transaction,
    Scripting,
    Bloom,
}

impl Category {
    /// Each with its name, in the order of the variants, which is the order in which Redis lists them.
    const NAMED: [(Self, &str); 22] = [
        (Self::Keyspace, "keyspace"),
        (Self::Read, "read"),
        (Self::Write, "write"),
        (Self::Set, "set"),
        (Self::SortedSet, "sortedset"),
        (Self::List, "list"),
        (Self::Hash, "hash"),
        (Self::String, "string"),
        (Self::Bitmap, "bitmap"),
        (Self::HyperLogLog, "hyperloglog"),
        (Self::Geo, "geo"),
        (Self::Stream, "stream"),
        (Self::PubSub, "pubsub"),
        (Self::Admin, "admin"),
        (Self::Fast, "fast"),
        (Self::Slow, "slow"),
        (Self::Blocking, "blocking"),
        (Self::Dangerous, "dangerous"),
        (Self::Connection, "connection"),
        (Self::Transaction, "transaction"),
        (Self::Scripting, "scripting"),
        (Self::Bloom, "bloom"),
    ];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::NAMED.into_iter().map(|(category, _)| category)
    }

    /// Takes a name in any case, without the `@`.
    pub fn find(name: &str) -> Option<Self> {
        Self::all().find(|category| category.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].1
    }
}

/// A set of categories.
#[derive(Clone, Copy)]
pub struct Categories(u32);

impl Categories {
    pub const fn of(categories: &[Category]) -> Self {
        match categories {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u32 | Self::of(rest).0),
        }
    }

    /// Those that follow from a command's flags and from its family's category.
    pub(crate) fn implied(flags: Flags, family: Option<Category>) -> Self {
        let has = |wanted: Flags| flags & wanted != 0;
        let is_implied = |&category: &Category| match category {
            // `+@read` must not allow scripts, not even those that only read.
            Category::Read => has(READ) && family != Some(Category::Scripting),
            Category::Write => has(WRITE),
            Category::Admin => has(ADMIN),
            Category::Dangerous => has(ADMIN | DANGEROUS),
            Category::Fast => has(FAST),
            Category::Slow => !has(FAST),
            Category::Blocking => has(BLOCKS),
            other => family == Some(other),
        };
        Self::of(&Category::all().filter(is_implied).collect::<Vec<_>>())
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn contains(self, category: Category) -> bool {
        self.0 & 1 << category as u32 != 0
    }

    pub fn iter(self) -> impl Iterator<Item = Category> {
        Category::all().filter(move |&category| self.contains(category))
    }
}
