//! Finds the servers behind an origin's URLs, and notices when they are no longer the same.

use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::primacy::{Frequency, Proof, TERM};
use super::servers::{Relation, Server, Servers, View, Visibility};
use crate::destination::{Destination, Instance};
use crate::sql::Fault;
use crate::{OriginOptions, Warning};

const VIEW_PAUSE: Duration = Duration::from_millis(2);
/// Bounds the connections that strict reads open, where each needs a new one.
pub(super) const RECONNECT_PAUSE: Duration = Duration::from_millis(20);
pub(super) const MOVED: &str = "url has come to lead to another server";
pub(super) const NO_PRIMARY: &str = "the followed server is a replica, so the primary's position is unknown; point changes-url at the primary";

type DriverOf<S> = <<S as Servers>::Server as Server>::Driver;

pub(crate) struct Locator<S: Servers> {
    loads: DriverOf<S>,
    /// For a `changes-url`.
    log: Option<DriverOf<S>>,
    pub(super) destination: Arc<Destination>,
    pub(super) settle: Duration,
    pub(super) frequency: Mutex<Frequency>,
    timeout: Duration,
}

pub(super) struct Located<S> {
    pub servers: S,
    pub loads: Instance,
    pub log: Instance,
    /// No connection of these is older.
    pub opened_at: Instant,
}

/// Connections that can tell what loads see, with no stream.
pub(super) struct Witness<S: Servers> {
    kind: WitnessKind<S>,
    opened_at: Instant,
}

enum WitnessKind<S: Servers> {
    Primary(S::Server),
    Pair(Located<S>),
}

impl<S: Servers> Witness<S> {
    pub fn has_expired(&self) -> bool {
        self.opened_at.elapsed() >= TERM
    }
}

impl<S: Servers> Locator<S> {
    pub fn new(
        loads: DriverOf<S>,
        log: Option<DriverOf<S>>,
        options: &OriginOptions,
        destination: Arc<Destination>,
    ) -> Arc<Self> {
        Arc::new(Self {
            loads,
            log,
            destination,
            settle: options.settle,
            frequency: Mutex::default(),
            timeout: options.check_timeout(),
        })
    }

    /// Verifies that loads and the log belong together.
    pub async fn check(&self) -> Result<Option<Warning>, Fault> {
        let located = self.locate().await?;
        let layout = located.servers.layout();
        match &layout.relation {
            Relation::Unknown(error) if self.settle.is_zero() => Err(error.clone().into()),
            _ if layout.has_primary => Ok(None),
            _ => Ok(Some(Warning::new(
                "follow-changes",
                format!("TW.SYNC and strict reads will fail: {NO_PRIMARY}"),
            ))),
        }
    }

    /// As [`check`](Self::check), but a replica whose position cannot be read passes.
    pub async fn check_relation(&self) -> Result<(), Fault> {
        if self.log.is_some() {
            self.locate().await?;
        }
        Ok(())
    }

    /// Opens new connections.
    pub(super) async fn locate(&self) -> Result<Located<S>, Fault> {
        let opened_at = Instant::now();
        let loads = self.visit_loads().await?;
        self.locate_from(loads, opened_at).await
    }

    /// Fails unless new connections find the log's server where it was, and in the same role.
    pub(super) async fn verify(&self, known: &Located<S>) -> Result<(), Fault> {
        let found = self.locate().await?;
        let [before, now] = [known, &found].map(|located| located.servers.layout());
        if found.log != known.log {
            let setting = if self.log.is_some() { "changes-url" } else { "url" };
            return Err(Fault::Origin(format!("{setting} has come to lead to another server")));
        }
        let has_same_relation =
            found.loads != known.loads || discriminant(&before.relation) == discriminant(&now.relation);
        if !has_same_relation || before.has_primary != now.has_primary {
            return Err(Fault::Origin("a server has been promoted or demoted".into()));
        }
        Ok(())
    }

