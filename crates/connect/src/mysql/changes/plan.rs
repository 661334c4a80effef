//! How each table's changes affect the sources, according to one read of the server's state.
//!
//! The catalog may be newer than an event, which is then mapped to the wrong keys or to none. That loses nothing:
//! the DDL that made the difference lies further on in the log, and invalidates the same sources. Nor is a change lost
//! on a table that a replaced view newly reads, since the source is invalidated as the new plan takes over.

use std::collections::{BTreeSet, HashMap};
use std::iter;
use std::sync::Arc;

use super::cascade::{self, AnyChange, Cascade};
use super::catalog::{Catalog, Entry, Unavailable};
use super::charset::Charset;
use super::key_format::KeyFormat;
use super::mapping::TableMapping;
use super::server::{Account, BinlogStatus, ServerState};
use super::table::{Column, Table, TableId};
use crate::DefinitionError;
use crate::follow::{Invalidations, Route, Target, Untraced, Watch};

pub(super) struct Plan {
    pub log: BinlogStatus,
    pub catalog: Catalog,
    pub sources: Vec<SourcePlan>,
    pub mappings: HashMap<TableId, Arc<TableMapping>>,
}

#[derive(Clone, Default)]
pub(super) struct SourcePlan {
    /// Why it cannot be followed.
    pub blocker: Option<DefinitionError>,
    /// What it reads, and the tables that cascade to what it reads. DDL on any of them concerns it.
    pub dependencies: BTreeSet<TableId>,
    pub watches: Vec<Watch>,
    /// The tables that cascade to it and may not be inspected, so that any other table might too.
    pub hidden_parents: BTreeSet<TableId>,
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
            cascades: catalog.ids().map(|root| (root, cascade::cascades(root, &catalog))).collect(),
            sources: vec![SourcePlan::default(); count],
            mappings: HashMap::new(),
        };
        for watch in watches {
            if let Err(blocker) = planner.add(watch, watches) {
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
            source.dependencies.iter().any(|table| {
                may_equal(&table.schema, &named.schema)
                    && (name.is_none() || may_equal(&table.name, &named.name))
            })
        })
    }

    pub fn sources_where(&self, matches: impl Fn(&SourcePlan) -> bool) -> impl Iterator<Item = usize> {
        (0..self.sources.len()).filter(move |&source| matches(&self.sources[source]))
    }

    /// Whether the source's tables and views are the same in both plans.
    pub fn agrees_with(&self, other: &Self, source: usize) -> bool {
        let dependencies = &self.sources[source].dependencies;
        *dependencies == other.sources[source].dependencies
            && dependencies.iter().all(|id| self.catalog.get(id) == other.catalog.get(id))
    }
}

struct Planner<'a> {
    log: &'a BinlogStatus,
    catalog: &'a Catalog,
    account: &'a Account,
    charsets: &'a HashMap<String, Charset>,
    /// By root.
    cascades: Vec<(&'a TableId, BTreeSet<Cascade>)>,
    sources: Vec<SourcePlan>,
    mappings: HashMap<TableId, TableMapping>,
}

impl<'a> Planner<'a> {
    fn add(&mut self, watch: &Watch, all: &[Watch]) -> Result<(), DefinitionError> {
        let id = self.account.resolve(&watch.table, self.log.folds_case).ok_or_else(|| {
            let problem = format!("the table `{}` is in no known database", watch.table);
            DefinitionError::new(
                watch.setting,
                problem,
                "name one in url and changes-url, or write DATABASE.TABLE",
            )
        })?;
        self.add_dependency(watch, &id)?;
        let table = self.table(watch, &id)?;
        let watch = fit_to_log(watch, &id, table)?;
        let route = || Route::new(watch.clone(), |name| table.position(name));
        self.mapping(&id, table).routes.push(route());

        let mut found = Vec::new();
        for (root, cascades) in &self.cascades {
            let arriving = cascades.iter().filter(|cascade| cascade.table == id);
            let needed = arriving.filter(|cascade| !self.is_left_to_parent(cascade, &watch, all));
            found.extend(
                needed.filter(|cascade| bears_on(cascade, &route())).map(|cascade| (*root, cascade.clone())),
            );
        }
        for (root, cascade) in found {
            self.add_dependency(&watch, root)?;
            match self.catalog.get(root) {
                Some(Entry::Table(table)) => self.mapping(root, table).cascades.push((cascade, route())),
                Some(Entry::Unavailable(Unavailable::Missing)) => {}
                _ => _ = self.sources[watch.source].hidden_parents.insert(root.clone()),
            }
        }
        let caveat = self.omission(&watch, &id, table);
        self.sources[watch.source].watches.push(Watch { caveat, ..watch });
        Ok(())
    }

