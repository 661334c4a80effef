//! HTTP connections, bounded in number, time and size.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tidewall_store::{Budget, Charge, Purpose, panics};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

const MAX_CONNECTIONS: usize = 64;
/// Room for the cookies of every other program on localhost.
const MAX_REQUEST_LEN: usize = 32 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection carries one request, so this bounds a slow reader too.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn bind(address: SocketAddr) -> Result<TcpListener, String> {
    let bound = std::net::TcpListener::bind(address).and_then(|listener| {
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener)
    });
    bound.map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => "stop what is using the port, or choose another",
            ErrorKind::PermissionDenied => "choose a port above 1023",
            _ => "choose an address that this machine has",
        };
        format!("cannot listen for HTTP on {address}: {error}; {remedy} with --http")
    })
}

pub(super) async fn accept(listener: TcpListener, routes: Router, budget: Arc<Budget>) {
    let mut open = VecDeque::<AbortHandle>::new();
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept an HTTP connection: {error}");
                // Most likely files have run out, and trying again at once would only spin.
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        open.retain(|connection| !connection.is_finished());
        // Close the oldest, so that idle connections cannot lock out a health check.
        if open.len() == MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        let charge = budget.charge(Purpose::Clients, MAX_REQUEST_LEN);
        let serving = serve(stream, routes.clone().layer(Extension(peer)), charge);
        open.push_back(tokio::spawn(panics::contain(serving)).abort_handle());
    }
}

async fn serve(stream: TcpStream, routes: Router, _charge: Charge) {
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIMEOUT)
        .max_buf_size(MAX_REQUEST_LEN)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    if let Ok(Err(error)) = timeout(CONNECTION_TIMEOUT, connection).await {
        tracing::debug!("an HTTP connection ended: {error}");
    }
}
