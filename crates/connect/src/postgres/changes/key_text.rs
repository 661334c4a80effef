//! Turns a value's text in the stream into its key text.
//!
//! The stream is in text because every type has that form. In binary, one column that lacks it would end the stream.

use std::net::IpAddr;

use crate::postgres::types::Kind;
use crate::sql::{Cell, Date, Interval, MICROS_IN_A_DAY, Time};

/// They fix the form of each type, whatever the server's and the role's defaults.
pub(super) const OUTPUT_SETTINGS: &str = "
SET DateStyle = ISO; SET IntervalStyle = iso_8601; SET TimeZone = 'UTC'; SET extra_float_digits = 3;
SET bytea_output = hex";

/// `None` if the text is not as expected.
pub(super) fn key_text(kind: &Kind, text: &str) -> Option<Vec<u8>> {
    let is_infinite = matches!(text, "infinity" | "-infinity");
    let cell = match kind {
        Kind::Date | Kind::Timestamp | Kind::TimestampTz | Kind::Interval if is_infinite => Cell::text(text),
        Kind::Int | Kind::Oid | Kind::Numeric | Kind::Text | Kind::Enum => Cell::text(text),
        Kind::Bits | Kind::Uuid | Kind::Mac { .. } => Cell::text(text),
        Kind::Bool => Cell::Bool(text == "t"),
        Kind::Single => Cell::Single(text.parse().ok()?),
        Kind::Double => Cell::Double(text.parse().ok()?),
        Kind::Padded => Cell::text(text.trim_end_matches(' ')),
        Kind::Bytea => return bytes(text.strip_prefix("\\x")?),
        Kind::Inet => Cell::text(address(text)?),
        Kind::Date => Cell::text(date_and_time(text)?.0),
        Kind::Time => Cell::text(Time::parse(text)?),
        Kind::TimeTz => Cell::text(format_args!("{}Z", time_in_utc(text)?)),
        Kind::Timestamp => {
            let (date, time) = date_and_time(text)?;
            Cell::text(format_args!("{date}T{}", Time::parse(time)?))
        }
        Kind::TimestampTz => {
            let (date, time) = date_and_time(text)?;
            Cell::text(format_args!("{date}T{}Z", Time::parse(time.strip_suffix("+00")?)?))
        }
        Kind::Interval => Cell::text(Interval::parse(text)?),
        Kind::Void | Kind::Json | Kind::Jsonb | Kind::Array(_) => return None,
    };
    cell.key_text()
}

fn bytes(hex: &str) -> Option<Vec<u8>> {
    let byte = |start: usize| u8::from_str_radix(hex.get(start..start + 2)?, 16).ok();
    (0..hex.len()).step_by(2).map(byte).collect()
}

/// The server writes some IPv6 addresses with dots that a key has without.
fn address(text: &str) -> Option<String> {
    let (address, prefix) = text.split_at(text.find('/').unwrap_or(text.len()));
    Some(format!("{}{prefix}", address.parse::<IpAddr>().ok()?))
}

/// The time is empty if there is none.
fn date_and_time(text: &str) -> Option<(Date, &str)> {
    let before_christ = text.strip_suffix(" BC");
    let text = before_christ.unwrap_or(text);
    let (date, time) = text.split_once(' ').unwrap_or((text, ""));
    let date = Date::parse(date)?;
    let year = if before_christ.is_some() { 1 - date.year } else { date.year };
    Some((Date { year, ..date }, time))
}

fn time_in_utc(text: &str) -> Option<Time> {
    let (time, zone) = text.split_at(text.find(['+', '-'])?);
    let mut offset = 0;
    for (field, seconds) in zone[1..].split(':').zip([3600, 60, 1]) {
        offset += field.parse::<i64>().ok()? * seconds * 1_000_000;
    }
    let offset = if zone.starts_with('-') { -offset } else { offset };
    let micros = Time::parse(time)?.micros.cast_signed() - offset;
    Some(Time { micros: micros.rem_euclid(MICROS_IN_A_DAY).cast_unsigned() })
}
