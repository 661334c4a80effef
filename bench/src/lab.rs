//! The programs that are measured, and the cores that they run on.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use core_affinity::{CoreId, get_core_ids, set_for_current};
use tidewall_testkit::{Engine, MariaDb};

use crate::options::Options;
use crate::server::{Protocol, Server};

const GET_TIDEWALL: &str = "use bench/run, which builds it, or give its path with --tidewall";
const GET_VALKEY: &str = "install Valkey (the package valkey-server, in Debian and conda-forge), \
                          or give its path with --valkey";
const GET_REDIS: &str = "install Redis (the package redis-server, in Debian and conda-forge), \
                         or give its path with --redis";
const GET_MEMCACHED: &str = "install the package memcached, or give its path with --memcached";

pub struct Lab {
    pub seed: u64,
    pub options: Options,
    tidewall: PathBuf,
    cores: Option<Cores>,
}

#[derive(Clone, Copy)]
struct Cores {
    server: CoreId,
    client: CoreId,
}

impl Lab {
    pub fn new(options: Options) -> Result<Self> {
        let tidewall = options.tidewall.clone().unwrap_or(env::current_exe()?.with_file_name("tidewall"));
        Ok(Self { seed: options.seed, options, tidewall, cores: None })
    }

    /// Pins this thread, and those that it starts, to the client's core.
    pub fn pin(&mut self) {
        self.cores = match get_core_ids().as_deref() {
            Some(&[server, client, ..]) if set_for_current(client) => {
                println!("Servers run on core {}, and the client on core {}.\n", server.id, client.id);
                Some(Cores { server, client })
            }
            _ => {
                println!("Server and client cannot have a core each, so expect noisy figures.\n");
                None
            }
        };
    }

    /// For a measure that starts its servers with the test kit.
    pub fn tidewall_path(&self) -> Result<PathBuf> {
        // The kit runs a server in a folder of its own, where a relative path would lead nowhere.
        let path = self.tidewall.canonicalize();
        path.with_context(|| format!("cannot find {}; {GET_TIDEWALL}", self.tidewall.display()))
    }

    /// The databases that `--only` leaves, each with its name.
    pub fn engines(&self) -> Vec<(Engine, &'static str)> {
        let first = if MariaDb::is_mysql() { "MySQL" } else { "MariaDB" };
        let mut engines = vec![(Engine::MariaDb, first), (Engine::Postgres, "PostgreSQL")];
        if let Some(text) = &self.options.only {
            engines.retain(|(_, name)| name.to_lowercase().contains(&text.to_lowercase()));
        }
        engines
    }

    /// Starts Tidewall with this text as its configuration file.
    pub fn tidewall(&self, config: &str) -> Result<Server> {
        let file = tempfile::Builder::new().suffix(".toml").tempfile()?;
        std::fs::write(&file, config)?;
        self.start(Command::new(&self.tidewall).arg("serve").arg(file.path()), Protocol::Resp, GET_TIDEWALL)
    }

    pub fn valkey(&self) -> Result<Server> {
        self.start_without_snapshots(&self.options.valkey, GET_VALKEY)
    }

    pub fn redis(&self) -> Result<Server> {
        self.start_without_snapshots(&self.options.redis, GET_REDIS)
    }

    /// It saves into this folder, when it is told to.
    pub fn redis_in(&self, folder: &Path) -> Result<Server> {
        self.start(
            Command::new(&self.options.redis).args(["--save", "", "--dir"]).arg(folder),
            Protocol::Resp,
            GET_REDIS,
        )
    }

    /// With one worker thread. It always has a memory limit.
    pub fn memcached(&self, mebibytes: u64) -> Result<Server> {
        let mut command = Command::new(&self.options.memcached);
        // It refuses to stay root, and ignores the user otherwise.
        command.args(["--threads=1", "--conn-limit=2000", "--user=nobody"]);
        // On one core its LRU thread falls behind at the memory limit, and writes are then refused.
        command.arg("--extended=no_lru_maintainer");
        self.start(command.arg(format!("--memory-limit={mebibytes}")), Protocol::Memcached, GET_MEMCACHED)
    }

    pub fn echo(&self) -> Result<Server> {
        self.on_servers_core(Server::spawn_echo).context("cannot start the server that echoes")
    }

    /// Prints what each peer calls itself, since an old one would flatter every ratio.
    pub fn print_peers(&self) {
        for program in [&self.options.redis, &self.options.valkey, &self.options.memcached] {
            // A missing one is reported, with its remedy, if it is started.
            if let Ok(output) = Command::new(program).arg("--version").output() {
                let version = String::from_utf8_lossy(&output.stdout);
                println!("{}", version.split(" sha=").next().unwrap_or_default().trim());
            }
        }
        println!();
    }

    fn start_without_snapshots(&self, program: &Path, remedy: &str) -> Result<Server> {
        // An empty folder, so that it finds no snapshot to load.
        let folder = tempfile::tempdir()?;
        self.start(
            Command::new(program).args(["--save", "", "--dir"]).arg(folder.path()),
            Protocol::Resp,
            remedy,
        )
    }

    fn start(&self, command: &mut Command, protocol: Protocol, remedy: &str) -> Result<Server> {
        let server = self.on_servers_core(|| Server::spawn(command, protocol));
        let program = command.get_program().display();
        let mut server = server.with_context(|| format!("cannot start {program}; {remedy}"))?;
        server.wait_until_up().with_context(|| format!("{program} does not answer"))?;
        Ok(server)
    }

    /// A child inherits the core of the thread that starts it.
    fn on_servers_core<T>(&self, spawn: impl FnOnce() -> T) -> T {
        let Some(cores) = self.cores else { return spawn() };
        set_for_current(cores.server);
        let spawned = spawn();
        set_for_current(cores.client);
        spawned
    }
}
