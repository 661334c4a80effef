//! Connections that wait for their next statement.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_shield::Allowance;
use tidewall_shield::internal::BufferCharge;
use tokio::time::{Instant, sleep_until};

use super::{SHORT_ROW, Session};

/// Firewalls forget idle connections without telling either end.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// Drivers never shrink their buffers, so a connection is closed this long after its last long row.
const GROWN_BUFFERS_KEPT_FOR: Duration = Duration::from_secs(1);

pub(super) struct Connection<S> {
    pub session: S,
    grown: Option<GrownBuffers>,
}

struct GrownBuffers {
    charge: BufferCharge,
    kept_until: Instant,
}

impl<S> Connection<S> {
    pub fn new(session: S) -> Self {
        Self { session, grown: None }
    }
}

struct IdleConnection<S> {
    connection: Connection<S>,
    kept_until: Instant,
}

/// The most recently used last.
pub(super) struct IdleConnections<S>(Mutex<Vec<IdleConnection<S>>>);

impl<S: Session> IdleConnections<S> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::default()))
    }

    /// Takes a connection that fits the allowance. If there is none, closes all but `max_idle` to make room for a
    /// new one.
    pub fn take(&self, allowance: &Allowance, max_idle: usize) -> Option<Connection<S>> {
        self.close_expired();
        let mut all = self.0.lock();
        let found = all.iter().rposition(|entry| entry.connection.session.fits_allowance(allowance));
        if found.is_none() {
            let surplus = all.len().saturating_sub(max_idle);
            all.drain(..surplus);
        }
        Some(all.remove(found?).connection)
    }

    /// Keeps the connection, unless its buffers have grown too large.
    pub fn put(self: &Arc<Self>, mut connection: Connection<S>, allowance: &Allowance) {
        let now = Instant::now();
        let longest_row = connection.session.take_longest_row();
        if longest_row > SHORT_ROW {
            let before = connection.grown.take().map_or(0, |grown| grown.charge.bytes());
            let Some(charge) = allowance.keep_buffers(before.max(2 * longest_row)) else { return };
            connection.grown = Some(GrownBuffers { charge, kept_until: now + GROWN_BUFFERS_KEPT_FOR });
        }
        let grown_until = connection.grown.as_ref().map(|grown| grown.kept_until);
        self.0
            .lock()
            .push(IdleConnection { connection, kept_until: grown_until.unwrap_or(now + IDLE_TIMEOUT) });
        if let Some(kept_until) = grown_until.filter(|&until| longest_row > SHORT_ROW || until <= now) {
            let idle = Arc::downgrade(self);
            tokio::spawn(async move {
                sleep_until(kept_until).await;
                if let Some(idle) = idle.upgrade() {
                    idle.close_expired();
                }
            });
        }
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    fn close_expired(&self) {
        let now = Instant::now();
        self.0.lock().retain(|entry| now < entry.kept_until);
    }
}
