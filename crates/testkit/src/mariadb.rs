//! A real MariaDB, with a database `test` that `root` reaches without a password.
//!
//! If `TIDEWALL_TEST_MYSQL` names a folder that holds `bin/mysqld`, that MySQL takes its place. It has GTIDs if
//! `TIDEWALL_TEST_GTID_MODE` is `ON`, none if that is `OFF`, and otherwise its own default.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Signal, geteuid};

use crate::process::{Process, RunAs, program, run};
use crate::{Certificates, Rows, eventually};

const MYSQL_FLAGS: &[&str] = &["--loose-mysqlx=OFF", "--sync-binlog=0", "--secure-file-priv="];

pub struct MariaDb {
    process: Process,
    flags: Vec<String>,
}

impl MariaDb {
    /// When [`use_daylight_saving`](Self::use_daylight_saving) sets the clocks forward and back, in seconds
    /// since 1970: 2024-03-10T07:00:00Z and 2024-11-03T06:00:00Z.
    pub const CLOCK_CHANGES: [i64; 2] = [1_710_054_000, 1_730_613_600];

    pub fn start() -> Self {
        Self::start_with(&[], None)
    }

    /// Starts with further flags, such as `--log-bin=binlog`, and offers TLS if given certificates.
    pub fn start_with(flags: &[&str], tls: Option<&Certificates>) -> Self {
        let process = Process::new(RunAs::Caller, Signal::KILL);
        let mut flags: Vec<_> = flags.iter().map(ToString::to_string).collect();
        flags.extend(match tls.map(|certificates| certificates.install(&process)) {
            Some([ca, cert, key]) => {
                vec![format!("--ssl-ca={ca}"), format!("--ssl-cert={cert}"), format!("--ssl-key={key}")]
            }
            None if Self::is_mysql() => vec!["--tls-version=".into(), "--skip-auto-generate-certs".into()],
            None => vec!["--skip-ssl".into()],
        });
        let server = Self { process, flags };
        let mut install = server.server_command("mariadb-install-db");
        if Self::is_mysql() {
            // MySQL fixes this setting when it makes the folder.
            let name_case = server.flags.iter().filter(|flag| flag.starts_with("--lower-case-table-names"));
            install.args(["--initialize-insecure", "--skip-auto-generate-certs"]).args(name_case);
        } else {
            install.args(["--auth-root-authentication-method=normal", "--skip-test-db"]);
        }
        run(&mut install, "").expect("MariaDB makes its data folder");
        server.start_again();
        run(&mut server.client_command(), "CREATE DATABASE test").expect("the database is created");
        server
    }

    /// Starts a replica that copies what this server writes from now on, so call it before making any table.
    /// It has this server's flags, and logs what it applies.
    pub fn start_replica(&self) -> Self {
        let id = format!("--server-id={}", fastrand::u32(2..1 << 31));
        let own = [id.as_str(), "--log-slave-updates", "--relay-log=relay"];
        let replica =
            Self::start_with(&Vec::from_iter(self.flags.iter().map(String::as_str).chain(own)), None);
        let (file, offset) = self.end_of_log();
        replica.sql(&in_dialect(&format!(
            "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {}, MASTER_USER = 'root',
                 MASTER_LOG_FILE = '{file}', MASTER_LOG_POS = {offset}, MASTER_CONNECT_RETRY = 1{};
             START SLAVE",
            self.port(),
            if Self::is_mysql() { ", MASTER_SSL = 0" } else { "" },
        )));
        replica
    }

    /// Stops a replica from applying what it receives.
    pub fn pause_replay(&self) {
        self.sql(&in_dialect("STOP SLAVE SQL_THREAD"));
    }

    pub fn resume_replay(&self) {
        self.sql(&in_dialect("START SLAVE SQL_THREAD"));
    }

    /// Waits until this replica shows all that `primary` has committed.
    pub fn catch_up_with(&self, primary: &Self) {
        let (file, offset) = primary.end_of_log();
        let wait = in_dialect(&format!("SELECT MASTER_POS_WAIT('{file}', {offset}, 1) >= 0"));
        eventually("the replica catches up", || self.sql(&wait)[0][0] == "1");
    }

    /// Makes a replica a primary.
    pub fn promote(&self) {
        self.sql(&in_dialect("STOP SLAVE; RESET SLAVE ALL"));
    }

