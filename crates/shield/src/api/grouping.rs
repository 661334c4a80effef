//! Groups: the keys of a source that a changed row bears on together, though it spells none of them.

use std::borrow::Cow;

use smallvec::{SmallVec, smallvec};
use xxhash_rust::xxh3::xxh3_64;

use super::fold::FOLD_VERSION;
use super::{Fold, Pattern};

/// Each part that is folded as text can multiply a key's groups by four. Leaving out the rest only makes groups larger.
const MOST_TEXT_PARTS: usize = 3;

/// A way to divide a source's keys into groups: by some of their placeholders, each with a fold.
///
/// By `user` alone, `orders:7:1` and `orders:7:2` are in one group. With [`Fold::Text`], so are `login:bob` and
/// `login:BOB`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Grouping {
    parts: Vec<(usize, Fold)>,
}

/// A digest of a grouping and of folded values, which is the same on every node. A collision only invalidates more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Group(pub u64);

impl Group {
    pub(crate) fn to_bytes(self) -> [u8; 8] {
        self.0.to_le_bytes()
    }
}

pub(crate) type Groups = SmallVec<[Group; 2]>;

impl Grouping {
    /// Each part is a place in [`Pattern::placeholders`], with its fold.
    pub fn new(parts: impl IntoIterator<Item = (usize, Fold)>) -> Self {
        Self { parts: parts.into_iter().collect() }
    }

    pub fn parts(&self) -> &[(usize, Fold)] {
        &self.parts
    }

    /// If each of its groups is one key: where each placeholder is among its parts.
    pub(crate) fn key_order(&self, pattern: &Pattern) -> Option<SmallVec<[usize; 2]>> {
        let position = |placeholder| self.parts.iter().position(|&part| part == (placeholder, Fold::Exact));
        (0..pattern.placeholders().len()).map(position).collect()
    }

    /// `values` has the text of each part.
    fn groups_of<'v>(&self, values: impl Iterator<Item = Cow<'v, [u8]>>) -> Groups {
        let mut names: SmallVec<[Vec<u8>; 1]> = smallvec![vec![FOLD_VERSION]];
        let mut text_parts = 0;
        for (&(placeholder, fold), value) in self.parts.iter().zip(values) {
            text_parts += usize::from(fold == Fold::Text);
            if fold == Fold::Text && text_parts > MOST_TEXT_PARTS {
                continue;
            }
            let forms = fold.forms(&value);
            let extended = |name: &[u8], form: &[u8]| {
                let len = (form.len() as u32).to_le_bytes();
                [name, &part_bytes(placeholder, fold), &len, form].concat()
            };
            names = names.iter().flat_map(|name| forms.iter().map(|form| extended(name, form))).collect();
        }
        names.iter().map(|name| Group(xxh3_64(name))).collect()
    }
}

fn part_bytes(placeholder: usize, fold: Fold) -> [u8; 3] {
    let [low, high] = (placeholder as u16).to_le_bytes();
    [low, high, fold as u8]
}

/// The groupings of one source, without those that stand for single keys.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Groupings {
    pattern: Pattern,
    /// Sorted, and never empty.
    declared: Vec<Grouping>,
    /// Its groups are the spellings of one key. There is none if no placeholder is folded.
    spelling: Option<Grouping>,
}

impl Groupings {
    pub(crate) fn new(pattern: &Pattern, groupings: &[Grouping]) -> Option<Self> {
        let placeholders = pattern.placeholders().len();
        let parts = || groupings.iter().flat_map(Grouping::parts);
        assert!(
            parts().all(|&(place, _)| place < placeholders),
            "a grouping is of the pattern's placeholders"
        );
        let mut declared: Vec<_> =
            groupings.iter().filter(|grouping| grouping.key_order(pattern).is_none()).cloned().collect();
        declared.sort_unstable();
        declared.dedup();
        let spelling = parts().any(|&(_, fold)| fold != Fold::Exact).then(|| {
            Grouping::new(
                (0..placeholders).filter_map(|place| Some((place, coarsest_fold(&declared, place)?))),
            )
        });
        (!declared.is_empty()).then(|| Self { pattern: pattern.clone(), declared, spelling })
    }

    pub(crate) fn len(&self) -> usize {
        self.declared.len()
    }

    /// Equal on two nodes only if they put keys in the same groups.
    pub(crate) fn digest(&self) -> u64 {
        let mut bytes = vec![FOLD_VERSION];
        for grouping in &self.declared {
            bytes.extend((grouping.parts.len() as u16).to_le_bytes());
            bytes
                .extend(grouping.parts.iter().flat_map(|&(placeholder, fold)| part_bytes(placeholder, fold)));
        }
        xxh3_64(&bytes)
    }

    /// All the groups that a key is in.
    pub(crate) fn of_key(&self, key: &[u8]) -> Groups {
        self.groups_by(&self.declared, key)
    }

    /// The groups that a change to these values reaches, or `None` if the grouping was not declared.
    pub(crate) fn of_values(&self, grouping: &Grouping, values: &[&[u8]]) -> Option<Groups> {
        self.declared.binary_search(grouping).ok()?;
        let placeholders = self.pattern.placeholders();
        let texts = grouping
            .parts
            .iter()
            .zip(values)
            .map(|(&(place, _), value)| placeholders[place].kind().spell(value));
        Some(grouping.groups_of(texts))
    }

    /// The groups of the key's other spellings, if it can have any.
    pub(crate) fn of_spellings(&self, key: &[u8]) -> Option<Groups> {
        Some(self.groups_by(std::slice::from_ref(self.spelling.as_ref()?), key))
    }

    /// As [`of_spellings`](Self::of_spellings), for a key's parts. They need not spell a key that matches: a row with
    /// a colon may equal a key with something else in its place.
    pub(crate) fn of_spellings_of_parts(&self, parts: &[&[u8]]) -> Option<Groups> {
        let spelling = self.spelling.as_ref()?;
        let placeholders = self.pattern.placeholders();
        let text = |&(place, _): &(usize, Fold)| {
            placeholders[place].kind().spell(parts.get(place).copied().unwrap_or_default())
        };
        Some(spelling.groups_of(spelling.parts.iter().map(text)))
    }

    fn groups_by(&self, groupings: &[Grouping], key: &[u8]) -> Groups {
        let Some(parsed) = self.pattern.parse(key) else { return Groups::new() };
        let text = |&(place, _): &(usize, Fold)| Cow::Borrowed(&key[parsed.parts[place].clone()]);
        groupings.iter().flat_map(|grouping| grouping.groups_of(grouping.parts.iter().map(text))).collect()
    }
}

/// `None` if the placeholder has two folds of which neither is coarser, so that it must be left out.
fn coarsest_fold(groupings: &[Grouping], placeholder: usize) -> Option<Fold> {
    let parts = groupings.iter().flat_map(Grouping::parts);
    let mut folds =
        parts.filter(|&&(place, fold)| place == placeholder && fold != Fold::Exact).map(|&(_, fold)| fold);
    let Some(first) = folds.next() else { return Some(Fold::Exact) };
    folds.all(|fold| fold == first).then_some(first)
}
