//! TIMESTAMP values in UTC, on a session that keeps the application's time zone.
//!
//! The server sends and compares such a value as local time, which is ambiguous while daylight saving ends.
//! Only `UNIX_TIMESTAMP` of the column itself is exact, and only local time can search an index. So a result
//! carries the former beside each value, and a comparison uses both.

use jiff::Timestamp;
use mysql_async::Value;

use crate::mysql::timestamp::ZERO_INSTANT;
use crate::sql::{Calendar, KeyType};

/// No zone has set its clocks back by more since 1970.
const MAX_OVERLAP_SECONDS: u32 = 3 * 3600;
const COLUMN: &str = "<column>";
/// The parameter, in seconds since 1970.
const SECONDS: &str = "CAST(? AS DECIMAL(20, 6))";

/// What is selected beside a column.
pub(super) fn seconds_of(column: &str) -> String {
    format!("CAST(FLOOR(UNIX_TIMESTAMP({column})) AS SIGNED)")
}

/// The value for each parameter of an [`Expression`], if the text is a time in UTC. The zero date is NULL.
pub(super) fn parameter(text: &str) -> Option<Value> {
    if text == ZERO_INSTANT {
        return Some(Value::NULL);
    }
    KeyType::Instant(Calendar::MySql).bind(text.as_bytes())?;
    let micros = text.parse::<Timestamp>().ok()?.as_microsecond();
    let sign = if micros < 0 { "-" } else { "" };
    Some(format!("{sign}{}.{:06}", micros.abs() / 1_000_000, micros.abs() % 1_000_000).into())
}

/// SQL in which one value fills every parameter.
pub(super) struct Expression {
    pub sql: String,
    pub parameters: usize,
}

impl Expression {
    /// The instant as local time.
    pub fn local_time() -> Self {
        Self::new(&format!("FROM_UNIXTIME({SECONDS})"), "")
    }

    /// `column operator instant`.
    pub fn comparison(column: &str, operator: &str) -> Self {
        let local = format!("FROM_UNIXTIME({SECONDS})");
        // How far the clocks go back around this instant, which is nearly always 0.
        let span = MAX_OVERLAP_SECONDS;
        let elapsed = format!(
            "TIMESTAMPDIFF(SECOND, FROM_UNIXTIME({SECONDS} - {span}), FROM_UNIXTIME({SECONDS} + {span}))"
        );
        let overlap = format!("INTERVAL COALESCE(GREATEST(0, 2 * {span} - {elapsed}), 0) SECOND");
        let exactly = format!("UNIX_TIMESTAMP({COLUMN}) {operator} COALESCE({SECONDS}, 0)");
        // An instant outside the type's range has no local time, and then bounds nothing.
        let sql = match operator {
            "=" | "<=>" => format!(
                "({COLUMN} BETWEEN {local} - {overlap} AND {local} + {overlap} AND {exactly} OR {SECONDS} IS NULL AND {COLUMN} = 0)"
            ),
            ">" | ">=" => format!("({exactly} AND ({COLUMN} >= {local} - {overlap} OR {local} IS NULL))"),
            "<" | "<=" => format!("({exactly} AND ({COLUMN} <= {local} + {overlap} OR {local} IS NULL))"),
            _ => format!("({exactly})"),
        };
        Self::new(&sql, column)
    }

    /// The column goes in last, since its name may hold a question mark.
    fn new(sql: &str, column: &str) -> Self {
        Self { parameters: sql.matches('?').count(), sql: sql.replace(COLUMN, column) }
    }
}
