//! Joins what the analysis finds in a source's SQL with what `invalidated-by` and `ignore-changes` say.

use std::sync::Arc;

use tidewall_analysis::{
    Analysis, Cause, Dialect, Fold, KeyPart, Lookup, Name, Refusal, Relation, Route, Table, TableRules, Trace,
};
use tidewall_shield::Grouping;
use tidewall_shield::internal::Turns;

use super::derivation::Derivation;
use super::watch::{Hop, Link, NewKeys, Target, Untraced, Watch};
use crate::sql::{CatalogReader, Database, Fault, SourceSql};
use crate::table_name::TableName;
use crate::{Columns, Definition, DefinitionError, Fetch, Warning};

const NAME_ITS_TABLES: &str =
    "name the tables that it reads in `invalidated-by`, or name it in `ignore-changes` to leave it to `ttl`";

pub(super) async fn derive(
    source: usize,
    definition: &Definition,
    database: &dyn Database,
    turns: Option<Turns>,
    reader: &mut dyn CatalogReader,
) -> Result<Derivation, Fault> {
    let derived = Derivation::of(source);
    let mut deriver = Deriver { definition, database, turns, reader, ignored: Vec::new(), derived };
    match deriver.run().await {
        Ok(()) => Ok(deriver.derived),
        Err(Fault::Definition(blocker)) => {
            Ok(Derivation { catalog: deriver.derived.catalog, ..Derivation::blocked(source, blocker) })
        }
        Err(fault) => Err(fault),
    }
}

struct Deriver<'a> {
    definition: &'a Definition,
    database: &'a dyn Database,
    turns: Option<Turns>,
    reader: &'a mut dyn CatalogReader,
    /// What `ignore-changes` names: a relation as the catalog names it, and anything else as written.
    ignored: Vec<Name>,
    derived: Derivation,
}

