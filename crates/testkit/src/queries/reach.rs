//! Which keys a write may invalidate. It is worked out from how a query was built, not from its SQL.

use std::collections::BTreeSet;

use super::schema::{Column, Contents, Row, Schema, value};
use crate::Engine;

/// From a value to the `output` of each row of `table` whose `input` has that value.
#[derive(Clone, Copy, Debug)]
pub(super) struct Hop {
    pub table: usize,
    pub input: Column,
    pub output: Column,
}

/// The ways from a value to keys. A way with no hop says that the value is the key. `None` if it may bear on any key.
pub(super) type Ways = Option<Vec<Vec<Hop>>>;

/// The ways from a row to keys, each with the column that it starts at.
pub(super) type Anchor = Option<Vec<(Column, Vec<Hop>)>>;

pub(super) fn anchor(column: Column, ways: Ways) -> Anchor {
    Some(ways?.into_iter().map(|hops| (column, hops)).collect())
}

/// One reading of a table by a query.
#[derive(Clone, Debug)]
pub(super) struct Reading {
    pub table: usize,
    pub anchor: Anchor,
}

/// How a change leads to keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    ByKey,
    ByLookup,
    WholeSource,
}

impl Reading {
    pub fn rule(&self) -> Rule {
        match &self.anchor {
            None => Rule::WholeSource,
            Some(ways) if ways.iter().all(|(_, hops)| hops.is_empty()) => Rule::ByKey,
            Some(_) => Rule::ByLookup,
        }
    }

    /// The ways from a value that a query compares with this column.
    pub fn ways_from(&self, column: Column, schema: &Schema) -> Ways {
        let way = |(start, hops): &(Column, Vec<Hop>)| {
            if *start == column {
                return Some(hops.clone());
            }
            let hop = Hop { table: self.table, input: column, output: *start };
            (schema.tables[self.table].unindexed != Some(column)).then(|| [&[hop], &hops[..]].concat())
        };
        self.anchor.as_ref()?.iter().map(way).collect()
    }
}

/// The tables before and after a write to one of them.
pub(super) struct Change<'a> {
    pub schema: &'a Schema,
    pub written: usize,
    pub before: &'a Contents,
    pub after: &'a Contents,
}

impl Change<'_> {
    /// The values of the key's first part that it may invalidate, or `None` for all.
    pub fn reach(&self, readings: &[Reading]) -> Option<BTreeSet<u32>> {
        let mut keys = BTreeSet::new();
        for reading in readings {
            if self.is_hidden(reading.table) {
                return None;
            }
            for row in self.before[reading.table].symmetric_difference(&self.after[reading.table]) {
                for (column, hops) in reading.anchor.as_ref()? {
                    let start = value(row, *column).into_iter().collect();
                    keys.extend(hops.iter().fold(start, |values, hop| self.follow(&values, hop)));
                }
            }
        }
        Some(keys)
    }

    /// Whether the log may lack some of what happened to a table.
    fn is_hidden(&self, position: usize) -> bool {
        let table = &self.schema.tables[position];
        let is_written = |table| table == self.written;
        let has_lost_id = || {
            let ids =
                |rows: &BTreeSet<Row>| rows.iter().map(|row| value(row, Column::Id)).collect::<BTreeSet<_>>();
            !ids(&self.before[self.written]).is_subset(&ids(&self.after[self.written]))
        };
        let may_cascade = table.parent.is_some_and(is_written) && has_lost_id();
        match self.schema.engine {
            Engine::MariaDb => may_cascade,
            Engine::Postgres => !table.logs_old_rows && (is_written(position) || may_cascade),
        }
    }

    fn follow(&self, values: &BTreeSet<u32>, hop: &Hop) -> BTreeSet<u32> {
        let rows = self.before[hop.table].union(&self.after[hop.table]);
        let matching = rows.filter(|row| value(row, hop.input).is_some_and(|input| values.contains(&input)));
        matching.filter_map(|row| value(row, hop.output)).collect()
    }
}
