//! Taking items from the ends of lists, at once or by waiting for them.

use std::time::Duration;

use tidewall_resp::{Output, parse_integer};
use tidewall_spec::Routing::ByKeys;
use tidewall_spec::{BLOCKS, FAST, Flags, GROWS, Keys, NONE, ONE, PARTIAL, RW, TWO, W, WRITE};
use tidewall_store::{Collection, Kind, Locked};
use tidewall_types::list::{End, List};

use super::growth;
use crate::commands::collections::notify_shrunk;
use crate::exec::blocking::timeout;
use crate::exec::call::{Call, word};
use crate::exec::command::Handler::Keyed;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, SYNTAX};
use crate::state::blocked::Awaited;
use crate::state::events::Class;

const AN_ITEM: Awaited = Awaited::Collection(Kind::List);
const TAKES: Flags = WRITE | PARTIAL;
const BEFORE_TIMEOUT: Keys = Keys::span(1, -2);

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    row("lpop", -2, TAKES | FAST, Keyed(ONE.needs(RW), |call, locked| pop(call, locked, End::Front)), ByKeys, "Takes items from the front."),
    row("rpop", -2, TAKES | FAST, Keyed(ONE.needs(RW), |call, locked| pop(call, locked, End::Back)), ByKeys, "Takes items from the back."),
    row("blpop", -3, TAKES | BLOCKS, Keyed(BEFORE_TIMEOUT.needs(RW), |call, locked| blocking_pop(call, locked, End::Front)), ByKeys, "Waits to take an item from the front."),
    row("brpop", -3, TAKES | BLOCKS, Keyed(BEFORE_TIMEOUT.needs(RW), |call, locked| blocking_pop(call, locked, End::Back)), ByKeys, "Waits to take an item from the back."),
    row("lmpop", -4, TAKES, Keyed(NONE.and_counted::<1>().needs(RW), pop_first), ByKeys, "Takes items from the first list that has any."),
    row("blmpop", -5, TAKES | BLOCKS, Keyed(NONE.and_counted::<2>().needs(RW), pop_first), ByKeys, "As LMPOP, waiting for an item."),
    row("lmove", 5, TAKES | GROWS, Keyed(TWO.needs(RW).then(W), move_item), ByKeys, "Moves an item from one list's end to another's."),
    row("blmove", 6, TAKES | GROWS | BLOCKS, Keyed(TWO.needs(RW).then(W), move_item), ByKeys, "As LMOVE, waiting for an item."),
    row("rpoplpush", 3, TAKES | GROWS, Keyed(TWO.needs(RW).then(W), move_item), ByKeys, "Moves an item from one list's back to another's front."),
    row("brpoplpush", 4, TAKES | GROWS | BLOCKS, Keyed(TWO.needs(RW).then(W), move_item), ByKeys, "As RPOPLPUSH, waiting for an item."),
];

fn end(argument: &[u8]) -> Result<End, Fail> {
    match word(argument).as_slice() {
        b"left" => Ok(End::Front),
        b"right" => Ok(End::Back),
        _ => Err(SYNTAX),
    }
}

/// The timeout of a blocking command, whose argument for it is at `position`; `None` for one that does not block.
fn blocking_timeout(call: &Call, position: usize) -> Result<Option<Option<Duration>>, Fail> {
    call.command.has(BLOCKS).then(|| timeout(call.args[position])).transpose()
}

/// Removes up to `most` items and replies with each, after what `header` makes of their number. Says whether
/// the key holds a list.
fn take(
    call: &mut Call,
    locked: &mut Locked,
    key_index: usize,
    end: End,
    most: usize,
    header: impl FnOnce(&mut Output, usize),
) -> Result<bool, Fail> {
    let out = &mut *call.out;
    let (old_len, count) = locked.edit(&call.keys[key_index], 0, |list: &mut List| {
        let len = list.len();
        let count = most.min(list.len());
        if len > 0 {
            header(out, count);
            for item in list.view().iter_at(end).take(count) {
                out.bulk(item);
            }
            list.remove(if end == End::Front { 0..count } else { len - count..len });
        }
        ((len, count), count > 0)
    })?;
    if count > 0 {
        let event = if end == End::Front { "lpop" } else { "rpop" };
        notify_shrunk(call, Class::List, event, key_index, count == old_len);
    }
    Ok(old_len > 0)
}

