//! How each table's changes affect the sources, according to one read of the server's state.
//!
//! The catalog may be newer than an event, which is then mapped to the wrong keys or to none. That loses nothing:
//! the DDL that made the difference lies further on in the log, and invalidates the same sources.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::cascade::{self, Cause};
use super::catalog::{Table, TableId, Tables, Unsupported};
use super::charset::Charset;
use super::key_format::KeyFormat;
use super::mapping::{KeyMapping, TableMapping};
use super::server::{Account, BinlogStatus, ServerState};
use crate::DefinitionError;
use crate::follow::Watch;

pub(super) struct Plan {
    pub log: BinlogStatus,
    pub catalog: Tables,
    pub sources: Vec<SourcePlan>,
    mappings: HashMap<TableId, Arc<TableMapping>>,
}

#[derive(Clone, Default)]
pub(super) struct SourcePlan {
    /// Why it cannot be followed.
    pub blocker: Option<DefinitionError>,
    /// The tables that it watches, and the tables that cascade to them.
    pub tables: BTreeSet<TableId>,
    /// Whether one of them may not be inspected, so that any other table might cascade to it.
    pub has_unknown_cascades: bool,
}

impl Plan {
    pub fn new(
        watches: &[Watch],
        state: ServerState,
        account: &Account,
        charsets: &HashMap<String, Charset>,
    ) -> Self {
        let ServerState { log, catalog } = state;
        let count = watches.iter().map(|watch| watch.source + 1).max().unwrap_or(0);
        let mut planner = Planner {
            log: &log,
            catalog: &catalog,
            account,
            charsets,
            sources: vec![SourcePlan::default(); count],
            mappings: HashMap::new(),
        };
        for watch in watches {
            if let Err(blocker) = planner.add(watch) {
                planner.sources[watch.source].blocker.get_or_insert(blocker);
            }
        }
        let Planner { sources, mappings, .. } = planner;
        let mappings = mappings.into_iter().map(|(table, mapping)| (table, Arc::new(mapping))).collect();
        Self { log, catalog, sources, mappings }
    }

    pub fn mapping(&self, schema: &str, name: &str) -> Option<&Arc<TableMapping>> {
        self.mappings.get(&TableId::new(schema, name, self.log.folds_case))
    }

    /// The sources that DDL on this table concerns or, without a name, on any table of the schema.
    pub fn sources_of(&self, schema: &str, name: Option<&str>) -> impl Iterator<Item = usize> {
        let named = TableId::new(schema, name.unwrap_or_default(), self.log.folds_case);
        // A statement is in the character set of the client that wrote it, so two names that are not ASCII may be
        // equal even if their bytes differ.
        let may_equal = |a: &str, b: &str| a == b || !(a.is_ascii() || b.is_ascii());
        self.sources_where(move |source| {
            source.tables.iter().any(|table| {
                may_equal(&table.schema, &named.schema)
                    && (name.is_none() || may_equal(&table.name, &named.name))
            })
        })
    }

    pub fn sources_where(&self, matches: impl Fn(&SourcePlan) -> bool) -> impl Iterator<Item = usize> {
        (0..self.sources.len()).filter(move |&source| matches(&self.sources[source]))
    }

    /// Whether the source's tables are the same in both plans.
    pub fn agrees_with(&self, other: &Self, source: usize) -> bool {
        let tables = &self.sources[source].tables;
        *tables == other.sources[source].tables
            && tables.iter().all(|table| self.catalog.get(table) == other.catalog.get(table))
    }
}

struct Planner<'a> {
    log: &'a BinlogStatus,
    catalog: &'a Tables,
    account: &'a Account,
    charsets: &'a HashMap<String, Charset>,
    sources: Vec<SourcePlan>,
    mappings: HashMap<TableId, TableMapping>,
}

