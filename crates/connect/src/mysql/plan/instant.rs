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

/// Whether values reach a result or a comparison as their table holds them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Passage {
    Direct,
    /// See [`repeated_hour`](super::repeated_hour).
    ThroughLocalTime,
}

/// What is selected beside these columns: the seconds of each, and then the distance to each one's twin if needed.
pub(super) fn extras(columns: &[String], passage: Passage) -> Vec<String> {
    let seconds_of = |column| format!("CAST(FLOOR(UNIX_TIMESTAMP({column})) AS SIGNED)");
    let mut extras: Vec<_> = columns.iter().map(seconds_of).collect();
    if passage == Passage::ThroughLocalTime {
        extras.extend(columns.iter().map(|column| distance_to_twin(&seconds_of(column))));
    }
    extras
}

/// The seconds from an instant to the other one that has its local time, or 0 if there is none.
pub(super) fn distance_to_twin(seconds: &str) -> String {
    let overlap = overlap_around(seconds);
    format!(
        "CAST(CASE FROM_UNIXTIME({seconds}) WHEN FROM_UNIXTIME({seconds} + {overlap}) THEN {overlap} \
         WHEN FROM_UNIXTIME({seconds} - {overlap}) THEN -{overlap} ELSE 0 END AS SIGNED)"
    )
}

/// How many seconds the clocks go back around an instant, which is nearly always 0.
fn overlap_around(seconds: &str) -> String {
    let span = MAX_OVERLAP_SECONDS;
    let elapsed = format!(
        "TIMESTAMPDIFF(SECOND, FROM_UNIXTIME({seconds} - {span}), FROM_UNIXTIME({seconds} + {span}))"
    );
    format!("COALESCE(GREATEST(0, 2 * {span} - {elapsed}), 0)")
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
#[derive(Clone)]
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
        Self::indexed(
            column,
            operator,
            &format!("UNIX_TIMESTAMP({COLUMN}) {operator} COALESCE({SECONDS}, 0)"),
        )
    }

    /// The column is the instant or its twin.
    pub fn same_local_time(column: &str) -> Self {
        Self::indexed(
            column,
            "=",
            &format!("FROM_UNIXTIME(UNIX_TIMESTAMP({COLUMN})) = FROM_UNIXTIME({SECONDS})"),
        )
    }

    /// The column is near enough to the instant to be its twin in some zone. Clocks go back by quarters of an hour.
    pub fn possible_twin(column: &str) -> Self {
        let local = format!("FROM_UNIXTIME({SECONDS})");
        let span = format!("INTERVAL {MAX_OVERLAP_SECONDS} SECOND");
        let is_aligned = format!("MOD(UNIX_TIMESTAMP({COLUMN}) - {SECONDS}, 900) = 0");
        Self::new(
            &format!("({COLUMN} BETWEEN {local} - {span} AND {local} + {span} AND {is_aligned})"),
            column,
        )
    }

    /// The condition `exactly`, within bounds that an index can be searched for.
    fn indexed(column: &str, operator: &str, exactly: &str) -> Self {
        let local = format!("FROM_UNIXTIME({SECONDS})");
        let overlap = format!("INTERVAL {} SECOND", overlap_around(SECONDS));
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
