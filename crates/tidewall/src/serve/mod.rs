//! `tidewall serve`: sockets, threads and signals around the command table.

mod backend;
mod backlog;
mod connection;
mod listen;
mod logging;
mod plan;
mod probes;
mod progress;
mod reload;
mod shared;
mod stream;
mod workers;

use std::collections::HashSet;
use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidewall_server::{Server, tuning_of};
use tidewall_shield::Shield;
use tidewall_store::{Store, StoreOptions, panics};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use self::connection::DRAIN_TIMEOUT;
use self::listen::Listeners;
pub use self::logging::Logging;
use self::plan::Feeds;
use self::reload::Reloader;
use self::workers::Workers;
use crate::config::{Config, Flag};

/// How long each step of a stop may take: the last replies, the last invalidations, and the queries under way.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);
/// How often the `save` rules are checked.
const SAVE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub fn run(config: Config, flags: &[Flag]) -> Result<(), Box<dyn Error>> {
    let logging = Logging::start(&config.settings);
    let runtime = new_runtime(&config)?;
    // Install the handlers before any client is answered. Otherwise an early SIGTERM would kill the process without
    // an orderly stop.
    let signals = stop_signals(&runtime)?;
    survive_file_size_limit(&runtime)?;
    Running::start_on(runtime, config, flags, Server::load_snapshot)?.serve_until(signals, &logging)
}

fn new_runtime(config: &Config) -> io::Result<Runtime> {
    let threads = (config.settings.threads / 4).max(2);
    Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_name("origins")
        // Idle threads are given work in turn, so with a longer life the checks alone would keep them all.
        .thread_keep_alive(SAVE_CHECK_INTERVAL * 3 / 2)
        .enable_all()
        .build()
}

fn stop_signals(runtime: &Runtime) -> io::Result<[Signal; 2]> {
    let _context = runtime.enter();
    Ok([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?])
}

/// SIGXFSZ kills by default. Once it has a handler, the save that passed the limit fails as on a full disk.
fn survive_file_size_limit(runtime: &Runtime) -> io::Result<()> {
    const SIGXFSZ: i32 = 25;
    let _context = runtime.enter();
    signal(SignalKind::from_raw(SIGXFSZ)).map(drop)
}

/// A server that is answering clients.
pub struct Running {
    pub server: Arc<Server>,
    pub addresses: Vec<SocketAddr>,
    /// Where it listens, for the log.
    endpoints: String,
    listening: JoinSet<()>,
    workers: Arc<Workers>,
    reloader: Mutex<Reloader>,
    /// Accepts connections and talks to origins, apart from the workers that answer clients.
    runtime: Runtime,
}

impl Running {
    /// Starts empty, whatever snapshot there may be.
    pub fn start(config: Config) -> Result<Self, Box<dyn Error>> {
        Self::start_on(new_runtime(&config)?, config, &[], |_| Ok(()))
    }

    fn start_on(
        runtime: Runtime,
        config: Config,
        flags: &[Flag],
        fill: fn(&Server) -> Result<(), String>,
    ) -> Result<Self, Box<dyn Error>> {
        panics::make_fatal();
        let mut settings = config.settings.clone();
        let _context = runtime.enter();

        let listeners = Listeners::bind(&mut settings)?;
        let addresses = listeners.addresses()?;
        let endpoints = listeners.describe()?;

        let mut options = StoreOptions::default();
        options.threads = settings.threads;
        options.databases = settings.databases;
        options.tuning = tuning_of(&settings);
        options.before_blocking = workers::hand_over_tasks;
        let store = Arc::new(Store::new(&options));
        store.set_restoring(true);
        let mut feeds = Feeds::default();
        let mut shield =
            plan::declare(Shield::builder(Arc::clone(&store)), &config, &HashSet::new(), &mut feeds);
        if let Some(shared) = &config.shared {
            shield = shared::attach(shield, shared);
        }

        let workers = Arc::new(Workers::start(settings.threads)?);
        let server = Arc::new(Server::new(shield.start()?, settings));
        if let Some(shared) = &config.shared {
            backend::attach(&server, shared);
        }
        let reloader = Mutex::new(Reloader::new(&server, config, flags, feeds)?);
        fill(&server)?;
        store.set_restoring(false);
        crate::web::start(&server)?;
        runtime.spawn(Arc::clone(&server).start_doctor());
        let listening = listeners.serve(&server, &workers);
        runtime.spawn(tick(Arc::clone(&server)));
        Ok(Self { server, addresses, endpoints, listening, workers, reloader, runtime })
    }