impl Planner<'_> {
    fn add(&mut self, watch: &Watch) -> Result<(), DefinitionError> {
        let id = self.account.resolve(watch, self.log.folds_case).ok_or_else(|| {
            let problem = format!("the table `{}` is in no known database", watch.table);
            DefinitionError::new(
                watch.setting,
                problem,
                "name one in url and changes-url, or write DATABASE.TABLE",
            )
        })?;
        self.add_dependency(watch, &id)?;
        let catalog = self.catalog;
        let table = catalog[&id].as_ref().map_err(|reason| self.config_error(watch, &id, reason))?;
        let key_mapping = self.key_mapping(watch, &id, table)?;
        let mapping = self.mapping(&id);
        match key_mapping {
            Some(key_mapping) => mapping.key_mappings.push(key_mapping),
            None => mapping.on_any_change.push(watch.source),
        }
        for (parent, cause) in cascade::causes(&id, catalog) {
            self.add_dependency(watch, parent)?;
            self.add_cascade(watch.source, parent, &cause);
        }
        Ok(())
    }

    fn add_dependency(&mut self, watch: &Watch, table: &TableId) -> Result<(), DefinitionError> {
        self.sources[watch.source].tables.insert(table.clone());
        if self.log.includes_schema(&table.schema) {
            return Ok(());
        }
        let problem = format!("binlog_do_db or binlog_ignore_db keeps {table} out of the binlog");
        Err(DefinitionError::new(
            watch.setting,
            problem,
            "remove the filter from the server's options, and restart it",
        ))
    }

    /// `None` if rows cannot be mapped to keys.
    fn key_mapping(
        &self,
        watch: &Watch,
        id: &TableId,
        table: &Table,
    ) -> Result<Option<KeyMapping>, DefinitionError> {
        let mut parts = Vec::new();
        for name in watch.key_columns() {
            let position = table.position(name).ok_or_else(|| {
                let problem = format!("the table {id} has no column `{name}`");
                DefinitionError::new(watch.setting, problem, "name its columns in the key's placeholders")
            })?;
            parts.push(
                KeyFormat::of(&table.columns[position], self.charsets)
                    .map(|key_format| (position, key_format)),
            );
        }
        let key_mapping = watch.key().cloned().zip(parts.into_iter().collect());
        Ok(key_mapping.map(|(pattern, parts)| KeyMapping { source: watch.source, pattern, parts }))
    }

    fn add_cascade(&mut self, source: usize, id: &TableId, cause: &Cause) {
        let Ok(parent) = &self.catalog[id] else {
            self.sources[source].has_unknown_cascades |= self.catalog[id] == Err(Unsupported::Denied);
            return self.mapping(id).on_delete_or_update.push(source);
        };
        let mapping = self.mapping(id);
        match cause {
            Cause::Delete if parent.is_versioned => mapping.on_delete_or_update.push(source),
            Cause::Delete => mapping.on_delete.push(source),
            Cause::Update(columns) => {
                let positions = columns.iter().filter_map(|column| parent.position(column));
                mapping.on_changed_column.extend(positions.map(|position| (source, position)));
            }
        }
    }

    fn mapping(&mut self, id: &TableId) -> &mut TableMapping {
        self.mappings.entry(id.clone()).or_insert_with(|| TableMapping::new(self.catalog[id].as_ref().ok()))
    }

    fn config_error(&self, watch: &Watch, id: &TableId, reason: &Unsupported) -> DefinitionError {
        let account = &self.account.name;
        let name_its_tables =
            "write a `query`, and list the tables that hold its rows in `invalidated-by`".into();
        let (problem, remedy) = match reason {
            Unsupported::Missing => {
                (format!("the table {id} does not exist"), "create it, or correct its name".into())
            }
            Unsupported::Denied => (
                format!("{account} may not inspect the table {id}"),
                format!("run: GRANT SELECT ON {id} TO {account}"),
            ),
            Unsupported::View => (format!("{id} is a view, which the binlog does not show"), name_its_tables),
            Unsupported::Engine(engine) => {
                (format!("{id} is a {engine} table, whose rows change elsewhere"), name_its_tables)
            }
        };
        DefinitionError::new(watch.setting, problem, remedy)
    }
}
