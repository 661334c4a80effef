//! Formats a value from the binlog as key text, exactly as the loader formats the same value.

use std::fmt::Write;
use std::iter;
use std::net::{Ipv4Addr, Ipv6Addr};

use tidewall_shield::PlaceholderKind;

use super::charset::Charset;
use super::cursor::{Cursor, big_endian, little_endian};
use super::lexer::{Token, tokens};
use super::rows::{ColumnType, digits_len};
use super::table::Column;
use crate::mysql::timestamp::{ZERO_INSTANT, format_instant};
use crate::sql::{Cell, Date, KeyType, Time, inet6};

/// How to format a column's values. It comes from the catalog, since the binlog lacks signedness, character sets
/// and labels.
pub(super) enum KeyFormat {
    Number { is_unsigned: bool },
    Float,
    Temporal,
    Time,
    Binary,
    Text(Charset),
    Enum(Vec<String>),
    Set(Vec<String>),
    Uuid,
    Address,
}

impl KeyFormat {
    pub fn exists_for(column: &Column) -> bool {
        Self::of(column, Some(&Charset::Utf8)).is_some()
    }

    /// `None` if the column's values cannot be formatted reliably, or are text and `charset` is not given.
    pub fn of(column: &Column, charset: Option<&Charset>) -> Option<Self> {
        let type_name = column.declared.type_name.as_str();
        // The log need not hold a virtual column's value.
        if column.is_virtual || type_name == "year(2)" || type_name.ends_with("COMPRESSED*/") {
            return None;
        }
        Some(match column.declared.key_type()? {
            KeyType::Decimal if type_name.contains("zerofill") => return None,
            KeyType::Signed | KeyType::Unsigned | KeyType::Year | KeyType::Decimal => {
                Self::Number { is_unsigned: type_name.contains("unsigned") }
            }
            KeyType::Single | KeyType::Double => Self::Float,
            KeyType::Date(_) | KeyType::DateTime(_) | KeyType::Instant(_) => Self::Temporal,
            KeyType::Time(_) => Self::Time,
            KeyType::Binary => Self::Binary,
            KeyType::Uuid => Self::Uuid,
            KeyType::Address | KeyType::Inet6 => Self::Address,
            _ if type_name.starts_with("enum(") => Self::Enum(labels(column)?),
            _ if type_name.starts_with("set(") => Self::Set(labels(column)?),
            _ => Self::Text(charset?.clone()),
        })
    }

    /// `None` if the logged type does not match the catalog's.
    pub fn key_text(&self, column_type: ColumnType, bytes: &[u8]) -> Option<Vec<u8>> {
        let text = match (self, column_type) {
            (Self::Number { is_unsigned: true }, ColumnType::Integer { .. }) => {
                little_endian(bytes).to_string()
            }
            (Self::Number { .. }, ColumnType::Integer { len }) => {
                let unused = 64 - 8 * len;
                ((little_endian(bytes) << unused).cast_signed() >> unused).to_string()
            }
            (Self::Number { .. }, ColumnType::Year) => match little_endian(bytes) {
                0 => "0".into(),
                year => (1900 + year).to_string(),
            },
            (Self::Number { .. }, ColumnType::Bits { .. }) => big_endian(bytes).to_string(),
            (Self::Number { .. }, ColumnType::Decimal { whole_digits, scale }) => {
                decimal(bytes, whole_digits, scale)?
            }
            (Self::Float, ColumnType::OtherFixed { len: 4 }) => {
                return Cell::Single(f32::from_le_bytes(bytes.try_into().ok()?)).key_text();
            }
            (Self::Float, ColumnType::OtherFixed { len: 8 }) => {
                return Cell::Double(f64::from_le_bytes(bytes.try_into().ok()?)).key_text();
            }
            (Self::Time, ColumnType::OtherFixed { len: 3..=6 }) => time(bytes)?,
            (Self::Temporal, ColumnType::Date) => date(little_endian(bytes)).to_string(),
            (Self::Temporal, ColumnType::DateTime { .. }) => date_time(bytes)?,
            (Self::Temporal, ColumnType::Timestamp { .. }) => instant(bytes)?,
            (Self::Binary, ColumnType::Varying { .. }) => return Some(bytes.into()),
            (Self::Binary, ColumnType::Unpadded { full_len }) => {
                return Some(padded(bytes, full_len).collect());
            }
            (Self::Text(charset), ColumnType::Varying { .. }) => charset.decode(bytes)?,
            (Self::Text(charset), ColumnType::Unpadded { .. }) => {
                charset.decode(bytes)?.trim_end_matches(' ').into()
            }
            (Self::Enum(labels), ColumnType::Choice { .. }) => match little_endian(bytes) as usize {
                0 => String::new(),
                nth => labels.get(nth - 1)?.clone(),
            },
            (Self::Set(labels), ColumnType::Choice { .. }) => {
                let members = (0..64).filter(|bit| little_endian(bytes) >> bit & 1 == 1);
                members.map(|bit| labels.get(bit).cloned()).collect::<Option<Vec<_>>>()?.join(",")
            }
            (Self::Uuid, ColumnType::Unpadded { full_len: 16 }) => {
                return Some(
                    PlaceholderKind::Uuid.spell(&padded_number(bytes, 16).to_be_bytes()).into_owned(),
                );
            }
            (Self::Address, ColumnType::Unpadded { full_len: 4 }) => {
                Ipv4Addr::from_bits(padded_number(bytes, 4) as u32).to_string()
            }
            (Self::Address, ColumnType::Unpadded { full_len: 16 }) => {
                inet6(Ipv6Addr::from_bits(padded_number(bytes, 16)))
            }
            _ => return None,
        };
        Some(text.into_bytes())
    }
}

