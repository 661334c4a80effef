//! Dates, times and intervals in ISO 8601, written the same for every database.
//!
//! Each `parse` accepts only the canonical text, which is what `Display` writes.

use std::fmt;

use jiff::{SignedDuration, civil};

pub(crate) const MICROS_IN_A_DAY: i64 = 86_400_000_000;
const EPOCH: civil::Date = civil::date(2000, 1, 1);
/// The calendar repeats after 400 years, which takes jiff's years to PostgreSQL's millions.
const DAYS_IN_400_YEARS: i64 = 146_097;

fn if_canonical<T: fmt::Display>(value: T, text: &str) -> Option<T> {
    (value.to_string() == text).then_some(value)
}

/// It need not exist: MySQL has dates such as 0000-00-00. The year 0 is 1 BC.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Date {
    pub year: i32,
    pub month: u8,
    pub day: u8,
}

impl Date {
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.rsplitn(3, '-');
        let day = fields.next()?.parse().ok()?;
        let month = fields.next()?.parse().ok()?;
        let year = fields.next()?.parse().ok()?;
        if_canonical(Self { year, month, day }, text)
    }

    /// The date so many days after 2000-01-01.
    pub fn from_days(days: i32) -> Self {
        let cycles = i64::from(days).div_euclid(DAYS_IN_400_YEARS);
        let in_cycle = i64::from(days).rem_euclid(DAYS_IN_400_YEARS);
        let date = Self::from(EPOCH + SignedDuration::from_hours(in_cycle * 24));
        Self { year: date.year + cycles as i32 * 400, ..date }
    }

    pub fn exists(self) -> bool {
        civil::Date::new(self.year.rem_euclid(400) as i16, self.month as i8, self.day as i8).is_ok()
    }
}

impl From<civil::Date> for Date {
    fn from(date: civil::Date) -> Self {
        Self { year: date.year().into(), month: date.month() as u8, day: date.day() as u8 }
    }
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.year < 0 { "-" } else { "" };
        write!(f, "{sign}{:04}-{:02}-{:02}", self.year.unsigned_abs(), self.month, self.day)
    }
}

/// Time since midnight. It may pass 24 hours, as MySQL's TIME does.
pub(crate) struct Time {
    pub micros: u64,
}

impl Time {
    pub fn new(hours: u64, minutes: u8, seconds: u8, micros: u32) -> Self {
        let seconds = hours * 3600 + u64::from(minutes) * 60 + u64::from(seconds);
        Self { micros: seconds * 1_000_000 + u64::from(micros) }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.splitn(3, ':');
        let hours: u16 = fields.next()?.parse().ok()?;
        let minutes = fields.next()?.parse().ok()?;
        let micros = Self::new(hours.into(), minutes, 0, 0).micros + parse_seconds(fields.next()?)?;
        if_canonical(Self { micros }, text)
    }

    /// The part of a second with its point and no trailing zeros, or nothing.
    pub fn fraction(&self) -> String {
        format!(".{:06}", self.micros % 1_000_000).trim_end_matches('0').trim_end_matches('.').to_owned()
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.micros / 1_000_000;
        write!(f, "{:02}:{:02}:{:02}{}", seconds / 3600, seconds / 60 % 60, seconds % 60, self.fraction())
    }
}

/// In microseconds.
fn parse_seconds(text: &str) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let micros: u32 = format!("{fraction:0<6}").parse().ok()?;
    Some(u64::from(whole.parse::<u8>().ok()?) * 1_000_000 + u64::from(micros))
}

/// A duration in which each part has its own sign, as PostgreSQL writes one.
#[derive(PartialEq, Eq)]
pub(crate) struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    const INFINITY: Self = Self { months: i32::MAX, days: i32::MAX, micros: i64::MAX };
    const MINUS_INFINITY: Self = Self { months: i32::MIN, days: i32::MIN, micros: i64::MIN };

    /// Takes finite ones only.
    pub fn parse(text: &str) -> Option<Self> {
        let parts = text.strip_prefix('P')?;
        let (mut date, mut time) = parts.split_once('T').unwrap_or((parts, ""));
        let take = |rest: &mut &str, unit: char| {
            let Some((count, after)) = rest.split_once(unit) else { return Some(0) };
            *rest = after;
            count.parse::<i64>().ok().map(i128::from)
        };
        let months = take(&mut date, 'Y')? * 12 + take(&mut date, 'M')?;
        let days = take(&mut date, 'D')?;
        let mut micros = (take(&mut time, 'H')? * 60 + take(&mut time, 'M')?) * 60_000_000;
        if let Some(seconds) = time.strip_suffix('S') {
            let sign = if seconds.starts_with('-') { -1 } else { 1 };
            micros += sign * i128::from(parse_seconds(seconds.trim_start_matches('-'))?);
        }
        let interval = Self {
            months: months.try_into().ok()?,
            days: days.try_into().ok()?,
            micros: micros.try_into().ok()?,
        };
        if_canonical(interval, text)
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::INFINITY => return f.write_str("infinity"),
            Self::MINUS_INFINITY => return f.write_str("-infinity"),
            _ => {}
        }
        let part = |count: i64, unit| if count == 0 { String::new() } else { format!("{count}{unit}") };
        let months = i64::from(self.months);
        let date = [part(months / 12, 'Y'), part(months % 12, 'M'), part(self.days.into(), 'D')].concat();
        let mut time =
            [part(self.micros / 3_600_000_000, 'H'), part(self.micros / 60_000_000 % 60, 'M')].concat();
        let rest = Time { micros: (self.micros % 60_000_000).unsigned_abs() };
        if rest.micros > 0 || (date.is_empty() && time.is_empty()) {
            let sign = if self.micros < 0 { "-" } else { "" };
            time += &format!("{sign}{}{}S", rest.micros / 1_000_000, rest.fraction());
        }
        write!(f, "P{date}{}{time}", if time.is_empty() { "" } else { "T" })
    }
}
