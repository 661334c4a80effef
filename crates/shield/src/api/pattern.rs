//! Key patterns such as `user:{id:int}`.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use bytes::Bytes;
use smallvec::SmallVec;

use super::SourceKey;

/// Each `x` is a lower-case hexadecimal digit.
const UUID_SHAPE: &[u8] = b"xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";

/// Literal text and placeholders, matched from the left without backtracking.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    text: String,
    prefix: Vec<u8>,
    placeholders: Vec<Placeholder>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placeholder {
    name: String,
    kind: PlaceholderKind,
    /// The literal that follows; empty only at the pattern's end.
    suffix: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PlaceholderKind {
    /// `{name}`: text without a colon.
    Text,
    /// `{name:int}`: a canonical decimal.
    Int,
    /// `{name:rest}`: all that remains.
    Rest,
    /// `{name:uuid}`: a UUID in lower case, with hyphens.
    Uuid,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PatternError {
    #[error("the pattern is empty; write one such as \"user:{{id:int}}\"")]
    Empty,
    #[error("a `{{` is never closed; close it, or write `{{{{` for a literal brace")]
    Unclosed,
    #[error("`{{{0}}}` is not a valid placeholder; name it with letters, digits and underscores")]
    BadName(String),
    #[error(
        "`{0}` is not a kind of placeholder; write {{name}}, {{name:int}}, {{name:uuid}} or {{name:rest}}"
    )]
    UnknownKind(String),
    #[error("`{{{0}}}` appears twice; give each placeholder its own name")]
    Repeated(String),
    #[error("nothing shows where `{{{0}}}` ends; put literal text, such as a colon, after it")]
    Adjacent(String),
    #[error("`{{{0}:rest}}` takes all that remains, so it must come last")]
    RestNotLast(String),
}

impl Placeholder {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn kind(&self) -> PlaceholderKind {
        self.kind
    }

    /// The literal that follows it.
    #[doc(hidden)]
    pub fn suffix(&self) -> &[u8] {
        &self.suffix
    }

    fn parse(inside: &str) -> Result<Self, PatternError> {
        let (name, kind) = match inside.split_once(':') {
            None => (inside, PlaceholderKind::Text),
            Some((name, "int")) => (name, PlaceholderKind::Int),
            Some((name, "uuid")) => (name, PlaceholderKind::Uuid),
            Some((name, "rest")) => (name, PlaceholderKind::Rest),
            Some((_, other)) => return Err(PatternError::UnknownKind(other.into())),
        };
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || c == '_') {
            return Err(PatternError::BadName(inside.into()));
        }
        Ok(Self { name: name.into(), kind, suffix: Vec::new() })
    }
}

impl PlaceholderKind {
    /// Whether a placeholder of this kind can stand for `text`.
    #[inline]
    pub fn accepts(self, text: &[u8]) -> bool {
        match self {
            Self::Rest => !text.is_empty(),
            Self::Text => !text.is_empty() && !has_colon(text),
            Self::Uuid => is_uuid(text),
            Self::Int => match text {
                b"0" => true,
                [b'-', b'1'..=b'9', rest @ ..] | [b'1'..=b'9', rest @ ..] => {
                    rest.iter().all(u8::is_ascii_digit)
                }
                _ => false,
            },
        }
    }

    /// The text that stands for a column's value in a key: the value itself, unless it is a UUID's 16 bytes.
    pub fn spell(self, value: &[u8]) -> Cow<'_, [u8]> {
        match (self, <[u8; 16]>::try_from(value)) {
            (Self::Uuid, Ok(bytes)) => {
                let hex = format!("{:032x}", u128::from_be_bytes(bytes));
                let groups = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
                Cow::Owned(groups.join("-").into_bytes())
            }
            _ => Cow::Borrowed(value),
        }
    }

    fn steps(self) -> Vec<Step> {
        match self {
            Self::Text => vec![Step::Run(Class::NotColon)],
            Self::Int => vec![Step::Optional(Class::Byte(b'-')), Step::Run(Class::Digit)],
            Self::Rest => vec![Step::Run(Class::Any)],
            Self::Uuid => UUID_SHAPE.iter().map(|&shape| Step::One(Class::in_uuid(shape))).collect(),
        }
    }
}

