//! The entry point: an origin, and a loader for each of its sources.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use tidewall_shield::{ChangeFeed, Loader};

use crate::destination::Destination;
use crate::password::escape_credentials;
use crate::redact::redact;
use crate::schema::{ListedTable, Table};
use crate::{Definition, DefinitionError, Inspection, OriginOptions, Warning};

/// One kind of origin.
#[async_trait]
pub(crate) trait Origin: Send + Sync {
    fn loader(&self, definition: Definition) -> Result<Arc<dyn Loader>, DefinitionError>;

    async fn check(&self, definition: &Definition) -> Result<Vec<Warning>, DefinitionError>;

    async fn tables(&self) -> Result<Vec<ListedTable>, DefinitionError> {
        Err(no_tables())
    }

    async fn describe(&self, _table: &str) -> Result<Table, DefinitionError> {
        Err(no_tables())
    }

    /// The `keys-query` that follows from a source's query.
    async fn derive_keys_query(&self, _definition: &Definition) -> Result<String, DefinitionError> {
        Err(no_tables())
    }

    #[cfg(feature = "sql")]
    fn database(self: Arc<Self>) -> Option<Arc<dyn crate::sql::Database>> {
        None
    }
}

/// The changes of an origin that has a log.
#[async_trait]
pub(crate) trait Follower: Send + Sync {
    fn feed(&self, sources: &[(&str, &Definition)]) -> Arc<dyn ChangeFeed>;

    async fn check(&self, definition: &Definition) -> Result<Inspection, DefinitionError>;
}

fn no_tables() -> DefinitionError {
    DefinitionError::new("url", "an HTTP origin has no tables", "write a source with a `path` for it by hand")
}

/// An origin and its pool of connections, which clones and loaders share.
///
/// It displays as its URL without the password.
#[derive(Clone)]
pub struct Connector {
    origin: Arc<dyn Origin>,
    follower: Option<Arc<dyn Follower>>,
    options: Arc<OriginOptions>,
    /// Made at first use, since that can take milliseconds.
    #[cfg(feature = "redis")]
    settings: Arc<std::sync::OnceLock<crate::redis::fingerprint::Settings>>,
}

impl Connector {
    /// Validates the options. It connects to nothing and needs no runtime.
    pub fn new(options: OriginOptions) -> Result<Self, DefinitionError> {
        let destination = Arc::<Destination>::default();
        let origin = open(&options, Arc::clone(&destination))?;
        Ok(Self {
            follower: open_log(&options, &origin, destination)?,
            origin,
            options: Arc::new(options),
            #[cfg(feature = "redis")]
            settings: Arc::default(),
        })
    }

    /// The origin's part in its sources' fingerprints.
    #[cfg(feature = "redis")]
    pub(crate) fn settings(&self) -> &crate::redis::fingerprint::Settings {
        self.settings.get_or_init(|| crate::redis::fingerprint::settings_of(&self.options))
    }

    /// Whether the user has said which data it leads to.
    #[cfg(feature = "redis")]
    pub(crate) fn is_named(&self) -> bool {
        self.options.identity.is_some()
    }

    /// The same origin, with a pool of its own and no change log.
    #[doc(hidden)]
    pub fn apart(&self, max_connections: usize) -> Result<Self, DefinitionError> {
        Self::new(OriginOptions { max_connections, follow: None, ..(*self.options).clone() })
    }

    #[doc(hidden)]
    pub async fn tables(&self) -> Result<Vec<ListedTable>, DefinitionError> {
        self.origin.tables().await
    }

    #[doc(hidden)]
    pub async fn describe(&self, table: &str) -> Result<Table, DefinitionError> {
        self.origin.describe(table).await
    }

    #[doc(hidden)]
    pub async fn derive_keys_query(&self, definition: &Definition) -> Result<String, DefinitionError> {
        self.origin.derive_keys_query(definition).await
    }

    /// Makes the loader of one source. It connects to nothing and needs no runtime.
    pub fn loader(&self, definition: Definition) -> Result<Arc<dyn Loader>, DefinitionError> {
        definition.invalidated_by.iter().try_for_each(|rule| rule.verify(&definition.key))?;
        let loader = self.origin.loader(definition.clone())?;
        #[cfg(feature = "redis")]
        let loader = Arc::new(crate::redis::Fingerprinted { loader, origin: self.clone(), definition });
        Ok(loader)
    }

