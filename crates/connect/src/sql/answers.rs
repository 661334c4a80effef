//! Gives each row to the key that it spells, and renders that key's value.

use std::ops::Range;
use std::sync::Arc;

use tidewall_shield::{Allowance, Loaded, NoRoom};

use super::batch::Batch;
use super::cell::write_string;
use super::{Cell, Column, Fault, RowSink};
use crate::{Format, MAX_VALUE_LEN, TOO_LARGE};

const SEVERAL_ROWS: &str =
    "several rows answer this key; make it select one, or use the format \"json-rows\"";
/// A few surplus rows are cheaper to read than to cancel.
const MAX_SURPLUS_ROWS: usize = 1000;
/// Values may grow by this much before the allowance is asked.
const UNASKED_BYTES: usize = 16 << 10;

enum Answer {
    NoRow,
    Whole(Loaded),
    /// For `json-rows`, without the closing bracket.
    Value(Vec<u8>),
    Failed(String),
}

impl Answer {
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

/// The values of one load so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Held {
    bytes: usize,
    keys: usize,
}

pub(super) struct Answers {
    format: Format,
    key_width: usize,
    names: Vec<String>,
    batch: Arc<Batch>,
    /// The position in the batch of the first answer's key.
    first: usize,
    answers: Vec<Answer>,
    surplus_rows: usize,
    allowance: Allowance,
    held: Held,
    /// The bytes that the allowance last agreed to.
    allowed: usize,
}

impl Answers {
    /// With a `key_width` of 0 the group has one key, and every row answers it.
    pub fn new(
        format: Format,
        key_width: usize,
        columns: &[Column],
        batch: Arc<Batch>,
        group: Range<usize>,
    ) -> Self {
        Self {
            format,
            key_width,
            names: columns[key_width..].iter().map(|column| column.name.clone()).collect(),
            batch,
            first: group.start,
            answers: group.map(|_| Answer::NoRow).collect(),
            surplus_rows: 0,
            allowance: Allowance::unlimited(),
            held: Held::default(),
            allowed: 0,
        }
    }

    /// `held` is what the load's earlier statements have brought.
    pub fn within(self, allowance: Allowance, held: Held) -> Self {
        Self { allowance, held, ..self }
    }

    pub fn held(&self) -> Held {
        self.held
    }

    pub fn finish(self) -> impl Iterator<Item = Loaded> {
        let is_array = self.format == Format::JsonRows;
        self.answers.into_iter().map(move |answer| match answer {
            Answer::NoRow if is_array => Loaded::Found("[]".into()),
            Answer::NoRow => Loaded::Absent,
            Answer::Whole(loaded) => loaded,
            Answer::Value(mut value) => {
                value.extend(is_array.then_some(b']'));
                if value.capacity() > UNASKED_BYTES {
                    value.shrink_to_fit();
                }
                Loaded::Found(value.into())
            }
            Answer::Failed(cause) => Loaded::Failed(cause),
        })
    }

    /// Which answer belongs to the key that these cells spell.
    fn position(&self, key: &[Cell]) -> Option<usize> {
        if key.is_empty() {
            return Some(0);
        }
        let position = self.batch.position(key)?;
        position.checked_sub(self.first).filter(|&position| position < self.answers.len())
    }

    /// Finds the length of a long row's text before it is made, since escapes can make it six times longer.
    fn long_row_len(&self, cells: &[Cell]) -> Option<usize> {
        let raw_len: usize = cells.iter().map(raw_len).sum();
        (raw_len > UNASKED_BYTES).then(|| match self.format {
            Format::Value | Format::Hash => raw_len,
            Format::Json | Format::JsonRows => cells.iter().map(json_len).sum(),
        })
    }

    /// Asks for the memory of a long row, and gives the capacity that the key's value should have for it.
    async fn make_room(&mut self, so_far: &Answer, row_len: usize) -> Result<usize, NoRoom> {
        // The names, the punctuation and the short values, which `row_len` leaves out.
        let framing: usize = self.names.iter().map(|name| name.len() + 48).sum();
        let capacity = match so_far {
            Answer::Value(rows) if rows.len() + row_len + framing <= rows.capacity() => rows.capacity(),
            Answer::Value(rows) => {
                (2 * rows.capacity()).min(MAX_VALUE_LEN).max(rows.len() + row_len + framing)
            }
            _ => row_len + framing,
        };
        self.ask(self.held.bytes + capacity).await?;
        Ok(capacity)
    }

