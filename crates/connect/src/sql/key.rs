//! Which key text may be sent to a database, and as what.
//!
//! Two rules make keys byte-exact. First, text that the type cannot hold is never sent, so it cannot fail a
//! statement. Second, a row answers only the key that equals its own [key text](super::Cell::key_text), so the
//! database may match as loosely as it likes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tidewall_shield::PlaceholderKind;

use super::{Cell, Date, Interval, MICROS_IN_A_DAY, Time};

/// Within every server's default limit on a request.
pub(super) const MAX_KEY_LEN: usize = 1 << 20;

const FIRST_POSTGRES_DATE: Date = Date { year: -4713, month: 11, day: 24 };
const LAST_POSTGRES_DATE_YEAR: i32 = 5_874_897;
const LAST_POSTGRES_TIMESTAMP_YEAR: i32 = 294_276;
const MYSQL_TIME_BOUND_MICROS: u64 = 839 * 3_600_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyType {
    Signed,
    Unsigned,
    Unsigned32,
    /// MySQL's, which would read 6 as 2006.
    Year,
    /// MySQL's.
    Decimal,
    /// PostgreSQL's, which is longer and has NaN.
    Numeric {
        has_infinity: bool,
    },
    Single,
    Double,
    Bool,
    Text,
    TextWithoutNul,
    Latin1WithoutNul,
    Binary,
    /// Zeros and ones.
    Bits,
    Uuid,
    /// A UUID that is stored as its 16 bytes.
    UuidBytes,
    Date(Calendar),
    DateTime(Calendar),
    /// A date and time in UTC.
    Instant(Calendar),
    Time(Calendar),
    /// A time of day in UTC.
    ZonedTime,
    Interval {
        has_infinity: bool,
    },
    /// An IP address, with or without a prefix length.
    Address,
    /// An IPv6 address as MariaDB writes it.
    Inet6,
    Mac {
        bytes: usize,
    },
    /// A column that holds values of every type, as SQLite's do.
    Any,
}

/// Which dates and times there are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Calendar {
    /// It has zeros for parts, the 30th of February, and negative times.
    MySql,
    /// It has years before Christ and far ahead, and infinity.
    Postgres,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Param {
    Signed(i64),
    Unsigned(u64),
    Text(String),
    Binary(Vec<u8>),
}

impl KeyType {
    /// `None` if this is not the key text of any value of this type.
    pub fn bind(self, part: &[u8]) -> Option<Param> {
        let text = || str::from_utf8(part).ok();
        let integer = || text().filter(|_| PlaceholderKind::Int.accepts(part));
        match self {
            Self::Signed => integer()?.parse().ok().map(Param::Signed),
            Self::Unsigned => integer()?.parse().ok().map(Param::Unsigned),
            Self::Unsigned32 => integer()?.parse::<u32>().ok().map(|number| Param::Unsigned(number.into())),
            Self::Year => integer()?.parse().ok().filter(|year| !(1..100).contains(year)).map(Param::Signed),
            Self::Binary | Self::Any => Some(Param::Binary(part.into())),
            Self::UuidBytes => {
                let hex = text().filter(|_| PlaceholderKind::Uuid.accepts(part))?.replace('-', "");
                Some(Param::Binary(u128::from_str_radix(&hex, 16).ok()?.to_be_bytes().into()))
            }
            _ => text().filter(|text| self.has_text(text)).map(|text| Param::Text(text.into())),
        }
    }

    /// The type under a placeholder of this kind.
    pub fn for_placeholder(self, kind: PlaceholderKind) -> Self {
        if self == Self::Binary && kind == PlaceholderKind::Uuid { Self::UuidBytes } else { self }
    }

