//! From a request's first argument to its row.

use std::sync::LazyLock;

use tidewall_resp::MOST_SHORT_ARGUMENTS;

use super::{learned, local, renames};
use crate::exec::command::{Command, Handler, KeyedHandler};

const SLOTS: usize = 1024;

/// A name's first and last bytes, which are all of it if it has at most 16.
#[derive(Clone, Copy, PartialEq)]
struct Ends(u64, u64);

impl Ends {
    /// Bit 5 tells a letter's cases apart.
    const CASE_BITS: u64 = 0x2020_2020_2020_2020;

    #[inline(always)]
    fn of(name: &[u8]) -> Option<Self> {
        if let &[first, second, third] = name {
            return Some(Self(u32::from_le_bytes([first, second, third, 0]).into(), 0));
        }
        if name.len() >= 8 {
            return Some(Self(
                u64::from_le_bytes(*name.first_chunk()?),
                u64::from_le_bytes(*name.last_chunk()?),
            ));
        }
        Some(Self(
            u32::from_le_bytes(*name.first_chunk()?).into(),
            u32::from_le_bytes(*name.last_chunk()?).into(),
        ))
    }

    #[inline(always)]
    fn slot(self) -> usize {
        let mixed = (self.0 | Self::CASE_BITS) ^ (self.1 | Self::CASE_BITS).rotate_left(29);
        (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOTS.ilog2())) as usize
    }
}

#[derive(Clone, Copy)]
struct Slot {
    command: &'static Command,
    /// Of the name in capitals and in small letters, as clients send it.
    spellings: [Ends; 2],
    /// A bit for each number of arguments with which the command is short, and its second is its only key.
    short_arities: u32,
}

static BY_NAME: LazyLock<[Option<Slot>; SLOTS]> = LazyLock::new(|| {
    let mut slots = [None; SLOTS];
    for command in local().filter(|command| !renames::is_renamed(command)) {
        let spellings = [&command.name.to_ascii_uppercase(), command.name]
            .map(|name| Ends::of(name.as_bytes()).expect("a name has at least three letters"));
        let is_short = |&arguments: &usize| {
            command.accepts(arguments)
                && command.is_short(arguments)
                && command.keys.more.is_none()
                && command.key_positions(&vec![&[][..]; arguments]).eq([1])
        };
        let short_arities = (2..=MOST_SHORT_ARGUMENTS).filter(is_short).map(|arguments| 1 << arguments).sum();
        let mut index = spellings[0].slot();
        while slots[index].is_some() {
            index = (index + 1) % SLOTS;
        }
        slots[index] = Some(Slot { command, spellings, short_arities });
    }
    slots
});

#[inline(always)]
fn slot_of(name: &[u8]) -> Option<&'static Slot> {
    let slots = &*BY_NAME;
    let ends = Ends::of(name)?;
    let mut index = ends.slot();
    loop {
        let slot = slots[index].as_ref()?;
        let known = slot.command.name.as_bytes();
        let is_usual_spelling =
            (ends == slot.spellings[0] || ends == slot.spellings[1]) && name.len() <= size_of::<Ends>();
        if known.len() == name.len() && (is_usual_spelling || is_same(known, name)) {
            return Some(slot);
        }
        index = (index + 1) % SLOTS;
    }
}

#[inline(never)]
fn is_same(known: &[u8], name: &[u8]) -> bool {
    known.eq_ignore_ascii_case(name)
}

#[inline(always)]
pub(crate) fn find(name: &[u8]) -> Option<&'static Command> {
    match slot_of(name) {
        Some(slot) => Some(slot.command),
        None => renames::find(name),
    }
}

/// The row, if with this many arguments it can take the fast path.
#[inline(always)]
pub(crate) fn find_short(name: &[u8], arguments: usize) -> Option<(&'static Command, KeyedHandler)> {
    let Slot { command, .. } = slot_of(name).filter(|slot| slot.short_arities >> arguments & 1 == 1)?;
    if let Handler::Keyed(_, handler) = command.handler { Some((command, handler)) } else { None }
}

/// The row for a request: its subcommand's, if it names one.
#[inline(always)]
pub(crate) fn resolve(arguments: &[&[u8]]) -> Option<&'static Command> {
    let command = find(arguments.first()?)?;
    match (command.handler, arguments.get(1)) {
        (Handler::Parent(..), Some(name)) => command.subcommand(name).or(Some(command)),
        _ => Some(command),
    }
}

/// As [`resolve`], on a node of a fleet, which also knows the commands that it has learned from the shared Redis.
#[inline]
pub(crate) fn resolve_in_fleet(arguments: &[&[u8]]) -> Option<&'static Command> {
    resolve(arguments).or_else(|| learned::find(arguments))
}
