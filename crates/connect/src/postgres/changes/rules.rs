//! Keeps each source's rules in step with the catalog.
//!
//! Deriving them plans the query and prints views, which takes locks. So each poll only reads the versions of what
//! the last derivation asked for, and derives again when one differs.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidewall_analysis::{Function, Name, Need, Relation};
use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_postgres::types::{Oid, Type};

use super::control::{ControlConnection, with_timeout};
use crate::DefinitionError;
use crate::follow::{CatalogReader, Derivation, Subscription, Watch};
use crate::postgres::inspect::{FIND_FUNCTIONS, FIND_RELATION, Inspector, SEARCH_PATH};
use crate::sql::Fault;

/// Each try of a lookup that the database refuses leaves an error in its log.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// For all that one relation or function takes.
const READ_TIMEOUT: Duration = Duration::from_secs(3);

/// A table's DDL is left to [`Catalog`](super::catalog::Catalog), which tells what can change a value from what cannot.
const VERSIONS: &str = "
SELECT CASE WHEN c.relkind = 'v' THEN c.oid END AS view, ARRAY(SELECT oid FROM ({FIND_FUNCTIONS}) AS p WHERE is_function),
       CASE WHEN is_function THEN ARRAY(SELECT concat(oid, ':', xmin) FROM ({FIND_FUNCTIONS}) AS p ORDER BY oid)::text
            ELSE concat_ws('/', c.oid, c.xmin, c.nspname,
                ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum),
                ARRAY(SELECT xmin FROM pg_rewrite WHERE ev_class = c.oid ORDER BY oid),
                ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = c.oid AND indisvalid ORDER BY indexrelid))
       END
FROM unnest($2, $3, $4) WITH ORDINALITY AS wanted(schema, name, is_function, nth)
LEFT JOIN LATERAL ({FIND_RELATION}) AS c ON NOT is_function
ORDER BY nth";

pub(super) struct Rules<'a> {
    subscription: &'a Subscription,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// That of the role that loads, if `changes-url` may name another.
    search_path: Option<Vec<String>>,
    sources: Vec<Arc<SourceRules>>,
}

pub(super) struct SourceRules {
    pub derivation: Derivation,
    /// Each was read before the entry that it stands for.
    versions: Vec<(Need, Version)>,
    /// Grows whenever the rules change so that the source must be flushed.
    revision: u64,
    derived_at: Instant,
}

#[derive(Clone, PartialEq)]
struct Version {
    view: Option<Oid>,
    functions: Vec<Oid>,
    text: String,
}

impl SourceRules {
    /// Whether to derive them again though no version differs.
    fn is_due(&self) -> bool {
        let Derivation { blocker, catalog, .. } = &self.derivation;
        // The query could not be planned or the catalog not be read, so no version will tell when it can.
        let failed_early = blocker.is_some() && catalog.relations.is_empty();
        failed_early || (self.derivation.is_provisional() && self.derived_at.elapsed() >= RETRY_INTERVAL)
    }

    pub fn views(&self) -> impl Iterator<Item = Oid> {
        self.versions.iter().filter_map(|(_, version)| version.view)
    }

    pub fn functions(&self) -> impl Iterator<Item = Oid> {
        self.versions.iter().flat_map(|(_, version)| version.functions.iter().copied())
    }

    /// Differs once the rules, a view or a function has changed.
    pub fn definitions(&self) -> impl Iterator<Item = String> {
        let versions = self.versions.iter().map(|(_, version)| version);
        let texts = versions.filter(|version| version.view.is_some() || !version.functions.is_empty());
        texts.map(|version| version.text.clone()).chain([self.revision.to_string()])
    }
}

/// Those of every source.
pub(super) fn watches(sources: &[Arc<SourceRules>]) -> Vec<Watch> {
    sources.iter().flat_map(|rules| rules.derivation.watches.clone()).collect()
}

impl<'a> Rules<'a> {
    pub fn new(subscription: &'a Subscription) -> Self {
        Self { subscription, state: Mutex::default() }
    }

