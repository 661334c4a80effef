//! Reading strings, and changing parts of them.

use tidewall_shield::LeaseSource;
use tidewall_shield::internal::{LeaseRead, LeaseReader};
use tidewall_spec::Routing::ByKeys;
use tidewall_spec::{
    ALL, ANY, Effect, FAST, GROWS, LOADS, Merge, ONE, PARTIAL, R, READ, RW, Routing, W, WRITE,
};
use tidewall_store::Locked;

use super::expiry::{Lifetime, expire_at, make_endless};
use super::keys::delete;
use crate::exec::call::{Call, Text, word};
use crate::exec::command::Handler::Keyed;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, SYNTAX};
use crate::exec::pin::Pin;
use crate::exec::wait::Wait;
use crate::state::events::Class;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("get", 2, READ | FAST | LOADS, Keyed(ONE.needs(R), get), Routing::LeasedRead, "Gives a key's string."),
    row("mget", -2, READ | FAST | LOADS, Keyed(ALL.needs(R), mget), Routing::Split(Merge::Values), "Gives the strings of several keys."),
    row("getex", -2, WRITE | FAST | LOADS, Keyed(ONE.needs(RW), getex), ByKeys, "Gives a key's string, and changes its TTL.").effect(Effect::ExpiresByOption),
    row("getdel", 2, WRITE | FAST, Keyed(ONE.needs(RW), getdel), ByKeys, "Gives a key's string, and deletes the key.").effect(Effect::Deletes),
    row("getrange", 4, READ | LOADS, Keyed(ONE.needs(R), getrange), ByKeys, "Gives a part of a string."),
    row("substr", 4, READ | LOADS, Keyed(ONE.needs(R), getrange), ByKeys, "An old name for GETRANGE."),
    row("strlen", 2, READ | FAST | LOADS, Keyed(ONE.needs(ANY), strlen), ByKeys, "Gives a string's length."),
    row("append", 3, WRITE | GROWS | FAST | PARTIAL, Keyed(ONE.needs(W), append), ByKeys, "Adds to the end of a string."),
    row("setrange", 4, WRITE | GROWS | PARTIAL, Keyed(ONE.needs(W), setrange), ByKeys, "Overwrites a part of a string."),
];

#[inline(always)]
fn reply_with(call: &mut Call, locked: &mut Locked, key: usize) -> Result<bool, Fail> {
    let found = call
        .read(
            locked,
            key,
            #[inline(always)]
            |text, out| text.reply(out),
        )?
        .is_some();
    if !found {
        call.out.null();
    }
    Ok(found)
}

fn get(call: &mut Call, locked: &mut Locked) -> Done {
    match call.lease_source(0).filter(|_| !call.connection.is_atomic()) {
        None => reply_with(call, locked, 0).map(drop),
        Some(source) => get_leased(call, locked, source),
    }
}

#[inline(never)]
fn get_leased(call: &mut Call, locked: &mut Locked, source: &LeaseSource) -> Done {
    let released = if let [Pin::Released(answer)] = call.pins { Some(answer) } else { None };
    let reader = LeaseReader { has_waited: released.is_some(), ..call.connection.begin_leased_read() };
    let read =
        source.read(locked, &call.keys[0], reader, |entry| Text::of(entry).map(|text| text.reply(call.out)));
    match (read, released) {
        (LeaseRead::Found(replied), _) => return replied,
        (LeaseRead::Wait(lease), None) => return Err(Wait::Lease(lease).into()),
        (_, Some(Some(text))) => call.out.bulk_shared(text.clone()),
        _ => call.out.null(),
    }
    Ok(())
}

fn mget(call: &mut Call, locked: &mut Locked) -> Done {
    // Asked first, so that the keys which are in memory count as read only once.
    for (index, key) in call.keys.iter().enumerate() {
        let is_answered = matches!(call.pin(index), Some(Pin::Answered(..) | Pin::Refused));
        if call.source(index).is_some_and(|source| {
            !is_answered && !call.connection.is_atomic() && source.needs_load(locked, key)
        }) {
            return Err(Wait::Loads.into());
        }
    }
    call.out.array(call.keys.len());
    for index in 0..call.keys.len() {
        match reply_with(call, locked, index) {
            // A key of another type is nil here.
            Err(_) if call.source(index).is_none() => call.out.null(),
            done => _ = done?,
        }
    }
    Ok(())
}

