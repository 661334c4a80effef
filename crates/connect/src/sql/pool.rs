//! Connections, and the guarantee that no statement outlives its caller.
//!
//! Dropping a future does not stop a query. So each job runs in a task of its own, which holds the
//! connection and its slot, and cancels in the database when time is up or the caller has gone.

use std::future;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use tidewall_shield::Allowance;
use tidewall_store::panics;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use super::idle::{Connection, IdleConnections};
use super::locate::Whereabouts;
use super::{Driver, Fault, Session};
use crate::identity::Identity;

/// A cancel that arrives between two statements is lost, so it is repeated with exponential backoff.
const FIRST_CANCEL_PAUSE: Duration = Duration::from_millis(100);
const MIN_GRACE_PERIOD: Duration = Duration::from_secs(2);

pub(super) type Work<'a, T> = Pin<Box<dyn Future<Output = Result<T, Fault>> + Send + 'a>>;

#[derive(Clone, Copy)]
pub(super) struct Deadline {
    pub instant: Instant,
    pub timeout: Duration,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self { instant: Instant::now() + timeout, timeout }
    }
}

/// Says when a job must stop.
struct StopSignal {
    deadline: Option<Deadline>,
    caller: oneshot::Sender<()>,
}

impl StopSignal {
    async fn race<T>(&mut self, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let deadline = self.deadline;
        let expiry = async move {
            let Some(deadline) = deadline else { return future::pending().await };
            sleep_until(deadline.instant).await;
            deadline.timeout
        };
        tokio::select! {
            // A cancelled statement can look like a success, so the deadline is checked first.
            biased;
            timeout = expiry => Err(Fault::TimedOut(timeout)),
            () = self.caller.closed() => Err(Fault::TimedOut(Duration::ZERO)),
            outcome = work => outcome,
        }
    }

    /// How long a cancelled statement may take to end before its connection is given up.
    fn grace_period(&self) -> Duration {
        self.deadline.map_or(MIN_GRACE_PERIOD, |deadline| MIN_GRACE_PERIOD.max(deadline.timeout * 4))
    }
}

pub(super) struct Pool<D: Driver> {
    pub driver: D,
    pub whereabouts: Arc<Whereabouts>,
    max_connections: usize,
    slots: Semaphore,
    idle: Arc<IdleConnections<D::Session>>,
    pub identity: Identity,
}

impl<D: Driver> Pool<D> {
    pub fn new(driver: D, max_connections: usize, whereabouts: Whereabouts) -> Self {
        Self {
            driver,
            idle: IdleConnections::new(Arc::clone(&whereabouts.destination)),
            whereabouts: Arc::new(whereabouts),
            max_connections,
            identity: Identity::default(),
            slots: Semaphore::new(max_connections),
        }
    }

    /// Learns the origin's identity if it can, and from then on from each new connection.
    pub async fn identify(self: &Arc<Self>, deadline: Deadline) {
        let attempt = async {
            if let Ok(description) = self.run(deadline, |session| Box::pin(session.identity())).await {
                self.identity.set(Some(&description));
            }
        };
        self.identity.want(attempt).await;
    }

    /// It closes those that are past their time.
    pub fn has_connections(&self) -> bool {
        !self.idle.is_empty() || self.slots.available_permits() < self.max_connections
    }

    async fn connect(self: &Arc<Self>, allowance: &Allowance) -> Result<Connection<D::Session>, Fault> {
        let mut session = self.driver.connect_within(allowance).await?;
        if self.identity.is_wanted() {
            self.identity.set(session.identity().await.ok().as_deref());
        }
        let sighting = self.whereabouts.sight(&mut session).await?;
        if sighting.is_some() {
            self.whereabouts.keep_probing(self);
        }
        Ok(Connection::new(session, sighting))
    }

