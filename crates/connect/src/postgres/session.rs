//! One connection to PostgreSQL.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_postgres::config::TargetSessionAttrs;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::cancel::Canceller;
use super::error::cause;
use super::meter::{Meter, Metered, Reading};
use super::plan::{self, Layout, Signature};
use super::record;
use super::socket::{self, Socket};
use super::url::Endpoint;
use crate::sql::{Fault, Param, Plan, RowSink, Session, TableSource, Template};

/// Long enough to say goodbye to a server that is listening.
const FAREWELL: Duration = Duration::from_secs(1);

pub(crate) struct PostgresSession {
    pub(super) client: Client,
    pub(super) canceller: Canceller,
    meter: Arc<Meter>,
    longest_row: usize,
    _open: oneshot::Sender<()>,
}

impl PostgresSession {
    /// The error is the cause.
    pub(super) async fn connect(
        config: &Config,
        endpoint: Endpoint,
        mut tls: MakeRustlsConnect,
    ) -> Result<Self, String> {
        let (socket, name) = socket::open(&endpoint, config).await.map_err(|error| error.to_string())?;
        let meter = Arc::<Meter>::default();
        let socket = Metered::new(socket, Arc::clone(&meter));
        let Ok(connector) = MakeTlsConnect::<Metered<Box<dyn Socket>>>::make_tls_connect(&mut tls, name);
        let (client, connection) =
            socket::erased(config.connect_raw(socket, connector)).await.map_err(|error| cause(&error))?;
        let (open, closed) = oneshot::channel();
        let its_meter = Arc::clone(&meter);
        tokio::spawn(async move {
            // By itself the connection would wait for ever for the answers of a silent server.
            let given_up = async {
                let _dropped = closed.await;
                // In the middle of a result there is no saying goodbye, and the buffers must go at once.
                if !its_meter.is_limiting() {
                    sleep(FAREWELL).await;
                }
            };
            tokio::select! {
                _seen_by_the_client = connection => {}
                () = given_up => {}
            }
        });
        let canceller = Canceller { token: client.cancel_token(), endpoint, tls };
        let session = Self { client, canceller, meter, longest_row: 0, _open: open };
        session.ensure_kind(config.get_target_session_attrs()).await?;
        Ok(session)
    }

    async fn ensure_kind(&self, wanted: TargetSessionAttrs) -> Result<(), String> {
        let (expected, complaint) = match wanted {
            TargetSessionAttrs::ReadWrite => ("off", "the database does not allow writes"),
            TargetSessionAttrs::ReadOnly => ("on", "the database is not read-only"),
            _ => return Ok(()),
        };
        let shown = self.client.query_typed_one("SHOW transaction_read_only", &[]).await;
        let row = shown.map_err(|error| cause(&error))?;
        if row.try_get(0).ok() == Some(expected) { Ok(()) } else { Err(complaint.into()) }
    }

    async fn stream(
        &mut self,
        plan: &Plan<Layout>,
        params: &[Param],
        sink: &mut impl RowSink,
    ) -> Result<(), Fault> {
        let layout = &plan.layout;
        let (sql, values) = layout.statement(params, plan.parameters.len());
        let mut reading = Reading::begin(&self.meter, sink.allowance());
        let mut rows = pin!(reading.next(self.client.query_typed_raw(sql, values)).await??);
        while let Some(row) = reading.next(rows.try_next()).await?? {
            match Signature::of(&row) {
                Some(signature) if signature == layout.signature => {}
                Some(_) => return Err(Fault::Stale),
                None => {
                    let record: &[u8] = row.get(0);
                    self.longest_row = self.longest_row.max(record.len());
                    sink.take(&record::cells(record, &layout.signature.column_types, &layout.kinds)?).await?;
                }
            }
        }
        Ok(())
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
        let outcome = self.stream(&plan, &params, &mut sink).await;
        // The driver would read the rest of a result that was left.
        if !matches!(outcome, Err(Fault::Abandoned(_) | Fault::NoRoom(_) | Fault::Stale)) {
            self.meter.lift();
        }
        outcome.map(|()| sink)
    }

    fn take_longest_row(&mut self) -> usize {
        std::mem::take(&mut self.longest_row)
    }
}
