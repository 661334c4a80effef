//! All that the dispatcher and its queries know of a source.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Flight, Outcome, Retention};

/// Where a lane's loads come from, and where their outcomes go.
#[async_trait]
pub(crate) trait LoadSink: Send + Sync {
    /// In a fleet, locks the keys of claimed flights, and leaves in `flights` those that still need the query.
    async fn lock_keys(&self, flights: &mut Vec<Arc<Flight>>) -> Option<Box<dyn KeyLocks>>;

    fn on_query_start(&self, flight: &Flight);

    /// For how long the outcome of this node's own query is good, counted from `now`.
    fn retention(&self, flight: &Flight, outcome: &Outcome, now: u64) -> Retention;

    /// Stores the outcome unless the key was written or invalidated meanwhile, and wakes the waiters. It locks
    /// the store.
    fn complete(&self, flight: &Flight, outcome: Outcome, retention: Retention);

    /// Gives up a claimed flight and its place in the queue, unless a caller has just joined it. Says whether it
    /// did. It locks the store.
    fn withdraw(&self, flight: &Flight) -> bool;

    /// Whether a value that a warm-up loaded can be stored without evicting. A refusal shows in its status.
    fn admits_warmed(&self, flight: &Flight, value: &[u8]) -> bool;

    /// A warm-up's value was too large to load.
    fn on_warm_up_full(&self);
}

/// A query's locks in the shared tier.
#[async_trait]
pub(crate) trait KeyLocks: Send + Sync {
    /// Shares the outcomes, and releases the locks. An answer whose lock was lost gets [`Retention::Discard`].
    /// `now` is the time that the retentions count from.
    async fn release(self: Box<Self>, outcomes: &[Outcome], retentions: &mut [Retention], now: u64);
}
