//! The fold of text: each character becomes a fixed string, which may be empty.
//!
//! `table.txt` holds what the collations agree on. It is data, and no library's, so that no upgrade changes it. No one
//! fold can also cover where they disagree: if `𝐀` is `a`, as in one, and `𝐁` too, as in another, all letters are
//! equal. So a text that has such characters gets a form for each family of collations.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use smallvec::SmallVec;

const HANGUL: RangeInclusive<char> = '\u{ac00}'..='\u{d7a3}';

/// Sorted, and without overlaps.
static TABLE: LazyLock<Vec<Span>> = LazyLock::new(|| {
    let lines = include_str!("table.txt").lines().filter(|line| !line.starts_with('#'));
    let mut spans: Vec<_> = lines.flat_map(parse_line).collect();
    spans.sort_unstable_by_key(|span| *span.codes.start());
    spans
});

struct Span {
    codes: RangeInclusive<u32>,
    folded: Box<str>,
}

#[derive(Clone, Copy)]
enum Family {
    /// `unicode_520_ci` and later, and the case mappings.
    Unicode,
    /// `unicode_ci`, in which all characters past the BMP are equal.
    Unicode4,
    /// `general_ci`, in which they are too, and `ß` is one `s`.
    General,
    /// `latin1_swedish_ci`, in which `ü` is `y`, and the Nordic vowels are the punctuation that follows `Z`.
    Swedish,
}

impl Family {
    const ALL: [Self; 4] = [Self::Unicode, Self::Unicode4, Self::General, Self::Swedish];

    /// What the character folds to, if that is not what the table says.
    fn exception(self, char: char) -> Option<&'static str> {
        match (self, char) {
            (Self::Unicode4 | Self::General, '\u{10000}'..) => Some(""),
            (Self::General, 'ß' | 'ẞ') => Some("s"),
            (Self::Swedish, 'Ü' | 'ü') => Some("y"),
            (Self::Swedish, 'Ä' | 'Å' | 'Æ' | 'Ö' | 'ä' | 'å' | 'æ' | 'ö') => Some(""),
            _ => None,
        }
    }

    fn fold(self, text: &str) -> String {
        let mut folded = String::with_capacity(text.len());
        for char in text.chars() {
            match self.exception(char) {
                Some(exception) => folded.push_str(exception),
                None => push_folded(char, &mut folded),
            }
        }
        folded
    }
}

pub(super) fn forms(text: &[u8]) -> SmallVec<[String; 1]> {
    let text = String::from_utf8_lossy(text);
    let mut forms = SmallVec::from_buf([Family::Unicode.fold(&text)]);
    for family in Family::ALL {
        if text.chars().any(|char| family.exception(char).is_some()) {
            forms.push(family.fold(&text));
        }
    }
    forms.sort_unstable();
    forms.dedup();
    forms
}

fn push_folded(char: char, folded: &mut String) {
    let code = u32::from(char);
    if char.is_ascii_alphanumeric() {
        folded.push(char.to_ascii_lowercase());
    } else if HANGUL.contains(&char) {
        for jamo in jamo_of(code) {
            push_folded(jamo, folded);
        }
    } else {
        let position = TABLE.partition_point(|span| *span.codes.end() < code);
        match TABLE.get(position).filter(|span| span.codes.contains(&code)) {
            Some(span) => folded.push_str(&span.folded),
            None => folded.push(char),
        }
    }
}

/// A syllable is one of 19 leading consonants, one of 21 vowels, and none or one of 27 trailing consonants.
fn jamo_of(syllable: u32) -> impl Iterator<Item = char> {
    let index = syllable - u32::from(*HANGUL.start());
    let trailing = Some(index % 28).filter(|&trailing| trailing > 0).map(|trailing| 0x11a7 + trailing);
    [0x1100 + index / (21 * 28), 0x1161 + index / 28 % 21]
        .into_iter()
        .chain(trailing)
        .filter_map(char::from_u32)
}

/// Reads a line such as `73 73 < df 1e9e`.
fn parse_line(line: &str) -> impl Iterator<Item = Span> {
    let code = |digits| u32::from_str_radix(digits, 16).expect("the table is in hexadecimal");
    let (folded, spans) = line.split_once('<').expect("each line has two sides");
    let folded: String = folded.split_whitespace().map(code).filter_map(char::from_u32).collect();
    spans.split_whitespace().map(move |span| {
        let (first, last) = span.split_once('-').unwrap_or((span, span));
        Span { codes: code(first)..=code(last), folded: folded.as_str().into() }
    })
}
