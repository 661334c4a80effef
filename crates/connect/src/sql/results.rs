//! Assigns each row to its key, and renders that key's value.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tidewall_shield::{Allowance, Loaded, NoRoom};

use super::batch::Batch;
use super::cell::write_string;
use super::{Cell, Column, Fault, RowSink, render};
use crate::{Format, MAX_VALUE_LEN, Render, TOO_LARGE};

/// The `json-rows` of a key that no row answers.
pub(super) const NO_ROWS: Bytes = Bytes::from_static(b"[]");
const SEVERAL_ROWS: &str =
    "several rows answer this key; make it select one, or use the format \"json-rows\"";
/// A few surplus rows are cheaper to read than to cancel.
const MAX_SURPLUS_ROWS: usize = 1000;
/// Values may grow by this much before more memory is reserved.
const UNRESERVED_BYTES: usize = 16 << 10;
const LONGEST_USUAL_ROW: usize = 1 << 10;

enum KeyResult {
    NoRow,
    Whole(Loaded),
    /// For `hash`, a row that has no column but NULLs.
    NoFields,
    /// For `json-rows`, without the closing bracket.
    Value(Vec<u8>),
    Failed(String),
}

impl KeyResult {
    fn len(&self) -> usize {
        if let Self::Value(value) = self { value.len() } else { 0 }
    }

    fn memory(&self) -> usize {
        match self {
            Self::Whole(Loaded::Found(value)) => value.len(),
            Self::Value(value) => value.capacity(),
            _ => 0,
        }
    }
}

/// The memory that one load's values take so far.
#[derive(Clone, Copy, Default)]
pub(super) struct MemoryUse {
    bytes: usize,
    keys: usize,
}

/// How a row shows which key it answers.
#[derive(Clone, Copy)]
pub(super) enum RowKey {
    /// By this many of the plan's columns. With none, the group has one key, and every row answers it.
    Columns(usize),
    /// By that key's position in the group, which comes before the plan's columns.
    Position,
}

pub(super) struct Results {
    format: Format,
    row_key: RowKey,
    names: Vec<String>,
    /// What comes before each column's value in JSON.
    labels: Vec<Vec<u8>>,
    /// The last row's length in JSON, if it was short. The next is likely to need as much.
    usual_len: usize,
    key_scratch: Vec<u8>,
    /// One for each name, or none if all columns keep their own forms.
    forms: Vec<Option<Render>>,
    batch: Arc<Batch>,
    /// The position in the batch of the first answer's key.
    first: usize,
    results: Vec<KeyResult>,
    surplus_rows: usize,
    allowance: Allowance,
    used: MemoryUse,
    /// The bytes reserved from the allowance so far.
    reserved: usize,
}

impl Results {
    pub fn new(
        format: Format,
        row_key: RowKey,
        columns: &[Column],
        batch: Arc<Batch>,
        group: Range<usize>,
    ) -> Self {
        let columns = match row_key {
            RowKey::Columns(key_width) => &columns[key_width..],
            RowKey::Position => columns,
        };
        Self {
            format,
            row_key,
            names: columns.iter().map(|column| column.name.clone()).collect(),
            labels: columns
                .iter()
                .enumerate()
                .map(|(position, column)| label(position, &column.name))
                .collect(),
            usual_len: 0,
            key_scratch: Vec::new(),
            forms: Vec::new(),
            batch,
            first: group.start,
            results: group.map(|_| KeyResult::NoRow).collect(),
            surplus_rows: 0,
            allowance: Allowance::unlimited(),
            used: MemoryUse::default(),
            reserved: 0,
        }
    }

    pub fn rendered(self, forms: Vec<Option<Render>>) -> Self {
        Self { forms, ..self }
    }

    /// `used` is the memory that the load's earlier statements took.
    pub fn within(self, allowance: Allowance, used: MemoryUse) -> Self {
        Self { allowance, used, ..self }
    }

    pub fn used(&self) -> MemoryUse {
        self.used
    }

    /// `without_fields` answers the key at a position of the batch, whose row would make an empty hash.
    pub fn finish(self, without_fields: impl Fn(usize) -> Loaded) -> impl Iterator<Item = Loaded> {
        let is_array = self.format == Format::JsonRows;
        self.results.into_iter().zip(self.first..).map(move |(answer, position)| match answer {
            KeyResult::NoFields => without_fields(position),
            KeyResult::NoRow if is_array => Loaded::Found(NO_ROWS),
            KeyResult::NoRow => Loaded::Absent,
            KeyResult::Whole(loaded) => loaded,
            KeyResult::Value(mut value) => {
                if is_array {
                    value.push(b']');
                }
                if value.capacity() > UNRESERVED_BYTES {
                    value.shrink_to_fit();
                }
                Loaded::Found(value.into())
            }
            KeyResult::Failed(cause) => Loaded::Failed(cause),
        })
    }

