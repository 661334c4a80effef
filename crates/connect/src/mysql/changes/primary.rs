//! Asks a primary what it has committed. [`view`](super::view) says what the answers mean.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use mysql_async::Row;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::gtid::GtidSet;
use super::position::Position;
use super::view::Committed;
use super::visit::{Visit, binlog_off, end_in};
use crate::mysql::plan::text;
use crate::sql::Fault;

/// `Uptime` stands for `read_only`, which would otherwise take a statement of its own.
const STATUS: &str = "
SHOW STATUS WHERE Variable_name IN ('Binlog_snapshot_file', 'Binlog_snapshot_position',
    'Ongoing_anonymous_transaction_count', 'Rpl_semi_sync_master_wait_sessions', 'Rpl_semi_sync_master_yes_tx',
    'Rpl_semi_sync_source_wait_sessions', 'Rpl_semi_sync_source_yes_tx', IF(@@global.read_only IN ('0', 'OFF'), '', 'Uptime'))";

/// How long a commit is given to become visible, once no replica holds it up.
const GRACE: Duration = Duration::from_millis(100);
/// The most groups of commits that are logged and not yet through their wait.
const PENDING_GROUPS: usize = 3;
/// After a rotation the snapshot may have the file's header, and then an offset of the file before, with the new
/// file's name. Only its later values are sure.
const UNSURE_SNAPSHOTS: u32 = 2;

pub(super) struct Answer {
    /// Every acknowledged commit lies before it.
    pub end: Position,
    pub committed: Committed,
    pub timer: Duration,
    pub is_read_only: bool,
}

/// What earlier answers add to the latest.
#[derive(Default)]
pub(super) struct Primary {
    /// The anonymous transactions that the stream has begun to bring.
    anonymous: AtomicU64,
    snapshots: Mutex<Snapshots>,
    acknowledgements: Mutex<Acknowledgements>,
}

#[derive(Default)]
struct Snapshots {
    last: Option<Position>,
    /// How many different ones were seen in its file.
    count: u32,
}

#[derive(Default)]
struct Acknowledgements {
    count: u64,
    /// The last times at which no commit waited for a replica, or the count had moved.
    flowing_at: VecDeque<Instant>,
}

struct Status(HashMap<String, String>);

impl Primary {
    /// Gives the transaction its number.
    pub fn count_anonymous(&self) -> u64 {
        self.anonymous.fetch_add(1, Relaxed) + 1
    }

    pub async fn ask(&self, server: &Visit) -> Result<Answer, Fault> {
        let asked_at = Instant::now();
        let (status, end, committed) = if server.profile.is_mariadb() {
            self.ask_mariadb(server).await?
        } else {
            self.ask_mysql(server).await?
        };
        let timer = self.acknowledgements.lock().timer(&status, asked_at);
        Ok(Answer { end, committed, timer, is_read_only: status.0.contains_key("uptime") })
    }

    async fn ask_mariadb(&self, server: &Visit) -> Result<(Status, Position, Committed), Fault> {
        let status = Status::of(&server.ask(STATUS).await?);
        let file =
            status.0.get("binlog_snapshot_file").filter(|file| !file.is_empty()).ok_or_else(binlog_off)?;
        let offset = status.number("binlog_snapshot_position").ok_or_else(binlog_off)?;
        let snapshot = Position { file: file.clone(), offset };
        let is_sure = self.snapshots.lock().note(&snapshot);
        if !is_sure {
            let end = server.log_end().await?;
            if snapshot > end {
                return Ok((status, end, Committed::Unknown));
            }
        }
        Ok((status, snapshot.clone(), Committed::MariaDb { snapshot, covers_earlier_files: is_sure }))
    }

    async fn ask_mysql(&self, server: &Visit) -> Result<(Status, Position, Committed), Fault> {
        let received = self.anonymous.load(Relaxed);
        let rows = server.ask(&format!("{}; {STATUS}", server.log_status_sql)).await?;
        let end = end_in(rows.first())?;
        let status = Status::of(&rows[1..]);
        let Some(ongoing) = status.number("ongoing_anonymous_transaction_count") else {
            return Ok((status, end, Committed::Unknown));
        };
        let is_ordered = server.profile.get("binlog_order_commits") == "ON";
        let committed = Committed::MySql {
            gtids: GtidSet::parse(&text(&rows[0], "Executed_Gtid_Set").unwrap_or_default()),
            settled: (ongoing == 0).then(|| end.clone()),
            anonymous: if is_ordered { received.saturating_sub(ongoing) } else { 0 },
        };
        Ok((status, end, committed))
    }
}

impl Snapshots {
    /// Says whether it is sure.
    fn note(&mut self, snapshot: &Position) -> bool {
        self.count = match self.last.replace(snapshot.clone()) {
            Some(last) if last.file == snapshot.file => self.count.saturating_add((last != *snapshot).into()),
            _ => 1,
        };
        self.count > UNSURE_SNAPSHOTS
    }
}

impl Acknowledgements {
    /// How old a commit must be to count as visible.
    fn timer(&mut self, status: &Status, asked_at: Instant) -> Duration {
        let count = status.semi_sync("yes_tx");
        if std::mem::replace(&mut self.count, count) != count || status.semi_sync("wait_sessions") == 0 {
            self.flowing_at.push_front(asked_at);
            self.flowing_at.truncate(PENDING_GROUPS + 1);
        }
        let cleared_at = self.flowing_at.get(PENDING_GROUPS);
        cleared_at.map_or(Duration::MAX, |&cleared_at| asked_at.saturating_duration_since(cleared_at) + GRACE)
    }
}

impl Status {
    fn of(rows: &[Row]) -> Self {
        let pair = |row| Some((text(row, "Variable_name")?.to_lowercase(), text(row, "Value")?));
        Self(rows.iter().filter_map(pair).collect())
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.0.get(name)?.parse().ok()
    }

    fn semi_sync(&self, counter: &str) -> u64 {
        ["master", "source"]
            .iter()
            .filter_map(|role| self.number(&format!("rpl_semi_sync_{role}_{counter}")))
            .sum()
    }
}
