//! Gathers events into transactions, and tells what each invalidates once it has committed.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use tidewall_shield::{Flush, FlushCause};

use super::event::Event;
use super::housekeeping::is_hosts_own;
use super::mapping::TableMapping;
use super::plan::Plan;
use super::prepared::Prepared;
use super::rows::{ColumnType, Rows};
use super::statement::Statement;
use crate::follow::{Invalidations, NewKeys, Operation};
use crate::table_name::TableName;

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
    /// The XA transaction that it commits.
    pub xa_id: Option<String>,
}

impl Transaction {
    /// Returns an outcome if no transaction is open after this event.
    pub fn read(&mut self, event: Event, plan: &Plan, prepared: &mut Prepared) -> Option<Outcome> {
        match event {
            Event::Group { is_transaction, .. } => {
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
                for (source, flush) in invalidations.flushed() {
                    self.outcome.invalidations.flush(source, flush.clone());
                }
                if let Some(id) = self.xa_id.take() {
                    prepared.insert(id, invalidations);
                }
                self.is_open = false;
            }
            Event::Harmless => {}
            Event::Opaque => self.flush_all(plan, FlushCause::Statement),
        }
        (!self.is_open).then(|| mem::take(self).outcome)
    }

    /// For a source whose tables have changed: the keys that the open transaction was mapped to may be wrong.
    pub fn flush_if_open(&mut self, source: usize) {
        if self.is_open {
            self.outcome.invalidations.flush(source, Flush::new(FlushCause::Schema));
        }
    }

    fn read_statement(&mut self, statement: Statement, schema: &str, plan: &Plan, prepared: &mut Prepared) {
        match statement {
            Statement::Begin => self.is_open = true,
            Statement::End => self.is_open = false,
            Statement::XaEnd(id) => self.xa_id = Some(id.into()),
            Statement::XaCommit(id) => {
                match prepared.remove(id) {
                    Some(invalidations) => self.outcome.invalidations.merge(invalidations),
                    None => self.flush_all(plan, FlushCause::Gap),
                }
                self.outcome.xa_id = Some(id.into());
                self.is_open = false;
            }
            Statement::XaRollback(id) => {
                prepared.remove(id);
                self.is_open = false;
            }
            Statement::Ddl(names) => {
                for name in &names {
                    let flush = Flush::new(FlushCause::Schema).of_table(name);
                    self.redefine(sources_of(name, schema, plan).chain(plan.callers_of(&name.name)), &flush);
                }
            }
            Statement::Alteration(name, changes) => {
                let table = plan.table_id(&name, schema);
                for source in sources_of(&name, schema, plan) {
                    if plan.is_touched(source, &table, &changes) {
                        self.flush([source], &Flush::new(FlushCause::Schema).of_table(&name));
                    }
                    self.outcome.redefines_tables = true;
                }
            }
            Statement::LoneWrite(name) if is_hosts_own(&name, schema) => {
                self.flush(
                    sources_of(&name, schema, plan),
                    &Flush::new(FlushCause::Statement).of_table(&name),
                );
            }
            Statement::Truncate(names) => names.iter().for_each(|name| self.truncate(name, schema, plan)),
            Statement::DropSchema(dropped) => {
                self.redefine(plan.sources_of(&dropped, None), &Flush::new(FlushCause::Schema));
            }
            Statement::Harmless => {}
            Statement::LoneWrite(_) | Statement::Opaque => self.flush_all(plan, FlushCause::Statement),
        }
    }

    fn read_rows(&mut self, rows: &Rows, plan: &Plan) {
        match self.tables.get(&rows.table) {
            Some(Some(table)) => {
                table.mapping.invalidate(rows, table.columns.as_deref(), &mut self.outcome.invalidations);
            }
            Some(None) => {}
            None => self.flush(0..plan.sources.len(), &Flush::new(FlushCause::RowImage)),
        }
        if rows.operation != Operation::Insert {
            let exposed = plan.sources_where(|source| source.has_unknown_cascades);
            self.flush(exposed, &Flush::new(FlushCause::Cascade));
        }
    }

    fn truncate(&mut self, name: &TableName, schema: &str, plan: &Plan) {
        for source in sources_of(name, schema, plan) {
            let flush = Flush::new(FlushCause::Truncate).of_table(name);
            let may_add_keys =
                plan.sources[source].watches.iter().any(|watch| watch.new_keys == NewKeys::FromAnyChange);
            self.flush([source], &if may_add_keys { flush } else { flush.adding_no_keys() });
        }
    }

    fn redefine(&mut self, sources: impl Iterator<Item = usize>, flush: &Flush) {
        for source in sources {
            self.flush([source], flush);
            self.outcome.redefines_tables = true;
        }
    }

    /// The log holds only whole transactions, so one that is open here was not understood.
    fn expect_closed(&mut self, plan: &Plan) {
        if mem::take(&mut self.is_open) {
            self.flush_all(plan, FlushCause::Other);
        }
    }

    fn flush_all(&mut self, plan: &Plan, cause: FlushCause) {
        self.flush(0..plan.sources.len(), &Flush::new(cause));
        // Writes are logged inside a transaction, so an event outside one may be DDL.
        self.outcome.redefines_tables |= !self.is_open;
    }

    fn flush(&mut self, sources: impl IntoIterator<Item = usize>, flush: &Flush) {
        for source in sources {
            self.outcome.invalidations.flush(source, flush.clone());
        }
    }
}

/// The sources that a statement concerns if it has this name, and `schema` is its session's database.
fn sources_of<'a>(name: &'a TableName, schema: &'a str, plan: &'a Plan) -> impl Iterator<Item = usize> {
    plan.sources_of(name.schema.as_deref().unwrap_or(schema), Some(&name.name))
}
