//! Table maps and row images: where each column's bytes are, without decoding any.

use std::borrow::Cow;

use super::cursor::Cursor;
use super::event::inflate;
use crate::follow::Operation;

const PARTIAL_JSON: usize = 1;

/// How a column is stored in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ColumnType {
    Integer {
        len: usize,
    },
    Year,
    Bits {
        len: usize,
    },
    Decimal {
        whole_digits: usize,
        scale: usize,
    },
    Date,
    DateTime {
        fraction_len: usize,
    },
    Timestamp {
        fraction_len: usize,
    },
    /// An ENUM's number or a SET's bits.
    Choice {
        len: usize,
    },
    /// CHAR, BINARY and the types that MariaDB builds on it, without their padding.
    Unpadded {
        full_len: usize,
    },
    Varying {
        prefix: usize,
    },
    Json {
        prefix: usize,
    },
    OtherFixed {
        len: usize,
    },
    OtherVarying {
        prefix: usize,
    },
}

impl ColumnType {
    /// The temporal types from before MySQL 5.6 are left out: MariaDB does not log their length.
    fn parse(type_code: u8, metadata: &mut Cursor) -> Option<Self> {
        let mut next = || metadata.byte().map(usize::from);
        Some(match type_code {
            1 => Self::Integer { len: 1 },
            2 => Self::Integer { len: 2 },
            9 => Self::Integer { len: 3 },
            3 => Self::Integer { len: 4 },
            8 => Self::Integer { len: 8 },
            // FLOAT and DOUBLE
            4 | 5 => Self::OtherFixed { len: next()? },
            10 | 14 => Self::Date,
            13 => Self::Year,
            15 => Self::Varying { prefix: prefix_for(next()? | next()? << 8) },
            16 => Self::Bits { len: next()?.min(1) + next()? },
            17 => Self::Timestamp { fraction_len: next()?.div_ceil(2) },
            18 => Self::DateTime { fraction_len: next()?.div_ceil(2) },
            // TIME
            19 => Self::OtherFixed { len: 3 + next()?.div_ceil(2) },
            // MariaDB's compressed VARCHAR
            141 => Self::OtherVarying { prefix: prefix_for(next()? | next()? << 8) },
            // MariaDB's compressed BLOB, VECTOR and GEOMETRY
            140 | 242 | 255 => Self::OtherVarying { prefix: next()? },
            245 => Self::Json { prefix: next()? },
            246 => {
                let precision = next()?;
                let scale = next()?;
                Self::Decimal { whole_digits: precision.checked_sub(scale)?, scale }
            }
            252 => Self::Varying { prefix: next()? },
            254 => match (next()?, next()?) {
                (247 | 248, len) => Self::Choice { len },
                // Two further bits of the length are folded, inverted, into the type.
                (real_type, len) => Self::Unpadded { full_len: (!real_type & 0x30) << 4 | len },
            },
            _ => return None,
        })
    }

    fn take<'a>(self, row: &mut Cursor<'a>) -> Option<&'a [u8]> {
        match self {
            Self::Integer { len } | Self::Bits { len } | Self::Choice { len } | Self::OtherFixed { len } => {
                row.take(len)
            }
            Self::Year => row.take(1),
            Self::Date => row.take(3),
            Self::DateTime { fraction_len } => row.take(5 + fraction_len),
            Self::Timestamp { fraction_len } => row.take(4 + fraction_len),
            Self::Decimal { whole_digits, scale } => row.take(digits_len(whole_digits) + digits_len(scale)),
            Self::Unpadded { full_len } => row.prefixed(prefix_for(full_len)),
            Self::Varying { prefix } | Self::Json { prefix } | Self::OtherVarying { prefix } => {
                row.prefixed(prefix)
            }
        }
    }
}

fn prefix_for(max_len: usize) -> usize {
    if max_len > 255 { 2 } else { 1 }
}

/// How many bytes hold so many digits of a decimal.
pub(super) fn digits_len(digits: usize) -> usize {
    digits / 9 * 4 + (digits % 9).div_ceil(2)
}

/// Tells which table the following rows belong to.
pub(super) struct TableMap<'a> {
    pub id: u64,
    pub schema: &'a str,
    pub name: &'a str,
    type_codes: &'a [u8],
    metadata: &'a [u8],
}

impl<'a> TableMap<'a> {
    pub fn parse(mut body: Cursor<'a>) -> Option<Self> {
        let id = body.number(6)?;
        let _flags = body.take(2)?;
        let mut name = || {
            let name = str::from_utf8(body.prefixed(1)?).ok()?;
            body.byte().map(|_terminator| name)
        };
        let schema = name()?;
        let name = name()?;
        let mut list = || body.packed().and_then(|len| body.take(len));
        Some(Self { id, schema, name, type_codes: list()?, metadata: list()? })
    }