    /// The index of the result that a row belongs to, and the cells of its value.
    fn assign<'r, 'c>(&mut self, row: &'r [Cell<'c>]) -> Option<(usize, &'r [Cell<'c>])> {
        let (index, cells) = match (self.row_key, row) {
            (RowKey::Columns(0), _) => (0, row),
            (RowKey::Columns(key_width), _) => {
                let (key, cells) = row.split_at(key_width);
                (self.batch.position(key, &mut self.key_scratch)?.checked_sub(self.first)?, cells)
            }
            (RowKey::Position, [Cell::Int(position), cells @ ..]) => {
                (usize::try_from(*position).ok()?, cells)
            }
            (RowKey::Position, _) => unreachable!("a batch's rows start with a position"),
        };
        (index < self.results.len()).then_some((index, cells))
    }

    /// Finds the length of a long row's text before it is made, since escapes can make it six times longer.
    fn long_row_len(&self, cells: &[Cell]) -> Option<usize> {
        let raw_len: usize = cells.iter().map(raw_len).sum();
        (raw_len > UNRESERVED_BYTES).then(|| match self.format {
            Format::Value | Format::Hash => raw_len,
            Format::Json | Format::JsonRows => cells.iter().map(json_len).sum(),
        })
    }

    /// Reserves memory for a long row, and returns the capacity that the key's value needs for it.
    async fn reserve_for_row(&mut self, current: &KeyResult, row_len: usize) -> Result<usize, NoRoom> {
        // The names, the punctuation and the short values, which `row_len` leaves out.
        let framing: usize = self.names.iter().map(|name| name.len() + 48).sum();
        let capacity = match current {
            KeyResult::Value(rows) if rows.len() + row_len + framing <= rows.capacity() => rows.capacity(),
            KeyResult::Value(rows) => {
                (2 * rows.capacity()).min(MAX_VALUE_LEN).max(rows.len() + row_len + framing)
            }
            _ => row_len + framing,
        };
        self.reserve(self.used.bytes + capacity).await?;
        Ok(capacity)
    }

    async fn reserve(&mut self, bytes: usize) -> Result<(), NoRoom> {
        self.reserved = bytes;
        self.allowance.hold_values(bytes, self.used.keys).await
    }

    fn add(&self, current: KeyResult, cells: &[Cell], capacity: usize) -> Result<KeyResult, String> {
        let value = match (self.format, current) {
            (_, KeyResult::Failed(cause)) => return Err(cause),
            (Format::Value, KeyResult::NoRow) if cells[0] == Cell::Null => {
                return Ok(KeyResult::Whole(Loaded::Absent));
            }
            (Format::Hash, KeyResult::NoRow) if cells.iter().all(|cell| *cell == Cell::Null) => {
                return Ok(KeyResult::NoFields);
            }
            (Format::Hash, KeyResult::NoRow) => return self.hash(cells).map(KeyResult::Whole),
            (Format::Value, KeyResult::NoRow) => {
                cells[0].raw().map_err(|reason| format!("column `{}`: {reason}", self.names[0]))?.into_owned()
            }
            (Format::Json, KeyResult::NoRow) => self.append_object(Vec::with_capacity(capacity), cells)?,
            (Format::JsonRows, KeyResult::NoRow) => {
                let mut rows = Vec::with_capacity(capacity);
                rows.push(b'[');
                self.append_object(rows, cells)?
            }
            (Format::JsonRows, KeyResult::Value(mut rows)) => {
                rows.reserve_exact(capacity.saturating_sub(rows.len()));
                rows.push(b',');
                self.append_object(rows, cells)?
            }
            _ => return Err(SEVERAL_ROWS.into()),
        };
        if value.len() + usize::from(self.format == Format::JsonRows) > MAX_VALUE_LEN {
            return Err(TOO_LARGE.into());
        }
        Ok(KeyResult::Value(value))
    }

    fn hash(&self, cells: &[Cell]) -> Result<Loaded, String> {
        let mut pairs = Vec::with_capacity(cells.len());
        for (name, cell) in self.names.iter().zip(cells).filter(|(_, cell)| **cell != Cell::Null) {
            pairs.push((name, cell.raw().map_err(|reason| format!("column `{name}`: {reason}"))?));
        }
        if pairs.iter().map(|(name, text)| name.len() + text.len()).sum::<usize>() > MAX_VALUE_LEN {
            return Err(TOO_LARGE.into());
        }
        Ok(Loaded::hash(pairs))
    }

    fn append_object(&self, mut json: Vec<u8>, cells: &[Cell]) -> Result<Vec<u8>, String> {
        for ((name, label), cell) in self.names.iter().zip(&self.labels).zip(cells) {
            json.extend_from_slice(label);
            cell.write_json(&mut json).map_err(|reason| format!("column `{name}`: {reason}"))?;
        }
        json.push(b'}');
        Ok(json)
    }
}

