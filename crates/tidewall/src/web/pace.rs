//! Keeping pages from taking the cache's time.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use tidewall_server::Server;
use tidewall_store::{Charge, Purpose};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

const RESTS_PER_PAGE: u32 = 9;
/// A page that took longer than a ninth of this has been waiting for a lock, and not working.
const LONGEST_REST: Duration = Duration::from_secs(1);

/// Making a page locks the store for moments. So pages are made one at a time, with a rest after each, and
/// take a tenth of the time at most however many are asked for.
pub(super) struct Pace {
    rested_at: Arc<Mutex<Instant>>,
}

impl Default for Pace {
    fn default() -> Self {
        Self { rested_at: Arc::new(Mutex::new(Instant::now())) }
    }
}

impl Pace {
    pub(super) async fn respond(
        &self,
        server: &Arc<Server>,
        content_type: &'static str,
        render: impl FnOnce(&Arc<Server>) -> String + Send + 'static,
    ) -> Response {
        let mut rested_at = Arc::clone(&self.rested_at).lock_owned().await;
        sleep_until(*rested_at).await;
        let server = Arc::clone(server);
        // A script can hold the store for seconds, and this runtime also talks to origins.
        let made = spawn_blocking(move || {
            let started = Instant::now();
            let text = render(&server);
            *rested_at = Instant::now() + (started.elapsed() * RESTS_PER_PAGE).min(LONGEST_REST);
            Page { _charge: server.budget().charge(Purpose::Clients, text.capacity()), text }
        });
        match made.await {
            Ok(page) => ([(CONTENT_TYPE, content_type)], Bytes::from_owner(page)).into_response(),
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}

/// It counts against `maxmemory` until it has been sent.
struct Page {
    text: String,
    _charge: Charge,
}

impl AsRef<[u8]> for Page {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}
