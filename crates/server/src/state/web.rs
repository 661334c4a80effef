//! The way in for HTTP: who may see the dashboard, and the figures that it and the metrics are given.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidewall_acl::log::{Reason, Refusal};

use crate::state::server::Server;

/// A user who has logged in over HTTP.
pub struct Viewer {
    /// False for a user who takes any password.
    pub knew_password: bool,
    /// Whether it may run INFO and read every key, which is more than the dashboard shows.
    pub may_look: bool,
}

pub struct Vitals {
    pub uptime: Duration,
    pub clients: usize,
    pub connections: u64,
    pub rejected_connections: u64,
    pub evicted_clients: u64,
    pub wrong_passwords: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// Calls, for each command that has been used.
    pub commands: Vec<(&'static str, u64)>,
    /// Error replies, by their code.
    pub errors: BTreeMap<String, u64>,
    pub snapshots: u64,
    pub is_snapshot_failing: bool,
    /// In Unix seconds. Before the first, it is the start.
    pub last_snapshot: u64,
    pub unsaved_changes: u64,
}

impl Server {
    /// Logs in with a name and a password, or with nothing as the default user. A browser's prompt invites
    /// a name even where there are no users, so one that is nobody's means the default user too.
    pub fn viewer(&self, login: Option<(&[u8], &[u8])>, peer: SocketAddr) -> Option<Viewer> {
        let named = login.and_then(|(name, _)| self.access.user(name));
        let user = named.unwrap_or_else(|| self.access.default_user());
        if !login.map_or_else(|| user.is_open(), |(_, password)| user.accepts(password)) {
            // A browser always tries without a password first.
            login?;
            let refusal = Refusal::new(Reason::Auth, "http", b"AUTH", user.name.as_bytes());
            let capacity = self.settings().acllog_max_len;
            self.access.log.lock().add(refusal, format!("addr={peer}"), self.shield.now(), capacity);
            return None;
        }
        // By its own name, which `rename-command` may have taken from requests.
        let info = self.catalogue.find("info").expect("INFO is a command");
        let may_look = user.may_read_any_key(info, &[b"info"]);
        Some(Viewer { knew_password: !user.takes_any_password(), may_look })
    }

    pub fn vitals(&self) -> Vitals {
        let totals = self.clients.totals();
        let tally = &self.diagnostics.tally;
        let changes = self.changes();
        let saving = self.persistence.saver.status();
        Vitals {
            uptime: self.started.elapsed(),
            clients: self.clients.list().len(),
            connections: totals.connections,
            rejected_connections: self.clients.rejected.load(Relaxed),
            evicted_clients: self.clients.evicted.load(Relaxed),
            wrong_passwords: self.access.denials().auth,
            bytes_in: totals.bytes_in,
            bytes_out: totals.bytes_out,
            commands: tally
                .commands(self.catalogue)
                .iter()
                .map(|(name, counts)| (*name, counts.calls))
                .collect(),
            errors: tally.errors().by_code,
            snapshots: saving.saves,
            is_snapshot_failing: saving.has_failed(),
            last_snapshot: saving.last_save(),
            unsaved_changes: saving.unsaved_changes(changes),
        }
    }
}
