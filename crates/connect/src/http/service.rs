//! Requests to one HTTP service.

use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::{ACCEPT_ENCODING, HeaderMap, HeaderName, HeaderValue};
use reqwest::{StatusCode, Url};
use tidewall_shield::{Allowance, LoadError, Loaded};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::client::Connections;
use super::{body, host, retry_after};
use crate::cause::root_cause;
use crate::identity::Identity;
use crate::{DefinitionError, OriginOptions};

/// Servers commonly stop at 8 KiB, and some answer a longer line by hanging up.
const MAX_PATH_LEN: usize = 8000;
/// A name's addresses change, and nodes that started at different times should come to agree on them.
const IDENTITY_MAX_AGE: Duration = Duration::from_secs(30);
/// These ask for an encoded, partial or omitted body. They come with headers copied from a browser.
const UNSENT_HEADERS: [&str; 7] =
    ["accept-encoding", "te", "a-im", "range", "if-range", "if-none-match", "if-modified-since"];

pub(super) struct Service {
    pub base: Url,
    pub options: OriginOptions,
    pub identity: Identity,
    identified_at: Mutex<Instant>,
    connections: Connections,
    slots: Semaphore,
}

impl Service {
    pub fn new(options: &OriginOptions) -> Result<Self, DefinitionError> {
        let remedy = "write http://HOST:PORT, with special characters of a password percent-encoded";
        let base = Url::parse(&options.url).map_err(|error| DefinitionError::new("url", error, remedy))?;
        Ok(Self {
            connections: Connections::new(&base, headers(&options.headers)?, options),
            base,
            options: options.clone(),
            identity: Identity::default(),
            identified_at: Mutex::new(Instant::now()),
            slots: Semaphore::new(options.max_connections),
        })
    }

    pub async fn identify(&self, timeout: Duration) {
        *self.identified_at.lock() = Instant::now();
        let description = tokio::time::timeout(timeout, host::describe(&self.base)).await;
        if let Ok(Some(description)) = description {
            self.identity.set(Some(&description));
        }
    }

    /// A request cannot be cancelled, so this waits past `timeout` for the origin to finish.
    pub async fn get(
        &self,
        path: &str,
        timeout: Duration,
        allowance: &Allowance,
    ) -> Result<Loaded, LoadError> {
        if path.len() > MAX_PATH_LEN {
            return Ok(Loaded::Failed(format!("the key makes a path longer than {MAX_PATH_LEN} bytes")));
        }
        let exchange = async {
            let _slot = self.slots.acquire().await.expect("it is never closed");
            let response = self.connections.get(self.url(path), timeout).await.map_err(failed)?;
            if self.should_identify() {
                self.identify(timeout).await;
            }
            let status = response.status();
            if status.is_success() {
                return body::read_value(response, allowance).await;
            }
            let pause = retry_after::read(response.headers());
            body::discard(response).await;
            match status {
                StatusCode::NOT_FOUND | StatusCode::GONE => Ok(Loaded::Absent),
                _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                    let cause = format!("HTTP {status}");
                    Err(match pause {
                        Some(pause) => LoadError::retry_after(cause, pause),
                        None => LoadError::new(cause),
                    })
                }
                _ => Ok(Loaded::Failed(format!("HTTP {status}"))),
            }
        };
        let silent = |_| LoadError::new(format!("no reply within {:?}", timeout * 5));
        tokio::time::timeout(timeout * 5, exchange).await.map_err(silent)?
    }

    /// The user's headers that are left out of requests.
    pub fn unsent_headers(&self) -> impl Iterator<Item = &str> {
        let names = self.options.headers.iter().map(|(name, _)| name.as_str());
        names.filter(|name| UNSENT_HEADERS.iter().any(|unsent| name.eq_ignore_ascii_case(unsent)))
    }

    /// Any status will do: it proves the address and the certificate.
    pub async fn reach(&self) -> reqwest::Result<()> {
        self.connections.head(self.base.clone(), self.options.check_timeout()).await.map(drop)
    }

    fn should_identify(&self) -> bool {
        self.identity.is_wanted()
            && (self.identity.get().is_none() || self.identified_at.lock().elapsed() >= IDENTITY_MAX_AGE)
    }

    fn url(&self, path: &str) -> Url {
        let (path, query) = path.split_once('?').map_or((path, None), |(path, query)| (path, Some(query)));
        let queries: Vec<_> = self.base.query().into_iter().chain(query).collect();
        let mut url = self.base.clone();
        url.set_path(&format!("{}{path}", self.base.path().trim_end_matches('/')));
        url.set_query(Some(&*queries.join("&")).filter(|query| !query.is_empty()));
        url
    }
}

fn headers(pairs: &[(String, String)]) -> Result<HeaderMap, DefinitionError> {
    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        // A whole header line pasted as a name holds its secret, so the name is not quoted.
        let name = HeaderName::try_from(name).map_err(|_| {
            DefinitionError::new("headers", "a name is not valid", "use only letters, digits and hyphens")
        })?;
        let mut value = HeaderValue::try_from(value).map_err(|_| {
            let problem = format!("the value of `{name}` holds a line break or another control character");
            DefinitionError::new("headers", problem, "remove it")
        })?;
        value.set_sensitive(true);
        if !UNSENT_HEADERS.contains(&name.as_str()) {
            headers.append(name, value);
        }
    }
    // Without it, a server may choose any coding.
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    Ok(headers)
}

pub(super) fn failed(error: reqwest::Error) -> LoadError {
    let is_unreachable = error.is_connect();
    let cause = root_cause(&error.without_url());
    if is_unreachable { LoadError::unreachable(cause) } else { LoadError::new(cause) }
}