impl RowSink for Results {
    async fn take(&mut self, row: &[Cell<'_>]) -> Result<(), Fault> {
        let Some((position, cells)) = self.assign(row) else { return Ok(()) };
        let rendered: Vec<_> =
            self.forms.iter().zip(cells).map(|(&form, cell)| render::apply(form, cell)).collect();
        let cells = if rendered.is_empty() { cells } else { &rendered[..] };
        let current = std::mem::replace(&mut self.results[position], KeyResult::NoRow);
        self.used.keys += usize::from(matches!(current, KeyResult::NoRow));
        self.used.bytes -= current.memory();
        let is_appended = self.format == Format::JsonRows && matches!(current, KeyResult::Value(_));
        let is_rendered = is_appended || matches!(current, KeyResult::NoRow);
        let added = match self.long_row_len(cells).filter(|_| is_rendered) {
            None if is_appended => self.add(current, cells, 0),
            None => {
                let added = self.add(current, cells, self.usual_len);
                self.usual_len =
                    added.as_ref().map_or(0, KeyResult::len).min(LONGEST_USUAL_ROW).next_multiple_of(32);
                added
            }
            Some(row_len) if current.len() + row_len > MAX_VALUE_LEN => Err(TOO_LARGE.into()),
            Some(row_len) => {
                let capacity = self.reserve_for_row(&current, row_len).await?;
                self.add(current, cells, capacity)
            }
        };
        self.results[position] = match added {
            Ok(answer) => answer,
            // The rest could be endless, and would be read for nothing.
            Err(cause) if self.surplus_rows >= MAX_SURPLUS_ROWS => return Err(Fault::Abandoned(cause)),
            Err(cause) if self.results.len() == 1 && cause.ends_with(TOO_LARGE) => {
                return Err(Fault::Abandoned(cause));
            }
            Err(cause) => {
                self.surplus_rows += 1;
                KeyResult::Failed(cause)
            }
        };
        self.used.bytes += self.results[position].memory();
        if self.used.bytes > self.reserved + UNRESERVED_BYTES {
            self.reserve(self.used.bytes).await?;
        }
        Ok(())
    }

    fn allowance(&self) -> Allowance {
        self.allowance.clone()
    }
}

fn label(position: usize, name: &str) -> Vec<u8> {
    let mut label = vec![if position == 0 { b'{' } else { b',' }];
    write_string(name.as_bytes(), &mut label).expect("a name is UTF-8");
    label.push(b':');
    label
}

/// The bytes of a value that may be long, and 0 for one that cannot.
fn raw_len(cell: &Cell) -> usize {
    match cell {
        Cell::Text(text) => text.len(),
        Cell::Padded(bytes) | Cell::Binary(bytes) | Cell::Json(bytes) => bytes.len(),
        Cell::Array(items) => items.len() + items.iter().map(raw_len).sum::<usize>(),
        _ => 0,
    }
}

/// The least that a value takes in JSON.
fn json_len(cell: &Cell) -> usize {
    let escaped_len = |byte: &u8| match byte {
        b'"' | b'\\' | b'\x08' | b'\t' | b'\n' | b'\x0c' | b'\r' => 2,
        0..0x20 => 6,
        _ => 1,
    };
    match cell {
        Cell::Text(text) => text.iter().map(escaped_len).sum(),
        Cell::Padded(text) => text.iter().map(escaped_len).sum(),
        Cell::Binary(bytes) => bytes.len().div_ceil(3) * 4,
        Cell::Array(items) => items.len() + items.iter().map(json_len).sum::<usize>(),
        _ => raw_len(cell),
    }
}
