//! Narrows many patterns down to the few that a key could match, by looking at a few of its bytes.
//!
//! A pattern fixes the bytes of its literals at known places. Only `{name:rest}` can hold a colon, and it comes
//! last, so a literal's place is known if it begins the key, ends it, or has a colon. Each branch of the tree looks
//! at the place that tells its patterns apart best. Patterns that differ only elsewhere are tried in turn.

use std::collections::BTreeMap;

use crate::api::Pattern;

pub(super) enum PatternTree {
    /// The numbers of patterns, in rising order.
    Leaf(Vec<usize>),
    Branch(Branch),
}

pub(super) struct Branch {
    place: Place,
    lowest_byte: u8,
    /// For each byte from the lowest on, the patterns that have it at this place.
    by_byte: Box<[PatternTree]>,
    /// The patterns that fix no byte there.
    others: Option<Box<PatternTree>>,
}

/// A position in a key. Those that are cheaper to find come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    AfterStart(usize),
    /// The last byte is at 1.
    BeforeEnd(usize),
    /// At an offset from the colon that has so many before it.
    NearColon(usize, isize),
}

struct Candidate {
    number: usize,
    fixed: BTreeMap<Place, u8>,
}

impl PatternTree {
    /// Patterns are numbered from 0.
    pub(super) fn new<'a>(patterns: impl Iterator<Item = &'a Pattern>) -> Self {
        let candidate = |(number, pattern)| Candidate { number, fixed: fixed_bytes(pattern) };
        Self::of(patterns.enumerate().map(candidate).collect())
    }

    fn of(candidates: Vec<Candidate>) -> Self {
        let Some(place) = best_place(&candidates) else {
            return Self::Leaf(candidates.iter().map(|candidate| candidate.number).collect());
        };
        let mut groups = BTreeMap::<u8, Vec<Candidate>>::new();
        let mut others = Vec::new();
        for candidate in candidates {
            match candidate.fixed.get(&place) {
                Some(&byte) => groups.entry(byte).or_default().push(candidate),
                None => others.push(candidate),
            }
        }
        let lowest_byte = *groups.keys().next().expect("a pattern fixes the place");
        let highest_byte = *groups.keys().next_back().expect("a pattern fixes the place");
        let subtree = |byte| Self::of(groups.remove(&byte).unwrap_or_default());
        let by_byte = (lowest_byte..=highest_byte).map(subtree).collect();
        let others = (!others.is_empty()).then(|| Box::new(Self::of(others)));
        Self::Branch(Branch { place, lowest_byte, by_byte, others })
    }

    /// The lowest number that `matches`. It is asked only about patterns that the key could match.
    #[inline]
    pub(super) fn first(&self, key: &[u8], matches: &impl Fn(usize) -> bool) -> Option<usize> {
        let mut first = None;
        let mut next = Some(self);
        while let Some(tree) = next {
            let found = match tree {
                Self::Leaf(numbers) => {
                    next = None;
                    numbers.iter().copied().find(|&number| matches(number))
                }
                Self::Branch(branch) => {
                    next = branch.subtree_for(key);
                    branch.others.as_ref().and_then(|others| others.first(key, matches))
                }
            };
            if found.is_some_and(|number| first.is_none_or(|first| number < first)) {
                first = found;
            }
        }
        first
    }
}

impl Default for PatternTree {
    fn default() -> Self {
        Self::Leaf(Vec::new())
    }
}

impl Branch {
    #[inline]
    fn subtree_for(&self, key: &[u8]) -> Option<&PatternTree> {
        let position = match self.place {
            Place::AfterStart(offset) => offset,
            Place::BeforeEnd(offset) => key.len().checked_sub(offset)?,
            Place::NearColon(earlier, offset) => colons(key).nth(earlier)?.checked_add_signed(offset)?,
        };
        self.by_byte.get(usize::from(key.get(position)?.checked_sub(self.lowest_byte)?))
    }
}

#[inline]
fn colons(text: &[u8]) -> impl Iterator<Item = usize> {
    (0..text.len()).filter(|&position| text[position] == b':')
}

