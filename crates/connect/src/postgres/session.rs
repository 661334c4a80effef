//! One connection to PostgreSQL.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_postgres::{Client, Error};

use super::cancel::Canceller;
use super::error::cause;
use super::handover::{Closing, Handover, erased};
use super::instance;
use super::named::NamedStatements;
use super::plan::{self, Layout, Signature};
use super::record;
use super::socket::{Route, Stream};
use super::throttle::{ReadThrottle, ResultReader, ThrottledSocket};
use crate::destination::Instance;
use crate::sql::{BatchPlans, Fault, Param, Plan, RowSink, Session, TableSource, Template};

/// How long a dropped session has to send its Terminate message.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct PostgresSession {
    pub(super) client: Client,
    pub(super) canceller: Canceller,
    throttle: Arc<ReadThrottle>,
    /// There are some once the connection is known to be direct.
    named: Option<NamedStatements>,
    longest_row: usize,
    _open: oneshot::Sender<()>,
}

impl PostgresSession {
    pub(super) async fn start(route: Route, stream: Stream) -> Result<Self, Error> {
        let throttle = Arc::<ReadThrottle>::default();
        let socket = ThrottledSocket::new(stream.socket, Arc::clone(&throttle));
        let handover = Handover(stream.certificate_hash, Closing::AtOnce);
        let (client, connection) = erased(route.config.connect_raw(socket, handover)).await?;
        let (open, closed) = oneshot::channel();
        let task_throttle = Arc::clone(&throttle);
        tokio::spawn(async move {
            // By itself the connection would wait for ever for the answers of a silent server.
            let given_up = async {
                let _dropped = closed.await;
                // In the middle of a result, close at once: Terminate cannot be sent, and the buffers must be
                // freed.
                if !task_throttle.is_limiting() {
                    sleep(CLOSE_TIMEOUT).await;
                }
            };
            tokio::select! {
                _seen_by_the_client = connection => {}
                () = given_up => {}
            }
        });
        let canceller = Canceller { token: client.cancel_token(), route: Arc::new(route) };
        Ok(Self { client, canceller, throttle, named: None, longest_row: 0, _open: open })
    }

    async fn stream(
        &mut self,
        plan: &Plan<Layout>,
        params: &[Param],
        sink: &mut impl RowSink,
    ) -> Result<(), Fault> {
        let layout = &plan.layout;
        let (sql, values) = layout.statement(params, plan.parameters.len());
        let mut reader = ResultReader::begin(&self.throttle, sink.allowance());
        let mut rows = pin!(match self.named.as_ref().filter(|_| layout.may_be_named()) {
            Some(named) => reader.next(named.run(&self.client, sql, values)).await??,
            None => reader.next(self.client.query_typed_raw(sql, values)).await??,
        });
        while let Some(row) = reader.next(rows.try_next()).await?? {
            match Signature::of(&row) {
                Some(signature) if signature == layout.signature => {}
                Some(_) => return Err(Fault::Stale),
                None => {
                    let record: &[u8] = row.get(0);
                    self.longest_row = self.longest_row.max(record.len());
                    sink.take(&record::cells(record, &layout.field_types, &layout.kinds)?).await?;
                }
            }
        }
        Ok(())
    }
}

/// After an error this rolls back. If it fails, the connection must not be used again.
pub(super) async fn end_transaction(client: &Client) -> Result<(), Fault> {
    client.batch_execute("COMMIT").await.map_err(|error| Fault::Lost(cause(&error)))
}

impl Session for PostgresSession {
    type Layout = Layout;
    const STATEMENTS_TO_PLAN: u32 = 7;

    /// `statement_timeout` would stay behind on a pooler's connection. A cancel needs no connection slot.
    async fn set_timeout(&mut self, _timeout: Duration) -> Result<(), Fault> {
        Ok(())
    }

    async fn identity(&mut self) -> Result<String, Fault> {
        super::identity::read(&self.client).await
    }

    async fn instance(&mut self) -> Result<Option<Instance>, Fault> {
        let (instance, process) = instance::read(&self.client).await?;
        self.named = NamedStatements::if_direct(&self.client, process).await;
        Ok(Some(instance))
    }

    async fn is_replica(&mut self) -> Result<bool, Fault> {
        instance::is_standby(&self.client).await
    }

    async fn plan_table(&mut self, table: &TableSource) -> Result<Plan<Layout>, Fault> {
        plan::plan_table(&self.client, table).await
    }

    async fn plan_query(&mut self, query: &Template) -> Result<Plan<Layout>, Fault> {
        plan::plan_query(&self.client, query).await
    }

    async fn plan_batches(
        &mut self,
        query: &Template,
        single: &Plan<Layout>,
    ) -> Result<BatchPlans<Layout>, Fault> {
        plan::plan_batch(&self.client, query, single).await
    }

    async fn run<S: RowSink>(
        &mut self,
        plan: Arc<Plan<Layout>>,
        params: Vec<Param>,
        mut sink: S,
    ) -> Result<S, Fault> {
        // A transaction keeps a pooler on one server connection, and takes the setting with it when it ends.
        if plan.layout.guard.turns_row_security_off {
            self.client.batch_execute("BEGIN; SET LOCAL row_security = off").await?;
        }
        let outcome = self.stream(&plan, &params, &mut sink).await;
        // The driver would read the rest of a result that was left.
        if !matches!(outcome, Err(Fault::Abandoned(_) | Fault::NoRoom(_) | Fault::Stale)) {
            self.throttle.remove_limit();
            if plan.layout.guard.turns_row_security_off {
                end_transaction(&self.client).await?;
            }
        }
        outcome.map(|()| sink)
    }

    fn take_longest_row(&mut self) -> usize {
        std::mem::take(&mut self.longest_row)
    }
}
