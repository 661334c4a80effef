//! SET and its variants: replacing whole strings.

use tidewall_shield::internal::Route;
use tidewall_spec::Routing::ByKeys;
use tidewall_spec::{Args, BRIEF, Effect, FAST, GROWS, Merge, ONE, PAIRS, RW, Rights, Routing, W, WRITE};
use tidewall_store::Locked;

use super::expiry::{Lifetime, Unit};
use super::keys::delete;
use super::strings::reply_with_resident;
use crate::exec::call::{Call, word};
use crate::exec::command::Handler::Keyed;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, SYNTAX};
use crate::state::events::Class;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("set", -3, WRITE | GROWS | BRIEF, Keyed(ONE.needs(W).unless(gives_old_value), set), ByKeys, "Stores a string, perhaps on a condition or with a TTL.").effect(Effect::StoresWithOptions),
    row("setnx", 3, WRITE | GROWS | FAST, Keyed(ONE.needs(W), setnx), ByKeys, "Stores a string if the key is free.").effect(Effect::StoresIfFree),
    row("setex", 4, WRITE | GROWS | BRIEF, Keyed(ONE.needs(W), |call, locked| set_for(call, locked, Unit::SECONDS)), ByKeys, "Stores a string for some seconds.").effect(Effect::StoresWithTtl),
    row("psetex", 4, WRITE | GROWS | BRIEF, Keyed(ONE.needs(W), |call, locked| set_for(call, locked, Unit::MILLIS)), ByKeys, "Stores a string for some milliseconds.").effect(Effect::StoresWithTtl),
    row("getset", 3, WRITE | GROWS | FAST, Keyed(ONE.needs(RW), getset), ByKeys, "Stores a string, and gives the one before.").effect(Effect::Stores),
    row("mset", -3, WRITE | GROWS, Keyed(PAIRS.needs(W), mset), Routing::Split(Merge::Status), "Stores several strings at once.").effect(Effect::Stores),
    row("msetnx", -3, WRITE | GROWS, Keyed(PAIRS.needs(W), msetnx), ByKeys, "Stores several strings if all their keys are free.").effect(Effect::StoresIfFree),
];

fn gives_old_value(args: Args) -> Option<Rights> {
    args[3..].iter().any(|option| option.eq_ignore_ascii_case(b"get")).then_some(RW)
}

#[inline(always)]
fn store(call: &mut Call, locked: &mut Locked, key_index: usize, text: &[u8], deadline: Option<u64>) -> Done {
    call.put(locked, key_index, text, deadline)?;
    call.notify(Class::String, "set", &call.keys[key_index]);
    Ok(())
}

fn set(call: &mut Call, locked: &mut Locked) -> Done {
    let deadline = match call.args[3..] {
        [] => None,
        [[b'e' | b'E', b'x' | b'X'], seconds] => Lifetime::Given(Unit::SECONDS, seconds).deadline(call)?,
        [[b'p' | b'P', b'x' | b'X'], millis] => Lifetime::Given(Unit::MILLIS, millis).deadline(call)?,
        _ => return set_with_options(call, locked),
    };
    store(call, locked, 0, call.args[2], deadline)?;
    if deadline.is_some() {
        call.notify(Class::Generic, "expire", &call.keys[0]);
    }
    call.out.ok();
    Ok(())
}

#[inline(never)]
fn set_with_options(call: &mut Call, locked: &mut Locked) -> Done {
    let mut must_exist = None;
    let mut gives_old = false;
    let mut lifetime = Lifetime::Unspecified;
    let mut options = call.args[3..].iter().copied();
    while let Some(option) = options.next() {
        match word(option).as_slice() {
            b"nx" if must_exist != Some(true) => must_exist = Some(false),
            b"xx" if must_exist != Some(false) => must_exist = Some(true),
            b"get" => gives_old = true,
            b"persist" => return Err(SYNTAX),
            option => lifetime = lifetime.with_option(option, &mut options)?,
        }
    }
    let mut deadline = lifetime.deadline(call)?;
    if must_exist == Some(false) {
        call.note_lock();
    }
    if gives_old {
        reply_with_resident(call, locked)?;
    }
    let keeps_ttl = matches!(lifetime, Lifetime::Kept);
    let old = (keeps_ttl || must_exist.is_some()).then(|| locked.peek(&call.keys[0])).flatten();
    let is_met = must_exist.is_none_or(|must_exist| must_exist == old.is_some());
    if keeps_ttl {
        deadline = old.and_then(|old| old.deadline());
    }
    if is_met && deadline.is_none_or(|deadline| deadline >= call.now) {
        store(call, locked, 0, call.args[2], deadline)?;
        if matches!(lifetime, Lifetime::Given(..)) {
            call.notify(Class::Generic, "expire", &call.keys[0]);
        }
    } else if is_met || must_exist == Some(true) && call.source(0).is_some() {
        // On a source's key a refused XX still means that the row has changed, and a running load may have read the old one.
        delete(call, locked, 0);
    }
    match (gives_old, is_met) {
        (true, _) => {}
        (false, true) => call.out.ok(),
        (false, false) => call.out.null(),
    }
    Ok(())
}

fn setnx(call: &mut Call, locked: &mut Locked) -> Done {
    call.note_lock();
    let is_free = locked.peek(&call.keys[0]).is_none();
    if is_free {
        store(call, locked, 0, call.args[2], None)?;
    }
    call.out.integer(u8::from(is_free));
    Ok(())
}

fn set_for(call: &mut Call, locked: &mut Locked, unit: Unit) -> Done {
    let deadline = Lifetime::Given(unit, call.args[2]).deadline(call)?;
    store(call, locked, 0, call.args[3], deadline)?;
    call.notify(Class::Generic, "expire", &call.keys[0]);
    call.out.ok();
    Ok(())
}

fn getset(call: &mut Call, locked: &mut Locked) -> Done {
    reply_with_resident(call, locked)?;
    store(call, locked, 0, call.args[2], None)
}

fn mset(call: &mut Call, locked: &mut Locked) -> Done {
    put_pairs(call, locked, pairs(call)?)?;
    call.out.ok();
    Ok(())
}

fn msetnx(call: &mut Call, locked: &mut Locked) -> Done {
    let pairs = pairs(call)?;
    call.note_lock();
    let are_free = call.keys.iter().all(|key| locked.peek(key).is_none());
    if are_free {
        put_pairs(call, locked, pairs)?;
    }
    call.out.integer(u8::from(are_free));
    Ok(())
}

fn pairs<'a>(call: &Call<'a, '_>) -> Result<&'a [[&'a [u8]; 2]], Fail> {
    let (pairs, []) = call.args[1..].as_chunks() else { return Err(Fail::arity(call.command.name)) };
    Ok(pairs)
}

/// Stores all of the pairs or none.
fn put_pairs(call: &mut Call, locked: &mut Locked, pairs: &[[&[u8]; 2]]) -> Done {
    let keys = call.keys;
    if let Err(full) = locked.admit(keys.iter().zip(pairs.iter().map(|[_, text]| text.len()))) {
        // The rows have changed even though their new values do not fit.
        let routes = call.routes;
        for key_index in
            (0..keys.len()).filter(|&key_index| routes[key_index].and_then(Route::source).is_some())
        {
            delete(call, locked, key_index);
        }
        return Err(full.into());
    }
    for (key_index, [_, text]) in pairs.iter().enumerate() {
        store(call, locked, key_index, text, None)?;
    }
    Ok(())
}
