//! One connection to MySQL.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};
use tidewall_shield::Allowance;

use super::kill::SessionLock;
use super::plan::{self, Decoder, HeldRows, Layout, RowKeys, SET_UP};
use super::profile::Profile;
use super::statements::Statements;
use crate::destination::Instance;
use crate::sql::{BatchPlans, Cell, Fault, Param, Plan, RowLimit, RowSink, Session, TableSource, Template};

/// The server's own limit comes just after ours, for when KILL cannot get a connection.
const LIMIT_MARGIN: Duration = Duration::from_millis(100);
/// The driver holds a row in its socket's buffer, as a packet, and as values.
const ROW_COPIES: usize = 3;
const MAX_HELD_LEN: usize = 32 << 20;
const TOO_MANY_HELD: &str = "over 32 MiB of rows follow a TIMESTAMP in an hour that repeats, which MySQL has merged \
                             with its twin; select it straight from its table, or add timezone=UTC to the URL";

pub(super) fn row_limit(allowance: &Allowance) -> RowLimit {
    RowLimit::within(allowance, ROW_COPIES)
}

pub(crate) struct MySqlSession {
    pub(super) conn: Conn,
    pub(super) session_lock: SessionLock,
    statements: Statements,
    /// The server that it has reached, once that has been asked.
    instance: Option<Instance>,
    limit: Option<Duration>,
    /// The driver's `max_allowed_packet`, which is fixed when it connects.
    row_limit: RowLimit,
    longest_row: usize,
}

impl MySqlSession {
    pub(super) async fn start(mut conn: Conn, row_limit: RowLimit) -> Result<Self, Fault> {
        conn.query_drop(SET_UP).await?;
        let session_lock = SessionLock::acquire(&mut conn).await?;
        Ok(Self {
            conn,
            session_lock,
            statements: Statements::default(),
            instance: None,
            limit: None,
            row_limit,
            longest_row: 0,
        })
    }

    async fn reached(&mut self) -> Result<Instance, Fault> {
        if let Some(known) = &self.instance {
            return Ok(known.clone());
        }
        Ok(self.instance.insert(Profile::read(&mut self.conn).await?.instance()).clone())
    }

    async fn stream(
        &mut self,
        plan: &Plan<Layout>,
        params: &[Param],
        sql: &str,
        values: &[Value],
        sink: &mut impl RowSink,
    ) -> Result<(), Fault> {
        let allowance = sink.allowance();
        let mut result = self.statements.run(&mut self.conn, sql, values.to_vec(), &plan.layout).await?;
        let decoder = Decoder::new(plan, result.columns())?;
        let mut row_keys = RowKeys::of(&plan.layout, params);
        let mut held = HeldRows::default();
        let mut held_len = 0;
        while let Some(values) = result.next().await? {
            let len = packet_len(&values);
            self.longest_row = self.longest_row.max(len);
            if held.is_empty() && decoder.first_twins(&values).is_none() {
                self.row_limit.reserve_for_row(&allowance, len).await?;
                let mut cells = decoder.cells(&values);
                if let Some(row_keys) = &mut row_keys {
                    cells.insert(0, Cell::Int(row_keys.position(&values)? as i128));
                }
                sink.take(&cells).await?;
                continue;
            }
            held_len += len + size_of_val(&*values);
            if held_len > MAX_HELD_LEN {
                return Err(Fault::Abandoned(TOO_MANY_HELD.into()));
            }
            allowance.hold_buffers((held_len + ROW_COPIES * self.longest_row).next_power_of_two()).await?;
            held.push(&decoder, values);
        }
        if !held.is_empty() {
            for row in
                held.resolve(&mut self.conn, &mut self.statements, &decoder, &plan.layout, params).await?
            {
                sink.take(&decoder.cells(&row)).await?;
            }
        }
        row_keys.map_or(Ok(()), RowKeys::finish)
    }
}

impl Session for MySqlSession {
    type Layout = Layout;

