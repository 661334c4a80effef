//! Parsing `FIELDS count field...` and the options around it. Each command has Redis's own error texts.

use tidewall_resp::parse_integer;
use tidewall_spec::Args;
use tidewall_types::hash::LATEST_DEADLINE;

use crate::commands::expiry::{Unit, invalid_time};
use crate::exec::call::{Call, integer, word};
use crate::exec::fail::{Fail, quoted};

/// What a command does to its fields' deadlines.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FieldLifetime {
    Kept,
    Endless,
    Until(u64),
    /// The deadline has come, so the fields are removed.
    Over,
}

/// HEXPIRE's NX, XX, GT and LT.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Condition {
    HasNone,
    HasOne,
    IsLater,
    IsSooner,
}

/// The options and fields of HEXPIRE and its kin.
pub(super) struct Expiring<'a> {
    pub deadline: u64,
    pub condition: Option<Condition>,
    pub fields: Args<'a>,
}

/// The options and fields of HSETEX.
pub(super) struct Setting<'a> {
    pub lifetime: FieldLifetime,
    /// Whether all of the fields must be there, or none.
    pub must_exist: Option<bool>,
    pub pairs: &'a [[&'a [u8]; 2]],
}

impl FieldLifetime {
    pub(super) fn ending_at(deadline: u64, now: u64) -> Self {
        if deadline <= now { Self::Over } else { Self::Until(deadline) }
    }
}

impl Condition {
    pub(super) fn holds(self, old: Option<u64>, new: u64) -> bool {
        match self {
            Self::HasNone => old.is_none(),
            Self::HasOne => old.is_some(),
            Self::IsLater => old.is_some_and(|old| new > old),
            Self::IsSooner => old.is_none_or(|old| new < old),
        }
    }
}

/// For a command that has no options.
pub(super) fn plain<'a>(args: Args<'a>) -> Result<Args<'a>, Fail> {
    if !args[2].eq_ignore_ascii_case(b"fields") {
        return Err(Fail::fixed("ERR Mandatory argument FIELDS is missing or not at the right position"));
    }
    match parse_integer(args[3]) {
        None | Some(..=0) => Err(Fail::fixed("ERR Number of fields must be a positive integer")),
        Some(count) if count as usize == args.len() - 4 => Ok(&args[4..]),
        Some(_) => Err(Fail::fixed("ERR The `numfields` parameter must match the number of arguments")),
    }
}

pub(super) fn of_hexpire<'a>(call: &Call<'a, '_>, unit: Unit) -> Result<Expiring<'a>, Fail> {
    let deadline = deadline(call, unit, call.args[2])?;
    let mut condition = None;
    let mut has_several = false;
    let take_fields = |rest: &mut Args<'a>| match rest.len() {
        ..2 => Err(Fail::fixed("ERR FIELDS requires at least numfields and one field argument")),
        _ => counted(rest, 1, "ERR Parameter `numFields` should be greater than 0"),
    };
    let fields = among_options(&call.args[3..], take_fields, |option, _| {
        let given = match option {
            b"nx" => Condition::HasNone,
            b"xx" => Condition::HasOne,
            b"gt" => Condition::IsLater,
            b"lt" => Condition::IsSooner,
            _ => return Ok(false),
        };
        has_several |= *condition.get_or_insert(given) != given;
        Ok(true)
    })?;
    if has_several {
        return Err(Fail::fixed("ERR Multiple condition flags specified"));
    }
    Ok(Expiring { deadline, condition, fields })
}

pub(super) fn of_hgetex<'a>(call: &Call<'a, '_>) -> Result<(FieldLifetime, Args<'a>), Fail> {
    let mut lifetime = LifetimeOption::new("PERSIST", FieldLifetime::Endless);
    let take_fields = |rest: &mut Args<'a>| counted_items(call, rest, 1);
    let fields =
        among_options(&call.args[2..], take_fields, |option, rest| lifetime.take(call, option, rest))?;
    Ok((lifetime.given.unwrap_or(FieldLifetime::Kept), fields))
}

