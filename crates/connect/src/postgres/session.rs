//! One connection to PostgreSQL.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_postgres::{Client, Config, Error};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::cancel::Canceller;
use super::plan::{self, Layout, Signature};
use super::record;
use super::url::Endpoint;
use crate::sql::{Fault, Param, Plan, RowSink, Session, TableSource, Template};

/// Long enough to say goodbye to a server that is listening.
const FAREWELL: Duration = Duration::from_secs(1);

pub(crate) struct PostgresSession {
    pub(super) client: Client,
    pub(super) canceller: Canceller,
    _open: oneshot::Sender<()>,
}

impl PostgresSession {
    pub(super) async fn connect(
        config: &Config,
        endpoint: Endpoint,
        tls: MakeRustlsConnect,
    ) -> Result<Self, Error> {
        let (client, connection) = config.connect(tls.clone()).await?;
        let (open, closed) = oneshot::channel();
        tokio::spawn(async move {
            // By itself the connection would wait for ever for the answers of a silent server.
            let given_up = async {
                let _dropped = closed.await;
                sleep(FAREWELL).await;
            };
            tokio::select! {
                _seen_by_the_client = connection => {}
                () = given_up => {}
            }
        });
        Ok(Self { canceller: Canceller { token: client.cancel_token(), endpoint, tls }, client, _open: open })
    }
}

impl Session for PostgresSession {
    type Layout = Layout;

    /// `statement_timeout` would stay behind on a pooler's connection. A cancel needs no connection slot.
    async fn limit(&mut self, _timeout: Duration) -> Result<(), Fault> {
        Ok(())
    }

    async fn plan_table(&mut self, table: &TableSource) -> Result<Plan<Layout>, Fault> {
        plan::plan_table(&self.client, table).await
    }

    async fn plan_query(&mut self, query: &Template) -> Result<Plan<Layout>, Fault> {
        plan::plan_query(&self.client, query).await
    }

    async fn run<S: RowSink>(
        &mut self,
        plan: Arc<Plan<Layout>>,
        params: Vec<Param>,
        mut sink: S,
    ) -> Result<S, Fault> {
        let layout = &plan.layout;
        let (sql, values) = layout.statement(&params, plan.parameters.len());
        let mut rows = pin!(self.client.query_typed_raw(sql, values).await?);
        while let Some(row) = rows.try_next().await? {
            match Signature::of(&row) {
                Some(signature) if signature == layout.signature => {}
                Some(_) => return Err(Fault::Stale),
                None => {
                    sink.take(&record::cells(row.get(0), &layout.signature.column_types, &layout.kinds)?)
                        .await?
                }
            }
        }
        Ok(sink)
    }
}
