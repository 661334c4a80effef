//! Trying a URL with each kind of connection: for queries, for cancels and for the change stream.

use tidewall_connect::{Connector, FollowOptions, Format, OriginOptions};
use tidewall_shield::Loaded;
use tidewall_testkit::{Certificates, Database, MariaDb, Postgres, eventually};

use crate::rig::*;

const TABLE: &str = "CREATE TABLE reached (id INT PRIMARY KEY)";
const POSTGRES_IS_ENCRYPTED: &str = "SELECT ssl::int AS v FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

#[derive(Debug, PartialEq)]
pub enum Reached {
    Plain,
    Encrypted,
}

pub fn mariadb(flags: &[&str], tls: Option<&Certificates>) -> Database {
    let server = MariaDb::start_with(&[&["--log-bin=binlog", "--binlog-format=ROW"], flags].concat(), tls);
    server.sql(TABLE);
    Database::MariaDb(server)
}

/// `access` goes at the top of `pg_hba.conf`.
pub fn postgres(settings: &[&str], tls: Option<&Certificates>, access: &str) -> Database {
    let server = Postgres::start_with(&[&["wal_level=logical"], settings].concat(), tls);
    server.sql(TABLE);
    if !access.is_empty() {
        server.restart_with_access(access);
    }
    Database::Postgres(server)
}

pub fn mysql_is_encrypted() -> String {
    let schema = if MariaDb::is_mysql() { "performance_schema" } else { "information_schema" };
    format!(
        "SELECT variable_value <> '' AS v FROM {schema}.session_status WHERE variable_name = 'Ssl_cipher'"
    )
}

pub fn reach(database: &Database, url: &str) -> Result<Reached, String> {
    let mut options = OriginOptions::new(url);
    options.timeout = PATIENCE;
    reach_with(database, options)
}

/// Fails if no query can be run. Panics if one can, but another kind of connection does not work.
pub fn reach_with(database: &Database, mut options: OriginOptions) -> Result<Reached, String> {
    options.follow = Some(FollowOptions::default());
    let connector = Connector::new(options).map_err(|error| error.to_string())?;
    let (is_encrypted, sleep) = match database {
        Database::MariaDb(_) => (mysql_is_encrypted(), "SLEEP(600)"),
        Database::Postgres(_) => (POSTGRES_IS_ENCRYPTED.into(), "pg_sleep(600)"),
    };
    let source = Source::on(&connector, query("k", &is_encrypted).format(Format::Value));
    let answer = source.try_get("k", PATIENCE).map_err(|error| error.to_string())?;
    assert!(matches!(answer, Loaded::Found(_)), "{answer:?}");

    RUNTIME.block_on(connector.check(&table("k:{id:int}", "reached"))).unwrap();

    let running = || match database {
        Database::MariaDb(server) => server.running(sleep),
        Database::Postgres(server) => server.running(sleep),
    };
    // Its timeout is far off, so only a cancel can stop it.
    let load =
        Source::on(&connector, query("k", &format!("SELECT {sleep} AS v"))).begin(&["k"], PATIENCE * 20);
    eventually("the query runs", || running() == 1);
    load.abort();
    eventually("the query is cancelled", || running() == 0);
    Ok(if answer == found("1") { Reached::Encrypted } else { Reached::Plain })
}

#[track_caller]
pub fn assert_refused(outcome: Result<Reached, String>, cause: &str) {
    assert!(outcome.as_ref().is_err_and(|error| error.contains(cause)), "{outcome:?}");
}
