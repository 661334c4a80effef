//! The patterns of KEYS, SCAN, PSUBSCRIBE, CONFIG GET and ACL rules.
//!
//! Matching costs at most [`MOST_COMPARED`] comparisons for each byte of the text. A pattern no longer than that
//! is matched as it is written. A longer one is split at its stars, and each piece is looked for once.

#![forbid(unsafe_code)]
#![doc(hidden)]

use memchr::memmem;

const MOST_COMPARED: usize = 128;
/// In a longer text, splitting even a short pattern costs less than backtracking can.
const LONG_TEXT: usize = 1024;
const LONGEST: usize = 1 << 20;
const TOO_LONG: &str = "ERR pattern too long: the limit is 1 MiB";
const TOO_COMPLEX: &str =
    "ERR pattern too complex: a piece between two stars that has ? or [ may match at most 128 bytes";

/// A pattern that is ready to match many texts.
pub enum Glob<'a> {
    Short(&'a [u8]),
    /// What is before the first star, between stars, and after the last.
    Long(Vec<Piece>),
}

/// A part of a pattern without stars.
#[derive(Default)]
pub struct Piece {
    /// One for each byte that it matches. The value at a wildcard's position is not used.
    bytes: Vec<u8>,
    /// Each `?` and class, with its position, in order.
    wildcards: Vec<(usize, ByteSet)>,
}

#[derive(Clone, Copy)]
struct ByteSet([u64; 4]);

impl<'a> Glob<'a> {
    /// The error is the reply to a pattern that is past the limits.
    pub fn new(pattern: &'a [u8]) -> Result<Self, &'static str> {
        if pattern.len() > LONGEST {
            return Err(TOO_LONG);
        }
        let glob = Self::unchecked(pattern);
        let is_costly = |piece: &Piece| !piece.wildcards.is_empty() && piece.bytes.len() > MOST_COMPARED;
        if let Self::Long(pieces) = &glob
            && let [_, inner @ .., _] = &pieces[..]
            && inner.iter().any(is_costly)
        {
            return Err(TOO_COMPLEX);
        }
        Ok(glob)
    }

    fn unchecked(pattern: &'a [u8]) -> Self {
        if pattern.len() <= MOST_COMPARED {
            Self::Short(pattern)
        } else {
            Self::Long(split_at_stars(pattern))
        }
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        match self {
            Self::Short(pattern) if text.len() > LONG_TEXT => {
                match_pieces(&split_at_stars(pattern), text).is_some()
            }
            Self::Short(pattern) => matches_by_backtracking(pattern, text),
            Self::Long(pieces) => match_pieces(pieces, text).is_some(),
        }
    }
}

/// For a pattern that [`Glob::new`] has accepted before.
pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    Glob::unchecked(pattern).matches(text)
}

fn split_at_stars(mut pattern: &[u8]) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut piece = Piece::default();
    loop {
        pattern = match pattern {
            [] => break,
            [b'*', rest @ ..] => {
                if pieces.is_empty() || !piece.bytes.is_empty() {
                    pieces.push(std::mem::take(&mut piece));
                }
                rest
            }
            [b'?', rest @ ..] => {
                piece.push_wildcard(ByteSet([u64::MAX; 4]));
                rest
            }
            [b'[', class @ ..] => {
                let (set, rest) = ByteSet::of_class(class);
                piece.push_wildcard(set);
                rest
            }
            [b'\\', literal, rest @ ..] | [literal, rest @ ..] => {
                piece.bytes.push(*literal);
                rest
            }
        };
    }
    pieces.push(piece);
    pieces
}

/// The leftmost place of each inner piece leaves the most text for the others, so none is tried again.
fn match_pieces(pieces: &[Piece], text: &[u8]) -> Option<()> {
    let [first, inner @ .., last] = pieces else { return pieces[0].matches(text).then_some(()) };
    let (start, rest) = text.split_at_checked(first.bytes.len())?;
    let (mut rest, end) = rest.split_at(rest.len().checked_sub(last.bytes.len())?);
    if !first.matches(start) || !last.matches(end) {
        return None;
    }
    for piece in inner {
        rest = &rest[piece.find(rest)? + piece.bytes.len()..];
    }
    Some(())
}

impl Piece {
    fn push_wildcard(&mut self, set: ByteSet) {
        self.wildcards.push((self.bytes.len(), set));
        self.bytes.push(0);
    }

    fn matches(&self, text: &[u8]) -> bool {
        if text.len() != self.bytes.len() {
            return false;
        }
        let mut start = 0;
        for &(position, set) in &self.wildcards {
            if !set.has(text[position]) || text[start..position] != self.bytes[start..position] {
                return false;
            }
            start = position + 1;
        }
        text[start..] == self.bytes[start..]
    }

    fn find(&self, text: &[u8]) -> Option<usize> {
        match self.wildcards[..] {
            _ if text.len() < self.bytes.len() => None,
            [] => memmem::find(text, &self.bytes),
            _ => text.windows(self.bytes.len()).position(|window| self.matches(window)),
        }
    }
}

