//! Positions on a primary, and on its standby if that answers the loads.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_postgres::Row;

use super::control::with_timeout;
use super::ddl::DdlCheck;
use super::pgoutput::Lsn;
use super::view::{Commit, Snapshot, View};
use super::visit::{IS_READ_ONLY, REPLAYED, Visit};
use crate::follow::{Layout, LogEnd, Relation, Sample, Servers};
use crate::sql::Fault;

const SNAPSHOT: &str = "SELECT pg_current_snapshot()::text";
/// The insert position, because `synchronous_commit = off` acknowledges a commit before it is flushed. The snapshot
/// is from the statement's start, so every commit in it lies before that position.
const LOG_END: &str = "SELECT pg_current_snapshot()::text, (pg_current_wal_insert_lsn() - '0/0')::int8";
const FLUSHED: &str = "SELECT (pg_current_wal_flush_lsn() - '0/0')::int8";
/// Only flushed log is sent, and only a commit that has written something flushes it. Streams ignore the message.
const FLUSH: &str = "
SET LOCAL synchronous_commit = local;
SELECT pg_logical_emit_message(true, 'tidewall', '') WHERE pg_current_wal_flush_lsn() - '0/0' <";

const PAGE_HEADER_LEN: Lsn = 24;
const SEGMENT_HEADER_LEN: Lsn = 40;
/// A flush that ends with a page may end within a record, which the walsender cannot read yet.
const UNREADABLE_TAIL: Lsn = 256 << 10;

pub(crate) struct PostgresServers {
    primary: Visit,
    standby: Option<Visit>,
    layout: Layout,
    timeout: Duration,
    /// The latest snapshot that `log_end` found, and the first end that it gave with it.
    last_end: Mutex<(String, Lsn)>,
    pub ddl: DdlCheck,
}

impl Servers for PostgresServers {
    type Server = Visit;
    type Position = Lsn;
    type Commit = Commit;
    type View = View;

    async fn relate(loads: Visit, log: Option<Visit>, timeout: Duration) -> Result<Self, Fault> {
        log.as_ref().unwrap_or(&loads).verify_primary()?;
        let mut relation = Relation::OneServer;
        let mut standby = None;
        let primary = match log {
            None => loads,
            Some(log) => {
                relation = loads.relation_to(&log).await?;
                standby = matches!(relation, Relation::LoadsFromReplica).then_some(loads);
                log
            }
        };
        Ok(Self {
            ddl: DdlCheck::new(primary.version),
            primary,
            standby,
            layout: Layout { relation, has_primary: true },
            timeout,
            last_end: Mutex::default(),
        })
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn each(&self) -> impl Iterator<Item = &Visit> {
        [&self.primary].into_iter().chain(&self.standby)
    }

    async fn view(&self) -> Result<View, Fault> {
        let Some(standby) = &self.standby else {
            return primary_view(self.ask(&self.primary, SNAPSHOT).await?.get(0));
        };
        let replayed: Option<i64> = self.ask(standby, REPLAYED).await?.get(0);
        let replayed = replayed.ok_or_else(|| Fault::Origin("the standby behind url was promoted".into()))?;
        Ok(View::Standby(replayed.cast_unsigned()))
    }

    async fn log_end(&self) -> Result<LogEnd<Self>, Fault> {
        let row = self.ask(&self.primary, &format!("{LOG_END}, {IS_READ_ONLY}")).await?;
        let snapshot: &str = row.get(0);
        let mut last_end = self.last_end.lock();
        // While no transaction ends, what is written is of no concern, and need not be flushed.
        if last_end.0 != snapshot {
            *last_end = (snapshot.into(), self.end_of_last_record(row.get::<_, i64>(1).cast_unsigned()));
        }
        Ok(LogEnd {
            position: last_end.1,
            view: self.standby.is_none().then(|| primary_view(snapshot)).transpose()?,
            is_read_only: row.get::<_, bool>(2) && !self.primary.is_read_only_by_choice,
        })
    }

    async fn hurry(&self, end: &Lsn) -> Result<(), Fault> {
        match with_timeout(self.timeout, self.primary.client().batch_execute(&format!("{FLUSH} {end}"))).await
        {
            // For a role that may not, the server's own writer flushes a little later.
            Ok(()) | Err(Fault::Origin(_) | Fault::Rejected(_)) => Ok(()),
            Err(fault) => Err(fault),
        }
    }

    async fn until_ddl_is_noticed(&self) -> Result<(), Fault> {
        let snapshot = self.last_end.lock().0.clone();
        self.ddl.until_noticed(&self.primary, snapshot, self.timeout).await
    }

    async fn latest_commit(&self) -> Result<Commit, Fault> {
        if self.standby.is_none() {
            return Ok(Commit { xid: None, end: 0 });
        }
        let end = self.log_end().await?.position;
        self.hurry(&end).await?;
        Ok(Commit { xid: None, end })
    }

    async fn sample(&self) -> Result<Sample<Lsn>, Fault> {
        let as_of = Instant::now();
        let flushed = self.ask(&self.primary, FLUSHED).await?.get::<_, i64>(0).cast_unsigned();
        let tail = if flushed.is_multiple_of(self.primary.page_len) { UNREADABLE_TAIL } else { 0 };
        Ok(Sample { position: flushed.saturating_sub(tail), as_of })
    }
}

impl PostgresServers {
    async fn ask(&self, server: &Visit, sql: &str) -> Result<Row, Fault> {
        with_timeout(self.timeout, server.ask(sql)).await
    }

    /// After a record that fills its page, the insert position lies past the next page's header.
    fn end_of_last_record(&self, insert: Lsn) -> Lsn {
        if insert % self.primary.segment_len == SEGMENT_HEADER_LEN {
            insert - SEGMENT_HEADER_LEN
        } else if insert % self.primary.page_len == PAGE_HEADER_LEN {
            insert - PAGE_HEADER_LEN
        } else {
            insert
        }
    }
}

fn primary_view(snapshot: &str) -> Result<View, Fault> {
    let snapshot =
        Snapshot::parse(snapshot).ok_or_else(|| Fault::Origin("the snapshot is malformed".into()))?;
    Ok(View::Primary(snapshot))
}
