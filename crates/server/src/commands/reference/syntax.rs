//! A command's syntax line, parsed into the tree of arguments that COMMAND DOCS gives.
//!
//! | Written | Meaning |
//! |---|---|
//! | `name`, `name:type` | A value. The type is `int`, `double`, `pattern`, `time`, or a key's [`Usage`] |
//! | Any other word | A token, which is sent as it is |
//! | `[a b]`, `(a b)` | A group, optional or not. A token at its start introduces the rest |
//! | `a \| b` | One of them, within a group |
//! | `a...` | It may be repeated |
//!
//! The lines are part of the program, so a fault in one is a panic.

use std::iter::Peekable;

use super::key_specs::Usage;

const PUNCTUATION: [char; 5] = ['[', ']', '(', ')', '|'];
const REPEATED: &str = "...";

#[derive(Clone)]
pub(super) struct Argument {
    pub name: String,
    pub kind: Kind,
    pub token: Option<&'static str>,
    pub is_optional: bool,
    pub repeats: Repeats,
    /// The arguments of a block, or the alternatives of a choice.
    pub parts: Vec<Argument>,
    pub usage: Option<Usage>,
    /// The position of its key specification among the command's.
    pub key_spec: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// With the name of its type.
    Value(&'static str),
    Token,
    Block,
    Choice,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Repeats {
    Never,
    Alone,
    WithToken,
}

impl Argument {
    fn new(name: String, kind: Kind) -> Self {
        Self {
            name,
            kind,
            token: None,
            is_optional: false,
            repeats: Repeats::Never,
            parts: Vec::new(),
            usage: None,
            key_spec: None,
        }
    }

    fn of_word(word: &'static str) -> Self {
        if !word.starts_with(|letter: char| letter.is_ascii_lowercase()) {
            let token = word.trim_matches('"');
            return Self { token: Some(token), ..Self::new(word.to_ascii_lowercase(), Kind::Token) };
        }
        let (name, annotation) = word.split_once(':').unwrap_or((word, ""));
        let usage = Usage::named(annotation);
        let type_name = match annotation {
            "" | "channel" => "string",
            "int" => "integer",
            "double" => "double",
            "pattern" | "lookup" => "pattern",
            "time" => "unix-time",
            _ if usage.is_some() => "key",
            _ => panic!("{word} has an unknown type"),
        };
        Self { usage, ..Self::new(name.into(), Kind::Value(type_name)) }
    }

    /// A single part stands for itself.
    fn of_parts(kind: Kind, mut parts: Vec<Self>) -> Self {
        if parts.len() == 1 {
            return parts.remove(0);
        }
        let name = format!("{}-{}", parts[0].name, if kind == Kind::Choice { "choice" } else { "block" });
        Self { parts, ..Self::new(name, kind) }
    }

    fn of_sequence(mut parts: Vec<Self>) -> Self {
        let is_introduced = matches!(&parts[..], [first, second, ..]
            if first.kind == Kind::Token && !first.is_optional && second.token.is_none() && !second.is_optional);
        if !is_introduced {
            return Self::of_parts(Kind::Block, parts);
        }
        let token = parts.remove(0).token;
        Self { token, ..Self::of_parts(Kind::Block, parts) }
    }
}

pub(super) fn parse(syntax: &'static str) -> Vec<Argument> {
    let mut words = words(syntax).peekable();
    let arguments = sequence(&mut words);
    assert_eq!(words.next(), None, "in {syntax}");
    arguments
}

pub(super) fn without_types(syntax: &str) -> String {
    let is_of_type = |letter: char| letter.is_ascii_lowercase() || letter == '?';
    let mut pieces = syntax.split(':');
    let first = pieces.next();
    first.into_iter().chain(pieces.map(|piece| piece.trim_start_matches(is_of_type))).collect()
}

fn words(mut rest: &'static str) -> impl Iterator<Item = &'static str> {
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let len = match rest.chars().next()? {
            '.' => REPEATED.len(),
            first if PUNCTUATION.contains(&first) => 1,
            _ => rest.find(|next| PUNCTUATION.contains(&next) || " .".contains(next)).unwrap_or(rest.len()),
        };
        let (word, after) = rest.split_at(len);
        rest = after;
        Some(word)
    })
}

fn sequence(words: &mut Peekable<impl Iterator<Item = &'static str>>) -> Vec<Argument> {
    let mut arguments = Vec::new();
    while let Some(word) = words.next_if(|word| !["]", ")", "|"].contains(word)) {
        let mut argument = match word {
            "[" => Argument { is_optional: true, ..group(words, "]") },
            "(" => group(words, ")"),
            _ => Argument::of_word(word),
        };
        if words.next_if_eq(&REPEATED).is_some() {
            argument.repeats = if argument.token.is_some() { Repeats::WithToken } else { Repeats::Alone };
        }
        arguments.push(argument);
    }
    arguments
}

fn group(words: &mut Peekable<impl Iterator<Item = &'static str>>, end: &str) -> Argument {
    let mut alternatives = vec![Argument::of_sequence(sequence(words))];
    while words.next_if_eq(&"|").is_some() {
        alternatives.push(Argument::of_sequence(sequence(words)));
    }
    assert_eq!(words.next(), Some(end), "a group is closed");
    Argument::of_parts(Kind::Choice, alternatives)
}
