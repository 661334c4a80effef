//! BITFIELD: integers of any width, at any bit of a string.

use std::ops::Range;

use tidewall_resp::{Output, parse_integer};
use tidewall_spec::{Args, R, Rights, WRITE};
use tidewall_store::Locked;

use super::{bit, offset, resident, set_bit};
use crate::exec::call::{Call, integer, word};
use crate::exec::fail::{Done, Fail, SYNTAX};
use crate::state::events::Class;

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Get,
    Set(i64),
    Add(i64),
}

struct Operation {
    bits: Range<usize>,
    is_signed: bool,
    action: Action,
    overflow: Overflow,
}

impl Operation {
    fn read(&self, text: &[u8]) -> i128 {
        self.wrapped(
            self.bits.clone().fold(0, |number, position| number << 1 | i128::from(bit(text, position))),
        )
    }

    fn least(&self) -> i128 {
        if self.is_signed { -1 << (self.bits.len() - 1) } else { 0 }
    }

    fn wrapped(&self, number: i128) -> i128 {
        (number - self.least()).rem_euclid(1 << self.bits.len()) + self.least()
    }

    /// Gives the reply, or `None` if the field would overflow and must not.
    fn apply(&self, text: &mut [u8]) -> Option<i128> {
        let old = self.read(text);
        let wanted = match self.action {
            Action::Get => return Some(old),
            Action::Set(number) if !self.is_signed => (number as u64).into(),
            Action::Set(number) => number.into(),
            Action::Add(step) => old + i128::from(step),
        };
        let new = match self.overflow {
            Overflow::Wrap => self.wrapped(wanted),
            Overflow::Saturate => wanted.clamp(self.least(), self.least() + (1 << self.bits.len()) - 1),
            Overflow::Fail => Some(wanted).filter(|&wanted| wanted == self.wrapped(wanted))?,
        };
        for (shift, position) in self.bits.clone().rev().enumerate() {
            set_bit(text, position, new >> shift & 1 == 1);
        }
        Some(if matches!(self.action, Action::Set(_)) { old } else { new })
    }
}

fn field(call: &Call, kind: &[u8], start: &[u8]) -> Result<(Range<usize>, bool), Fail> {
    let (width, is_signed) = match kind.split_first().map(|(sign, width)| (sign, parse_integer(width))) {
        Some((b'i' | b'I', Some(width @ 1..=64))) => (width as usize, true),
        Some((b'u' | b'U', Some(width @ 1..=63))) => (width as usize, false),
        _ => {
            return Err(Fail::fixed(
                "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.",
            ));
        }
    };
    let start = start
        .strip_prefix(b"#")
        .map_or_else(|| offset(call, start, 1), |index| offset(call, index, width))?;
    Ok((start..start + width, is_signed))
}

fn operations(call: &Call) -> Result<Vec<Operation>, Fail> {
    let mut operations = Vec::new();
    let mut overflow = Overflow::Wrap;
    let mut rest = &call.args[2..];
    while let [name, after @ ..] = rest {
        let ((bits, is_signed), action, after) = match (word(name).as_slice(), after) {
            (b"get", [kind, start, after @ ..]) => (field(call, kind, start)?, Action::Get, after),
            (b"set", [kind, start, to, after @ ..]) => {
                (field(call, kind, start)?, Action::Set(integer(to)?), after)
            }
            (b"incrby", [kind, start, by, after @ ..]) => {
                (field(call, kind, start)?, Action::Add(integer(by)?), after)
            }
            (b"overflow", [how, after @ ..]) => {
                overflow = match word(how).as_slice() {
                    b"wrap" => Overflow::Wrap,
                    b"sat" => Overflow::Saturate,
                    b"fail" => Overflow::Fail,
                    _ => return Err(Fail::fixed("ERR Invalid OVERFLOW type specified")),
                };
                rest = after;
                continue;
            }
            _ => return Err(SYNTAX),
        };
        operations.push(Operation { bits, is_signed, action, overflow });
        rest = after;
    }
    Ok(operations)
}

fn reply(number: Option<i128>, out: &mut Output) {
    match number {
        Some(number) => out.integer(number),
        None => out.null(),
    }
}

pub(super) fn bitfield(call: &mut Call, locked: &mut Locked) -> Done {
    let operations = operations(call)?;
    call.out.array(operations.len());
    let written = operations.iter().filter(|operation| operation.action != Action::Get);
    let changed = written.map(|operation| operation.bits.start / 8..operation.bits.end.div_ceil(8));
    let Some(len) = changed.clone().map(|bytes| bytes.end).max() else {
        let read_all = |text: &[u8], out: &mut Output| {
            for operation in &operations {
                reply(Some(operation.read(text)), out);
            }
        };
        if call.read(locked, 0, |text, out| read_all(&text.bytes(), out))?.is_none() {
            read_all(b"", call.out);
        }
        return Ok(());
    };
    if !call.command.has(WRITE) {
        return Err(Fail::fixed("ERR BITFIELD_RO only supports the GET subcommand"));
    }
    resident(call, locked, 0)?;
    let out = &mut *call.out;
    locked.edit_text_within(&call.keys[0], len, changed, |text| {
        for operation in &operations {
            reply(operation.apply(text), out);
        }
    })?;
    call.notify(Class::String, "setbit", &call.keys[0]);
    Ok(())
}

/// A BITFIELD that has only GETs needs only the right to read.
pub(super) fn only_reads(args: Args) -> Option<Rights> {
    let has = |operation: &[u8]| args[2..].iter().any(|argument| argument.eq_ignore_ascii_case(operation));
    (args.len() == 2 || has(b"get") && !has(b"set") && !has(b"incrby")).then_some(R)
}
