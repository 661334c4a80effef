//! Cancel requests that wait for the server to hang up, as libpq's do.
//!
//! The driver's own close at once. pgbouncer then drops the request, and version 1.18 crashes.
//!
//! A request carries the session's secret key, so a server that a balancer picks by mistake ignores it.

use std::sync::Arc;

use tokio_postgres::CancelToken;

use super::handover::{Closing, Handover, erased};
use super::socket::Route;
use crate::remote::Endpoint;
use crate::sql::Fault;

#[derive(Clone)]
pub(crate) struct Canceller {
    pub(super) token: CancelToken,
    /// The one that the session took.
    pub(super) route: Arc<Route>,
}

impl Canceller {
    pub(super) async fn cancel(&self) -> Result<(), Fault> {
        self.cancel_at(self.route.endpoint.clone()).await
    }

    pub(super) async fn cancel_at(&self, endpoint: Endpoint) -> Result<(), Fault> {
        let stream = Route { endpoint, ..Route::clone(&self.route) }.open().await?;
        Ok(erased(self.token.cancel_query_raw(stream.socket, Handover(None, Closing::ByServer))).await?)
    }
}