    async fn set_timeout(&mut self, timeout: Duration) -> Result<(), Fault> {
        if self.limit.replace(timeout) != Some(timeout) {
            let limit = timeout + LIMIT_MARGIN;
            // MariaDB and MySQL each run the comment that is meant for them.
            let mariadb = format!("/*M!100101 , max_statement_time = {:.3} */", limit.as_secs_f64());
            let mysql = format!("/*!50708 , max_execution_time = {} */", limit.as_millis());
            self.conn.query_drop(format!("SET autocommit = 1 {mariadb} {mysql}")).await?;
        }
        Ok(())
    }

    async fn identity(&mut self) -> Result<String, Fault> {
        let instance = self.reached().await?;
        super::identity::read(&mut self.conn, &instance).await
    }

    async fn instance(&mut self) -> Result<Option<Instance>, Fault> {
        self.reached().await.map(Some)
    }

    async fn is_replica(&mut self) -> Result<bool, Fault> {
        let profile = Profile::read(&mut self.conn).await?;
        Ok(profile.is_read_only() || profile.replication(&mut self.conn).await?.is_replica())
    }

    async fn plan_table(&mut self, table: &TableSource) -> Result<Plan<Layout>, Fault> {
        plan::plan_table(&mut self.conn, table).await
    }

    async fn plan_query(&mut self, query: &Template) -> Result<Plan<Layout>, Fault> {
        plan::plan_query(&mut self.conn, query).await
    }

    async fn plan_batches(
        &mut self,
        query: &Template,
        single: &Plan<Layout>,
    ) -> Result<BatchPlans<Layout>, Fault> {
        plan::plan_batches(&mut self.conn, query, single).await
    }

    async fn run<S: RowSink>(
        &mut self,
        plan: Arc<Plan<Layout>>,
        params: Vec<Param>,
        mut sink: S,
    ) -> Result<S, Fault> {
        // Text that cannot be converted is never ASCII. With such keys, it is the columns that disagree.
        let is_plain = |param: &Param| !matches!(param, Param::Text(text) if !text.is_ascii());
        let keys_always_convert = matches!(plan.layout, Layout::Table(_)) || params.iter().all(is_plain);
        plan::refuse_twins(&mut self.conn, plan::loosely_compared(&plan.layout, &params)).await?;
        let (sql, values) = plan::statement(&plan.layout, params.clone())?;
        // The limit also applies to the packets that are sent.
        self.row_limit.reserve_for_row(&sink.allowance(), sql.len().max(packet_len(&values))).await?;
        let outcome = match self.stream(&plan, &params, &sql, &values, &mut sink).await {
            Err(Fault::InvalidParameter(cause)) if keys_always_convert => Err(Fault::Rejected(cause)),
            // MySQL converts to the character set that the column had when the statement was prepared.
            Err(Fault::InvalidParameter(_)) => {
                self.statements.close_last(&mut self.conn).await?;
                self.stream(&plan, &params, &sql, &values, &mut sink).await
            }
            outcome => outcome,
        };
        // After any other fault the connection is closed, and the rest of a result must not be read.
        if let Ok(())
        | Err(Fault::Rejected(_) | Fault::Data(_) | Fault::InvalidParameter(_) | Fault::Inexact(_)) =
            outcome
        {
            self.statements.close_surplus(&mut self.conn).await?;
        }
        outcome.map(|()| sink)
    }

    fn fits_allowance(&self, allowance: &Allowance) -> bool {
        self.row_limit == row_limit(allowance)
    }

    /// The driver hangs up on a packet that is too long.
    fn outgrew_buffers(&self) -> bool {
        self.conn.is_disconnected() && !self.row_limit.is_maximum()
    }

    fn take_longest_row(&mut self) -> usize {
        std::mem::take(&mut self.longest_row)
    }

    /// A connection that is merely dropped reads its result to the end, in a task of its own.
    fn abort(self) {
        let _unfinished = self.conn.disconnect().now_or_never();
    }
}

fn packet_len(values: &[Value]) -> usize {
    values.iter().map(|value| value.bin_len() as usize).sum()
}
