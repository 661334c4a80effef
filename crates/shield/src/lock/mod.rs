//! A lock that processes share through a [`SharedTier`].

mod guard;
mod waiters;

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;

use self::guard::Attempt;
pub use self::guard::LockGuard;
use self::waiters::{WaitQueue, Waiters};
use crate::api::{SharedTier, TierError};

const DEFAULT_TTL: Duration = Duration::from_secs(10);
const TTLS: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(24 * 3600);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);

/// Makes [`Lock`]s. Keep one for the process: clones are cheap, and share the subscription that wakes waiters.
#[derive(Clone)]
pub struct Locker {
    waiters: Arc<Waiters>,
}

/// A named lock, which one holder has at a time among all who share the tier. It is not re-entrant.
///
/// A holder can lose it: by being paused or cut off for its TTL, or when the tier loses it in a failover or an
/// eviction. The [guard](LockGuard) tells of that, but cannot recall a write that is already on its way. Where two
/// holders would do harm, the write itself must check, as with a version column.
///
/// ```no_run
/// # use std::{sync::Arc, time::Duration};
/// # use tidewall_shield::{LockError, Locker, SharedTier};
/// # async fn send_invoices() {}
/// # async fn example(tier: Arc<dyn SharedTier>) -> Result<(), LockError> {
/// let locker = Locker::new(tier);
/// let guard = locker.lock("invoices").acquire(Duration::from_secs(30)).await?;
/// tokio::select! {
///     biased;
///     () = guard.lost() => return Err(LockError::Lost),
///     () = send_invoices() => {}
/// }
/// guard.release().await
/// # }
/// ```
#[derive(Clone)]
pub struct Lock {
    waiters: Arc<Waiters>,
    /// Its key in the tier.
    key: Bytes,
    ttl: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LockError {
    #[error("the lock was not acquired within {0:?}")]
    TimedOut(Duration),
    /// Another may have held it meanwhile.
    #[error("the lock was lost before it was released")]
    Lost,
    #[error("the shared tier: {0}")]
    Tier(#[from] TierError),
    #[error("a lock's TTL must be from 100 ms to a day, not {0:?}")]
    Ttl(Duration),
}

impl Locker {
    /// It connects to nothing and needs no runtime.
    pub fn new(tier: Arc<dyn SharedTier>) -> Self {
        Self { waiters: Arc::new(Waiters::new(tier)) }
    }

    /// The lock of this name, which may be any bytes. Nothing is asked of the tier yet.
    pub fn lock(&self, name: impl AsRef<[u8]>) -> Lock {
        let key = [b"lock:", name.as_ref()].concat().into();
        Lock { waiters: Arc::clone(&self.waiters), key, ttl: DEFAULT_TTL }
    }
}

impl Lock {
    /// Sets how long the lock outlasts a holder that has died, from 100 ms to a day. A live one renews it every
    /// third of this. The default is ten seconds.
    #[must_use]
    pub fn with_ttl(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    /// Takes the lock if it is free, within two seconds. It is safe to cancel.
    pub async fn try_acquire(&self) -> Result<Option<LockGuard>, LockError> {
        self.check_ttl()?;
        Ok(match guard::attempt(self).await? {
            Attempt::Taken(guard) => Some(guard),
            Attempt::HeldFor(_) => None,
        })
    }

    /// Waits for the lock, and is woken when it is released or lapses. It is safe to cancel.
    ///
    /// Waiters of one [`Locker`] are served in order; among processes there is no order. A tier that fails is tried
    /// again, and if it is still failing when `limit` runs out, that is the error. A limit of zero makes
    /// one try.
    pub async fn acquire(&self, limit: Duration) -> Result<LockGuard, LockError> {
        if limit.is_zero() {
            return self.try_acquire().await?.ok_or(LockError::TimedOut(limit));
        }
        self.check_ttl()?;
        let queue = self.waiters.queue_for(&self.key);
        let gave_up = |_| queue.failure.lock().clone().map_or(LockError::TimedOut(limit), LockError::Tier);
        timeout(limit, self.wait_in(&queue)).await.map_err(gave_up)
    }

    async fn wait_in(&self, queue: &WaitQueue) -> LockGuard {
        // Only the first in the queue asks the tier, so a release costs one try a process.
        let _first = queue.first.lock().await;
        loop {
            let released = queue.released.notified();
            let attempt = guard::attempt(self).await;
            *queue.failure.lock() = attempt.as_ref().err().cloned();
            let pause = match attempt {
                Ok(Attempt::Taken(guard)) => return guard,
                Ok(Attempt::HeldFor(left)) => left.saturating_add(Duration::from_millis(1)),
                Err(_) => PAUSE_AFTER_FAILURE,
            };
            self.waiters.listen();
            let _ = timeout(pause, released).await;
        }
    }

    fn check_ttl(&self) -> Result<(), LockError> {
        TTLS.contains(&self.ttl).then_some(()).ok_or(LockError::Ttl(self.ttl))
    }
}

impl fmt::Debug for Locker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locker").finish_non_exhaustive()
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock").field("key", &self.key).field("ttl", &self.ttl).finish_non_exhaustive()
    }
}
