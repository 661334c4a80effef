//! Either database behind one face, for what must hold on both.

use std::fmt;

use crate::{MariaDb, Postgres, Rows};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    MariaDb,
    Postgres,
}

impl Engine {
    pub const ALL: [Self; 2] = [Self::MariaDb, Self::Postgres];

    /// Starts a server whose change log can be followed.
    pub fn start_with_change_log(self) -> Database {
        match self {
            Self::MariaDb => {
                Database::MariaDb(MariaDb::start_with(&["--log-bin=binlog", "--binlog-format=ROW"], None))
            }
            Self::Postgres => Database::Postgres(Postgres::start_with(&["wal_level=logical"], None)),
        }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::MariaDb => "MariaDB",
            Self::Postgres => "PostgreSQL",
        })
    }
}

pub enum Database {
    MariaDb(MariaDb),
    Postgres(Postgres),
}

macro_rules! either {
    ($database:expr, $server:ident => $call:expr) => {
        match $database {
            Database::MariaDb($server) => $call,
            Database::Postgres($server) => $call,
        }
    };
}

impl Database {
    pub fn pid(&self) -> u32 {
        either!(self, server => server.pid())
    }

    pub fn port(&self) -> u16 {
        either!(self, server => server.port())
    }

    pub fn url(&self) -> String {
        either!(self, server => server.url())
    }

    /// The URL with another port, such as a proxy's.
    pub fn url_through(&self, port: u16) -> String {
        self.url().replace(&format!(":{}/", self.port()), &format!(":{port}/"))
    }

    /// Runs statements in a session of their own.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> Rows {
        either!(self, server => server.sql(statements))
    }

    /// How many SELECTs the server has counted. Asking adds none.
    pub fn selects(&self) -> u64 {
        match self {
            Self::MariaDb(server) => server.selects(),
            Self::Postgres(server) => server.selects(""),
        }
    }

    /// Starts a replica, whose own log can be followed once it is promoted. Call it before making any table.
    pub fn start_replica(&self) -> Self {
        match self {
            Self::MariaDb(server) => Self::MariaDb(server.start_replica()),
            Self::Postgres(server) => Self::Postgres(server.start_replica()),
        }
    }

    /// Stops a replica from applying what it receives.
    pub fn pause_replay(&self) {
        either!(self, server => server.pause_replay());
    }

    pub fn resume_replay(&self) {
        either!(self, server => server.resume_replay());
    }

    /// Waits until this replica shows all that `primary` has committed.
    pub fn catch_up_with(&self, primary: &Self) {
        match (self, primary) {
            (Self::MariaDb(replica), Self::MariaDb(primary)) => replica.catch_up_with(primary),
            (Self::Postgres(replica), Self::Postgres(primary)) => replica.catch_up_with(primary),
            _ => panic!("a replica is of its primary's kind"),
        }
    }

    /// Makes a replica a primary. Its old primary stays up.
    pub fn promote(&self) {
        either!(self, server => server.promote());
    }

    /// Ends every client's connection.
    pub fn cut_connections(&self) {
        either!(self, server => server.cut_connections());
    }

    pub fn stop(&self) {
        either!(self, server => server.stop());
    }

    pub fn kill(&self) {
        either!(self, server => server.kill());
    }

    /// Starts a stopped server on the same port and data.
    pub fn start_again(&self) {
        either!(self, server => server.start_again());
    }
}