impl Deriver<'_> {
    async fn run(&mut self) -> Result<(), Fault> {
        let definition = self.definition;
        if let Fetch::Query { .. } = definition.fetch {
            wait_for_turn(self.turns.as_ref()).await;
        }
        let sql = self.database.source_sql(definition).await?;
        for name in &definition.ignore_changes {
            let name = self.resolve(TableName::parse(name).into()).await?;
            self.ignored.push(name);
        }
        let mut declared = Vec::new();
        for rule in &definition.invalidated_by {
            let table = self.resolve(TableName::parse(&rule.table).into()).await?;
            declared.push(Watch::declared(
                self.derived.source,
                "invalidated-by",
                table.into(),
                rule.key.as_ref(),
            ));
        }
        let own = self.own_table().await?;
        match (own, &definition.fetch) {
            (Some(own), Fetch::Table { condition: None, .. }) => self.add(own),
            (own, _) => match sql.analyse(&mut self.derived.catalog, self.reader).await? {
                Ok(analysis) => self.add_analysed(&sql, &analysis, &mut declared).await?,
                Err(refusal) => {
                    self.derived.is_unsteady = true;
                    self.add_unanalysed(&sql, &refusal, own, &declared).await?;
                }
            },
        }
        self.derived.watches.extend(declared);
        for name in self.ignored.iter().filter(|name| !self.derived.ignored.contains(name)) {
            let message =
                format!("the source is not known to read a table or function `{name}`; correct or remove it");
            self.derived.warnings.push(Warning::new("ignore-changes", message));
        }
        Ok(())
    }

    async fn relation(&mut self, name: &Name) -> Result<&Relation, Fault> {
        let relations = &mut self.derived.catalog.relations;
        if !relations.contains_key(name) {
            relations.insert(name.clone(), self.reader.relation(name).await?);
        }
        Ok(&relations[name])
    }

    /// The catalog's name for a relation, if there is one.
    async fn resolve(&mut self, name: Name) -> Result<Name, Fault> {
        Ok(match self.relation(&name).await? {
            Relation::Table(table) => table.name.clone(),
            Relation::View(view) => view.name.clone(),
            Relation::Unavailable(_) => name,
        })
    }

    /// The rule for a table source's own rows, unless its `table` is a view.
    async fn own_table(&mut self) -> Result<Option<Watch>, Fault> {
        let definition = self.definition;
        let source = self.derived.source;
        let Fetch::Table { table, columns, .. } = &definition.fetch else { return Ok(None) };
        let Relation::Table(table) = self.relation(&TableName::parse(table).into()).await? else {
            return Ok(None);
        };
        let is_served = |name: &str| match columns {
            Columns::All => true,
            Columns::Named(names) => names.iter().any(|own| own.eq_ignore_ascii_case(name)),
        };
        let served = || table.columns.iter().filter(|column| is_served(&column.name));
        let is_known = match columns {
            Columns::All => true,
            Columns::Named(names) => served().count() >= names.len(),
        };
        let is_logged = is_known && !served().any(|column| column.is_virtual);
        Ok(Some(Watch {
            mentioned: is_logged.then(|| served().map(|column| column.name.clone()).collect()),
            new_keys: NewKeys::FromNewRows,
            ..Watch::declared(source, "table", table.name.clone().into(), Some(&definition.key))
        }))
    }

    fn add(&mut self, watch: Watch) {
        if !self.ignores(&watch.table.clone().into()) {
            self.derived.watches.push(watch);
        }
    }

    /// Notes that the source reads it, if so.
    fn ignores(&mut self, name: &Name) -> bool {
        let is_ignored = self.ignored.contains(name);
        if is_ignored && !self.derived.ignored.contains(name) {
            self.derived.ignored.push(name.clone());
        }
        is_ignored
    }

    async fn add_analysed(
        &mut self,
        sql: &SourceSql,
        analysis: &Analysis,
        declared: &mut [Watch],
    ) -> Result<(), Fault> {
        self.derived.views.clone_from(&analysis.views);
        self.derived.is_unsteady = analysis.is_unsteady || !analysis.opaque_functions.is_empty();
        for function in &analysis.opaque_functions {
            if !self.ignores_function(function) && declared.is_empty() {
                let problem =
                    format!("it calls `{function}`, which may read tables that its SQL does not show");
                return Err(DefinitionError::new(sql.setting, problem, NAME_ITS_TABLES).into());
            }
        }
        for (position, TableRules { table, traces }) in analysis.tables.iter().enumerate() {
            if self.ignores(&table.name) {
                continue;
            }
            let name = TableName::from(table.name.clone());
            let is_listed = analysis.keys_query.as_ref().is_some_and(|listing| listing.table == position);
            let is_keyed_by_hand = declared.iter().any(|rule| rule.table == name && rule.key().is_some());
            for trace in traces {
                self.derived.traces.push(trace.clone());
                // Where only a type stands in the way, as a date does, a key that is spelled out takes over.
                let is_replaced = is_keyed_by_hand
                    && matches!(&trace.route, Route::WholeSource(why) if why.cause == Cause::Incomparable);
                if !is_replaced {
                    let new_keys = match trace.can_add_keys {
                        // Each key needs a row of its own here, which bears on it in no other way.
                        _ if is_listed && traces.len() == 1 => NewKeys::FromNewRows,
                        true => NewKeys::FromAnyChange,
                        // The gate must hear of whatever its listing reads.
                        false if is_listed || sql.listing_names.is_some() => NewKeys::FromNewRows,
                        false => NewKeys::Never,
                    };
                    let watch = self.watch(sql, table, trace, new_keys).await;
                    self.derived.watches.push(watch);
                }
            }
            if analysis.opaque_functions.is_empty() {
                self.narrow(sql, table, traces, declared);
            }
        }
        Ok(())
    }

    /// A bare name in `ignore-changes` stands for the function in any schema.
    fn ignores_function(&mut self, function: &Name) -> bool {
        let is_named = |name: &&Name| {
            name.name.eq_ignore_ascii_case(&function.name)
                && name.schema.as_ref().zip(function.schema.as_ref()).is_none_or(|(own, other)| own == other)
        };
        self.ignored.iter().find(is_named).cloned().is_some_and(|name| self.ignores(&name))
    }

    /// Spares the rules of `invalidated-by` the columns that the source is known not to read.
    fn narrow(&mut self, sql: &SourceSql, table: &Table, traces: &[Trace], declared: &mut [Watch]) {
        let name = TableName::from(table.name.clone());
        let is_traced = traces.iter().all(|trace| !matches!(trace.route, Route::WholeSource(_)));
        for rule in declared.iter_mut().filter(|rule| rule.table == name) {
            rule.mentioned = Some(traces.iter().flat_map(|trace| mentioned(sql, table, trace)).collect());
            if is_traced && rule.key().is_none() {
                let message = format!(
                    "the rule for `{name}` empties the source, though its keys follow from the SQL; remove the rule"
                );
                self.derived.warnings.push(Warning::new("invalidated-by", message));
            }
        }
    }

    /// The settings must speak for such SQL. A table that its text names and they do not empties the source.
    async fn add_unanalysed(
        &mut self,
        sql: &SourceSql,
        refusal: &Refusal,
        own: Option<Watch>,
        declared: &[Watch],
    ) -> Result<(), Fault> {
        if declared.is_empty() && self.ignored.is_empty() {
            return Err(refused(sql.setting, refusal).into());
        }
        for name in &sql.tables {
            let resolved = self.resolve(name.clone()).await?;
            let table = TableName::from(resolved.clone());
            let is_watched = |watch: &Watch| watch.table == table;
            if self.ignores(&resolved) || declared.iter().chain(&self.derived.watches).any(is_watched) {
                continue;
            }
            match (&self.derived.catalog.relations[name], own.as_ref().filter(|own| is_watched(own))) {
                (_, Some(own)) => self.derived.watches.push(Watch { mentioned: None, ..own.clone() }),
                (Relation::Table(_), None) => {
                    let watch = Watch::declared(self.derived.source, sql.setting, table, None);
                    self.derived.watches.push(watch.untraced(refusal, None));
                }
                (Relation::View(_), None) if !declared.is_empty() => self.derived.views.push(resolved),
                _ if declared.is_empty() => return Err(refused(sql.setting, refusal).into()),
                _ => {}
            }
        }
        Ok(())
    }

    async fn watch(&mut self, sql: &SourceSql, table: &Table, trace: &Trace, new_keys: NewKeys) -> Watch {
        let source = self.derived.source;
        let name = |&column: &usize| table.columns[column].name.clone();
        let watch = Watch {
            mentioned: Some(mentioned(sql, table, trace)),
            new_keys,
            ..Watch::declared(source, sql.setting, table.name.clone().into(), None)
        };
        if let Route::Lookup(_) = trace.route {
            wait_for_turn(self.turns.as_ref()).await;
        }
        match &trace.route {
            Route::Direct(parts) => Watch {
                columns: parts.iter().map(|part| name(&part.column)).collect(),
                encodings: parts.iter().map(|part| part.encoding).collect(),
                target: self.target(parts),
                ..watch
            },
            Route::Lookup(lookup) => match self.database.finder(lookup).await {
                Ok(finder) => {
                    let first = &lookup.hops[0];
                    let columns = first.columns.iter().map(|column| column.name.clone()).collect();
                    let link = Link {
                        source,
                        table: watch.table.clone(),
                        first_hop: Hop { table: first.table.clone().into(), columns },
                        depth: lookup.hops.len(),
                        finder,
                        found: self.target(&lookup.parts),
                    };
                    let columns = lookup.link.iter().map(name).collect();
                    Watch { columns, target: Target::Link(Arc::new(link)), ..watch }
                }
                Err(cause) => {
                    self.derived.has_refused_lookup = true;
                    let mend = self.grant(lookup, &cause).await;
                    watch.untraced(format!("the database refuses the lookup of its keys: {cause}"), mend)
                }
            },
            Route::WholeSource(why) => {
                let untraced = Untraced { reason: why.reason.clone(), mend: why.remedy.clone() };
                Watch { target: Target::Source(untraced), ..watch }
            }
        }
    }

    fn target(&self, parts: &[KeyPart]) -> Target {
        let key = &self.definition.key;
        if parts.len() == key.placeholders().len() && parts.iter().all(|part| part.fold == Fold::Exact) {
            return Target::Key(key.clone());
        }
        let fold = |part: &KeyPart| match part.fold {
            Fold::Exact => tidewall_shield::Fold::Exact,
            Fold::Padding | Fold::Case | Fold::Collation => tidewall_shield::Fold::Text,
            Fold::Hex => tidewall_shield::Fold::Hex,
        };
        Target::Group(Arc::new(Grouping::new(parts.iter().map(|part| (part.placeholder, fold(part))))))
    }

    /// A user who reads through a view may lack the right to read its tables.
    async fn grant(&mut self, lookup: &Lookup, cause: &str) -> Option<String> {
        let tables = lookup.hops.iter().map(|hop| &hop.table).filter(|table| cause.contains(&table.name));
        let table = tables.max_by_key(|table| table.name.len()).filter(|_| cause.contains("denied"))?;
        let user = match lookup.dialect {
            Dialect::Postgres => "SELECT quote_ident(current_user)",
            Dialect::MySql => {
                "SELECT concat(quote(substring_index(current_user(), '@', 1)), '@', \
                 quote(substring_index(current_user(), '@', -1)))"
            }
        };
        let user = self.database.texts(user).await.ok()?.pop()?;
        Some(format!("GRANT SELECT ON {} TO {user}", table.quoted(lookup.dialect)))
    }
}

