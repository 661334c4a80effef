//! Lowering `maxclients` until clients cannot take the file descriptors that the server itself needs.

use std::sync::OnceLock;

use tidewall_settings::Settings;

use crate::state::server::Server;

/// The standard streams, the main runtime, a save, name lookups, and files that are read in passing.
const FIXED: usize = 48;
/// Each worker's runtime has its own poller and wakers.
const PER_THREAD: usize = 4;
/// The HTTP port's connections, and the one that replaces the oldest.
const HTTP: usize = 66;
/// Refused clients that are told why, which takes a handshake.
const TLS_REFUSALS: usize = 32;
/// The node's own connections to each primary of the shared tier.
const PER_PRIMARY: usize = 16;
/// A client's relay connections to each primary: one for commands, and one for tracking.
const PER_CLIENT_AND_PRIMARY: usize = 2;

/// Raises the process's limit on open files toward a number, and gives the limit.
pub type RaiseFileLimit = fn(usize) -> usize;

#[derive(Default)]
pub(crate) struct FileLimit(OnceLock<RaiseFileLimit>);

impl Server {
    /// Keeps `maxclients` within the limit on open files from now on.
    pub fn keep_within_file_limit(&self, raise: RaiseFileLimit) {
        self.file_limit.0.get_or_init(|| raise);
        self.refit_maxclients();
    }

    /// The most clients that `settings` ask for and the limit allows. It logs a change that falls short.
    pub(crate) fn fitting_maxclients(&self, settings: &Settings) -> usize {
        let wanted = settings.maxclients_wanted;
        let Some(raise) = self.file_limit.0.get() else { return wanted };
        let primaries = self.fleet.get().map_or(0, |fleet| fleet.redis.topology().primary_count().max(1));
        let per_client = 1 + primaries * PER_CLIENT_AND_PRIMARY;
        let reserved = reserved(settings) + primaries * PER_PRIMARY;
        let needed = wanted.saturating_mul(per_client).saturating_add(reserved);
        let limit = raise(needed);
        // However much the origins may take, clients must still be able to connect.
        let for_clients = limit.saturating_sub(reserved).max(limit / 8);
        let fitting = wanted.min(for_clients / per_client).max(1);
        if fitting < wanted && fitting != settings.maxclients {
            tracing::warn!(
                "maxclients is lowered from {wanted} to {fitting}, since the system allows {limit} open files; \
                 raise `ulimit -n` to {needed}"
            );
        }
        fitting
    }
}

fn reserved(settings: &Settings) -> usize {
    let listeners = 2 * (settings.bind.len() + settings.bind_hosts.len()) + 1;
    let http = if settings.http.is_some() { HTTP } else { 0 };
    let tls = if settings.tls_port == 0 { 0 } else { TLS_REFUSALS };
    FIXED + settings.threads * PER_THREAD + listeners + http + tls + settings.origin_descriptors
}
