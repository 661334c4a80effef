//! Finds each occurrence's paths to placeholders, and gathers them by table.

use std::collections::BTreeSet;
use std::slice;

use crate::catalog::{Comparison, Table};
use crate::closure::Closure;
use crate::facts::Model;
use crate::graph::{Graph, Path, Step, Steps};
use crate::lookup::{Hop, Lookup};
use crate::rules::{Analysis, Cause, Encoding, Fold, KeyPart, KeysQuery, Route, TableRules, Trace, Untraced};
use crate::statement::{Dialect, Statement};

/// The most disjunctions that are taken apart within each other.
const MOST_SPLITS: usize = 4;
/// The work after which no more disjunctions are taken apart, which only loses precision.
const SPLITTING_STEPS: usize = 500_000;

/// The paths that together cover every case, or why there are none.
type Cover = Result<BTreeSet<Path>, Untraced>;

struct Tracer<'a> {
    model: &'a Model<'a>,
    statement: &'a Statement,
    tables: Vec<TableRules>,
    splitting_steps: usize,
}

pub(crate) fn trace(model: &Model, statement: &Statement) -> Analysis {
    let mut tracer = Tracer { model, statement, tables: Vec::new(), splitting_steps: 0 };
    let live =
        (0..model.occurrences.len()).filter(|&position| model.is_live[model.occurrences[position].rows]);
    live.for_each(|occurrence| tracer.occurrence(occurrence));
    let keys_query = tracer.keys_query();
    Analysis {
        tables: tracer.tables,
        views: model.views.clone(),
        opaque_functions: model.opaque_functions.clone(),
        is_unsteady: model.is_unsteady,
        keys_query,
    }
}

/// The fewest placeholders that a path gives.
fn precision(cover: &Cover) -> usize {
    cover.iter().flatten().map(|path| path.parts.len()).min().unwrap_or(0)
}

