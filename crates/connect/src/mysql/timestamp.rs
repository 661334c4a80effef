//! The text of a TIMESTAMP value, which is the same whether it comes from a query or from the binlog.

use jiff::Timestamp;
use jiff::tz::Offset;

use crate::sql::{Date, Time};

pub(super) const ZERO_INSTANT: &str = "0000-00-00T00:00:00Z";

pub(super) fn format_instant(seconds: i64, micros: u32) -> Option<String> {
    let utc = Offset::UTC.to_datetime(Timestamp::from_second(seconds).ok()?);
    let time = Time::new(utc.hour() as u64, utc.minute() as u8, utc.second() as u8, micros);
    Some(format!("{}T{time}Z", Date::from(utc.date())))
}
