//! Keeps a pool's connections on the server that its URL leads to.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout};

use super::pool::Pool;
use super::{Driver, Fault, Session};
use crate::destination::{Destination, Instance, PROBE_INTERVAL, Sighting};
use crate::password::escape_credentials;
use crate::redact::redact;
use crate::{OriginOptions, Warning};

const NEEDS_SETTLE: &str = "url is a replica, which may give an old row just after its key was invalidated; set \
                            settle above the replica's lag, or follow changes";

pub(super) struct Whereabouts {
    pub destination: Arc<Destination>,
    probe_timeout: Duration,
    probes: Mutex<Option<JoinHandle<()>>>,
    /// The URL, if it is unsafe for it to be a replica.
    unsettled_url: Option<String>,
    /// The last server that was asked whether it is one.
    asked: Mutex<Option<Instance>>,
    has_warned: AtomicBool,
}

impl Whereabouts {
    pub fn new(options: &OriginOptions, destination: Arc<Destination>) -> Self {
        let is_unsettled = options.follow.is_none() && options.settle.is_zero();
        Self {
            destination,
            probe_timeout: options.check_timeout(),
            probes: Mutex::default(),
            unsettled_url: is_unsettled.then(|| redact(&escape_credentials(&options.url))),
            asked: Mutex::default(),
            has_warned: AtomicBool::new(false),
        }
    }

    /// Asks a new connection where it is. `None` if its server cannot tell.
    pub async fn sight(&self, session: &mut impl Session) -> Result<Option<Sighting>, Fault> {
        let Some(instance) = if_supported(session.instance().await)? else { return Ok(None) };
        if let Some(url) = &self.unsettled_url
            && !self.has_warned.load(Relaxed)
            && self.asked.lock().replace(instance.clone()).as_ref() != Some(&instance)
            && if_supported(session.is_replica().await)?
            && !self.has_warned.swap(true, Relaxed)
        {
            tracing::warn!("{url}: {NEEDS_SETTLE}");
        }
        Ok(Some(self.destination.sight(instance)))
    }

    pub async fn check(&self, session: &mut impl Session) -> Result<Option<Warning>, Fault> {
        let needs_settle = self.unsettled_url.is_some() && if_supported(session.is_replica().await)?;
        Ok(needs_settle.then(|| Warning::new("settle", NEEDS_SETTLE)))
    }

    /// Starts the probes, which end when the pool has no connection left.
    pub fn keep_probing<D: Driver>(&self, pool: &Arc<Pool<D>>) {
        let mut probes = self.probes.lock();
        if probes.as_ref().is_none_or(JoinHandle::is_finished) {
            *probes = Some(tokio::spawn(probe_while_connected(Arc::downgrade(pool))));
        }
    }
}

async fn probe_while_connected<D: Driver>(pool: Weak<Pool<D>>) {
    let mut earliest = Instant::now();
    while let Some(due) = pool.upgrade().map(|pool| pool.whereabouts.destination.next_probe()) {
        sleep_until(due.max(earliest)).await;
        let Some(pool) = pool.upgrade().filter(|pool| pool.has_connections()) else { return };
        let Whereabouts { destination, probe_timeout, .. } = &*pool.whereabouts;
        // A feed makes probes of its own.
        if destination.next_probe() > Instant::now() {
            continue;
        }
        earliest = Instant::now() + PROBE_INTERVAL;
        // After a failure the connections stay, since a server that takes no more of them still answers those.
        if let Ok(Ok(Some(instance))) = timeout(*probe_timeout, probe(&pool.driver)).await {
            destination.confirm(&instance);
        }
    }
}

async fn probe(driver: &impl Driver) -> Result<Option<Instance>, Fault> {
    let mut session = driver.connect().await?;
    let instance = session.instance().await;
    session.abort();
    instance
}

/// A server that only speaks the protocol may refuse the question.
fn if_supported<T: Default>(answer: Result<T, Fault>) -> Result<T, Fault> {
    match answer {
        Err(Fault::Origin(_) | Fault::Rejected(_) | Fault::Data(_)) => Ok(T::default()),
        answer => answer,
    }
}