    /// Whether the URLs are shown to lead where they did, though a server takes no more connections.
    pub(super) async fn is_refused_by(&self, known: &Located<S>) -> bool {
        let Some(log) = &self.log else { return is_reached(known, &known.log, &self.loads).await };
        for (driver, instance) in [(&self.loads, &known.loads), (log, &known.log)] {
            let is_there = match self.bounded(S::Server::visit(driver)).await {
                Ok(server) => server.instance() == instance,
                Err(Fault::TooManyConnections(_)) => is_reached(known, instance, driver).await,
                Err(_) => false,
            };
            if !is_there {
                return false;
            }
        }
        true
    }

    /// Returns once loads see all that was acknowledged before the call. Gives the connections to use next time.
    pub(super) async fn until_visible(&self, kept: Option<Witness<S>>) -> Result<Option<Witness<S>>, Fault> {
        let proof = self.frequency.lock().count(Instant::now());
        if let Some(mut witness) = kept.filter(|witness| proof == Proof::Recent && !witness.has_expired())
            && let Ok(true) = self.ask(&mut witness.kind).await
        {
            return Ok(Some(witness));
        }
        sleep(RECONNECT_PAUSE).await;
        let opened_at = Instant::now();
        let loads = self.visit_loads().await?;
        if loads.was_primary() {
            return Ok(Some(Witness { kind: WitnessKind::Primary(loads), opened_at }));
        }
        let mut kind = WitnessKind::Pair(self.locate_from(loads, opened_at).await?);
        // The connections are new, so even a server that is read-only is where the URL leads.
        let is_writable = self.ask(&mut kind).await?;
        Ok(is_writable.then_some(Witness { kind, opened_at }))
    }

    /// Waits until the witness's server for loads shows all that its primary has committed. Says whether that is
    /// sure to be the primary still.
    async fn ask(&self, witness: &mut WitnessKind<S>) -> Result<bool, Fault> {
        let (instance, is_writable) = match witness {
            WitnessKind::Primary(server) => {
                (server.instance().clone(), self.bounded(server.is_writable()).await?)
            }
            WitnessKind::Pair(located) => {
                (located.loads.clone(), until_replica_shows(&located.servers).await?)
            }
        };
        self.destination.moves_if_at(&instance).ok_or_else(|| Fault::Origin(MOVED.into()))?;
        Ok(is_writable)
    }

    async fn visit_loads(&self) -> Result<S::Server, Fault> {
        let loads = self.bounded(S::Server::visit(&self.loads)).await?;
        self.destination.confirm(loads.instance());
        Ok(loads)
    }

    async fn locate_from(&self, loads: S::Server, opened_at: Instant) -> Result<Located<S>, Fault> {
        let log = match &self.log {
            Some(driver) => Some(self.bounded(S::Server::visit(driver)).await?),
            None => None,
        };
        Ok(Located {
            loads: loads.instance().clone(),
            log: log.as_ref().unwrap_or(&loads).instance().clone(),
            servers: self.bounded(S::relate(loads, log, self.timeout)).await?,
            opened_at,
        })
    }

    async fn bounded<T>(&self, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        timeout(self.timeout, work).await.unwrap_or(Err(Fault::TimedOut(self.timeout)))
    }
}

async fn is_reached<S: Servers>(known: &Located<S>, instance: &Instance, driver: &DriverOf<S>) -> bool {
    let Some(server) = known.servers.each().find(|server| server.instance() == instance) else {
        return false;
    };
    server.is_reached_by(driver).await
}

/// Says whether the primary takes writes.
async fn until_replica_shows<S: Servers>(servers: &S) -> Result<bool, Fault> {
    let layout = servers.layout();
    match &layout.relation {
        Relation::Unknown(error) => return Err(error.clone().into()),
        _ if !layout.has_primary => return Err(Fault::Origin(NO_PRIMARY.into())),
        Relation::OneServer | Relation::LogFromReplica => return Ok(false),
        Relation::LoadsFromReplica => {}
    }
    let is_read_only = servers.log_end().await?.is_read_only;
    let commit = servers.latest_commit().await?;
    let started = Instant::now();
    while servers.view().await?.shows(&commit, Duration::ZERO) != Visibility::Visible {
        sleep(VIEW_PAUSE.max(started.elapsed() / 8)).await;
    }
    Ok(!is_read_only)
}
