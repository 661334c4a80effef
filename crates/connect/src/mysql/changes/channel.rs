//! How far a replica is with one of its sources.

use std::time::Duration;

use mysql_async::Row;

use super::gtid::GtidSet;
use super::position::Position;
use crate::mysql::plan::text;
use crate::mysql::profile::Profile;

/// A row of SHOW REPLICA STATUS, whose columns MariaDB and older versions of MySQL name otherwise.
pub(super) struct Channel<'a>(pub &'a Row);

impl<'a> Channel<'a> {
    pub fn find(rows: &'a [Row], source: &Profile) -> Option<Self> {
        let (column, variable) = if source.is_mariadb() {
            ("Source_Server_Id", "server_id")
        } else {
            ("Source_UUID", "server_uuid")
        };
        rows.iter().map(Self).find(|channel| channel.field(column).as_deref() == Some(source.get(variable)))
    }

    /// In the source's log.
    pub fn executed(&self) -> Option<Position> {
        self.position("Relay_Source_Log_File", "Exec_Source_Log_Pos")
    }

    pub fn received(&self) -> Option<Position> {
        self.position("Source_Log_File", "Read_Source_Log_Pos")
    }

    pub fn gtids(&self) -> GtidSet {
        let listed = self.field("Executed_Gtid_Set").or_else(|| self.field("Gtid_Slave_Pos"));
        GtidSet::parse(&listed.unwrap_or_default())
    }

    /// By the replica's own account, in whole seconds. `None` unless it both receives and applies.
    pub fn lag(&self) -> Option<Duration> {
        let seconds = self.field("Seconds_Behind_Source")?.parse().ok()?;
        (self.is_connected() && self.is_yes("Replica_SQL_Running")).then(|| Duration::from_secs(seconds))
    }

    pub fn is_connected(&self) -> bool {
        self.is_yes("Replica_IO_Running")
    }

    fn is_yes(&self, column: &str) -> bool {
        self.field(column).as_deref() == Some("Yes")
    }

    fn position(&self, file: &str, offset: &str) -> Option<Position> {
        Some(Position { file: self.field(file)?, offset: self.field(offset)?.parse().ok()? })
    }

    fn field(&self, column: &str) -> Option<String> {
        let older = || column.replace("Source", "Master").replace("Replica", "Slave");
        text(self.0, column).or_else(|| text(self.0, &older()))
    }
}
