//! Which columns a listing can be paged by, and how their values are written.

use mysql_async::Column;
use mysql_async::consts::{ColumnFlags, ColumnType};

use super::Layout;
use crate::mysql::statements::text_literal;
use crate::mysql::types::Kind;
use crate::sql::{Cell, Date, PagedLayout, hex};

/// It leaves out the types whose indexes and comparisons can disagree: an ENUM sorts by number and compares as text, a
/// FLOAT compares as a DOUBLE, and a TIMESTAMP as local time.
pub(super) fn order_of(column: &Column) -> Option<String> {
    let flags = column.flags();
    let is_ordered = match Kind::of(column) {
        _ if flags.intersects(ColumnFlags::ENUM_FLAG | ColumnFlags::SET_FLAG) => false,
        _ if matches!(column.column_type(), ColumnType::MYSQL_TYPE_DOUBLE | ColumnType::MYSQL_TYPE_TIME) => {
            false
        }
        Kind::Number | Kind::Decimal | Kind::Text | Kind::Binary | Kind::Date | Kind::DateTime => true,
        _ => false,
    };
    // Only this flag tells MariaDB's UUID from text of its length.
    let is_unsigned = flags.contains(ColumnFlags::UNSIGNED_FLAG);
    let order = (column.column_type(), column.character_set(), column.column_length(), is_unsigned);
    is_ordered.then(|| format!("{order:?}"))
}

impl PagedLayout for Layout {
    const COMPARES_ROWS: bool = false;

    fn sql_mut(&mut self) -> Option<&mut String> {
        if let Self::Query(query) = self { Some(&mut query.sql) } else { None }
    }

    fn order_of(&self, column: usize) -> Option<String> {
        if let Self::Query(query) = self { query.orders[column].clone() } else { None }
    }

    fn literal(&self, column: usize, cell: &Cell) -> Option<String> {
        let Self::Query(query) = self else { return None };
        let text = match cell {
            Cell::Int(number) => return Some(number.to_string()),
            Cell::Binary(bytes) => return Some(format!("X'{}'", hex(bytes))),
            Cell::Text(text) => str::from_utf8(text).ok()?,
            _ => return None,
        };
        match query.result_types.kinds[column] {
            // As text it would be compared as a DOUBLE.
            Kind::Decimal => text.bytes().all(|byte| b"-.0123456789".contains(&byte)).then(|| text.into()),
            // Nothing is less or greater than a date that does not exist.
            Kind::Date | Kind::DateTime => {
                let date = Date::parse(text.get(..10)?)?;
                (date.exists() && date.year > 0).then(|| text_literal(text))
            }
            _ => Some(text_literal(text)),
        }
    }
}
