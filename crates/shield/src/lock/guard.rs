//! Taking a lock, holding it, and letting it go however its holder ends.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::{Lock, LockError};
use crate::api::{Owner, TierError, bounded};
use crate::fleet::{HeldLocks, Watchdog};

const CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// A lock keeps no record, so any variant will do.
const VARIANT: u64 = 0;

/// Holds a [`Lock`]. A watchdog renews it on the runtime that took it, so that runtime must not be blocked.
///
/// Dropping it releases the lock in the background. Before the program ends, await [`release`](Self::release)
/// instead, or the lock may stay until its TTL has passed.
#[must_use = "dropping it releases the lock"]
pub struct LockGuard {
    watchdog: Watchdog,
    claim: Claim,
}

pub(super) enum Attempt {
    Taken(LockGuard),
    /// By somebody else, for this long unless it is renewed.
    HeldFor(Duration),
}

/// A lock that the tier may hold for this owner.
struct Claim {
    lock: Lock,
    owner: Owner,
    runtime: Handle,
    may_be_held: bool,
}

/// Runs in a task, so that a caller who gives up leaves a guard to be dropped, and not a lock without one.
pub(super) async fn attempt(lock: &Lock) -> Result<Attempt, TierError> {
    let claim =
        Claim { lock: lock.clone(), owner: Owner::random(), runtime: Handle::current(), may_be_held: true };
    outcome_of(tokio::spawn(claim.try_lock())).await
}

async fn outcome_of<T>(task: JoinHandle<Result<T, TierError>>) -> Result<T, TierError> {
    task.await.unwrap_or_else(|stopped| Err(TierError::new(stopped)))
}

impl Claim {
    async fn try_lock(mut self) -> Result<Attempt, TierError> {
        let tier = Arc::clone(&self.lock.waiters.tier);
        let keys = vec![self.lock.key.clone()];
        let owner = self.owner;
        let ttl = self.lock.ttl;
        let asked_at = Instant::now();
        // An answer that takes the whole TTL would tell of a lock that may have lapsed.
        let mut slots = bounded(CALL_TIMEOUT.min(ttl), tier.lock(&keys, VARIANT, owner, ttl)).await?;
        if let Some(left) =
            slots.pop().ok_or_else(|| TierError::new("no answer came for the lock"))?.locked_for
        {
            self.may_be_held = false;
            return Ok(Attempt::HeldFor(left));
        }
        let watchdog = Watchdog::start(HeldLocks { tier, keys, owner, ttl, asked_at }, None);
        Ok(Attempt::Taken(LockGuard { watchdog, claim: self }))
    }

    /// The task says whether the lock was still held.
    fn release(&mut self) -> JoinHandle<Result<bool, TierError>> {
        self.may_be_held = false;
        let Lock { waiters, key, .. } = self.lock.clone();
        let owner = self.owner;
        self.runtime.spawn(async move {
            let keys = [(key.clone(), None)];
            let was_held =
                bounded(CALL_TIMEOUT, waiters.tier.release(&keys, VARIANT, owner)).await? == [true];
            if was_held {
                // Waiters who miss the message try again when the lock would have lapsed.
                let _ = bounded(CALL_TIMEOUT, waiters.publish_released(&key)).await;
            }
            Ok(was_held)
        })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.may_be_held {
            drop(self.release());
        }
    }
}

impl LockGuard {
    /// Whether another may hold the lock now. Once true, it stays so.
    ///
    /// It errs on the early side: the lock counts as lost a TTL after the last confirmed renewal was sent, which
    /// is no later than the tier lets it lapse. A lock that was deleted is noticed at the next renewal.
    pub fn is_lost(&self) -> bool {
        self.watchdog.is_lost()
    }

    /// Returns once the lock [is lost](Self::is_lost). It is safe to cancel.
    pub async fn lost(&self) {
        self.watchdog.lost().await;
    }

    /// Releases the lock, unless somebody else has it by now. Success shows that it was held all along.
    ///
    /// # Errors
    /// [`LockError::Lost`], or [`LockError::Tier`], after which the lock lapses by itself.
    pub async fn release(self) -> Result<(), LockError> {
        let Self { watchdog, mut claim } = self;
        drop(watchdog);
        outcome_of(claim.release()).await?.then_some(()).ok_or(LockError::Lost)
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockGuard").field("lock", &self.claim.lock).field("is_lost", &self.is_lost()).finish()
    }
}
