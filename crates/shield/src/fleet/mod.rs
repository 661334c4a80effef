//! A node's part in a fleet: its link to the shared tier, what it publishes there, and what it receives.
//!
//! [`Fleet`] is the node, and a [`Member`] is one of its sources. The bytes are drawn in `docs/formats.md`.

mod deadlines;
mod deferred;
mod definition;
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
mod renewal;
mod roster;
mod status;
mod sync;
mod watchdog;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tidewall_store::Store;
use tokio::sync::watch;

use self::deferred::Deferred;
pub(crate) use self::listing::WarmListing;
pub(crate) use self::lookup::LOOKUP;
pub(crate) use self::member::{LocalCache, Member};
pub(crate) use self::names::digest;
pub(crate) use self::outbox::ChangeKind;
use self::outbox::Outbox;
use self::renewal::OrphanedRenewal;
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
    deferred: Deferred,
    orphaned_renewals: Mutex<Vec<OrphanedRenewal>>,
    /// The number of the last message that the tier has taken from this node.
    last_published: AtomicU64,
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
            deferred: Deferred::new(store.budget()),
            orphaned_renewals: Mutex::default(),
            last_published: AtomicU64::new(0),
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

    /// Returns when all that is in the outbox has been acknowledged or [deferred], or the link is down.
    pub(crate) async fn outbox_sent(&self) -> Result<(), TierError> {
        let wanted = self.outbox.last();
        let check = |progress: &Progress| {
            if progress.acknowledged >= wanted { Some(Ok(())) } else { progress.failure().cloned().map(Err) }
        };
        self.until(check).await
    }

    /// The digest of a key's name in the tier.
    pub(crate) fn digest_of(db: usize, key: &[u8]) -> u64 {
        names::digest(&names::value(db, key))
    }

    /// Fails if the change of a key with one of these digests was deferred.
    pub(crate) fn check_delivered(&self, digests: &[u64]) -> Result<(), TierError> {
        let is_any_deferred = digests.iter().any(|&digest| self.deferred.has_digest(digest));
        if is_any_deferred { Err(self.cause_of_deferral()) } else { Ok(()) }
    }

    /// Fails if any client's change was deferred.
    pub(crate) fn check_all_delivered(&self) -> Result<(), TierError> {
        if self.deferred.has_clients_changes() { Err(self.cause_of_deferral()) } else { Ok(()) }
    }

    fn cause_of_deferral(&self) -> TierError {
        self.tier
            .outage()
            .unwrap_or_else(|| TierError::new("a part of the shared tier has only just come back"))
    }

    /// Whether a change would be lost to the fleet if this node stopped now. A feed's are not: another node confirms
    /// that it has followed them, or the next to start makes a new generation.
    pub(crate) fn owes_changes(&self) -> bool {
        self.outbox.has_clients_changes() || self.deferred.has_clients_changes() || self.owes_renewals()
    }

    /// Whether the tier can be believed about a name, once the outbox's items about it have been sent.
    fn can_read(&self, name: &Bytes) -> bool {
        self.tier.can_reach(name) && !self.deferred.has_name(name)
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
