//! What the databases that have a server share: their URLs, hosts, passwords and TLS.

mod fallback;
mod hosts;
mod password;
mod tls;
mod tls_files;
mod url;

use std::sync::Arc;

pub(crate) use self::fallback::{LoginError, TlsFallback, Transport};
pub(crate) use self::hosts::{Endpoint, Host, Hosts, Stragglers};
pub(crate) use self::password::{CurrentPassword, read_text};
pub(crate) use self::tls::{Tls, TlsClient, TlsSettings, Trust};
pub(crate) use self::tls_files::IdentityFiles;
pub(crate) use self::url::{DatabaseUrl, UrlOptions, decode, refuse, split_port};
use crate::connector::{Parts, Passwords};
use crate::destination::Destination;
use crate::follow::{ChangeLog, Following};
use crate::password::{passwords_in, without_password};
use crate::scheme::Kind;
use crate::sql::Driver;
use crate::{DefinitionError, OriginOptions};

/// Clones share the password and what was learned of the hosts, so that loads and the log go the same way.
pub(crate) trait RemoteDriver: Driver + Clone {
    /// The start of its URLs.
    const SCHEME: &'static str;

    fn new(options: &OriginOptions) -> Result<Self, DefinitionError>;

    fn password(&self) -> &CurrentPassword;

    fn open_log(
        drivers: Drivers<Self>,
        options: &OriginOptions,
        destination: Arc<Destination>,
    ) -> Result<Arc<dyn ChangeLog>, DefinitionError>;
}

#[derive(Clone)]
pub(crate) struct Drivers<D> {
    pub loads: D,
    /// For a `changes-url` that differs from `url`.
    pub log: Option<D>,
}

impl<D> Drivers<D> {
    pub fn for_log(&self) -> &D {
        self.log.as_ref().unwrap_or(&self.loads)
    }
}

impl<D: RemoteDriver> Passwords for Drivers<D> {
    fn replace(&self, options: &OriginOptions) {
        self.loads.password().set(options);
        if let Some(log) = &self.log {
            log.password().set(log_options(options).as_ref().unwrap_or(options));
        }
    }
}

pub(crate) fn open<D: RemoteDriver>(options: &OriginOptions) -> Result<Parts, DefinitionError> {
    let loads = D::new(options)?;
    let log = log_options(options).map(|log_options| open_log_driver(&log_options, options)).transpose()?;
    let drivers = Drivers { loads, log };
    let destination = Arc::<Destination>::default();
    let origin = crate::sql::open(drivers.loads.clone(), options, Arc::clone(&destination))?;
    let mut parts = Parts { origin, follower: None, passwords: Some(Arc::new(drivers.clone())) };
    if options.follow.is_some() {
        let log = D::open_log(drivers, options, destination)?;
        let database = Arc::clone(&parts.origin).database().expect("the origin is a database");
        parts.follower = Some(Arc::new(Following { log, database }));
    }
    Ok(parts)
}

fn open_log_driver<D: RemoteDriver>(
    log: &OriginOptions,
    loads: &OriginOptions,
) -> Result<D, DefinitionError> {
    if Kind::of(&log.url) != Kind::of(&loads.url) {
        let remedy = format!("start it with {}", D::SCHEME);
        return Err(DefinitionError::new("changes-url", "it is not of the same kind as url", remedy));
    }
    D::new(log).map_err(|error| DefinitionError { setting: "changes-url", ..error })
}

/// The origin's options with the URL that its log is followed at, if that is another.
fn log_options(options: &OriginOptions) -> Option<OriginOptions> {
    let url = options.follow.as_ref()?.url.as_ref()?;
    let has_password = !passwords_in(url).is_empty();
    if *url == options.url || !has_password && without_password(url) == without_password(&options.url) {
        return None;
    }
    let user_of = |url: &str| DatabaseUrl::parse(url).ok()?.options.take(&["user"]);
    // One user's password is never sent for another.
    let shares_password = !has_password && user_of(url) == user_of(&options.url);
    let password = options.password.clone().filter(|_| shares_password);
    Some(OriginOptions { url: url.clone(), password, ..options.clone() })
}
