//! PostgreSQL's types, and the binary form in which it sends their values.

use std::borrow::Cow;
use std::net::IpAddr;

use tokio_postgres::types::{Oid, Type};

use super::record::Input;
use crate::sql::{Calendar, Cell, Date, Interval, KeyType, MICROS_IN_A_DAY, Time, hex};

/// PostgreSQL's own limit for an array.
const MAX_DIMENSIONS: i32 = 6;

pub(super) struct PgType {
    /// As SQL writes it, without a length.
    pub name: String,
    /// `None` if it cannot be rendered.
    pub kind: Option<Kind>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Void,
    Bool,
    Int,
    Oid,
    Single,
    Double,
    Numeric,
    Text,
    Padded,
    Enum,
    Bytea,
    Bits,
    Json,
    Jsonb,
    Uuid,
    Inet,
    Mac { bytes: usize },
    Date,
    Time,
    TimeTz,
    Timestamp,
    TimestampTz,
    Interval,
    Array(Box<Kind>),
}

impl Kind {
    pub fn of(oid: Oid, name: &str) -> Option<Self> {
        if name == "citext" {
            return Some(Self::Text);
        }
        Some(match Type::from_oid(oid)? {
            Type::VOID => Self::Void,
            Type::BOOL => Self::Bool,
            Type::INT2 | Type::INT4 | Type::INT8 => Self::Int,
            Type::OID => Self::Oid,
            Type::FLOAT4 => Self::Single,
            Type::FLOAT8 => Self::Double,
            Type::NUMERIC => Self::Numeric,
            Type::TEXT | Type::VARCHAR | Type::NAME | Type::CHAR | Type::XML => Self::Text,
            Type::BPCHAR => Self::Padded,
            Type::BYTEA => Self::Bytea,
            Type::BIT | Type::VARBIT => Self::Bits,
            Type::JSON => Self::Json,
            Type::JSONB => Self::Jsonb,
            Type::UUID => Self::Uuid,
            Type::INET | Type::CIDR => Self::Inet,
            Type::MACADDR => Self::Mac { bytes: 6 },
            Type::MACADDR8 => Self::Mac { bytes: 8 },
            Type::DATE => Self::Date,
            Type::TIME => Self::Time,
            Type::TIMETZ => Self::TimeTz,
            Type::TIMESTAMP => Self::Timestamp,
            Type::TIMESTAMPTZ => Self::TimestampTz,
            Type::INTERVAL => Self::Interval,
            _ => return None,
        })
    }

    /// `text` is what the database's encoding can hold.
    pub fn key_type(&self, text: KeyType) -> Option<KeyType> {
        Some(match self {
            Self::Bool => KeyType::Bool,
            Self::Int => KeyType::Signed,
            Self::Oid => KeyType::Unsigned32,
            Self::Single => KeyType::Single,
            Self::Double => KeyType::Double,
            Self::Numeric => KeyType::Numeric { has_infinity: true },
            Self::Bits => KeyType::Bits,
            Self::Mac { bytes } => KeyType::Mac { bytes: *bytes },
            Self::Time => KeyType::Time(Calendar::Postgres),
            Self::TimeTz => KeyType::ZonedTime,
            Self::Interval => KeyType::Interval { has_infinity: true },
            Self::Text | Self::Padded | Self::Enum => text,
            Self::Bytea => KeyType::Binary,
            Self::Uuid => KeyType::Uuid,
            Self::Inet => KeyType::Address,
            Self::Date => KeyType::Date(Calendar::Postgres),
            Self::Timestamp => KeyType::DateTime(Calendar::Postgres),
            Self::TimestampTz => KeyType::Instant(Calendar::Postgres),
            Self::Void | Self::Json | Self::Jsonb | Self::Array(_) => return None,
        })
    }

    /// Turns a key's text into what the server reads as the same value. Only years before 1 differ.
    pub fn input(&self, text: &str) -> String {
        let (date, time) = text.split_at(text.find('T').unwrap_or(text.len()));
        match (self, Date::parse(date)) {
            (Self::Date | Self::Timestamp | Self::TimestampTz, Some(date)) if date.year <= 0 => {
                format!("{}{time} BC", Date { year: 1_i32.saturating_sub(date.year), ..date })
            }
            _ => text.into(),
        }
    }

