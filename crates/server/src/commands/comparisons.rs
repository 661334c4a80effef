//! Deleting a key only if it holds some string, and the comparisons that SET shares with that.
//!
//! They look at what is in memory, and load nothing.

use tidewall_spec::Routing::ByKeys;
use tidewall_spec::{Effect, FAST, LOADS, ONE, R, READ, W, WRITE};
use tidewall_store::{Entry, Locked};
use xxhash_rust::xxh3::xxh3_64;

use super::keys::{del, delete};
use crate::exec::call::{Call, Text, word};
use crate::exec::command::Handler::Keyed;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("delex", -2, WRITE | FAST, Keyed(ONE.needs(W), delex), ByKeys, "Deletes a key, perhaps on a condition about its string.").effect(Effect::DeletesUnlessConditional),
    row("delifeq", 3, WRITE | FAST, Keyed(ONE.needs(W), delifeq), ByKeys, "Deletes a key if it holds this string."),
    row("digest", 2, READ | FAST | LOADS, Keyed(ONE.needs(R), digest), ByKeys, "Gives the digest of a string, for IFDEQ and IFDNE."),
];

#[derive(Clone, Copy)]
pub(super) struct Comparison<'a> {
    operand: &'a [u8],
    is_of_digest: bool,
    must_differ: bool,
}

impl<'a> Comparison<'a> {
    /// Takes an option in lower case.
    pub(super) fn parse(option: &[u8], operand: &'a [u8]) -> Option<Self> {
        matches!(option, b"ifeq" | b"ifne" | b"ifdeq" | b"ifdne").then(|| Self {
            operand,
            is_of_digest: option.starts_with(b"ifd"),
            must_differ: option.ends_with(b"ne"),
        })
    }

    /// Whether the two were given by the same option.
    pub(super) fn is_like(self, other: Self) -> bool {
        (self.is_of_digest, self.must_differ) == (other.is_of_digest, other.must_differ)
    }

    /// A key with no value differs from every string.
    pub(super) fn holds(self, entry: Option<Entry>) -> Result<bool, Fail> {
        let is_equal = match entry.map(Text::of).transpose()?.map(Text::bytes) {
            None => false,
            Some(text) if !self.is_of_digest => text == self.operand,
            Some(_) if self.operand.len() != 16 => {
                return Err(Fail::fixed("ERR must be exactly 16 hexadecimal characters"));
            }
            Some(text) => digest_of(&text).as_bytes().eq_ignore_ascii_case(self.operand),
        };
        Ok(is_equal != self.must_differ)
    }
}

fn digest_of(text: &[u8]) -> String {
    format!("{:016x}", xxh3_64(text))
}

fn digest(call: &mut Call, locked: &mut Locked) -> Done {
    if call.read(locked, 0, |text, out| out.bulk(digest_of(&text.bytes())))?.is_none() {
        call.out.null();
    }
    Ok(())
}

fn delex(call: &mut Call, locked: &mut Locked) -> Done {
    let (option, operand) = match call.args[2..] {
        [] => return del(call, locked),
        [option, operand] => (option, operand),
        _ => return Err(Fail::arity(call.command.name)),
    };
    delete_if(call, locked, |entry| {
        entry
            .text_contents()
            .ok_or(Fail::fixed("ERR Key should be of string type if conditions are specified"))?;
        let comparison = Comparison::parse(&word(option), operand);
        comparison
            .ok_or(Fail::fixed("ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE"))?
            .holds(Some(entry))
    })
}

fn delifeq(call: &mut Call, locked: &mut Locked) -> Done {
    let operand = call.args[2];
    delete_if(call, locked, |entry| Ok(Text::of(entry)?.bytes() == operand))
}

fn delete_if(call: &mut Call, locked: &mut Locked, holds: impl FnOnce(Entry) -> Result<bool, Fail>) -> Done {
    let should_delete = match locked.peek(&call.keys[0]) {
        Some(entry) => holds(entry)?,
        // The string may be a source's stale copy, in a running load, or on another node.
        None => call.source(0).is_some(),
    };
    let had_value = should_delete && delete(call, locked, 0);
    call.out.integer(u8::from(had_value));
    Ok(())
}
