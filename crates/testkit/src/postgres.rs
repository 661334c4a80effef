//! A real PostgreSQL, whose superuser `app` needs no password. Other roles need theirs: by SCRAM, but for
//! `by_md5` and `by_password`.
//!
//! `TIDEWALL_TEST_POSTGRES` may name the folder that holds another version's programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;

use crate::process::{Process, RunAs, program, run};
use crate::{Certificates, Rows, eventually};

const ACCESS: &str = "
host all,replication app 127.0.0.1/32 trust
host all by_md5 127.0.0.1/32 md5
host all by_password 127.0.0.1/32 password
host all,replication all 127.0.0.1/32 scram-sha-256
";

pub struct Postgres {
    process: Process,
    settings: Vec<String>,
}

impl Postgres {
    pub fn start() -> Self {
        Self::start_with(&[], None)
    }

    /// Starts with further settings, such as `wal_level=logical`, and offers TLS if given certificates.
    pub fn start_with(settings: &[&str], tls: Option<&Certificates>) -> Self {
        let process = Process::new(RunAs::Unprivileged, Signal::QUIT);
        let mut settings: Vec<_> = settings.iter().map(ToString::to_string).collect();
        if let Some([ca, cert, key]) = tls.map(|certificates| certificates.install(&process)) {
            settings.extend(["ssl=on".into(), format!("ssl_ca_file={ca}")]);
            settings.extend([format!("ssl_cert_file={cert}"), format!("ssl_key_file={key}")]);
        }
        let mut init = process.command(&server_program("initdb"));
        init.args(["--pgdata=data", "--username=app", "--encoding=UTF8", "--locale=C", "--no-sync"]);
        run(&mut init, "").expect("PostgreSQL makes its data folder");
        process.write("data/pg_hba.conf", ACCESS);
        let server = Self { process, settings };
        server.start_again();
        server.sql("CREATE EXTENSION pg_stat_statements");
        server
    }

    /// Starts a streaming standby with this server's data and settings. Its `application_name` is `walreceiver`.
    pub fn start_replica(&self) -> Self {
        self.start_backup(&["--write-recovery-conf"])
    }

    /// Starts a server of its own from a copy of this one's files. It stays on the same timeline.
    pub fn start_copy(&self) -> Self {
        self.start_backup(&[])
    }

    fn start_backup(&self, flags: &[&str]) -> Self {
        let process = Process::new(RunAs::Unprivileged, Signal::QUIT);
        let mut copy = process.command(&server_program("pg_basebackup"));
        copy.args(["--dbname", &self.url(), "--pgdata=data"]).args(flags);
        run(copy.args(["--no-sync", "--checkpoint=fast"]), "").expect("the data folder is copied");
        let server = Self { process, settings: self.settings.clone() };
        server.start_again();
        server
    }

    /// Restarts with these lines at the top of `pg_hba.conf`.
    pub fn restart_with_access(&self, rules: &str) {
        self.stop();
        self.process.write("data/pg_hba.conf", format!("{rules}{ACCESS}"));
        self.start_again();
    }

    /// Stops a standby from applying what it receives.
    pub fn pause_replay(&self) {
        self.sql("SELECT pg_wal_replay_pause()");
        eventually("the standby pauses", || {
            self.sql("SELECT pg_get_wal_replay_pause_state()")[0][0] == "paused"
        });
    }

    pub fn resume_replay(&self) {
        self.sql("SELECT pg_wal_replay_resume()");
    }

    /// Waits until this standby shows all that `primary` has committed and flushed.
    pub fn catch_up_with(&self, primary: &Self) {
        let end = &primary.sql("SELECT pg_current_wal_flush_lsn()")[0][0];
        let has_replayed = format!("SELECT pg_last_wal_replay_lsn() >= '{end}'");
        eventually("the standby catches up", || self.sql(&has_replayed)[0][0] == "t");
    }

    /// Makes a standby a primary.
    pub fn promote(&self) {
        self.sql("SELECT pg_promote()");
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    pub fn port(&self) -> u16 {
        self.process.port()
    }

    pub fn url(&self) -> String {
        url(self.port())
    }

    /// Runs statements in a session of their own. `\connect NAME` changes database.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> Rows {
        self.try_sql(statements).expect("PostgreSQL runs the SQL")
    }

    pub fn try_sql(&self, statements: &str) -> Result<Rows, String> {
        psql(self.port(), statements)
    }

    /// How many SELECTs that hold `text` the server has finished. Asking adds none.
    pub fn selects(&self, text: &str) -> u64 {
        let counted = "query ILIKE '%select%' AND query NOT LIKE '%pg_stat_%'";
        self.number(&format!(
            "SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE {counted} AND strpos(query, '{text}') > 0"
        ))
    }

    /// How many running statements hold `text`.
    pub fn running(&self, text: &str) -> usize {
        self.number(&format!(
            "SELECT count(*) FROM pg_stat_activity
             WHERE state = 'active' AND pid <> pg_backend_pid() AND strpos(query, '{text}') > 0"
        )) as usize
    }

    /// Ends every client's connection.
    pub fn cut_connections(&self) {
        self.sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE pid <> pg_backend_pid() AND backend_type IN ('client backend', 'walsender')",
        );
    }

    /// Shuts down without waiting for clients.
    pub fn stop(&self) {
        self.process.stop(Signal::INT);
    }

    /// Ends it as a crash would, so that the next start recovers from the log.
    pub fn kill(&self) {
        // SIGKILL would leave its children holding the data folder.
        self.process.stop(Signal::QUIT);
    }

    /// Starts a stopped server on the same port and data.
    pub fn start_again(&self) {
        let mut command = self.process.command(&server_program("postgres"));
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &self.port().to_string()]);
        command.args(["-cfsync=off", "-cshared_preload_libraries=pg_stat_statements"]);
        command.args(self.settings.iter().map(|setting| format!("-c{setting}")));
        self.process.start(&mut command, || self.try_sql("").is_ok());
    }

    /// Restarts as a standby of nobody, until `pg_promote()`.
    pub fn restart_as_standby(&self) {
        self.stop();
        self.process.write("data/standby.signal", "");
        self.start_again();
    }

    fn number(&self, query: &str) -> u64 {
        self.sql(query)[0][0].parse().expect("a number")
    }
}

fn server_program(name: &str) -> PathBuf {
    env::var_os("TIDEWALL_TEST_POSTGRES")
        .map_or_else(|| program(name, "postgresql"), |folder| Path::new(&folder).join(name))
}

pub(crate) fn url(port: u16) -> String {
    format!("postgres://app@127.0.0.1:{port}/postgres")
}

pub(crate) fn psql(port: u16, statements: &str) -> Result<Rows, String> {
    let mut command = Command::new(program("psql", "postgresql"));
    command.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--field-separator=\t"]);
    command.args(["--pset=null=NULL", "--set=ON_ERROR_STOP=1", &url(port)]);
    run(command.env_clear().env("PGCLIENTENCODING", "UTF8"), statements)
}
