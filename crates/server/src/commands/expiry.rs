//! Setting and reading TTLs.

use tidewall_spec::Routing::ByKeys;
use tidewall_spec::{Effect, FAST, ONE, R, READ, W, WRITE};
use tidewall_store::Locked;

use super::keys::delete;
use crate::exec::call::{Call, integer, word};
use crate::exec::command::Handler::Keyed;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, SYNTAX, quoted};
use crate::state::events::Class;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("expire", -3, WRITE | FAST, Keyed(ONE.needs(W), |call, locked| expire(call, locked, Unit::SECONDS)), ByKeys, "Sets a TTL in seconds.").effect(Effect::ExpiresIn),
    row("pexpire", -3, WRITE | FAST, Keyed(ONE.needs(W), |call, locked| expire(call, locked, Unit::MILLIS)), ByKeys, "Sets a TTL in milliseconds.").effect(Effect::ExpiresIn),
    row("expireat", -3, WRITE | FAST, Keyed(ONE.needs(W), |call, locked| expire(call, locked, Unit::AT_SECOND)), ByKeys, "Sets a deadline in Unix seconds.").effect(Effect::ExpiresAtSecond),
    row("pexpireat", -3, WRITE | FAST, Keyed(ONE.needs(W), |call, locked| expire(call, locked, Unit::AT_MILLI)), ByKeys, "Sets a deadline in Unix milliseconds.").effect(Effect::ExpiresAtMilli),
    row("ttl", 2, READ | FAST, Keyed(ONE.needs(R), |call, locked| ttl(call, locked, Unit::SECONDS)), ByKeys, "Gives a TTL in seconds."),
    row("pttl", 2, READ | FAST, Keyed(ONE.needs(R), |call, locked| ttl(call, locked, Unit::MILLIS)), ByKeys, "Gives a TTL in milliseconds."),
    row("expiretime", 2, READ | FAST, Keyed(ONE.needs(R), |call, locked| ttl(call, locked, Unit::AT_SECOND)), ByKeys, "Gives a deadline in Unix seconds."),
    row("pexpiretime", 2, READ | FAST, Keyed(ONE.needs(R), |call, locked| ttl(call, locked, Unit::AT_MILLI)), ByKeys, "Gives a deadline in Unix milliseconds."),
    row("persist", 2, WRITE | FAST, Keyed(ONE.needs(W), persist), ByKeys, "Removes a TTL."),
];

/// How a number stands for a time.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Unit {
    pub millis: i64,
    from_now: bool,
}

impl Unit {
    pub(super) const SECONDS: Self = Self { millis: 1000, from_now: true };
    pub(super) const MILLIS: Self = Self { millis: 1, from_now: true };
    pub(super) const AT_SECOND: Self = Self { millis: 1000, from_now: false };
    pub(super) const AT_MILLI: Self = Self { millis: 1, from_now: false };

    /// Takes an option in lower case.
    #[inline(always)]
    pub(super) fn of_option(option: &[u8]) -> Option<Self> {
        match option {
            b"ex" => Some(Self::SECONDS),
            b"px" => Some(Self::MILLIS),
            b"exat" => Some(Self::AT_SECOND),
            b"pxat" => Some(Self::AT_MILLI),
            _ => None,
        }
    }

    pub(super) fn origin(self, call: &Call) -> i64 {
        if self.from_now { call.now as i64 } else { 0 }
    }

    #[inline(always)]
    pub(super) fn exact_deadline(self, amount: i64, call: &Call) -> Result<i64, Fail> {
        let deadline =
            amount.checked_mul(self.millis).and_then(|millis| millis.checked_add(self.origin(call)));
        deadline.ok_or_else(|| invalid_time(call))
    }

    /// With the jitter, if the key is leased.
    #[inline(always)]
    fn deadline(self, amount: i64, call: &Call, key_index: usize) -> Result<i64, Fail> {
        let deadline = self.exact_deadline(amount, call)?;
        let leased = call.lease_source(key_index).filter(|_| deadline > 0);
        Ok(leased.map_or(deadline, |source| source.jittered(deadline as u64, call.now) as i64))
    }
}

#[cold]
pub(super) fn invalid_time(call: &Call) -> Fail {
    Fail::new(format!("ERR invalid expire time in '{}' command", call.command.name))
}

/// What the options of SET, GETEX and their kin say about a TTL.
#[derive(Clone, Copy)]
pub(super) enum Lifetime<'a> {
    Unspecified,
    Kept,
    Endless,
    Given(Unit, &'a [u8]),
}