fn pop(call: &mut Call, locked: &mut Locked, end: End) -> Done {
    match call.args[2..] {
        [] if !take(call, locked, 0, end, 1, |_, _| ())? => call.out.null(),
        [] => {}
        [count] => {
            let count = parse_integer(count).and_then(|count| usize::try_from(count).ok());
            let count = count.ok_or(Fail::fixed("ERR value is out of range, must be positive"))?;
            if !take(call, locked, 0, end, count, Output::array)? {
                call.out.null_array();
            }
        }
        _ => return Err(Fail::arity(call.command.name)),
    }
    Ok(())
}

/// Takes from the first key that holds a list, naming it in the reply. Says whether there was one.
fn take_from_any(call: &mut Call, locked: &mut Locked, end: End, count: Option<usize>) -> Result<bool, Fail> {
    for (key_index, key) in call.keys.iter().enumerate() {
        let header = |out: &mut Output, taken| {
            out.array(2);
            out.bulk(key.bytes());
            if count.is_some() {
                out.array(taken);
            }
        };
        if take(call, locked, key_index, end, count.unwrap_or(1), header)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn blocking_pop(call: &mut Call, locked: &mut Locked, end: End) -> Done {
    let timeout = timeout(call.args[call.args.len() - 1])?;
    match take_from_any(call, locked, end, None)? {
        true => Ok(()),
        false => call.block(call.keys.len(), AN_ITEM, timeout, Output::null_array),
    }
}

fn pop_first(call: &mut Call, locked: &mut Locked) -> Done {
    let positive = |text, name| {
        let number = parse_integer(text).filter(|&number| number > 0).map(|number| number as usize);
        number.ok_or_else(|| Fail::new(format!("ERR {name} should be greater than 0")))
    };
    let first_key = 2 + usize::from(call.command.has(BLOCKS));
    let rest = call.args[first_key..].get(positive(call.args[first_key - 1], "numkeys")?..);
    let Some([from, options @ ..]) = rest else { return Err(SYNTAX) };
    let end = end(from)?;
    let count = match options {
        [] => 1,
        [name, count, more @ ..] if name.eq_ignore_ascii_case(b"count") => {
            Some(positive(count, "count")?).filter(|_| more.is_empty()).ok_or(SYNTAX)?
        }
        _ => return Err(SYNTAX),
    };
    match (blocking_timeout(call, 1)?, take_from_any(call, locked, end, Some(count))?) {
        (_, true) => {}
        (Some(timeout), false) => {
            return call.block(call.keys.len(), AN_ITEM, timeout, Output::null_array);
        }
        (None, false) => call.out.null_array(),
    }
    Ok(())
}

fn move_item(call: &mut Call, locked: &mut Locked) -> Done {
    // RPOPLPUSH and BRPOPLPUSH do not name the ends.
    let names_ends = call.args.len() > 4;
    let from = if names_ends { end(call.args[3])? } else { End::Back };
    let to = if names_ends { end(call.args[4])? } else { End::Front };
    let blocking = blocking_timeout(call, call.args.len() - 1)?;
    let list = locked.peek(&call.keys[0]).map(|entry| entry.view::<List>()).transpose()?;
    let Some(item) = list.and_then(|list| list.iter_at(from).next()).map(<[u8]>::to_vec) else {
        match blocking.filter(|_| !call.connection.is_atomic()) {
            Some(timeout) => return call.block(1, AN_ITEM, timeout, Output::null_array),
            None => call.out.null(),
        }
        return Ok(());
    };
    // The item is added first, which may fail. Making room for it may evict the list that it came from.
    call.edit(locked, 1, growth(&[&item]), |list: &mut List| (list.push(to, &item), true))?;
    call.notify(Class::List, if to == End::Front { "lpush" } else { "rpush" }, &call.keys[1]);
    let mark = call.out.begin_reply(usize::MAX);
    take(call, locked, 0, from, 1, |_, _| ())?;
    call.out.rewind(mark);
    call.out.bulk(item);
    Ok(())
}
