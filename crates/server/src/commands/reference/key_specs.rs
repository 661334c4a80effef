//! Key specifications, which tell clients where a command's keys are. They follow from its syntax.

use tidewall_spec::{R, Rights, W};

use super::syntax::{Argument, Kind, Repeats};

/// What a command does to a key: its name in a syntax line, and its flags.
const USAGES: &[(&str, &str)] = &[
    ("read", READ),
    ("peek", "RO"),
    ("insert", "RW insert"),
    ("update", "RW update"),
    ("delete", "RW delete"),
    ("take", "RW access delete"),
    ("change", CHANGE),
    ("merge", "RW access insert"),
    ("refresh", "RW access"),
    ("replace", REPLACE),
    ("create", "OW insert"),
    ("remove", "RM delete"),
    ("lookup", READ),
    ("channel", CHANNEL),
];
const READ: &str = "RO access";
const CHANGE: &str = "RW access update";
const REPLACE: &str = "OW update";
const CHANNEL: &str = "not_key";

#[derive(Clone, Copy, PartialEq)]
pub(in crate::commands) struct Usage {
    flags: &'static str,
    /// Whether the options may make it less. A `?` follows its name then.
    varies: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct KeySpecification {
    pub usage: Usage,
    /// There is none if only the server can find the keys.
    pub place: Option<(Begin, Find)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Begin {
    Index(i64),
    Keyword { keyword: &'static str, from: i64 },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Find {
    /// `last` counts from the first key or, if negative, from the end. A `limit` of 2 leaves out the second half.
    Range { last: i64, step: i64, limit: i64 },
    /// The number of keys comes first.
    Counted { step: i64 },
}

impl Usage {
    pub(super) fn named(name: &str) -> Option<Self> {
        let (_, flags) = USAGES.iter().find(|(known, _)| *known == name.trim_end_matches('?'))?;
        Some(Self { flags, varies: name.ends_with('?') })
    }

    pub(super) fn is_key(self) -> bool {
        self.flags != CHANNEL
    }

    pub(super) fn flags(self) -> impl Iterator<Item = &'static str> {
        self.flags.split(' ').chain(self.varies.then_some("variable_flags"))
    }

    /// The flags for one request, which needs `rights` on the key.
    pub(in crate::commands) fn flags_with(self, rights: Rights) -> impl Iterator<Item = &'static str> {
        let flags = match rights {
            R if self.varies => READ,
            W if self.varies && self.flags == CHANGE => REPLACE,
            _ => self.flags,
        };
        flags.split(' ')
    }
}

/// Gives the specifications, and tells each key which is its own. Positions count from the first argument, as 0.
pub(super) fn derive(arguments: &mut [Argument]) -> Vec<KeySpecification> {
    let mut specs = Vec::new();
    for index in 0..arguments.len() {
        let (before, from_here) = arguments.split_at_mut(index);
        let (argument, after) = from_here.split_first_mut().expect("the index is in range");
        let position = before.iter().take_while(|earlier| is_fixed(earlier)).map(width).sum();
        let step = width(argument);
        let place = match before.last() {
            Some(count) if count.name == "numkeys" => (Begin::Index(position - 1), Find::Counted { step }),
            _ if argument.repeats == Repeats::Never => (Begin::Index(position), ONE_KEY),
            _ => {
                let trailing: i64 = after.iter().filter(|later| is_fixed(later)).map(width).sum();
                (Begin::Index(position), Find::Range { last: -1 - trailing, step, limit: 0 })
            }
        };
        collect(argument, place, position, 0, &mut specs);
    }
    specs
}

const ONE_KEY: Find = Find::Range { last: 0, step: 1, limit: 0 };

/// `place` holds unless a token introduces the key. `siblings` counts the parts of the block that it is in.
fn collect(
    argument: &mut Argument,
    mut place: (Begin, Find),
    from: i64,
    siblings: i64,
    specs: &mut Vec<KeySpecification>,
) {
    if let Some(keyword) = argument.token {
        place = (Begin::Keyword { keyword, from }, ONE_KEY);
    }
    if let Some(usage) = argument.usage {
        if matches!(place.0, Begin::Keyword { .. }) && argument.repeats == Repeats::Alone {
            place.1 = Find::Range { last: -1, step: 1, limit: siblings };
        }
        // A pattern names its keys indirectly, and can be mistaken for a later keyword.
        let is_known =
            argument.kind != Kind::Value("pattern") && specs.iter().all(|spec| spec.place.is_some());
        let spec = KeySpecification { usage, place: is_known.then_some(place) };
        if specs.last() != Some(&spec) {
            specs.push(spec);
        }
        argument.key_spec = usage.is_key().then(|| specs.len() - 1);
    }
    let siblings = if argument.kind == Kind::Block { argument.parts.len() as i64 } else { 0 };
    for part in &mut argument.parts {
        collect(part, place, from, siblings, specs);
    }
}

fn is_fixed(argument: &Argument) -> bool {
    !argument.is_optional && argument.repeats == Repeats::Never
}

/// The words that it takes, if it is given once.
fn width(argument: &Argument) -> i64 {
    let after_token = match argument.kind {
        Kind::Token => 0,
        Kind::Value(_) => 1,
        Kind::Block => argument.parts.iter().map(width).sum(),
        Kind::Choice => width(&argument.parts[0]),
    };
    i64::from(argument.token.is_some()) + after_token
}

/// The evenly spaced keys that the specifications begin with, as COMMAND gave them before it had specifications.
#[derive(Default)]
pub(super) struct Span {
    pub first: i64,
    pub last: i64,
    pub step: i64,
    /// Whether there can be keys outside it.
    pub is_incomplete: bool,
}

impl Span {
    /// `offset` is the position of the first argument in a request.
    pub(super) fn of(specs: &[KeySpecification], offset: i64) -> Self {
        let mut span = Self::default();
        for spec in specs {
            let Some((Begin::Index(index), Find::Range { last, step, .. })) = spec.place else {
                span.is_incomplete = true;
                continue;
            };
            if span.first == 0 {
                span.first = offset + index;
            }
            span.last = if last < 0 { last } else { offset + index + last };
            span.step = step;
        }
        span
    }
}
