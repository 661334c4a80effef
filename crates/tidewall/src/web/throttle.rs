//! Limits the time that rendering pages takes from the cache.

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

const PAUSE_TO_RENDER_TIME: u32 = 9;
/// A page that took longer than a ninth of this has been waiting for a lock, and not working.
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// Rendering a page locks the store briefly. So pages are rendered one at a time, with a pause after each, and take
/// at most a tenth of the time however many are requested.
pub(super) struct RenderThrottle {
    next_render_at: Arc<Mutex<Instant>>,
}

impl Default for RenderThrottle {
    fn default() -> Self {
        Self { next_render_at: Arc::new(Mutex::new(Instant::now())) }
    }
}

impl RenderThrottle {
    pub(super) async fn respond(
        &self,
        server: &Arc<Server>,
        content_type: &'static str,
        render: impl FnOnce(&Arc<Server>) -> String + Send + 'static,
    ) -> Response {
        let mut next_render_at = Arc::clone(&self.next_render_at).lock_owned().await;
        sleep_until(*next_render_at).await;
        let server = Arc::clone(server);
        // A script can hold the store for seconds, and this runtime also talks to origins.
        let made = spawn_blocking(move || {
            let started = Instant::now();
            let text = render(&server);
            *next_render_at = Instant::now() + (started.elapsed() * PAUSE_TO_RENDER_TIME).min(MAX_PAUSE);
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
