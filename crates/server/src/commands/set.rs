//! SET and its variants: replacing whole strings.

use tidewall_resp::parse_integer;
use tidewall_spec::Routing::ByKeys;
use tidewall_spec::{
    Args, BRIEF, COUNTED_PAIRS, Effect, FAST, GROWS, Merge, ONE, PAIRS, RW, Rights, Routing, W, WRITE,
};
use tidewall_store::Locked;

use super::comparisons::Comparison;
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
    row("msetex", -4, WRITE | GROWS, Keyed(COUNTED_PAIRS.needs(W), msetex), ByKeys, "Stores several strings, perhaps on a condition or with a TTL.").effect(Effect::StoresWithOptions),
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

/// What follows the string of SET, or the pairs of MSETEX.
struct Options<'a> {
    must_exist: Option<bool>,
    comparison: Option<Comparison<'a>>,
    gives_old: bool,
    lifetime: Lifetime<'a>,
}

impl<'a> Options<'a> {
    #[inline]
    fn parse(args: &[&'a [u8]]) -> Result<Self, Fail> {
        let mut options =
            Self { must_exist: None, comparison: None, gives_old: false, lifetime: Lifetime::Unspecified };
        let mut args = args.iter().copied();
        while let Some(option) = args.next() {
            match word(option).as_slice() {
                b"nx" if options.must_exist != Some(true) => options.must_exist = Some(false),
                b"xx" if options.must_exist != Some(false) => options.must_exist = Some(true),
                b"get" => options.gives_old = true,
                b"persist" => return Err(SYNTAX),
                option @ [b'i', b'f', ..] if options.must_exist.is_none() => {
                    let new = args.next().and_then(|operand| Comparison::parse(option, operand));
                    let agrees = |new: &Comparison| options.comparison.is_none_or(|old| old.is_like(*new));
                    options.comparison = Some(new.filter(agrees).ok_or(SYNTAX)?);
                }
                option => options.lifetime = options.lifetime.with_option(option, &mut args)?,
            }
        }
        Ok(options)
    }
}

#[inline(never)]
fn set_with_options(call: &mut Call, locked: &mut Locked) -> Done {
    let Options { must_exist, comparison, gives_old, lifetime } = Options::parse(&call.args[3..])?;
    let mut deadline = lifetime.deadline(call)?;
    if must_exist == Some(false) {
        call.note_lock();
    }
    if gives_old {
        reply_with_resident(call, locked)?;
    }
    let keeps_ttl = matches!(lifetime, Lifetime::Kept);
    let needs_old = keeps_ttl || must_exist.is_some() || comparison.is_some();
    let old = needs_old.then(|| locked.peek(&call.keys[0])).flatten();
    let is_met = must_exist.is_none_or(|must_exist| must_exist == old.is_some())
        && comparison.map_or(Ok(true), |comparison| comparison.holds(old))?;
    let had_value = old.is_some();
    if keeps_ttl {
        deadline = old.and_then(|old| old.deadline());
    }
    if is_met && deadline.is_none_or(|deadline| deadline >= call.now) {
        store(call, locked, 0, call.args[2], deadline)?;
        if matches!(lifetime, Lifetime::Given(..)) {
            call.notify(Class::Generic, "expire", &call.keys[0]);
        }
    } else if is_met || !had_value && call.source(0).is_some() {
        // On a source's key, a write that is refused for want of a value still means that the row has changed, and a
        // running load may have read the old one.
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
    put_pairs(call, locked, pairs(call)?, Lifetime::Unspecified)?;
    call.out.ok();
    Ok(())
}

fn msetnx(call: &mut Call, locked: &mut Locked) -> Done {
    let pairs = pairs(call)?;
    call.note_lock();
    let are_free = call.keys.iter().all(|key| locked.peek(key).is_none());
    if are_free {
        put_pairs(call, locked, pairs, Lifetime::Unspecified)?;
    }
    call.out.integer(u8::from(are_free));
    Ok(())
}

fn pairs<'a>(call: &Call<'a, '_>) -> Result<&'a [[&'a [u8]; 2]], Fail> {
    let (pairs, []) = call.args[1..].as_chunks() else { return Err(Fail::arity(call.command.name)) };
    Ok(pairs)
}

fn msetex(call: &mut Call, locked: &mut Locked) -> Done {
    let count = parse_integer(call.args[1]).filter(|count| (1..=i32::MAX.into()).contains(count));
    let count = count.ok_or(Fail::fixed("ERR invalid numkeys value"))? as usize;
    let split = call.args[2..].split_at_checked(2 * count);
    let (pairs, options) = split.ok_or(Fail::fixed("ERR wrong number of key-value pairs"))?;
    let Options { must_exist, comparison: None, gives_old: false, lifetime } = Options::parse(options)?
    else {
        return Err(SYNTAX);
    };
    // A bad time is an error whether or not the condition holds.
    lifetime.deadline(call)?;
    if must_exist == Some(false) {
        call.note_lock();
    }
    let is_met =
        must_exist.is_none_or(|wanted| call.keys.iter().all(|key| locked.peek(key).is_some() == wanted));
    if is_met {
        put_pairs(call, locked, pairs.as_chunks().0, lifetime)?;
    } else if must_exist == Some(true) {
        invalidate_source_keys(call, locked);
    }
    call.out.integer(u8::from(is_met));
    Ok(())
}

/// Stores all of the pairs or none.
fn put_pairs(call: &mut Call, locked: &mut Locked, pairs: &[[&[u8]; 2]], lifetime: Lifetime) -> Done {
    let keys = call.keys;
    if let Err(full) = locked.admit(keys.iter().zip(pairs.iter().map(|[_, text]| text.len()))) {
        invalidate_source_keys(call, locked);
        return Err(full.into());
    }
    for (key_index, [_, text]) in pairs.iter().enumerate() {
        let key = &keys[key_index];
        let deadline = match lifetime {
            Lifetime::Kept => locked.peek(key).and_then(|old| old.deadline()),
            _ => lifetime.deadline_of(call, key_index)?,
        };
        if deadline.is_some_and(|deadline| deadline < call.now) {
            delete(call, locked, key_index);
            continue;
        }
        call.put(locked, key_index, text, deadline)?;
        if matches!(lifetime, Lifetime::Given(..)) {
            call.notify(Class::Generic, "expire", key);
        }
        call.notify(Class::String, "set", key);
    }
    Ok(())
}

/// For a write that stores nothing, though its rows have changed.
fn invalidate_source_keys(call: &mut Call, locked: &mut Locked) {
    for key_index in 0..call.keys.len() {
        if call.source(key_index).is_some() {
            delete(call, locked, key_index);
        }
    }
}
