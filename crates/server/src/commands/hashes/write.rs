//! Changing hashes.

use tidewall_resp::parse_integer;
use tidewall_store::{Collection, Locked};
use tidewall_types::hash::Hash;
use tidewall_types::members::growth;

use crate::commands::collections::shrink;
use crate::commands::counters::{float_sum, number};
use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};
use crate::state::events::Class;

/// The digits of the largest float, and a sign.
const LONGEST_NUMBER: usize = 310;

/// Gives how many fields are new.
#[inline]
fn set_fields(call: &mut Call, locked: &mut Locked) -> Result<usize, Fail> {
    let (pairs, []) = call.args[2..].as_chunks() else { return Err(Fail::arity(call.command.name)) };
    let bytes = pairs.iter().map(|[field, value]| growth(field.len() + value.len())).sum();
    let added = call.edit(locked, 0, bytes, |hash: &mut Hash| {
        (pairs.iter().filter(|[field, value]| hash.insert(field, value)).count(), true)
    })?;
    call.notify(Class::Hash, "hset", &call.keys[0]);
    Ok(added)
}

pub(super) fn hset(call: &mut Call, locked: &mut Locked) -> Done {
    let added = set_fields(call, locked)?;
    call.out.integer(added);
    Ok(())
}

pub(super) fn hmset(call: &mut Call, locked: &mut Locked) -> Done {
    set_fields(call, locked)?;
    call.out.ok();
    Ok(())
}

pub(super) fn hsetnx(call: &mut Call, locked: &mut Locked) -> Done {
    let field = call.args[2];
    let value = call.args[3];
    let is_new = call.edit(locked, 0, growth(field.len() + value.len()), |hash: &mut Hash| {
        let is_new = hash.view().get(field).is_none() && hash.insert(field, value);
        (is_new, is_new)
    })?;
    if is_new {
        call.notify(Class::Hash, "hset", &call.keys[0]);
    }
    call.out.integer(u8::from(is_new));
    Ok(())
}

pub(super) fn hdel(call: &mut Call, locked: &mut Locked) -> Done {
    let fields = &call.args[2..];
    let removed = shrink(call, locked, Class::Hash, "hdel", |hash: &mut Hash, _| {
        fields.iter().filter(|field| hash.remove(field)).count()
    })?;
    call.out.integer(removed);
    Ok(())
}

/// Replaces a field's text, `0` if it has none, with the sum that `add` makes of it. Its deadline stays.
fn add_to_field<Sum: ToString>(
    call: &mut Call,
    locked: &mut Locked,
    add: impl FnOnce(&[u8]) -> Result<Sum, Fail>,
) -> Result<Sum, Fail> {
    let field = call.args[2];
    let sum = call.edit(locked, 0, growth(field.len() + LONGEST_NUMBER), |hash: &mut Hash| {
        let sum = add(hash.view().get(field).unwrap_or(b"0"));
        let has_changed = sum.as_ref().map(|sum| hash.update(field, sum.to_string().as_bytes())).is_ok();
        (sum, has_changed)
    })??;
    call.notify(Class::Hash, call.command.name, &call.keys[0]);
    Ok(sum)
}

pub(super) fn hincrby(call: &mut Call, locked: &mut Locked) -> Done {
    let step = call.integer(3)?;
    let sum = add_to_field(call, locked, |text| {
        let current = parse_integer(text).ok_or(Fail::fixed("ERR hash value is not an integer"))?;
        current.checked_add(step).ok_or(Fail::fixed("ERR increment or decrement would overflow"))
    })?;
    call.out.integer(sum);
    Ok(())
}

pub(super) fn hincrbyfloat(call: &mut Call, locked: &mut Locked) -> Done {
    let step = call.args[3];
    if number(step)?.0.is_infinite() {
        return Err(Fail::fixed("ERR value is NaN or Infinity"));
    }
    let sum = add_to_field(call, locked, |text| {
        number(text).map_err(|_| Fail::fixed("ERR hash value is not a float"))?;
        float_sum(text, step)
    })?;
    call.out.bulk(sum);
    Ok(())
}