/// The labels of an ENUM or SET, if the catalog shows them exactly. It shows `?` for a character of four UTF-8
/// bytes, and is unreliable for binary labels.
fn labels(column: &Column) -> Option<Vec<String>> {
    let type_name = &column.declared.type_name;
    let is_exact = !type_name.contains(['?', char::REPLACEMENT_CHARACTER]) && column.charset()? != "binary";
    let labels = tokens(type_name, true).filter_map(|token| match token {
        Token::Text(label) => Some(label),
        _ => None,
    });
    is_exact.then(|| labels.collect())
}

fn padded(bytes: &[u8], len: usize) -> impl Iterator<Item = u8> {
    bytes.iter().copied().chain(iter::repeat(0)).take(len)
}

fn padded_number(bytes: &[u8], len: usize) -> u128 {
    padded(bytes, len).fold(0, |number, byte| number << 8 | u128::from(byte))
}

/// Digits come in groups of nine, counted from the point. The first bit is set for a positive number,
/// and a negative one has every bit inverted.
fn decimal(bytes: &[u8], whole_digits: usize, scale: usize) -> Option<String> {
    let is_negative = bytes.first()? & 0x80 == 0;
    let mut magnitude: Vec<_> = bytes.iter().map(|&byte| if is_negative { !byte } else { byte }).collect();
    magnitude[0] &= 0x7f;
    let mut groups = Cursor(&magnitude);
    let widths = iter::once(whole_digits % 9).chain(iter::repeat_n(9, whole_digits / 9 + scale / 9));
    let mut digits = String::new();
    for width in widths.chain([scale % 9]).filter(|&width| width > 0) {
        write!(digits, "{:0width$}", big_endian(groups.take(digits_len(width))?)).ok()?;
    }
    let (whole, fraction) = digits.split_at_checked(whole_digits)?;
    let sign = if is_negative { "-" } else { "" };
    let point = if scale > 0 { "." } else { "" };
    Some(format!("{sign}{:0>1}{point}{fraction}", whole.trim_start_matches('0')))
}

fn date(bits: u64) -> Date {
    Date { year: (bits >> 9) as i32, month: (bits >> 5 & 15) as u8, day: (bits & 31) as u8 }
}

fn date_time(bytes: &[u8]) -> Option<String> {
    let (whole, fraction) = bytes.split_at_checked(5)?;
    let field = |shift: u32, width: u32| big_endian(whole) >> shift & ((1 << width) - 1);
    let months = field(22, 17);
    let date = Date { year: (months / 13) as i32, month: (months % 13) as u8, day: field(17, 5) as u8 };
    let time = Time::new(field(12, 5), field(6, 6) as u8, field(0, 6) as u8, micros(fraction)?);
    Some(format!("{date}T{time}"))
}

/// One signed number, offset by half its range: hours, six bits each for minutes and seconds, and the fraction.
fn time(bytes: &[u8]) -> Option<String> {
    let signed = big_endian(bytes).cast_signed() - (1 << (8 * bytes.len() - 1));
    let magnitude = signed.unsigned_abs().to_be_bytes();
    let (whole, fraction) = magnitude[8 - bytes.len()..].split_at(3);
    let whole = big_endian(whole);
    let time = Time::new(whole >> 12, (whole >> 6 & 63) as u8, (whole & 63) as u8, micros(fraction)?);
    Some(format!("{}{time}", if signed < 0 { "-" } else { "" }))
}

fn instant(bytes: &[u8]) -> Option<String> {
    if big_endian(bytes) == 0 {
        return Some(ZERO_INSTANT.into());
    }
    let (whole, fraction) = bytes.split_at_checked(4)?;
    format_instant(big_endian(whole).cast_signed(), micros(fraction)?)
}

/// Each byte of a fraction stands for two digits.
fn micros(fraction: &[u8]) -> Option<u32> {
    let unit = [0, 10_000, 100, 1].get(fraction.len())?;
    (big_endian(fraction) * unit).try_into().ok()
}
