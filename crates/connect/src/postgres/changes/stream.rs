//! Reads the stream of changes, and keeps it alive and acknowledged.

use std::convert::Infallible;
use std::time::Duration;

use parking_lot::Mutex;
use postgres_protocol::escape::escape_identifier;
use postgres_protocol::message::frontend::CopyData;
use tokio::sync::Notify;
use tokio::task::coop::consume_budget;
use tokio::time::{MissedTickBehavior, interval};

use super::Tracker;
use super::connection::{Connection, ConnectionError, Frame};
use super::encoding::Encoding;
use super::key_text::OUTPUT_SETTINGS;
use super::mapping::RowMapper;
use super::pgoutput::{self, Event, Lsn};
use super::view::Commit;

const HEARTBEAT: Duration = Duration::from_millis(500);
/// The shield gives up sooner, but only watches while some source is followed.
const MAX_MISSED_HEARTBEATS: u32 = 10;

/// What the stream and the poller both work on.
pub(super) struct Shared {
    pub mapper: Mutex<RowMapper>,
    /// Notified when a Relation message arrives, which is the only sign of DDL in the stream.
    pub saw_relation: Notify,
}

impl Shared {
    pub fn new(encoding: Encoding) -> Self {
        Self { mapper: Mutex::new(RowMapper::new(encoding)), saw_relation: Notify::new() }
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
        encoding: &Encoding,
    ) -> Result<Self, ConnectionError> {
        connection.run(&format!("{OUTPUT_SETTINGS}; {}", encoding.setting())).await?;
        // Replication commands know no backslash escapes, and take no parameters.
        let publication = escape_identifier(publication).replace('\'', "''");
        let options = format!("proto_version '1', publication_names '{publication}'");
        connection.begin(&format!("START_REPLICATION SLOT {slot} LOGICAL 0/0 ({options})")).await?;
        let Frame::CopyBoth = connection.receive().await? else { return Err(ConnectionError::unexpected()) };
        Ok(Self { connection, position: 0, missed_heartbeats: 0 })
    }

    pub async fn read(
        mut self,
        shared: &Shared,
        tracker: &Tracker<'_>,
    ) -> Result<Infallible, ConnectionError> {
        let Shared { mapper, saw_relation } = shared;
        let mut open_xid = None;
        let mut heartbeat = interval(HEARTBEAT);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let frame = tokio::select! {
                biased;
                _ = heartbeat.tick() => {
                    self.send_heartbeat().await?;
                    continue;
                }
                frame = self.connection.receive() => frame?,
            };
            let Frame::CopyData(frame) = frame else {
                return Err(ConnectionError::other("the server ended the stream"));
            };
            let message = pgoutput::parse(&frame).ok_or_else(ConnectionError::unexpected)?;
            tracker.changes.heard(None);
            self.missed_heartbeats = 0;
            // The slot is never resumed, so whatever the server has passed may be forgotten. Keepalives
            // carry the position past what was written to other tables and databases.
            self.position = self.position.max(message.position);
            match message.event {
                Event::Keepalive { wants_reply } => {
                    // The server sends one whenever it has caught up past our last acknowledgement.
                    tracker.reach(&message.position);
                    if wants_reply {
                        self.acknowledge(false).await?;
                    }
                }
                Event::Begin { xid } => open_xid = Some(xid),
                Event::Relation { table, columns } => {
                    mapper.lock().describe(table, columns);
                    saw_relation.notify_one();
                }
                Event::Row { table, change } => mapper.lock().row(table, &change),
                Event::Truncate { tables } => {
                    for table in tables {
                        mapper.lock().truncate(table);
                    }
                }
                Event::Commit => {
                    let commit = Commit { xid: open_xid.take(), end: message.position };
                    tracker.hold(commit, mapper.lock().commit());
                    tracker.reach(&commit.end);
                }
                Event::Ignored => {}
            }
            // Yield to other tasks: one read can bring thousands of rows, and loads share this thread.
            consume_budget().await;
        }
    }

    async fn send_heartbeat(&mut self) -> Result<(), ConnectionError> {
        if self.missed_heartbeats == MAX_MISSED_HEARTBEATS {
            return Err(ConnectionError::other("the stream is silent"));
        }
        self.missed_heartbeats += 1;
        self.acknowledge(true).await
    }

    async fn acknowledge(&mut self, wants_reply: bool) -> Result<(), ConnectionError> {
        let status = pgoutput::acknowledgement(self.position, wants_reply);
        Ok(self.connection.send(|output| CopyData::new(&status[..]).map(|data| data.write(output))).await?)
    }
}
