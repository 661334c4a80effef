//! A real Redis, to compare with or to share.

use std::env;
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::process::{Process, RunAs, program};
use crate::wait::answers_ping;
use crate::{Certificates, Client, Reply, eventually, free_port};

pub struct Redis {
    process: Process,
    program: PathBuf,
    flags: Vec<String>,
    /// A sentinel's file, which it rewrites.
    file: Option<String>,
    tls_port: Option<u16>,
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts with further flags, such as `["--requirepass", "secret"]`.
    pub fn start_with(flags: &[&str]) -> Self {
        Self::new(flags).started()
    }

    /// Starts Redis 8.8, which has commands and formats that the system's may lack.
    pub fn start_recent(flags: &[&str]) -> Self {
        let home = env::home_dir().expect("a home folder");
        let program = home.join(".cache/tidewall/redis-8.8/bin/redis-server");
        assert!(program.is_file(), "Redis 8.8 is missing: run scripts/test, or scripts/install-redis");
        Self { program, ..Self::new(flags) }.started()
    }

    /// Also listens for TLS, as `localhost`, and there wants a client's certificate unless `flags` say not to.
    pub fn start_with_tls(certificates: &Certificates, flags: &[&str]) -> Self {
        let mut redis = Self::new(flags);
        let port = free_port();
        let files = certificates.install(&redis.process);
        for (flag, file) in ["--tls-ca-cert-file", "--tls-cert-file", "--tls-key-file"].into_iter().zip(files)
        {
            redis.flags.extend([flag.into(), file]);
        }
        redis.flags.extend(["--tls-port".into(), port.to_string()]);
        redis.tls_port = Some(port);
        redis.started()
    }

    pub(crate) fn start_sentinel(config: &str) -> Self {
        let mut redis = Self::new(&["--sentinel"]);
        redis.file = Some(redis.process.write("sentinel.conf", config));
        redis.started()
    }

    fn new(flags: &[&str]) -> Self {
        let flags = flags.iter().map(ToString::to_string).collect();
        let process = Process::new(RunAs::Caller, Signal::KILL);
        Self { process, program: program("redis-server", "redis-server"), flags, file: None, tls_port: None }
    }

    fn started(self) -> Self {
        self.start_again();
        self
    }

    pub fn tls_port(&self) -> u16 {
        self.tls_port.expect("it was started with TLS")
    }

    pub fn port(&self) -> u16 {
        self.process.port()
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    /// Its working directory, where snapshots go.
    pub fn folder(&self) -> &Path {
        self.process.folder()
    }

    /// A connection that has not logged in.
    pub fn client(&self) -> Client {
        Client::connect(self.port())
    }

    /// A connection that has logged in, if the server was started with `--requirepass`.
    pub fn admin(&self) -> Client {
        let mut client = self.client();
        if let Some(password) = self.flags.iter().skip_while(|flag| *flag != "--requirepass").nth(1) {
            assert_eq!(client.call(["AUTH", password]), Reply::ok());
        }
        client
    }

    /// Runs a command, split at spaces, that must not fail.
    #[track_caller]
    pub fn run(&self, command: &str) -> Reply {
        let reply = self.admin().call(command.split(' '));
        assert!(reply.error_code().is_none(), "{command}: {reply:?}");
        reply
    }

    pub fn is_running(&self) -> bool {
        self.process.is_running()
    }

    pub fn is_primary(&self) -> bool {
        self.is_running() && self.run("ROLE").items()[0].text() == "master"
    }

    pub(crate) fn wait_until_replicating(&self) {
        eventually("the replica has its copy", || {
            self.admin().info("replication", "master_link_status").as_deref() == Some("up")
        });
    }

    /// Waits until its replica has every write so far, and then sends it no more.
    pub fn abandon_replica(&self) {
        let field = |name| self.admin().info("replication", name).expect("it has a replica");
        let number = |text: &str| text.parse::<u64>().expect("an offset");
        let written = number(&field("master_repl_offset"));
        eventually("the replica catches up", || {
            field("slave0").split(',').find_map(|part| part.strip_prefix("offset=")).map(number)
                >= Some(written)
        });
        self.run("ACL SETUSER default -psync -sync");
        self.run("CLIENT KILL TYPE replica");
    }

    /// Sends SIGKILL and waits for the exit.
    pub fn kill(&self) {
        self.process.stop(Signal::KILL);
    }

    /// Freezes it with SIGSTOP: connections stay open, and nothing is answered.
    pub fn pause(&self) {
        self.process.pause();
    }

    pub fn resume(&self) {
        self.process.signal(Signal::CONT);
    }

    pub fn stop(&self) {
        self.process.stop(Signal::TERM);
    }

    /// Starts a stopped server on the same port and folder.
    pub fn start_again(&self) {
        let mut command = self.process.command(&self.program);
        command.args(&self.file).args(["--bind", "127.0.0.1", "--port", &self.port().to_string()]);
        if self.file.is_none() {
            command.args(["--save", "", "--repl-diskless-sync-delay", "0"]);
        }
        self.process.start(command.args(&self.flags), || answers_ping(self.port()));
    }
}
