//! A node's part in a fleet: its link to the shared tier, and what it says and hears there.
//!
//! How one source loads through the tier is in `source::shared`. The bytes are drawn in `docs/formats.md`.

mod deadlines;
pub(crate) mod entry;
pub(crate) mod generation;
mod link;
mod listen;
pub(crate) mod locks;
pub(crate) mod message;
pub(crate) mod names;
pub(crate) mod outbox;
mod speak;
mod status;
mod tier;
pub(crate) mod watchdog;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_store::Store;
use tokio::sync::watch;
use tokio::time::timeout;

use self::outbox::Outbox;
use self::status::Counters;
pub use self::status::SharedStatus;
pub(crate) use self::status::Tally;
pub(crate) use self::tier::random_token;
pub use self::tier::{Invalidation, Owner, Record, SharedOptions, SharedTier, Slot, Subscription, TierError};
use crate::source::failing_on_panic;
use crate::{Clock, Source};

/// The longest that the link waits for one call before it counts as lost.
const LINK_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Fleet {
    pub tier: Arc<dyn SharedTier>,
    pub options: SharedOptions,
    pub outbox: Outbox,
    store: Arc<Store>,
    clock: Clock,
    /// When the link will have been silent for too long, on the store's clock.
    pub heard_until: AtomicU64,
    /// It is sent again after each round of work, whether or not it has changed.
    pub progress: watch::Sender<Progress>,
    pub counters: Counters,
    sources: Mutex<Vec<Weak<Source>>>,
}

pub(crate) struct Progress {
    pub link: Link,
    /// The number of the last item of the outbox that the tier has acknowledged.
    pub acknowledged: u64,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Link {
    /// The first try is under way.
    Connecting,
    Up,
    Down(TierError),
}

impl Progress {
    pub(crate) fn failure(&self) -> Option<&TierError> {
        if let Link::Down(cause) = &self.link { Some(cause) } else { None }
    }
}

impl Fleet {
    pub(crate) fn new(
        tier: Arc<dyn SharedTier>,
        options: SharedOptions,
        store: &Arc<Store>,
        clock: Clock,
    ) -> Arc<Self> {
        Arc::new(Self {
            tier,
            options,
            outbox: Outbox::new(store.budget()),
            store: Arc::clone(store),
            clock,
            heard_until: AtomicU64::new(0),
            progress: watch::Sender::new(Progress { link: Link::Connecting, acknowledged: 0 }),
            counters: Counters::default(),
            sources: Mutex::default(),
        })
    }

    pub(crate) fn enrol(&self, source: &Arc<Source>) {
        self.sources.lock().push(Arc::downgrade(source));
        self.outbox.stir();
    }

    pub(crate) fn dismiss(&self, source: &Source) {
        self.sources.lock().retain(|known| !std::ptr::eq(known.as_ptr(), source));
    }

    pub(crate) fn is_up(&self) -> bool {
        self.progress.borrow().link == Link::Up
    }

    /// Returns when all that is in the outbox has been acknowledged, or the link is down.
    pub(crate) async fn published(&self) -> Result<(), TierError> {
        let wanted = self.outbox.last();
        let verdict = |progress: &Progress| match progress.acknowledged >= wanted {
            true => Some(Ok(())),
            false => progress.failure().cloned().map(Err),
        };
        self.until(verdict).await
    }

    /// Waits until `verdict` gives something. It is asked again after each round of the link's work.
    pub(crate) async fn until<T>(&self, mut verdict: impl FnMut(&Progress) -> Option<T>) -> T {
        let mut progress = self.progress.subscribe();
        loop {
            if let Some(found) = verdict(&progress.borrow_and_update()) {
                return found;
            }
            // It cannot fail, since `self` holds the sender.
            let _ = progress.changed().await;
        }
    }

    /// Bounds a call that gives an answer for each of `keys` keys. A failure is counted, and leaves the link up.
    pub(crate) async fn ask<T>(
        &self,
        keys: usize,
        patience: Duration,
        call: impl Future<Output = Result<Vec<T>, TierError>>,
    ) -> Result<Vec<T>, TierError> {
        let answers = within(patience, call).await.and_then(|answers| match answers.len() {
            len if len == keys => Ok(answers),
            len => Err(TierError::new(format!("{len} answers came for {keys} keys"))),
        });
        answers.inspect_err(|cause| self.counters.note_error(cause))
    }

    /// Wakes whoever waits for these locks, here and on the other nodes.
    fn tell_released(&self, digests: Vec<u64>) {
        self.sources().iter().for_each(|source| source.wake(&digests));
        self.outbox.push_released(digests);
    }

    fn sources(&self) -> Vec<Arc<Source>> {
        self.sources.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

/// Bounds a call to the tier, whose driver's panic is one more failure.
pub(crate) async fn within<T>(
    patience: Duration,
    call: impl Future<Output = Result<T, TierError>>,
) -> Result<T, TierError> {
    match timeout(patience, failing_on_panic(async { Ok(call.await) })).await {
        Ok(Ok(answer)) => answer,
        Ok(Err(_)) => Err(TierError::new("its driver panicked")),
        Err(_) => Err(TierError::new(format!("no answer came within {patience:.1?}"))),
    }
}
