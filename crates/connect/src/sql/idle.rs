//! Connections that wait for their next statement.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_shield::Allowance;
use tidewall_shield::internal::BufferCharge;
use tokio::time::{Instant, sleep_until};

use super::{SHORT_ROW, Session};
use crate::destination::{Destination, Sighting};

/// Firewalls forget connections without telling either end, and a balancer spreads only new ones. With the time until
/// the next probe closes an idle one, this stays within a minute.
const MAX_AGE: Duration = Duration::from_secs(55);
/// Connections that were opened together are replaced over this time.
const AGE_SPREAD_MS: u64 = 10_000;
/// Drivers never shrink their buffers, so a connection is closed this long after its last long row.
const GROWN_BUFFERS_KEPT_FOR: Duration = Duration::from_secs(1);

pub(super) struct Connection<S> {
    pub session: S,
    sighting: Option<Sighting>,
    expires_at: Instant,
    grown: Option<GrownBuffers>,
}

struct GrownBuffers {
    charge: BufferCharge,
    kept_until: Instant,
}

impl<S> Connection<S> {
    pub fn new(session: S, sighting: Option<Sighting>) -> Self {
        let life = MAX_AGE - Duration::from_millis(RandomState::new().hash_one(()) % AGE_SPREAD_MS);
        Self { session, sighting, expires_at: Instant::now() + life, grown: None }
    }
}

struct IdleConnection<S> {
    connection: Connection<S>,
    kept_until: Instant,
}

pub(super) struct IdleConnections<S> {
    /// The most recently used last.
    all: Mutex<Vec<IdleConnection<S>>>,
    destination: Arc<Destination>,
}

impl<S: Session> IdleConnections<S> {
    pub fn new(destination: Arc<Destination>) -> Arc<Self> {
        Arc::new(Self { all: Mutex::default(), destination })
    }

    /// Takes a connection that fits the allowance. If there is none, closes all but `max_idle` to make room for a
    /// new one.
    pub fn take(&self, allowance: &Allowance, max_idle: usize) -> Option<Connection<S>> {
        self.close_expired();
        let mut all = self.all.lock();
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
        let kept_until = grown_until.map_or(connection.expires_at, |until| until.min(connection.expires_at));
        self.all.lock().push(IdleConnection { connection, kept_until });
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
        self.all.lock().clear();
    }

    pub fn is_empty(&self) -> bool {
        self.close_expired();
        self.all.lock().is_empty()
    }

    fn close_expired(&self) {
        let now = Instant::now();
        let is_in_place = |sighting: &Sighting| self.destination.admits(sighting);
        let has_expired = |entry: &mut IdleConnection<S>| {
            now >= entry.kept_until || !entry.connection.sighting.as_ref().is_none_or(is_in_place)
        };
        let expired: Vec<_> = self.all.lock().extract_if(.., has_expired).collect();
        // MySQL logs a warning for each connection that is merely dropped.
        for entry in expired {
            entry.connection.session.abort();
        }
    }
}
