//! Strings that hold numbers.

mod bounded;

use std::borrow::Cow;

use rust_decimal::Decimal;
use tidewall_resp::parse_double;
use tidewall_spec::Routing::ByKeys;
use tidewall_spec::{Effect, FAST, Flags, GROWS, ONE, PARTIAL, RW, WRITE};
use tidewall_store::Locked;

use crate::exec::call::{Call, Text, integer};
use crate::exec::command::Handler::Keyed;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail};
use crate::state::events::Class;

const COUNTS: Flags = WRITE | GROWS | FAST | PARTIAL;
const DECIMAL_PLACES: u32 = 17;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("incr", 2, COUNTS, Keyed(ONE.needs(RW), |call, locked| add(call, locked, 1)), ByKeys, "Adds one to an integer."),
    row("decr", 2, COUNTS, Keyed(ONE.needs(RW), |call, locked| add(call, locked, -1)), ByKeys, "Takes one from an integer."),
    row("incrby", 3, COUNTS, Keyed(ONE.needs(RW), |call, locked| add(call, locked, call.integer(2)?)), ByKeys, "Adds to an integer."),
    row("decrby", 3, COUNTS, Keyed(ONE.needs(RW), decrby), ByKeys, "Takes from an integer."),
    row("incrbyfloat", 3, COUNTS, Keyed(ONE.needs(RW), incrbyfloat), ByKeys, "Adds to a decimal number."),
    row("increx", -2, COUNTS, Keyed(ONE.needs(RW), bounded::increx), ByKeys, "Adds to a number within bounds, and may change its TTL.").effect(Effect::ExpiresByOption),
];

/// The key's text, `0` if it has none, and its deadline.
fn current<'l>(call: &Call, locked: &'l mut Locked) -> Result<(Cow<'l, [u8]>, Option<u64>), Fail> {
    let Some(entry) = locked.peek(&call.keys[0]) else { return Ok((Cow::Borrowed(b"0"), None)) };
    Ok((Text::of(entry)?.bytes(), entry.deadline()))
}

fn add(call: &mut Call, locked: &mut Locked, step: i64) -> Done {
    let (text, deadline) = current(call, locked)?;
    let sum =
        integer(&text)?.checked_add(step).ok_or(Fail::fixed("ERR increment or decrement would overflow"))?;
    call.put(locked, 0, itoa::Buffer::new().format(sum).as_bytes(), deadline)?;
    call.notify(Class::String, "incrby", &call.keys[0]);
    call.out.integer(sum);
    Ok(())
}

fn decrby(call: &mut Call, locked: &mut Locked) -> Done {
    add(call, locked, call.integer(2)?.checked_neg().ok_or(Fail::fixed("ERR decrement would overflow"))?)
}

fn incrbyfloat(call: &mut Call, locked: &mut Locked) -> Done {
    let (text, deadline) = current(call, locked)?;
    let sum = float_sum(&text, call.args[2])?;
    call.put(locked, 0, sum.as_bytes(), deadline)?;
    call.notify(Class::String, "incrbyfloat", &call.keys[0]);
    call.out.bulk(sum);
    Ok(())
}

pub(super) fn float_sum(left: &[u8], right: &[u8]) -> Result<String, Fail> {
    let (left, exact_left) = number(left)?;
    let (right, exact_right) = number(right)?;
    // Redis adds in extended precision, where 0.1 and 0.2 make 0.3. Decimals do so too, while they fit.
    match exact_left.zip(exact_right).and_then(|(left, right)| left.checked_add(right)) {
        Some(exact) => Ok(exact.round_dp(DECIMAL_PLACES).normalize().to_string()),
        None if (left + right).is_finite() => Ok((left + right).to_string()),
        None => Err(Fail::fixed("ERR increment would produce NaN or Infinity")),
    }
}

pub(super) fn number(text: &[u8]) -> Result<(f64, Option<Decimal>), Fail> {
    let text = str::from_utf8(text).unwrap_or_default();
    let float =
        text.parse::<f64>().ok().filter(|float| !float.is_nan()).or_else(|| parse_double(text.as_bytes()));
    let float = float.ok_or(Fail::fixed("ERR value is not a valid float"))?;
    let exact = text.parse().or_else(|_| float.to_string().parse()).ok();
    Ok((float, exact))
}
