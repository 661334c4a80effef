//! Stopping a session's statement from another connection, which may have reached another server.
//!
//! Connection ids are small numbers that every server hands out, and hands out again after a restart. So a session
//! takes a lock with a random name, and KILL asks the server that it reaches who holds that lock.

use std::hash::{BuildHasher, RandomState};

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error};

use crate::sql::Fault;

#[derive(Clone, Copy)]
pub(crate) struct Mark([u64; 2]);

impl Mark {
    pub(super) async fn put_on(conn: &mut Conn) -> Result<Self, Fault> {
        let random = RandomState::new();
        let mark = Self([0, 1].map(|half| random.hash_one(half)));
        // A proxy that gives its own ids may lend the server's connection, and the lock with it, to a stranger.
        let sql = format!("DO IF(CONNECTION_ID() = {}, GET_LOCK('{}', 0), 0)", conn.id(), mark.lock_name());
        match conn.query_drop(sql).await {
            // Galera has no such locks. Where there is none, the server's own time limit stops the statement.
            Ok(()) | Err(Error::Server(_)) => Ok(mark),
            Err(error) => Err(error.into()),
        }
    }

    /// One statement, so that no proxy can send the question and the KILL to different servers. If nobody holds
    /// the lock the id is NULL, and the server answers that it knows no such thread.
    pub(super) async fn kill_query(self, conn: &mut Conn) -> Result<(), Fault> {
        Ok(conn.query_drop(format!("KILL QUERY IS_USED_LOCK('{}')", self.lock_name())).await?)
    }

    fn lock_name(self) -> String {
        format!("tidewall-{:016x}{:016x}", self.0[0], self.0[1])
    }
}
