//! A node's part in a fleet: its link to the shared tier, what it publishes there, and what it receives.
//!
//! [`Fleet`] is the node, and a [`Member`] is one of its sources. The bytes are drawn in `docs/formats.md`.

mod deadlines;
mod entry;
mod generation;
mod groups;
mod handoff;
mod link;
mod listen;
mod listing;
mod load_locks;
mod locks;
mod lookup;
mod lookup_queue;
mod member;
mod message;
mod names;
mod outbox;
mod publish;
mod roster;
mod status;
mod sync;
mod watchdog;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_store::Store;
use tokio::sync::watch;

pub(crate) use self::listing::WarmListing;
pub(crate) use self::lookup::LOOKUP;
pub(crate) use self::member::{LocalCache, Member};
pub(crate) use self::names::digest;
pub(crate) use self::outbox::ChangeKind;
use self::outbox::Outbox;
use self::status::{Counter, Counters};
use self::sync::Questions;
pub(crate) use self::watchdog::{HeldLocks, Watchdog};
use crate::api::{SharedOptions, SharedTier, TierError, bounded};
use crate::runtime::{Clock, Health};

/// The longest that the link waits for one call before it counts as lost.
const LINK_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Fleet {
    tier: Arc<dyn SharedTier>,
    options: SharedOptions,
    outbox: Outbox,
    store: Arc<Store>,
    clock: Clock,
    health: Health,
    /// When the link will have been silent for too long, on the store's clock.
    live_until: AtomicU64,
    /// It is sent again after each round of work, whether or not it has changed.
    progress: watch::Sender<Progress>,
    counters: Counters,
    members: Mutex<Vec<Weak<Member>>>,
    questions: Questions,
}

struct Progress {
    link: LinkState,
    /// The number of the last item of the outbox that the tier has acknowledged.
    acknowledged: u64,
}

#[derive(Clone, PartialEq, Eq)]
enum LinkState {
    /// The first try is under way.
    Connecting,
    Up,
    Down(TierError),
}

impl Progress {
    fn failure(&self) -> Option<&TierError> {
        if let LinkState::Down(cause) = &self.link { Some(cause) } else { None }
    }
}

impl Fleet {
    pub(crate) fn new(
        tier: Arc<dyn SharedTier>,
        options: SharedOptions,
        store: &Arc<Store>,
        clock: Clock,
        health: Health,
    ) -> Arc<Self> {
        Arc::new(Self {
            tier,
            options,
            outbox: Outbox::new(store.budget()),
            store: Arc::clone(store),
            clock,
            health,
            live_until: AtomicU64::new(0),
            progress: watch::Sender::new(Progress { link: LinkState::Connecting, acknowledged: 0 }),
            counters: Counters::default(),
            members: Mutex::default(),
            questions: Questions::default(),
        })
    }

    pub(crate) fn is_up(&self) -> bool {
        self.progress.borrow().link == LinkState::Up
    }

    /// Returns when all that is in the outbox has been acknowledged, or the link is down.
    pub(crate) async fn published(&self) -> Result<(), TierError> {
        let wanted = self.outbox.last();
        let check = |progress: &Progress| {
            if progress.acknowledged >= wanted { Some(Ok(())) } else { progress.failure().cloned().map(Err) }
        };
        self.until(check).await
    }

    /// Waits until `check` gives something. It is asked again after each round of the link's work.
    async fn until<T>(&self, mut check: impl FnMut(&Progress) -> Option<T>) -> T {
        let mut progress = self.progress.subscribe();
        loop {
            if let Some(found) = check(&progress.borrow_and_update()) {
                return found;
            }
            // It cannot fail, since `self` holds the sender.
            let _ = progress.changed().await;
        }
    }

    /// Bounds a call that gives an answer for each of `keys` keys. A failure is counted, and leaves the link up.
    async fn ask<T>(
        &self,
        keys: usize,
        limit: Duration,
        call: impl Future<Output = Result<Vec<T>, TierError>>,
    ) -> Result<Vec<T>, TierError> {
        let answers = bounded(limit, call).await.and_then(|answers| match answers.len() {
            len if len == keys => Ok(answers),
            len => Err(TierError::new(format!("{len} answers came for {keys} keys"))),
        });
        if let Err(cause) = &answers {
            self.counters.note_error(cause);
        }
        answers
    }

    /// Wakes whoever waits for these locks, here and on the other nodes.
    fn publish_released(&self, digests: Vec<u64>) {
        for member in self.members() {
            member.lookups.wake(&digests);
        }
        self.outbox.push_released(digests);
    }

    fn members(&self) -> Vec<Arc<Member>> {
        self.members.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