    /// A usual value, for the types that a pattern may be unable to match.
    pub fn example(self) -> Option<&'static str> {
        Some(match self {
            Self::Signed | Self::Unsigned | Self::Unsigned32 => "7",
            Self::Year => "2024",
            Self::Single | Self::Double => "7.5",
            Self::Bool => "true",
            Self::Uuid | Self::UuidBytes => UUID_EXAMPLE,
            Self::Date(_) => "2024-02-29",
            Self::DateTime(_) => "2024-02-29T13:05:09",
            Self::Instant(_) => "2024-02-29T13:05:09Z",
            Self::Time(_) => "13:05:09",
            Self::ZonedTime => "13:05:09Z",
            Self::Interval { .. } => "P1D",
            Self::Address => "10.0.0.1",
            Self::Inet6 => "2001:db8::1",
            Self::Mac { .. } => "08:00:2b:01:02:03",
            _ => return None,
        })
    }

    fn has_text(self, text: &str) -> bool {
        let is_canonical = |cell: Cell| cell.key_text().is_some_and(|canonical| canonical == text.as_bytes());
        let is_infinite = matches!(text, "infinity" | "-infinity");
        match self {
            Self::Decimal => is_decimal(text, 65, 38),
            Self::Numeric { has_infinity } => {
                is_decimal(text, 131_072, 16_383)
                    || text == "NaN"
                    || (has_infinity && matches!(text, "Infinity" | "-Infinity"))
            }
            Self::Single => text.parse().is_ok_and(|number| is_canonical(Cell::Single(number))),
            Self::Double => text.parse().is_ok_and(|number| is_canonical(Cell::Double(number))),
            Self::Bool => matches!(text, "true" | "false"),
            Self::TextWithoutNul => !text.contains('\0'),
            Self::Latin1WithoutNul => text.chars().all(|c| ('\x01'..='ÿ').contains(&c)),
            Self::Bits => text.bytes().all(|byte| matches!(byte, b'0' | b'1')),
            Self::Uuid => PlaceholderKind::Uuid.accepts(text.as_bytes()),
            Self::Date(calendar) | Self::DateTime(calendar) | Self::Instant(calendar) if is_infinite => {
                calendar == Calendar::Postgres
            }
            Self::Date(calendar) => calendar.has_date(text, LAST_POSTGRES_DATE_YEAR),
            Self::DateTime(calendar) => calendar.has_date_time(text),
            Self::Instant(calendar) => {
                text.strip_suffix('Z').is_some_and(|text| calendar.has_date_time(text))
            }
            Self::Time(Calendar::MySql) => {
                let magnitude = text.strip_prefix('-').unwrap_or(text);
                Time::parse(magnitude).is_some_and(|time| time.micros < MYSQL_TIME_BOUND_MICROS)
            }
            Self::Time(Calendar::Postgres) => is_time_of_day(text) || text == "24:00:00",
            Self::ZonedTime => text.strip_suffix('Z').is_some_and(is_time_of_day),
            Self::Interval { has_infinity } => {
                Interval::parse(text).is_some() || (has_infinity && is_infinite)
            }
            Self::Address => is_address(text),
            Self::Inet6 => text.parse().is_ok_and(|address| inet6(address) == text),
            Self::Mac { bytes } => {
                let is_byte =
                    |hex| u8::from_str_radix(hex, 16).is_ok_and(|byte| format!("{byte:02x}") == hex);
                text.split(':').count() == bytes && text.split(':').all(is_byte)
            }
            _ => true,
        }
    }
}

pub(super) const UUID_EXAMPLE: &str = "123e4567-e89b-12d3-a456-426614174000";

impl Calendar {
    fn has_date(self, text: &str, last_postgres_year: i32) -> bool {
        Date::parse(text).is_some_and(|date| match self {
            Self::MySql => (0..=9999).contains(&date.year) && date.month <= 12 && date.day <= 31,
            Self::Postgres => date.exists() && date >= FIRST_POSTGRES_DATE && date.year <= last_postgres_year,
        })
    }

    fn has_date_time(self, text: &str) -> bool {
        text.split_once('T').is_some_and(|(date, time)| {
            self.has_date(date, LAST_POSTGRES_TIMESTAMP_YEAR) && is_time_of_day(time)
        })
    }
}

fn is_decimal(text: &str, max_whole_digits: usize, max_fraction_digits: usize) -> bool {
    let runs = text.strip_prefix('-').unwrap_or(text).splitn(2, '.');
    runs.zip([max_whole_digits, max_fraction_digits])
        .all(|(run, max)| (1..=max).contains(&run.len()) && run.bytes().all(|byte| byte.is_ascii_digit()))
}

