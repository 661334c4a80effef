//! Asks a primary what it has committed. [`view`](super::view) says what the answers mean.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use mysql_async::Row;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::gtid::GtidSet;
use super::log_ends::LogEnds;
use super::position::Position;
use super::view::Committed;
use super::visit::{Visit, binlog_off, end_in};
use crate::mysql::plan::text;
use crate::sql::Fault;

/// `Uptime` stands for `read_only`, which would otherwise take a statement of its own.
const STATUS: &str = "
SHOW STATUS WHERE Variable_name IN ('Binlog_snapshot_file', 'Binlog_snapshot_position',
    'Ongoing_anonymous_transaction_count', IF(@@global.read_only IN ('0', 'OFF'), '', 'Uptime'))";
/// The list has one `#` for each transaction that has its GTID and has not committed.
const OWNED_GTIDS: &str = "SELECT 'gtid_owned' AS Variable_name, @@global.gtid_owned AS Value";

pub(super) struct Answer {
    /// Every acknowledged commit lies before it.
    pub end: Position,
    pub committed: Committed,
    /// All that was logged longer ago than this is committed.
    pub settled_age: Duration,
    /// The XA transactions that the engine has not completed. `None` if that was not asked.
    pub prepared: Option<HashSet<String>>,
    pub is_read_only: bool,
}

pub(super) struct Primary {
    /// Whether the stream is this server's own, so that its positions mean something here.
    is_followed: bool,
    /// The anonymous transactions that the stream has begun to bring.
    anonymous: AtomicU64,
    uses_xa: AtomicBool,
    /// Held for a whole question, so that answers are noted in their order.
    history: Mutex<History>,
}

/// What earlier answers add to the latest.
#[derive(Default)]
struct History {
    ends: LogEnds,
    /// The file whose snapshots are known to be sure.
    sure_file: String,
}

struct Status(HashMap<String, String>);

impl Primary {
    pub fn new(is_followed: bool) -> Self {
        Self {
            is_followed,
            anonymous: AtomicU64::new(0),
            uses_xa: AtomicBool::new(false),
            history: Mutex::default(),
        }
    }

    /// Gives the transaction its number.
    pub fn count_anonymous(&self) -> u64 {
        self.anonymous.fetch_add(1, Relaxed) + 1
    }

    /// Makes later answers list the prepared transactions.
    pub fn expect_xa(&self) {
        self.uses_xa.store(true, Relaxed);
    }

    pub async fn ask(&self, server: &Visit) -> Result<Answer, Fault> {
        let history = &mut *self.history.lock().await;
        if server.profile.is_mariadb() {
            self.ask_mariadb(server, history).await
        } else {
            self.ask_mysql(server, &mut history.ends).await
        }
    }

    async fn ask_mariadb(&self, server: &Visit, history: &mut History) -> Result<Answer, Fault> {
        let asked_at = Instant::now();
        if !self.is_followed {
            history.ends.push(server.log_end().await?, asked_at);
        }
        let status = Status::of(&server.ask(STATUS).await?);
        let snapshot = status.snapshot().ok_or_else(binlog_off)?;
        let mut end = snapshot.clone();
        let mut committed = Committed::Unknown;
        if history.sure_file != snapshot.file {
            // After a rotation, the snapshot may have an offset of the file before with the new file's name.
            end = end.min(server.log_end().await?);
            if end == snapshot && has_earlier_files_committed(server, &snapshot).await? {
                history.sure_file.clone_from(&snapshot.file);
            }
        }
        if history.sure_file == snapshot.file {
            history.ends.settle_up_to(&snapshot);
            committed = Committed::MariaDb { snapshot };
        }
        let mut prepared = None;
        if self.uses_xa.load(Relaxed) {
            prepared = server.ask("XA RECOVER").await?.iter().map(xa_id).collect();
        }
        let settled_age = history.ends.settled_age(asked_at);
        Ok(Answer { end, committed, settled_age, prepared, is_read_only: status.is_read_only() })
    }

    async fn ask_mysql(&self, server: &Visit, ends: &mut LogEnds) -> Result<Answer, Fault> {
        let asked_at = Instant::now();
        let received = self.anonymous.load(Relaxed);
        let rows = server.ask(&format!("{}; {STATUS}; {OWNED_GTIDS}", server.log_status_sql)).await?;
        let end = end_in(rows.first())?;
        let status = Status::of(&rows[1..]);
        let anonymous = status.number("ongoing_anonymous_transaction_count").ok_or_else(|| {
            Fault::Origin("the server does not tell which commits are under way, as MySQL 5.7 does".into())
        })?;
        let is_ordered = server.profile.get("binlog_order_commits") == "ON";
        ends.push(end.clone(), asked_at);
        let under_way = status.owned_gtids() + anonymous as usize;
        if is_ordered || under_way == 0 {
            ends.settle_all_but(under_way);
        }
        let committed = Committed::MySql {
            gtids: GtidSet::parse(&text(&rows[0], "Executed_Gtid_Set").unwrap_or_default()),
            settled: (anonymous == 0).then(|| end.clone()),
            anonymous: if is_ordered { received.saturating_sub(anonymous) } else { 0 },
        };
        Ok(Answer {
            end,
            committed,
            settled_age: ends.settled_age(asked_at),
            // MySQL counts an XA commit as under way until the engine has completed it.
            prepared: Some(HashSet::new()),
            is_read_only: status.is_read_only(),
        })
    }
}

/// A rotation moves the snapshot to the new file's header before the last commits of the old one are visible. The
/// header ends with a checkpoint, which names the oldest file that has such commits. The snapshot moves on with a
/// later commit, or with the checkpoint that the server writes once they are done.
async fn has_earlier_files_committed(server: &Visit, snapshot: &Position) -> Result<bool, Fault> {
    let file = mysql_async::Value::from(&snapshot.file).as_sql(false);
    let header = server.ask(&format!("SHOW BINLOG EVENTS IN {file} LIMIT 4")).await?;
    let checkpoint =
        header.iter().find(|event| text(event, "Event_type").as_deref() == Some("Binlog_checkpoint"));
    let Some(checkpoint) = checkpoint.and_then(|event| Position::in_row(event, "Info", "End_log_pos")) else {
        return Err(Fault::Origin("the binlog's header has no checkpoint".into()));
    };
    Ok(checkpoint.file == snapshot.file || checkpoint.offset < snapshot.offset)
}

/// A row of XA RECOVER, as the binlog spells it.
fn xa_id(row: &Row) -> Option<String> {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let data: Vec<u8> = row.get_opt("data")?.ok()?;
    let (global, branch) = data.split_at_checked(row.get_opt("gtrid_length")?.ok()?)?;
    Some(format!("X'{}',X'{}',{}", hex(global), hex(branch), text(row, "formatID")?))
}

impl Status {
    fn of(rows: &[Row]) -> Self {
        let pair = |row| Some((text(row, "Variable_name")?.to_lowercase(), text(row, "Value")?));
        Self(rows.iter().filter_map(pair).collect())
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.0.get(name)?.parse().ok()
    }

    fn snapshot(&self) -> Option<Position> {
        let file = self.0.get("binlog_snapshot_file").filter(|file| !file.is_empty())?;
        Some(Position { file: file.clone(), offset: self.number("binlog_snapshot_position")? })
    }

    fn owned_gtids(&self) -> usize {
        self.0.get("gtid_owned").map_or(0, |list| list.matches('#').count())
    }

    fn is_read_only(&self) -> bool {
        self.0.contains_key("uptime")
    }
}
