//! The entry point: an origin, and a loader for each of its sources.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use tidewall_shield::{ChangeFeed, LoadError, Loader};

use crate::checker::{Checker, FollowChecker};
use crate::password::escape_credentials;
use crate::redact::redact;
use crate::schema::{ListedTable, Table};
use crate::scheme::Kind;
use crate::{Definition, DefinitionError, Inspection, OriginOptions, Warning};

/// One kind of origin.
#[async_trait]
pub(crate) trait Origin: Send + Sync {
    fn loader(&self, definition: Definition) -> Result<Arc<dyn Loader>, DefinitionError>;

    /// It leaves the tables to the follower.
    async fn check(&self, definition: &Definition) -> Result<Inspection, DefinitionError>;

    async fn reach(&self) -> Result<(), LoadError>;

    /// The most statements that [`check`](Self::check) usually sends.
    fn statements_in_a_check(&self) -> u32 {
        1
    }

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
pub(crate) trait Follower: Send + Sync {
    fn feed(&self, sources: &[(&str, &Definition)]) -> Arc<dyn ChangeFeed>;

    fn checker(&self) -> Box<dyn FollowChecker + '_>;
}

/// The passwords that an origin's new connections log in with.
pub(crate) trait Passwords: Send + Sync {
    fn replace(&self, options: &OriginOptions);
}

/// What a [`Connector`] is made of.
pub(crate) struct Parts {
    pub origin: Arc<dyn Origin>,
    pub follower: Option<Arc<dyn Follower>>,
    pub passwords: Option<Arc<dyn Passwords>>,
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
    passwords: Option<Arc<dyn Passwords>>,
    options: Arc<OriginOptions>,
    /// Made at first use, since that can take milliseconds.
    #[cfg(feature = "redis")]
    settings: Arc<std::sync::OnceLock<crate::redis::fingerprint::Settings>>,
}

impl Connector {
    /// Validates the options. It connects to nothing and needs no runtime.
    pub fn new(options: OriginOptions) -> Result<Self, DefinitionError> {
        let Parts { origin, follower, passwords } = open(&options)?;
        Ok(Self {
            origin,
            follower,
            passwords,
            options: Arc::new(options),
            #[cfg(feature = "redis")]
            settings: Arc::default(),
        })
    }

    /// From now on, its loaders and feeds log in with the passwords of `options`. Open connections stay.
    #[doc(hidden)]
    pub fn replace_passwords(&self, options: &OriginOptions) {
        if let Some(passwords) = &self.passwords {
            passwords.replace(options);
        }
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

    /// Connects, logs in to a database, and leaves without a query or a request.
    #[doc(hidden)]
    pub async fn reach(&self) -> Result<(), LoadError> {
        let timeout = self.options.check_timeout();
        let reached = tokio::time::timeout(timeout, self.origin.reach()).await;
        reached.unwrap_or_else(|_| {
            Err(LoadError::new(format!("cannot connect: no answer came within {timeout:?}")))
        })
    }

    #[doc(hidden)]
    pub async fn tables(&self) -> Result<Vec<ListedTable>, DefinitionError> {
        self.origin.tables().await
    }

    #[doc(hidden)]
    pub async fn describe(&self, table: &str) -> Result<Table, DefinitionError> {
        self.origin.describe(table).await
    }

    /// For checking many sources, with at most `max_rate` statements a second.
    #[doc(hidden)]
    pub fn checker(&self, max_rate: Option<f64>) -> Checker<'_> {
        Checker::new(&*self.origin, self.follower.as_ref().map(|follower| follower.checker()), max_rate)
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
        self.checker(None).inspect(definition).await
    }
}

fn open(options: &OriginOptions) -> Result<Parts, DefinitionError> {
    if options.max_connections == 0 {
        return Err(DefinitionError::new("max-concurrency", "it is 0", "allow at least 1"));
    }
    if options.timeout.is_zero() {
        return Err(DefinitionError::new("timeout", "it is 0", "give a time such as \"2s\""));
    }
    match Kind::of(&options.url) {
        #[cfg(feature = "http")]
        Some(Kind::Http) => without_login(crate::http::open(options)?, options),
        #[cfg(feature = "mysql")]
        Some(Kind::MySql) => crate::remote::open::<crate::mysql::MySql>(options),
        #[cfg(feature = "postgres")]
        Some(Kind::Postgres) => crate::remote::open::<crate::postgres::Postgres>(options),
        #[cfg(feature = "sqlite")]
        Some(Kind::Sqlite) => {
            let origin = crate::sql::open(crate::sqlite::Sqlite::new(options)?, options, Arc::default())?;
            without_login(origin, options)
        }
        _ => Err(DefinitionError::new(
            "url",
            "it names no kind of origin that this build knows",
            "start it with mysql:// (also for MariaDB), postgres://, sqlite:, http:// or https://",
        )),
    }
}

fn without_login(origin: Arc<dyn Origin>, options: &OriginOptions) -> Result<Parts, DefinitionError> {
    if let Some(password) = &options.password {
        let remedy = "remove it; an HTTP origin takes an Authorization in `headers`";
        return Err(DefinitionError::new(password.setting(), "only MySQL and PostgreSQL take it", remedy));
    }
    if options.follow.is_some() {
        let problem = "only MySQL and PostgreSQL have a change log";
        return Err(DefinitionError::new("follow-changes", problem, "remove it"));
    }
    Ok(Parts { origin, follower: None, passwords: None })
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
