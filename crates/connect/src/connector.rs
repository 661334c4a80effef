//! The entry point: an origin, and a loader for each of its sources.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use tidewall_shield::{ChangeFeed, Loader};

use crate::follow::{ChangeLog, Subscription};
use crate::password::escape_credentials;
use crate::redact::redact;
use crate::schema::{ListedTable, Table};
use crate::{Definition, DefinitionError, OriginOptions, Warning};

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
    log: Option<Arc<dyn ChangeLog>>,
    options: Arc<OriginOptions>,
    /// Made at first use, since that can take milliseconds.
    #[cfg(feature = "redis")]
    identity: Arc<std::sync::OnceLock<crate::redis::fingerprint::Settings>>,
}

impl Connector {
    /// Validates the options. It connects to nothing and needs no runtime.
    pub fn new(options: OriginOptions) -> Result<Self, DefinitionError> {
        Ok(Self {
            origin: open(&options)?,
            log: open_log(&options)?,
            options: Arc::new(options),
            #[cfg(feature = "redis")]
            identity: Arc::default(),
        })
    }

    /// The origin's part in its sources' fingerprints.
    #[cfg(feature = "redis")]
    pub(crate) fn identity(&self) -> &crate::redis::fingerprint::Settings {
        self.identity.get_or_init(|| crate::redis::fingerprint::identity(&self.options))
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

    /// Makes the loader of one source. It connects to nothing and needs no runtime.
    pub fn loader(&self, definition: Definition) -> Result<Arc<dyn Loader>, DefinitionError> {
        let loader = self.origin.loader(definition.clone())?;
        #[cfg(feature = "redis")]
        let loader = Arc::new(crate::redis::Fingerprinted { loader, origin: self.clone(), definition });
        Ok(loader)
    }

    /// Makes the one feed for all of the origin's sources, each given with its name. There is none unless
    /// the origin follows changes and some source names a table. It connects to nothing and needs no runtime.
    pub fn feed<'a>(
        &self,
        sources: impl IntoIterator<Item = (&'a str, &'a Definition)>,
    ) -> Option<Arc<dyn ChangeFeed>> {
        let subscription = Subscription::new(sources);
        self.log.as_ref().filter(|_| !subscription.sources.is_empty()).map(|log| log.feed(subscription))
    }

    /// Connects, prepares every query of the source, verifies that its changes can be followed if they are
    /// to be, and reports what is risky but would work.
    pub async fn check(&self, definition: &Definition) -> Result<Vec<Warning>, DefinitionError> {
        let mut warnings = self.origin.check(definition).await?;
        let watches = Subscription::new([("", definition)]).watches;
        if let Some(log) = self.log.as_ref().filter(|_| !watches.is_empty()) {
            warnings.extend(log.check(&watches).await?);
        }
        Ok(warnings)
    }
}

/// A log is opened with the options of the origin, but with the URL that it is followed at.
fn open_log(options: &OriginOptions) -> Result<Option<Arc<dyn ChangeLog>>, DefinitionError> {
    let Some(follow) = &options.follow else { return Ok(None) };
    let log_options =
        OriginOptions { url: follow.url.as_ref().unwrap_or(&options.url).clone(), ..options.clone() };
    let kind = |url: &'_ str| url.split(':').next().unwrap_or_default().replace("postgresql", "postgres");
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
        "mysql" => crate::mysql::changes::open(&log_options),
        #[cfg(feature = "postgres")]
        "postgres" => crate::postgres::changes::open(&log_options, follow.publication.clone()),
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

fn open(options: &OriginOptions) -> Result<Arc<dyn Origin>, DefinitionError> {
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
        Some("mysql") => crate::sql::open(crate::mysql::MySql::new(options)?, options),
        #[cfg(feature = "postgres")]
        Some("postgres" | "postgresql") => {
            crate::sql::open(crate::postgres::Postgres::new(options)?, options)
        }
        #[cfg(feature = "sqlite")]
        Some("sqlite") => crate::sql::open(crate::sqlite::Sqlite::new(options)?, options),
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
