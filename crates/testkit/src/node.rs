//! A running `tidewall serve`.

use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use rustix::process::Signal;

use crate::process::{Process, RunAs};
use crate::wait::answers_ping;
use crate::{Client, eventually};

/// A Tidewall server, killed when dropped.
pub struct Node {
    process: Process,
    binary: PathBuf,
    file: Option<&'static str>,
    flags: Vec<String>,
    environment: Vec<(String, String)>,
    ulimit: Option<String>,
    waits_until_ready: bool,
}

/// A [`Node`] that has its folder and port, and has not started yet.
#[must_use]
pub struct NodeBuilder(Node);

impl NodeBuilder {
    /// Serves this text as `tidewall.toml`.
    pub fn config(self, toml: impl AsRef<[u8]>) -> Self {
        self.config_named("tidewall.toml", toml)
    }

    /// Serves this text under another name, such as `redis.conf`.
    pub fn config_named(mut self, name: &'static str, contents: impl AsRef<[u8]>) -> Self {
        self.0.process.write(name, contents);
        self.0.file = Some(name);
        self
    }

    pub fn flags(mut self, flags: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.0.flags.extend(flags.into_iter().map(|flag| flag.as_ref().to_owned()));
        self
    }

    /// Starts it under a limit, given as the arguments of the shell's `ulimit`.
    pub fn ulimit(mut self, arguments: &str) -> Self {
        self.0.ulimit = Some(arguments.to_owned());
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.0.environment.push((name.into(), value.into()));
        self
    }

    /// Waits for PING alone: for an origin that is down, or a server that wants a password.
    pub fn without_waiting_until_ready(mut self) -> Self {
        self.0.waits_until_ready = false;
        self
    }

    /// Its working directory, for files that must be there at the start.
    pub fn folder(&self) -> &Path {
        self.0.folder()
    }

    /// Starts the server and waits for PING and then for `shield_ready:1`.
    pub fn start(self) -> Node {
        self.0.start_again();
        self.0
    }
}

impl Node {
    /// `binary` is usually `env!("CARGO_BIN_EXE_tidewall")`.
    pub fn builder(binary: impl Into<PathBuf>) -> NodeBuilder {
        NodeBuilder(Self {
            process: Process::new(RunAs::Caller, Signal::KILL),
            binary: binary.into(),
            file: None,
            flags: Vec::new(),
            environment: Vec::new(),
            ulimit: None,
            waits_until_ready: true,
        })
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    pub fn port(&self) -> u16 {
        self.process.port()
    }

    pub fn folder(&self) -> &Path {
        self.process.folder()
    }

    pub fn client(&self) -> Client {
        Client::connect(self.port())
    }

    pub fn stdout(&self) -> String {
        self.process.log("stdout")
    }

    pub fn stderr(&self) -> String {
        self.process.log("stderr")
    }

    /// Waits for `shield_ready:1`. A server that wants a password cannot be asked, and counts as ready.
    pub fn wait_until_ready(&self) {
        let mut client = self.client();
        if client.call(["PING"]).error_code() != Some("NOAUTH") {
            eventually("the shield is ready", || {
                client.info("shield", "shield_ready").as_deref() == Some("1")
            });
        }
    }

    /// Sends SIGHUP.
    pub fn hang_up(&self) {
        self.process.signal(Signal::HUP);
    }

    /// Freezes it with SIGSTOP, as a long stall would.
    pub fn pause(&self) {
        self.process.pause();
    }

    pub fn resume(&self) {
        self.process.signal(Signal::CONT);
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn stop(&self) -> ExitStatus {
        self.process.stop(Signal::TERM)
    }

    /// Sends SIGKILL and waits for the exit.
    pub fn kill(&self) {
        self.process.stop(Signal::KILL);
    }

    /// Waits for an exit that something else caused.
    pub fn wait(&self) -> ExitStatus {
        self.process.wait()
    }

    /// Starts a stopped server on the same port and folder.
    pub fn start_again(&self) {
        let mut command = match &self.ulimit {
            None => self.process.command(&self.binary),
            Some(limit) => {
                let mut shell = self.process.command(Path::new("sh"));
                shell.args(["-c", &format!(r#"ulimit {limit} && exec "$0" "$@""#)]).arg(&self.binary);
                shell
            }
        };
        command.arg("serve").args(self.file).args(&self.flags).args(["--port", &self.port().to_string()]);
        self.process.start(command.envs(self.environment.clone()), || answers_ping(self.port()));
        if self.waits_until_ready {
            self.wait_until_ready();
        }
    }
}
