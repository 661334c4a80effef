//! One row describes each command. Dispatch, locking, read-through and COMMAND all follow from it.

mod names;
mod renames;

use std::ops::Range;

use tidewall_resp::{MOST_SHORT_ARGUMENTS, parse_integer};
use tidewall_store::Locked;

pub(crate) use self::names::{find, find_short, resolve};
pub(crate) use self::renames::rename;
use crate::commands::FAMILIES;
use crate::exec::call::Call;
use crate::exec::fail::Done;

pub(crate) type Flags = u32;
pub(crate) const READ: Flags = 1;
pub(crate) const WRITE: Flags = 1 << 1;
/// May need memory.
pub(crate) const GROWS: Flags = 1 << 2;
pub(crate) const FAST: Flags = 1 << 3;
pub(crate) const ADMIN: Flags = 1 << 4;
pub(crate) const NO_AUTH: Flags = 1 << 5;
/// Loads a source's key that is not in memory.
pub(crate) const LOADS: Flags = 1 << 6;
/// Would change a part of a source's value, which only its origin may do, so it is refused there.
pub(crate) const PARTIAL: Flags = 1 << 7;
/// Changes how the requests after it are parsed or routed.
pub(crate) const BARRIER: Flags = 1 << 8;
/// Scripts may not call it.
pub(crate) const NO_SCRIPT: Flags = 1 << 9;
/// It is refused in a transaction.
pub(crate) const NO_MULTI: Flags = 1 << 10;
/// It runs at once in a transaction.
pub(crate) const UNQUEUED: Flags = 1 << 11;
/// Its keys are loaded before it runs, though it does not read them itself.
pub(crate) const PRELOADS: Flags = 1 << 12;
pub(crate) const BLOCKS: Flags = 1 << 13;
/// In the ACL category of that name, as every ADMIN command is.
pub(crate) const DANGEROUS: Flags = 1 << 14;
/// Only the shared Redis runs it, so a lone node does not know it.
pub(crate) const SHARED_ONLY: Flags = 1 << 15;
/// As quick as a FAST command, though Redis does not list it as one.
pub(crate) const BRIEF: Flags = 1 << 16;
/// Looks its last argument up in its key's Bloom filter.
pub(crate) const PROBES: Flags = 1 << 17;
/// It runs while a slow script has the store.
pub(crate) const WHILE_BUSY: Flags = 1 << 18;

pub(crate) type KeyedHandler = fn(&mut Call, &mut Locked) -> Done;

#[derive(Clone, Copy)]
pub(crate) enum Handler {
    /// Holds no lock.
    Plain(fn(&mut Call) -> Done),
    /// Holds the shards of its keys.
    Keyed(Keys, KeyedHandler),
    /// Names keys, and holds every shard because it may reach others.
    Anywhere(Keys, KeyedHandler),
    /// Names keys, and holds no lock.
    Unlocked(Keys, fn(&mut Call) -> Done),
    /// Holds every shard.
    Whole(fn(&mut Call, &mut Locked) -> Done),
    /// Subcommands, named as `parent|sub`. HELP is made from their rows.
    Parent(&'static [Command], Option<fn(&mut Call) -> Done>),
}

/// Where the keys are among the arguments: evenly spaced ones first, then any that `more` finds.
#[derive(Clone, Copy)]
pub(crate) struct Keys {
    pub first: u8,
    /// If negative, it counts from the end.
    pub last: i8,
    pub step: u8,
    pub more: Option<FindKeys>,
}

type FindKeys = fn(&[&[u8]]) -> Range<usize>;

pub(crate) const NONE: Keys = Keys::span(1, 0);
pub(crate) const ONE: Keys = Keys::span(1, 1);
pub(crate) const TWO: Keys = Keys::span(1, 2);
pub(crate) const ALL: Keys = Keys::span(1, -1);
pub(crate) const PAIRS: Keys = Keys { step: 2, ..ALL };
pub(crate) const AFTER_SUBCOMMAND: Keys = Keys::span(2, 2);

impl Keys {
    pub(crate) const fn span(first: u8, last: i8) -> Self {
        Self { first, last, step: 1, more: None }
    }