/// The bytes that every key of the pattern has.
fn fixed_bytes(pattern: &Pattern) -> BTreeMap<Place, u8> {
    let mut fixed = BTreeMap::new();
    fixed.extend((0..).map(Place::AfterStart).zip(pattern.prefix().iter().copied()));
    let mut earlier_colons = colons(pattern.prefix()).count();
    for placeholder in pattern.placeholders() {
        let literal = placeholder.suffix();
        if let Some(colon) = colons(literal).next() {
            let places = (-colon.cast_signed()..).map(|offset| Place::NearColon(earlier_colons, offset));
            fixed.extend(places.zip(literal.iter().copied()));
        }
        earlier_colons += colons(literal).count();
    }
    if let Some(last) = pattern.placeholders().last() {
        fixed.extend((1..).map(Place::BeforeEnd).zip(last.suffix().iter().rev().copied()));
    }
    fixed
}

/// The place that leaves the fewest patterns to try, summed over a key of each. None if no place rules any out.
fn best_place(candidates: &[Candidate]) -> Option<Place> {
    let mut counts = BTreeMap::<Place, BTreeMap<u8, usize>>::new();
    for (&place, &byte) in candidates.iter().flat_map(|candidate| &candidate.fixed) {
        *counts.entry(place).or_default().entry(byte).or_default() += 1;
    }
    let all = candidates.len();
    let left_to_try = |groups: &BTreeMap<u8, usize>| {
        let others = all - groups.values().sum::<usize>();
        others * all + groups.values().map(|len| len * len).sum::<usize>()
    };
    let (left, place) = counts.iter().map(|(&place, groups)| (left_to_try(groups), place)).min()?;
    (left < all * all).then_some(place)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use fastrand::Rng;

    use super::*;

    fn text(rng: &mut Rng, alphabet: &[u8], most: usize) -> String {
        (0..rng.usize(..=most)).map(|_| char::from(*rng.choice(alphabet).unwrap())).collect()
    }

    fn random_pattern(rng: &mut Rng) -> Option<Pattern> {
        let mut pattern = text(rng, b"ab1:-", 4);
        for number in 0..rng.usize(..4) {
            let kind = rng.choice(["", "", ":int", ":uuid", ":rest"]).unwrap();
            pattern += &format!("{{p{number}{kind}}}{}", text(rng, b"ab1::-", 3));
        }
        pattern.parse().ok()
    }

    fn key_like(pattern: &Pattern, rng: &mut Rng) -> Vec<u8> {
        let parts = Vec::from_iter(pattern.placeholders().iter().map(|_| match rng.u8(..4) {
            0 => "1".repeat(16),
            1 => rng.i8(..).to_string(),
            _ => text(rng, b"aab1:-", 3),
        }));
        let mut key = Vec::new();
        pattern.spell(&Vec::from_iter(parts.iter().map(String::as_bytes)), &mut key);
        key
    }

    #[test]
    fn it_finds_what_trying_every_pattern_finds() {
        let mut matched = 0;
        for seed in 0..200 {
            let rng = &mut Rng::with_seed(seed);
            let patterns = Vec::from_iter((0..60).filter_map(|_| random_pattern(rng)));
            let tree = PatternTree::new(patterns.iter());
            for pattern in patterns.iter().cycle().take(200) {
                let key = key_like(pattern, rng);
                // Some are in another database.
                let matches = |number: usize| !number.is_multiple_of(5) && patterns[number].matches(&key);
                let expected = (0..patterns.len()).find(|&number| matches(number));
                assert_eq!(tree.first(&key, &matches), expected, "seed {seed}, {}", key.escape_ascii());
                matched += usize::from(expected.is_some());
            }
        }
        assert!(matched > 10_000, "{matched}");
    }

    #[test]
    fn few_of_hundreds_are_tried_wherever_they_differ() {
        let shapes =
            ["tN:{id}", "app:v1:N_x:{id}", "user:{id}:N", "org:{org}:N:{id}", "img:{id}.N", "{id}@N"];
        for shape in shapes {
            let patterns = (0..300).map(|number| shape.replace('N', &number.to_string()).parse().unwrap());
            let patterns: Vec<Pattern> = patterns.collect();
            let tree = PatternTree::new(patterns.iter());
            for (number, pattern) in patterns.iter().enumerate() {
                let mut key = Vec::new();
                pattern.spell(&[b"x", b"y"], &mut key);
                let tries = Cell::new(0);
                let matches = |number: usize| {
                    tries.set(tries.get() + 1);
                    patterns[number].matches(&key)
                };
                assert_eq!(tree.first(&key, &matches), Some(number));
                assert!(tries.get() <= 3, "{pattern}: {} tries", tries.get());
            }
        }
    }
}