    /// Runs `job` on a pooled connection, and again on a new one if that turns out to be dead.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        deadline: Deadline,
        job: impl Fn(&mut D::Session) -> Work<'_, T> + Send + Sync + 'static,
    ) -> Result<T, Fault> {
        self.run_within(deadline, Allowance::unlimited(), job).await
    }

    /// As [`run`](Self::run), for a load. The allowance is held until the driver has let go of the result.
    pub async fn run_within<T: Send + 'static>(
        self: &Arc<Self>,
        deadline: Deadline,
        allowance: Allowance,
        job: impl Fn(&mut D::Session) -> Work<'_, T> + Send + Sync + 'static,
    ) -> Result<T, Fault> {
        let pool = Arc::clone(self);
        spawn_job(Some(deadline), move |mut stop| async move {
            let _slot = stop.race(async { Ok(pool.slots.acquire().await) }).await?;
            if let Some(connection) = pool.idle.take(&allowance, pool.slots.available_permits()) {
                match pool.run_on(connection, deadline, &allowance, &mut stop, &job).await {
                    Err(Fault::Lost(_)) => {}
                    outcome => return outcome,
                }
            }
            let connection = stop.race(pool.connect(&allowance)).await.map_err(|fault| match fault {
                Fault::TimedOut(_) => Fault::Unreachable(fault.to_string()),
                other => other,
            })?;
            pool.run_on(connection, deadline, &allowance, &mut stop, &job).await
        })
        .await
    }

    /// Runs `job` on a connection of its own, for as long as the caller waits.
    pub async fn run_unpooled<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl FnOnce(&mut D::Session) -> Work<'_, T> + Send + 'static,
    ) -> Result<T, Fault> {
        let pool = Arc::clone(self);
        spawn_job(None, move |mut stop| async move {
            let mut session = stop.race(pool.driver.connect()).await?;
            stop.race(pool.whereabouts.sight(&mut session)).await?;
            let outcome = pool.run_cancellable(D::handle(&session), &mut stop, job(&mut session)).await;
            if outcome.is_err() {
                session.abort();
            }
            outcome
        })
        .await
    }

    async fn run_on<T>(
        &self,
        mut connection: Connection<D::Session>,
        deadline: Deadline,
        allowance: &Allowance,
        stop: &mut StopSignal,
        job: &impl Fn(&mut D::Session) -> Work<'_, T>,
    ) -> Result<T, Fault> {
        let session = &mut connection.session;
        let handle = D::handle(session);
        let work = async {
            session.set_timeout(deadline.timeout).await?;
            match job(session).await {
                Err(Fault::Abandoned(_)) if session.outgrew_buffers() => {
                    Err(allowance.outgrow_buffers().into())
                }
                outcome => outcome,
            }
        };
        let outcome = self.run_cancellable(handle, stop, work).await;
        match outcome {
            Ok(_)
            | Err(
                Fault::Rejected(_)
                | Fault::Data(_)
                | Fault::InvalidParameter(_)
                | Fault::Inexact(_)
                | Fault::Definition(_),
            ) => {
                self.idle.put(connection, allowance);
            }
            // Close the connection after a cancel: a late cancel could otherwise stop the next job's statement.
            Err(_) => connection.session.abort(),
        }
        outcome
    }

    /// Returns once the database has stopped, or has ignored every cancel for the whole grace period.
    async fn run_cancellable<T>(
        &self,
        handle: D::Handle,
        stop: &mut StopSignal,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let mut work = pin!(work);
        let outcome = stop.race(&mut work).await;
        match outcome {
            Err(Fault::TimedOut(_)) => {
                let has_stopped =
                    timeout(stop.grace_period(), self.cancel_until_done(&handle, work)).await.is_ok();
                if !has_stopped {
                    // What made this connection unresponsive has probably affected the idle ones too.
                    self.idle.clear();
                }
            }
            // The rest of the result is unread. Should the cancel fail, closing the connection ends it.
            Err(Fault::Abandoned(_) | Fault::NoRoom(_) | Fault::Stale) => {
                drop(timeout(stop.grace_period(), self.driver.cancel(&handle)).await)
            }
            _ => {}
        }
        outcome
    }

    /// Each cancel request is completed, even if the work ends meanwhile: poolers mishandle one that is cut off.
    async fn cancel_until_done(&self, handle: &D::Handle, mut work: Pin<&mut impl Future>) {
        let mut pause = FIRST_CANCEL_PAUSE;
        loop {
            let _retried_anyway = self.driver.cancel(handle).await;
            if timeout(pause, &mut work).await.is_ok() {
                return;
            }
            pause *= 2;
        }
    }
}

async fn spawn_job<T: Send + 'static, Task>(
    deadline: Option<Deadline>,
    task: impl FnOnce(StopSignal) -> Task,
) -> Result<T, Fault>
where
    Task: Future<Output = Result<T, Fault>> + Send + 'static,
{
    let (caller, _waiting) = oneshot::channel();
    match tokio::spawn(panics::contain(task(StopSignal { deadline, caller }))).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(_panicked)) => Err(Fault::Origin("the origin's driver panicked".into())),
        Err(_) => Err(Fault::Origin("the runtime is shutting down".into())),
    }
}