    /// `None` if some type is unknown.
    pub fn columns(&self) -> Option<Vec<ColumnType>> {
        let mut metadata = Cursor(self.metadata);
        self.type_codes.iter().map(|&code| ColumnType::parse(code, &mut metadata)).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field<'a> {
    /// The writer's `binlog_row_image` left it out.
    Omitted,
    Null,
    Value(&'a [u8]),
    /// Edits to a JSON document, in place of its new value.
    Patch,
}

/// Some changed rows of one table.
pub(super) struct Rows<'a> {
    pub table: u64,
    pub operation: Operation,
    width: usize,
    /// Which columns each image holds. Only an update has a second one.
    present: [&'a [u8]; 2],
    images: &'a [u8],
    is_compressed: bool,
    has_partial_json: bool,
}

/// Version 2 of a rows event has an extra header.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RowsVersion {
    V1,
    V2,
}

impl<'a> Rows<'a> {
    pub fn parse(operation: Operation, version: RowsVersion, mut body: Cursor<'a>) -> Option<Self> {
        let table = body.number(6)?;
        let _flags = body.take(2)?;
        if version == RowsVersion::V2 {
            let len_with_prefix = body.number(2)? as usize;
            body.take(len_with_prefix.checked_sub(2)?)?;
        }
        let width = body.packed()?;
        let first = body.take(width.div_ceil(8))?;
        let second = if operation == Operation::Update { body.take(first.len())? } else { &[] };
        let present = [first, second];
        let images = body.0;
        Some(Self { table, operation, width, present, images, is_compressed: false, has_partial_json: false })
    }

    pub fn compressed(self) -> Self {
        Self { is_compressed: true, ..self }
    }

    /// Drops the row images of a truncated event, so that reading its rows fails.
    pub fn without_images(self) -> Self {
        Self { images: &[], ..self }
    }

    pub fn with_partial_json(self) -> Self {
        Self { has_partial_json: true, ..self }
    }

    /// Calls `visit` for each row. For an update it gets the old row and the new one, in which columns that were
    /// not logged keep their old values. Returns `None` if some row could not be read.
    pub fn for_each(
        &self,
        columns: &[ColumnType],
        mut visit: impl FnMut(&[Field], Option<&[Field]>),
    ) -> Option<()> {
        let images: Cow<[u8]> =
            if self.is_compressed { inflate(self.images)?.into() } else { self.images.into() };
        // A row that has nothing but defaults may take no bytes at all.
        if columns.len() != self.width || images.is_empty() {
            return None;
        }
        let mut images = Cursor(&images);
        let mut row = vec![Field::Omitted; self.width];
        let mut updated = row.clone();
        let is_document = |&column: &usize| matches!(columns[column], ColumnType::Json { .. });
        let documents: Vec<_> = (0..self.width).filter(is_document).collect();
        while !images.0.is_empty() {
            read_image(&mut images, columns, self.present[0], &mut row)?;
            if self.operation != Operation::Update {
                visit(&row, None);
                continue;
            }
            let has_patches = self.has_partial_json && images.packed()? & PARTIAL_JSON != 0;
            let patches = if has_patches { images.take(documents.len().div_ceil(8))? } else { &[] };
            updated.copy_from_slice(&row);
            read_image(&mut images, columns, self.present[1], &mut updated)?;
            for (nth, &column) in documents.iter().enumerate() {
                // MySQL logs a document that it left alone as a patch with no edits.
                if has_patches && is_set(patches, nth) && is_set(self.present[1], column) {
                    updated[column] =
                        if updated[column] == Field::Value(&[]) { row[column] } else { Field::Patch };
                }
            }
            visit(&row, Some(&updated));
        }
        Some(())
    }
}

fn is_set(bits: &[u8], index: usize) -> bool {
    bits[index / 8] >> (index % 8) & 1 == 1
}

fn read_image<'a>(
    images: &mut Cursor<'a>,
    columns: &[ColumnType],
    present: &[u8],
    row: &mut [Field<'a>],
) -> Option<()> {
    let logged = (0..columns.len()).filter(|&column| is_set(present, column));
    let count = logged.clone().count();
    if count == 0 {
        return None;
    }
    let nulls = images.take(count.div_ceil(8))?;
    for (nth, column) in logged.enumerate() {
        row[column] =
            if is_set(nulls, nth) { Field::Null } else { Field::Value(columns[column].take(images)?) };
    }
    Some(())
}
