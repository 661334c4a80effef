//! Lists: pushing, reading and editing. Popping, which can block, is in `pop`.

mod pop;

use std::ops::Range;

use tidewall_spec::Routing::ByKeys;
use tidewall_spec::{ANY, FAST, Flags, GROWS, ONE, PARTIAL, R, READ, W, WRITE};
use tidewall_store::{Collection, Locked};
use tidewall_types::list::{End, List};

pub(super) use self::pop::COMMANDS as POP_COMMANDS;
use super::collections::{notify_shrunk, shrink};
use crate::exec::call::{Call, integer, word};
use crate::exec::command::Handler::Keyed;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, NO_SUCH_KEY, SYNTAX};
use crate::state::events::Class;

const ADDS: Flags = WRITE | GROWS | PARTIAL;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("lpush", -3, ADDS | FAST, Keyed(ONE.needs(W), |call, locked| push(call, locked, End::Front, IfMissing::Create)), ByKeys, "Adds items at the front."),
    row("rpush", -3, ADDS | FAST, Keyed(ONE.needs(W), |call, locked| push(call, locked, End::Back, IfMissing::Create)), ByKeys, "Adds items at the back."),
    row("lpushx", -3, ADDS | FAST, Keyed(ONE.needs(W), |call, locked| push(call, locked, End::Front, IfMissing::Skip)), ByKeys, "As LPUSH, if the list exists."),
    row("rpushx", -3, ADDS | FAST, Keyed(ONE.needs(W), |call, locked| push(call, locked, End::Back, IfMissing::Skip)), ByKeys, "As RPUSH, if the list exists."),
    row("linsert", 5, ADDS, Keyed(ONE.needs(W), linsert), ByKeys, "Adds an item before or after another."),
    row("lset", 4, ADDS, Keyed(ONE.needs(W), lset), ByKeys, "Replaces the item at an index."),
    row("lrem", 4, WRITE | PARTIAL, Keyed(ONE.needs(W), lrem), ByKeys, "Removes items that equal one."),
    row("ltrim", 4, WRITE | PARTIAL, Keyed(ONE.needs(W), ltrim), ByKeys, "Keeps only a range of items."),
    row("llen", 2, READ | FAST, Keyed(ONE.needs(ANY), llen), ByKeys, "Counts the items."),
    row("lindex", 3, READ, Keyed(ONE.needs(R), lindex), ByKeys, "Gives the item at an index."),
    row("lrange", 4, READ, Keyed(ONE.needs(R), lrange), ByKeys, "Gives a range of items."),
    row("lpos", -3, READ, Keyed(ONE.needs(R), lpos), ByKeys, "Finds the indexes of an item."),
];

fn growth(items: &[&[u8]]) -> usize {
    items.iter().map(|item| item.len() + 2).sum()
}

/// An index that counts from the end if it is negative.
fn position(index: i64, len: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + len as i64 } else { index })
        .ok()
        .filter(|&position| position < len)
}

/// Inclusive indexes, cut to the list.
fn span(start: i64, stop: i64, len: usize) -> Range<usize> {
    let from_front = |index: i64| if index < 0 { index + len as i64 } else { index };
    let end = from_front(stop).saturating_add(1).clamp(0, len as i64);
    from_front(start).clamp(0, end) as usize..end as usize
}

/// What a push does to a key that has no list.
#[derive(PartialEq)]
enum IfMissing {
    Create,
    Skip,
}

fn push(call: &mut Call, locked: &mut Locked, end: End, if_missing: IfMissing) -> Done {
    let items = &call.args[2..];
    let len = call.edit(locked, 0, growth(items), |list: &mut List| {
        if if_missing == IfMissing::Create || !list.is_empty() {
            for item in items.iter() {
                list.push(end, item);
            }
        }
        (list.len(), !list.is_empty())
    })?;
    if len > 0 {
        call.notify(Class::List, if end == End::Front { "lpush" } else { "rpush" }, &call.keys[0]);
    }
    call.out.integer(len);
    Ok(())
}

fn linsert(call: &mut Call, locked: &mut Locked) -> Done {
    let past_pivot = match word(call.args[2]).as_slice() {
        b"before" => 0,
        b"after" => 1,
        _ => return Err(SYNTAX),
    };
    let len = call.edit(locked, 0, growth(&call.args[4..]), |list: &mut List| {
        let pivot = list.view().iter().position(|item| item == call.args[3]);
        let Some(pivot) = pivot else { return (-i64::from(!list.is_empty()), false) };
        list.insert(pivot + past_pivot, call.args[4]);
        (list.len() as i64, true)
    })?;
    if len > 0 {
        call.notify(Class::List, "linsert", &call.keys[0]);
    }
    call.out.integer(len);
    Ok(())
}