    pub fn cell<'a>(&self, bytes: &'a [u8]) -> Cell<'a> {
        self.decode(Input(bytes)).unwrap_or(Cell::Unreadable("its value is out of range"))
    }

    fn decode<'a>(&self, mut input: Input<'a>) -> Option<Cell<'a>> {
        let bytes = input.0;
        Some(match self {
            Self::Void => Cell::Null,
            Self::Bool => Cell::Bool(bytes != [0]),
            Self::Int => Cell::Int(match bytes.len() {
                2 => input.i16()?.into(),
                4 => input.i32()?.into(),
                _ => input.i64()?.into(),
            }),
            Self::Oid => Cell::Int(input.oid()?.into()),
            Self::Single => Cell::Single(f32::from_be_bytes(input.array()?)),
            Self::Double => Cell::Double(f64::from_be_bytes(input.array()?)),
            Self::Numeric => Cell::text(numeric(input)?),
            Self::Text | Self::Enum => Cell::Text(Cow::Borrowed(bytes)),
            Self::Padded => Cell::Padded(bytes),
            Self::Bytea => Cell::Binary(bytes),
            Self::Bits => {
                let len = usize::try_from(input.i32()?).ok()?;
                Cell::text(input.0.iter().map(|byte| format!("{byte:08b}")).collect::<String>().get(..len)?)
            }
            Self::Json => Cell::Json(bytes),
            Self::Jsonb => Cell::Json(bytes.strip_prefix(&[1])?),
            Self::Uuid => {
                let groups: Option<Vec<_>> =
                    [4, 2, 2, 2, 6].into_iter().map(|len| input.take(len).map(hex)).collect();
                Cell::text(groups?.join("-"))
            }
            Self::Inet => Cell::text(address(input)?),
            Self::Mac { .. } => Cell::text(bytes.chunks(1).map(hex).collect::<Vec<_>>().join(":")),
            Self::Date => match input.i32()? {
                i32::MAX => Cell::text("infinity"),
                i32::MIN => Cell::text("-infinity"),
                days => Cell::text(Date::from_days(days)),
            },
            Self::Time => Cell::text(Time { micros: input.i64()?.try_into().ok()? }),
            Self::TimeTz => {
                let micros = input.i64()?.checked_add(i64::from(input.i32()?) * 1_000_000)?;
                Cell::text(format_args!("{}Z", time_of_day(micros)))
            }
            Self::Timestamp => Cell::text(timestamp(input.i64()?, "")?),
            Self::TimestampTz => Cell::text(timestamp(input.i64()?, "Z")?),
            Self::Interval => {
                let micros = input.i64()?;
                let days = input.i32()?;
                Cell::text(Interval { months: input.i32()?, days, micros })
            }
            Self::Array(element) => {
                let dimensions = input.i32()?;
                let _has_nulls = input.i32()?;
                let _element_type = input.oid()?;
                if !(0..=MAX_DIMENSIONS).contains(&dimensions) {
                    return None;
                }
                let lens =
                    (0..dimensions).map(|_| input.i32().zip(input.i32()).map(|(len, _first_index)| len));
                let lens = lens.collect::<Option<Vec<_>>>()?;
                // With no elements to read, nothing would bound the other dimensions.
                let is_empty = lens.is_empty() || lens.iter().any(|&len| len <= 0);
                if is_empty { Cell::Array(Vec::new()) } else { element.nested(&lens, &mut input)? }
            }
        })
    }

    fn nested<'a>(&self, lens: &[i32], input: &mut Input<'a>) -> Option<Cell<'a>> {
        Some(match lens {
            [] => input.value()?.map_or(Cell::Null, |bytes| self.cell(bytes)),
            [len, inner @ ..] => {
                Cell::Array((0..*len).map(|_| self.nested(inner, input)).collect::<Option<_>>()?)
            }
        })
    }
}

/// Digits in base 10,000, of which the first is worth 10,000 to the power of `weight`.
fn numeric(mut input: Input) -> Option<String> {
    let count = input.i16()? as u16;
    let weight = i32::from(input.i16()?);
    let sign = input.i16()? as u16;
    let scale = i32::from(input.i16()?);
    let sign = match sign {
        0x0000 => "",
        0x4000 => "-",
        0xD000 => return Some("Infinity".into()),
        0xF000 => return Some("-Infinity".into()),
        _ => return Some("NaN".into()),
    };
    let digits = (0..count).map(|_| input.i16()).collect::<Option<Vec<_>>>()?;
    let digit = |index: i32| {
        format!("{:04}", usize::try_from(index).ok().and_then(|index| digits.get(index)).unwrap_or(&0))
    };
    let whole: String = (0..=weight).map(digit).collect();
    let fraction: String = (weight + 1..=weight + (scale + 3) / 4).map(digit).collect();
    let point = if scale > 0 { "." } else { "" };
    Some(format!("{sign}{:0>1}{point}{}", whole.trim_start_matches('0'), fraction.get(..scale as usize)?))
}

fn address(mut input: Input) -> Option<String> {
    let [_family, prefix, is_network, len] = input.array()?;
    let ip = if len == 4 { IpAddr::from(input.array::<4>()?) } else { IpAddr::from(input.array::<16>()?) };
    Some(if is_network == 0 && prefix / 8 == len { ip.to_string() } else { format!("{ip}/{prefix}") })
}

fn time_of_day(micros: i64) -> Time {
    Time { micros: micros.rem_euclid(MICROS_IN_A_DAY) as u64 }
}

fn timestamp(micros: i64, zone: &str) -> Option<String> {
    Some(match micros {
        i64::MAX => "infinity".into(),
        i64::MIN => "-infinity".into(),
        _ => {
            let date = Date::from_days(micros.div_euclid(MICROS_IN_A_DAY).try_into().ok()?);
            format!("{date}T{}{zone}", time_of_day(micros))
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An array's header, and one NULL element.
    fn array_of(lens: &[i32]) -> Vec<u8> {
        let bounds = lens.iter().flat_map(|&len| [len, 1]);
        [lens.len() as i32, 1, 23].into_iter().chain(bounds).chain([-1]).flat_map(i32::to_be_bytes).collect()
    }

    #[test]
    fn an_array_takes_no_more_memory_or_stack_than_its_bytes_bear_out() {
        let kind = Kind::Array(Kind::Int.into());
        assert_eq!(kind.cell(&array_of(&[i32::MAX, i32::MAX, 0])), Cell::Array(Vec::new()));
        assert_eq!(kind.cell(&array_of(&[1; 6])).raw().unwrap(), &b"[[[[[[null]]]]]]"[..]);
        assert!(matches!(kind.cell(&array_of(&[1; 100_000])), Cell::Unreadable(_)));
    }

    #[test]
    fn a_zoned_time_that_overflows_is_unreadable() {
        let bytes = [&i64::MAX.to_be_bytes()[..], &1_i32.to_be_bytes()].concat();
        assert!(matches!(Kind::TimeTz.cell(&bytes), Cell::Unreadable(_)));
    }
}
