//! Maps one table's changed rows to keys or, where that fails, to whole sources.

use std::ops::RangeInclusive;

use tidewall_shield::Pattern;

use super::catalog::Table;
use super::invalidations::Invalidations;
use super::key_format::KeyFormat;
use super::rows::{ColumnType, Field, Operation, Rows};

/// How to build one source's key from a row.
pub(super) struct KeyMapping {
    pub source: usize,
    pub pattern: Pattern,
    /// Each placeholder's column.
    pub parts: Vec<(usize, KeyFormat)>,
}

/// What a change to one table invalidates. The `on_` fields list the sources that are flushed by that kind of
/// change.
pub(super) struct TableMapping {
    /// How many columns a logged row has if the catalog describes it.
    width: RangeInclusive<usize>,
    pub key_mappings: Vec<KeyMapping>,
    pub on_any_change: Vec<usize>,
    pub on_delete: Vec<usize>,
    pub on_delete_or_update: Vec<usize>,
    /// A source and a column.
    pub on_changed_column: Vec<(usize, usize)>,
}

impl TableMapping {
    pub fn new(table: Option<&Table>) -> Self {
        let listed = table.map_or(0, |table| table.columns.len());
        let max = if table.is_some_and(|table| table.has_hidden_columns) { usize::MAX } else { listed };
        Self {
            width: listed..=max,
            key_mappings: Vec::new(),
            on_any_change: Vec::new(),
            on_delete: Vec::new(),
            on_delete_or_update: Vec::new(),
            on_changed_column: Vec::new(),
        }
    }

    /// `columns` are from the rows' table map, if it could be read.
    pub fn invalidate(&self, rows: &Rows, columns: Option<&[ColumnType]>, invalidations: &mut Invalidations) {
        invalidations.flush(self.on_any_change.iter().copied());
        if rows.operation != Operation::Insert {
            invalidations.flush(self.on_delete_or_update.iter().copied());
        }
        if rows.operation == Operation::Delete {
            invalidations.flush(self.on_delete.iter().copied());
        }

        let referenced = if rows.operation == Operation::Update { &self.on_changed_column[..] } else { &[] };
        let mut affected = self
            .key_mappings
            .iter()
            .map(|key_mapping| key_mapping.source)
            .chain(referenced.iter().map(|&(source, _)| source));
        if affected.clone().all(|source| invalidations.flushes(source)) {
            return;
        }
        let read = columns.filter(|columns| self.width.contains(&columns.len())).and_then(|columns| {
            rows.for_each(columns, |row, updated| {
                let changes = |column: usize| updated.is_some_and(|updated| updated[column] != row[column]);
                invalidations.flush(
                    referenced.iter().filter(|(_, column)| changes(*column)).map(|&(source, _)| source),
                );
                for key_mapping in &self.key_mappings {
                    invalidations.count_row(key_mapping.source);
                    key_mapping.invalidate(columns, row, invalidations);
                    if let Some(updated) =
                        updated.filter(|_| key_mapping.parts.iter().any(|(column, _)| changes(*column)))
                    {
                        key_mapping.invalidate(columns, updated, invalidations);
                    }
                }
            })
        });
        if read.is_none() {
            invalidations.flush(&mut affected);
        }
    }
}

impl KeyMapping {
    fn invalidate(&self, columns: &[ColumnType], row: &[Field], invalidations: &mut Invalidations) {
        let has_no_key = self.parts.iter().any(|(column, _)| row[*column] == Field::Null);
        if has_no_key || invalidations.flushes(self.source) {
            return;
        }
        let parts = self.parts.iter().map(|(column, key_format)| match row[*column] {
            Field::Value(bytes) => key_format.key_text(columns[*column], bytes),
            _ => None,
        });
        let Some(parts) = parts.collect::<Option<Vec<_>>>() else {
            return invalidations.flush([self.source]);
        };
        let mut key = Vec::new();
        self.pattern.spell(&parts.iter().map(Vec::as_slice).collect::<Vec<_>>(), &mut key);
        invalidations.add_key(self.source, &key);
    }
}
