//! How to reach an origin.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use crate::password::{escape_credentials, without_password};
use crate::redact::redact;

/// Where an origin is, and how much of it a [`Connector`](crate::Connector) may use.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct OriginOptions {
    /// `mysql://`, `postgres://`, `sqlite:`, `http://` or `https://`.
    pub url: String,
    /// For MySQL and PostgreSQL. It replaces the one in `url`.
    pub password: Option<Password>,
    /// Sent with every request to an HTTP origin.
    pub headers: Vec<(String, String)>,
    /// The most connections that loads use at once. Listings and cancellations open their own.
    pub max_connections: usize,
    /// Scales the waits that have no timeout of their own: connecting, checking and silence in a listing.
    pub timeout: Duration,
    /// The origin's [`Limits::settle`](tidewall_shield::Limits::settle). While it is zero, `check` and the log warn of
    /// a replica that needs one.
    pub settle: Duration,
    /// The folder that relative paths in `url` start from.
    pub base_dir: PathBuf,
    /// Names the data that `url` leads to. Nodes of a fleet that give the same name share values without asking the
    /// origin which it is.
    pub identity: Option<String>,
    /// Set it to follow a MySQL or PostgreSQL origin's change log.
    pub follow: Option<FollowOptions>,
}

/// A password, which is taken literally.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Password {
    Text(String),
    /// A file of one line, which is read again for each new connection. A relative path starts from `base_dir`.
    File(PathBuf),
}

impl Password {
    /// Its name in the configuration file.
    pub(crate) fn setting(&self) -> &'static str {
        match self {
            Self::Text(_) => "password",
            Self::File(_) => "password-file",
        }
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(_) => f.debug_tuple("Text").finish_non_exhaustive(),
            Self::File(path) => f.debug_tuple("File").field(path).finish(),
        }
    }
}

/// How to follow an origin's changes.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FollowOptions {
    /// Where the change log is, when the origin's own URL is a replica or a pooler.
    pub url: Option<String>,
    /// A PostgreSQL publication that the tables' owner made. With it, no DDL is run.
    pub publication: Option<String>,
}

impl fmt::Debug for FollowOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = self.url.as_deref().map(redact);
        f.debug_struct("FollowOptions").field("url", &url).field("publication", &self.publication).finish()
    }
}

impl OriginOptions {
    /// Sixteen connections, a timeout of two seconds, and paths relative to the working directory.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            password: None,
            headers: Vec::new(),
            max_connections: 16,
            timeout: Duration::from_secs(2),
            settle: Duration::ZERO,
            base_dir: PathBuf::new(),
            identity: None,
            follow: None,
        }
    }

    /// What is left when a database's passwords are taken out, wherever they are given.
    #[doc(hidden)]
    pub fn without_passwords(&self) -> Self {
        let mut options = Self { url: without_password(&self.url), password: None, ..self.clone() };
        if let Some(url) = options.follow.as_mut().and_then(|follow| follow.url.as_mut()) {
            *url = without_password(url);
        }
        options
    }

    /// How long `check` waits for each answer.
    pub(crate) fn check_timeout(&self) -> Duration {
        (self.timeout * 2).max(Duration::from_secs(3))
    }

    /// Removes from the URL's query the options that `take` accepts, given their decoded name and value.
    /// What is left has its credentials escaped.
    pub(crate) fn url_without(&self, mut take: impl FnMut(&str, String) -> bool) -> String {
        let url = escape_credentials(&self.url);
        let Some((base, query)) = url.rsplit_once('?') else { return url };
        let mut kept: Vec<_> = query.split('&').collect();
        kept.retain(|pair| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            !take(name, percent_decode_str(value).decode_utf8_lossy().into_owned())
        });
        if kept.is_empty() { base.to_owned() } else { format!("{base}?{}", kept.join("&")) }
    }
}

impl fmt::Debug for OriginOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header_names: Vec<_> = self.headers.iter().map(|(name, _)| name).collect();
        f.debug_struct("OriginOptions")
            .field("url", &redact(&self.url))
            .field("password", &self.password)
            .field("headers", &header_names)
            .field("max_connections", &self.max_connections)
            .field("timeout", &self.timeout)
            .field("settle", &self.settle)
            .field("base_dir", &self.base_dir)
            .field("identity", &self.identity)
            .field("follow", &self.follow)
            .finish()
    }
}