fn is_time_of_day(text: &str) -> bool {
    Time::parse(text).is_some_and(|time| time.micros < MICROS_IN_A_DAY as u64)
}

fn is_address(text: &str) -> bool {
    let (address, prefix) = text.split_once('/').unwrap_or((text, "0"));
    address.parse().is_ok_and(|ip: IpAddr| {
        let max_prefix = if ip.is_ipv4() { 32 } else { 128 };
        ip.to_string() == address
            && prefix.parse().is_ok_and(|len: u8| len <= max_prefix && len.to_string() == prefix)
    })
}

/// Unlike RFC 5952, MariaDB shortens a lone zero group too, and writes `::10.0.0.1` with dots.
pub(crate) fn inet6(address: Ipv6Addr) -> String {
    let groups = address.segments();
    let zeros_from = |start: usize| groups[start..].iter().take_while(|&&group| group == 0).count();
    let start = (0..groups.len()).rev().max_by_key(|&start| zeros_from(start)).unwrap_or(0);
    let write =
        |groups: &[u16]| groups.iter().map(|group| format!("{group:x}")).collect::<Vec<_>>().join(":");
    let last_four_bytes = Ipv4Addr::from_bits(address.to_bits() as u32);
    match (start, zeros_from(start)) {
        (_, 0) => write(&groups),
        (0, 6) => format!("::{last_four_bytes}"),
        (0, 5) if groups[5] == 0xffff => format!("::ffff:{last_four_bytes}"),
        (_, zeros) => format!("{}::{}", write(&groups[..start]), write(&groups[start + zeros..])),
    }
}

#[cfg(test)]
mod tests {
    use super::Calendar::{MySql, Postgres};
    use super::KeyType::*;

    #[test]
    fn each_type_takes_its_own_spelling_only() {
        let uuid = "123e4567-e89b-12d3-a456-426614174000";
        for (key_type, good, bad) in [
            (Signed, "-9223372036854775808", &["-0", "+7", "07", "9223372036854775808"][..]),
            (Unsigned, "18446744073709551615", &["-1", "18446744073709551616"]),
            (Year, "2006", &["6", "99", "02006"]),
            (Decimal, "-1.50", &["1.", ".5", "1e3", "-", "1.2.3"]),
            (Latin1WithoutNul, "café", &["缓存", "a\0"]),
            (Uuid, uuid, &[&uuid.to_uppercase(), &uuid.replace('-', "")]),
            (Date(Postgres), "2024-02-29", &["2023-02-29", "20240229", "0000-00-00", "2024-02-29T00:00"]),
            (Date(Postgres), "-4713-11-24", &["-4713-11-23", "5874898-01-01", "-0000-01-01", "+2024-01-01"]),
            (Date(MySql), "0000-00-00", &["2024-13-01", "10000-01-01", "-0001-01-01", "infinity"]),
            (Time(MySql), "-838:59:59.999999", &["839:00:00", "1:00:00", "00:60:00", "00:00:00.0"]),
            (
                Interval { has_infinity: false },
                "P-1Y-2M3DT-0.5S",
                &["P12M", "PT60M", "P", "P1DT", "P9999999999D", "infinity"],
            ),
            (Single, "-0.0", &["0", "1e39", "0.10", "inf", "nan"]),
            (Inet6, "1::3:4:5:6:7:8", &["1:0:3:4:5:6:7:8", "::a00:1", "10.0.0.1"]),
            (Mac { bytes: 6 }, "08:00:2b:01:02:03", &["08:00:2B:01:02:03", "08:00:2b:01:02", "8:0:2b:1:2:3"]),
            (DateTime(Postgres), "2024-02-29T01:02:03.5", &["2024-02-29T01:02:03.50", "2024-02-29T23:59:60"]),
            (Instant(MySql), "2024-02-29T01:02:00Z", &["2024-02-29T01:02:00", "2024-02-29T01:02Z"]),
            (Address, "10.0.0.0/8", &["10.0.0.0/33", "10.0.0.0/+8", "10.0.0", "::0:1"]),
        ] {
            assert!(key_type.bind(good.as_bytes()).is_some(), "{good}");
            for text in bad {
                assert_eq!(key_type.bind(text.as_bytes()), None, "{text}");
            }
        }
    }
}