impl<'a> Lifetime<'a> {
    /// Takes an option in lower case, and its amount from `rest`. An option may be repeated, not contradicted.
    #[inline(always)]
    pub(super) fn with_option(
        self,
        option: &[u8],
        rest: &mut impl Iterator<Item = &'a [u8]>,
    ) -> Result<Self, Fail> {
        let unit = match (option, self) {
            (b"keepttl", Self::Unspecified | Self::Kept) => return Ok(Self::Kept),
            (b"persist", Self::Unspecified | Self::Endless) => return Ok(Self::Endless),
            _ => Unit::of_option(option).ok_or(SYNTAX)?,
        };
        let agrees =
            matches!(self, Self::Unspecified) || matches!(self, Self::Given(earlier, _) if earlier == unit);
        rest.next().filter(|_| agrees).map(|amount| Self::Given(unit, amount)).ok_or(SYNTAX)
    }

    #[inline(always)]
    pub(super) fn deadline(self, call: &Call) -> Result<Option<u64>, Fail> {
        self.deadline_of(call, 0)
    }

    #[inline(always)]
    pub(super) fn deadline_of(self, call: &Call, key_index: usize) -> Result<Option<u64>, Fail> {
        let Self::Given(unit, amount) = self else { return Ok(None) };
        match integer(amount)? {
            ..=0 => Err(invalid_time(call)),
            amount => Ok(Some(unit.deadline(amount, call, key_index)? as u64)),
        }
    }
}

fn expire(call: &mut Call, locked: &mut Locked, unit: Unit) -> Done {
    let mut if_none = false;
    let mut if_some = false;
    let mut if_later = false;
    let mut if_sooner = false;

    for option in &call.args[3..] {
        match word(option).as_slice() {
            b"nx" => if_none = true,
            b"xx" => if_some = true,
            b"gt" => if_later = true,
            b"lt" => if_sooner = true,
            _ => return Err(Fail::new(format!("ERR Unsupported option {}", quoted(option)))),
        }
    }
    if if_none && (if_some || if_later || if_sooner) {
        return Err(Fail::fixed("ERR NX and XX, GT or LT options at the same time are not compatible"));
    }
    if if_later && if_sooner {
        return Err(Fail::fixed("ERR GT and LT options at the same time are not compatible"));
    }
    let deadline = unit.deadline(call.integer(2)?, call, 0)?.max(0) as u64;
    let is_met = |old: Option<u64>| {
        let order = deadline.cmp(&old.unwrap_or(u64::MAX));
        !(if_none && old.is_some()
            || if_some && old.is_none()
            || if_later && order.is_le()
            || if_sooner && order.is_ge())
    };
    let changed = match locked.peek(&call.keys[0]).map(|entry| entry.deadline()) {
        Some(old) if !is_met(old) => false,
        _ => expire_at(call, locked, deadline)?,
    };
    call.out.integer(u8::from(changed));
    Ok(())
}

/// Gives the first key a deadline, and says whether it had a value.
pub(super) fn expire_at(call: &mut Call, locked: &mut Locked, deadline: u64) -> Result<bool, Fail> {
    if deadline <= call.now {
        // A source's key is invalidated even if it has no value.
        let had_value = delete(call, locked, 0);
        locked.free_removed_in_background();
        return Ok(had_value);
    }
    let has_value = call.set_deadline(locked, Some(deadline))?;
    if has_value {
        call.notify(Class::Generic, "expire", &call.keys[0]);
    }
    Ok(has_value)
}

/// Takes away the first key's deadline, and says whether it had one.
pub(super) fn make_endless(call: &mut Call, locked: &mut Locked) -> Result<bool, Fail> {
    let has_ttl = locked.peek(&call.keys[0]).is_some_and(|entry| entry.deadline().is_some());
    if has_ttl && call.set_deadline(locked, None)? {
        call.notify(Class::Generic, "persist", &call.keys[0]);
    }
    Ok(has_ttl)
}

fn ttl(call: &mut Call, locked: &mut Locked, unit: Unit) -> Done {
    let rounded =
        |deadline: u64| (deadline as i64 - unit.origin(call)).saturating_add(unit.millis / 2) / unit.millis;
    let answer = locked.peek(&call.keys[0]).map_or(-2, |entry| entry.deadline().map_or(-1, rounded));
    call.out.integer(answer);
    Ok(())
}

fn persist(call: &mut Call, locked: &mut Locked) -> Done {
    let changed = make_endless(call, locked)?;
    call.out.integer(u8::from(changed));
    Ok(())
}
