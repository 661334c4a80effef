//! Waiters those who wait for a lock, through the tier's messages.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use crate::api::{SharedTier, TierError, bounded};
use crate::fleet::digest;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_AFTER_LOSS: Duration = Duration::from_millis(500);

/// Nodes receive these messages too, and empty their memory on one that they cannot read. So this is the start of a
/// message of theirs: version 1, sender 0, number 1, uptime 0, and a notice of release with one digest to follow.
const RELEASED: &[u8] = b"\x01\
    \0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\
    \x01\0\0\0\0\0\0\0\
    \0\0\0\0\0\0\0\0\
    \x03\x08\0\0\0";

pub(super) struct Waiters {
    pub tier: Arc<dyn SharedTier>,
    queues: Arc<WaitQueues>,
    /// Started by the first wait, so that a process which never waits never subscribes.
    listener: Mutex<Option<AbortHandle>>,
}

/// By the digest of each lock's key.
#[derive(Default)]
struct WaitQueues(Mutex<HashMap<u64, Weak<WaitQueue>>>);

/// Those in this process who wait for one lock.
pub(super) struct WaitQueue {
    /// Held by the one waiter that asks the tier.
    pub first: tokio::sync::Mutex<()>,
    pub released: Notify,
    /// Why the last try failed, if it did.
    pub failure: Mutex<Option<TierError>>,
    queues: Arc<WaitQueues>,
    digest: u64,
}

impl Waiters {
    pub(super) fn new(tier: Arc<dyn SharedTier>) -> Self {
        Self { tier, queues: Arc::default(), listener: Mutex::default() }
    }

    pub(super) fn queue_for(&self, key: &[u8]) -> Arc<WaitQueue> {
        let digest = digest(key);
        let mut queues = self.queues.0.lock();
        queues.get(&digest).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::new(WaitQueue {
                first: tokio::sync::Mutex::new(()),
                released: Notify::new(),
                failure: Mutex::new(None),
                queues: Arc::clone(&self.queues),
                digest,
            });
            queues.insert(digest, Arc::downgrade(&queue));
            queue
        })
    }

    pub(super) async fn publish_released(&self, key: &[u8]) -> Result<(), TierError> {
        self.tier.publish([RELEASED, &digest(key).to_le_bytes()].concat().into()).await
    }

    pub(super) fn listen(&self) {
        let mut listener = self.listener.lock();
        // It finishes only with its runtime.
        if listener.as_ref().is_none_or(AbortHandle::is_finished) {
            let queues = Arc::clone(&self.queues);
            let tier = Arc::clone(&self.tier);
            let keep_listening = async move {
                loop {
                    let Err(cause) = queues.wake_on_messages(&*tier).await;
                    tracing::debug!("waiters for locks cannot be woken for now: {cause}");
                    sleep(PAUSE_AFTER_LOSS).await;
                }
            };
            *listener = Some(tokio::spawn(keep_listening).abort_handle());
        }
    }
}

impl WaitQueues {
    async fn wake_on_messages(&self, tier: &dyn SharedTier) -> Result<Infallible, TierError> {
        let mut subscription = bounded(CONNECT_TIMEOUT, tier.subscribe()).await?;
        // Any lock may have been released while nobody listened.
        let waited_for = Vec::from_iter(self.0.lock().keys().copied());
        for digest in waited_for {
            self.wake(digest);
        }
        loop {
            let message = subscription.next().await?;
            if let Some(digest) = message.strip_prefix(RELEASED).and_then(<[u8]>::first_chunk) {
                self.wake(u64::from_le_bytes(*digest));
            }
        }
    }

    fn wake(&self, digest: u64) {
        // Not under the map's lock, which the last holder of a queue takes.
        let queue = self.0.lock().get(&digest).and_then(Weak::upgrade);
        if let Some(queue) = queue {
            queue.released.notify_waiters();
        }
    }
}

impl Drop for WaitQueue {
    fn drop(&mut self) {
        let digest = &self.digest;
        let mut queues = self.queues.0.lock();
        // A new queue may have taken its place already.
        if queues.get(digest).is_some_and(|queue| queue.strong_count() == 0) {
            queues.remove(digest);
        }
    }
}

impl Drop for Waiters {
    fn drop(&mut self) {
        if let Some(listener) = self.listener.get_mut() {
            listener.abort();
        }
    }
}
