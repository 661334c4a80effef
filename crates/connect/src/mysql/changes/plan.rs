//! How each table's changes affect the sources, according to one read of the server's state.
//!
//! The catalog may be newer than an event, which is then mapped to the wrong keys or to none. That loses nothing:
//! the DDL that made the difference lies further on in the log, and invalidates each source for which it
//! [matters](super::usage). Nor is a change lost on a table that a replaced view newly reads, since the source is
//! invalidated as the new plan takes over.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::alteration::ColumnChange;
use super::cascade::{self, AnyChange, Cascade};
use super::catalog::{Catalog, Entry, Unavailable};
use super::coverage::is_covered;
use super::key_format::KeyFormat;
use super::mapping::TableMapping;
use super::schema::Schema;
use super::server::{Account, BinlogStatus, ServerState};
use super::table::{Column, Table, TableId};
use super::usage::Usage;
use crate::DefinitionError;
use crate::follow::{Derivation, Invalidations, NewKeys, Route, Untraced, Watch};
use crate::table_name::TableName;

/// Engines whose rows are stored elsewhere, so that changes are not logged under the table's name.
const INDIRECT_ENGINES: &[&str] = &["MRG_MyISAM", "FEDERATED", "CONNECT", "SPIDER"];

pub(super) struct Plan {
    pub log: BinlogStatus,
    schema: Schema,
    pub sources: Vec<SourcePlan>,
    pub mappings: HashMap<TableId, Arc<TableMapping>>,
}

pub(super) struct SourcePlan {
    pub derivation: Arc<Derivation>,
    /// Why it cannot be followed.
    pub blocker: Option<DefinitionError>,
    /// The tables and views that it reads, and the tables that cascade to them. DDL on any of them concerns it.
    pub dependencies: BTreeSet<TableId>,
    /// Those of the derivation, as far as the log can serve them.
    pub watches: Vec<Watch>,
    /// The table of each.
    watched: Vec<TableId>,
    /// Whether a table that cascades to it may not be inspected, so that any other table might too.
    pub has_unknown_cascades: bool,
}

impl Plan {
    pub fn new(state: ServerState, account: &Account) -> Self {
        let ServerState { log, schema } = state;
        let catalog = &schema.catalog;
        let mut planner = Planner {
            log: &log,
            schema: &schema,
            catalog,
            account,
            cascades: catalog.ids().map(|root| (root, cascade::cascades(root, catalog))).collect(),
            mappings: HashMap::new(),
        };
        let sources = schema.rules.iter().map(|rules| planner.plan_source(&rules.derivation)).collect();
        let mappings =
            planner.mappings.into_iter().map(|(table, mapping)| (table, Arc::new(mapping))).collect();
        Self { log, schema, sources, mappings }
    }

    /// Whether a plan that was made from this state would differ.
    pub fn is_outdated_by(&self, state: &ServerState) -> bool {
        state.log.identity != self.log.identity
            || state.log.row_image != self.log.row_image
            || !state.schema.agrees_with(&self.schema)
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

    /// The sources that call a stored function of this name, in any schema.
    pub fn callers_of(&self, function: &str) -> impl Iterator<Item = usize> {
        let function = function.to_lowercase();
        self.sources_where(move |source| {
            source.derivation.catalog.functions.keys().any(|called| called.name.to_lowercase() == function)
        })
    }

    pub fn sources_where(&self, matches: impl Fn(&SourcePlan) -> bool) -> impl Iterator<Item = usize> {
        (0..self.sources.len()).filter(move |&source| matches(&self.sources[source]))
    }

    /// Whether the source's rules, its views and what it uses of its tables are the same in both plans.
    pub fn agrees_with(&self, other: &Self, source: usize) -> bool {
        let own = &self.sources[source];
        let theirs = &other.sources[source];
        let is_same = |id: &TableId| match (self.usage(source, id), other.usage(source, id)) {
            (Some(own), Some(theirs)) => own.agrees_with(&theirs),
            _ => self.schema.catalog.get(id) == other.schema.catalog.get(id),
        };
        own.derivation.agrees_with(&theirs.derivation)
            && own.dependencies == theirs.dependencies
            && own.dependencies.iter().all(is_same)
    }

    /// `schema` is the database of the statement's session.
    pub fn table_id(&self, name: &TableName, schema: &str) -> TableId {
        TableId::new(name.schema.as_deref().unwrap_or(schema), &name.name, self.log.folds_case)
    }

    /// Whether these changes to a table's columns may bear on the source.
    pub fn is_touched(&self, source: usize, id: &TableId, changes: &[ColumnChange]) -> bool {
        self.usage(source, id).is_none_or(|usage| changes.iter().any(|change| usage.is_touched_by(change)))
    }

    /// `None` unless it is a table that the source depends on.
    fn usage(&self, source: usize, id: &TableId) -> Option<Usage<'_>> {
        let source = &self.sources[source];
        let catalog = &self.schema.catalog;
        let table =
            catalog.table(id).filter(|_| source.blocker.is_none() && source.dependencies.contains(id))?;
        let watches = source.watches.iter().zip(&source.watched);
        let watches: Vec<_> = watches.filter(|(_, watched)| *watched == id).map(|(watch, _)| watch).collect();
        Some(Usage::new(id, table, &watches, catalog))
    }
}

