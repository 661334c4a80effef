//! INCREX: adding to a number within bounds, and setting its TTL in the same step.

use std::cmp::Ordering;

use tidewall_resp::{Output, parse_integer};
use tidewall_store::Locked;

use super::{current, float_sum, number};
use crate::commands::expiry::Lifetime;
use crate::commands::keys::delete;
use crate::exec::call::{Call, integer, word};
use crate::exec::fail::{Done, Fail, SYNTAX};
use crate::state::events::Class;

/// An integer, or a decimal number as text.
trait Number: Sized {
    const EVENT: &str;
    const NOT_VALID: &str;

    fn parse(text: &[u8]) -> Option<Self>;
    fn of_value(text: &[u8]) -> Result<Self, Fail>;
    /// The least and the greatest that a key may hold.
    fn limits() -> [Self; 2];
    fn compare(&self, other: &Self) -> Ordering;
    fn plus(&self, other: &Self) -> Result<Self, Fail>;
    fn minus(&self, other: &Self) -> Result<Self, Fail>;
    fn text(&self) -> String;
    fn reply(&self, out: &mut Output);
}

/// It is wider than a key's integer, so that a sum can be out of bounds.
impl Number for i128 {
    const EVENT: &str = "incrby";
    const NOT_VALID: &str = "an integer or out of range";

    fn parse(text: &[u8]) -> Option<Self> {
        parse_integer(text).map(Self::from)
    }

    fn of_value(text: &[u8]) -> Result<Self, Fail> {
        integer(text).map(Self::from)
    }

    fn limits() -> [Self; 2] {
        [i64::MIN, i64::MAX].map(Self::from)
    }

    fn compare(&self, other: &Self) -> Ordering {
        self.cmp(other)
    }

    fn plus(&self, other: &Self) -> Result<Self, Fail> {
        Ok(self + other)
    }

    fn minus(&self, other: &Self) -> Result<Self, Fail> {
        let difference = i64::try_from(self - other);
        difference.map(Self::from).map_err(|_| Fail::fixed("ERR applied increment would overflow"))
    }

    fn text(&self) -> String {
        self.to_string()
    }

    fn reply(&self, out: &mut Output) {
        out.integer(*self);
    }
}

/// Added as INCRBYFLOAT adds.
struct Float(String);

impl Number for Float {
    const EVENT: &str = "incrbyfloat";
    const NOT_VALID: &str = "a valid float";

    fn parse(text: &[u8]) -> Option<Self> {
        number(text).ok().map(|_| Self(String::from_utf8_lossy(text).into()))
    }

    fn of_value(text: &[u8]) -> Result<Self, Fail> {
        if number(text)?.0.is_infinite() {
            return Err(Fail::fixed("ERR value cannot be Infinity"));
        }
        float_sum(text, b"0").map(Self)
    }

    fn limits() -> [Self; 2] {
        [f64::MIN, f64::MAX].map(|limit| Self(format!("{limit:e}")))
    }

    fn compare(&self, other: &Self) -> Ordering {
        let [left, right] = [self, other].map(|float| number(float.0.as_bytes()).unwrap_or_default());
        match (left.1, right.1) {
            (Some(left), Some(right)) => left.cmp(&right),
            _ => left.0.total_cmp(&right.0),
        }
    }

    fn plus(&self, other: &Self) -> Result<Self, Fail> {
        float_sum(self.0.as_bytes(), other.0.as_bytes()).map(Self)
    }

    fn minus(&self, other: &Self) -> Result<Self, Fail> {
        self.plus(&Self(other.0.strip_prefix('-').map_or_else(|| format!("-{}", other.0), String::from)))
    }

    fn text(&self) -> String {
        self.0.clone()
    }

    fn reply(&self, out: &mut Output) {
        out.formatted_double(self.0.as_bytes());
    }
}

enum Step {
    Integer(i128),
    Float(Float),
}

struct Options<'a> {
    lower: Option<&'a [u8]>,
    upper: Option<&'a [u8]>,
    saturates: bool,
    lifetime: Lifetime<'a>,
    /// ENX: a key that has a TTL keeps it.
    only_first_ttl: bool,
}