fn getex(call: &mut Call, locked: &mut Locked) -> Done {
    let mut lifetime = Lifetime::Unspecified;
    let mut options = call.args[2..].iter().copied();
    while let Some(option) = options.next() {
        lifetime = match word(option).as_slice() {
            b"keepttl" => return Err(SYNTAX),
            option => lifetime.with_option(option, &mut options)?,
        };
    }
    if !reply_with(call, locked, 0)? {
        call.notify_of_miss(&call.keys[0]);
        return Ok(());
    }
    match lifetime.deadline(call)? {
        None if matches!(lifetime, Lifetime::Unspecified) => {}
        None => _ = make_endless(call, locked)?,
        Some(deadline) => _ = expire_at(call, locked, deadline)?,
    }
    Ok(())
}

/// Replies with the string that is in memory, loading nothing. Says whether there was one.
pub(super) fn reply_with_resident(call: &mut Call, locked: &mut Locked) -> Result<bool, Fail> {
    let text = locked.read(&call.keys[0]).map(Text::of).transpose()?;
    match text {
        Some(text) => text.reply(call.out),
        None => {
            call.notify_of_miss(&call.keys[0]);
            call.out.null();
        }
    }
    Ok(text.is_some())
}

fn getdel(call: &mut Call, locked: &mut Locked) -> Done {
    reply_with_resident(call, locked)?;
    delete(call, locked, 0);
    Ok(())
}

fn getrange(call: &mut Call, locked: &mut Locked) -> Done {
    let start = call.integer(2)?;
    let end = call.integer(3)?;
    let found = call.read(locked, 0, |text, out| {
        let len = text.len() as i64;
        let position = |index: i64| if index < 0 { (len + index).max(0) } else { index };
        let from = position(start);
        let to = position(end).min(len - 1);
        let is_empty = from > to || end < start && start < 0;
        let range = if is_empty { 0..0 } else { from as usize..to as usize + 1 };
        match text.shared() {
            Some(shared) => out.bulk_shared(shared.slice(range)),
            None => out.bulk(&text.bytes()[range]),
        }
    })?;
    if found.is_none() {
        call.out.bulk("");
    }
    Ok(())
}

fn strlen(call: &mut Call, locked: &mut Locked) -> Done {
    let len = call.read(locked, 0, |text, _| text.len())?;
    call.out.integer(len.unwrap_or(0));
    Ok(())
}

fn resident_len(call: &Call, locked: &mut Locked) -> Result<usize, Fail> {
    Ok(locked.peek(&call.keys[0]).map(Text::of).transpose()?.map_or(0, Text::len))
}

fn append(call: &mut Call, locked: &mut Locked) -> Done {
    let len = resident_len(call, locked)?;
    write_at(call, locked, len, len, call.args[2])
}

fn setrange(call: &mut Call, locked: &mut Locked) -> Done {
    let offset = usize::try_from(call.integer(2)?).map_err(|_| Fail::fixed("ERR offset is out of range"))?;
    let len = resident_len(call, locked)?;
    if call.args[3].is_empty() {
        call.out.integer(len);
        return Ok(());
    }
    write_at(call, locked, len, offset, call.args[3])
}

fn write_at(call: &mut Call, locked: &mut Locked, len: usize, offset: usize, part: &[u8]) -> Done {
    let end = offset.saturating_add(part.len());
    if end > call.server.longest_bulk() {
        return Err(Fail::fixed("ERR string exceeds maximum allowed size (proto-max-bulk-len)"));
    }
    locked.edit_text_within(&call.keys[0], end, Some(offset..end), |text| {
        text[offset..end].copy_from_slice(part)
    })?;
    call.notify(Class::String, call.command.name, &call.keys[0]);
    call.out.integer(len.max(end));
    Ok(())
}
