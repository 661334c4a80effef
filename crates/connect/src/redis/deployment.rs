//! A standalone server, a Sentinel group or a cluster.

use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, io};

use parking_lot::Mutex;

use super::dial::{self, Stream, Tls};

use super::Address;
use super::url::{Kind, Url};
use super::watcher::Watcher;
use crate::DefinitionError;

/// Where a Redis or Valkey deployment is, and how to log in to it.
///
/// | URL | Deployment |
/// |---|---|
/// | `redis://HOST` | One server |
/// | `redis+cluster://HOST,HOST` | A cluster, from any of its nodes |
/// | `redis+sentinel://HOST,HOST/NAME` | The primary that these sentinels monitor as `NAME` |
///
/// `rediss` in place of `redis` turns TLS on, and `USER:PASSWORD@` or `:PASSWORD@` may come before the hosts.
/// The options are `ca-file`, `cert-file`, `key-file`, `tls-name`, `sentinel-user` and `sentinel-password`.
/// It displays without passwords.
///
/// ```
/// let deployment: tidewall_connect::redis::Deployment = "redis+cluster://app:secret@a,b:7000".parse()?;
/// assert_eq!(deployment.to_string(), "redis+cluster://app@a:6379,b:7000");
/// # Ok::<(), tidewall_connect::DefinitionError>(())
/// ```
#[derive(Clone)]
pub struct Deployment {
    pub(super) url: Arc<Url>,
    pub(super) tls: Option<Tls>,
    /// The cluster's nodes as last seen, so that it is still found when those in the URL are gone.
    pub(super) members: Arc<Mutex<Vec<Address>>>,
    pub(super) watcher: Arc<Watcher>,
}

impl Deployment {
    /// Reads the URL and the files that it names, whose relative paths start from `base_dir`. It connects to
    /// nothing and needs no runtime.
    pub fn new(url: &str, base_dir: &Path) -> Result<Self, DefinitionError> {
        let url = Url::parse(url)?;
        let tls = url.tls.as_ref().map(|options| Tls::new(options, base_dir)).transpose()?;
        Ok(Self { url: Arc::new(url), tls, members: Arc::default(), watcher: Arc::default() })
    }

    #[doc(hidden)]
    pub fn is_cluster(&self) -> bool {
        self.url.kind == Kind::Cluster
    }

    /// Whether sentinels choose the primary, which can then change while the old one still answers.
    #[doc(hidden)]
    pub fn has_sentinels(&self) -> bool {
        matches!(self.url.kind, Kind::Sentinel { .. })
    }

    /// Connects to a server and logs in, within two seconds. The stream speaks RESP2, in database 0.
    #[doc(hidden)]
    pub async fn open(&self, address: &Address) -> io::Result<Stream> {
        dial::open(address, self.tls.as_ref(), &self.url.login).await
    }
}

impl FromStr for Deployment {
    type Err = DefinitionError;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        Self::new(url, Path::new(""))
    }
}

impl PartialEq for Deployment {
    fn eq(&self, other: &Self) -> bool {
        self.url == other.url
    }
}

impl Eq for Deployment {}

impl fmt::Display for Deployment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}

impl fmt::Debug for Deployment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Deployment").field(&self.to_string()).finish()
    }
}
