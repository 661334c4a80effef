//! A small server under a paused clock, and clients that drive their sessions as a connection does.

use std::sync::Arc;
use std::time::Duration;

use tidewall_resp::{Output, Reply};
use tidewall_server::{Addresses, Client, Server, Session, Stop};
use tidewall_settings::Settings;
use tidewall_shield::internal::Clock;
use tidewall_shield::{GateOptions, LeaseOptions, Limits, Shield, SourceOptions};
use tidewall_store::{Store, StoreOptions};

use crate::origin::Rows;
use crate::wire;

/// Longer than a quick load, so that only what really blocks is left waiting.
const BLOCKED_AFTER: Duration = Duration::from_millis(5);

pub fn within_runtime(work: impl Future<Output = ()>) {
    fastrand::seed(1);
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(work);
}

/// With sources, `user:ID` is a row, `row:ID` a gated hash and `page:ID` leased.
pub fn start_server(has_sources: bool) -> Server {
    let mut options = StoreOptions::default();
    options.threads = 1;
    options.databases = 3;
    options.seed = Some(1);
    let mut shield = Shield::builder(Arc::new(Store::new(&options))).clock(Clock::following_tokio());
    if has_sources {
        let mut rows = SourceOptions::default();
        let mut lease = LeaseOptions::new(Duration::from_secs(1));
        let second = Duration::from_secs(1);
        rows.ttl = Some(second);
        rows.stale_while_revalidate = second;
        rows.stale_if_error = 10 * second;
        lease.stale_while_revalidate = second;
        let mut gated = rows.clone();
        gated.gate = Some(GateOptions::default());
        shield = shield
            .origin("db", Limits::default())
            .source("user", "user:{id}".parse().unwrap(), "db", Arc::new(Rows { are_hashes: false }), rows)
            .source("row", "row:{id}".parse().unwrap(), "db", Arc::new(Rows { are_hashes: true }), gated)
            .lease_source("page", "page:{id}".parse().unwrap(), lease);
    }
    let mut settings = Settings::default();
    settings.maxmemory = 2 << 20;
    settings.databases = options.databases;
    settings.script_timeout = Duration::from_millis(50);
    // Nothing can be written beneath it.
    settings.dir = "/dev/null".into();
    Server::new(shield.start().unwrap(), settings)
}

pub struct Caller<'s> {
    server: &'s Server,
    client: Arc<Client>,
    session: Session<'s>,
    pending_input: Vec<u8>,
    pub is_closed: bool,
}

impl<'s> Caller<'s> {
    /// `None` if the server turns it away.
    pub fn connect(server: &'s Server) -> Option<Self> {
        let (client, _charge) = server.connect(Addresses::unix("fuzz")).ok()?;
        let session = Session::new(server, Arc::clone(&client));
        Some(Self { server, client, session, pending_input: Vec::new(), is_closed: false })
    }

    pub fn send(&mut self, words: &[impl AsRef<[u8]>]) {
        self.pending_input.extend(wire::request(words));
    }

    pub fn has_pending_input(&self) -> bool {
        !self.pending_input.is_empty()
    }

    /// Runs what was sent, until it is done or blocks, and gives the output.
    pub async fn run(&mut self) -> Vec<u8> {
        let mut output = Vec::new();
        let mut out = Output::default();
        while !self.is_closed && (self.has_pending_input() || self.client.has_pushes()) {
            let (done, stop) = self.session.run(&self.pending_input, &mut out);
            self.pending_input.drain(..done);
            output.extend(out.take_bytes());
            match stop {
                Stop::Close => self.is_closed = true,
                Stop::Yield => {}
                Stop::Waiting if tokio::time::timeout(BLOCKED_AFTER, self.session.wait()).await.is_ok() => {}
                Stop::Waiting => break,
                Stop::NeedsInput => {
                    assert!(self.pending_input.is_empty(), "a whole request was left");
                    break;
                }
            }
        }
        output
    }
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        self.server.clients.unregister(&self.client);
    }
}

/// For a command that has exactly one reply, and does not block.
pub async fn ask(caller: &mut Caller<'_>, words: &[&[u8]]) -> Vec<u8> {
    caller.send(words);
    let reply = caller.run().await;
    assert_eq!(wire::replies(&reply, false).len(), 1, "{}", reply.escape_ascii());
    reply
}

/// Whatever a key holds, RESTORE takes its DUMP, and makes as much of it.
pub async fn check_copy(caller: &mut Caller<'_>, key: &[u8]) {
    let dump = ask(caller, &[b"DUMP", key]).await;
    let Some(payload) = Reply(&dump).text().filter(|_| !Reply(&dump).is_null()) else { return };
    let restored = ask(caller, &[b"RESTORE", b"copied", b"0", payload, b"REPLACE"]).await;
    if !restored.starts_with(b"-OOM") {
        assert_eq!(restored.escape_ascii().to_string(), "+OK\\r\\n", "of {}", key.escape_ascii());
        assert_eq!(ask(caller, &[b"DUMP", b"copied"]).await.len(), dump.len());
    }
}
