//! Traces one table's logged rows, and the cascades that they set off.

use std::ops::RangeInclusive;

use tidewall_shield::{Flush, FlushCause};

use super::cascade::{Cascade, Trigger};
use super::key_format::KeyFormat;
use super::rows::{ColumnType, Field, Rows};
use super::table::Table;
use crate::follow::{Datum, Invalidations, Operation, Route, RowChange};

/// What a change to one table invalidates.
pub(super) struct TableMapping {
    /// How many columns a logged row has if the catalog describes it.
    width: RangeInclusive<usize>,
    is_versioned: bool,
    /// One for each column in the catalog. `None` if no watch needs it, or its values cannot be formatted.
    formats: Vec<Option<KeyFormat>>,
    pub routes: Vec<Route>,
    /// Each with a route of the table that it changes.
    pub cascades: Vec<(Cascade, Route)>,
}

impl TableMapping {
    pub fn new(table: &Table, formats: Vec<Option<KeyFormat>>) -> Self {
        let listed = table.columns.len();
        Self {
            width: listed..=if table.has_hidden_columns { usize::MAX } else { listed },
            is_versioned: table.is_versioned,
            formats,
            routes: Vec::new(),
            cascades: Vec::new(),
        }
    }

    /// `columns` are from the rows' table map, if it could be read.
    pub fn invalidate(&self, rows: &Rows, columns: Option<&[ColumnType]>, invalidations: &mut Invalidations) {
        let cascades = self.cascades.iter().filter(|(cascade, _)| self.may_trigger(rows.operation, cascade));
        let routes = self.routes.iter().chain(cascades.clone().map(|(_, route)| route));
        if routes.clone().all(|route| invalidations.is_complete(route.watch.source)) {
            return;
        }
        let read = columns.filter(|columns| self.width.contains(&columns.len())).and_then(|columns| {
            rows.for_each(columns, |row, updated| {
                let row = LoggedRow {
                    operation: rows.operation,
                    before: row,
                    after: updated.unwrap_or(row),
                    columns,
                    formats: &self.formats,
                };
                for route in &self.routes {
                    route.trace(&row, invalidations);
                }
                for (cascade, route) in cascades.clone().filter(|(cascade, _)| row.sets_off(cascade)) {
                    route.trace(&cascade.of(&row), invalidations);
                }
            })
        });
        if read.is_none() {
            for Route { watch, .. } in routes {
                invalidations.flush(watch.source, Flush::new(FlushCause::RowImage).of_table(&watch.table));
            }
        }
    }

    fn may_trigger(&self, operation: Operation, cascade: &Cascade) -> bool {
        match (operation, &cascade.trigger) {
            (Operation::Delete, Trigger::Delete) | (Operation::Update, Trigger::Update(_)) => true,
            (Operation::Update, Trigger::Delete) => self.is_versioned,
            _ => false,
        }
    }
}

struct LoggedRow<'a> {
    operation: Operation,
    before: &'a [Field<'a>],
    after: &'a [Field<'a>],
    columns: &'a [ColumnType],
    formats: &'a [Option<KeyFormat>],
}

impl LoggedRow<'_> {
    fn sets_off(&self, cascade: &Cascade) -> bool {
        match &cascade.trigger {
            Trigger::Delete => true,
            Trigger::Update(columns) => !columns.iter().all(|&column| self.is_unchanged(column)),
        }
    }

    fn datum(&self, image: &[Field], column: usize) -> Datum {
        match (image[column], &self.formats[column]) {
            (Field::Null, Some(_)) => Datum::Null,
            (Field::Value(bytes), Some(format)) => {
                format.key_text(self.columns[column], bytes).map_or(Datum::Unknown, Datum::Value)
            }
            _ => Datum::Unknown,
        }
    }
}

impl RowChange for LoggedRow<'_> {
    fn operation(&self) -> Operation {
        self.operation
    }

    fn before(&self, column: usize) -> Datum {
        self.datum(self.before, column)
    }

    fn after(&self, column: usize) -> Datum {
        self.datum(self.after, column)
    }

    /// A column that neither image holds was not written, or replicas would miss the write too.
    fn is_unchanged(&self, column: usize) -> bool {
        self.before[column] == self.after[column]
    }
}