fn lset(call: &mut Call, locked: &mut Locked) -> Done {
    let len = locked.peek(&call.keys[0]).ok_or(NO_SUCH_KEY)?.view::<List>()?.len();
    let index = position(call.integer(2)?, len).ok_or(Fail::fixed("ERR index out of range"))?;
    call.edit(locked, 0, growth(&call.args[3..]), |list: &mut List| {
        (list.replace(index, call.args[3]), true)
    })?;
    call.notify(Class::List, "lset", &call.keys[0]);
    call.out.ok();
    Ok(())
}

fn lrem(call: &mut Call, locked: &mut Locked) -> Done {
    let count = call.integer(2)?;
    let end = if count < 0 { End::Back } else { End::Front };
    let most = if count == 0 { usize::MAX } else { count.unsigned_abs() as usize };
    let item = call.args[3];
    let removed =
        shrink(call, locked, Class::List, "lrem", |list: &mut List, _| list.remove_equal(item, end, most))?;
    call.out.integer(removed);
    Ok(())
}

fn ltrim(call: &mut Call, locked: &mut Locked) -> Done {
    let start = call.integer(2)?;
    let stop = call.integer(3)?;
    let (old_len, new_len) = call.edit(locked, 0, 0, |list: &mut List| {
        let len = list.len();
        let kept = span(start, stop, list.len());
        list.remove(kept.end..len);
        list.remove(0..kept.start);
        ((len, kept.len()), len > 0)
    })?;
    if old_len > 0 {
        notify_shrunk(call, Class::List, "ltrim", 0, new_len == 0);
    }
    call.out.ok();
    Ok(())
}

fn llen(call: &mut Call, locked: &mut Locked) -> Done {
    let len = call.view::<List, _>(locked, 0, |list, _| list.len())?;
    call.out.integer(len.unwrap_or(0));
    Ok(())
}

fn lindex(call: &mut Call, locked: &mut Locked) -> Done {
    let index = call.args[2];
    let found = call.view::<List, _>(locked, 0, |list, out| {
        let item = position(integer(index)?, list.len()).and_then(|position| list.iter_from(position).next());
        Ok::<_, Fail>(item.map(|item| out.bulk(item)))
    })?;
    if found.transpose()?.flatten().is_none() {
        call.out.null();
    }
    Ok(())
}

fn lrange(call: &mut Call, locked: &mut Locked) -> Done {
    let start = call.integer(2)?;
    let stop = call.integer(3)?;
    let found = call.view::<List, _>(locked, 0, |list, out| {
        let range = span(start, stop, list.len());
        out.array(range.len());
        for item in list.iter_from(range.start).take(range.len()) {
            out.bulk(item);
        }
    })?;
    if found.is_none() {
        call.out.array(0);
    }
    Ok(())
}

fn lpos(call: &mut Call, locked: &mut Locked) -> Done {
    let mut rank = 1;
    let mut count = None;
    let mut most_compared = usize::MAX;
    // In both counts, 0 stands for no bound.
    let bound = |text, name| match integer(text) {
        Ok(0) => Ok(usize::MAX),
        Ok(bound @ 1..) => Ok(bound as usize),
        _ => Err(Fail::new(format!("ERR {name} can't be negative"))),
    };
    for option in call.args[3..].chunks(2) {
        let &[name, value] = option else { return Err(SYNTAX) };
        match word(name).as_slice() {
            b"rank" => rank = nonzero_rank(value)?,
            b"count" => count = Some(bound(value, "COUNT")?),
            b"maxlen" => most_compared = bound(value, "MAXLEN")?,
            _ => return Err(SYNTAX),
        }
    }
    let wanted = call.args[2];
    let end = if rank < 0 { End::Back } else { End::Front };
    let found = call.view::<List, _>(locked, 0, |list, _| {
        let equal = list.iter_at(end).take(most_compared).enumerate().filter(|(_, item)| *item == wanted);
        let steps = equal.skip(rank.unsigned_abs() as usize - 1).take(count.unwrap_or(1));
        let last = list.len() - 1;
        steps.map(|(step, _)| if end == End::Front { step } else { last - step }).collect::<Vec<_>>()
    })?;
    let found = found.unwrap_or_default();
    match (count, found.is_empty()) {
        (Some(_), _) => call.out.array(found.len()),
        (None, true) => call.out.null(),
        (None, false) => {}
    }
    for index in found {
        call.out.integer(index);
    }
    Ok(())
}

fn nonzero_rank(text: &[u8]) -> Result<i64, Fail> {
    match integer(text)? {
        0 => Err(Fail::fixed(
            "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... \
             or use negative to start from the end of the list",
        )),
        i64::MIN => Err(Fail::new(format!(
            "ERR value is out of range, value must between {} and {}",
            -i64::MAX,
            i64::MAX
        ))),
        rank => Ok(rank),
    }
}
