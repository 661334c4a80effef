//! Gives each row to the key that it spells, and renders that key's value.

use std::ops::Range;
use std::sync::Arc;

use tidewall_shield::Loaded;

use super::batch::Batch;
use super::cell::write_string;
use super::{Cell, Column, Fault, RowSink};
use crate::{Format, MAX_VALUE_LEN, TOO_LARGE};

const SEVERAL_ROWS: &str =
    "several rows answer this key; make it select one, or use the format \"json-rows\"";
/// A few surplus rows are cheaper to read than to cancel.
const MAX_SURPLUS_ROWS: usize = 1000;

enum Answer {
    NoRow,
    Whole(Loaded),
    /// For `json-rows`, without the closing bracket.
    Value(Vec<u8>),
    Failed(String),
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
        }
    }

    pub fn finish(self) -> impl Iterator<Item = Loaded> {
        let is_array = self.format == Format::JsonRows;
        self.answers.into_iter().map(move |answer| match answer {
            Answer::NoRow if is_array => Loaded::Found("[]".into()),
            Answer::NoRow => Loaded::Absent,
            Answer::Whole(loaded) => loaded,
            Answer::Value(mut value) => {
                value.extend(is_array.then_some(b']'));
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

    fn add(&self, so_far: Answer, cells: &[Cell]) -> Result<Answer, String> {
        let value = match (self.format, so_far) {
            (_, Answer::Failed(cause)) => return Err(cause),
            (Format::Value, Answer::NoRow) if cells[0] == Cell::Null => {
                return Ok(Answer::Whole(Loaded::Absent));
            }
            (Format::Hash, Answer::NoRow) => return self.hash(cells).map(Answer::Whole),
            (Format::Value, Answer::NoRow) => cells[0].raw()?.into_owned(),
            (Format::Json, Answer::NoRow) => self.append_object(Vec::new(), cells)?,
            (Format::JsonRows, Answer::NoRow) => self.append_object(vec![b'['], cells)?,
            (Format::JsonRows, Answer::Value(mut rows)) => {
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
        self.answers[position] = match self.add(so_far, cells) {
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
        Ok(())
    }
}