    pub(crate) const fn and(self, more: FindKeys) -> Self {
        Self { more: Some(more), ..self }
    }

    /// Also the keys that follow a count at position `AT`. A count that is wrong gives none.
    pub(crate) const fn and_counted<const AT: usize>(self) -> Self {
        self.and(|args| {
            let count = parse_integer(args[AT]).and_then(|count| usize::try_from(count).ok());
            AT + 1..AT + 1 + count.filter(|&count| count < args.len() - AT).unwrap_or(0)
        })
    }
}

pub(crate) struct Command {
    pub name: &'static str,
    /// The number of arguments with the name; if negative, the least number.
    pub arity: i8,
    pub flags: Flags,
    pub handler: Handler,
    pub summary: &'static str,
}

pub(crate) struct Family {
    /// Its group in COMMAND DOCS, and its ACL category if it has one.
    pub group: &'static str,
    pub category: Option<&'static str>,
    pub commands: &'static [Command],
}

pub(crate) const fn row(
    name: &'static str,
    arity: i8,
    flags: Flags,
    handler: Handler,
    summary: &'static str,
) -> Command {
    Command { name, arity, flags, handler, summary }
}

impl Command {
    #[inline]
    pub(crate) fn has(&self, flag: Flags) -> bool {
        self.flags & flag != 0
    }

    #[inline]
    pub(crate) fn accepts(&self, arguments: usize) -> bool {
        let wanted = usize::from(self.arity.unsigned_abs());
        arguments == wanted || self.arity < 0 && arguments > wanted
    }

    /// Whether it is done in a moment, whatever its keys hold.
    #[inline(always)]
    pub(crate) fn is_short(&self, arguments: usize) -> bool {
        self.has(FAST | BRIEF) && !self.has(BLOCKS) && arguments <= MOST_SHORT_ARGUMENTS
    }

    #[inline(always)]
    pub(crate) fn keys(&self) -> Keys {
        match self.handler {
            Handler::Keyed(keys, _) | Handler::Anywhere(keys, _) | Handler::Unlocked(keys, _) => keys,
            Handler::Plain(_) | Handler::Whole(_) | Handler::Parent(..) => NONE,
        }
    }

    /// The positions of the keys, among arguments that it [accepts](Self::accepts).
    #[inline(always)]
    pub(crate) fn key_positions(&self, args: &[&[u8]]) -> KeyPositions {
        let Keys { first, last, step, more } = self.keys();
        let end =
            if last < 0 { (args.len() + 1).wrapping_add_signed(last.into()) } else { last as usize + 1 };
        KeyPositions {
            spaced: first.into()..end,
            step: step.into(),
            more: more.map_or(0..0, |more| more(args)),
        }
    }

    pub(crate) fn subcommands(&self) -> &'static [Command] {
        if let Handler::Parent(subcommands, _) = self.handler { subcommands } else { &[] }
    }

    pub(crate) fn subcommand(&self, name: &[u8]) -> Option<&'static Command> {
        self.subcommands()
            .iter()
            .find(|sub| sub.name.as_bytes()[self.name.len() + 1..].eq_ignore_ascii_case(name))
    }
}

pub(crate) struct KeyPositions {
    spaced: Range<usize>,
    step: usize,
    more: Range<usize>,
}

impl Iterator for KeyPositions {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        if self.spaced.is_empty() {
            return self.more.next();
        }
        self.spaced.start += self.step;
        Some(self.spaced.start - self.step)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.spaced.len().div_ceil(self.step) + self.more.len();
        (len, Some(len))
    }
}

impl ExactSizeIterator for KeyPositions {}

pub(crate) fn all() -> impl Iterator<Item = (&'static Family, &'static Command)> {
    FAMILIES.iter().flat_map(|family| family.commands.iter().map(move |command| (family, command)))
}