    /// Makes the one feed for all of the origin's sources, each given with its name. There is none unless
    /// the origin follows changes and there is a source. It connects to nothing and needs no runtime.
    pub fn feed<'a>(
        &self,
        sources: impl IntoIterator<Item = (&'a str, &'a Definition)>,
    ) -> Option<Arc<dyn ChangeFeed>> {
        let sources: Vec<_> = sources.into_iter().collect();
        self.follower.as_ref().filter(|_| !sources.is_empty()).map(|follower| follower.feed(&sources))
    }

    /// Connects, prepares every query of the source, verifies that its changes can be followed if they are
    /// to be, and reports what is risky but would work.
    pub async fn check(&self, definition: &Definition) -> Result<Vec<Warning>, DefinitionError> {
        Ok(self.inspect(definition).await?.warnings)
    }

    /// As [`check`](Self::check), and also says how the changes of each table are traced to keys.
    pub async fn inspect(&self, definition: &Definition) -> Result<Inspection, DefinitionError> {
        definition.invalidated_by.iter().try_for_each(|rule| rule.verify(&definition.key))?;
        let warnings = self.origin.check(definition).await?;
        let mut inspection = match &self.follower {
            Some(follower) => follower.check(definition).await?,
            None => Inspection::default(),
        };
        inspection.warnings.splice(..0, warnings);
        Ok(inspection)
    }
}

/// A log is opened with the options of the origin, but with the URL that it is followed at.
#[cfg_attr(not(any(feature = "mysql", feature = "postgres")), allow(unused_variables))]
fn open_log(
    options: &OriginOptions,
    origin: &Arc<dyn Origin>,
    destination: Arc<Destination>,
) -> Result<Option<Arc<dyn Follower>>, DefinitionError> {
    let Some(follow) = &options.follow else { return Ok(None) };
    let log_options =
        OriginOptions { url: follow.url.as_ref().unwrap_or(&options.url).clone(), ..options.clone() };
    let kind = |url: &'_ str| url.split(':').next().unwrap_or_default().replace("postgresql", "postgres");
    #[cfg(any(feature = "mysql", feature = "postgres"))]
    let follower = |log| {
        let database = Arc::clone(origin).database().expect("the origin is of the log's kind");
        Arc::new(crate::follow::Following { log, database }) as _
    };
    let log = match kind(&options.url).as_str() {
        origin @ ("mysql" | "postgres") if origin != kind(&log_options.url) => Err(DefinitionError::new(
            "url",
            "it is not of the same kind as url",
            format!("start it with {origin}://"),
        )),
        "mysql" if follow.publication.is_some() => {
            Err(DefinitionError::new("publication", "only PostgreSQL has publications", "remove it"))
        }
        #[cfg(feature = "mysql")]
        "mysql" => crate::mysql::changes::open(options, &log_options, destination).map(follower),
        #[cfg(feature = "postgres")]
        "postgres" => {
            crate::postgres::changes::open(options, &log_options, destination, follow.publication.clone())
                .map(follower)
        }
        _ => Err(DefinitionError::new(
            "follow-changes",
            "only MySQL and PostgreSQL have a change log",
            "remove it",
        )),
    };
    // The origin's own URL has been accepted by now.
    let setting = |setting| if setting == "url" { "changes-url" } else { setting };
    log.map(Some).map_err(|error| DefinitionError { setting: setting(error.setting), ..error })
}

fn open(options: &OriginOptions, destination: Arc<Destination>) -> Result<Arc<dyn Origin>, DefinitionError> {
    if options.max_connections == 0 {
        return Err(DefinitionError::new("max-concurrency", "it is 0", "allow at least 1"));
    }
    if options.timeout.is_zero() {
        return Err(DefinitionError::new("timeout", "it is 0", "give a time such as \"2s\""));
    }
    match options.url.split(':').next() {
        #[cfg(feature = "http")]
        Some("http" | "https") => crate::http::open(options),
        #[cfg(feature = "mysql")]
        Some("mysql") => crate::sql::open(crate::mysql::MySql::new(options)?, options, destination),
        #[cfg(feature = "postgres")]
        Some("postgres" | "postgresql") => {
            crate::sql::open(crate::postgres::Postgres::new(options)?, options, destination)
        }
        #[cfg(feature = "sqlite")]
        Some("sqlite") => crate::sql::open(crate::sqlite::Sqlite::new(options)?, options, destination),
        _ => Err(DefinitionError::new(
            "url",
            "it names no kind of origin that this build knows",
            "start it with mysql:// (also for MariaDB), postgres://, sqlite:, http:// or https://",
        )),
    }
}

impl fmt::Display for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&redact(&escape_credentials(&self.options.url)))
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connector").field(&self.to_string()).finish()
    }
}
