//! The values that a key's text can stand for.

use rusqlite::ToSql;
use rusqlite::types::{Assign, ValueRef};

use crate::sql::{Cell, KeyType, Param};

pub(super) const CANDIDATES: usize = 4;

/// Unlike the driver's own, its text need not be UTF-8, as SQLite's need not.
#[derive(PartialEq)]
pub(crate) enum Value {
    Null,
    Integer(i64),
    Real(f64),
    Text(Vec<u8>),
    Blob(Vec<u8>),
}

impl Value {
    pub fn borrowed(&self) -> ValueRef<'_> {
        match self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(*number),
            Self::Real(number) => ValueRef::Real(*number),
            Self::Text(text) => ValueRef::Text(text),
            Self::Blob(bytes) => ValueRef::Blob(bytes),
        }
    }
}

impl ToSql for Value {
    fn to_sql(&self, target: Assign) -> rusqlite::Result<()> {
        self.borrowed().to_sql(target)
    }
}

/// The number, the text, the blob and the UUID's bytes whose key text is `part`. NULL stands in where there is
/// none.
pub(super) fn candidates(part: Vec<u8>) -> [Value; CANDIDATES] {
    let real = str::from_utf8(&part).ok().and_then(|text| text.parse().ok());
    let real = real.filter(|&real| Cell::Double(real).key_text().as_ref() == Some(&part)).map(Value::Real);
    let number = KeyType::Signed.bind(&part).map(value).or(real).unwrap_or(Value::Null);
    let uuid = KeyType::UuidBytes.bind(&part).map_or(Value::Null, value);
    [number, Value::Text(part.clone()), Value::Blob(part), uuid]
}

pub(super) fn value(param: Param) -> Value {
    match param {
        Param::Signed(number) => Value::Integer(number),
        Param::Unsigned(number) => Value::Text(number.to_string().into_bytes()),
        Param::Text(text) => Value::Text(text.into_bytes()),
        Param::Binary(bytes) => Value::Blob(bytes),
    }
}
