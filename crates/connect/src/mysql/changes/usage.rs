//! Which of a table's columns a source depends on, so that DDL on the others can leave it alone.
//!
//! Rows are mapped by position, with a catalog that may be newer than they are. So a column that is used must also
//! keep its position.

use super::alteration::ColumnChange;
use super::catalog::Catalog;
use super::table::{Column, Table, TableId};
use crate::follow::Watch;

pub(super) struct Usage<'a> {
    table: &'a Table,
    /// Positions, in order. `None` if any column may matter, also one that is yet to be added.
    used: Option<Vec<usize>>,
}

impl<'a> Usage<'a> {
    /// `watches` are the source's on this table.
    pub fn new(id: &TableId, table: &'a Table, watches: &[&Watch], catalog: &Catalog) -> Self {
        let mut names = Vec::new();
        for (child, definition) in catalog.tables() {
            for key in &definition.foreign_keys {
                if child == id {
                    names.extend(&key.columns);
                }
                if key.parent == *id {
                    names.extend(&key.parent_columns);
                }
            }
        }
        for watch in watches {
            let Some(mentioned) = &watch.mentioned else { return Self { table, used: None } };
            names.extend(mentioned.iter().chain(&watch.columns));
        }
        let mut used: Option<Vec<_>> = names.into_iter().map(|name| table.position(name)).collect();
        if let Some(used) = &mut used {
            used.sort_unstable();
            used.dedup();
        }
        Self { table, used }
    }

    pub fn is_touched_by(&self, change: &ColumnChange) -> bool {
        let Some(used) = &self.used else { return true };
        let position = |name| self.table.position(name);
        // A column that the catalog lacks may have stood anywhere.
        let moves_from = |first: Option<usize>| first.is_none_or(|first| used.last() >= Some(&first));
        match change {
            ColumnChange::Redefined(name) => position(name).is_some_and(|position| used.contains(&position)),
            ColumnChange::Dropped(name) => moves_from(position(name)),
            ColumnChange::Followed(name) => moves_from(position(name).map(|position| position + 1)),
        }
    }

    /// Whether the source's values and the mapping of rows to its keys are the same under both.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let own = self.table;
        let theirs = other.table;
        self.used == other.used
            && self.used_columns() == other.used_columns()
            && own.foreign_keys == theirs.foreign_keys
            && own.engine == theirs.engine
            && own.is_versioned == theirs.is_versioned
    }

    fn used_columns(&self) -> Vec<&'a Column> {
        match &self.used {
            Some(used) => used.iter().map(|&position| &self.table.columns[position]).collect(),
            None => self.table.columns.iter().collect(),
        }
    }
}
