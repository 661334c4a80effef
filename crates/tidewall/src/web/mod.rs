//! The dashboard, metrics and probes.

mod dashboard;
mod guard;
mod listen;
mod metrics;
mod sources;
mod throttle;

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Router, middleware};
use tidewall_server::Server;
use tokio::sync::Mutex;

use self::throttle::RenderThrottle;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

struct WebState {
    server: Arc<Server>,
    has_been_ready: AtomicBool,
    /// Two throttles, so that scrapes, which need no password, cannot delay the dashboard.
    scrapes: RenderThrottle,
    views: RenderThrottle,
    count_cache: Mutex<metrics::CountCache>,
}

/// Listens at the `http` setting, if there is one. Call it within a runtime.
pub fn start(server: &Arc<Server>) -> Result<(), Box<dyn Error>> {
    let Some(wanted) = server.settings().http else { return Ok(()) };
    let listener = listen::bind(wanted)?;
    let address = listener.local_addr()?;
    server.configure(|settings| {
        settings.http = Some(address);
        Ok::<_, String>(())
    })?;

    let state = Arc::new(WebState {
        server: Arc::clone(server),
        has_been_ready: AtomicBool::new(false),
        scrapes: RenderThrottle::default(),
        views: RenderThrottle::default(),
        count_cache: Mutex::new(metrics::CountCache::new(server)),
    });
    tokio::spawn(note_when_ready(Arc::clone(&state)));
    tokio::spawn(listen::accept(listener, routes(state), Arc::clone(server.budget())));
    tracing::info!("the dashboard is at http://{address}/");
    Ok(())
}

fn routes(state: Arc<WebState>) -> Router {
    let asset =
        |kind: &'static str, text: &'static str| get(move || async move { ([("content-type", kind)], text) });
    Router::new()
        .route("/", get(show_dashboard))
        .route("/page.css", asset("text/css; charset=utf-8", include_str!("dashboard/page.css")))
        .route("/page.js", asset("text/javascript; charset=utf-8", include_str!("dashboard/page.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("dashboard/icon.svg")))
        .route_layer(middleware::from_fn_with_state(Arc::clone(&state.server), guard::admit))
        .route("/metrics", get(show_metrics))
        .route("/health", get(async || "ok\n"))
        .route("/ready", get(show_readiness))
        .fallback(async || (StatusCode::NOT_FOUND, "There are /, /metrics, /health and /ready.\n"))
        .layer(middleware::map_response(add_safety_headers))
        .with_state(state)
}

async fn show_dashboard(State(state): State<Arc<WebState>>, uri: Uri) -> Response {
    let view = dashboard::View::from_query(uri.query().unwrap_or_default());
    state
        .views
        .respond(&state.server, "text/html; charset=utf-8", move |server| dashboard::render(server, &view))
        .await
}

async fn show_metrics(State(state): State<Arc<WebState>>, headers: HeaderMap) -> Response {
    let format = metrics::Format::accepted_by(&headers);
    // Held through the throttle's pause, so that counting is throttled too.
    let mut count_cache = state.count_cache.lock().await;
    let counts = count_cache.count(&state.server).await;
    state
        .scrapes
        .respond(&state.server, format.content_type(), move |server| metrics::render(server, counts, format))
        .await
}

async fn show_readiness(State(state): State<Arc<WebState>>) -> Response {
    if state.is_ready() {
        "ready\n".into_response()
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n").into_response()
    }
}

impl WebState {
    /// Once true it stays so. All nodes lose a database at the same moment, and a balancer that then took
    /// them all away would throw out the stale copies just when they are needed.
    fn is_ready(&self) -> bool {
        let is_ready = self.server.shield.is_ready();
        self.has_been_ready.fetch_or(is_ready, Relaxed) || is_ready
    }
}

async fn note_when_ready(state: Arc<WebState>) {
    while !state.is_ready() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn add_safety_headers(mut response: Response) -> Response {
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