    fn end_of_log(&self) -> (String, String) {
        let status = self.sql(if Self::is_mysql() { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" });
        (status[0][0].clone(), status[0][1].clone())
    }

    /// Whether MySQL has taken MariaDB's place.
    pub fn is_mysql() -> bool {
        mysql_folder().is_some()
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    pub fn port(&self) -> u16 {
        self.process.port()
    }

    pub fn url(&self) -> String {
        format!("mysql://root@127.0.0.1:{}/test", self.port())
    }

    /// Runs statements in a session of their own.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> Rows {
        self.try_sql(statements).expect("MariaDB runs the SQL")
    }

    pub fn try_sql(&self, statements: &str) -> Result<Rows, String> {
        run(self.client_command().arg("test"), statements)
    }

    /// Makes a named zone the default for new sessions. It is five hours behind UTC, and in summer four.
    pub fn use_daylight_saving(&self) {
        let [forward, back] = Self::CLOCK_CHANGES;
        self.sql(&format!(
            "USE mysql; INSERT INTO time_zone VALUES (1, 'N'); INSERT INTO time_zone_name VALUES ('Test/Seasons', 1);
             INSERT INTO time_zone_transition_type VALUES (1, 0, -18000, 0, 'W'), (1, 1, -14400, 1, 'S');
             INSERT INTO time_zone_transition VALUES (1, {forward}, 1), (1, {back}, 0);
             SET GLOBAL time_zone = 'Test/Seasons'"
        ));
    }

    /// How many SELECTs the server has run since it started. Asking adds none.
    pub fn selects(&self) -> u64 {
        self.status("Com_select")
    }

    /// A counter of `SHOW GLOBAL STATUS`.
    pub fn status(&self, name: &str) -> u64 {
        self.sql(&format!("SHOW GLOBAL STATUS LIKE '{name}'"))[0][1].parse().expect("a number")
    }

    /// How many running statements hold `text`.
    pub fn running(&self, text: &str) -> usize {
        self.sql("SHOW FULL PROCESSLIST")
            .iter()
            .filter(|row| row[4] != "Sleep" && row[7].contains(text))
            .count()
    }

    /// Ends every client's connection.
    pub fn cut_connections(&self) {
        for row in self.sql("SHOW PROCESSLIST") {
            // The connection may have ended by itself, as the one that listed them has.
            let _ = self.try_sql(&format!("KILL {}", row[0]));
        }
    }

    pub fn stop(&self) {
        self.process.stop(Signal::TERM);
    }

    /// Sends SIGKILL and waits for the exit. Only `--innodb-flush-log-at-trx-commit=2` keeps every commit.
    pub fn kill(&self) {
        self.process.stop(Signal::KILL);
    }

    /// Starts a stopped server on the same port and data.
    pub fn start_again(&self) {
        self.start_again_with(&[]);
    }

    /// The same, with further flags for this run only.
    pub fn start_again_with(&self, flags: &[&str]) {
        let mut command = self.server_command("mariadbd");
        command.arg(format!("--socket={}", self.socket())).arg(format!("--port={}", self.port()));
        command.args(["--bind-address=127.0.0.1", "--character-set-server=utf8mb4"]);
        command.args(if Self::is_mysql() { MYSQL_FLAGS } else { &["--debug-no-sync"] });
        if let Some(mode) = env::var("TIDEWALL_TEST_GTID_MODE").ok().filter(|_| Self::is_mysql()) {
            command.args([format!("--gtid-mode={mode}"), format!("--enforce-gtid-consistency={mode}")]);
        }
        command.arg("--innodb-flush-log-at-trx-commit=0").args(&self.flags).args(flags);
        self.process.start(&mut command, || run(&mut self.client_command(), "DO 1").is_ok());
    }

    fn socket(&self) -> String {
        format!("{}/socket", self.process.folder().display())
    }

    fn server_command(&self, name: &str) -> Command {
        let folder = self.process.folder().display();
        let (server, small_log) = match mysql_folder() {
            Some(mysql) => (mysql.join("bin/mysqld"), "--loose-innodb-redo-log-capacity=64M"),
            None => (program(name, "mariadb-server"), "--innodb-log-file-size=16M"),
        };
        let mut command = self.process.command(&server);
        // At start MariaDB deletes the temporary tables that it finds, so servers cannot share a tmpdir.
        command.args(["--no-defaults", &format!("--datadir={folder}/data"), &format!("--tmpdir={folder}")]);
        command.arg(small_log).args(geteuid().is_root().then_some("--user=root"));
        command
    }

    fn client_command(&self) -> Command {
        let mut command = Command::new(program("mariadb", "mariadb-server"));
        command.args(["--no-defaults", "--protocol=socket", "--user=root", "--batch", "--skip-column-names"]);
        command.args([
            "--comments",
            "--skip-ssl",
            "--default-character-set=utf8mb4",
            &format!("--socket={}", self.socket()),
        ]);
        command
    }
}

/// MySQL has renamed the words of replication.
fn in_dialect(statements: &str) -> String {
    if !MariaDb::is_mysql() {
        return statements.into();
    }
    let statements = statements.replace("CHANGE MASTER", "CHANGE REPLICATION SOURCE");
    statements.replace("MASTER_", "SOURCE_").replace("SLAVE", "REPLICA")
}

fn mysql_folder() -> Option<PathBuf> {
    env::var_os("TIDEWALL_TEST_MYSQL").map(PathBuf::from)
}
