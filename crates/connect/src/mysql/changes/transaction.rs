//! Gathers events into transactions, and tells what each invalidates once it has committed.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use super::event::Event;
use super::invalidations::{Invalidations, Prepared};
use super::mapping::TableMapping;
use super::plan::Plan;
use super::rows::{ColumnType, Operation, Rows};
use super::statement::Statement;

/// The transaction or lone statement that is being read.
#[derive(Default)]
pub(super) struct Transaction {
    is_open: bool,
    xa_id: Option<String>,
    /// By the binlog's table id. A table that affects no source is `None`.
    tables: HashMap<u64, Option<MappedTable>>,
    outcome: Outcome,
}

struct MappedTable {
    mapping: Arc<TableMapping>,
    columns: Option<Vec<ColumnType>>,
}

#[derive(Default)]
pub(super) struct Outcome {
    pub invalidations: Invalidations,
    pub redefines_tables: bool,
}

impl Transaction {
    /// Returns an outcome if no transaction is open after this event.
    pub fn read(&mut self, event: Event, plan: &Plan, prepared: &mut Prepared) -> Option<Outcome> {
        match event {
            Event::Group { is_transaction } => {
                self.expect_closed(plan);
                self.is_open = is_transaction;
            }
            Event::FileHeader { .. } | Event::Rotate { .. } | Event::Heartbeat => self.expect_closed(plan),
            Event::Payload => self.is_open = true,
            Event::Query { schema, sql } => {
                self.read_statement(Statement::parse(&sql), &schema, plan, prepared)
            }
            Event::TableMap(map) => {
                let mapping = plan.mapping(map.schema, map.name).cloned();
                self.tables
                    .insert(map.id, mapping.map(|mapping| MappedTable { mapping, columns: map.columns() }));
                self.is_open = true;
            }
            Event::Rows(rows) => self.read_rows(&rows, plan),
            Event::Commit => self.is_open = false,
            Event::XaPrepare => {
                let invalidations = mem::take(&mut self.outcome.invalidations);
                // Flush now as well: a change that could not be mapped may be to a non-transactional table, and so
                // be visible already.
                self.outcome.invalidations.flush(invalidations.flushed());
                if let Some(id) = self.xa_id.take() {
                    prepared.insert(id, invalidations);
                }
                self.is_open = false;
            }
            Event::Harmless => {}
            Event::Opaque => self.flush_all(plan),
        }
        (!self.is_open).then(|| mem::take(self).outcome)
    }

    /// For a source whose tables have changed: the keys that the open transaction was mapped to may be wrong.
    pub fn flush_if_open(&mut self, source: usize) {
        if self.is_open {
            self.outcome.invalidations.flush([source]);
        }
    }

    fn read_statement(&mut self, statement: Statement, schema: &str, plan: &Plan, prepared: &mut Prepared) {
        match statement {
            Statement::Begin => self.is_open = true,
            Statement::End => self.is_open = false,
            Statement::XaEnd(id) => self.xa_id = Some(id.into()),
            Statement::XaCommit(id) => {
                match prepared.remove(id) {
                    Some(invalidations) if self.outcome.invalidations.flushed().next().is_none() => {
                        self.outcome.invalidations = invalidations
                    }
                    _ => self.flush_all(plan),
                }
                self.is_open = false;
            }
            Statement::XaRollback(id) => {
                prepared.remove(id);
                self.is_open = false;
            }
            Statement::Tables(tables) => {
                for table in &tables {
                    self.redefine(
                        plan.sources_of(table.schema.as_deref().unwrap_or(schema), Some(&table.name)),
                    );
                }
            }
            Statement::DropSchema(dropped) => self.redefine(plan.sources_of(&dropped, None)),
            Statement::Harmless => {}
            Statement::Opaque => self.flush_all(plan),
        }
    }

    fn read_rows(&mut self, rows: &Rows, plan: &Plan) {
        let invalidations = &mut self.outcome.invalidations;
        match self.tables.get(&rows.table) {
            Some(Some(table)) => table.mapping.invalidate(rows, table.columns.as_deref(), invalidations),
            Some(None) => {}
            None => invalidations.flush(0..plan.sources.len()),
        }
        if rows.operation != Operation::Insert {
            invalidations.flush(plan.sources_where(|source| source.has_unknown_cascades));
        }
    }

    fn redefine(&mut self, sources: impl Iterator<Item = usize>) {
        for source in sources {
            self.outcome.invalidations.flush([source]);
            self.outcome.redefines_tables = true;
        }
    }

    /// The log holds only whole transactions, so one that is open here was not understood.
    fn expect_closed(&mut self, plan: &Plan) {
        if mem::take(&mut self.is_open) {
            self.flush_all(plan);
        }
    }

    fn flush_all(&mut self, plan: &Plan) {
        self.outcome.invalidations.flush(0..plan.sources.len());
        // Writes are logged inside a transaction, so an event outside one may be DDL.
        self.outcome.redefines_tables |= !self.is_open;
    }
}
