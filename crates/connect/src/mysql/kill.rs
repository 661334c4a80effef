//! Stopping a session's statement from another connection, which may have reached another server.
//!
//! Connection ids are small numbers that every server hands out, and hands out again after a restart. So a session
//! takes a lock with a random name, and KILL asks the server that it reaches who holds that lock.

use std::hash::{BuildHasher, RandomState};

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error};

use crate::sql::Fault;

#[derive(Clone, Copy)]
pub(crate) struct SessionLock([u64; 2]);

impl SessionLock {
    pub(super) async fn acquire(conn: &mut Conn) -> Result<Self, Fault> {
        let random = RandomState::new();
        let session_lock = Self([0, 1].map(|half| random.hash_one(half)));
        // Take no lock behind a proxy that has its own connection ids: it may give the server connection, and the
        // lock with it, to another client.
        let sql =
            format!("DO IF(CONNECTION_ID() = {}, GET_LOCK('{}', 0), 0)", conn.id(), session_lock.lock_name());
        match conn.query_drop(sql).await {
            // Galera has no such locks. Where there is none, the server's own time limit stops the statement.
            Ok(()) | Err(Error::Server(_)) => Ok(session_lock),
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
