//! The connections to one HTTP service.
//!
//! A service may close a kept-alive connection just as it is reused, and the request is then sent again on a new one.
//! The library does not tell whether a connection was reused. So each reply earns one retry, as it may have left a
//! connection behind, and a service that hangs up on everything is soon asked only once for each load.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use reqwest::{Client, Response, StatusCode, Url, redirect};
use tokio::time::Instant;

use crate::OriginOptions;

/// Below the minute after which many balancers forget a connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(50);

pub(super) struct Connections {
    headers: HeaderMap,
    is_encrypted: bool,
    connect_timeout: Duration,
    max_idle: usize,
    /// Each is built on first use, because that reads the system's certificates.
    pooled: Mutex<Option<Client>>,
    unpooled: Mutex<Option<Client>>,
    retries: AtomicUsize,
}

impl Connections {
    pub fn new(base: &Url, headers: HeaderMap, options: &OriginOptions) -> Self {
        Self {
            headers,
            is_encrypted: base.scheme() == "https",
            connect_timeout: options.timeout,
            max_idle: options.max_connections,
            pooled: Mutex::default(),
            unpooled: Mutex::default(),
            retries: AtomicUsize::new(0),
        }
    }

    pub async fn head(&self, url: Url, timeout: Duration) -> reqwest::Result<Response> {
        self.client(&self.unpooled, 0)?.head(url).timeout(timeout).send().await
    }

    /// It is not retried after `timeout`.
    pub async fn get(&self, url: Url, timeout: Duration) -> reqwest::Result<Response> {
        let started = Instant::now();
        let outcome = self.client(&self.pooled, self.max_idle)?.get(url.clone()).send().await;
        let was_closed = match &outcome {
            // Some services say this before they close an idle connection.
            Ok(response) => response.status() == StatusCode::REQUEST_TIMEOUT,
            Err(error) => !error.is_connect(),
        };
        if was_closed && started.elapsed() < timeout && self.spend_retry() {
            drop(outcome);
            return self.client(&self.unpooled, 0)?.get(url).send().await;
        }
        if outcome.is_ok() && !was_closed {
            self.earn_retry();
        }
        outcome
    }

    /// One for each connection that may be idle or in use.
    fn earn_retry(&self) {
        self.retries.update(Relaxed, Relaxed, |retries| (retries + 1).min(2 * self.max_idle));
    }

    fn spend_retry(&self) -> bool {
        self.retries.try_update(Relaxed, Relaxed, |retries| retries.checked_sub(1)).is_ok()
    }

    fn client(&self, slot: &Mutex<Option<Client>>, max_idle: usize) -> reqwest::Result<Client> {
        let mut slot = slot.lock();
        if let Some(client) = &*slot {
            return Ok(client.clone());
        }
        crate::tls::provider();
        let builder = Client::builder()
            .user_agent(concat!("tidewall/", env!("CARGO_PKG_VERSION")))
            .default_headers(self.headers.clone())
            .redirect(redirect::Policy::none())
            .no_proxy()
            .connect_timeout(self.connect_timeout)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(max_idle);
        // Plain HTTP must work on a machine that has no certificates.
        let builder = if self.is_encrypted { builder } else { builder.tls_certs_only([]) };
        Ok(slot.insert(builder.build()?).clone())
    }
}
