//! Gathers what the rows of a transaction invalidate.

use std::collections::HashMap;
use std::mem;

use tidewall_shield::FlushCause;
use tokio_postgres::types::Oid;

use super::catalog::Catalog;
use super::encoding::Encoding;
use super::key_text::key_text;
use super::pgoutput::{Change, Column, Value};
use crate::follow::{Datum, Invalidations, Operation, Route, RowChange, Watch};
use crate::postgres::types::Kind;

#[derive(Default)]
pub(super) struct RowMapper {
    /// From the catalog, so up to a second old. The next poll flushes any source for which they were wrong.
    watches: HashMap<Oid, Vec<TableWatch>>,
    key_kinds: HashMap<Oid, Kind>,
    /// From the stream's Relation messages, so as they were when the row changed.
    columns: HashMap<Oid, Vec<Column>>,
    /// Made from the three above when a table's first row comes.
    mappings: HashMap<Oid, Vec<Mapping>>,
    invalidations: Invalidations,
    encoding: Encoding,
}

/// A watch that a table's changes concern.
struct TableWatch {
    watch: Watch,
    /// A partitioned table's changes are those of its partitions, each logged with its own replica identity. So the
    /// stream cannot say which columns their old rows hold, and the catalog does.
    identity_of_partitions: Option<Vec<String>>,
}

struct Mapping {
    route: Route,
    columns: Vec<MappedColumn>,
}

struct MappedColumn {
    /// `None` if its values have no key text.
    kind: Option<Kind>,
    is_in_identity: bool,
}

struct Row<'a> {
    change: &'a Change<'a>,
    columns: &'a [MappedColumn],
    encoding: &'a Encoding,
}

impl RowMapper {
    pub fn new(encoding: Encoding) -> Self {
        Self { encoding, ..Self::default() }
    }

    pub fn reroute(&mut self, watches: &[Watch], catalog: &Catalog) {
        self.watches.clear();
        self.mappings.clear();
        self.key_kinds.clone_from(&catalog.key_kinds);
        for (watch, tree) in watches.iter().zip(&catalog.trees) {
            let Some(root) = tree.root() else { continue };
            let own = tree.tables.iter().map(|table| (table.oid, table.is_partitioned()));
            for (table, is_partitioned) in own.chain(root.ancestors.iter().map(|&oid| (oid, true))) {
                let identity_of_partitions = is_partitioned.then(|| tree.common_identity());
                let watch = TableWatch { watch: watch.clone(), identity_of_partitions };
                self.watches.entry(table).or_default().push(watch);
            }
        }
    }

    pub fn describe(&mut self, table: Oid, columns: Vec<Column>) {
        self.mappings.remove(&table);
        self.columns.insert(table, columns);
    }

    pub fn row(&mut self, table: Oid, change: &Change) {
        let Some(watches) = self.watches.get(&table) else { return };
        let mappings = self.mappings.entry(table).or_insert_with(|| {
            let columns = self.columns.get(&table).map_or(&[][..], Vec::as_slice);
            watches.iter().map(|watch| watch.map(columns, &self.key_kinds, &self.encoding)).collect()
        });
        for Mapping { route, columns } in mappings {
            route.trace(&Row { change, columns, encoding: &self.encoding }, &mut self.invalidations);
        }
    }

    pub fn truncate(&mut self, table: Oid) {
        for TableWatch { watch, .. } in self.watches.get(&table).into_iter().flatten() {
            self.invalidations.flush(watch.source, watch.flush(FlushCause::Truncate, Operation::Delete));
        }
    }

    /// What the rows since the last commit invalidate.
    pub fn commit(&mut self) -> Invalidations {
        mem::take(&mut self.invalidations)
    }
}

impl TableWatch {
    fn map(&self, columns: &[Column], key_kinds: &HashMap<Oid, Kind>, encoding: &Encoding) -> Mapping {
        let is_named =
            |column: &Column, name: &str| encoding.decode(&column.name).is_some_and(|own| own == name);
        let position = |name: &str| columns.iter().position(|column| is_named(column, name));
        let mapped = columns.iter().map(|column| MappedColumn {
            kind: key_kinds.get(&column.type_oid).cloned(),
            is_in_identity: match &self.identity_of_partitions {
                Some(identity) => identity.iter().any(|name| is_named(column, name)),
                None => column.is_in_identity,
            },
        });
        Mapping { route: Route::new(self.watch.clone(), position), columns: mapped.collect() }
    }
}

impl Row<'_> {
    fn datum(&self, tuple: &[Value], column: usize) -> Datum {
        match (tuple.get(column), &self.columns[column].kind) {
            (Some(Value::Null), _) => Datum::Null,
            (Some(Value::Text(bytes)), Some(kind)) => {
                let text = self.encoding.decode(bytes).and_then(|text| key_text(kind, &text));
                text.map_or(Datum::Unknown, Datum::Value)
            }
            _ => Datum::Unknown,
        }
    }
}

impl RowChange for Row<'_> {
    fn operation(&self) -> Operation {
        match self.change {
            Change::Insert { .. } => Operation::Insert,
            Change::Update { .. } => Operation::Update,
            Change::Delete { .. } => Operation::Delete,
        }
    }

    fn before(&self, column: usize) -> Datum {
        match self.change {
            Change::Update { old: Some(old), .. } | Change::Delete { old }
                if self.columns[column].is_in_identity =>
            {
                self.datum(old, column)
            }
            _ => Datum::Unknown,
        }
    }

    fn after(&self, column: usize) -> Datum {
        match self.change {
            Change::Insert { new } | Change::Update { new, .. } => self.datum(new, column),
            Change::Delete { .. } => Datum::Unknown,
        }
    }

    fn is_unchanged(&self, column: usize) -> bool {
        let Change::Update { old, new } = self.change else { return false };
        match (old, new.get(column)) {
            (_, Some(Value::Unchanged)) => true,
            _ if !self.columns[column].is_in_identity => false,
            (None, _) => true,
            (Some(old), new @ Some(Value::Null | Value::Text(_))) => old.get(column) == new,
            (Some(_), None) => false,
        }
    }
}
