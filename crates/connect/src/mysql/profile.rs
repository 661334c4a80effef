//! Which server a connection has reached, and whose replica it is.
//!
//! All of it is read with SHOW, which takes no table and is not counted as a SELECT.

use std::collections::HashMap;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, Row};

use crate::destination::Instance;

/// While all of these stay the same, it is the same server.
const MARKS: &[&str] = &["server_id", "server_uuid", "hostname", "port", "datadir"];
const SETTINGS: &[&str] = &[
    "version",
    "read_only",
    "innodb_read_only",
    "wsrep_on",
    "group_replication_group_name",
    "binlog_order_commits",
];
const GTID_POSITIONS: &str =
    "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('gtid_binlog_pos', 'gtid_slave_pos')";
const DENIED: &[u16] = &[1045, 1227];

/// Some of a server's variables.
pub(super) struct Profile(HashMap<String, String>);

pub(super) enum Replication {
    /// One row for each source, running or not.
    Channels(Vec<Row>),
    Denied {
        is_replica: bool,
    },
}

impl Profile {
    pub async fn read(conn: &mut Conn) -> Result<Self, Error> {
        let names = [MARKS, SETTINGS].concat().join("', '");
        let sql = format!("SHOW GLOBAL VARIABLES WHERE Variable_name IN ('{names}')");
        let rows: Vec<(String, Option<String>)> = conn.query(sql).await?;
        Ok(Self(rows.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()))
    }

    /// Empty if the server has no such variable.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn instance(&self) -> Instance {
        Instance(MARKS.iter().map(|name| self.get(name)).collect::<Vec<_>>().join("\0"))
    }

    pub fn is_mariadb(&self) -> bool {
        self.get("version").contains("MariaDB")
    }

    pub fn is_read_only(&self) -> bool {
        ["read_only", "innodb_read_only"].iter().any(|name| !matches!(self.get(name), "" | "OFF"))
    }

    /// Whether it is a node of Galera or of group replication.
    pub fn is_clustered(&self) -> bool {
        self.get("wsrep_on") == "ON" || !self.get("group_replication_group_name").is_empty()
    }

    pub fn replica_status_sql(&self, conn: &Conn) -> &'static str {
        match self.is_mariadb() {
            true => "SHOW ALL SLAVES STATUS",
            false if conn.server_version() >= (8, 0, 22) => "SHOW REPLICA STATUS",
            false => "SHOW SLAVE STATUS",
        }
    }

    pub async fn replication(&self, conn: &mut Conn) -> Result<Replication, Error> {
        match conn.query(self.replica_status_sql(conn)).await {
            Err(Error::Server(error)) if DENIED.contains(&error.code) => {}
            outcome => return outcome.map(Replication::Channels),
        }
        let running: Option<(String, String)> =
            conn.query_first("SHOW GLOBAL STATUS LIKE 'Slaves_running'").await?;
        let positions: Vec<(String, String)> = conn.query(GTID_POSITIONS).await?;
        // That shows a replica of MariaDB that is stopped, until it has been promoted and written to.
        let has_only_replicated =
            matches!(&positions[..], [(_, logged), (_, applied)] if logged == applied && !applied.is_empty());
        Ok(Replication::Denied {
            is_replica: has_only_replicated || running.is_some_and(|(_, count)| count != "0"),
        })
    }
}

impl Replication {
    pub fn is_replica(&self) -> bool {
        match self {
            Self::Channels(channels) => !channels.is_empty(),
            Self::Denied { is_replica } => *is_replica,
        }
    }
}