    async fn ask(&mut self, bytes: usize) -> Result<(), NoRoom> {
        self.allowed = bytes;
        self.allowance.hold_values(bytes, self.held.keys).await
    }

    fn add(&self, so_far: Answer, cells: &[Cell], capacity: usize) -> Result<Answer, String> {
        let value = match (self.format, so_far) {
            (_, Answer::Failed(cause)) => return Err(cause),
            (Format::Value, Answer::NoRow) if cells[0] == Cell::Null => {
                return Ok(Answer::Whole(Loaded::Absent));
            }
            (Format::Hash, Answer::NoRow) => return self.hash(cells).map(Answer::Whole),
            (Format::Value, Answer::NoRow) => cells[0].raw()?.into_owned(),
            (Format::Json, Answer::NoRow) => self.append_object(Vec::with_capacity(capacity), cells)?,
            (Format::JsonRows, Answer::NoRow) => {
                let mut rows = Vec::with_capacity(capacity);
                rows.push(b'[');
                self.append_object(rows, cells)?
            }
            (Format::JsonRows, Answer::Value(mut rows)) => {
                rows.reserve_exact(capacity.saturating_sub(rows.len()));
                rows.push(b',');
                self.append_object(rows, cells)?
            }
            _ => return Err(SEVERAL_ROWS.into()),
        };
        if value.len() + usize::from(self.format == Format::JsonRows) > MAX_VALUE_LEN {
            return Err(TOO_LARGE.into());
        }
        Ok(Answer::Value(value))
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
        for (position, (name, cell)) in self.names.iter().zip(cells).enumerate() {
            json.push(if position == 0 { b'{' } else { b',' });
            write_string(name.as_bytes(), &mut json)?;
            json.push(b':');
            cell.write_json(&mut json).map_err(|reason| format!("column `{name}`: {reason}"))?;
        }
        json.push(b'}');
        Ok(json)
    }
}

impl RowSink for Answers {
    async fn take(&mut self, row: &[Cell<'_>]) -> Result<(), Fault> {
        let (key, cells) = row.split_at(self.key_width);
        let Some(position) = self.position(key) else { return Ok(()) };
        let so_far = std::mem::replace(&mut self.answers[position], Answer::NoRow);
        self.held.keys += usize::from(matches!(so_far, Answer::NoRow));
        self.held.bytes -= so_far.memory();
        let is_appended = self.format == Format::JsonRows && matches!(so_far, Answer::Value(_));
        let is_rendered = is_appended || matches!(so_far, Answer::NoRow);
        let added = match self.long_row_len(cells).filter(|_| is_rendered) {
            None => self.add(so_far, cells, 0),
            Some(row_len) if so_far.len() + row_len > MAX_VALUE_LEN => Err(TOO_LARGE.into()),
            Some(row_len) => {
                let capacity = self.make_room(&so_far, row_len).await?;
                self.add(so_far, cells, capacity)
            }
        };
        self.answers[position] = match added {
            Ok(answer) => answer,
            // The rest could be endless, and would be read for nothing.
            Err(cause) if self.surplus_rows >= MAX_SURPLUS_ROWS => return Err(Fault::Abandoned(cause)),
            Err(cause) if self.answers.len() == 1 && cause.ends_with(TOO_LARGE) => {
                return Err(Fault::Abandoned(cause));
            }
            Err(cause) => {
                self.surplus_rows += 1;
                Answer::Failed(cause)
            }
        };
        self.held.bytes += self.answers[position].memory();
        if self.held.bytes > self.allowed + UNASKED_BYTES {
            self.ask(self.held.bytes).await?;
        }
        Ok(())
    }

    fn allowance(&self) -> Allowance {
        self.allowance.clone()
    }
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