    fn add_dependency(&mut self, watch: &Watch, table: &TableId) -> Result<(), DefinitionError> {
        self.sources[watch.source].dependencies.insert(table.clone());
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

    fn table(&self, watch: &Watch, id: &TableId) -> Result<&'a Table, DefinitionError> {
        let account = &self.account.name;
        let reason = match self.catalog.get(id) {
            Some(Entry::Table(table)) => return Ok(table),
            Some(Entry::View(_) | Entry::Unavailable(Unavailable::HiddenView)) => {
                let problem = format!("{id} is a view, which the binlog does not show");
                return Err(DefinitionError::new(
                    watch.setting,
                    problem,
                    "name the tables that hold its rows",
                ));
            }
            Some(Entry::Unavailable(reason)) => reason,
            None => &Unavailable::Missing,
        };
        Err(DefinitionError::new(watch.setting, reason.problem(id, account), reason.remedy(id, account)))
    }

    /// Whether the watch's rows reach keys only through the one parent row that the cascade comes from. That row has
    /// changed too, and its own watch leads to those keys.
    fn is_left_to_parent(&self, cascade: &Cascade, watch: &Watch, all: &[Watch]) -> bool {
        let Target::Link(link) = &watch.target else { return false };
        let key = &cascade.key;
        let is_parent = |name| self.account.resolve(name, self.log.folds_case).as_ref() == Some(&key.parent);
        let linked: Vec<_> = iter::zip(&watch.columns, &link.first_hop.columns).collect();
        is_parent(&link.first_hop.table)
            && iter::zip(&key.columns, &key.parent_columns).all(|pair| linked.contains(&pair))
            && self.catalog.table(&key.parent).is_some_and(|parent| parent.is_unique(&key.parent_columns))
            // The parent's changes may be ignored.
            && all.iter().any(|other| {
                other.source == watch.source && other.setting == watch.setting && is_parent(&other.table)
            })
    }

    /// Whether the server's default row image omits one of the watch's columns. A session may log more.
    fn omission(&self, watch: &Watch, id: &TableId, table: &Table) -> Option<Untraced> {
        let image = self.log.row_image.as_str();
        let has_primary_key = table.columns.iter().any(|column| column.is_primary);
        let is_large =
            |column: &Column| ["blob", "text"].iter().any(|kind| column.declared.type_name.ends_with(kind));
        let omitted = watch.columns.iter().filter_map(|name| table.column(name)).find(|column| {
            has_primary_key
                && !column.is_primary
                && (image == "MINIMAL" || (image == "NOBLOB" && is_large(column)))
        })?;
        let reason = format!("binlog_row_image is {image}, which omits `{}` of {id}", omitted.name);
        Some(Untraced { reason, mend: Some("SET GLOBAL binlog_row_image = 'FULL'".into()) })
    }

    fn mapping(&mut self, id: &TableId, table: &Table) -> &mut TableMapping {
        let format = |column: &Column| {
            KeyFormat::of(column, column.charset().and_then(|name| self.charsets.get(name)))
        };
        let new = || TableMapping::new(table, table.columns.iter().map(format).collect());
        self.mappings.entry(id.clone()).or_insert_with(new)
    }
}

/// The watch, as far as the table's logged rows can serve it.
fn fit_to_log(watch: &Watch, id: &TableId, table: &Table) -> Result<Watch, DefinitionError> {
    let mut fitted = watch.clone();
    for name in &watch.columns {
        let column = table.column(name).ok_or_else(|| {
            let problem = format!("the table {id} has no column `{name}`");
            DefinitionError::new(watch.setting, problem, "name its columns in the key's placeholders")
        })?;
        if !KeyFormat::exists_for(column) {
            fitted = watch.untraced(format!("the binlog does not give `{name}` of {id} exactly"), None);
        }
    }
    // The log may lack a generated column's value. A delete from a versioned table changes no column that is listed.
    let mentioned = watch.mentioned.as_ref().filter(|_| !table.is_versioned);
    fitted.mentioned = mentioned.map(|names| table.with_inputs([&names[..], &watch.columns].concat()));
    Ok(fitted)
}

/// Whether the cascade can change what the route's source reads.
fn bears_on(cascade: &Cascade, route: &Route) -> bool {
    let mut invalidations = Invalidations::default();
    route.trace(&cascade.of(&AnyChange), &mut invalidations);
    !invalidations.is_empty()
}