fn is_uuid(text: &[u8]) -> bool {
    text.len() == UUID_SHAPE.len()
        && text.iter().zip(UUID_SHAPE).all(|(&byte, &shape)| Class::in_uuid(shape).holds(byte))
}

/// As `strip_prefix`. Literals are short, so a call to compare them would cost more than the loop.
#[inline(always)]
fn after_literal<'a>(text: &'a [u8], literal: &[u8]) -> Option<&'a [u8]> {
    let (start, rest) = text.split_at_checked(literal.len())?;
    start.iter().zip(literal).all(|(byte, wanted)| byte == wanted).then_some(rest)
}

/// Every read of a source asks this, nearly always of a few bytes, for which a call to search would cost more.
#[inline(always)]
fn has_colon(text: &[u8]) -> bool {
    const ONES: u64 = u64::MAX / 255;
    let colons = |word: &[u8; 8]| {
        let differing = u64::from_le_bytes(*word) ^ (ONES * u64::from(b':'));
        differing.wrapping_sub(ONES) & !differing & (ONES << 7)
    };
    match (text.first_chunk(), text.last_chunk()) {
        (Some(first), Some(last)) if text.len() <= 16 => colons(first) | colons(last) != 0,
        _ => text.contains(&b':'),
    }
}

impl FromStr for Pattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        if text.is_empty() {
            return Err(PatternError::Empty);
        }
        let mut pattern = Self { text: text.into(), prefix: Vec::new(), placeholders: Vec::new() };
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            if let Some(last) = pattern.placeholders.last().filter(|p| p.kind == PlaceholderKind::Rest) {
                return Err(PatternError::RestNotLast(last.name.clone()));
            }
            let doubled = rest.starts_with("{{") || rest.starts_with("}}");
            if first == '{' && !doubled {
                let (inside, after) = rest[1..].split_once('}').ok_or(PatternError::Unclosed)?;
                pattern.push(Placeholder::parse(inside)?)?;
                rest = after;
            } else {
                let (literal, after) = rest.split_at(first.len_utf8());
                let open = pattern.placeholders.last_mut().map_or(&mut pattern.prefix, |p| &mut p.suffix);
                open.extend_from_slice(literal.as_bytes());
                rest = &after[usize::from(doubled)..];
            }
        }
        Ok(pattern)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Pattern {
    /// The literal before the first placeholder.
    #[doc(hidden)]
    pub fn prefix(&self) -> &[u8] {
        &self.prefix
    }

    pub fn placeholders(&self) -> &[Placeholder] {
        &self.placeholders
    }

    #[inline]
    pub fn matches(&self, key: &[u8]) -> bool {
        match self.placeholders.as_slice() {
            [last] if last.suffix.is_empty() => {
                after_literal(key, &self.prefix).is_some_and(|rest| last.kind.accepts(rest))
            }
            _ => self.walk(key, |_| ()).is_some(),
        }
    }

    /// Splits `key` into its placeholders' text, if it matches.
    pub fn parse(&self, key: &[u8]) -> Option<SourceKey> {
        let mut parts = SmallVec::new();
        self.walk(key, |part| parts.push(part))?;
        Some(SourceKey { bytes: Bytes::copy_from_slice(key), parts })
    }

    /// Appends the key that `parts` spell. It need not match: a part may hold a colon. A UUID may be given
    /// as its 16 bytes.
    pub fn spell(&self, parts: &[&[u8]], key: &mut Vec<u8>) {
        key.extend_from_slice(&self.prefix);
        for (part, placeholder) in parts.iter().zip(&self.placeholders) {
            key.extend_from_slice(&placeholder.kind.spell(part));
            key.extend_from_slice(&placeholder.suffix);
        }
    }

    /// Whether some key could match both patterns with neither having more literal text.
    pub fn could_tie_with(&self, other: &Self) -> bool {
        let start_alike = self.prefix.iter().zip(&other.prefix).all(|(own, other)| own == other);
        start_alike && self.literal_len() == other.literal_len() && overlap(&self.steps(), &other.steps())
    }

    #[doc(hidden)]
    pub fn literal_len(&self) -> usize {
        self.prefix.len() + self.placeholders.iter().map(|p| p.suffix.len()).sum::<usize>()
    }

    fn push(&mut self, placeholder: Placeholder) -> Result<(), PatternError> {
        if let Some(last) = self.placeholders.last().filter(|last| last.suffix.is_empty()) {
            return Err(PatternError::Adjacent(last.name.clone()));
        }
        if self.placeholders.iter().any(|known| known.name == placeholder.name) {
            return Err(PatternError::Repeated(placeholder.name));
        }
        self.placeholders.push(placeholder);
        Ok(())
    }

    #[inline]
    fn walk(&self, key: &[u8], mut found: impl FnMut(Range<usize>)) -> Option<()> {
        let mut rest = after_literal(key, &self.prefix)?;
        for Placeholder { kind, suffix, .. } in &self.placeholders {
            let len = match suffix.as_slice() {
                [] => rest.len(),
                // A UUID's own hyphens and digits may look like the literal.
                _ if *kind == PlaceholderKind::Uuid => {
                    rest.get(UUID_SHAPE.len()..)?.starts_with(suffix).then_some(UUID_SHAPE.len())?
                }
                [first, ..] => {
                    let mut starts = memchr::memchr_iter(*first, rest.get(1..)?).map(|position| 1 + position);
                    starts.find(|&start| after_literal(&rest[start..], suffix).is_some())?
                }
            };
            kind.accepts(&rest[..len]).then_some(())?;
            let start = key.len() - rest.len();
            found(start..start + len);
            rest = &rest[len + suffix.len()..];
        }
        rest.is_empty().then_some(())
    }

    fn steps(&self) -> Vec<Step> {
        let literal = |&byte: &u8| Step::One(Class::Byte(byte));
        let mut steps: Vec<Step> = self.prefix.iter().map(literal).collect();
        for placeholder in &self.placeholders {
            steps.extend(placeholder.kind.steps());
            steps.extend(placeholder.suffix.iter().map(literal));
        }
        steps
    }
}

