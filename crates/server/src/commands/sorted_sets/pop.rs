//! Taking members from either end, at once or when there are some.

use tidewall_resp::Output;
use tidewall_store::{Collection, Kind, Locked};
use tidewall_types::sorted_set::SortedSet;

use super::{Layout, at_least};
use crate::commands::collections::notify_shrunk;
use crate::exec::blocking::timeout;
use crate::exec::call::{Call, word};
use crate::exec::fail::{Done, Fail, SYNTAX};
use crate::state::blocked::Awaited;
use crate::state::events::Class;

const A_MEMBER: Awaited = Awaited::Collection(Kind::SortedSet);

#[derive(Clone, Copy)]
enum End {
    Min,
    Max,
}

/// Removes up to `count` members, and replies with them.
fn take(
    call: &mut Call,
    locked: &mut Locked,
    key_index: usize,
    end: End,
    count: usize,
    layout: Option<Layout>,
) -> Done {
    let out = &mut *call.out;
    let (taken, is_empty) = locked.edit(&call.keys[key_index], 0, |set: &mut SortedSet| {
        let len = set.view().len();
        let taken = count.min(len);
        let ranks = match end {
            End::Min => 0..taken,
            End::Max => len - taken..len,
        };
        let members = set.view().range(ranks.clone());
        match (layout, end) {
            (None, _) => {
                for scored in members {
                    Layout::Flat.put(scored, out);
                }
            }
            (Some(layout), End::Min) => layout.reply(members, out),
            (Some(layout), End::Max) => layout.reply(members.rev(), out),
        }
        set.remove_range(ranks);
        ((taken, taken == len), taken > 0)
    })?;
    if taken > 0 {
        let event = if matches!(end, End::Min) { "zpopmin" } else { "zpopmax" };
        notify_shrunk(call, Class::SortedSet, event, key_index, is_empty);
    }
    Ok(())
}

fn pop(call: &mut Call, locked: &mut Locked, end: End) -> Done {
    let (count, layout) = match call.args[2..] {
        [] => (1, Layout::Flat),
        [count] => {
            (at_least(0, count, "ERR value is out of range, must be positive")?, Layout::of(true, call.out))
        }
        _ => return Err(SYNTAX),
    };
    take(call, locked, 0, end, count, Some(layout))
}

pub(super) fn zpopmin(call: &mut Call, locked: &mut Locked) -> Done {
    pop(call, locked, End::Min)
}

pub(super) fn zpopmax(call: &mut Call, locked: &mut Locked) -> Done {
    pop(call, locked, End::Max)
}

/// Finds the first key that has members, and begins a reply of `len` items with its name.
fn begin_with_first_filled(call: &mut Call, locked: &mut Locked, len: usize) -> Result<Option<usize>, Fail> {
    for (key_index, key) in call.keys.iter().enumerate() {
        if locked.peek(key).map(|entry| entry.view::<SortedSet>()).transpose()?.is_some() {
            call.out.array(len);
            call.out.bulk(key.bytes());
            return Ok(Some(key_index));
        }
    }
    Ok(None)
}

fn pop_or_wait(call: &mut Call, locked: &mut Locked, end: End) -> Done {
    let timeout = timeout(call.args[call.args.len() - 1])?;
    match begin_with_first_filled(call, locked, 3)? {
        Some(key_index) => take(call, locked, key_index, end, 1, None),
        None => call.block(call.keys.len(), A_MEMBER, timeout, Output::null_array),
    }
}

pub(super) fn bzpopmin(call: &mut Call, locked: &mut Locked) -> Done {
    pop_or_wait(call, locked, End::Min)
}

pub(super) fn bzpopmax(call: &mut Call, locked: &mut Locked) -> Done {
    pop_or_wait(call, locked, End::Max)
}

/// The end and the count of ZMPOP, from arguments that start with the number of keys.
fn end_and_count(args: &[&[u8]]) -> Result<(End, usize), Fail> {
    let keys = at_least(1, args[0], "ERR numkeys should be greater than 0")?;
    let (end, options) = args[1..].get(keys..).and_then(<[_]>::split_first).ok_or(SYNTAX)?;
    let end = match word(end).as_slice() {
        b"min" => End::Min,
        b"max" => End::Max,
        _ => return Err(SYNTAX),
    };
    match options {
        [] => Ok((end, 1)),
        [option, count, rest @ ..] if option.eq_ignore_ascii_case(b"count") => {
            let count = at_least(1, count, "ERR count should be greater than 0")?;
            if rest.is_empty() { Ok((end, count)) } else { Err(SYNTAX) }
        }
        _ => Err(SYNTAX),
    }
}

pub(super) fn zmpop(call: &mut Call, locked: &mut Locked) -> Done {
    let (end, count) = end_and_count(&call.args[1..])?;
    match begin_with_first_filled(call, locked, 2)? {
        Some(key_index) => take(call, locked, key_index, end, count, Some(Layout::Pairs))?,
        None => call.out.null_array(),
    }
    Ok(())
}

pub(super) fn bzmpop(call: &mut Call, locked: &mut Locked) -> Done {
    let (end, count) = end_and_count(&call.args[2..])?;
    let timeout = timeout(call.args[1])?;
    match begin_with_first_filled(call, locked, 2)? {
        Some(key_index) => take(call, locked, key_index, end, count, Some(Layout::Pairs)),
        None => call.block(call.keys.len(), A_MEMBER, timeout, Output::null_array),
    }
}
