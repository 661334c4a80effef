//! Maps changed rows to their keys.

use std::collections::HashMap;

use tidewall_shield::Changes;
use tokio_postgres::types::Oid;

use super::catalog::{Catalog, KeyType};
use super::pgoutput::{Change, Column, Value, Xid};
use super::reporter::{Parts, Reporter};
use crate::follow::{MAX_TRACED_ROWS, Watch};
use crate::sql::Cell;

pub(super) struct RowMapper<'a> {
    watches: &'a [Watch],
    pub reporter: Reporter<'a>,
    /// From the catalog, so up to a second old. The next poll flushes any source for which they were wrong.
    routes: HashMap<Oid, Vec<Route>>,
    /// From the stream's Relation messages, so as they were when the row changed. Only key columns are kept.
    columns: HashMap<Oid, Vec<Column>>,
    xid: Xid,
    /// For each watch, the rows of this transaction so far.
    row_counts: Vec<usize>,
    /// For each watch, whether this transaction has invalidated its source.
    flushed: Vec<bool>,
}

/// A watch that a table's changes concern.
struct Route {
    watch: usize,
    key_types: Vec<Option<KeyType>>,
    /// A partitioned table's changes are those of its partitions, each logged with its own replica identity. So the
    /// stream cannot say whether their old rows hold the key, and the catalog does.
    partitions_log_key: Option<bool>,
}

/// The row's key cannot be determined.
struct UnknownKey;

/// `None` for a row that has no key, as with a NULL.
type Key = Option<Parts>;

impl<'a> RowMapper<'a> {
    pub fn new(watches: &'a [Watch], changes: &'a Changes) -> Self {
        let row_counts = vec![0; watches.len()];
        let flushed = vec![false; watches.len()];
        let reporter = Reporter::new(watches, changes);
        Self {
            watches,
            reporter,
            routes: HashMap::new(),
            columns: HashMap::new(),
            xid: 0,
            row_counts,
            flushed,
        }
    }

    pub fn reroute(&mut self, catalog: &Catalog) {
        self.routes.clear();
        for (index, (watch, tree)) in self.watches.iter().zip(&catalog.trees).enumerate() {
            let Some(root) = tree.root() else { continue };
            let all_log_key = tree.leaves().all(|leaf| leaf.logs_old_key(watch));
            let own = tree.tables.iter().map(|table| (table.oid, table.is_partitioned()));
            for (table, is_partitioned) in own.chain(root.ancestors.iter().map(|&oid| (oid, true))) {
                self.routes.entry(table).or_default().push(Route {
                    watch: index,
                    key_types: watch.key_columns().map(|name| catalog.key_type(root, name)).collect(),
                    partitions_log_key: is_partitioned.then_some(all_log_key),
                });
            }
        }
    }

    pub fn begin(&mut self, xid: Xid) {
        self.xid = xid;
        self.row_counts.fill(0);
        self.flushed.fill(false);
    }

    pub fn describe(&mut self, table: Oid, mut columns: Vec<Column>) {
        let key_columns = || self.watches.iter().flat_map(Watch::key_columns);
        columns.retain(|column| key_columns().any(|name| name == column.name));
        columns.shrink_to_fit();
        self.columns.insert(table, columns);
    }

    pub fn row(&mut self, table: Oid, change: &Change) {
        self.report(table, Some(change));
    }

    pub fn truncate(&mut self, table: Oid) {
        self.report(table, None);
    }

    fn report(&mut self, table: Oid, change: Option<&Change>) {
        for route in self.routes.get(&table).into_iter().flatten() {
            // The transaction has committed, so one flush covers the rows that are still to come.
            if self.flushed[route.watch] {
                continue;
            }
            let watch = &self.watches[route.watch];
            self.row_counts[route.watch] += 1;
            let is_worth_mapping = watch.key.is_some() && self.row_counts[route.watch] <= MAX_TRACED_ROWS;
            let keys = match (change, self.columns.get(&table)) {
                (Some(change), Some(columns)) if is_worth_mapping => route.keys(watch, columns, change),
                _ => Err(UnknownKey),
            };
            match keys {
                Ok(keys) => {
                    for parts in keys.into_iter().flatten() {
                        self.reporter.key(self.xid, route.watch, parts);
                    }
                }
                Err(UnknownKey) => {
                    self.flushed[route.watch] = true;
                    self.reporter.source(self.xid, watch.source);
                }
            }
        }
    }
}

impl Route {
    /// The old key, and the new one if it differs.
    fn keys(&self, watch: &Watch, columns: &[Column], change: &Change) -> Result<[Key; 2], UnknownKey> {
        let find = |(name, key_type): (&str, &'_ Option<KeyType>)| {
            let type_oid = key_type.as_ref()?.oid;
            columns.iter().find(|column| column.name == name && column.type_oid == type_oid)
        };
        let columns: Vec<_> =
            watch.key_columns().zip(&self.key_types).map(find).collect::<Option<_>>().ok_or(UnknownKey)?;
        let logs_old_key =
            self.partitions_log_key.unwrap_or_else(|| columns.iter().all(|column| column.is_in_identity));
        let key_of = |row, old_row| self.key_of(&columns, row, old_row);
        match change {
            Change::Insert { new } => Ok([None, key_of(new, &[])?]),
            _ if !logs_old_key => Err(UnknownKey),
            Change::Delete { old } => Ok([key_of(old, &[])?, None]),
            Change::Update { old: None, new } => Ok([key_of(new, &[])?, None]),
            Change::Update { old: Some(old), new } => {
                let old_key = key_of(old, &[])?;
                let new_key = key_of(new, old)?;
                Ok(if old_key == new_key { [old_key, None] } else { [old_key, new_key] })
            }
        }
    }

    fn key_of(&self, columns: &[&Column], row: &[Value], old_row: &[Value]) -> Result<Key, UnknownKey> {
        let part = |(column, key_type): (&&Column, &KeyType)| {
            let value = match row.get(column.position) {
                Some(Value::Unchanged) => old_row.get(column.position),
                value => value,
            };
            match value {
                Some(Value::Null) => Ok(None),
                Some(Value::Binary(bytes)) => match key_type.kind.cell(bytes) {
                    Cell::Unreadable(_) => Err(UnknownKey),
                    cell => Ok(cell.key_text()),
                },
                Some(Value::Unchanged | Value::Text) | None => Err(UnknownKey),
            }
        };
        columns.iter().zip(self.key_types.iter().flatten()).map(part).collect()
    }
}
