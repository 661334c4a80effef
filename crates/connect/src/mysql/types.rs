//! MySQL's types, as parts of a key and as values.

use std::borrow::Cow;

use mysql_async::consts::ColumnType::*;
use mysql_async::{Column, Value};
use tidewall_shield::PlaceholderKind;

use crate::sql::{Calendar, Cell, Date, KeyType, Parameter, Time};

const BINARY_CHARSET: u16 = 63;

/// A column's type as `SHOW FULL COLUMNS` gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Declared {
    pub type_name: String,
    pub collation: Option<String>,
}

impl Declared {
    pub fn key_type(&self) -> Option<KeyType> {
        Some(match self.type_name.split(['(', ' ']).next()? {
            "bigint" if self.type_name.contains("unsigned") => KeyType::Unsigned,
            "bit" => KeyType::Unsigned,
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => KeyType::Signed,
            "year" => KeyType::Year,
            "decimal" => KeyType::Decimal,
            "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => KeyType::Binary,
            "uuid" => KeyType::Uuid,
            "float" => KeyType::Single,
            "double" => KeyType::Double,
            "inet4" => KeyType::Address,
            "inet6" => KeyType::Inet6,
            "time" => KeyType::Time(Calendar::MySql),
            "date" => KeyType::Date(Calendar::MySql),
            "datetime" => KeyType::DateTime(Calendar::MySql),
            "timestamp" => KeyType::Instant(Calendar::MySql),
            _ if self.collation.is_some() => KeyType::Text,
            _ => return None,
        })
    }

    /// The type under a placeholder of this kind. Binary columns that are wide enough hold a UUID as text.
    pub fn key_type_for(&self, kind: PlaceholderKind) -> Option<KeyType> {
        let width = self.type_name.split(['(', ')']).nth(1).and_then(|width| width.parse::<u32>().ok());
        self.key_type()
            .map(|key_type| if width >= Some(36) { key_type } else { key_type.for_placeholder(kind) })
    }

    /// The narrowest placeholder, where the declaration says more than the key type.
    pub fn placeholder_kind(&self) -> Option<PlaceholderKind> {
        let name = self.type_name.as_str();
        match name {
            "binary(16)" => Some(PlaceholderKind::Uuid),
            "inet4" => Some(PlaceholderKind::Text),
            _ if name.starts_with("decimal") && name.contains(",0)") && !name.contains("zerofill") => {
                Some(PlaceholderKind::Int)
            }
            _ => None,
        }
    }

    /// How a query binds what it compares with this column.
    pub fn parameter(&self, kind: PlaceholderKind) -> Parameter {
        match self.key_type_for(kind) {
            Some(
                key_type @ (KeyType::Signed
                | KeyType::Unsigned
                | KeyType::Year
                | KeyType::Binary
                | KeyType::UuidBytes),
            ) => Parameter::exact(key_type),
            // Other binary collations still ignore trailing spaces.
            _ if self
                .collation
                .as_ref()
                .is_some_and(|c| c.ends_with("_nopad_bin") || c.ends_with("_0900_bin")) =>
            {
                Parameter::exact(KeyType::Text)
            }
            _ => Parameter::loose(KeyType::Text),
        }
    }
}

/// How a result's column is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Number,
    /// Of single precision.
    Float,
    Decimal,
    Bits,
    Text,
    Binary,
    Json,
    Date,
    DateTime,
    /// It arrives in the session's time zone, so it cannot be read alone.
    Instant,
    Unrenderable(&'static str),
}

impl Kind {
    pub fn of(column: &Column) -> Self {
        match column.column_type() {
            MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_LONGLONG => {
                Self::Number
            }
            MYSQL_TYPE_YEAR | MYSQL_TYPE_DOUBLE => Self::Number,
            MYSQL_TYPE_FLOAT => Self::Float,
            MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => Self::Decimal,
            MYSQL_TYPE_BIT => Self::Bits,
            MYSQL_TYPE_JSON => Self::Json,
            MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => Self::Date,
            MYSQL_TYPE_DATETIME | MYSQL_TYPE_DATETIME2 => Self::DateTime,
            MYSQL_TYPE_TIMESTAMP | MYSQL_TYPE_TIMESTAMP2 => Self::Instant,
            MYSQL_TYPE_GEOMETRY => Self::Unrenderable("geometry"),
            MYSQL_TYPE_VECTOR => Self::Unrenderable("vector"),
            _ if column.character_set() == BINARY_CHARSET => Self::Binary,
            _ => Self::Text,
        }
    }

    pub fn cell(self, value: &Value) -> Cell<'_> {
        match *value {
            Value::NULL => Cell::Null,
            Value::Int(number) => Cell::Int(number.into()),
            Value::UInt(number) => Cell::Int(number.into()),
            Value::Float(number) => Cell::Single(number),
            Value::Double(number) => Cell::Double(number),
            Value::Bytes(ref bytes) => match self {
                Self::Bits => Cell::Int(bytes.iter().fold(0, |number, &byte| number << 8 | i128::from(byte))),
                Self::Binary => Cell::Binary(bytes),
                Self::Json => Cell::Json(bytes),
                Self::Unrenderable(_) => Cell::Unreadable("its type cannot be rendered"),
                _ => Cell::Text(Cow::Borrowed(bytes)),
            },
            Value::Date(year, month, day, hours, minutes, seconds, micros) => {
                let date = Date { year: year.into(), month, day };
                let time = Time::new(hours.into(), minutes, seconds, micros);
                match self {
                    Self::Date => Cell::text(date),
                    _ => Cell::text(format_args!("{date}T{time}")),
                }
            }
            Value::Time(is_negative, days, hours, minutes, seconds, micros) => {
                let time = Time::new(u64::from(days) * 24 + u64::from(hours), minutes, seconds, micros);
                Cell::text(format_args!("{}{time}", if is_negative { "-" } else { "" }))
            }
        }
    }
}
