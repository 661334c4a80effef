//! Keeps locks in the shared tier alive, and knows when they are not.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::api::{Owner, SharedTier};

/// Locks that one call to [`SharedTier::lock`] took.
#[derive(Clone)]
pub(crate) struct HeldLocks {
    pub tier: Arc<dyn SharedTier>,
    pub keys: Vec<Bytes>,
    pub owner: Owner,
    pub ttl: Duration,
    /// When that call began. The tier started counting no sooner.
    pub asked_at: Instant,
}

/// Renews locks every third of their TTL. Dropping it stops that, and releases nothing.
pub(crate) struct Watchdog {
    /// Until when some lock is surely held; `None` once all are lost.
    held_until: watch::Receiver<Option<Instant>>,
    task: AbortHandle,
}

impl Watchdog {
    /// Renews on the current runtime, until `deadline` if there is one.
    pub(crate) fn start(held: HeldLocks, deadline: Option<Instant>) -> Self {
        let (report, held_until) = watch::channel(Some(held.asked_at + held.ttl));
        let watch = async move {
            let lapses_at = renew(held, deadline, &report).await;
            sleep_until(lapses_at).await;
            report.send_replace(None);
        };
        Self { held_until, task: tokio::spawn(watch).abort_handle() }
    }

    /// Whether every lock was revoked or may have lapsed. It reads the clock, so it is right even in a process
    /// that has just been resumed.
    pub(crate) fn is_lost(&self) -> bool {
        self.held_until.borrow().is_none_or(|until| until <= Instant::now())
    }

    /// Returns once the locks are lost. It is safe to cancel.
    pub(crate) async fn lost(&self) {
        // An error means that the runtime, and so the renewing, has stopped.
        let _ = self.held_until.clone().wait_for(Option::is_none).await;
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Gives the time at which the locks are lost.
async fn renew(
    held: HeldLocks,
    deadline: Option<Instant>,
    report: &watch::Sender<Option<Instant>>,
) -> Instant {
    let HeldLocks { tier, mut keys, owner, ttl, asked_at } = held;
    let mut lapses_at = asked_at + ttl;
    let mut due = asked_at + ttl / 3;
    while due < lapses_at && deadline.is_none_or(|deadline| due < deadline) {
        sleep_until(due).await;
        let asked_at = Instant::now();
        if asked_at >= lapses_at {
            break;
        }
        due = asked_at + ttl / 3;
        match timeout_at(lapses_at, tier.extend(&keys, owner, ttl)).await {
            // A holder that may have been told of the loss is never told otherwise.
            Ok(Ok(kept)) if Instant::now() < lapses_at => {
                let mut kept = kept.into_iter();
                keys.retain(|_| kept.next() == Some(true));
                if keys.is_empty() {
                    return asked_at;
                }
                lapses_at = asked_at + ttl;
                report.send_replace(Some(lapses_at));
            }
            _ => due = asked_at + ttl / 10,
        }
    }
    lapses_at
}
