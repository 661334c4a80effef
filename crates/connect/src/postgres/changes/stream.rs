//! Reads the stream of changes, and keeps it alive and acknowledged.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use postgres_protocol::escape::escape_identifier;
use postgres_protocol::message::frontend::CopyData;
use tidewall_shield::Changes;
use tokio::task::coop::consume_budget;
use tokio::time::{MissedTickBehavior, interval};

use super::connection::{Connection, ConnectionError, Frame};
use super::lag::LagMeter;
use super::mapping::RowMapper;
use super::pgoutput::{self, Event, Lsn};

const HEARTBEAT: Duration = Duration::from_millis(500);
/// The shield gives up sooner, but only watches while some source is followed.
const MAX_MISSED_HEARTBEATS: u32 = 10;

/// What the stream and the poller both work on.
pub(super) struct Shared<'a> {
    pub mapper: Mutex<RowMapper<'a>>,
    pub lag: Mutex<LagMeter>,
    /// Set when a Relation message arrives, which is the only sign of DDL in the stream.
    pub saw_relation: AtomicBool,
}

impl<'a> Shared<'a> {
    pub fn new(mapper: RowMapper<'a>) -> Self {
        Self { mapper: Mutex::new(mapper), lag: Mutex::default(), saw_relation: AtomicBool::new(false) }
    }
}

pub(super) struct Stream {
    connection: Connection,
    position: Lsn,
    missed_heartbeats: u32,
}

impl Stream {
    pub async fn start(
        mut connection: Connection,
        slot: &str,
        publication: &str,
    ) -> Result<Self, ConnectionError> {
        // Replication commands know no backslash escapes, and take no parameters.
        let publication = escape_identifier(publication).replace('\'', "''");
        let options = format!("proto_version '1', binary 'true', publication_names '{publication}'");
        connection.begin(&format!("START_REPLICATION SLOT {slot} LOGICAL 0/0 ({options})")).await?;
        let Frame::CopyBoth = connection.receive().await? else { return Err(ConnectionError::unexpected()) };
        Ok(Self { connection, position: 0, missed_heartbeats: 0 })
    }

    pub async fn read(
        mut self,
        shared: &Shared<'_>,
        changes: &Changes,
    ) -> Result<Infallible, ConnectionError> {
        let Shared { mapper, lag, saw_relation } = shared;
        let mut heartbeat = interval(HEARTBEAT);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let frame = tokio::select! {
                biased;
                _ = heartbeat.tick() => {
                    self.send_heartbeat(lag, changes).await?;
                    continue;
                }
                frame = self.connection.receive() => frame?,
            };
            let Frame::CopyData(frame) = frame else {
                return Err(ConnectionError::other("the server ended the stream"));
            };
            let message = pgoutput::parse(&frame).ok_or_else(ConnectionError::unexpected)?;
            changes.heard(None);
            self.missed_heartbeats = 0;
            // The slot is never resumed, so whatever the server has passed may be forgotten. Keepalives
            // carry the position past what was written to other tables and databases.
            self.position = self.position.max(message.position);
            lag.lock().observe(&message);
            match message.event {
                Event::Keepalive { wants_reply: true } => self.acknowledge(false).await?,
                Event::Begin { xid, .. } => mapper.lock().begin(xid),
                Event::Relation { table, columns } => {
                    mapper.lock().describe(table, columns);
                    saw_relation.store(true, Relaxed);
                }
                Event::Row { table, change } => mapper.lock().row(table, &change),
                Event::Truncate { tables } => {
                    for table in tables {
                        mapper.lock().truncate(table);
                    }
                }
                Event::Commit => {
                    let mapper = &mut *mapper.lock();
                    let invalidations = mapper.commit();
                    mapper.reporter.commit(mapper.xid, invalidations);
                }
                Event::Keepalive { .. } | Event::Ignored => {}
            }
            // Yield to other tasks: one read can bring thousands of rows, and loads share this thread.
            consume_budget().await;
        }
    }

    async fn send_heartbeat(
        &mut self,
        lag: &Mutex<LagMeter>,
        changes: &Changes,
    ) -> Result<(), ConnectionError> {
        match self.missed_heartbeats {
            0 => changes.heard(Some(lag.lock().take())),
            MAX_MISSED_HEARTBEATS => return Err(ConnectionError::other("the stream is silent")),
            _ => {}
        }
        self.missed_heartbeats += 1;
        self.acknowledge(true).await
    }

    async fn acknowledge(&mut self, wants_reply: bool) -> Result<(), ConnectionError> {
        let status = pgoutput::acknowledgement(self.position, wants_reply);
        Ok(self.connection.send(|output| CopyData::new(&status[..]).map(|data| data.write(output))).await?)
    }
}