    /// The rules of each source as they are now.
    pub async fn current(&self, control: &ControlConnection<'_>) -> Result<Vec<Arc<SourceRules>>, Fault> {
        let State { search_path, sources } = &mut *self.state.lock().await;
        let needs: Vec<_> = sources.iter().flat_map(|rules| &rules.versions).map(|(need, _)| need).collect();
        let mut path = match search_path {
            Some(path) => path.clone(),
            None => own_search_path(control).await?,
        };
        let mut versions = read_versions(control, &path, &needs).await?.into_iter();
        let mut outdated = Vec::new();
        for source in 0..self.subscription.sources.len() {
            let is_current = sources.get(source).is_some_and(|rules| {
                let now: Vec<_> = versions.by_ref().take(rules.versions.len()).collect();
                !rules.is_due() && rules.versions.iter().map(|(_, known)| known).eq(&now)
            });
            outdated.extend((!is_current).then_some(source));
        }
        if control.has_own_url() && !outdated.is_empty() {
            match self.subscription.database.texts(SEARCH_PATH).await {
                Ok(loaders) => path.clone_from(search_path.insert(loaders)),
                Err(error) if search_path.is_none() => return Err(error.into()),
                Err(_) => {}
            }
        }
        for source in outdated {
            let mut rules = self.derive(source, control, &path).await?;
            let Some(earlier) = sources.get_mut(source) else {
                sources.push(Arc::new(rules));
                continue;
            };
            rules.revision = earlier.revision + u64::from(!rules.derivation.agrees_with(&earlier.derivation));
            *earlier = Arc::new(rules);
        }
        Ok(sources.clone())
    }

    async fn derive(
        &self,
        source: usize,
        control: &ControlConnection<'_>,
        search_path: &[String],
    ) -> Result<SourceRules, Fault> {
        let inspector = Inspector::new(control.client(), Some(search_path.into()));
        let mut reader = VersionedReader { control, search_path, inspector, versions: Vec::new() };
        let derivation = match self.subscription.derive(source, &mut reader).await {
            Ok(derivation) => derivation,
            Err(fault @ (Fault::Lost(_) | Fault::TimedOut(_))) => return Err(fault),
            // The connection is sound, so other sources need not suffer.
            Err(fault) => {
                let problem = format!("the catalogue cannot be read: {fault}");
                let error = DefinitionError::new("follow-changes", problem, "look for a lock on its tables");
                Derivation::blocked(source, error)
            }
        };
        Ok(SourceRules { derivation, versions: reader.versions, revision: 0, derived_at: Instant::now() })
    }
}

async fn own_search_path(control: &ControlConnection<'_>) -> Result<Vec<String>, Fault> {
    Ok(control.query(SEARCH_PATH, &[]).await?.iter().map(|row| row.get(0)).collect())
}

async fn read_versions(
    control: &ControlConnection<'_>,
    search_path: &[String],
    needs: &[&Need],
) -> Result<Vec<Version>, Fault> {
    let names = || needs.iter().map(|(Need::Relation(name) | Need::Function(name))| name);
    let schemas: Vec<_> = names().map(|name| &name.schema).collect();
    let bare_names: Vec<_> = names().map(|name| &name.name).collect();
    let are_functions: Vec<_> = needs.iter().map(|need| matches!(need, Need::Function(_))).collect();
    let parameters = [
        (&search_path as _, Type::TEXT_ARRAY),
        (&schemas as _, Type::TEXT_ARRAY),
        (&bare_names as _, Type::TEXT_ARRAY),
        (&are_functions as _, Type::BOOL_ARRAY),
    ];
    let sql = VERSIONS.replace("{FIND_RELATION}", FIND_RELATION).replace("{FIND_FUNCTIONS}", FIND_FUNCTIONS);
    let rows = control.query(&sql, &parameters).await?;
    Ok(rows.iter().map(|row| Version { view: row.get(0), functions: row.get(1), text: row.get(2) }).collect())
}

/// Notes the version of each entry that it reads.
struct VersionedReader<'a> {
    control: &'a ControlConnection<'a>,
    search_path: &'a [String],
    inspector: Inspector<'a>,
    versions: Vec<(Need, Version)>,
}

impl VersionedReader<'_> {
    async fn note(&mut self, need: Need) -> Result<(), Fault> {
        let version = read_versions(self.control, self.search_path, &[&need]).await?.pop();
        self.versions.push((need, version.expect("each need has a row")));
        Ok(())
    }
}

#[async_trait]
impl CatalogReader for VersionedReader<'_> {
    async fn relation(&mut self, name: &Name) -> Result<Relation, Fault> {
        self.note(Need::Relation(name.clone())).await?;
        with_timeout(READ_TIMEOUT, self.inspector.relation(name)).await
    }

    async fn function(&mut self, name: &Name) -> Result<Function, Fault> {
        self.note(Need::Function(name.clone())).await?;
        with_timeout(READ_TIMEOUT, self.inspector.function(name)).await
    }
}