fn parse<N: Number>(name: &str, text: &[u8]) -> Result<N, Fail> {
    N::parse(text).ok_or_else(|| Fail::new(format!("ERR {name} is not {}", N::NOT_VALID)))
}

pub(super) fn increx(call: &mut Call, locked: &mut Locked) -> Done {
    let mut step = None;
    let mut options = Options {
        lower: None,
        upper: None,
        saturates: false,
        lifetime: Lifetime::Unspecified,
        only_first_ttl: false,
    };
    let mut args = call.args[2..].iter().copied();
    while let Some(option) = args.next() {
        let mut operand = || args.next().ok_or(SYNTAX);
        match word(option).as_slice() {
            b"byint" if step.is_none() => step = Some(Step::Integer(parse("Increment", operand()?)?)),
            b"byfloat" if step.is_none() => {
                let text = operand()?;
                if number(text).is_ok_and(|(float, _)| float.is_infinite()) {
                    return Err(Fail::fixed("ERR BYFLOAT increment cannot be Infinity"));
                }
                step = Some(Step::Float(parse("Increment", text)?));
            }
            b"lbound" if options.lower.is_none() => options.lower = Some(operand()?),
            b"ubound" if options.upper.is_none() => options.upper = Some(operand()?),
            b"saturate" if !options.saturates => options.saturates = true,
            b"enx" if !options.only_first_ttl => options.only_first_ttl = true,
            option if option != b"keepttl" && matches!(options.lifetime, Lifetime::Unspecified) => {
                options.lifetime = options.lifetime.with_option(option, &mut args)?;
            }
            _ => return Err(SYNTAX),
        }
        if options.only_first_ttl && matches!(options.lifetime, Lifetime::Endless) {
            return Err(SYNTAX);
        }
    }
    match step.unwrap_or(Step::Integer(1)) {
        Step::Integer(step) => add(call, locked, &step, &options),
        Step::Float(step) => add(call, locked, &step, &options),
    }
}

fn add<N: Number>(call: &mut Call, locked: &mut Locked, step: &N, options: &Options) -> Done {
    let [least, greatest] = N::limits();
    let lower = options.lower.map_or(Ok(least), |text| parse("LBOUND", text))?;
    let upper = options.upper.map_or(Ok(greatest), |text| parse("UBOUND", text))?;
    if lower.compare(&upper).is_gt() {
        return Err(Fail::fixed("ERR LBOUND can't be greater than UBOUND"));
    }
    let given = options.lifetime.deadline(call)?;
    if options.only_first_ttl && given.is_none() {
        return Err(Fail::fixed("ERR ENX flag requires an expiration"));
    }
    let (text, old_deadline) = current(call, locked)?;
    let old = N::of_value(&text)?;
    let zero = N::of_value(b"0")?;
    let sum = old.plus(step)?;
    let passed =
        if sum.compare(&lower).is_lt() { Some(lower) } else { sum.compare(&upper).is_gt().then_some(upper) };
    let new = match passed {
        None => sum,
        // The sum spells the bound as any other result is spelled.
        Some(bound) if options.saturates => {
            bound.plus(&zero).map_err(|_| Fail::fixed("ERR applied increment would be Infinity"))?
        }
        Some(_) => return reply(call, &old, &zero),
    };
    let applied = new.minus(&old)?;
    let (deadline, event) = match options.lifetime {
        Lifetime::Endless => (None, old_deadline.map(|_| "persist")),
        Lifetime::Given(..) if !options.only_first_ttl || old_deadline.is_none() => (given, Some("expire")),
        _ => (old_deadline, None),
    };
    if deadline.is_some_and(|deadline| deadline < call.now) {
        delete(call, locked, 0);
    } else {
        call.put(locked, 0, new.text().as_bytes(), deadline)?;
        call.notify(Class::String, N::EVENT, &call.keys[0]);
        if let Some(event) = event {
            call.notify(Class::Generic, event, &call.keys[0]);
        }
    }
    reply(call, &new, &applied)
}

fn reply<N: Number>(call: &mut Call, value: &N, applied: &N) -> Done {
    call.out.array(2);
    value.reply(call.out);
    applied.reply(call.out);
    Ok(())
}
