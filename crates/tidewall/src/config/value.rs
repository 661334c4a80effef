//! The kinds of value in the file. An error is the problem and its remedy, and never repeats the value.
//!
//! A number or a boolean may be written as a string, so that it can come from the environment.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use humantime::format_duration;
use toml::de::DeValue;

use super::environment::expand;

pub(super) const MILLISECOND: Duration = Duration::from_millis(1);
pub(super) const HOUR: Duration = Duration::from_hours(1);
/// Far enough for any cache, and near enough that no deadline overflows.
pub(super) const TEN_YEARS: Duration = Duration::from_hours(10 * 8766);

/// A string that may be empty.
pub(super) fn string(value: &DeValue) -> Result<String, String> {
    expand(value.as_str().ok_or("must be text; write it in quotes")?)
}

pub(super) fn text(value: &DeValue) -> Result<String, String> {
    let text = string(value)?;
    if text.trim().is_empty() { Err("is empty; give it a value, or remove it".into()) } else { Ok(text) }
}

/// Any single value, as text.
pub(super) fn scalar(value: &DeValue) -> Result<String, String> {
    match value {
        DeValue::String(_) => string(value),
        DeValue::Integer(integer) => i128::from_str_radix(integer.as_str(), integer.radix())
            .map(|integer| integer.to_string())
            .map_err(|_| "is too large; write a smaller number".into()),
        DeValue::Float(float) => Ok(float.as_str().into()),
        DeValue::Boolean(boolean) => Ok(boolean.to_string()),
        other => Err(format!("cannot be a TOML {}; write one number or one quoted text", other.type_str())),
    }
}

pub(super) fn boolean(value: &DeValue) -> Result<bool, String> {
    match scalar(value)?.to_ascii_lowercase().as_str() {
        "true" | "yes" => Ok(true),
        "false" | "no" => Ok(false),
        _ => Err("must be true or false".into()),
    }
}

pub(super) fn whole(range: RangeInclusive<usize>) -> impl Fn(&DeValue) -> Result<usize, String> {
    move |value| within(value, &range, "a whole number")
}

pub(super) fn number(range: RangeInclusive<f64>) -> impl Fn(&DeValue) -> Result<f64, String> {
    move |value| within(value, &range, "a number")
}

fn within<T>(value: &DeValue, range: &RangeInclusive<T>, kind: &str) -> Result<T, String>
where
    T: FromStr + PartialOrd + Display,
{
    let number = scalar(value)?.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("must be {kind} from {} to {}", range.start(), range.end()))
}

pub(super) fn duration(range: RangeInclusive<Duration>) -> impl Fn(&DeValue) -> Result<Duration, String> {
    move |value| {
        // The parser takes "10M" for ten months, which nobody means.
        let duration = humantime::parse_duration(&scalar(value)?.to_ascii_lowercase())
            .map_err(|_| "must be a duration with its unit, such as \"100ms\", \"30s\" or \"1h30m\"")?;
        if !range.contains(&duration) {
            return Err(format!(
                "must be from {} to {}",
                format_duration(*range.start()),
                format_duration(*range.end())
            ));
        }
        Ok(duration)
    }
}
