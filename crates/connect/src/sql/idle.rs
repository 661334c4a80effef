//! Connections that wait for their next statement.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_shield::{Allowance, BufferCharge};
use tokio::time::{Instant, sleep_until};

use super::{SHORT_ROW, Session};

/// Firewalls forget idle connections without telling either end.
const LONGEST_IDLE: Duration = Duration::from_secs(120);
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

struct Waiting<S> {
    connection: Connection<S>,
    kept_until: Instant,
}

/// The most recently used last.
pub(super) struct Idle<S>(Mutex<Vec<Waiting<S>>>);

impl<S: Session> Idle<S> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::default()))
    }

    /// If none suits, it leaves no more than `most` waiting, to make way for a new one.
    pub fn take(&self, allowance: &Allowance, most: usize) -> Option<Connection<S>> {
        self.close_expired();
        let mut all = self.0.lock();
        let found = all.iter().rposition(|waiting| waiting.connection.session.suits(allowance));
        if found.is_none() {
            let surplus = all.len().saturating_sub(most);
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
        self.0.lock().push(Waiting { connection, kept_until: grown_until.unwrap_or(now + LONGEST_IDLE) });
        if let Some(kept_until) = grown_until.filter(|&until| longest_row > SHORT_ROW || until <= now) {
            let idle = Arc::downgrade(self);
            tokio::spawn(async move {
                sleep_until(kept_until).await;
                idle.upgrade().inspect(|idle| idle.close_expired());
            });
        }
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    fn close_expired(&self) {
        let now = Instant::now();
        self.0.lock().retain(|waiting| now < waiting.kept_until);
    }
}