/// A set of bytes.
#[derive(Clone, Copy)]
enum Class {
    Byte(u8),
    Digit,
    HexDigit,
    NotColon,
    Any,
}

impl Class {
    fn in_uuid(shape: u8) -> Self {
        if shape == b'x' { Self::HexDigit } else { Self::Byte(shape) }
    }

    fn holds(self, byte: u8) -> bool {
        match self {
            Self::Byte(own) => byte == own,
            Self::Digit => byte.is_ascii_digit(),
            Self::HexDigit => matches!(byte, b'0'..=b'9' | b'a'..=b'f'),
            Self::NotColon => byte != b':',
            Self::Any => true,
        }
    }

    fn meets(self, other: Self) -> bool {
        match (self, other) {
            (Self::Byte(byte), class) | (class, Self::Byte(byte)) => class.holds(byte),
            // All the others hold the digits.
            _ => true,
        }
    }
}

#[derive(Clone, Copy)]
enum Step {
    One(Class),
    Optional(Class),
    /// One byte or more.
    Run(Class),
}

impl Step {
    fn class(self) -> Class {
        let (Self::One(class) | Self::Optional(class) | Self::Run(class)) = self;
        class
    }
}

/// Walks both patterns a byte at a time, looking for a way to finish them together.
fn overlap(left: &[Step], right: &[Step]) -> bool {
    let moves = |step: Step| if matches!(step, Step::Run(_)) { 0..=1 } else { 1..=1 };
    let mut seen = HashSet::new();
    // Pairs of positions, one in each pattern.
    let mut open = vec![(0, 0)];
    while let Some((l, r)) = open.pop() {
        let (Some(&left_step), Some(&right_step)) = (left.get(l), right.get(r)) else {
            if l == left.len() && r == right.len() {
                return true;
            }
            continue;
        };
        if !seen.insert((l, r)) {
            continue;
        }
        if matches!(left_step, Step::Optional(_)) {
            open.push((l + 1, r));
        }
        if matches!(right_step, Step::Optional(_)) {
            open.push((l, r + 1));
        }
        if left_step.class().meets(right_step.class()) {
            open.extend(moves(left_step).flat_map(|dl| moves(right_step).map(move |dr| (l + dl, r + dr))));
        }
    }
    false
}