    /// Returns after SIGTERM, SIGINT or SHUTDOWN.
    pub fn serve_until_stopped(self, logging: &Logging) -> Result<(), Box<dyn Error>> {
        let signals = stop_signals(&self.runtime)?;
        self.serve_until(signals, logging)
    }

    fn serve_until(mut self, mut signals: [Signal; 2], logging: &Logging) -> Result<(), Box<dyn Error>> {
        tracing::info!("Tidewall {} is listening on {}", env!("CARGO_PKG_VERSION"), self.endpoints);
        self.runtime.spawn(progress::show(Arc::clone(&self.server)));
        self.runtime.spawn(exit_past_slow_script(Arc::clone(&self.server)));
        let reason = loop {
            let signal = self.runtime.block_on(self.wait_for_stop(&mut signals, logging));
            if self.server.prepare_to_stop(signal) {
                break signal.unwrap_or("SHUTDOWN");
            }
        };
        tracing::info!("stopping on {reason}");
        // The system takes back the memory far sooner than freeing it key by key would.
        std::mem::forget(Arc::clone(self.server.shield.store()));
        self.listening.abort_all();
        wait_until(DRAIN_TIMEOUT + SHUTDOWN_TIMEOUT, || self.server.clients.count() == 0);
        self.workers.stop();
        self.server.shield.leave_fleet();
        let saved = self.server.finish_stopping();
        self.stop();
        Ok(saved?)
    }

    /// Gives the name of the signal, or `None` for SHUTDOWN.
    async fn wait_for_stop(
        &self,
        [terminated, interrupted]: &mut [Signal; 2],
        logging: &Logging,
    ) -> Option<&'static str> {
        let mut reloader = self.reloader.lock().await;
        tokio::select! {
            _ = terminated.recv() => Some("SIGTERM"),
            _ = interrupted.recv() => Some("SIGINT"),
            () = self.server.shutdown.notified() => None,
            never = logging.follow(self.server.watch_settings()) => match never {},
            never = reloader.serve(&self.server) => match never {},
            never = save_when_due(&self.server) => match never {},
        }
    }

    /// Closes every connection, and then those to origins.
    pub fn stop(self) {
        self.workers.stop();
        let published =
            async { tokio::time::timeout(SHUTDOWN_TIMEOUT, self.server.shield.published()).await };
        if !matches!(self.runtime.block_on(published), Ok(Ok(()))) && self.server.shield.owes_changes() {
            tracing::warn!(
                "some invalidations did not reach the shared tier; run TW.INVALIDATE on another node"
            );
        }
        let is_querying = || self.server.shield.origins().iter().any(|origin| origin.status().running > 0);
        wait_until(SHUTDOWN_TIMEOUT, || !is_querying());
        self.runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
    }
}

/// Blocks for `limit` at most.
fn wait_until(limit: Duration, is_done: impl Fn() -> bool) {
    let deadline = Instant::now() + limit;
    while !is_done() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// An orderly stop waits for the running command, and a script that has written may never end. Stopping the script
/// instead would show its half-done work to clients, or to a save that is waiting.
async fn exit_past_slow_script(server: Arc<Server>) {
    server.shutdown_without_saving.notified().await;
    while !server.is_script_slow() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    tracing::warn!("stopping on SHUTDOWN, in the middle of a script");
    std::process::exit(0);
}

async fn tick(server: Arc<Server>) {
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        server.tick();
    }
}

/// Beginning a save waits for the store, and signals and SHUTDOWN must be handled meanwhile.
async fn save_when_due(server: &Arc<Server>) -> Infallible {
    loop {
        tokio::time::sleep(SAVE_CHECK_INTERVAL).await;
        let server = Arc::clone(server);
        // A panic has been reported by its own thread.
        let _ = tokio::task::spawn_blocking(move || server.save_if_due()).await;
    }
}