#[inline]
pub(super) fn of_hsetex<'a>(call: &Call<'a, '_>) -> Result<Setting<'a>, Fail> {
    let mut lifetime = LifetimeOption::new("KEEPTTL", FieldLifetime::Kept);
    let mut must_exist = None;
    let take_fields = |rest: &mut Args<'a>| counted_items(call, rest, 2);
    let items = among_options(&call.args[2..], take_fields, |option, rest| match option {
        b"fnx" | b"fxx" if must_exist.is_some() => {
            Err(Fail::fixed("ERR Only one of FXX or FNX arguments can be specified"))
        }
        b"fnx" | b"fxx" => {
            must_exist = Some(option == b"fxx");
            Ok(true)
        }
        _ => lifetime.take(call, option, rest),
    })?;
    Ok(Setting {
        lifetime: lifetime.given.unwrap_or(FieldLifetime::Endless),
        must_exist,
        pairs: items.as_chunks().0,
    })
}

/// EX, PX, EXAT or PXAT, or else the one word that a command takes in their place.
struct LifetimeOption {
    word: &'static str,
    meaning: FieldLifetime,
    given: Option<FieldLifetime>,
}

impl LifetimeOption {
    fn new(word: &'static str, meaning: FieldLifetime) -> Self {
        Self { word, meaning, given: None }
    }

    /// Says whether the option was one of them.
    #[inline]
    fn take(&mut self, call: &Call, option: &[u8], rest: &mut Args) -> Result<bool, Fail> {
        let unit = Unit::of_option(option);
        if unit.is_none() && !option.eq_ignore_ascii_case(self.word.as_bytes()) {
            return Ok(false);
        }
        if self.given.is_some() {
            let word = self.word;
            return Err(Fail::new(format!(
                "ERR Only one of EX, PX, EXAT, PXAT or {word} arguments can be specified"
            )));
        }
        self.given = Some(match unit {
            None => self.meaning,
            Some(unit) => {
                let amount = rest.split_off_first().ok_or(Fail::fixed("ERR missing expire time"))?;
                FieldLifetime::ending_at(deadline(call, unit, amount)?, call.now)
            }
        });
        Ok(true)
    }
}

/// Gives the list of fields. `take_option` gets each other word in lower case, and says whether it knows it.
#[inline]
fn among_options<'a>(
    mut args: Args<'a>,
    take_fields: impl Fn(&mut Args<'a>) -> Result<Args<'a>, Fail>,
    mut take_option: impl FnMut(&[u8], &mut Args<'a>) -> Result<bool, Fail>,
) -> Result<Args<'a>, Fail> {
    let mut fields = None;
    while let Some(option) = args.split_off_first() {
        match word(option).as_slice() {
            b"fields" if fields.is_some() => {
                return Err(Fail::fixed("ERR FIELDS keyword specified multiple times"));
            }
            b"fields" => fields = Some(take_fields(&mut args)?),
            name if take_option(name, &mut args)? => {}
            _ => return Err(Fail::new(format!("ERR unknown argument: {}", quoted(option)))),
        }
    }
    fields.ok_or(Fail::fixed("ERR missing FIELDS argument"))
}

/// The list of HGETEX or HSETEX.
#[inline]
fn counted_items<'a>(call: &Call, rest: &mut Args<'a>, width: usize) -> Result<Args<'a>, Fail> {
    if rest.is_empty() {
        return Err(Fail::arity(call.command.name));
    }
    counted(rest, width, "ERR invalid number of fields")
}

/// Takes a count, and `width` arguments for each field that it counts.
#[inline]
fn counted<'a>(rest: &mut Args<'a>, width: usize, bad_count: &'static str) -> Result<Args<'a>, Fail> {
    let count = rest.split_off_first().and_then(|count| parse_integer(count));
    let count = count.filter(|count| (1..=i32::MAX.into()).contains(count)).ok_or(Fail::fixed(bad_count))?;
    rest.split_off(..count as usize * width).ok_or(Fail::fixed("ERR wrong number of arguments"))
}

/// A field's TTL gets no jitter on a leased key: that is for the TTLs of whole keys.
#[inline]
fn deadline(call: &Call, unit: Unit, amount: &[u8]) -> Result<u64, Fail> {
    let amount = integer(amount)?;
    if amount < 0 {
        return Err(Fail::fixed("ERR invalid expire time, must be >= 0"));
    }
    let deadline = unit.exact_deadline(amount, call)? as u64;
    if deadline > LATEST_DEADLINE { Err(invalid_time(call)) } else { Ok(deadline) }
}