async fn wait_for_turn(turns: Option<&Turns>) {
    if let Some(turns) = turns {
        turns.next().await;
    }
}

/// The columns that a trace mentions, and those that the gate's `keys-query` may.
fn mentioned(sql: &SourceSql, table: &Table, trace: &Trace) -> Vec<String> {
    let is_listed = |name: &str| sql.listing_names.iter().flatten().any(|own| own.eq_ignore_ascii_case(name));
    let columns = table.columns.iter().enumerate();
    let columns =
        columns.filter(|(position, column)| trace.mentioned.contains(position) || is_listed(&column.name));
    columns.map(|(_, column)| column.name.clone()).collect()
}

fn refused(setting: &'static str, refusal: &Refusal) -> DefinitionError {
    let mut innermost = refusal;
    while let Refusal::InView(_, inner) = innermost {
        innermost = inner;
    }
    let message = refusal.to_string();
    match (innermost, message.split_once("; ")) {
        // The catalog's text has a remedy of its own.
        (Refusal::Unavailable(..), Some((problem, remedy))) => DefinitionError::new(setting, problem, remedy),
        _ => {
            let remedy = "name the tables that it reads in `invalidated-by`, or in `ignore-changes` to leave them to `ttl`";
            DefinitionError::new(setting, format!("its changes cannot be followed, since {message}"), remedy)
        }
    }
}