impl ByteSet {
    /// The bytes of the class that follows a `[`, and what follows the class.
    fn of_class(class: &[u8]) -> (Self, &[u8]) {
        let negated = class.strip_prefix(b"^");
        let mut words = [0_u64; 4];
        let rest = read_class(negated.unwrap_or(class), |low, high| {
            for (index, word) in words.iter_mut().enumerate() {
                let below = |end: usize| ((1_u128 << end.saturating_sub(64 * index).min(64)) - 1) as u64;
                *word |= below(usize::from(high) + 1) & !below(low.into());
            }
        });
        (Self(if negated.is_some() { words.map(|word| !word) } else { words }), rest)
    }

    fn has(self, byte: u8) -> bool {
        self.0[usize::from(byte / 64)] >> (byte % 64) & 1 == 1
    }
}

/// Takes at most the product of the two lengths: only the last `*` is ever tried again.
fn matches_by_backtracking(pattern: &[u8], text: &[u8]) -> bool {
    let mut pattern = pattern;
    let mut text = text;
    let mut last_star = None;
    loop {
        match (pattern, text) {
            ([b'*'], _) | ([], []) => return true,
            ([b'*', rest @ ..], _) => {
                pattern = rest;
                last_star = Some((rest, text));
            }
            ([_, ..], [byte, rest @ ..]) if let Some(after) = match_one(pattern, *byte) => {
                pattern = after;
                text = rest;
            }
            _ => {
                let Some((after_star, [_, rest @ ..])) = last_star else { return false };
                pattern = after_star;
                text = rest;
                last_star = Some((after_star, rest));
            }
        }
    }
}

/// What follows the pattern's first item, if that matches `byte`.
fn match_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    match pattern {
        [b'?', rest @ ..] => Some(rest),
        [b'[', class @ ..] => {
            let negated = class.strip_prefix(b"^");
            let mut is_listed = false;
            let rest =
                read_class(negated.unwrap_or(class), |low, high| is_listed |= (low..=high).contains(&byte));
            (is_listed != negated.is_some()).then_some(rest)
        }
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte).then_some(rest),
        [] => None,
    }
}

/// Visits a class's ranges, and gives what follows it. One that is never closed ends with the pattern.
fn read_class(mut class: &[u8], mut visit: impl FnMut(u8, u8)) -> &[u8] {
    loop {
        let (from, to, rest) = match *class {
            [] => return class,
            [b']', ref rest @ ..] => return rest,
            [b'\\', literal, ref rest @ ..] => (literal, literal, rest),
            [from, b'-', to, ref rest @ ..] => (from, to, rest),
            [literal, ref rest @ ..] => (literal, literal, rest),
        };
        visit(from.min(to), from.max(to));
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each item of a pattern, with the letters that it stands for. A star has none.
    const ITEMS: [(&str, &str); 11] = [
        ("*", ""),
        ("*", ""),
        ("?", "abc*]"),
        ("a", "a"),
        ("b", "b"),
        (r"\*", "*"),
        ("[ac]", "ac"),
        ("[^a]", "bc*]"),
        ("[c-b]", "bc"),
        (r"[\]*]", "]*"),
        ("]", "]"),
    ];

    fn matches_naively(items: &[(&str, &str)], text: &str) -> bool {
        match items {
            [] => text.is_empty(),
            [("*", _), rest @ ..] => (0..=text.len()).any(|start| matches_naively(rest, &text[start..])),
            [(_, letters), rest @ ..] => {
                text.starts_with(|letter| letters.contains(letter)) && matches_naively(rest, &text[1..])
            }
        }
    }

    #[test]
    fn patterns_match_as_a_naive_search_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut matched = 0;
        for _ in 0..50_000 {
            let items: Vec<_> = (0..rng.usize(..7)).filter_map(|_| rng.choice(ITEMS)).collect();
            let pattern: String = items.iter().map(|item| item.0).collect();
            let text: String = (0..rng.usize(..8)).map(|_| b"aabbc*]"[rng.usize(..7)] as char).collect();
            let expected = matches_naively(&items, &text);
            assert_eq!(matches(pattern.as_bytes(), text.as_bytes()), expected, "{pattern} on {text}");
            let long = Glob::Long(split_at_stars(pattern.as_bytes()));
            assert_eq!(long.matches(text.as_bytes()), expected, "{pattern} on {text}, in pieces");
            matched += usize::from(expected);
        }
        assert!(matched > 2000);
    }

    #[test]
    fn a_set_has_the_bytes_of_its_range() {
        for (low, high) in [(0, 255), (63, 64), (64, 127), (1, 191), (192, 192), (128, 254)] {
            let (set, _) = ByteSet::of_class(&[low, b'-', high]);
            assert!((0..=255).filter(|&byte| set.has(byte)).eq(low..=high));
        }
    }

    #[test]
    fn an_unfinished_item_ends_with_the_pattern() {
        assert!(matches(b"[ab", b"b") && matches(br"a\", br"a\") && !matches(b"[", b"["));
    }

    #[test]
    fn many_stars_do_not_multiply_the_search() {
        assert!(!matches(("a*".repeat(100) + "b").as_bytes(), &[b'a'; 1000]));
    }
}
