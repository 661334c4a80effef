//! Starting a server.

use std::sync::Arc;
use std::time::Duration;

use tidewall_server::{Server, tuning_of};
use tidewall_settings::{Setting, Settings};
use tidewall_shield::internal::Clock;
use tidewall_shield::{Builder, Limits, Loader, Shield, SourceOptions};
use tidewall_store::{Store, StoreOptions};
use tidewall_testclient::{Talk, words};

use super::connection::Pipe;
use super::executor::Executor;
use super::{Client, MILLISECOND};

/// Two threads' worth of shards. A script's timeout is in real time, so it is one that only a hang reaches.
const DEFAULT_FLAGS: &str = "--threads 2 --script-timeout 60s";

pub struct Node {
    server: Arc<Server>,
    pub(super) executor: Executor,
}

/// A server with no sources. `flags` are as on the command line: `--maxmemory 8mb`.
pub fn start(flags: &str) -> Node {
    Node::start(flags, |shield| shield)
}

impl Node {
    /// `declare` adds origins and sources. It returns when their gates are built and their keys are warm.
    pub fn start(flags: &str, declare: impl FnOnce(Builder) -> Builder) -> Self {
        let settings = parse_flags(&format!("{DEFAULT_FLAGS} {flags}"));
        let mut options = StoreOptions::default();
        options.threads = settings.threads;
        options.databases = settings.databases;
        options.tuning = tuning_of(&settings);

        let executor = Executor::new();
        let context = executor.enter();
        let shield = Shield::builder(Arc::new(Store::new(&options))).clock(Clock::following_tokio());
        let server = Arc::new(Server::new(declare(shield).start().unwrap(), settings));
        tokio::spawn(maintain(Arc::clone(&server)));
        drop(context);

        let node = Self { server, executor };
        node.wait_until_ready();
        node
    }

    pub fn client(&self) -> Client {
        Client::new(Pipe::connect(&self.server, &self.executor))
    }

    /// A client that waits in `command`.
    #[track_caller]
    pub fn blocked(&self, command: &str) -> Client {
        let mut watcher = self.client();
        let mut client = self.client();
        let before = watcher.figure("blocked_clients");
        client.send(words(command));
        assert_eq!(watcher.figure("blocked_clients"), before + 1);
        client
    }

    pub fn store(&self) -> &Store {
        self.server.shield.store()
    }

    /// Moves the clock, and runs every timer on the way.
    pub fn advance(&self, duration: Duration) {
        self.executor.advance(duration);
    }

    fn wait_until_ready(&self) {
        let mut client = self.client();
        if client.call(["PING"]).error_code() == Some("NOAUTH") {
            return;
        }
        for _ in 0..1000 {
            if client.info("shield", "shield_ready").as_deref() == Some("1") {
                return;
            }
            self.advance(10 * MILLISECOND);
        }
        panic!("the shield never became ready");
    }
}

/// A source with one origin to itself.
pub(super) struct SourcePlan<'a> {
    pub name: &'a str,
    pub origin: &'a str,
    pub loader: Arc<dyn Loader>,
    pub options: SourceOptions,
}

impl SourcePlan<'_> {
    /// Its keys are `NAME:{id}`.
    pub(super) fn declare(self, shield: Builder) -> Builder {
        let mut limits = Limits::default();
        limits.timeout = Duration::from_secs(25);
        let pattern = format!("{}:{{id}}", self.name).parse().unwrap();
        shield.origin(self.origin, limits).source(self.name, pattern, self.origin, self.loader, self.options)
    }
}

fn parse_flags(flags: &str) -> Settings {
    let mut settings = Settings::default();
    let words: Vec<_> = flags.split_whitespace().collect();
    for flag in words.chunks(2) {
        let setting = Setting::find(flag[0].trim_start_matches("--")).unwrap();
        setting.set(&mut settings, flag[1]).unwrap();
    }
    settings
}

/// Does the work of the shield's upkeep thread, which cannot follow a paused clock and is not started.
async fn maintain(server: Arc<Server>) {
    loop {
        let pause = server.shield.store().maintain(|| server.shield.now());
        tokio::time::sleep(pause.max(MILLISECOND)).await;
    }
}