impl<'a> Tracer<'a> {
    fn table(&self, occurrence: usize) -> &'a Table {
        self.model.occurrences[occurrence].table
    }

    fn occurrence(&mut self, position: usize) {
        let occurrence = &self.model.occurrences[position];
        let columns = &occurrence.table.columns;
        let mut mentioned: Vec<_> =
            (0..columns.len()).filter(|&column| self.model.is_live[occurrence.var(column)]).collect();
        if mentioned.iter().any(|&column| columns[column].is_virtual) {
            mentioned = (0..columns.len()).collect();
        }
        let can_add_keys = occurrence.can_add_keys;
        let mut closure = Closure::new(&self.model.is_live);
        closure.assume(&occurrence.context);
        let paths = match self.cover(position, &closure, MOST_SPLITS) {
            Ok(paths) => paths,
            Err(untraced) => {
                self.add(position, Trace { mentioned, can_add_keys, route: Route::WholeSource(untraced) });
                return;
            }
        };
        for path in paths {
            let route = self.route(position, &path.steps, &path);
            self.add(position, Trace { mentioned: mentioned.clone(), can_add_keys, route });
            // A lookup runs on later rows. Should one on its way have changed by then, that change must lead on.
            for (taken, step) in path.steps.iter().enumerate() {
                let route = self.route(step.to, &path.steps[taken + 1..], &path);
                let mentioned = step.columns.iter().map(|&(_, column)| column).collect();
                self.add(step.to, Trace { mentioned, can_add_keys, route });
            }
        }
    }

    /// Takes a disjunction apart where each of its cases then gives more placeholders.
    fn cover(&mut self, occurrence: usize, closure: &Closure<'a>, splits: usize) -> Cover {
        let graph = Graph::new(self.model, closure);
        let mut best = match graph.best_path(occurrence, Steps::Indexed) {
            Some(path) => Ok(BTreeSet::from([path])),
            None => Err(self.diagnose(occurrence, &graph)),
        };
        for (position, alternatives) in closure.choices.iter().enumerate() {
            if splits == 0 || precision(&best) == self.statement.placeholders.len() {
                break;
            }
            let mut split: Cover = Ok(BTreeSet::new());
            for alternative in *alternatives {
                if self.splitting_steps > SPLITTING_STEPS {
                    return best;
                }
                let mut case = closure.clone();
                case.choices.drain(..=position);
                self.splitting_steps += case.assume(slice::from_ref(alternative)) + case.size();
                let cover = self.cover(occurrence, &case, splits - 1);
                let is_better = precision(&cover) > precision(&best);
                split = split.and_then(|paths| Ok(paths.into_iter().chain(cover?).collect()));
                if !is_better {
                    break;
                }
            }
            let is_mendable = |cover: &Cover| cover.as_ref().is_err_and(|why| why.cause == Cause::NoIndex);
            if precision(&split) > precision(&best)
                || (best.is_err() && !is_mendable(&best) && is_mendable(&split))
            {
                best = split;
            }
        }
        best
    }

    fn diagnose(&self, occurrence: usize, graph: &Graph) -> Untraced {
        if let Some(path) = graph.best_path(occurrence, Steps::Any) {
            let missing = || path.steps.iter().filter(|step| !step.is_indexed);
            let reasons = missing().map(|step| {
                let columns = self.column_names(step).join("`, `");
                format!("no index on `{}` starts with `{columns}`", self.table(step.to).name.name)
            });
            let remedies = missing().map(|step| self.create_index(step));
            return Untraced {
                cause: Cause::NoIndex,
                reason: reasons.collect::<Vec<_>>().join(", and "),
                remedy: Some(remedies.collect::<Vec<_>>().join("; ")),
            };
        }
        if let Some(reason) = graph.obstacle(occurrence) {
            return Untraced { cause: Cause::Incomparable, reason, remedy: None };
        }
        let name = &self.table(occurrence).name.name;
        let reason = format!("no chain of equalities ties every row of `{name}` that matters to the key");
        Untraced { cause: Cause::Unanchored, reason, remedy: None }
    }

    fn column_names(&self, step: &Step) -> Vec<&'a str> {
        step.columns.iter().map(|&(_, column)| self.table(step.to).columns[column].name.as_str()).collect()
    }

    fn create_index(&self, step: &Step) -> String {
        let dialect = self.statement.dialect;
        let table = &self.table(step.to).name;
        let names = self.column_names(step);
        let columns = names.iter().map(|name| dialect.quote(name)).collect::<Vec<_>>().join(", ");
        let target = format!("ON {} ({columns})", table.quoted(dialect));
        match dialect {
            Dialect::Postgres => format!("CREATE INDEX {target}"),
            Dialect::MySql => {
                let name: String = format!("by_{}", names.join("_")).chars().take(64).collect();
                format!("CREATE INDEX {} {target}", dialect.quote(&name))
            }
        }
    }

    /// The route from `start` over `steps`, which are the last of `path`.
    fn route(&self, start: usize, steps: &[Step], path: &Path) -> Route {
        let Some(first) = steps.first() else { return Route::Direct(path.parts.clone()) };
        let mut hops = Vec::new();
        let mut previous = self.table(start);
        for step in steps {
            let table = self.table(step.to);
            hops.push(Hop {
                table: table.name.clone(),
                previous: step
                    .columns
                    .iter()
                    .map(|&(column, _)| previous.columns[column].name.clone())
                    .collect(),
                columns: step.columns.iter().map(|&(_, column)| table.columns[column].clone()).collect(),
            });
            previous = table;
        }
        Route::Lookup(Lookup {
            dialect: self.statement.dialect,
            link: first.columns.iter().map(|&(column, _)| column).collect(),
            hops,
            parts: path.parts.clone(),
            selected: path.parts.iter().map(|part| previous.columns[part.column].clone()).collect(),
        })
    }

    /// Merges a trace into its table's, and gives that table's position.
    fn add(&mut self, occurrence: usize, mut trace: Trace) -> usize {
        let table = self.table(occurrence);
        let position =
            self.tables.iter().position(|rules| rules.table.name == table.name).unwrap_or_else(|| {
                self.tables.push(TableRules { table: table.clone(), traces: Vec::new() });
                self.tables.len() - 1
            });
        match &trace.route {
            Route::Direct(parts) => trace.mentioned.extend(parts.iter().map(|part| part.column)),
            Route::Lookup(lookup) => trace.mentioned.extend(&lookup.link),
            Route::WholeSource(_) => {}
        }
        let traces = &mut self.tables[position].traces;
        let same = traces.iter().position(|other| other.route == trace.route).unwrap_or_else(|| {
            traces.push(Trace { mentioned: Vec::new(), can_add_keys: false, route: trace.route });
            traces.len() - 1
        });
        let merged = &mut traces[same];
        merged.can_add_keys |= trace.can_add_keys;
        merged.mentioned.extend(trace.mentioned);
        merged.mentioned.sort_unstable();
        merged.mentioned.dedup();
        position
    }

    /// Lists a table that has a row for every key whose result has one.
    fn keys_query(&mut self) -> Option<KeysQuery> {
        let Statement { dialect, placeholders, .. } = self.statement;
        let mut closure = Closure::new(&self.model.is_live);
        closure.assume(slice::from_ref(&self.model.holds));
        let graph = Graph::new(self.model, &closure);
        let candidates = graph.occurrences().map(|occurrence| (occurrence, graph.parts(occurrence)));
        let usable = candidates.filter(|(occurrence, parts)| {
            let is_plain =
                parts.iter().all(|part| part.fold == Fold::Exact && part.encoding == Encoding::Plain);
            let is_whole = !parts.is_empty() && parts.len() == placeholders.len();
            is_plain && is_whole && self.table(*occurrence).policies.is_empty()
        });
        let is_unique = |occurrence, parts: &[KeyPart]| {
            let key = &self.table(occurrence).primary_key;
            !key.is_empty() && key.iter().all(|&column| parts.iter().any(|part| part.column == column))
        };
        let (occurrence, parts) = usable.min_by_key(|(occurrence, parts)| !is_unique(*occurrence, parts))?;

        let table = self.table(occurrence);
        let selected = parts.iter().zip(placeholders).map(|(part, name)| {
            format!("{} AS {}", dialect.quote(&table.columns[part.column].name), dialect.quote(name))
        });
        let selected = selected.collect::<Vec<_>>().join(", ");
        // DISTINCT would keep one spelling of those that a loose collation takes as equal.
        let is_loose = |part: &KeyPart| match &table.columns[part.column].comparison {
            Comparison::Text { fold, .. } => *fold != Some(Fold::Exact),
            other => matches!(other, Comparison::Inexact(_)),
        };
        let distinct =
            if is_unique(occurrence, &parts) || parts.iter().any(is_loose) { "" } else { "DISTINCT " };
        let sql = format!("SELECT {distinct}{selected} FROM {}", table.name.quoted(*dialect));
        // The gate must hear of each new value of these columns.
        let empties_source = |trace: &Trace| {
            matches!(trace.route, Route::WholeSource(_))
                && parts.iter().all(|part| trace.mentioned.contains(&part.column))
        };
        let is_covered =
            |rules: &TableRules| rules.table.name == table.name && rules.traces.iter().any(empties_source);
        let position = self.tables.iter().position(is_covered).unwrap_or_else(|| {
            self.add(
                occurrence,
                Trace { mentioned: Vec::new(), can_add_keys: false, route: Route::Direct(parts) },
            )
        });
        Some(KeysQuery { sql, table: position })
    }
}