struct Planner<'a> {
    log: &'a BinlogStatus,
    schema: &'a Schema,
    catalog: &'a Catalog,
    account: &'a Account,
    /// By root.
    cascades: Vec<(&'a TableId, BTreeSet<Cascade>)>,
    mappings: HashMap<TableId, TableMapping>,
}

impl<'a> Planner<'a> {
    fn plan_source(&mut self, derivation: &Arc<Derivation>) -> SourcePlan {
        let mut source = SourcePlan {
            derivation: Arc::clone(derivation),
            blocker: derivation.blocker.clone(),
            dependencies: derivation
                .views
                .iter()
                .filter_map(|view| self.resolve(&view.clone().into()))
                .collect(),
            watches: Vec::new(),
            watched: Vec::new(),
            has_unknown_cascades: false,
        };
        for watch in &derivation.watches {
            if let Err(blocker) = self.add(watch, &mut source) {
                source.blocker.get_or_insert(blocker);
            }
        }
        source
    }

    fn add(&mut self, watch: &Watch, source: &mut SourcePlan) -> Result<(), DefinitionError> {
        let id = self.resolve(&watch.table).ok_or_else(|| {
            let problem = format!("the table `{}` is in no known database", watch.table);
            DefinitionError::new(
                watch.setting,
                problem,
                "name one in url and changes-url, or write DATABASE.TABLE",
            )
        })?;
        self.add_dependency(watch, &id, source)?;
        let table = self.table(watch, &id)?;
        let watch = fit_to_log(watch, &id, table)?;
        let route = || Route::new(watch.clone(), |name| table.position(name));
        self.mapping(&id, table).routes.push(route());
        let mut caveat = self.omission(&watch, &id, table);

        let mut found = Vec::new();
        for (root, cascades) in &self.cascades {
            for cascade in cascades.iter().filter(|cascade| cascade.table == id) {
                if bears_on(cascade, &route())
                    && !is_covered(cascade, &watch, &source.derivation.watches, self.catalog)
                {
                    found.push((*root, cascade.clone()));
                }
            }
        }
        for (root, cascade) in found {
            self.add_dependency(&watch, root, source)?;
            match self.catalog.get(root) {
                Some(Entry::Table(root_table)) => {
                    let mut route = route();
                    if keeps_keys(&cascade, &watch, table, &source.derivation) {
                        route.watch.new_keys = NewKeys::Never;
                    }
                    self.mapping(root, root_table).cascades.push((cascade, route));
                }
                Some(Entry::Unavailable(Unavailable::Missing)) => {}
                _ => {
                    source.has_unknown_cascades = true;
                    caveat = Some(self.hidden_parent(root));
                }
            }
        }
        source.watches.push(Watch { caveat, ..watch });
        source.watched.push(id);
        Ok(())
    }

    fn resolve(&self, name: &TableName) -> Option<TableId> {
        self.account.resolve(name, self.log.folds_case)
    }

    fn add_dependency(
        &self,
        watch: &Watch,
        table: &TableId,
        source: &mut SourcePlan,
    ) -> Result<(), DefinitionError> {
        source.dependencies.insert(table.clone());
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
            Some(Entry::Table(Table { engine, .. })) if INDIRECT_ENGINES.contains(&engine.as_str()) => {
                let problem = format!("{id} is a {engine} table, whose rows change elsewhere");
                let remedy =
                    "name it in `ignore-changes`, and the tables that hold its rows in `invalidated-by`";
                return Err(DefinitionError::new(watch.setting, problem, remedy));
            }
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

    fn hidden_parent(&self, parent: &TableId) -> Untraced {
        Untraced {
            reason: format!(
                "{parent} cascades to it and may not be inspected, so a change in any table may reach it"
            ),
            mend: Some(format!("GRANT SELECT ON {parent} TO {}", self.account.name)),
        }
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
            KeyFormat::of(column, column.charset().and_then(|name| self.schema.charsets.get(name)))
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

/// Whether the source has one key for each row of the table, and the cascade gives no row another.
fn keeps_keys(cascade: &Cascade, watch: &Watch, table: &Table, derivation: &Derivation) -> bool {
    let is_whole_table = watch.setting == "table" && derivation.views.is_empty() && watch.key().is_some();
    is_whole_table && !cascade.changes_any(&watch.columns, table)
}
